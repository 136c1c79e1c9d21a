"""Real frames of each protocol, with the messages that its real decoder finds in them."""

import dataclasses
import io
import zlib

import numpy as np

from coherer_bench.sim.scenes import busy_scene
from coherer_core.frames.batch import Batch, join
from coherer_core.frames.samples import quantise
from coherer_core.frames.signal import SampleFormat
from coherer_core.kernels import Array
from coherer_dsp.recordings.recording import Recording
from coherer_node.config.loading import load
from coherer_node.config.plan import make_plan
from coherer_node.pipeline.direct import decode_directly

# Each protocol's scene: its seconds, and the flags that it needs.
SCENES: dict[str, tuple[float, dict[str, object]]] = {
    "modes": (0.1, {}),
    "ais": (4.0, {}),
    "satellite": (8.0, {"satellite.mode": ["fsk9600-ax25"]}),
}
# A frame's `sample` holds its number and its place in the pool. No two spans then overlap.
PLACE_BIT, NUMBER_BIT = 24, 40


def numbers_of(frames: Array) -> list[int]:
    return (frames["sample"] >> NUMBER_BIT).tolist()


def places_of(frames: Array) -> list[int]:
    return (frames["sample"] % (1 << NUMBER_BIT) >> PLACE_BIT).tolist()


def _checksums(batch: Batch) -> list[int]:
    size = batch.signal.sample_format.sample_bytes
    bodies = batch.frames[["soft_at", "soft_count", "span_at", "span_count"]].tolist()
    return [
        zlib.crc32(
            batch.raw[at * size : (at + count) * size].data,
            zlib.crc32(batch.soft[soft_at : soft_at + soft_count].data),
        )
        for soft_at, soft_count, at, count in bodies
    ]


class Traffic:
    """A pool of frames from a simulated scene, which is decoded once."""

    def __init__(self, protocol: str) -> None:
        seconds, flags = SCENES[protocol]
        scene = busy_scene(protocol, seconds=seconds)
        settings = load(None, {"input.protocol": protocol, **flags})
        self.plan = make_plan(settings, Recording("", SampleFormat.CU8, scene.rate_hz))
        air = quantise(np.concatenate([part for part, _ in scene.render()]), SampleFormat.CU8)
        batches, names, self._messages = list[Batch](), set[str](), list[Array]()
        for batch, messages, _ in decode_directly(self.plan, io.BytesIO(air.data)):
            batches.append(own := batch.select(slice(None)))
            own.frames["sample"] = (len(self._messages) + np.arange(len(own))) << PLACE_BIT
            self._messages += [messages[messages["frame"] == n] for n in range(len(own))]
            names.update(batch.names)
        self._pool = dataclasses.replace(join(batches), names=tuple(names))
        self._checksums = _checksums(self._pool)
        self.signal = self._pool.signal
        self.messages = [len(own) for own in self._messages]  # of each frame

    def batch(self, places: list[int], times_ns: list[int], seq: int, number: int) -> Batch:
        """These of the pool's frames. `seq` and `number` are those of the first."""
        batch = Batch.empty(self.signal)
        if places:  # one at a time, or a frame that is drawn twice would share its samples
            parts = [self._pool.select(slice(place, place + 1)) for place in places]
            for n, part in enumerate(parts):
                part.frames["seq"], part.frames["captured_ns"] = seq + n, times_ns[n]
                part.frames["sample"] += number + n << NUMBER_BIT
            batch = dataclasses.replace(join(parts), names=self._pool.names)
        return batch

    def is_whole(self, batch: Batch) -> bool:
        return _checksums(batch) == [self._checksums[n] for n in places_of(batch.frames)]

    def decode(self, frames: Array) -> Array:
        own = [self._messages[place] for place in places_of(frames)]
        messages = np.concatenate(own)
        messages["frame"] = np.repeat(np.arange(len(own)), list(map(len, own)))
        messages["captured_ns"] = frames["captured_ns"][messages["frame"]]
        return messages
