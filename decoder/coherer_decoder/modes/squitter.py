"""The fields of an extended squitter's 56-bit block (ADS-B, ADS-R and TIS-B), by its type code."""

import math

import numpy as np

from coherer_core.kernels import Record, kernel
from coherer_decoder.modes import legend as f
from coherer_decoder.modes.blocks import ALTITUDES_FT, advisory, bit_field, callsign, counted
from coherer_decoder.modes.codes import TYPES
from coherer_decoder.modes.cpr import Encoded
from coherer_decoder.modes.field_list import put, rounded
from coherer_decoder.modes.status import target_state

ADSB, ADSR, TISB, NO_LINK = range(4)
LINKS = np.array([{"adsb": ADSB, "adsr": ADSR, "tisb": TISB}.get(t[:4], NO_LINK) for t in TYPES])
# Ground speed on the surface: from which code on, the least speed at that code, and the step.
MOVEMENT = ((124, 175, 0), (109, 100, 5), (94, 70, 2), (39, 15, 1), (13, 2, 0.5), (9, 1, 0.25))
MOVEMENT_0 = (*MOVEMENT, (1, 0, 0.125))
MOVEMENT_2 = (*MOVEMENT, (3, 0.125, 0.875 / 6), (1, 0, 0))
SURFACE_PAIR_NM = 0.5  # a pair gives the wrong zone if its messages are 0.76 NM apart
AIRBORNE_PAIR_S = 10.0
# A position's NIC and containment radius in metres: by type code, and where they differ, by type
# code, NIC supplement A, and supplement B in the air or C on the surface.
INTEGRITY: dict[int | tuple[int, ...], tuple[int, float]] = {
    **dict.fromkeys((5, 9, 20), (11, 7.5)), **dict.fromkeys((6, 10, 21), (10, 25)),
    7: (8, 185.2), (7, 1, 0): (9, 75),
    (8, 1, 1): (7, 370.4), (8, 1, 0): (6, 555.6), (8, 0, 1): (6, 1111.2),
    11: (8, 185.2), (11, 1, 1): (9, 75), 12: (7, 370.4),
    13: (6, 1111.2), (13, 0, 0): (6, 926), (13, 0, 1): (6, 555.6),
    14: (5, 1852), 15: (4, 3704), 16: (2, 14816), (16, 1, 1): (3, 7408), 17: (1, 37040),
}  # fmt: skip
INTEGRITIES = np.reshape(
    [INTEGRITY.get(key) or INTEGRITY.get(key[0], (0, math.nan)) for key in np.ndindex(23, 2, 2)],
    (23, 2, 2, 2),
)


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
def _signed(block: int, first: int, width: int, unit: float) -> float:
    return counted(block, first + 1, width, unit) * (1 - 2 * bit_field(block, first, 1))


@kernel
def _altitude_ft(block: int, first: int) -> float:
    """From 12 bits, which are a reply's 13 without the M bit."""
    code = bit_field(block, first, 12)
    return ALTITUDES_FT[code >> 6 << 7 | code & 0x3F]


@kernel
def _surveillance_status(out: Record, status: int) -> None:
    alert = int(1 <= status <= 2)
    put(out, f.ALERT, alert)
    if not alert:  # which hides an ident
        put(out, f.IDENT, int(status == 3))


@kernel
def _heading(out: Record, degrees: float, sender: Record) -> None:
    put(out, f.TRUE_HEADING if sender.true_north else f.MAGNETIC_HEADING, degrees)
    put(out, f.HEADING_REFERENCE, sender.true_north)


@kernel
def position(out: Record, block: int, sender: Record, link: int) -> Encoded:
    """Type codes 5 to 8, on the surface, and 9 to 18 and 20 to 22, in the air."""
    type_code, pair_s = bit_field(block, 1, 5), AIRBORNE_PAIR_S
    if type_code <= 8:
        movement, coding = bit_field(block, 6, 7), int(sender.version >= 2)
        put(out, SURFACE_SPEED_FIELDS[coding, movement], SURFACE_SPEEDS_KT[coding, movement])
        if bit_field(block, 13, 1):
            degrees = bit_field(block, 14, 7) * 360 / 128
            if sender.surface_heading:
                _heading(out, degrees, sender)
            else:
                put(out, f.TRACK, degrees)
        knots, supplement = SURFACE_SPEEDS_KT[0, movement], sender.nic_c
        pair_s = 25.0 if math.isnan(knots) else min(3600 * SURFACE_PAIR_NM / (knots + 1), 50.0)
    else:
        put(out, f.GNSS_ALTITUDE if type_code >= 20 else f.ALTITUDE, _altitude_ft(block, 9))
        _surveillance_status(out, bit_field(block, 6, 2))
        has_nic_b = sender.version >= 2 and link == ADSB  # on other links that bit is the IMF
        supplement = bit_field(block, 8, 1) if has_nic_b else sender.nic_a
    if sender.version == 1 and type_code == 8:
        put(out, f.NIC, 0)
    elif sender.version:
        put(out, f.NIC, INTEGRITIES[type_code, sender.nic_a, supplement, 0])
        put(out, f.RADIUS, INTEGRITIES[type_code, sender.nic_a, supplement, 1])
    lat, lon = bit_field(block, 23, 17) / 2**17, bit_field(block, 40, 17) / 2**17
    if type_code == 15 and not (bit_field(block, 9, 12) or bit_field(block, 28, 29)):
        lat = math.nan  # some transponders send these zeros when they have no position
    return Encoded(bit_field(block, 22, 1), lat, lon, type_code <= 8, pair_s)


@kernel
def coarse(out: Record, block: int) -> Encoded:
    """Coarse TIS-B, which has a position and a velocity in one block, and no type code."""
    put(out, f.ALTITUDE, _altitude_ft(block, 8))
    if bit_field(block, 20, 1):
        put(out, f.TRACK, bit_field(block, 21, 5) * 360 / 32)
    put(out, f.WHOLE_GROUND_SPEED, counted(block, 26, 6, 32.0))
    _surveillance_status(out, bit_field(block, 2, 2))
    lat, lon = bit_field(block, 33, 12) / 2**12, bit_field(block, 45, 12) / 2**12
    return Encoded(bit_field(block, 32, 1), lat, lon, False, AIRBORNE_PAIR_S)


@kernel
def _velocity(out: Record, block: int, sender: Record, link: int) -> None:
    subtype, barometric = bit_field(block, 6, 3), bit_field(block, 36, 1)
    unit = 1.0 if subtype % 2 else 4.0  # supersonic
    if bit_field(block, 38, 9):
        put(out, f.BARO_RATE if barometric else f.GNSS_RATE, _signed(block, 37, 9, 64.0))
        put(out, f.RATE_SOURCE, barometric)
    if link != TISB:
        put(out, f.NAC_V, bit_field(block, 11, 3))
    # TIS-B has the difference only with its GEO flag. The highest code means "more than 3,137 ft".
    if (link != TISB or bit_field(block, 36, 1)) and bit_field(block, 50, 7) != 127:
        put(out, f.GNSS_MINUS_BARO, _signed(block, 49, 7, 25.0))
    if subtype >= 3:
        if bit_field(block, 14, 1):
            _heading(out, rounded(bit_field(block, 15, 10) * 360 / 1024, 100), sender)
        airspeed = f.TRUE_AIRSPEED if bit_field(block, 25, 1) else f.INDICATED_AIRSPEED
        put(out, airspeed, counted(block, 26, 10, unit))
        return
    east, north = _signed(block, 14, 10, unit), _signed(block, 25, 10, unit)
    knots = math.sqrt(east * east + north * north)
    put(out, f.GROUND_SPEED, rounded(knots, 100))
    if knots > 0:
        put(out, f.TRACK, rounded(math.degrees(math.atan2(east, north)) % 360, 100))


@kernel
def other(out: Record, block: int, sender: Record, link: int) -> None:
    """Any squitter but a position or an operational status."""
    type_code, subtype, squawk = bit_field(block, 1, 5), bit_field(block, 6, 3), 0
    if type_code == 0:
        put(out, f.ALTITUDE, _altitude_ft(block, 9))
    elif type_code <= 4:
        put(out, f.CALLSIGN, callsign(block))
        put(out, f.CATEGORY, bit_field(block, 1, 8))
    elif type_code == 19 and 1 <= subtype <= 4:
        _velocity(out, block, sender, link)
    elif type_code == 23 and subtype == 7:  # the test message in which version 1 sends its squawk
        squawk = bit_field(block, 9, 13)
    elif type_code == 28 and subtype == 1:
        put(out, f.EMERGENCY, bit_field(block, 9, 3))
        squawk = bit_field(block, 12, 13)
    elif type_code == 28 and subtype == 2:
        advisory(out, block)
    elif type_code == 29:
        target_state(out, block)
    if squawk:  # transponders that do not broadcast it leave these bits 0
        put(out, f.SQUAWK, squawk)
