"""Read the squitters of an aircraft's status and intent, whose layouts differ by ADS-B version."""

import numpy as np

from coherer_core.kernels import Record, kernel
from coherer_decoder.modes import field_numbers as f
from coherer_decoder.modes.data_field import bit_field, optional_count
from coherer_decoder.modes.field_list import put, rounded

# The flags of the autopilot's modes. Only the map shows ACAS as a mode.
LNAV, APPROACH, ALTITUDE_HOLD, VNAV, AUTOPILOT, ACAS = (1 << n for n in range(6))
PANEL, HOLDING, FMS = 1, 2, 3  # the sources of a target altitude or heading in version 1
MAX_TARGET_ALTITUDE_FT = 100_000  # Higher codes are invalid.

# The parts of a sender's last operational status that say how to read its other squitters. If
# `surface_heading` is set, the angle in its surface positions is a heading, and not a track.
SENDER = np.dtype(
    [(name, "i1") for name in ("version", "nic_a", "nic_c", "true_north", "surface_heading")]
)


@kernel
def _read_target_state_1(out: Record, data: int) -> None:
    """Read the target state and status in the layout of version 1."""
    vertical, horizontal = bit_field(data, 8, 2), bit_field(data, 26, 2)
    feet, degrees = 100 * bit_field(data, 16, 10) - 1000, bit_field(data, 28, 9)
    put(out, f.EMERGENCY, bit_field(data, 54, 3))
    if vertical in (PANEL, FMS) and feet <= MAX_TARGET_ALTITUDE_FT:
        put(out, f.FMS_ALTITUDE if vertical == FMS else f.SELECTED_ALTITUDE, feet)
    if horizontal and degrees < 360:
        put(out, f.SELECTED_TRACK if bit_field(data, 37, 1) else f.WHOLE_SELECTED_HEADING, degrees)
    modes, mode = 0, bit_field(data, 14, 2)  # 1 is acquiring its target, and 2 is holding it
    if mode in (1, 2):
        holding = vertical == HOLDING and mode == 2
        modes = VNAV if vertical == FMS else ALTITUDE_HOLD if holding else AUTOPILOT
    if bit_field(data, 38, 2) in (1, 2):
        modes |= LNAV if horizontal == FMS else AUTOPILOT
    if modes:
        put(out, f.MODES, modes)
    if bit_field(data, 52, 1):  # A 0 here may mean "unknown", so it gives no field.
        put(out, f.ACAS_OPERATIONAL, 0)


@kernel
def read_target_state(out: Record, data: int) -> None:
    """Read the target state and status (type code 29), whose subtype tells its layout."""
    subtype = bit_field(data, 6, 2)
    if subtype == 1:
        altitude = f.FMS_ALTITUDE if bit_field(data, 9, 1) else f.SELECTED_ALTITUDE
        acas = bit_field(data, 53, 1)
        put(out, altitude, optional_count(data, 10, 11, 32.0))
        put(out, f.BARO_SETTING, 800 + optional_count(data, 21, 9, 0.8))
        put(out, f.SIL_TYPE, bit_field(data, 8, 1))
        put(out, f.ACAS_OPERATIONAL, acas)
        if bit_field(data, 30, 1):
            put(out, f.SELECTED_HEADING, rounded(bit_field(data, 31, 9) * 360 / 512, 100))
        if bit_field(data, 47, 1):
            modes = ALTITUDE_HOLD * bit_field(data, 48, 3) | APPROACH * bit_field(data, 52, 1)
            put(out, f.MODES, modes | LNAV * bit_field(data, 54, 1) | ACAS * acas)
    elif subtype == 0 and not bit_field(data, 11, 1):  # Version 0 sets bit 11.
        _read_target_state_1(out, data)
    else:
        return
    put(out, f.NAC_P, bit_field(data, 40, 4))
    put(out, f.NIC_BARO, bit_field(data, 44, 1))
    put(out, f.SIL, bit_field(data, 45, 2))


@kernel
def read_operational_status(out: Record, data: int, sender: Record) -> None:
    """Read an operational status, airborne (subtype 0) or surface (1), and update `sender`."""
    surface, version = bit_field(data, 6, 3), bit_field(data, 41, 3)
    put(out, f.ADSB_VERSION, version)
    sender.version = version
    if version == 0:
        sender.nic_a = sender.nic_c = sender.true_north = sender.surface_heading = 0
        return
    put(out, f.NAC_P, bit_field(data, 45, 4))
    put(out, f.SIL, bit_field(data, 51, 2))
    sender.nic_a = bit_field(data, 44, 1)
    if version <= 2:
        sender.true_north = 1 - bit_field(data, 54, 1)
    if surface:
        sender.nic_c = bit_field(data, 20, 1) if version >= 2 else 0
        sender.surface_heading = bit_field(data, 53, 1)
    elif version <= 2:
        put(out, f.NIC_BARO, bit_field(data, 53, 1))
    if version == 2:
        put(out, f.SIL_TYPE, bit_field(data, 55, 1))
        if not surface:
            put(out, f.GVA, bit_field(data, 49, 2))
        # The capability classes and the operational modes each start with a format, which is 0.
        if bit_field(data, 9, 2) == 0:
            if surface:
                put(out, f.NAC_V, bit_field(data, 17, 3))
            else:
                put(out, f.ACAS_OPERATIONAL, bit_field(data, 11, 1))
        if bit_field(data, 25, 2) == 0:
            put(out, f.SDA, bit_field(data, 31, 2))
