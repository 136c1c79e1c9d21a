"""The squitters of an aircraft's status and intent, whose layouts differ by ADS-B version."""

import numpy as np

from coherer_core.kernels import Record, kernel
from coherer_decoder.modes import legend as f
from coherer_decoder.modes.blocks import bit_field, counted
from coherer_decoder.modes.field_list import put, rounded

# The flags of the modes. Only the map shows the last among them.
LNAV, APPROACH, ALTITUDE_HOLD, VNAV, AUTOPILOT, ACAS = (1 << n for n in range(6))
PANEL, HOLDING, FMS = 1, 2, 3  # where version 1 says that a target comes from
MAX_TARGET_ALTITUDE_FT = 100_000

# What a sender's last operational status said about how to read its other squitters. With
# `surface_heading`, its surface positions have a heading, and not a track.
SENDER = np.dtype(
    [(name, "i1") for name in ("version", "nic_a", "nic_c", "true_north", "surface_heading")]
)


@kernel
def _target_state_1(out: Record, block: int) -> None:
    vertical, horizontal = bit_field(block, 8, 2), bit_field(block, 26, 2)
    feet, degrees = 100 * bit_field(block, 16, 10) - 1000, bit_field(block, 28, 9)
    put(out, f.EMERGENCY, bit_field(block, 54, 3))
    if vertical in (PANEL, FMS) and feet <= MAX_TARGET_ALTITUDE_FT:
        put(out, f.FMS_ALTITUDE if vertical == FMS else f.SELECTED_ALTITUDE, feet)
    if horizontal and degrees < 360:
        put(out, f.SELECTED_TRACK if bit_field(block, 37, 1) else f.WHOLE_SELECTED_HEADING, degrees)
    modes, mode = 0, bit_field(block, 14, 2)  # 1 is acquiring its target, and 2 is holding it
    if mode in (1, 2):
        holding = vertical == HOLDING and mode == 2
        modes = VNAV if vertical == FMS else ALTITUDE_HOLD if holding else AUTOPILOT
    if bit_field(block, 38, 2) in (1, 2):
        modes |= LNAV if horizontal == FMS else AUTOPILOT
    if modes:
        put(out, f.MODES, modes)
    if bit_field(block, 52, 1):  # 0 may be "unknown"
        put(out, f.ACAS_OPERATIONAL, 0)


@kernel
def target_state(out: Record, block: int) -> None:
    subtype = bit_field(block, 6, 2)
    if subtype == 1:
        altitude = f.FMS_ALTITUDE if bit_field(block, 9, 1) else f.SELECTED_ALTITUDE
        acas = bit_field(block, 53, 1)
        put(out, altitude, counted(block, 10, 11, 32.0))
        put(out, f.BARO_SETTING, 800 + counted(block, 21, 9, 0.8))
        put(out, f.SIL_TYPE, bit_field(block, 8, 1))
        put(out, f.ACAS_OPERATIONAL, acas)
        if bit_field(block, 30, 1):
            put(out, f.SELECTED_HEADING, rounded(bit_field(block, 31, 9) * 360 / 512, 100))
        if bit_field(block, 47, 1):
            modes = ALTITUDE_HOLD * bit_field(block, 48, 3) | APPROACH * bit_field(block, 52, 1)
            put(out, f.MODES, modes | LNAV * bit_field(block, 54, 1) | ACAS * acas)
    elif subtype == 0 and not bit_field(block, 11, 1):  # which version 0 sets
        _target_state_1(out, block)
    else:
        return
    put(out, f.NAC_P, bit_field(block, 40, 4))
    put(out, f.NIC_BARO, bit_field(block, 44, 1))
    put(out, f.SIL, bit_field(block, 45, 2))


@kernel
def operational_status(out: Record, block: int, sender: Record) -> None:
    """Of subtype 0, in the air, or 1, on the surface. The sender takes it in."""
    surface, version = bit_field(block, 6, 3), bit_field(block, 41, 3)
    put(out, f.ADSB_VERSION, version)
    sender.version = version
    if version == 0:
        sender.nic_a = sender.nic_c = sender.true_north = sender.surface_heading = 0
        return
    put(out, f.NAC_P, bit_field(block, 45, 4))
    put(out, f.SIL, bit_field(block, 51, 2))
    sender.nic_a = bit_field(block, 44, 1)
    if version <= 2:
        sender.true_north = 1 - bit_field(block, 54, 1)
    if surface:
        sender.nic_c = bit_field(block, 20, 1) if version >= 2 else 0
        sender.surface_heading = bit_field(block, 53, 1)
    elif version <= 2:
        put(out, f.NIC_BARO, bit_field(block, 53, 1))
    if version == 2:
        put(out, f.SIL_TYPE, bit_field(block, 55, 1))
        if not surface:
            put(out, f.GVA, bit_field(block, 49, 2))
        # The capability classes and the operational modes each start with a format, which is 0.
        if bit_field(block, 9, 2) == 0:
            if surface:
                put(out, f.NAC_V, bit_field(block, 17, 3))
            else:
                put(out, f.ACAS_OPERATIONAL, bit_field(block, 11, 1))
        if bit_field(block, 25, 2) == 0:
            put(out, f.SDA, bit_field(block, 31, 2))
