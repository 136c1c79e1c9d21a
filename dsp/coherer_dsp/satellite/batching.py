"""Pack the channels' finished frames into batches of a few megabytes."""

from collections import deque
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from coherer_core.frames.batch import Batch
from coherer_core.frames.header import ASSIGNED, ERROR_MASKS, GIVEN_UP, OVERSAMPLED, new_frames
from coherer_core.frames.signal import Signal
from coherer_core.records.targets import target_key
from coherer_core.wire import MAX_NAMES
from coherer_dsp.satellite import CELL_SAMPLES
from coherer_dsp.satellite.channel import PendingFrame
from coherer_dsp.satellite.layouts import Layout

# The most samples in a batch of several frames. Continuous downlinks are all cut at the same
# moment, and one batch of all their frames would double the memory that they take.
BATCH_SAMPLES = 1 << 19


class Batcher:
    def __init__(self, signal: Signal, layouts: tuple[Layout, ...] = ()) -> None:
        self._signal, self._layouts = signal, layouts
        self._pending: list[PendingFrame] = []

    def add(self, pending: Sequence[PendingFrame]) -> None:
        self._pending += pending

    @property
    def is_full(self) -> bool:
        return sum(each.span_count for each in self._pending) >= BATCH_SAMPLES

    def drain(self) -> Iterator[Batch]:
        """Yield the frames in order of completion, and release each one's samples afterwards."""
        waiting = deque(sorted(self._pending, key=lambda each: (each.completed_at, each.channel)))
        self._pending = []
        while waiting:
            pending = [waiting.popleft()]
            room = BATCH_SAMPLES - pending[0].span_count
            while waiting and len(pending) < MAX_NAMES and waiting[0].span_count <= max(room, 0):
                pending.append(waiting.popleft())
                room -= pending[-1].span_count
            yield self._batch(pending)

    def _batch(self, pending: list[PendingFrame]) -> Batch:
        frames, soft, span_at = new_frames(len(pending)), bytearray(), 0
        samples = np.zeros(sum(each.span_count for each in pending), np.complex64)
        for frame, each in zip(frames, pending, strict=True):
            cut, (estimate, downlink, names) = each.cut, each.attribution
            target = target_key(downlink.name)
            frame["sample"] = cut.start * CELL_SAMPLES // each.oversampling
            frame["channel"], frame["target"] = each.channel, target
            # Each name is recorded, so that `--watch` on any of the satellites protects the frame.
            for n, name in enumerate(names[:ERROR_MASKS]):
                frame["error_masks"][n] = target ^ target_key(name)
            if each.oversampling > 1:
                frame["error_masks"][-1] = OVERSAMPLED
            for name, value in estimate._asdict().items():
                frame[name] = value
            if each.samples is None:
                frame["flags"] = ASSIGNED | GIVEN_UP
                frame["span_lead"] = (cut.end - cut.start) * CELL_SAMPLES
                continue
            layouts = () if downlink.modes else self._layouts
            text = msgspec.json.encode(
                msgspec.structs.replace(downlink, oversampling=each.oversampling, layouts=layouts)
            )
            frame["flags"], frame["span_lead"] = ASSIGNED, (cut.start - cut.first) * CELL_SAMPLES
            frame["span_at"], frame["span_count"] = span_at, each.span_count
            frame["soft_at"], frame["soft_count"] = len(soft), len(text)
            each.write_span(samples[span_at : span_at + each.span_count])
            soft += text
            span_at += each.span_count
        names = tuple(dict.fromkeys(each.attribution.downlink.name for each in pending))
        raw = samples.view(np.uint8)
        return Batch(self._signal, frames, np.frombuffer(soft, np.int8), raw, names)
