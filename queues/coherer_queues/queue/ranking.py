"""Correct each frame's target, class and chance from the known targets, and rank it by value.

A frame's value is its chance, times its class's weight, times a lift that grows while its target is
silent. Under `decimate`, the frame's age from `decimation.py` replaces the lift. A rank is the
logarithm of the value, as a small integer.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from coherer_core.frames.batch import Batch
from coherer_core.frames.header import (
    ANONYMOUS,
    ASSIGNED,
    CLEAN,
    GIVEN_UP,
    FrameClass,
    are_assigned,
)
from coherer_core.kernels import Array, Record, kernel
from coherer_core.records.reasons import Policy
from coherer_queues.queue import decimation, known_targets
from coherer_queues.queue.decimation import (
    IDENTIFICATIONS,
    LONGEST_AGE_S,
    has_identification,
    kind_of,
    note_queued,
)
from coherer_queues.queue.fair_share import FairShare
from coherer_queues.queue.known_targets import (
    KNOWN_NS,
    NEVER,
    NONE,
    count_guesses,
    find_entry,
    match_frame,
    next_guess,
    note_seen,
)
from coherer_queues.queue.slots import PROBE_RANK

EVENT, OTHER = int(FrameClass.EVENT), int(FrameClass.OTHER)
TOP_RANK = PROBE_RANK - 1
# The 4,096 ranks span 32 doublings of value, from 2^-23 to 2^9. More ranks for each doubling would
# tell closer values apart, but span fewer. The offset puts noise, whose value is about 2^-20, above
# the first doubling, which is for anonymous frames. It leaves room at the top for a watched frame
# with its lift, which is about 2^5, and for larger weights.
RANKS_PER_DOUBLING = 128
DOUBLINGS_BELOW_ONE = 23
# A match with a known target multiplies the probability that a frame gives no message by one of
# these, for an exact match and for one that needed error masks. They come from simulated traffic.
EXACT_MATCH_FACTOR, CORRECTED_MATCH_FACTOR = 0.55, 0.9
LEAST_CHANCE = 1e-4  # This is added to every chance, so that noise ranks above an anonymous frame.
# A dropped ASSIGNED frame with a lower chance may be noise, so only its messages are tallied.
LIKELY_CHANCE = 0.5
# The lift rises from 1 to 1 + LIFT while a target is silent for LIFT_NS, which is enough to pass
# the next class. More keeps more far targets, and fewer messages in all.
LIFT, LIFT_NS = 1.5, 5 * 10**9
DOUBLINGS_PER_DB = 0.01  # This only breaks ties: among nearly certain frames, the strongest stay.
# Under `decimate`, twice the weight is worth 16 times the age. A position then never passes an
# event, and positions are thinned only after nearly all other frames have gone.
AGE_POWER = 1 / 4
# For this long after a target's identification, its next ones are not favoured for the watch list.
# A shorter time notices a new callsign sooner, but displaces more positions.
IDENTIFICATION_FRESH_S = 30.0
# The Bloom filter is rebuilt at this interval. A longer one lets more stale bits cause searches.
BLOOM_REBUILD_NS = 60 * 10**9


@kernel
def mark_identified(tables: Array, frames: Array, indices: Array, identified: Array) -> None:
    """Set `identified` for the frames at `indices` whose target is certain without decoding."""
    for n in indices:
        frame = frames[n]
        if frame.flags & ANONYMOUS or (frame.flags & ASSIGNED and frame.chance < LIKELY_CHANCE):
            continue
        known = find_entry(tables[0], frame.target) != NONE
        if known or frame.flags & CLEAN or frame.frame_class == FrameClass.WATCHED:
            note_seen(tables[0], frame.target, NEVER)
            identified[n] = True


@kernel
def mark_watched(frames: Array, watched: Array) -> None:
    """Give each frame that may be from a watched target that target and the class WATCHED.

    `watched` must be sorted.
    """
    for n in range(len(frames) if len(watched) else 0):
        frame = frames[n]
        if frame.flags & ANONYMOUS:
            continue
        guess = int(np.int64(frame.target))
        for step in range(1, count_guesses(frame) + 1):
            place = np.searchsorted(watched, np.uint32(guess))
            if place < len(watched) and watched[place] == guess:
                frame.target, frame.frame_class = guess, FrameClass.WATCHED.value
                break
            guess = next_guess(frame, guess, step)


@kernel
def correct_frame(table: Record, frame: Record, decimated_classes: int, now_ns: int) -> int:
    """Correct the frame's target, class and chance. Return its target's entry, or NONE."""
    if frame.flags & CLEAN or frame.frame_class == FrameClass.WATCHED:
        index = note_seen(table, frame.target, now_ns if frame.flags & CLEAN else NEVER)
    elif frame.flags & ASSIGNED:  # Its masks lead to the channel's other targets, not to errors.
        index = find_entry(table, frame.target)
        if index != NONE and now_ns - table.entries[index].seen_ns >= KNOWN_NS:
            index = NONE
    else:
        index = match_frame(table, frame, now_ns)
    if index == NONE:
        # Noise has random bits, so an unmatched frame's class is not trusted. But `decimate` must
        # try unmatched positions, to find far targets.
        decimated = decimated_classes >> frame.frame_class & 1
        if frame.frame_class != FrameClass.POSITION or not decimated:
            frame.frame_class = FrameClass.OTHER.value
    elif not frame.flags & ASSIGNED:
        target = table.entries[index].target
        factor = EXACT_MATCH_FACTOR if frame.target == target else CORRECTED_MATCH_FACTOR
        frame.target, frame.chance = target, 1 - factor * (1 - frame.chance)
    return index


@kernel
def lifted_value(frame: Record, weight: float, silent_ns: int) -> float:
    """Return the value of a frame whose target has been silent for `silent_ns`.

    The chance is raised to the power 1.5, so that the lift puts few doubtful frames before sure
    ones. An ASSIGNED frame has the fair share in place of a lift.
    """
    if frame.flags & ASSIGNED:
        return float((frame.chance + LEAST_CHANCE) * weight)
    chance = frame.chance + LEAST_CHANCE
    return float(chance * np.sqrt(chance) * weight * (1 + LIFT * min(silent_ns / LIFT_NS, 1.0)))


@kernel
def rank_frames(
    frames: Array, tables: Array, tracks: Array, weights: Array, decimated_classes: int,
    seeks_callsigns: bool, now_ns: int, ranks: Array,
) -> None:  # fmt: skip
    """Correct the frames and fill `ranks`.

    `decimated_classes` has a bit set for each class whose policy is `decimate`.
    """
    table = tables[0]
    for n in range(len(frames)):
        frame = frames[n]
        if frame.flags & ANONYMOUS:
            ranks[n] = min(max(frame.snr_db, 0), RANKS_PER_DOUBLING)  # below even a chance of 0
            continue
        guess = frame.target
        index = correct_frame(table, frame, decimated_classes, now_ns)
        weight, urgent = weights[frame.frame_class], frame.frame_class <= FrameClass.EVENT
        decimated = decimated_classes >> frame.frame_class & 1 and not frame.flags & ASSIGNED
        sought = seeks_callsigns and index != NONE and kind_of(frame) == IDENTIFICATIONS
        age_s = LONGEST_AGE_S
        if (decimated or sought) and not (urgent or frame.flags & GIVEN_UP):
            age_s = note_queued(tracks[0], index, frame)
        if sought and (age_s > IDENTIFICATION_FRESH_S or not has_identification(tracks[0], index)):
            weight, urgent, age_s = max(weight, weights[EVENT]), True, LONGEST_AGE_S

        silent_ns = KNOWN_NS if index == NONE else now_ns - table.entries[index].heard_ns
        if decimated:
            value = weight * (age_s * (frame.chance + LEAST_CHANCE)) ** AGE_POWER
        elif urgent or frame.flags & CLEAN or (frame.target == guess and silent_ns < KNOWN_NS):
            value = lifted_value(frame, weight, silent_ns)
        else:  # Favouring a frame whose target needed a correction would cost messages.
            value = lifted_value(frame, weights[OTHER], 0)
        tie_break = 0 if decimated else DOUBLINGS_PER_DB * frame.snr_db
        doublings = np.log2(np.float32(value)) + tie_break
        ranks[n] = min(max(RANKS_PER_DOUBLING * (doublings + DOUBLINGS_BELOW_ONE), 0), TOP_RANK)


class Ranker:
    """Ranks frames, and keeps the history of each target on which the ranks depend."""

    def __init__(self, weights: Iterable[float], watched: Iterable[int]) -> None:
        self._table, self._tracks = known_targets.new_table(), decimation.new_tracks()
        self._weights = np.array(list(weights), np.float64)
        self._follows_series = False  # whether the series of `decimation.py` are kept up to date
        self._rebuilt_ns = 0
        self.fair_share = FairShare()
        self.seeks_callsigns = False  # whether an identification that may be new ranks as an event
        self.watch(watched)

    def watch(self, targets: Iterable[int]) -> None:
        """Replace the set of watched targets."""
        self.watched = np.array(sorted(set(targets)), np.uint32)

    def note_heard(self, targets: Array, now_ns: int) -> None:
        """Note messages from these targets. With NEVER for the time, only give them entries."""
        known_targets.note_heard(self._table, targets.astype(np.int64), now_ns)

    def note_tried(self, frames: Array, message_frames: Array, targets: Array) -> None:
        """Note the frames of a live job, and the frame index and target of each of its messages.

        Call this before `note_heard`, which would make every target seem to have been known.
        """
        if self._follows_series:
            decimation.note_dequeued(self._table, self._tracks, frames)
            indices, targets = message_frames.astype(np.int64), targets.astype(np.int64)
            decimation.note_messages(self._table, self._tracks, frames, indices, targets)

    def note_evicted(self, batch: Batch) -> None:
        """Note frames that were ranked, and then dropped or spilled."""
        if are_assigned(batch.frames):
            self.fair_share.refund(batch)
        elif self._follows_series:
            decimation.note_dequeued(self._table, self._tracks, batch.frames)

    def identify(self, frames: Array, indices: Array) -> Array:
        """Return the frames at `indices` whose target is certain without decoding."""
        identified = np.zeros(len(frames), bool)
        mark_identified(self._table, frames, indices, identified)
        return frames.compress(identified)

    def rank(self, batch: Batch, now_ns: int, policies: Sequence[Policy] = ()) -> Array:
        """Correct the batch's frames in place, and return their ranks.

        `policies` holds the policy of each class.
        """
        frames = batch.frames
        decimated = sum(1 << n for n, policy in enumerate(policies) if policy is Policy.DECIMATE)
        self._follows_series = bool(decimated or self.seeks_callsigns)
        if now_ns - self._rebuilt_ns > BLOOM_REBUILD_NS or not self._rebuilt_ns:
            self._rebuilt_ns = now_ns
            known_targets.rebuild_bloom(self._table, now_ns)
        ranks = np.empty(len(frames), np.int16)
        mark_watched(frames, self.watched)
        rank_frames(
            frames, self._table, self._tracks, self._weights, decimated, self.seeks_callsigns,
            now_ns, ranks,
        )  # fmt: skip
        if are_assigned(frames):  # The fair share thins each channel's target, under any policy.
            steps = RANKS_PER_DOUBLING * np.log2(self.fair_share.charge(batch, now_ns))
            ranks[:] = np.clip(ranks + steps, 0, TOP_RANK)
        return ranks
