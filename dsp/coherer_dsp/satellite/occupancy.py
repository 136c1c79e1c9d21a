"""Estimate how much of a channel a mode occupies, and the SNR that it needs."""

from typing import NamedTuple

from coherer_dsp.satellite.downlink import Downlink, Mode

# A signal's width 10 dB down, over its baud rate. With a larger value, the noise floor takes a
# drooping passband for a signal.
SKIRT_BAUDS = 1.25
MIN_WHOLE_HZ = 6e3  # This leaves room for Doppler to smear a slow mode.
FM_CORE_HZ, MAX_FM_DEVIATION_HZ = 8e3, 5e3  # as in a voice radio
USUAL_BAUDS = 1200, 2400, 4800, 9600, 19200
# The Es/N0 that is estimated for a frame when half of all packets are decoded, by framing, and the
# extra that each modulation needs. FSK reads low, since some power lies outside the measured band.
NEEDED_DB = {"ax25": 5.3, "ax25-g3ruh": 5.3, "ccsds-concatenated": -2.0}
NEEDED_DB |= dict.fromkeys(("ao40", "ao40-short", "ao40-crc", "ao40-crc-short"), -1.0)
REED_SOLOMON_DB = 3.1
PENALTY_DB = {"bpsk": 0.0, "fsk": -0.7, "afsk": 6.3}


class Occupancy(NamedTuple):
    baud: float
    core_hz: float  # the width that holds most of the power
    whole_hz: float  # the width that holds nearly all of it, if the mode's deviation is right
    widest_hz: float  # the same, if the deviation is wrong
    needed_db: float  # the Es/N0 at which half of the packets are decoded

    @classmethod
    def of(cls, mode: Mode) -> "Occupancy":
        chips = mode.chip_waveform
        core_hz, whole_hz = chips.baud, SKIRT_BAUDS * chips.baud
        widest_hz = whole_hz
        if mode.modulation == "fsk":
            whole_hz = max(whole_hz, mode.baud + 2 * abs(mode.deviation_hz or 0))
            widest_hz = max(whole_hz, mode.baud + 2 * MAX_FM_DEVIATION_HZ)
        elif mode.modulation == "afsk":
            sidebands_hz = mode.baud + 2 * mode.af_carrier_hz
            core_hz = max(sidebands_hz, FM_CORE_HZ)
            whole_hz = widest_hz = sidebands_hz + 2 * MAX_FM_DEVIATION_HZ  # Carson's rule
        needed_db = NEEDED_DB.get(mode.framing, REED_SOLOMON_DB) + PENALTY_DB[chips.modulation]
        return cls(mode.baud, core_hz, max(whole_hz, MIN_WHOLE_HZ), widest_hz, needed_db)


def occupancies(downlink: Downlink) -> list[Occupancy]:
    """Return the occupancy of each of a downlink's modes, or else of each usual baud rate."""
    modes = downlink.modes or [Mode("fsk", baud, "ax100-golay") for baud in USUAL_BAUDS]
    return [Occupancy.of(mode) for mode in modes]
