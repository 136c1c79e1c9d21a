"""Settle each frame's class, and rank it by value: its chance times a weight and a lift."""

from collections.abc import Iterable

import numpy as np

from coherer_queues.frames.header import ANONYMOUS, ASSIGNED, CLEAN, ERROR_MASKS, FrameClass
from coherer_queues.hashing import place_of
from coherer_queues.kernels import Array, kernel, trailing_zeros
from coherer_queues.queue.fair_share import FairShare
from coherer_queues.queue.slots import RANKS

TABLE_SIZE = 1 << 13
PLACES = 8  # entries in which a target may stand
KNOWN_NS = 300 * 10**9
KNOWN_CHANCE = 0.9  # noise almost never names a known target
LIKELY_CHANCE = 0.5  # below it, an assigned frame that is dropped may not be its target's
LIFT = 1.5  # added to 1 for a target silent for LIFT_NS: enough to pass the next class
LIFT_NS = 5 * 10**9
RANKS_PER_DOUBLING = 128
PER_DB = 0.01  # among frames that are all but sure, the strongest stay
NEVER = -(1 << 62)

HEARD = np.dtype([("target", "i8"), ("heard_ns", "i8")])


@kernel
def entry_of(table: Array, target: int) -> int:
    """The target's entry or, if it has none, the one that it should replace."""
    home = place_of(target, TABLE_SIZE - PLACES)
    stalest = home
    for entry in range(home, home + PLACES):
        if table[entry].target == target:
            return entry
        if table[entry].heard_ns < table[stalest].heard_ns:
            stalest = entry
    return stalest


@kernel
def claim(table: Array, target: int) -> int:
    index = entry_of(table, target)
    entry = table[index]
    if entry.target != target:
        entry.target, entry.heard_ns = target, NEVER + 1
    return index


@kernel
def note_heard(table: Array, targets: Array, now_ns: int) -> None:
    for target in targets:
        entry = table[claim(table, target)]
        entry.heard_ns = max(entry.heard_ns, now_ns)


@kernel
def identify(table: Array, frames: Array, chosen: Array, certain: Array) -> None:
    for n in chosen:
        frame = frames[n]
        if frame.flags & ANONYMOUS or (frame.flags & ASSIGNED and frame.chance < LIKELY_CHANCE):
            continue
        known = table[entry_of(table, frame.target)].target == frame.target
        if known or frame.flags & CLEAN or frame.frame_class == FrameClass.WATCHED:
            claim(table, frame.target)
            certain[n] = True


@kernel
def mark_watched(frames: Array, watched: Array) -> None:
    """Give each frame that may be from a `watched` target that target, and its class."""
    for n in range(len(frames) if len(watched) else 0):
        frame = frames[n]
        if frame.flags & ANONYMOUS:
            continue
        target = np.uint32(frame.target)
        for step in range(1, (1 if frame.flags & CLEAN else 1 << ERROR_MASKS) + 1):
            place = np.searchsorted(watched, target)
            if place < len(watched) and watched[place] == target:
                frame.target, frame.frame_class = target, FrameClass.WATCHED.value
                break
            # A Gray code: each step changes one mask, and all their sets are visited.
            target = np.uint32(target ^ frame.error_masks[trailing_zeros(step) % ERROR_MASKS])


@kernel
def rank_frames(frames: Array, table: Array, weights: Array, now_ns: int, ranks: Array) -> None:
    for n in range(len(frames)):
        frame = frames[n]
        if frame.flags & ANONYMOUS:
            ranks[n] = min(max(frame.snr_db, 0), RANKS_PER_DOUBLING)  # below even a chance of 0
            continue
        entry = table[entry_of(table, frame.target)]
        silent_ns = now_ns - entry.heard_ns if entry.target == frame.target else KNOWN_NS
        trusted = silent_ns < KNOWN_NS or frame.flags & CLEAN != 0
        if frame.frame_class == FrameClass.WATCHED:
            trusted = True
        elif not trusted:  # noise has random bits
            frame.frame_class = FrameClass.OTHER.value
        lift = 1.0
        if trusted and not frame.flags & ASSIGNED:
            frame.chance = max(frame.chance, KNOWN_CHANCE)
            lift += LIFT * min(silent_ns / LIFT_NS, 1.0)
        value = (frame.chance + 1e-6) * weights[frame.frame_class] * lift
        doublings = np.log2(np.float32(value)) + PER_DB * frame.snr_db
        ranks[n] = min(max(RANKS_PER_DOUBLING * (doublings + 23), 0), RANKS - 1)


def _are_assigned(frames: Array) -> bool:
    """All of a protocol's frames are, or none."""
    return bool(len(frames) and frames["flags"][0] & ASSIGNED)


class Ranker:
    def __init__(self, weights: Iterable[float], watched: Iterable[int]) -> None:
        self._table = np.full(TABLE_SIZE, np.array((-1, NEVER), HEARD))
        self._weights = np.array(list(weights), np.float64)
        self.shares = FairShare()
        self.watch(watched)

    def watch(self, targets: Iterable[int]) -> None:
        self.watched = np.array(sorted(set(targets)), np.uint32)

    def heard(self, targets: Array, now_ns: int) -> None:
        note_heard(self._table, targets.astype(np.int64), now_ns)

    def evicted(self, frames: Array) -> None:
        if _are_assigned(frames):
            self.shares.refund(frames)

    def identified(self, frames: Array, chosen: Array) -> Array:
        """Those of the `chosen` frames whose target can be told without decoding them."""
        certain = np.zeros(len(frames), bool)
        identify(self._table, frames, chosen, certain)
        return frames.compress(certain)

    def rank(self, frames: Array, now_ns: int) -> Array:
        """Settle the frames' classes and chances in place, and return their ranks."""
        ranks = np.empty(len(frames), np.int16)
        mark_watched(frames, self.watched)
        rank_frames(frames, self._table, self._weights, now_ns, ranks)
        if _are_assigned(frames):
            steps = RANKS_PER_DOUBLING * np.log2(self.shares.factors(frames, now_ns))
            ranks[:] = np.clip(ranks + steps, 0, RANKS - 1)
        return ranks
