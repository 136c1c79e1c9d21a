"""Decode a recording with no time limit, to learn which messages a loaded node could get."""

import io
import math
from collections.abc import Iterator

import numpy as np

from coherer_core.errors import InputError
from coherer_core.kernels import Array
from coherer_decoder.messages import CLOCK_HZ
from coherer_node.config.plan import Plan
from coherer_node.pipeline.trace import Trace, nearest
from coherer_node.pipeline.warm_up import warm_fields

MAX_RECORDING_S = 30.0  # Only this much of a recording is used, which keeps the test short.
LEARNING_S = 4.0  # A decoder's yield rises for about this long, as it learns the targets.
# A track is judged in stretches, in each of which the usual target sends this many positions.
POSITIONS_PER_STRETCH = 4
# A node's message is the reference's if their targets agree, and their times within this.
SAME_MESSAGE_S = 1e-3


def loop_samples(plan: Plan) -> int:
    """Return the length of the recording's start that a test plays in a loop."""
    with plan.recording.open() as file:
        samples = file.seek(0, io.SEEK_END) // plan.signal.sample_format.sample_bytes
    return min(samples, int(MAX_RECORDING_S * plan.signal.rate_hz))


def loops_to_settle(samples: int, rate_hz: float) -> int:
    """Return how many loops of `samples` it takes until one follows the decoder's learning."""
    return 1 + math.ceil(LEARNING_S * rate_hz / max(samples, 1))


class Looped:
    """A stream that gives the first `size` bytes of a file over and over, up to `total` bytes."""

    def __init__(self, file: io.RawIOBase, size: int, total: int) -> None:
        self._file, self._size, self._total, self._done = file, size, total, 0

    def readinto(self, buffer: memoryview, /) -> int:
        if self._done == self._total:
            return 0
        at = self._done % self._size
        self._file.seek(at)
        wanted = min(self._size - at, self._total - self._done)
        got = self._file.readinto(buffer[:wanted]) or 0
        self._done += got
        return got


class Reference:
    """The messages that an unloaded node gets from the looped recording, at the plan's effort.

    A decoder gets fewer messages while it learns the targets, so the first loop differs from the
    later ones. Up to `loops` are decoded, and the last of them stands for all that follow.
    """

    def __init__(self, plan: Plan, loops: float, times_successes: bool = False) -> None:
        size, self.rate_hz = plan.signal.sample_format.sample_bytes, plan.signal.rate_hz
        self.loops, self.samples = loops, loop_samples(plan)
        with plan.recording.open() as file:
            stream = Looped(file, self.samples * size, math.ceil(loops * self.samples) * size)
            self.trace = trace = Trace.of(plan, stream, times_successes)
        self._starts, self._targets = (
            self.to_samples(trace.messages["clock"]),
            trace.messages["target"],
        )
        self._last_loop = math.ceil(loops) - 1
        self.seconds, decoded_s = self.samples / self.rate_hz, max(trace.samples, 1) / self.rate_hz
        self.frames_per_s = len(trace.frames) / decoded_s
        self.cores = (trace.cpu.dsp_s + trace.cpu.decoder_s) / decoded_s  # needed at real time
        is_fix = self._find_positions(plan)
        self._fixes = np.sort(self._keys(self._starts[is_fix], self._targets[is_fix]))
        counts = np.unique(self._targets[is_fix], return_counts=True)[1]
        usual_count = np.median(counts) if len(counts) else 1
        self.stretch_samples = math.ceil(
            POSITIONS_PER_STRETCH * max(trace.samples, 1) / usual_count
        )

    def require_messages(self, plan: Plan) -> None:
        if len(self._starts) == 0:
            raise InputError(
                f"{plan.recording.path} gives no {plan.protocol.title} messages in its first "
                f"{MAX_RECORDING_S:g} s; check --protocol and --rate with 'coherer decode'"
            )

    @property
    def messages_per_s(self) -> float:
        """The rate of messages in the last loop."""
        return float((self._starts >= self._last_loop * self.samples).sum() / self.seconds)

    def _find_positions(self, plan: Plan) -> Array:
        """Return a mask of the messages with a position, or of all if none has a position."""
        warm_fields(plan)
        messages, times_ns = self.trace.messages, list[int]()
        for loop in range(self._last_loop + 1):  # A parser would refuse the jump at a loop's end.
            if len(own := messages[self._starts // self.samples == loop]):
                seen = plan.part("parser")(plan.settings.decoder.receiver).observations(own)
                times_ns += (each.captured_ns for each in seen if each.position)
        return np.isin(messages["captured_ns"], times_ns) | (not times_ns)

    def to_samples(self, clocks: Array) -> Array:
        return np.rint(clocks * (self.rate_hz / CLOCK_HZ)).astype(np.int64).clip(min=0)

    def _keys(self, starts: Array, targets: Array) -> Array:
        """Return numbers that order messages by target, and then by their place in the trace."""
        loops, places = np.divmod(starts, max(self.samples, 1))
        places += np.minimum(loops, self._last_loop) * self.samples
        return targets.astype(np.int64) << 31 | places

    def are_fixes(self, starts: Array, targets: Array) -> Array:
        """Return a mask of the messages that extend a track."""
        if len(self._fixes) == 0:
            return np.zeros(len(starts), bool)
        keys = self._keys(starts, targets)
        apart = np.abs(self._fixes[nearest(self._fixes, keys)] - keys)
        return np.asarray(apart <= SAME_MESSAGE_S * self.rate_hz)

    def offered(self, first: int, end: int) -> Iterator[tuple[Array, Array]]:
        """Yield the starts and the targets of the messages from sample `first` up to `end`."""
        loops, places = np.divmod(self._starts, self.samples)
        for loop in range(first // self.samples, -(-end // self.samples)):
            starts = places + loop * self.samples
            inside = (loops == min(loop, self._last_loop)) & (first <= starts) & (starts < end)
            yield starts[inside], self._targets[inside]
