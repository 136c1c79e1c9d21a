"""Settle each frame's target, class and chance, and rank it by value.

A frame's value is its chance times its class's weight and a lift, which is greater if its target
has been silent. Under `decimate`, the frame's age in `decimation.py` takes the lift's place.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from coherer_core.frames.batch import Batch
from coherer_core.frames.header import ANONYMOUS, ASSIGNED, CLEAN, GIVEN_UP, FrameClass
from coherer_core.kernels import Array, Record, kernel
from coherer_core.records.reasons import Policy
from coherer_queues.queue import decimation, known_targets
from coherer_queues.queue.decimation import (
    IDENTIFICATIONS,
    LONGEST_AGE_S,
    expect,
    is_named,
    kind_of,
)
from coherer_queues.queue.fair_share import FairShare
from coherer_queues.queue.known_targets import (
    KNOWN_NS,
    NONE,
    count_guesses,
    entry_of,
    match,
    next_guess,
    see,
)
from coherer_queues.queue.known_targets import NEVER as NEVER
from coherer_queues.queue.slots import RANKS

EVENT, OTHER = int(FrameClass.EVENT), int(FrameClass.OTHER)
TOP_RANK = RANKS - 2  # the last is for the frames that are sampled to measure the loss
# A match multiplies the chance that a frame gives nothing by one of these, in simulated traffic.
EXACT_DOUBT, CORRECTED_DOUBT = 0.55, 0.9
LEAST_CHANCE = 1e-4  # added to each, so that noise still ranks above an anonymous frame
LIKELY_CHANCE = 0.5  # below it, an assigned frame that is dropped may not be its target's
LIFT = 1.5  # added to 1 for a target silent for LIFT_NS: enough to pass the next class
LIFT_NS = 5 * 10**9
RANKS_PER_DOUBLING = 128
PER_DB = 0.01  # among frames that are all but sure, the strongest stay
# Under `decimate`, twice the weight is worth 16 times the age. A position then never passes an
# event, and positions are thinned only after the rest have all but gone.
AGE_POWER = 1 / 4
NAMED_S = 30.0  # for which a target's next identifications cannot be news to the watch list
BLOOM_NS = 60 * 10**9  # between rebuilds


@kernel
def identify(tables: Array, frames: Array, chosen: Array, certain: Array) -> None:
    for n in chosen:
        frame = frames[n]
        if frame.flags & ANONYMOUS or (frame.flags & ASSIGNED and frame.chance < LIKELY_CHANCE):
            continue
        known = entry_of(tables[0], frame.target) != NONE
        if known or frame.flags & CLEAN or frame.frame_class == FrameClass.WATCHED:
            see(tables[0], frame.target, NEVER)
            certain[n] = True


@kernel
def mark_watched(frames: Array, watched: Array) -> None:
    """Give each frame that may be from a `watched` target that target, and its class."""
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
def settle(table: Record, frame: Record, decimated: int, now_ns: int) -> int:
    """Correct the frame's target, class and chance. Returns its target's entry, or NONE."""
    if frame.flags & CLEAN or frame.frame_class == FrameClass.WATCHED:
        index = see(table, frame.target, now_ns if frame.flags & CLEAN else NEVER)
    elif frame.flags & ASSIGNED:  # its masks name its channel's other targets, and are no errors
        index = entry_of(table, frame.target)
        if index != NONE and now_ns - table.entries[index].seen_ns >= KNOWN_NS:
            index = NONE
    else:
        index = match(table, frame, now_ns)
    if index == NONE:
        # Noise has random bits. But `decimate` must try such positions, to find far targets.
        if frame.frame_class != FrameClass.POSITION or not decimated >> frame.frame_class & 1:
            frame.frame_class = FrameClass.OTHER.value
    elif not frame.flags & ASSIGNED:
        doubt = EXACT_DOUBT if frame.target == table.entries[index].target else CORRECTED_DOUBT
        frame.target, frame.chance = table.entries[index].target, 1 - doubt * (1 - frame.chance)
    return index


@kernel
def lifted_value(frame: Record, weight: float, silent_ns: int) -> float:
    """The chance has the power 1.5, so that a lift puts few doubtful frames before sure ones."""
    if frame.flags & ASSIGNED:
        return float((frame.chance + LEAST_CHANCE) * weight)
    chance = frame.chance + LEAST_CHANCE
    return float(chance * np.sqrt(chance) * weight * (1 + LIFT * min(silent_ns / LIFT_NS, 1.0)))


@kernel
def rank_frames(
    frames: Array, tables: Array, tracks: Array, weights: Array, decimated: int,
    seeks_callsigns: bool, now_ns: int, ranks: Array,
) -> None:  # fmt: skip
    """`decimated` has a bit for each class whose policy is `decimate`."""
    table = tables[0]
    for n in range(len(frames)):
        frame = frames[n]
        if frame.flags & ANONYMOUS:
            ranks[n] = min(max(frame.snr_db, 0), RANKS_PER_DOUBLING)  # below even a chance of 0
            continue
        guess = frame.target
        index = settle(table, frame, decimated, now_ns)
        weight, urgent = weights[frame.frame_class], frame.frame_class <= FrameClass.EVENT
        thinned = decimated >> frame.frame_class & 1 and not frame.flags & ASSIGNED
        sought = seeks_callsigns and index != NONE and kind_of(frame) == IDENTIFICATIONS
        age_s = LONGEST_AGE_S
        if (thinned or sought) and not (urgent or frame.flags & GIVEN_UP):
            age_s = expect(tracks[0], index, frame)
        if sought and (age_s > NAMED_S or not is_named(tracks[0], index)):
            weight, urgent, age_s = max(weight, weights[EVENT]), True, LONGEST_AGE_S

        silent_ns = KNOWN_NS if index == NONE else now_ns - table.entries[index].heard_ns
        if thinned:
            value = weight * (age_s * (frame.chance + LEAST_CHANCE)) ** AGE_POWER
        elif urgent or frame.flags & CLEAN or (frame.target == guess and silent_ns < KNOWN_NS):
            value = lifted_value(frame, weight, silent_ns)
        else:  # to favour a frame that needed a correction would cost messages
            value = lifted_value(frame, weights[OTHER], 0)
        doublings = np.log2(np.float32(value)) + (0 if thinned else PER_DB * frame.snr_db)
        ranks[n] = min(max(RANKS_PER_DOUBLING * (doublings + 23), 0), TOP_RANK)


def _are_assigned(frames: Array) -> bool:
    """All of a protocol's frames are, or none."""
    return bool(len(frames) and frames["flags"][0] & ASSIGNED)


class Ranker:
    def __init__(self, weights: Iterable[float], watched: Iterable[int]) -> None:
        self._table, self._tracks = known_targets.new_table(), decimation.new_tracks()
        self._weights = np.array(list(weights), np.float64)
        self._follows_series = False
        self._bloom_ns = 0
        self.shares = FairShare()
        self.seeks_callsigns = False  # whether identifications that may be news rank as events
        self.watch(watched)

    def watch(self, targets: Iterable[int]) -> None:
        self.watched = np.array(sorted(set(targets)), np.uint32)

    def heard(self, targets: Array, now_ns: int) -> None:
        known_targets.note_heard(self._table, targets.astype(np.int64), now_ns)

    def tried(self, frames: Array, gave: Array, targets: Array) -> None:
        """Call this before `heard`. For each message, `gave` has its frame's index."""
        if self._follows_series:
            decimation.note_left(self._table, self._tracks, frames)
            gave, targets = gave.astype(np.int64), targets.astype(np.int64)
            decimation.note_kept(self._table, self._tracks, frames, gave, targets)

    def evicted(self, batch: Batch) -> None:
        if _are_assigned(batch.frames):
            self.shares.refund(batch)
        elif self._follows_series:
            decimation.note_left(self._table, self._tracks, batch.frames)

    def identified(self, frames: Array, chosen: Array) -> Array:
        """Those of the `chosen` frames whose target can be told without decoding them."""
        certain = np.zeros(len(frames), bool)
        identify(self._table, frames, chosen, certain)
        return frames.compress(certain)

    def rank(self, batch: Batch, now_ns: int, policies: Sequence[Policy] = ()) -> Array:
        """Settle the frames in place, and return their ranks. `policies` are the classes'."""
        frames = batch.frames
        decimated = sum(1 << n for n, policy in enumerate(policies) if policy is Policy.DECIMATE)
        self._follows_series = bool(decimated or self.seeks_callsigns)
        if now_ns - self._bloom_ns > BLOOM_NS or not self._bloom_ns:
            self._bloom_ns = now_ns
            known_targets.rebuild_bloom(self._table, now_ns)
        ranks = np.empty(len(frames), np.int16)
        mark_watched(frames, self.watched)
        rank_frames(
            frames, self._table, self._tracks, self._weights, decimated, self.seeks_callsigns,
            now_ns, ranks,
        )  # fmt: skip
        if _are_assigned(frames):  # the fair share already thins each downlink, under any policy
            steps = RANKS_PER_DOUBLING * np.log2(self.shares.charge(batch, now_ns))
            ranks[:] = np.clip(ranks + steps, 0, TOP_RANK)
        return ranks
