"""The policy `decimate` values a frame by the time since its target's last message of that kind.

Each target has three series of messages: positions, identifications and the rest. A frame's age is
the time since its series last had a message. The queue keeps the frames of greatest age, so it
thins every series to about the same interval, which is as short as the decoder's speed allows.

Whether a frame gives a message is not known until it leaves the queue. Until then it counts as a
message of its series, weighted by its chance.
"""

import numpy as np

from coherer_core.frames.header import ANONYMOUS, ERROR_MASKS, IDENTIFIES, FrameClass
from coherer_core.kernels import Array, Record, kernel
from coherer_queues.queue.known_targets import NEVER, NONE, TABLE_SIZE, find_entry, note_seen

KINDS = 3
POSITIONS, IDENTIFICATIONS, OTHERS = range(KINDS)
# Ages are limited to this range, so that values stay within the range of ranks. A target's first
# position has the longest age.
SHORTEST_AGE_S, LONGEST_AGE_S = 0.01, 256.0
# Any other series begins with this age. With the longest, the first messages of many new targets
# would crowd out their positions.
NEW_SERIES_AGE_NS = 10**9
# A target that sends no position is known only by its other messages, so their ages are multiplied
# by this. More keeps more of them, at the cost of the located targets' messages.
UNLOCATED_FACTOR = 4
WAITING_FRAMES = 2  # A series remembers this many of its queued frames. More costs time per frame.
# A queued frame counts for this share of its chance, since it may yet be evicted. With 1, each
# queued frame could keep the next one out, and then be evicted itself.
SURVIVAL = 0.8

# A track may need two kinds of position to begin, such as the even and odd positions of Mode S, and
# thinning can keep those apart for ever. So this many first positions count as at least this old,
# and are kept one after another.
FIRST_POSITIONS, FIRST_POSITION_AGE_S = 4, 4.0
TRACK_TIMEOUT_S = 60.0  # After this long without a position, a track is taken to begin again.

# A frame that matches no target is given the mean age that such frames turned out to have, times
# its chance, since the weakest of them are mostly noise.
UNMATCHED_GAIN = 0.05  # One message's weight in that mean. More follows sooner, but is less steady.
UNMATCHED_DRIFT = 1.002  # Each such frame multiplies the mean by this, so some are always tried.

SERIES = np.dtype(
    [
        ("owner", "i8"),  # the target plus 1, so that zeroed memory means an unused series
        ("kept_ns", "i8"),  # the capture time of the last message
        ("messages", "i8"),  # the number of messages since the track began
        ("waiting_ns", "i8", WAITING_FRAMES),  # the capture times of queued frames, latest last
        ("waiting_chance", "f4", WAITING_FRAMES),  # 0 once the frame has left the queue
    ]
)
# `series` is indexed by a target's entry in the table of known targets, and then by kind.
TRACKS = np.dtype([("series", SERIES, (TABLE_SIZE, KINDS)), ("unmatched_age_s", "f8", KINDS)])


def new_tracks() -> Array:
    """Return an array of one TRACKS record, in which no series is in use."""
    tracks = np.zeros(1, TRACKS)
    tracks["unmatched_age_s"] = LONGEST_AGE_S, NEW_SERIES_AGE_NS * 1e-9, NEW_SERIES_AGE_NS * 1e-9
    return tracks


@kernel
def kind_of(frame: Record) -> int:
    """Return the kind of series to which a frame seems to belong."""
    if frame.error_masks[ERROR_MASKS - 1] == IDENTIFIES:
        return IDENTIFICATIONS
    return POSITIONS if frame.frame_class == FrameClass.POSITION else OTHERS


@kernel
def claim_series(series: Record, target: int) -> None:
    """Reset a series for `target`, if it is unused or belonged to another target."""
    if series.owner != target + 1:
        series.owner, series.kept_ns, series.messages = target + 1, NEVER, 0
        series.waiting_chance[:] = 0


@kernel
def seconds_between(first_ns: int, second_ns: int) -> float:
    """Return the absolute interval, so that a step of the clock only makes one frame seem old."""
    return min(abs(np.float64(second_ns) - first_ns) * 1e-9, LONGEST_AGE_S)


@kernel
def note_queued(tracks: Record, index: int, frame: Record) -> float:
    """Note a frame that enters the queue, and return its expected age in seconds.

    `index` is the entry of the frame's target in the table of known targets, or NONE.
    """
    kind = kind_of(frame)
    if index == NONE:
        age_s = min(tracks.unmatched_age_s[kind] * UNMATCHED_DRIFT, LONGEST_AGE_S)
        tracks.unmatched_age_s[kind] = age_s
        return float(age_s * frame.chance)
    series = tracks.series[index, kind]
    claim_series(series, frame.target)
    if kind != POSITIONS and series.kept_ns == NEVER:
        series.kept_ns = frame.captured_ns - NEW_SERIES_AGE_NS
    age_s = seconds_between(series.kept_ns, frame.captured_ns)
    for n in range(WAITING_FRAMES):
        since_s = min(seconds_between(series.waiting_ns[n], frame.captured_ns), age_s)
        age_s += SURVIVAL * series.waiting_chance[n] * (since_s - age_s)
    if kind == POSITIONS and series.messages < FIRST_POSITIONS:
        age_s = max(age_s, FIRST_POSITION_AGE_S)
    positions = tracks.series[index, POSITIONS]
    if kind == OTHERS and (positions.owner != series.owner or positions.messages == 0):
        age_s *= UNLOCATED_FACTOR
    if series.waiting_chance[WAITING_FRAMES - 1] > 0:
        for n in range(WAITING_FRAMES - 1):
            series.waiting_ns[n] = series.waiting_ns[n + 1]
            series.waiting_chance[n] = series.waiting_chance[n + 1]
    series.waiting_ns[WAITING_FRAMES - 1] = frame.captured_ns
    series.waiting_chance[WAITING_FRAMES - 1] = frame.chance
    return max(age_s, SHORTEST_AGE_S)


@kernel
def has_identification(tracks: Record, index: int) -> bool:
    """Return whether an identification of the target has been decoded.

    The series must first have been claimed for the target, as `note_queued` does.
    """
    return bool(tracks.series[index, IDENTIFICATIONS].messages)


@kernel
def note_dequeued(tables: Array, all_tracks: Array, frames: Array) -> None:
    """Stop counting frames that have left the queue, whether they were tried or not."""
    for n in range(len(frames)):
        frame = frames[n]
        index = find_entry(tables[0], frame.target)
        if index != NONE:
            series = all_tracks[0].series[index, kind_of(frame)]
            for place in range(WAITING_FRAMES):
                if series.waiting_ns[place] == frame.captured_ns:
                    series.waiting_chance[place] = 0


@kernel
def note_messages(
    tables: Array, all_tracks: Array, frames: Array, message_frames: Array, targets: Array
) -> None:
    """Credit each message to its true target, in the kind of series that its frame suggested."""
    table, tracks = tables[0], all_tracks[0]
    for n in range(min(len(message_frames), len(targets))):
        frame = frames[message_frames[n]]
        if frame.flags & ANONYMOUS:
            continue
        kind, unmatched = kind_of(frame), find_entry(table, frame.target) == NONE
        series = tracks.series[note_seen(table, targets[n], NEVER), kind]
        claim_series(series, targets[n])
        age_s = seconds_between(series.kept_ns, frame.captured_ns)
        if unmatched:
            error_s = max(age_s, SHORTEST_AGE_S) - tracks.unmatched_age_s[kind]
            tracks.unmatched_age_s[kind] += UNMATCHED_GAIN * error_s
        series.messages = series.messages + 1 if age_s < TRACK_TIMEOUT_S else 1
        series.kept_ns = frame.captured_ns
