"""Choose the channels that keep their samples, when there is not enough memory for all."""

import math
from collections.abc import Sequence

# A channel that holds all the samples of its open frame has its priority multiplied by this. With
# less, channels of about equal priority take each other's place, and neither completes a frame.
HYSTERESIS = 1.5
NOISE_PRIORITY = 0.01  # that of a hump of noise, relative to a downlink that is as strong
PRIORITY_NATS = 2.0  # This much evidence of modulation multiplies the odds of a downlink by e.


def burst_priority(snr_margin: float, modulation_nats: float) -> float:
    """Return a priority from 0 to 1, which is roughly the chance that a burst gives packets.

    `snr_margin` is the ratio of the burst's SNR to the SNR that its packets need.
    """
    is_modulated = 0.5 + 0.5 * math.tanh(modulation_nats / PRIORITY_NATS / 2)
    return max(is_modulated, NOISE_PRIORITY) * snr_margin / (1 + snr_margin)


def channels_to_keep(
    needs_bytes: Sequence[int], priorities: Sequence[float], max_bytes: int
) -> list[bool]:
    """Return whether each channel is kept. In order of priority, each is kept if it still fits."""
    is_kept = [False] * len(needs_bytes)
    for n in sorted(range(len(priorities)), key=lambda n: -priorities[n]):
        if needs_bytes[n] <= max_bytes:
            is_kept[n], max_bytes = True, max_bytes - needs_bytes[n]
    return is_kept
