"""Take a part of a recording, by sample or by time.

These functions take a plan's recording, and the rate of that plan's signal. A sample's number
counts the samples that `open` gives, so a pause adds nothing to it.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from coherer_core.errors import InputError
from coherer_dsp.recordings.recording import Recording, Segment


def sample_count(recording: Recording) -> int:
    """Return how many whole samples a recording holds. Raise InputError for a pipe."""
    if recording.size is None:
        raise InputError("a part cannot be taken from a pipe; save the samples to a file first")
    return recording.size // recording.sample_format.sample_bytes


def _numbered_segments(recording: Recording) -> Iterator[tuple[int, Segment]]:
    """Yield each segment with the number of its first sample."""
    first = 0
    for segment in recording.segments or [Segment(sample_count(recording), 0, recording.start_ns)]:
        yield first, segment
        first += segment.samples


def time_of(recording: Recording, rate_hz: float, sample: int) -> int:
    """Return a sample's capture time in nanoseconds, as `captured_ns` counts them."""
    first, segment = [pair for pair in _numbered_segments(recording) if pair[0] <= sample][-1]
    return segment.start_ns + round((sample - first) * (1e9 / rate_hz))


def clock_sample(recording: Recording, sample: int) -> int:
    """Return a sample's number on the sample clock, which runs on through pauses."""
    return sample + sum(s.pause_samples for at, s in _numbered_segments(recording) if at <= sample)


def sample_at_time(recording: Recording, rate_hz: float, time_ns: int) -> int:
    """Return the first sample at or after a Unix time, or the count of samples if none is."""
    for first, segment in _numbered_segments(recording):
        # Times are rounded to a nanosecond, so half of one is allowed for.
        inside = max(math.ceil((time_ns - segment.start_ns - 0.5) * rate_hz / 1e9), 0)
        if inside < segment.samples:
            return first + inside
    return sample_count(recording)


def sample_at_offset(recording: Recording, rate_hz: float, offset_s: float) -> int:
    """Return the first sample at least `offset_s` after the start. Pauses count as time."""
    return sample_at_time(recording, rate_hz, recording.start_ns + round(offset_s * 1e9))


def part(recording: Recording, rate_hz: float, first: int, stop: int | None = None) -> Recording:
    """Return the samples from `first` up to `stop` as a recording, with their own times.

    The range is cut to the samples that exist. The part's sample clock starts at 0, which is
    `clock_sample(recording, first)` on the clock of the whole.
    """
    count = sample_count(recording)
    first = min(max(first, 0), count)
    stop = count if stop is None else min(max(stop, first), count)
    start_ns, size = time_of(recording, rate_hz, first), recording.sample_format.sample_bytes
    segments = []
    for at, segment in _numbered_segments(recording):
        if (samples := min(at + segment.samples, stop) - max(at, first)) > 0:
            segments.append(
                segment._replace(samples=samples) if at > first else Segment(samples, 0, start_ns)
            )
    return replace(
        recording,
        start_ns=start_ns,
        size=(stop - first) * size,
        segments=tuple(segments) if recording.segments else (),
        whole_size=recording.whole_size or recording.size,
        part_offset=(recording.part_offset or 0) + first * size,
    )
