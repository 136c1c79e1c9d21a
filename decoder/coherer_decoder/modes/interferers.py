"""Recent messages, by their frames' sequence numbers, for subtracting from those they overlap.

They outlast their batch, since a probe or a frame from the spill comes without its neighbours.
"""

import numpy as np

from coherer_decoder.modes.address_cache import NONE
from coherer_decoder.modes.bits import SHORT_BITS, read_field
from coherer_decoder.modes.coherent import LONG_CHIPS
from coherer_queues.kernels import Array, Record, kernel
from coherer_queues.modes.cancellation import subtract
from coherer_queues.modes.matched_filter import PREAMBLE_CHIPS, expected_pulses

CAPACITY = 1 << 15  # frames: 15 s of a busy sky
NEIGHBOURS = 6  # frames on each side that may overlap a frame
CERTAIN_NATS = np.float32(1e3)

INTERFERER = np.dtype(
    [
        ("sample", "i8"),
        ("fraction", "f4"),  # samples from there to the message's start
        ("length", "u1"),  # bits, or 0 for no message
        ("least_effort", "u1"),
        ("halves", "i8", 2),  # of its bits
    ],
    align=True,
)


def new_interferers() -> Array:
    return np.zeros(CAPACITY, INTERFERER)


@kernel
def remember(frames: Array, results: Array, interferers: Array) -> int:
    """Keep what each frame has given so far. Returns the number of messages."""
    count = 0
    for n in range(len(frames)):
        frame, result = frames[n], results[n]
        kept = interferers[frame.seq & CAPACITY - 1]
        if kept.sample == frame.sample and not result.length:
            continue  # the frame may have given a message when it was decoded before
        kept.sample, kept.fraction = frame.sample, frame.fraction + result.shift
        kept.length, count = result.length, count + (result.length > 0)
        kept.least_effort = result.least_effort
        for half in range(result.length // SHORT_BITS):
            kept.halves[half] = read_field(result.bits, half * SHORT_BITS, SHORT_BITS)
    return count


@kernel
def cancel(frame: Record, start: float, interferers: Array, shape: Record, work: Record) -> int:
    """Subtract the messages that overlap the frame, which is at `start` in the workspace.

    Returns the least effort that detects all of them, or NONE if there are none.
    """
    effort = NONE
    for step in range(-NEIGHBOURS, NEIGHBOURS + 1):
        other = interferers[frame.seq + step & CAPACITY - 1]
        apart = other.sample - frame.sample + other.fraction - frame.fraction
        if step and other.length and abs(apart) < LONG_CHIPS * shape.chip:
            pulses = work.pulses[: PREAMBLE_CHIPS + 2 * other.length]
            llr = work.scratch[0, : other.length]
            for b in range(len(llr)):
                bit = other.halves[b // SHORT_BITS] >> (SHORT_BITS - 1 - b % SHORT_BITS) & 1
                llr[b] = CERTAIN_NATS if bit else -CERTAIN_NATS
            expected_pulses(llr, pulses)
            i, q = work.samples[0, : work.span_end], work.samples[1, : work.span_end]
            if subtract(pulses, start + apart, shape, i, q, work.cancelling):
                effort = max(effort, int(other.least_effort))
    return effort
