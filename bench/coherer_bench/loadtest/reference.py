"""Decode a recording with no time limit, to learn which messages a loaded node could get."""

import io
import time
from collections import Counter

import numpy as np

from coherer_core.errors import InputError
from coherer_core.kernels import Array
from coherer_core.records.targets import TargetNames
from coherer_decoder.messages import CLOCK_HZ, target_names
from coherer_node.config.plan import Plan
from coherer_node.pipeline.offline import Pipeline

MAX_RECORDING_S = 30.0  # Only this much of a recording is used, which keeps the test short.


def clocks_to_samples(plan: Plan, clocks: Array) -> Array:
    """Convert messages' clocks to sample numbers."""
    return clocks * (plan.signal.rate_hz / CLOCK_HZ)


class _ReadTwice:
    """A stream that gives the first `size` bytes of a file twice over."""

    def __init__(self, file: io.RawIOBase, size: int) -> None:
        self._file, self._size, self._done = file, size, 0

    def readinto(self, buffer: memoryview, /) -> int:
        if self._done == 2 * self._size:
            return 0
        at = self._done % self._size
        self._file.seek(at)
        got = self._file.readinto(buffer[: self._size - at]) or 0
        self._done += got
        return got


class Reference:
    """The messages that an unloaded decoder gets from one loop of the recording.

    The recording is decoded twice, and the second pass counts. The decoder then already knows the
    targets, as it does in all but the first loop of a test.
    """

    def __init__(self, plan: Plan) -> None:
        size, rate_hz = plan.signal.sample_format.sample_bytes, plan.signal.rate_hz
        self.names, parts = TargetNames(plan.protocol.name, plan.protocol.target_form), []
        with plan.recording.open() as file:
            self.samples = min(file.seek(0, io.SEEK_END) // size, int(MAX_RECORDING_S * rate_hz))
            self.seconds = self.samples / rate_hz
            with Pipeline(plan, _ReadTwice(file, self.samples * size)) as pipeline:
                began_s = time.perf_counter()
                for messages in pipeline:
                    parts.append(messages[["clock", "target"]])
                    self.names.learn(target_names(messages))
        self.speed = 2 * self.seconds / (time.perf_counter() - began_s)  # a multiple of real time
        if not any(map(len, parts)):
            raise InputError(
                f"{plan.recording.path} gives no {plan.protocol.title} messages in its first "
                f"{MAX_RECORDING_S:g} s; check --protocol and --rate with 'coherer decode'"
            )
        self.frames_per_s = pipeline.summary()["frames"]["produced"] / (2 * self.seconds)
        messages = np.concatenate(parts)
        starts = clocks_to_samples(plan, messages["clock"]) - self.samples
        second_pass = starts >= 0
        self._starts, self._targets = starts[second_pass], messages["target"][second_pass]
        self.messages_per_s = len(self._starts) / self.seconds

    def offered(self, first: int, end: int) -> Counter[int]:
        """Count each target's messages from sample `first` up to `end` of the looped recording."""
        before_end = np.ceil((end - self._starts) / self.samples)
        before_first = np.ceil((first - self._starts) / self.samples)
        targets, indices = np.unique(self._targets, return_inverse=True)
        counts = np.bincount(indices, before_end - before_first)
        return Counter({t: int(n) for t, n in zip(targets.tolist(), counts, strict=True) if n > 0})
