"""Choose a part of a recording by time.

    recording   ───────[─ run-in ─][──── window ────][─ run-out ─]───────

The samples around the window are decoded too, and their messages are left out. So the decoder knows
its targets from the window's start, and a message that crosses the window's end is whole.
"""

from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec

from coherer_core.errors import InputError
from coherer_core.kernels import Array
from coherer_decoder.messages import annotated
from coherer_dsp.recordings import parts
from coherer_dsp.recordings.recording import Segment, unix_ns
from coherer_node.config.plan import Plan
from coherer_node.config.times import Time
from coherer_node.pipeline.offline import WHOLE, Window, block_samples

RUN_IN_S = 60.0  # as long as a decoder remembers a silent target
RUN_OUT_S = 20.0  # longer than the slowest packet


class Excerpt(NamedTuple):
    """The plan for the samples that must be decoded, and the times whose messages are wanted."""

    plan: Plan
    window: Window = WHOLE
    missed: str = ""  # If the recording has no sample in the window, this says what it does hold.


def _as_ns(plan: Plan, time: Time) -> int:
    recording = plan.recording
    if isinstance(time, timedelta):
        return recording.start_ns + time // timedelta(microseconds=1) * 1000
    if not recording.start_ns:
        raise InputError(
            f"the start time of {recording.path} is not known; "
            "choose the part by offsets from its start, such as 1:30"
        )
    return unix_ns(time)


def _describe_times(plan: Plan) -> str:
    recording, rate_hz = plan.recording, plan.signal.rate_hz
    end_ns = parts.time_of(recording, rate_hz, parts.sample_count(recording))
    began = datetime(1970, 1, 1) + timedelta(seconds=recording.start_ns // 10**9)
    since = f" from {began.isoformat()} UTC" if recording.start_ns else ""
    return f"{recording.path} lasts {(end_ns - recording.start_ns) / 1e9:.6g} s{since}"


def _block_start(plan: Plan, sample: int) -> int:
    """Return the first sample of the block that holds `sample` when the whole is decoded."""
    stride = plan.part("demodulator")(plan.signal, plan.settings.decoder.effort).geometry.stride
    block = max(round(block_samples(plan.signal.rate_hz) / stride), 1) * stride
    at = origin = 0
    for segment in plan.recording.segments:
        if at <= sample and not segment.seamless:
            origin = at
        at += segment.samples
    return origin + (sample - origin) // block * block


def check_order(start: Time | None, end: Time | None) -> None:
    """Refuse an end that is not after the start, where the two can be compared."""
    if start is not None and type(start) is type(end) and end <= start:  # type: ignore[operator]
        raise InputError("the part's end must be after its start")


def choose_excerpt(plan: Plan, start: Time | None, end: Time | None) -> Excerpt:
    """Return the excerpt from `start` up to `end`. Its messages keep their times and clocks."""
    if start is None and end is None:
        return Excerpt(plan)
    recording, rate_hz = plan.recording, plan.signal.rate_hz
    window = Window(
        WHOLE.from_ns if start is None else _as_ns(plan, start),
        WHOLE.to_ns if end is None else _as_ns(plan, end),
    )
    first, stop = (parts.sample_at_time(recording, rate_hz, at_ns) for at_ns in window)
    missed = _describe_times(plan) if first >= stop else ""
    if missed:
        first = stop = 0
    else:
        first = _block_start(plan, max(first - round(RUN_IN_S * rate_hz), 0))
        stop += round(RUN_OUT_S * rate_hz)
    part = parts.part(recording, rate_hz, first, stop)
    opening, *later = part.segments or [Segment(parts.sample_count(part), 0, part.start_ns)]
    opening = opening._replace(pause_samples=parts.clock_sample(recording, first))
    part = replace(part, segments=(opening, *later))
    return Excerpt(msgspec.structs.replace(plan, recording=part), window, missed)


class Trimmer:
    """Leaves out the messages outside a window, after the parser has learned from them."""

    def __init__(self, excerpt: Excerpt, with_fields: bool) -> None:
        plan, self._window = excerpt.plan, excerpt.window
        learns = with_fields and self._window != WHOLE
        self._parser = plan.part("parser")(plan.settings.decoder.receiver) if learns else None

    def trim(self, messages: Array) -> Array:
        if self._window == WHOLE:
            return messages
        learned = annotated(self._parser, messages) if self._parser else messages
        return learned.compress(self._window.holds(messages))
