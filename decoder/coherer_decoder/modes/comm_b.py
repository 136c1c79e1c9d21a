"""Read the Comm-B registers in DF20 and DF21. A reply does not name one, so rs1090 infers it."""

import functools

import numpy as np

from coherer_core.kernels import Array, Record, kernel
from coherer_decoder.modes import field_numbers as f
from coherer_decoder.modes.data_field import bit_field, callsign, read_advisory, word_at
from coherer_decoder.modes.field_list import put, rounded
from coherer_decoder.modes.status import ALTITUDE_HOLD, APPROACH
from coherer_dsp.modes.formats import LONG_BYTES

REGISTERS = (0x10, 0x17, 0x20, 0x30, 0x40, 0x50, 0x60)
SELF_IDENTIFYING = (0x10, 0x20, 0x30)  # These start with their own number.
# Each numeric field's status bit, the width of the value after it, its signedness and its unit.
# They are read here, since rs1090 rounds altitudes to 100 ft and takes a rate of -1 for 0.
NUMERIC_FIELDS = np.array(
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
CACHE_SIZE = 2048  # A callsign or a selected altitude is sent again, unchanged, for minutes.
CANDIDATE = np.dtype([("index", "i8"), ("data", "i8")])  # a reply that may hold a register


@kernel
def _may_fit(data: int) -> bool:
    """Return whether any register could fit the data. This cheap test spares calls to rs1090.

    A numeric field whose status bit is 0 must be all 0.
    """
    fits_17 = bit_field(data, 30, 27) == 0  # Register 1,7 ends in reserved bits.
    if fits_17 or bit_field(data, 1, 8) in SELF_IDENTIFYING:
        return True
    fits_40 = bit_field(data, 40, 8) == 0  # These bits are reserved in register 4,0.
    fits_50 = fits_60 = True
    for n in range(len(NUMERIC_FIELDS)):
        number = NUMERIC_FIELDS[n]
        if 0 < bit_field(data, number.status, 1 + number.width) < 1 << number.width:
            fits_50 &= number.register != 0x50
            fits_60 &= number.register != 0x60
    return fits_40 or fits_50 or fits_60


@kernel
def _find_candidates(messages: Array, found: Array) -> int:
    """Fill `found` with a CANDIDATE for each reply that may hold a register. Return how many."""
    count = 0
    for n in range(len(messages)):
        if messages[n].length == LONG_BYTES and messages[n].payload[0] >> 3 in (20, 21):
            found[count].index, found[count].data = n, word_at(messages[n], 4)
            count += _may_fit(found[count].data)
    return count


@functools.lru_cache(CACHE_SIZE)
def _register(data: int) -> int:
    """Return the one register that fits the data, or else 0: a wrong guess is worse than none."""
    import rs1090  # It is imported late, to save its memory on a node that receives no Comm-B.

    found = rs1090.decode(f"a8000000{data:014x}000000") or {}
    fitting = [number for number in REGISTERS if f"bds{number:x}" in found]
    fitting = [number for number in fitting if number in SELF_IDENTIFYING] or fitting
    return fitting[0] if len(fitting) == 1 else 0


def infer_registers(messages: Array) -> Array:
    """Return each message's Comm-B register, or 0 where none can be inferred."""
    found, registers = np.zeros(len(messages), CANDIDATE), np.zeros(len(messages), np.int64)
    for n, data in found[: _find_candidates(messages, found)].tolist():
        registers[n] = _register(data)
    return registers


@kernel
def read_register(out: Record, data: int, register: int) -> None:
    """Add the fields of a register to the message `out`."""
    put(out, f.REGISTER, register)
    for n in range(len(NUMERIC_FIELDS)):
        number = NUMERIC_FIELDS[n]
        if number.register == register and bit_field(data, number.status, 1):
            count = bit_field(data, number.status + 1, number.width)
            count -= (count >> number.width - 1 << number.width) if number.signed else 0
            put(out, number.field, rounded(count * number.unit, 1000))
    if register == 0x10:
        put(out, f.ACAS_OPERATIONAL, bit_field(data, 16, 1))
        put(out, f.SUBNETWORK_VERSION, bit_field(data, 17, 7))
    elif register == 0x17:
        put(out, f.REGISTERS, bit_field(data, 1, 24))
    elif register == 0x20:
        put(out, f.CALLSIGN, callsign(data))
    elif register == 0x30:
        read_advisory(out, data)
    elif register == 0x40:
        if bit_field(data, 27, 1):
            put(out, f.BARO_SETTING, 800 + bit_field(data, 28, 12) / 10)
        if bit_field(data, 48, 1):
            modes = ALTITUDE_HOLD * bit_field(data, 49, 2) | APPROACH * bit_field(data, 51, 1)
            put(out, f.MODES, modes)
