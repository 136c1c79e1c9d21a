"""The schedule of a replay, which gives the time at which each sample is due."""

import bisect
import itertools
from collections.abc import Sequence
from typing import NamedTuple


class Step(NamedTuple):
    """A run of samples that is replayed at one speed."""

    samples: int
    speed: float  # times real time


class Schedule:
    """Converts between samples and nanoseconds since the first sample.

    The last step's speed continues beyond that step's end.
    """

    def __init__(self, steps: Sequence[Step], rate_hz: float) -> None:
        self._sample_ns = [1e9 / (rate_hz * step.speed) for step in steps]
        *self.first_samples, self.samples = itertools.accumulate(
            (s.samples for s in steps), initial=0
        )
        lengths_ns = (s.samples * each for s, each in zip(steps, self._sample_ns, strict=True))
        *self._starts_ns, self.length_ns = itertools.accumulate(lengths_ns, initial=0.0)

    def step_at(self, at_ns: float) -> int:
        """Return the index of the step that is playing at a time."""
        return max(bisect.bisect(self._starts_ns, at_ns) - 1, 0)

    def samples_due(self, at_ns: float) -> int:
        """Return how many samples are due by a time."""
        n = self.step_at(at_ns)
        return self.first_samples[n] + int((at_ns - self._starts_ns[n]) / self._sample_ns[n])

    def due(self, sample: int) -> tuple[float, float]:
        """Return when a sample is due, and the sample period there, both in nanoseconds."""
        n = max(bisect.bisect(self.first_samples, sample) - 1, 0)
        sample_ns = self._sample_ns[n]
        return self._starts_ns[n] + (sample - self.first_samples[n]) * sample_ns, sample_ns
