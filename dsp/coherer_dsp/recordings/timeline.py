"""Lay a recording's captures out in time and frequency, once its rate and protocol are known."""

import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from coherer_dsp.recordings.captures import Capture
from coherer_dsp.recordings.recording import Recording, Segment

log = logging.getLogger(__name__)

# A capture's stated start is compared with the time that the sample count gives. A difference under
# ROUNDING_NS is no pause. A difference under JITTER_NS does not overrule a count of lost samples.
ROUNDING_NS, JITTER_NS = 1_000_000, 10**9
MAX_PAUSE_S = 86_400  # keeps the sample clock from overflowing; capture times are not limited
# A replay's longest pause is short enough to wait for, and long enough that a decoder does not pair
# messages across it, as it does Mode S positions.
MAX_REPLAYED_PAUSE_S = 12.0


def _capture_segments(
    captures: Sequence[Capture], start_ns: int, rate_hz: float
) -> Iterator[Segment]:
    """Yield a segment for each capture. A capture with no start time is timed by sample count."""
    steps = (
        before.samples + max(capture.lost or 0, 0)
        for before, capture in itertools.pairwise(captures)
    )
    counted_ns = [round(n * 1e9 / rate_hz) for n in itertools.accumulate(steps, initial=0)]
    pairs = list(zip(captures, counted_ns, strict=True))
    origin_ns = next((c.start_ns - ns for c, ns in pairs if c.start_ns is not None), start_ns)
    for capture, since_ns in pairs:
        pause = max(capture.lost or 0, 0)
        step_ns = 0 if capture.start_ns is None else capture.start_ns - origin_ns - since_ns
        if abs(step_ns) > ROUNDING_NS or pause:
            origin_ns += step_ns
        limit_ns = ROUNDING_NS if capture.lost is None else JITTER_NS
        if abs(step_ns) > limit_ns and not capture.seamless:
            pause = abs(pause + round(step_ns * 1e-9 * rate_hz))  # the sample clock never goes back
        yield Segment(capture.samples, pause, origin_ns + since_ns, capture.seamless)


def _continues(segments: list[Segment], new: Segment, rate_hz: float) -> bool:
    """Return whether a new segment continues the last segment with no break in time."""
    if not segments or new.pause_samples:
        return False
    last = segments[-1]
    return abs(new.start_ns - last.start_ns - last.samples * 1e9 / rate_hz) <= ROUNDING_NS


def arrange_captures(
    recording: Recording, rate_hz: float, shift_hz: Callable[[float | None], float | None]
) -> Recording:
    """Return the recording with its captures shifted to one centre, and joined into segments.

    `shift_hz` takes a capture's centre. It returns the frequency shift for that capture, or None to
    leave the capture out.
    """
    kept: list[Capture] = []
    segments: list[Segment] = []
    skipped, left_out = 0, []
    timed = _capture_segments(recording.captures, recording.start_ns, rate_hz)
    for capture, segment in zip(recording.captures, timed, strict=True):
        if (moved_hz := shift_hz(capture.centre_hz)) is None:
            skipped += segment.pause_samples + segment.samples
            left_out.append(capture.centre_hz or 0)
            continue
        pause = min(skipped + segment.pause_samples, int(MAX_PAUSE_S * rate_hz)) if kept else 0
        segment, skipped = segment._replace(pause_samples=pause), 0
        kept.append(replace(capture, shift_cycles=moved_hz / rate_hz))
        if _continues(segments, segment, rate_hz):
            segments[-1] = segments[-1]._replace(samples=segments[-1].samples + segment.samples)
        else:
            segments.append(segment)
    if left_out:
        log.warning(
            "leaving out %d of %d captures, which are tuned away from the signal; "
            "the first is centred on %g MHz",
            len(left_out), len(recording.captures), left_out[0] / 1e6,
        )  # fmt: skip
    if any(b.start_ns < a.start_ns for a, b in itertools.pairwise(segments)):
        log.warning("the captures' times go back, so messages will be out of time order")
    return replace(
        recording,
        captures=tuple(kept),
        segments=tuple(segments),
        start_ns=segments[0].start_ns,
        size=sum(capture.samples for capture in kept) * recording.sample_format.sample_bytes,
    )
