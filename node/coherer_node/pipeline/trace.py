"""Decode a recording once, and keep the frames' headers and the messages for a simulation."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from coherer_core.frames.batch import Batch
from coherer_core.frames.header import FRAME, burst_samples, oversampling
from coherer_core.kernels import Array
from coherer_core.records.targets import TargetNames
from coherer_decoder.messages import ANY_MESSAGE, target_names
from coherer_dsp.blocks import Readable
from coherer_node.config.plan import Plan
from coherer_node.pipeline.direct import decode_directly
from coherer_node.pipeline.warm_up import warm_both_stages

# Two efforts' frames are the same burst if their starts differ by at most this share of a span.
SAME_BURST_SPAN_SHARE = 0.05


class _CountingReader:
    """Counts the bytes that are read from a stream."""

    def __init__(self, stream: Readable) -> None:
        self._stream, self.nbytes = stream, 0

    def readinto(self, buffer: memoryview, /) -> int:
        self.nbytes += (count := self._stream.readinto(buffer))
        return count


class CpuTimes(NamedTuple):
    """The CPU time that a trace took to make."""

    dsp_s: float
    decoder_s: float
    successes_s: float  # the part of the decoder's time that went on frames with a message


@dataclass(frozen=True)
class Trace:
    """The frames of a recording at one effort, with the result of decoding each."""

    frames: Array  # the headers alone
    ends: Array  # the sample of the recording at which each frame was complete
    messages: Array  # in the order of their `frame`, which is an index into `frames`
    names: TargetNames
    samples: int  # the recording's length, with its pauses
    cpu: CpuTimes

    @classmethod
    def of(cls, plan: Plan, stream: Readable, times_successes: bool = False) -> "Trace":
        """Decode a whole recording, and return its trace.

        With `times_successes`, the frames that gave a message are decoded again, to time them.
        """
        warm_both_stages(plan)
        parts, found, counted = [np.zeros(0, FRAME)], list[Array](), _CountingReader(stream)
        second = plan.part("decoder")(plan.frame_signal, plan.settings.decoder.effort, None, 1)
        count, decoder_s, successes_s, began_s = 0, 0.0, 0.0, time.process_time()
        for batch, messages, cost_s in decode_directly(plan, counted):
            if times_successes and len(messages):
                frames, before_s = batch.frames[np.unique(messages["frame"])], time.thread_time()
                second.decode(Batch(batch.signal, frames, batch.soft, batch.raw))
                successes_s += time.thread_time() - before_s
            found.append(messages.take(np.argsort(messages["frame"], kind="stable")))
            found[-1]["frame"] += count
            parts.append(batch.frames.copy())
            count, decoder_s = count + len(batch), decoder_s + cost_s
        dsp_s = time.process_time() - began_s - decoder_s - successes_s
        frames, messages = (
            np.concatenate(parts),
            np.concatenate(found or [np.zeros(0, ANY_MESSAGE)]),
        )
        frames["soft_at"] = frames["span_at"] = 0
        names = TargetNames(plan.protocol.name, plan.protocol.target_form)
        names.learn(target_names(messages))
        samples = counted.nbytes // plan.signal.sample_format.sample_bytes
        samples += sum(each.pause_samples for each in plan.recording.segments)
        ends = frames["sample"] + burst_samples(frames)
        ends = np.maximum.accumulate(ends * (plan.signal.rate_hz / plan.frame_signal.rate_hz))
        cpu = CpuTimes(dsp_s, decoder_s, min(successes_s, decoder_s))
        return cls(frames, np.minimum(ends, samples - 1), messages, names, samples, cpu)

    @property
    def message_counts(self) -> Array:
        return np.bincount(self.messages["frame"], minlength=len(self.frames))

    def count_before(self, sample: int) -> int:
        """Return how many frames are complete before a sample of the looped recording."""
        loops, rest = divmod(sample, max(self.samples, 1))
        return loops * len(self.frames) + int(np.searchsorted(self.ends, rest))

    def same_bursts(self, frames: Array) -> Array:
        """Return the index of this trace's frame for each of another effort's, or else -1."""
        if len(self.frames) == 0:
            return np.full(len(frames), -1)
        own, other = (
            each["sample"] + (each["channel"].astype(np.int64) << 48)
            for each in (self.frames, frames)
        )
        order = np.argsort(own, kind="stable")
        index = order[nearest(own[order], other)]
        spans = self.frames["span_count"] / oversampling(self.frames)
        allowed = SAME_BURST_SPAN_SHARE * np.median(spans) + 1
        return np.where(np.abs(own[index] - other) <= allowed, index, -1)


def nearest(ordered: Array, values: Array) -> Array:
    """Return the index of the element of `ordered` that is nearest to each of `values`."""
    after = np.searchsorted(ordered, values).clip(max=len(ordered) - 1)
    before = (after - 1).clip(min=0)
    return np.where(values - ordered[before] < ordered[after] - values, before, after)


class FrameResults:
    """The messages that the frames of several efforts give, at each of those efforts.

    An effort is an index into EFFORTS. Each frame has a row, and an effort's rows are consecutive.
    A burst that an effort does not detect gives no message at that effort.
    """

    def __init__(self, traces: Mapping[int, Trace]) -> None:
        self.traces = traces
        self.frames = np.concatenate([trace.frames for trace in traces.values()])
        firsts = np.cumsum([0, *(len(trace.frames) for trace in traces.values())])
        self.first_rows = dict(zip(traces, firsts.tolist(), strict=False))
        self.counts: dict[int, Array] = {}  # of messages, by the effort and the row
        self._firsts: dict[int, Array] = {}  # likewise, the index of the first message
        for effort, trace in traces.items():
            same = trace.same_bursts(self.frames)
            same[self.first_rows[effort] :][: len(trace.frames)] = np.arange(len(trace.frames))
            counts = np.append(trace.message_counts, 0)  # The index -1 gives no message.
            self.counts[effort], self._firsts[effort] = (
                counts[same],
                (counts.cumsum() - counts)[same],
            )

    def messages(self, rows: Array, effort: int) -> Array:
        """Return the messages of some frames. A message's `frame` is an index into `rows`."""
        counts = self.counts[effort][rows]
        frames = np.repeat(np.arange(len(rows)), counts)
        places = np.arange(len(frames)) - (counts.cumsum() - counts)[frames]
        messages = self.traces[effort].messages.take(self._firsts[effort][rows][frames] + places)
        messages["frame"] = frames
        return messages
