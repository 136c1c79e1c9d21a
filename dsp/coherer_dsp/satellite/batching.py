"""Put the frames that channels have found into batches, a few megabytes at a time."""

from collections import deque
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from coherer_core.frames.batch import Batch
from coherer_core.frames.header import ASSIGNED, ERROR_MASKS, GIVEN_UP, new_frames
from coherer_core.frames.signal import Signal
from coherer_core.records.targets import target_key
from coherer_core.wire import MAX_NAMES
from coherer_dsp.satellite import CELL
from coherer_dsp.satellite.channel import Found

# Of a batch of several frames. Downlinks that never stop are all cut at once, and one batch of them
# all would double the memory that they take.
BATCH_SAMPLES = 1 << 19


class Batcher:
    def __init__(self, signal: Signal) -> None:
        self._signal = signal
        self._found: list[Found] = []

    def add(self, found: Sequence[Found]) -> None:
        self._found += found

    @property
    def is_full(self) -> bool:
        return sum(each.span_count for each in self._found) >= BATCH_SAMPLES

    def drain(self) -> Iterator[Batch]:
        """Yield the frames in the order in which they were completed, and let go of each."""
        waiting = deque(sorted(self._found, key=lambda each: (each.cut.decided, each.channel)))
        self._found = []
        while waiting:
            found = [waiting.popleft()]
            room = BATCH_SAMPLES - found[0].span_count
            while waiting and len(found) < MAX_NAMES and waiting[0].span_count <= max(room, 0):
                found.append(waiting.popleft())
                room -= found[-1].span_count
            yield self._batch(found)

    def _batch(self, found: list[Found]) -> Batch:
        frames, soft, span_at = new_frames(len(found)), bytearray(), 0
        samples = np.zeros(sum(each.span_count for each in found), np.complex64)
        for frame, each in zip(frames, found, strict=True):
            cut, (look, downlink, names) = each.cut, each.claim
            target = target_key(downlink.name)
            frame["sample"], frame["channel"] = cut.start * CELL, each.channel
            frame["target"] = target
            for n, name in enumerate(names[:ERROR_MASKS]):  # so that a watch on any of them holds
                frame["error_masks"][n] = target ^ target_key(name)
            for name, value in look._asdict().items():
                frame[name] = value
            if each.samples is None:
                frame["flags"] = ASSIGNED | GIVEN_UP
                frame["span_lead"] = (cut.end - cut.start) * CELL
                continue
            text = msgspec.json.encode(downlink)
            frame["flags"], frame["span_lead"] = ASSIGNED, (cut.start - cut.first) * CELL
            frame["span_at"], frame["span_count"] = span_at, each.span_count
            frame["soft_at"], frame["soft_count"] = len(soft), len(text)
            each.write_span(samples[span_at : span_at + each.span_count])
            soft += text
            span_at += each.span_count
        names = tuple(dict.fromkeys(each.claim.downlink.name for each in found))
        raw = samples.view(np.uint8)
        return Batch(self._signal, frames, np.frombuffer(soft, np.int8), raw, names)
