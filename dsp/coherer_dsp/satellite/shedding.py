"""Choose the channels that keep their samples, when there is not memory for all of them."""

import math
from collections.abc import Sequence

# Of a channel that has all the samples of its frame so far. Less lets channels of about equal
# promise take each other's place, and then neither completes a frame.
INCUMBENCY = 1.5
NOISE_PROMISE = 0.01  # of a hump of noise, against a downlink that is as strong
PROMISE_NATS = 2.0  # of evidence, that multiply the odds of a downlink by e


def burst_promise(strength: float, modulation_nats: float) -> float:
    """How likely a burst is to give packets. `strength` is its SNR over the SNR that they need."""
    is_modulated = 0.5 + 0.5 * math.tanh(modulation_nats / PROMISE_NATS / 2)
    return max(is_modulated, NOISE_PROMISE) * strength / (1 + strength)


def choose(needs_bytes: Sequence[int], promises: Sequence[float], max_bytes: int) -> list[bool]:
    """Whether each channel is kept. Each is if it fits, in the order of their promise."""
    is_kept = [False] * len(needs_bytes)
    for n in sorted(range(len(promises)), key=lambda n: -promises[n]):
        if needs_bytes[n] <= max_bytes:
            is_kept[n], max_bytes = True, max_bytes - needs_bytes[n]
    return is_kept
