"""The policy `decimate`: a frame is worth more the longer its target has gone without its kind.

Each target has three series of messages: positions, identifications and the rest. A frame's age
is the time since its series last had a message. The queue keeps the frames of greatest age, so it
thins every series to about one interval, which is as short as the decoder's speed allows.

A frame's fate is not known until it leaves the queue. Until then it counts, by its chance, as a
message of its series.
"""

import numpy as np

from coherer_core.frames.header import ANONYMOUS, ERROR_MASKS, FrameClass
from coherer_core.frames.identity import IDENTIFIES
from coherer_core.kernels import Array, Record, kernel
from coherer_queues.queue.known_targets import NEVER, NONE, TABLE_SIZE, entry_of, see

KINDS = 3
POSITIONS, IDENTIFICATIONS, OTHERS = range(KINDS)
LONGEST_AGE_S = 256.0  # which is also that of a target's first position
SHORTEST_AGE_S = 0.01
NEW_AGE_NS = 10**9  # with which any other series begins
UNLOCATED_FACTOR = 4  # for the age of a target that sends no position, and so has only the rest
WAITING = 2  # of a series' frames in the queue, the latest that are remembered
SURVIVAL = 0.8  # a waiting frame may yet be evicted. With 1, each could keep the next one out.

# A Mode S track begins with an even and an odd position, which thinning can keep apart for ever.
# So a track's first positions count as at least this old, and are kept one after another.
FIRST_POSITIONS, FIRST_AGE_S = 4, 4.0
TRACK_S = 60.0  # without a position, after which a track is taken to begin again

# A frame that matches no target is given the mean age that such frames turned out to have,
# times its chance, since the weakest of them are mostly noise.
UNMATCHED_GAIN = 0.05  # for each of their messages: more follows sooner, and is less steady
UNMATCHED_DRIFT = 1.002  # for each such frame, so that some are always tried

SERIES = np.dtype(
    [
        ("owner", "i8"),  # its target plus 1, so that unused memory need not be written
        ("kept_ns", "i8"),  # the capture time of its last message
        ("messages", "i8"),  # since the track began
        ("waiting_ns", "i8", WAITING),  # the latest is last
        ("waiting_chance", "f4", WAITING),  # 0 once the frame has left the queue
    ]
)
TRACKS = np.dtype([("series", SERIES, KINDS * TABLE_SIZE), ("unmatched_age_s", "f8", KINDS)])


def new_tracks() -> Array:
    """An array of one TRACKS. Its series are in the order of the table of known targets."""
    tracks = np.zeros(1, TRACKS)
    tracks["unmatched_age_s"] = LONGEST_AGE_S, NEW_AGE_NS * 1e-9, NEW_AGE_NS * 1e-9
    return tracks


@kernel
def kind_of(frame: Record) -> int:
    if frame.error_masks[ERROR_MASKS - 1] == IDENTIFIES:
        return IDENTIFICATIONS
    return POSITIONS if frame.frame_class == FrameClass.POSITION else OTHERS


@kernel
def claim(series: Record, target: int) -> None:
    """The series starts afresh if it is unused, or if its entry was another target's."""
    if series.owner != target + 1:
        series.owner, series.kept_ns, series.messages = target + 1, NEVER, 0
        series.waiting_chance[:] = 0


@kernel
def seconds_between(first_ns: int, second_ns: int) -> float:
    """A step of the capture clock, either way, only makes one frame seem old."""
    return min(abs(np.float64(second_ns) - first_ns) * 1e-9, LONGEST_AGE_S)


@kernel
def expect(tracks: Record, index: int, frame: Record) -> float:
    """Note a frame that enters the queue, and return its expected age in seconds."""
    kind = kind_of(frame)
    if index == NONE:
        age_s = min(tracks.unmatched_age_s[kind] * UNMATCHED_DRIFT, LONGEST_AGE_S)
        tracks.unmatched_age_s[kind] = age_s
        return float(age_s * frame.chance)
    series = tracks.series[KINDS * index + kind]
    claim(series, frame.target)
    if kind != POSITIONS and series.kept_ns == NEVER:  # or a new sky's would crowd out positions
        series.kept_ns = frame.captured_ns - NEW_AGE_NS
    age_s = seconds_between(series.kept_ns, frame.captured_ns)
    for n in range(WAITING):
        since_s = min(seconds_between(series.waiting_ns[n], frame.captured_ns), age_s)
        age_s += SURVIVAL * series.waiting_chance[n] * (since_s - age_s)
    if kind == POSITIONS and series.messages < FIRST_POSITIONS:
        age_s = max(age_s, FIRST_AGE_S)
    positions = tracks.series[KINDS * index + POSITIONS]
    if kind == OTHERS and (positions.owner != series.owner or positions.messages == 0):
        age_s *= UNLOCATED_FACTOR
    if series.waiting_chance[WAITING - 1] > 0:
        for n in range(WAITING - 1):
            series.waiting_ns[n] = series.waiting_ns[n + 1]
            series.waiting_chance[n] = series.waiting_chance[n + 1]
    series.waiting_ns[WAITING - 1] = frame.captured_ns
    series.waiting_chance[WAITING - 1] = frame.chance
    return max(age_s, SHORTEST_AGE_S)


@kernel
def is_named(tracks: Record, index: int) -> bool:
    """After `expect` of an identification, whether one of that target's has given a message."""
    return bool(tracks.series[KINDS * index + IDENTIFICATIONS].messages)


@kernel
def note_left(tables: Array, all_tracks: Array, frames: Array) -> None:
    """These frames have left the queue, whether they were tried or not."""
    for n in range(len(frames)):
        frame = frames[n]
        index = entry_of(tables[0], frame.target)
        if index != NONE:
            series = all_tracks[0].series[KINDS * index + kind_of(frame)]
            for place in range(WAITING):
                if series.waiting_ns[place] == frame.captured_ns:
                    series.waiting_chance[place] = 0


@kernel
def note_kept(tables: Array, all_tracks: Array, frames: Array, gave: Array, targets: Array) -> None:
    """Credit each message to its true target, in the series that its frame seemed to be of."""
    table, tracks = tables[0], all_tracks[0]
    for n in range(min(len(gave), len(targets))):
        frame = frames[gave[n]]
        if frame.flags & ANONYMOUS:
            continue
        kind, unmatched = kind_of(frame), entry_of(table, frame.target) == NONE
        series = tracks.series[KINDS * see(table, targets[n], NEVER) + kind]
        claim(series, targets[n])
        age_s = seconds_between(series.kept_ns, frame.captured_ns)
        if unmatched:
            error_s = max(age_s, SHORTEST_AGE_S) - tracks.unmatched_age_s[kind]
            tracks.unmatched_age_s[kind] += UNMATCHED_GAIN * error_s
        series.messages = series.messages + 1 if age_s < TRACK_S else 1
        series.kept_ns = frame.captured_ns
