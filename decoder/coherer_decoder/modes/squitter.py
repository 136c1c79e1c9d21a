"""Read the data field of an extended squitter (ADS-B, ADS-R or TIS-B), by its type code.

Each reader adds fields to the message `out`. `sender` is a `status.SENDER`.
"""

import math

import numpy as np

from coherer_core.kernels import Record, kernel
from coherer_decoder.modes import field_numbers as f
from coherer_decoder.modes.codes import ADDRESS_TYPES
from coherer_decoder.modes.cpr import AIRBORNE_PAIR_S, Encoded
from coherer_decoder.modes.data_field import (
    ALTITUDES_FT,
    bit_field,
    callsign,
    optional_count,
    read_advisory,
)
from coherer_decoder.modes.field_list import put, rounded
from coherer_decoder.modes.status import read_target_state

ADSB, ADSR, TISB, NO_LINK = range(4)
# The link of each type of address.
LINKS = np.array(
    [{"adsb": ADSB, "adsr": ADSR, "tisb": TISB}.get(t[:4], NO_LINK) for t in ADDRESS_TYPES]
)
# The ranges of the surface movement code: the first code, its speed in knots, and the step. The
# lowest ranges changed in version 2.
MOVEMENT = ((124, 175, 0), (109, 100, 5), (94, 70, 2), (39, 15, 1), (13, 2, 0.5), (9, 1, 0.25))
MOVEMENT_0 = (*MOVEMENT, (1, 0, 0.125))
MOVEMENT_2 = (*MOVEMENT, (3, 0.125, 0.875 / 6), (1, 0, 0))
# A surface pair gives the wrong zone if its messages were sent 0.76 NM apart. So they may be apart
# by the time that it takes to move SURFACE_PAIR_NM, within these limits.
SURFACE_PAIR_NM, MAX_SURFACE_PAIR_S, UNKNOWN_SPEED_PAIR_S = 0.5, 50.0, 25.0
# A position's navigation integrity category (NIC) and its containment radius in metres. The key is
# the type code, with NIC supplements A and B (or on the surface, A and C) where they matter.
INTEGRITY: dict[int | tuple[int, ...], tuple[int, float]] = {
    **dict.fromkeys((5, 9, 20), (11, 7.5)), **dict.fromkeys((6, 10, 21), (10, 25)),
    7: (8, 185.2), (7, 1, 0): (9, 75),
    (8, 1, 1): (7, 370.4), (8, 1, 0): (6, 555.6), (8, 0, 1): (6, 1111.2),
    11: (8, 185.2), (11, 1, 1): (9, 75), 12: (7, 370.4),
    13: (6, 1111.2), (13, 0, 0): (6, 926), (13, 0, 1): (6, 555.6),
    14: (5, 1852), 15: (4, 3704), 16: (2, 14816), (16, 1, 1): (3, 7408), 17: (1, 37040),
}  # fmt: skip
INTEGRITIES = np.array(
    [INTEGRITY.get(key) or INTEGRITY.get(key[0], (0, math.nan)) for key in np.ndindex(23, 2, 2)],
    [("nic", "f8"), ("radius_m", "f8")],
).reshape(23, 2, 2)


def _surface_speed_kt(code: int, movement: tuple[tuple[int, float, float], ...]) -> float:
    for first, knots, step in movement:
        if first <= code <= 124:
            return round(knots + (code - first) * step, 3)
    return math.nan


_SPEEDS = [[_surface_speed_kt(code, m) for code in range(128)] for m in (MOVEMENT_0, MOVEMENT_2)]
SURFACE_SPEEDS_KT = np.array(_SPEEDS)
SURFACE_SPEED_FIELDS = np.array(
    [[f.WHOLE_GROUND_SPEED if type(kt) is int else f.GROUND_SPEED for kt in s] for s in _SPEEDS]
)


@kernel
def _signed(data: int, first: int, width: int, unit: float) -> float:
    """Read a sign bit, and the `optional_count` of `width` bits that follows it."""
    return optional_count(data, first + 1, width, unit) * (1 - 2 * bit_field(data, first, 1))


@kernel
def _altitude_ft(data: int, first: int) -> float:
    """Read an altitude of 12 bits, which are a reply's 13 without the M bit."""
    code = bit_field(data, first, 12)
    return ALTITUDES_FT[code >> 6 << 7 | code & 0x3F]


@kernel
def _read_surveillance_status(out: Record, status: int) -> None:
    alert = int(1 <= status <= 2)
    put(out, f.ALERT, alert)
    if not alert:  # An alert hides an ident.
        put(out, f.IDENT, int(status == 3))


@kernel
def _read_heading(out: Record, degrees: float, sender: Record) -> None:
    put(out, f.TRUE_HEADING if sender.true_north else f.MAGNETIC_HEADING, degrees)
    put(out, f.HEADING_REFERENCE, sender.true_north)


@kernel
def read_position(out: Record, data: int, sender: Record, link: int) -> Encoded:
    """Read a position on the surface (type codes 5 to 8) or in the air. Return its CPR code."""
    type_code, pair_s = bit_field(data, 1, 5), AIRBORNE_PAIR_S
    if type_code <= 8:
        movement, coding = bit_field(data, 6, 7), int(sender.version >= 2)
        put(out, SURFACE_SPEED_FIELDS[coding, movement], SURFACE_SPEEDS_KT[coding, movement])
        if bit_field(data, 13, 1):
            degrees = bit_field(data, 14, 7) * 360 / 128
            if sender.surface_heading:
                _read_heading(out, degrees, sender)
            else:
                put(out, f.TRACK, degrees)
        knots, supplement = SURFACE_SPEEDS_KT[0, movement], sender.nic_c
        if math.isnan(knots):
            pair_s = UNKNOWN_SPEED_PAIR_S
        else:
            pair_s = min(3600 * SURFACE_PAIR_NM / (knots + 1), MAX_SURFACE_PAIR_S)
    else:
        put(out, f.GNSS_ALTITUDE if type_code >= 20 else f.ALTITUDE, _altitude_ft(data, 9))
        _read_surveillance_status(out, bit_field(data, 6, 2))
        has_nic_b = sender.version >= 2 and link == ADSB  # On other links that bit is the IMF.
        supplement = bit_field(data, 8, 1) if has_nic_b else sender.nic_a
    if sender.version == 1 and type_code == 8:
        put(out, f.NIC, 0)
    elif sender.version:
        integrity = INTEGRITIES[type_code, sender.nic_a, supplement]
        put(out, f.NIC, integrity.nic)
        put(out, f.RADIUS, integrity.radius_m)
    lat, lon = bit_field(data, 23, 17) / 2**17, bit_field(data, 40, 17) / 2**17
    if type_code == 15 and not (bit_field(data, 9, 12) or bit_field(data, 28, 29)):
        lat = math.nan  # Some transponders send these zeros when they have no position.
    return Encoded(bit_field(data, 22, 1), lat, lon, type_code <= 8, pair_s)


@kernel
def read_coarse_tisb(out: Record, data: int) -> Encoded:
    """Read coarse TIS-B, which has a position, a velocity and no type code. Return its CPR code."""
    put(out, f.ALTITUDE, _altitude_ft(data, 8))
    if bit_field(data, 20, 1):
        put(out, f.TRACK, bit_field(data, 21, 5) * 360 / 32)
    put(out, f.WHOLE_GROUND_SPEED, optional_count(data, 26, 6, 32.0))
    _read_surveillance_status(out, bit_field(data, 2, 2))
    lat, lon = bit_field(data, 33, 12) / 2**12, bit_field(data, 45, 12) / 2**12
    return Encoded(bit_field(data, 32, 1), lat, lon, False, AIRBORNE_PAIR_S)


@kernel
def _read_velocity(out: Record, data: int, sender: Record, link: int) -> None:
    subtype, barometric = bit_field(data, 6, 3), bit_field(data, 36, 1)
    unit = 1.0 if subtype % 2 else 4.0  # Subtypes 2 and 4 are for supersonic speeds.
    if bit_field(data, 38, 9):
        put(out, f.BARO_RATE if barometric else f.GNSS_RATE, _signed(data, 37, 9, 64.0))
        put(out, f.RATE_SOURCE, barometric)
    if link != TISB:
        put(out, f.NAC_V, bit_field(data, 11, 3))
    # TIS-B has the difference only with its GEO flag. The highest code means "more than 3,137 ft".
    if (link != TISB or bit_field(data, 36, 1)) and bit_field(data, 50, 7) != 127:
        put(out, f.GNSS_MINUS_BARO, _signed(data, 49, 7, 25.0))
    if subtype >= 3:
        if bit_field(data, 14, 1):
            _read_heading(out, rounded(bit_field(data, 15, 10) * 360 / 1024, 100), sender)
        airspeed = f.TRUE_AIRSPEED if bit_field(data, 25, 1) else f.INDICATED_AIRSPEED
        put(out, airspeed, optional_count(data, 26, 10, unit))
        return
    east, north = _signed(data, 14, 10, unit), _signed(data, 25, 10, unit)
    knots = math.sqrt(east * east + north * north)
    put(out, f.GROUND_SPEED, rounded(knots, 100))
    if knots > 0:
        put(out, f.TRACK, rounded(math.degrees(math.atan2(east, north)) % 360, 100))


@kernel
def read_other(out: Record, data: int, sender: Record, link: int) -> None:
    """Read any squitter but a position or an operational status."""
    type_code, subtype, squawk = bit_field(data, 1, 5), bit_field(data, 6, 3), 0
    if type_code == 0:
        put(out, f.ALTITUDE, _altitude_ft(data, 9))
    elif type_code <= 4:
        put(out, f.CALLSIGN, callsign(data))
        put(out, f.CATEGORY, bit_field(data, 1, 8))
    elif type_code == 19 and 1 <= subtype <= 4:
        _read_velocity(out, data, sender, link)
    elif type_code == 23 and subtype == 7:  # Version 1 sends its squawk in this test message.
        squawk = bit_field(data, 9, 13)
    elif type_code == 28 and subtype == 1:
        put(out, f.EMERGENCY, bit_field(data, 9, 3))
        squawk = bit_field(data, 12, 13)
    elif type_code == 28 and subtype == 2:
        read_advisory(out, data)
    elif type_code == 29:
        read_target_state(out, data)
    if squawk:  # Transponders that do not broadcast a squawk leave these bits 0.
        put(out, f.SQUAWK, squawk)
