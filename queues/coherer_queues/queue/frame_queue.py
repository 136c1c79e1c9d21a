"""The bounded queue, which evicts frames by policy and serves them in capture order."""

from typing import NamedTuple

import numpy as np

from coherer_core.frames.batch import Batch
from coherer_core.frames.header import FRAME
from coherer_core.frames.signal import Signal
from coherer_core.kernels import Array
from coherer_core.records.reasons import Policy
from coherer_core.wire import MAX_BODY_BYTES
from coherer_queues.queue import slots
from coherer_queues.queue.rules import Classes, QueueRules

EVICTION_ORDERS = {Policy.DROP_OLDEST: slots.OLDEST, Policy.DROP_NEWEST: slots.NEWEST}
# Evicted frames keep their slots until they are collected. With fewer spare slots, a large batch
# needs more calls of the kernel.
SPARE_SLOTS = 1024
FIRST_PAGES = 2048  # The pool of pages starts small, and doubles whenever the frames need more.
# The most that one frame's body can take, with its soft bits and samples each rounded up to a page.
SPARE_BYTES = MAX_BODY_BYTES + 2 * slots.PAGE_BYTES


class Removed(NamedTuple):
    """Frames that have left the queue without being served."""

    batch: Batch
    causes: Array  # for each frame: slots.EVICTED, EXPIRED or TOO_LARGE


class FrameQueue:
    """Holds frames of one signal. It owns the memory on which the kernels in `slots.py` work."""

    def __init__(self, signal: Signal, rules: QueueRules, classes: Classes) -> None:
        self.signal = signal
        self._start_empty(rules, classes)

    def _start_empty(self, rules: QueueRules, classes: Classes) -> None:
        self.rules = rules
        self._reservations = classes.reservations
        self._lists = lists = slots.empty_lists()
        lists.sample_bytes = self.signal.sample_format.sample_bytes
        lists.max_pages = min(rules.max_bytes, rules.max_frames * SPARE_BYTES) // slots.PAGE_BYTES
        policies = classes.policies(rules.policy)
        lists.eviction_order = EVICTION_ORDERS.get(rules.policy, slots.LEAST_VALUE)
        lists.class_eviction_order = [EVICTION_ORDERS.get(p, slots.LEAST_VALUE) for p in policies]
        lists.spills = [policy is Policy.SPILL for policy in policies]
        self._slots = np.empty(rules.max_frames + SPARE_SLOTS, slots.SLOT)
        self._arrivals_ns = self._slots["ticket"]["arrived_ns"]
        self._pages = np.empty(FIRST_PAGES, slots.PAGE)
        self._box = box = lists.base.view(np.ndarray)
        self._counters = {name: box[name] for name in box.dtype.names}  # faster to read from Python
        self.capacity = 0
        self.set_capacity(rules.max_frames)

    def __len__(self) -> int:
        return self._counters["frames"].item()

    @property
    def nbytes(self) -> int:
        return self._counters["pages"].item() * slots.PAGE_BYTES

    @property
    def fill(self) -> float:
        """The share of the capacity in use, in frames or bytes, whichever is larger."""
        return max(len(self) / self.capacity, self.nbytes / self.rules.max_bytes)

    def oldest_age_ns(self, now_ns: int) -> int:
        return now_ns - self._arrivals_ns.item(self._counters["oldest"].item()) if len(self) else 0

    def change_rules(self, rules: QueueRules, classes: Classes) -> list[Removed]:
        """Admit the waiting frames again under new rules, and return the frames evicted.

        Each frame keeps its arrival time and rank. The capacity is the new rules' limit until the
        next `set_capacity`.
        """
        slots.serve(self._box, self._slots, len(self))
        (waiting, _), tickets = self._collect()
        self._start_empty(rules, classes)
        return self._admit(waiting, tickets)

    def set_capacity(self, frames: int) -> None:
        """From the next `admit` or `trim`, hold at most `frames`, within the rules' limit."""
        capacity = min(max(frames, 1), self.rules.max_frames)
        if capacity != self.capacity:
            self._lists.max_frames = self.capacity = capacity
            self._lists.reserved = [int(share * capacity) for share in self._reservations]

    def admit(self, batch: Batch, ranks: Array, arrived_ns: int) -> list[Removed]:
        """Add frames with their ranks, and return the frames that were evicted to make room."""
        tickets = np.empty(len(batch), slots.TICKET)
        slots.issue_tickets(self._box, batch.frames, ranks, arrived_ns, tickets)
        return self._admit(batch, tickets)

    def _admit(self, batch: Batch, tickets: Array) -> list[Removed]:
        done, removed, soft = 0, [], batch.soft.view(np.uint8)
        while done < len(batch):
            done += slots.admit(
                self._box, self._slots, self._pages,
                batch.frames[done:], tickets[done:], soft, batch.raw,
            )  # fmt: skip
            if leaving := self._collect_removed():
                removed += leaving
            elif done < len(batch):
                self._grow_pages()
        return removed

    def _grow_pages(self) -> None:
        most = self._lists.max_pages + SPARE_BYTES // slots.PAGE_BYTES
        pages, self._pages = self._pages, np.empty(min(2 * len(self._pages), most), slots.PAGE)
        self._pages[: len(pages)] = pages

    def trim(self, now_ns: int) -> list[Removed]:
        """Remove and return the frames that are too old or beyond the capacity."""
        if not len(self):
            return []
        slots.evict(self._box, self._slots)
        slots.expire(self._box, self._slots, now_ns - int(self.rules.max_age_s * 1e9))
        return self._collect_removed()

    def take(self, count: int) -> Batch:
        """Remove and return the `count` oldest frames, or more if that would cut a group."""
        slots.serve(self._box, self._slots, count)
        return self._collect()[0].batch

    def _collect_removed(self) -> list[Removed]:
        return [self._collect()[0]] if self._counters["leaving"].item() else []

    def _collect(self) -> tuple[Removed, Array]:
        """Copy out and free the frames that are leaving, and return them with their tickets."""
        count = self._counters["leaving"].item()
        room = self._counters["leaving_pages"].item() * slots.PAGE_BYTES
        frames, causes = np.empty(count, FRAME), np.empty(count, np.uint8)
        tickets = np.empty(count, slots.TICKET)
        soft, raw = np.empty(room, np.uint8), np.empty(room, np.uint8)
        soft_used, raw_used = slots.collect(
            self._box, self._slots, self._pages, frames, tickets, causes, soft, raw
        )
        batch = Batch(self.signal, frames, soft[:soft_used].view(np.int8), raw[:raw_used])
        return Removed(batch, causes), tickets
