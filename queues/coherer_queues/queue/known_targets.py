"""The targets that were seen lately, and the matching of a weak frame against them.

A frame's guess at its target may be wrong in its least reliable bits, each of which has an error
mask. The guess is tried with every set of those masks. That is 64 of the 2^24 addresses at most,
so a frame of noise matches one of 250 aircraft once in a thousand times.
"""

import numpy as np

from coherer_core.frames.header import CLEAN, ERROR_MASKS
from coherer_core.frames.identity import IDENTIFIES
from coherer_core.hashing import place_of
from coherer_core.kernels import Array, Record, kernel, trailing_zeros

TABLE_SIZE = 1 << 13
PLACES = 8  # entries in which a target may stand
KNOWN_NS = 300 * 10**9
BLOOM_BITS = 1 << 17
NEVER = -(1 << 62)
NONE = -1

# A target is seen in a clean frame, even if that is dropped, and is heard in a message.
ENTRY = np.dtype([("target", "i8"), ("seen_ns", "i8"), ("heard_ns", "i8")])
# The Bloom filter's hash is the target's low bits. It spares most guesses a search of the entries.
TABLE = np.dtype([("entries", ENTRY, TABLE_SIZE), ("bloom", "u1", BLOOM_BITS // 8)])


def new_table() -> Array:
    """An array of one TABLE."""
    table = np.zeros(1, TABLE)
    table["entries"] = np.array((NONE, NEVER, NEVER), ENTRY)
    return table


@kernel
def entry_of(table: Record, target: int) -> int:
    """The index of the target's entry, or NONE."""
    home = place_of(target, TABLE_SIZE - PLACES)
    for index in range(home, home + PLACES):
        if table.entries[index].target == target:
            return index
    return NONE


@kernel
def add_to_bloom(table: Record, target: int) -> None:
    table.bloom[(target & BLOOM_BITS - 1) >> 3] |= 1 << (target & 7)


@kernel
def see(table: Record, target: int, now_ns: int) -> int:
    """Return the index of the target's entry. A new target replaces the stalest in its places."""
    entries, index = table.entries, entry_of(table, target)
    if index == NONE:
        index = home = place_of(target, TABLE_SIZE - PLACES)
        for other in range(home, home + PLACES):
            if entries[other].seen_ns < entries[index].seen_ns:
                index = other
        entry = entries[index]
        entry.target, entry.seen_ns, entry.heard_ns = target, NEVER + 1, NEVER
    entries[index].seen_ns = max(entries[index].seen_ns, now_ns)
    add_to_bloom(table, target)
    return index


@kernel
def note_heard(tables: Array, targets: Array, now_ns: int) -> None:
    for target in targets:
        entry = tables[0].entries[see(tables[0], target, now_ns)]
        entry.heard_ns = max(entry.heard_ns, now_ns)


@kernel
def rebuild_bloom(tables: Array, now_ns: int) -> None:
    """Clear the bits of the targets that have left, which would otherwise fill the filter."""
    table = tables[0]
    table.bloom[:] = 0
    for index in range(TABLE_SIZE):
        if now_ns - table.entries[index].seen_ns < KNOWN_NS:
            add_to_bloom(table, table.entries[index].target)


@kernel
def count_guesses(frame: Record) -> int:
    """The number of steps in which `next_guess` visits every set of the frame's masks."""
    masks = 0 if frame.flags & CLEAN else ERROR_MASKS
    while masks and frame.error_masks[masks - 1] in (0, IDENTIFIES):
        masks -= 1
    return 1 << masks


@kernel
def next_guess(frame: Record, guess: int, step: int) -> int:
    """A Gray code: each step, from 1, changes one mask, and the first masks change first."""
    return guess ^ int(np.int64(frame.error_masks[trailing_zeros(step) % ERROR_MASKS]))


@kernel
def match(table: Record, frame: Record, now_ns: int) -> int:
    """The index of the entry of the known target that the frame is from, or NONE."""
    guess = int(np.int64(frame.target))
    for step in range(1, count_guesses(frame) + 1):
        if table.bloom[(guess & BLOOM_BITS - 1) >> 3] >> (guess & 7) & 1:
            index = entry_of(table, guess)
            if index != NONE and now_ns - table.entries[index].seen_ns < KNOWN_NS:
                return index
        guess = next_guess(frame, guess, step)
    return NONE
