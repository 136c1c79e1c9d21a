"""The queue's memory, and the kernels that admit and evict in constant time.

Each frame has a slot, which is on two doubly linked lists:

    all frames, in capture order       oldest ⇄ · ⇄ · ⇄ newest          served from the left
    one list per class and rank        first ⇄ · ⇄ last                 evicted from either end

Two levels of bit masks give a class's lowest rank in use. Bodies are copied into chains of
pages, so that one surviving frame does not keep its whole batch alive.

A group's frames are neighbours in capture order. They are served in one job and, where the policy
is to spill, they leave together.
"""

import numpy as np

from coherer_core.frames.batch import copy_bytes
from coherer_core.frames.header import FRAME, FrameClass
from coherer_core.kernels import Array, Record, kernel, record, trailing_zeros
from coherer_queues.queue.groups import group_end

PAGE_BYTES = 128  # Larger pages are copied faster, but waste more memory on a short body.
RANKS = 64 * 64  # A 64-bit mask of 64-bit masks covers this many.
PROBE_RANK = RANKS - 1  # The highest rank is kept for probes, so that they are evicted last.
CLASSES = len(FrameClass)
NONE = -1

OLDEST, NEWEST, LEAST_VALUE = range(3)  # which frame is evicted first
SERVED, EVICTED, EXPIRED, TOO_LARGE = range(4)  # why a frame leaves

# A ticket holds the queue's own facts about a frame. `group` is the sequence number of the first
# frame of its group.
TICKET = np.dtype([("arrived_ns", "i8"), ("group", "i8"), ("rank", "i2")], align=True)
SLOT = np.dtype(
    [
        ("frame", FRAME),
        ("ticket", TICKET),
        ("older", "i4"),  # the neighbours in capture order
        ("newer", "i4"),  # This link also chains the free slots, and the slots that are leaving.
        ("before", "i4"),  # the neighbours in the list of the frame's class and rank
        ("after", "i4"),
        ("soft_page", "i4"),  # the first page of the soft bits
        ("span_page", "i4"),  # the first page of the samples
        ("cause", "u1"),  # why the frame is leaving
    ],
    align=True,
)
PAGE = np.dtype([("bytes", "u1", PAGE_BYTES), ("next", "i4")])

_group_end = kernel(group_end)


def empty_lists() -> Record:
    """Return the record of an empty queue's limits, counters and list heads.

    The kernels that Python calls take its `base` as `box`, since Numba takes an array faster.
    """
    lists = record(
        sample_bytes="i8",
        max_frames="i8",
        max_pages="i8",
        eviction_order="i8",  # among the classes' nominees
        class_eviction_order=("i8", CLASSES),  # within each class
        spills=("i8", CLASSES),  # whether each class's policy is `spill`
        reserved=("i8", CLASSES),  # each class's reservation, in frames
        frames="i8",
        pages="i8",
        class_frames=("i8", CLASSES),
        oldest="i8",
        newest="i8",
        first=("i4", (CLASSES, RANKS)),
        last=("i4", (CLASSES, RANKS)),
        ranks_in_use=("u8", (CLASSES, 64)),  # a bit for each rank whose list has frames
        words_in_use=("u8", CLASSES),  # a bit for each word of `ranks_in_use` that is not 0
        # Memory is handed out from the free chain first, so pages never needed are never touched.
        free_slot="i8",
        fresh_slot="i8",
        free_page="i8",
        fresh_page="i8",
        # Frames that have left the lists keep their memory until they are collected.
        leaving="i8",
        leaving_pages="i8",
        first_leaving="i8",
        last_leaving="i8",
    )
    lists.oldest = lists.newest = lists.free_slot = lists.free_page = NONE
    lists.first[:] = lists.last[:] = NONE
    return lists


@kernel
def count_pages(lists: Record, frame: Record) -> int:
    """Return the number of pages that a frame's soft bits and samples need."""
    span_bytes = np.int64(frame.span_count) * lists.sample_bytes
    return int(-(-np.int64(frame.soft_count) // PAGE_BYTES) - (-span_bytes // PAGE_BYTES))


@kernel
def store_body(lists: Record, pages: Array, body: Array) -> int:
    """Copy `body` into a chain of pages, and return the index of the first page."""
    first = previous = NONE
    for at in range(0, len(body), PAGE_BYTES):
        page = lists.free_page
        if page == NONE:
            page, lists.fresh_page = lists.fresh_page, lists.fresh_page + 1
        else:
            lists.free_page = pages[page].next
        copy_bytes(body[at : at + PAGE_BYTES], pages[page].bytes[:])
        if previous == NONE:
            first = page
        else:
            pages[previous].next = page
        previous = page
    return first


@kernel
def fetch_body(lists: Record, pages: Array, page: int, body: Array) -> None:
    """Fill `body` from a chain of pages, and free the pages."""
    for at in range(0, len(body), PAGE_BYTES):
        part = body[at : at + PAGE_BYTES]
        copy_bytes(pages[page].bytes[: len(part)], part)
        following = pages[page].next
        pages[page].next, lists.free_page = lists.free_page, page
        page = following


@kernel
def list_of(lists: Record, slot: Record) -> tuple[int, int | np.int64]:
    """Return the class and rank of a slot's list. A class evicted by age uses rank 0 only."""
    frame_class = np.int64(slot.frame.frame_class)
    by_value = lists.class_eviction_order[frame_class] == LEAST_VALUE
    return int(frame_class), np.int64(slot.ticket.rank) if by_value else 0


@kernel
def link(lists: Record, slots: Array, index: int) -> None:
    """Append a slot to the capture order, and to the list of its class and rank."""
    slot = slots[index]
    slot.older, slot.newer = lists.newest, NONE
    if lists.newest == NONE:
        lists.oldest = index
    else:
        slots[lists.newest].newer = index
    lists.newest = index

    frame_class, rank = list_of(lists, slot)
    slot.before, slot.after = lists.last[frame_class, rank], NONE
    if slot.before == NONE:
        lists.first[frame_class, rank] = index
        lists.ranks_in_use[frame_class, rank >> 6] |= np.uint64(1 << (rank & 63))
        lists.words_in_use[frame_class] |= np.uint64(1 << (rank >> 6))
    else:
        slots[slot.before].after = index
    lists.last[frame_class, rank] = index
    lists.frames += 1
    lists.class_frames[frame_class] += 1
    lists.pages += count_pages(lists, slot.frame)


@kernel
def remove(lists: Record, slots: Array, index: int, cause: int) -> None:
    """Move a frame from the lists to the chain of frames that are leaving."""
    slot = slots[index]
    if slot.older == NONE:
        lists.oldest = slot.newer
    else:
        slots[slot.older].newer = slot.newer
    if slot.newer == NONE:
        lists.newest = slot.older
    else:
        slots[slot.newer].older = slot.older

    frame_class, rank = list_of(lists, slot)
    if slot.before == NONE:
        lists.first[frame_class, rank] = slot.after
    else:
        slots[slot.before].after = slot.after
    if slot.after == NONE:
        lists.last[frame_class, rank] = slot.before
    else:
        slots[slot.after].before = slot.before
    if lists.first[frame_class, rank] == NONE:
        lists.ranks_in_use[frame_class, rank >> 6] ^= np.uint64(1 << (rank & 63))
        if lists.ranks_in_use[frame_class, rank >> 6] == 0:
            lists.words_in_use[frame_class] ^= np.uint64(1 << (rank >> 6))
    pages = count_pages(lists, slot.frame)
    lists.frames -= 1
    lists.class_frames[frame_class] -= 1
    lists.pages -= pages

    if lists.leaving == 0:
        lists.first_leaving = index
    else:
        slots[lists.last_leaving].newer = index
    slot.cause, lists.last_leaving = cause, index
    lists.leaving += 1
    lists.leaving_pages += pages


@kernel
def is_reserved(lists: Record, frame_class: int) -> bool:
    """Return whether a class's frames all fit within its reservation."""
    return bool(lists.class_frames[frame_class] <= lists.reserved[frame_class])


@kernel
def remove_with_group(lists: Record, slots: Array, index: int, cause: int) -> None:
    """Remove a frame and, if it will be spilled, the members of its group that may be too."""
    if not lists.spills[slots[index].frame.frame_class]:
        remove(lists, slots, index, cause)
        return
    group, member = slots[index].ticket.group, index
    while slots[member].older != NONE and slots[slots[member].older].ticket.group == group:
        member = slots[member].older
    while member != NONE and slots[member].ticket.group == group:
        following, frame_class = slots[member].newer, slots[member].frame.frame_class
        if member == index or (lists.spills[frame_class] and not is_reserved(lists, frame_class)):
            remove(lists, slots, member, cause)
        member = following


@kernel
def choose_victim(lists: Record, slots: Array, spare_reserved: bool) -> int:
    """Return the slot to evict, or NONE if `spare_reserved` protects every frame.

    Each class nominates a frame by its own policy, and the queue's policy picks among the nominees.
    """
    chosen, lowest = NONE, 0
    for frame_class in range(CLASSES):
        protected = lists.reserved[frame_class] if spare_reserved else 0
        if lists.class_frames[frame_class] <= protected:
            continue
        word = np.int64(trailing_zeros(lists.words_in_use[frame_class]))
        rank = 64 * word + np.int64(trailing_zeros(lists.ranks_in_use[frame_class, word]))
        newest = lists.class_eviction_order[frame_class] == NEWEST
        index = lists.last[frame_class, rank] if newest else lists.first[frame_class, rank]
        seq, value = slots[index].frame.seq, slots[index].ticket.rank
        order = lists.eviction_order
        worth = seq if order == OLDEST else -seq if order == NEWEST else value
        if chosen == NONE or worth <= lowest:
            chosen, lowest = index, worth
    return chosen


@kernel
def evict(box: Array, slots: Array) -> None:
    """Remove frames until the queue is within its limits, and reserved frames only if it must."""
    lists = box[0]
    while lists.frames > lists.max_frames or lists.pages > lists.max_pages:
        index = choose_victim(lists, slots, True)
        index = index if index != NONE else choose_victim(lists, slots, False)
        remove_with_group(lists, slots, index, EVICTED)


@kernel
def issue_tickets(box: Array, frames: Array, ranks: Array, arrived_ns: int, tickets: Array) -> None:
    """Fill each frame's ticket. The frames of a group that would be spilled share one rank.

    The shared rank is the group's lowest, since a weak frame decodes best after its target's other
    weak frames, which are in the spill. But a watched frame, an event or a probe lifts its group.
    """
    lists = box[0]
    first = 0
    while first < len(frames):
        end, lowest, urgent = _group_end(frames, first), RANKS - 1, 0
        for n in range(first, end):
            lowest = min(lowest, ranks[n])
            if frames[n].frame_class <= FrameClass.EVENT or ranks[n] == PROBE_RANK:
                urgent = max(urgent, ranks[n])
        for n in range(first, end):
            ticket = tickets[n]
            ticket.arrived_ns, ticket.group = arrived_ns, frames[first].seq
            ticket.rank = max(lowest, urgent) if lists.spills[frames[n].frame_class] else ranks[n]
        first = end


@kernel
def admit(
    box: Array, slots: Array, pages: Array, frames: Array, tickets: Array, soft: Array,
    raw: Array,
) -> int:  # fmt: skip
    """Admit frames, evicting others, until the free memory runs out. Return the number admitted."""
    lists = box[0]
    size = lists.sample_bytes
    for n in range(len(frames)):
        frame = frames[n]
        needed = count_pages(lists, frame)
        out_of_slots = lists.frames + lists.leaving == len(slots)
        if out_of_slots or lists.pages + lists.leaving_pages + needed > len(pages):
            if lists.leaving == 0:  # The spare memory cannot hold the rest of the group.
                evict(box, slots)
            return n
        index = lists.free_slot
        if index == NONE:
            index, lists.fresh_slot = lists.fresh_slot, lists.fresh_slot + 1
        else:
            lists.free_slot = slots[index].newer
        slot, at = slots[index], np.int64(frame.span_at)
        slot.frame, slot.ticket = frame, tickets[n]
        soft_bits = soft[frame.soft_at : frame.soft_at + frame.soft_count]
        slot.soft_page = store_body(lists, pages, soft_bits)
        slot.span_page = store_body(lists, pages, raw[at * size : (at + frame.span_count) * size])
        link(lists, slots, index)
        if needed > lists.max_pages:
            remove(lists, slots, index, TOO_LARGE)
        if n + 1 == len(frames) or tickets[n + 1].group != tickets[n].group:
            evict(box, slots)
    return len(frames)


@kernel
def expire(box: Array, slots: Array, before_ns: int) -> None:
    """Remove the frames that arrived before `before_ns`, unless a reservation holds them.

    A group arrives at one time, so it expires whole.
    """
    lists = box[0]
    index = lists.oldest
    while index != NONE and slots[index].ticket.arrived_ns < before_ns:
        following, frame_class = slots[index].newer, slots[index].frame.frame_class
        if not is_reserved(lists, frame_class):
            remove(lists, slots, index, EXPIRED)
        index = following


@kernel
def serve(box: Array, slots: Array, count: int) -> None:
    """Remove the `count` oldest frames, and the rest of the last one's group."""
    lists = box[0]
    served, group = 0, NONE
    while lists.frames and (
        served < count or (served and slots[lists.oldest].ticket.group == group)
    ):
        served, group = served + 1, slots[lists.oldest].ticket.group
        remove(lists, slots, lists.oldest, SERVED)


@kernel
def collect(
    box: Array, slots: Array, pages: Array, frames: Array, tickets: Array, causes: Array,
    soft: Array, raw: Array,
) -> tuple[int, int]:  # fmt: skip
    """Copy out and free the frames that are leaving. Return the bytes used of `soft` and `raw`."""
    lists = box[0]
    index, soft_used, raw_used = lists.first_leaving, 0, 0
    for n in range(lists.leaving):
        slot = slots[index]
        frames[n], tickets[n], causes[n] = slot.frame, slot.ticket, slot.cause
        frame = frames[n]
        frame.soft_at, frame.span_at = soft_used, raw_used // lists.sample_bytes
        soft_end = soft_used + frame.soft_count
        raw_end = raw_used + frame.span_count * lists.sample_bytes
        fetch_body(lists, pages, slot.soft_page, soft[soft_used:soft_end])
        fetch_body(lists, pages, slot.span_page, raw[raw_used:raw_end])
        soft_used, raw_used, following = soft_end, raw_end, slot.newer
        slot.newer, lists.free_slot = lists.free_slot, index
        index = following
    lists.leaving = lists.leaving_pages = 0
    return soft_used, raw_used
