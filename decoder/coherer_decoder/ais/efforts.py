"""How much the AIS decoder searches at each effort."""

from typing import NamedTuple

MAX_BURSTS = 3  # the most messages that one frame can give


class Effort(NamedTuple):
    """The limits on the decoder's searches. Wider searches find more messages, and cost CPU."""

    skipped_offsets: int  # outer carrier offsets that the preamble search skips on each side
    sync_peaks: int  # how many peaks of the preamble's correlation are tried
    deviations: int  # how many frequency deviations are tried at each peak
    blind_tries: int  # how often a burst is tried without its preamble
    max_bursts: int  # the most bursts that are decoded from one frame
    adjacent_slots: bool  # whether to cancel bursts that start one slot earlier or later
    joint_tries: int  # how many pairs of carriers joint detection tries
    min_weaker_to_noise: float  # a burst is cancelled only if this much power seems to lie under it
    audio_models: int  # how many channel models are tried on audio


EFFORTS = {
    "fast": Effort(
        skipped_offsets=3,
        sync_peaks=1,
        deviations=1,
        blind_tries=0,
        max_bursts=2,
        adjacent_slots=False,
        joint_tries=0,
        min_weaker_to_noise=3.0,
        audio_models=3,
    ),
    "balanced": Effort(
        skipped_offsets=0,
        sync_peaks=1,
        deviations=1,
        blind_tries=0,
        max_bursts=2,
        adjacent_slots=False,
        joint_tries=1,
        min_weaker_to_noise=0.6,
        audio_models=5,
    ),
    "max": Effort(
        skipped_offsets=0,
        sync_peaks=2,
        deviations=3,
        blind_tries=5,
        max_bursts=MAX_BURSTS,
        adjacent_slots=True,
        joint_tries=5,
        min_weaker_to_noise=0.3,
        audio_models=8,
    ),
}
