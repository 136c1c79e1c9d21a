"""What a recording gives when nothing is lost."""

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

LONGEST_S = 30.0  # of a recording, that is used


def samples_of(plan: Plan, clocks: Array) -> Array:
    return clocks * (plan.signal.rate_hz / CLOCK_HZ)


class _Twice:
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
    """Of the second time round, when the decoder knows the targets as it does in a loop."""

    def __init__(self, plan: Plan) -> None:
        size, rate_hz = plan.signal.sample_format.sample_bytes, plan.signal.rate_hz
        self.names, heard = TargetNames(plan.protocol.name, plan.protocol.target_form), []
        with plan.recording.open() as file:
            self.samples = min(file.seek(0, io.SEEK_END) // size, int(LONGEST_S * rate_hz))
            self.seconds = self.samples / rate_hz
            with Pipeline(plan, _Twice(file, self.samples * size)) as pipeline:
                began_s = time.perf_counter()
                for messages in pipeline:
                    heard.append(messages[["clock", "target"]])
                    self.names.learn(target_names(messages))
        self.speed = 2 * self.seconds / (time.perf_counter() - began_s)  # times real time
        if not any(map(len, heard)):
            raise InputError(
                f"{plan.recording.path} gives no {plan.protocol.title} messages in its first "
                f"{LONGEST_S:g} s; check --protocol and --rate with 'coherer decode'"
            )
        self.frames_per_s = pipeline.summary()["frames"]["produced"] / (2 * self.seconds)
        messages = np.concatenate(heard)
        at = samples_of(plan, messages["clock"]) - self.samples
        self._at, self._targets = at[at >= 0], messages["target"][at >= 0]
        self.messages_per_s = len(self._at) / self.seconds

    def offered(self, first: int, end: int) -> Counter[int]:
        """The messages of each target between two samples of the loop."""
        times = np.ceil((end - self._at) / self.samples) - np.ceil(
            (first - self._at) / self.samples
        )
        targets, which = np.unique(self._targets, return_inverse=True)
        return +Counter(
            dict(zip(targets.tolist(), map(int, np.bincount(which, times)), strict=True))
        )
