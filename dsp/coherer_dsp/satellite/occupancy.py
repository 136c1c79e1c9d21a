"""How much of a channel a mode takes up, and how strong it must be."""

from typing import NamedTuple

from coherer_dsp.satellite.downlink import Downlink, Mode

# A signal's width 10 dB down, over its baud rate. More takes a drooping passband for a signal.
SKIRTS = 1.25
MIN_WHOLE_HZ = 6e3  # which leaves room for Doppler to smear a slow mode
FM_CORE_HZ, MAX_FM_DEVIATION_HZ = 8e3, 5e3  # of a voice radio
USUAL_BAUDS = 1200, 2400, 4800, 9600, 19200
# The Es/N0 that a frame reads when half of all packets are decoded, and what a modulation adds to
# it. FSK reads low, since some of its power lies outside the band that is measured.
NEEDED_DB = {"ax25": 5.3, "ax25-g3ruh": 5.3, "ccsds-concatenated": -2.0}
REED_SOLOMON_DB = 3.1
PENALTY_DB = {"bpsk": 0.0, "fsk": -0.7, "afsk": 6.3}


class Occupancy(NamedTuple):
    baud: float
    core_hz: float  # that holds most of its power
    whole_hz: float  # outside which there is little, if the mode's deviation is right
    widest_hz: float  # if it is wrong
    needed_db: float

    @classmethod
    def of(cls, mode: Mode) -> "Occupancy":
        core_hz, whole_hz = mode.baud, SKIRTS * mode.baud
        widest_hz = whole_hz
        if mode.modulation == "fsk":
            whole_hz = max(whole_hz, mode.baud + 2 * abs(mode.deviation_hz or 0))
            widest_hz = max(whole_hz, mode.baud + 2 * MAX_FM_DEVIATION_HZ)
        elif mode.modulation == "afsk":
            sidebands_hz = mode.baud + 2 * mode.af_carrier_hz
            core_hz = max(sidebands_hz, FM_CORE_HZ)
            whole_hz = widest_hz = sidebands_hz + 2 * MAX_FM_DEVIATION_HZ  # Carson's rule
        needed_db = NEEDED_DB.get(mode.framing, REED_SOLOMON_DB) + PENALTY_DB[mode.modulation]
        return cls(mode.baud, core_hz, max(whole_hz, MIN_WHOLE_HZ), widest_hz, needed_db)


def occupancies(downlink: Downlink) -> list[Occupancy]:
    """Those of its modes or, if it has none, of the usual baud rates."""
    modes = downlink.modes or [Mode("fsk", baud, "ax100-golay") for baud in USUAL_BAUDS]
    return [Occupancy.of(mode) for mode in modes]
