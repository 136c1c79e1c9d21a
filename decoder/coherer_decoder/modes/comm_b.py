"""The registers of DF20 and DF21. A reply does not name its register, so rs1090 infers it."""

import functools

import numpy as np

from coherer_core.kernels import Array, Record, kernel
from coherer_decoder.modes import legend as f
from coherer_decoder.modes.blocks import advisory, bit_field, block_at, callsign
from coherer_decoder.modes.field_list import put, rounded
from coherer_decoder.modes.status import ALTITUDE_HOLD, APPROACH

REGISTERS = (0x10, 0x17, 0x20, 0x30, 0x40, 0x50, 0x60)
NAMED = (0x10, 0x20, 0x30)  # these start with their own number, which removes the ambiguity
# Each field's status bit, the bits that follow it, whether they are signed, and their unit. We read
# these ourselves, since rs1090 rounds altitudes to 100 ft and takes a rate of -1 for 0.
NUMBERS = np.array(
    [
        (0x40, f.SELECTED_ALTITUDE, 1, 12, False, 16.0),
        (0x40, f.FMS_ALTITUDE, 14, 12, False, 16.0),
        (0x50, f.ROLL, 1, 10, True, 45 / 256),
        (0x50, f.TRACK, 12, 11, False, 90 / 512),
        (0x50, f.WHOLE_GROUND_SPEED, 24, 10, False, 2.0),
        (0x50, f.TRACK_RATE, 35, 10, True, 8 / 256),
        (0x50, f.TRUE_AIRSPEED, 46, 10, False, 2.0),
        (0x60, f.MAGNETIC_HEADING, 1, 11, False, 90 / 512),
        (0x60, f.INDICATED_AIRSPEED, 13, 10, False, 1.0),
        (0x60, f.MACH, 24, 10, False, 0.004),
        (0x60, f.BARO_RATE, 35, 10, True, 32.0),
        (0x60, f.INERTIAL_RATE, 46, 10, True, 32.0),
    ],
    [
        *((name, "i8") for name in ("register", "field", "status", "width", "signed")),
        ("unit", "f8"),
    ],
)
CACHED_BLOCKS = 2048  # a callsign or a selected altitude comes again unchanged for minutes


@kernel
def _may_fit(block: int) -> bool:
    """Whether any register could. A number whose status bit is 0 must be all 0."""
    if bit_field(block, 1, 8) in NAMED or bit_field(block, 30, 27) == 0:  # as register 1,7 ends
        return True
    fits_40 = bit_field(block, 40, 8) == 0  # which are reserved
    fits_50 = fits_60 = True
    for n in range(len(NUMBERS)):
        number = NUMBERS[n]
        if 0 < bit_field(block, number.status, 1 + number.width) < 1 << number.width:
            fits_50 &= number.register != 0x50
            fits_60 &= number.register != 0x60
    return fits_40 or fits_50 or fits_60


@kernel
def _candidates(messages: Array, found: Array) -> int:
    count = 0
    for n in range(len(messages)):
        if messages[n].length == 14 and messages[n].payload[0] >> 3 in (20, 21):
            found[count, 0], found[count, 1] = n, block_at(messages[n], 4)
            count += _may_fit(found[count, 1])
    return count


@functools.lru_cache(CACHED_BLOCKS)
def _register(block: int) -> int:
    """0, unless exactly one register fits: a wrong guess would be worse than none."""
    import rs1090  # here, since it takes memory that a node which hears no Comm-B can spare

    found = rs1090.decode(f"a8000000{block:014x}000000") or {}
    fitting = [number for number in REGISTERS if f"bds{number:x}" in found]
    fitting = [number for number in fitting if number in NAMED] or fitting
    return fitting[0] if len(fitting) == 1 else 0


def infer_registers(messages: Array) -> Array:
    """Each message's register, or 0."""
    found, registers = np.zeros((len(messages), 2), np.int64), np.zeros(len(messages), np.int64)
    for n, block in found[: _candidates(messages, found)].tolist():
        registers[n] = _register(block)
    return registers


@kernel
def read_register(out: Record, block: int, register: int) -> None:
    put(out, f.REGISTER, register)
    for n in range(len(NUMBERS)):
        number = NUMBERS[n]
        if number.register == register and bit_field(block, number.status, 1):
            count = bit_field(block, number.status + 1, number.width)
            count -= (count >> number.width - 1 << number.width) if number.signed else 0
            put(out, number.field, rounded(count * number.unit, 1000))
    if register == 0x10:
        put(out, f.ACAS_OPERATIONAL, bit_field(block, 16, 1))
        put(out, f.SUBNETWORK_VERSION, bit_field(block, 17, 7))
    elif register == 0x17:
        put(out, f.REGISTERS, bit_field(block, 1, 24))
    elif register == 0x20:
        put(out, f.CALLSIGN, callsign(block))
    elif register == 0x30:
        advisory(out, block)
    elif register == 0x40:
        if bit_field(block, 27, 1):
            put(out, f.BARO_SETTING, 800 + bit_field(block, 28, 12) / 10)
        if bit_field(block, 48, 1):
            modes = ALTITUDE_HOLD * bit_field(block, 49, 2) | APPROACH * bit_field(block, 51, 1)
            put(out, f.MODES, modes)
