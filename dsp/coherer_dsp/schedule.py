"""When each sample of a replay is due."""

import bisect
import itertools
from collections.abc import Sequence
from typing import NamedTuple


class Step(NamedTuple):
    samples: int
    speed: float  # times real time


class Schedule:
    """Times are nanoseconds from the first sample. The last step's speed holds beyond its end."""

    def __init__(self, steps: Sequence[Step], rate_hz: float) -> None:
        self._sample_ns = [1e9 / (rate_hz * step.speed) for step in steps]
        *self.firsts, self.samples = itertools.accumulate((s.samples for s in steps), initial=0)
        lengths_ns = (s.samples * each for s, each in zip(steps, self._sample_ns, strict=True))
        *self._starts_ns, self.length_ns = itertools.accumulate(lengths_ns, initial=0.0)

    def step_at(self, at_ns: float) -> int:
        return max(bisect.bisect(self._starts_ns, at_ns) - 1, 0)

    def samples_due(self, at_ns: float) -> int:
        n = self.step_at(at_ns)
        return self.firsts[n] + int((at_ns - self._starts_ns[n]) / self._sample_ns[n])

    def due(self, sample: int) -> tuple[float, float]:
        """When the sample is due, and the nanoseconds to the next."""
        n = max(bisect.bisect(self.firsts, sample) - 1, 0)
        each_ns = self._sample_ns[n]
        return self._starts_ns[n] + (sample - self.firsts[n]) * each_ns, each_ns
