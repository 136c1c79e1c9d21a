"""A hash table of the targets that were seen recently, against which weak frames are matched.

A frame's guess at its target may be wrong in its least reliable bits, each of which has an error
mask. The guess is tried with every subset of those masks, which gives 64 addresses at most. With
24-bit addresses, a frame of noise then matches one of 250 targets once in a thousand times.
"""

import numpy as np

from coherer_core.frames.header import CLEAN, ERROR_MASKS, IDENTIFIES, OVERSAMPLED
from coherer_core.hashing import hash_index
from coherer_core.kernels import Array, Record, kernel, trailing_zeros

TABLE_SIZE = 1 << 13
# A target may stand in this many consecutive entries. With more, a known target is displaced less
# often, but the search for an unknown one takes longer.
SEARCH_LENGTH = 8
# A target can be matched for this long after it was seen. A longer time bridges longer fades, but
# gives noise more targets to match.
KNOWN_NS = 300 * 10**9
BLOOM_BITS = 1 << 17  # With 16 bits for each entry, few guesses pass the filter in vain.
NEVER = -(1 << 62)  # a time before all others
NONE = -1

# A target is "seen" in a message or in a clean frame, even a dropped one. It is "heard" only in a
# message.
ENTRY = np.dtype([("target", "i8"), ("seen_ns", "i8"), ("heard_ns", "i8")])
# The Bloom filter's hash is the target's low bits. It spares most guesses a search of the entries.
TABLE = np.dtype([("entries", ENTRY, TABLE_SIZE), ("bloom", "u1", BLOOM_BITS // 8)])


def new_table() -> Array:
    """Return an array of one TABLE record, with no targets."""
    table = np.zeros(1, TABLE)
    table["entries"] = np.array((NONE, NEVER, NEVER), ENTRY)
    return table


@kernel
def find_entry(table: Record, target: int) -> int:
    """Return the index of the target's entry, or NONE."""
    home = hash_index(target, TABLE_SIZE - SEARCH_LENGTH)
    for index in range(home, home + SEARCH_LENGTH):
        if table.entries[index].target == target:
            return index
    return NONE


@kernel
def add_to_bloom(table: Record, target: int) -> None:
    table.bloom[(target & BLOOM_BITS - 1) >> 3] |= 1 << (target & 7)


@kernel
def note_seen(table: Record, target: int, now_ns: int) -> int:
    """Note that a target was seen, and return the index of its entry.

    A new target replaces the least recently seen of the entries in which it may stand.
    """
    entries, index = table.entries, find_entry(table, target)
    if index == NONE:
        index = home = hash_index(target, TABLE_SIZE - SEARCH_LENGTH)
        for other in range(home, home + SEARCH_LENGTH):
            if entries[other].seen_ns < entries[index].seen_ns:
                index = other
        entry = entries[index]
        entry.target, entry.seen_ns, entry.heard_ns = target, NEVER + 1, NEVER
    entries[index].seen_ns = max(entries[index].seen_ns, now_ns)
    add_to_bloom(table, target)
    return index


@kernel
def note_heard(tables: Array, targets: Array, now_ns: int) -> None:
    """Note that a message was decoded from each of the targets."""
    for target in targets:
        entry = tables[0].entries[note_seen(tables[0], target, now_ns)]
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
    """Return the number of steps in which `next_guess` visits every subset of the frame's masks."""
    masks = 0 if frame.flags & CLEAN else ERROR_MASKS
    while masks and frame.error_masks[masks - 1] in (0, IDENTIFIES, OVERSAMPLED):
        masks -= 1
    return 1 << masks


@kernel
def next_guess(frame: Record, guess: int, step: int) -> int:
    """Return the next guess in Gray code order: each step, counted from 1, toggles one mask."""
    return guess ^ int(np.int64(frame.error_masks[trailing_zeros(step) % ERROR_MASKS]))


@kernel
def match_frame(table: Record, frame: Record, now_ns: int) -> int:
    """Return the entry of the first known target that the frame's guesses reach, or NONE."""
    guess = int(np.int64(frame.target))
    for step in range(1, count_guesses(frame) + 1):
        if table.bloom[(guess & BLOOM_BITS - 1) >> 3] >> (guess & 7) & 1:
            index = find_entry(table, guess)
            if index != NONE and now_ns - table.entries[index].seen_ns < KNOWN_NS:
                return index
        guess = next_guess(frame, guess, step)
    return NONE
