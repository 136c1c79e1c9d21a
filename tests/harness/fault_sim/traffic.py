"""Real frames of each protocol, with the messages that its real decoder finds in them."""

import dataclasses
import io
import tempfile
import zlib
from pathlib import Path

import numpy as np

from coherer_bench.sim.scenes import busy_scene
from coherer_core.buckets import SECOND_NS, Span
from coherer_core.frames.batch import Batch, join
from coherer_core.frames.samples import quantise
from coherer_core.frames.signal import SampleFormat
from coherer_core.kernels import Array
from coherer_dsp.recordings.recording import Recording
from coherer_node.config.loading import load
from coherer_node.config.plan import make_plan
from coherer_node.pipeline.direct import decode_directly
from coherer_node.pipeline.worker import JobResult
from tests.harness.fleet_sim.database import NUMBER_BYTES
from tests.harness.fleet_sim.node import Node
from tests.support.satyaml import satyaml

# The satellites' node also submits its packets and keeps clips. Its samples are few.
SATELLITE: dict[str, object] = {
    "submit.url": "http://127.0.0.1/simulated", "submit.callsign": "N0CALL", "decoder.lat": 47.4,
    "decoder.lon": 8.5, "clips.seconds": 1.0, "clips.after_s": 1.0, "clips.max_bytes": 2_000_000,
}  # fmt: skip
# For each protocol: the length of its scene in seconds, and the settings that it needs.
SCENES: dict[str, tuple[float, dict[str, object]]] = {
    "modes": (0.1, {}),
    "ais": (4.0, {}),
    "satellite": (8.0, SATELLITE),
}
USUAL_FRAMES, FLOOD_FRAMES = 8, 24  # the most in a step, without and with overload
# A frame's `sample` field holds its serial number and its place in the pool, above these bits. So
# no two frames' spans overlap.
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


class RecordedTraffic:
    """A pool of frames from a simulated scene, which the real decoder decodes once, in advance."""

    step_ns, longest_opening_steps = SECOND_NS, 2

    def __init__(self, protocol: str) -> None:
        seconds, flags = SCENES[protocol]
        scene = busy_scene(protocol, seconds=seconds)
        with tempfile.TemporaryDirectory() as folder:
            if flags is SATELLITE:  # Only a satellite with a catalogue number is submitted.
                listed = satyaml(Path(folder), "SAT-1", norad=90_001)
                flags = flags | {"satellite.satellite": [str(listed)]}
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

    def capture(self, node: Node, span: Span, first_seq: int) -> Batch:
        """Draw random frames from the pool, at random times in the span."""
        chance, most = node.chance, FLOOD_FRAMES if node.overloaded else USUAL_FRAMES
        count = 0 if node.has_fault("quiet sky") else chance.randint(0, most)
        if not count:
            return Batch.empty(self.signal)
        parts = []
        # Frames are copied one at a time, or a frame that is drawn twice would share its samples.
        for n, at_ns in enumerate(sorted(chance.randrange(*span) for _ in range(count))):
            place = chance.randrange(len(self._messages))
            parts.append(part := self._pool.select(slice(place, place + 1)))
            part.frames["seq"], part.frames["captured_ns"] = first_seq + n, at_ns
            part.frames["sample"] += node.frames_produced + n << NUMBER_BIT
        return dataclasses.replace(join(parts), names=self._pool.names)

    def message_counts(self, frames: Array) -> list[int]:
        return [len(self._messages[place]) for place in places_of(frames)]

    def bodies_are_intact(self, batch: Batch) -> bool:
        return _checksums(batch) == [self._checksums[n] for n in places_of(batch.frames)]

    def decode(self, batch: Batch) -> JobResult:
        frames = batch.frames
        messages = np.concatenate([self._messages[place] for place in places_of(frames)])
        messages["frame"] = np.repeat(np.arange(len(frames)), self.message_counts(frames))
        messages["captured_ns"] = frames["captured_ns"][messages["frame"]]
        if self.plan.submits:  # The database can then tell the packets apart.
            numbers = numbers_of(frames[messages["frame"]])
            for message, number in zip(messages, numbers, strict=True):
                message["payload"] = message["payload"][:-NUMBER_BYTES] + number.to_bytes(
                    NUMBER_BYTES
                )
        return JobResult(messages, None, [], cpu_s=0.0)
