"""The bounded queue: it evicts by policy, and serves in capture order."""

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

CHOICES = {Policy.DROP_OLDEST: slots.OLDEST, Policy.DROP_NEWEST: slots.NEWEST}
SPARE_SLOTS = 1024  # for frames on their way out
FIRST_PAGES = 2048  # doubled whenever the frames in the queue need more
SPARE_BYTES = MAX_BODY_BYTES + 2 * slots.PAGE_BYTES  # each of its two parts is rounded up


class Removed(NamedTuple):
    batch: Batch
    causes: Array  # for each frame: slots.EVICTED, EXPIRED or TOO_LARGE


class FrameQueue:
    def __init__(self, signal: Signal, rules: QueueRules, classes: Classes) -> None:
        self.signal = signal
        self._start_empty(rules, classes)

    def _start_empty(self, rules: QueueRules, classes: Classes) -> None:
        self.rules = rules
        self._reservations = classes.reservations
        self._lists = lists = slots.empty_lists()
        lists.sample_bytes = self.signal.sample_format.sample_bytes
        lists.max_pages = min(rules.max_bytes, rules.max_frames * SPARE_BYTES) // slots.PAGE_BYTES
        lists.choice = CHOICES.get(rules.policy, slots.LEAST_VALUE)
        lists.class_choice = [
            CHOICES.get(p, slots.LEAST_VALUE) for p in classes.policies(rules.policy)
        ]
        lists.spills = [policy is Policy.SPILL for policy in classes.policies(rules.policy)]
        self._slots = np.empty(rules.max_frames + SPARE_SLOTS, slots.SLOT)
        self._pages = np.empty(FIRST_PAGES, slots.PAGE)
        self._numbers = lists.base.view(np.ndarray)  # reads fields faster than the record does
        self.capacity = 0
        self.set_capacity(rules.max_frames)

    def __len__(self) -> int:
        return int(self._numbers["frames"][0])

    @property
    def nbytes(self) -> int:
        return int(self._numbers["pages"][0]) * slots.PAGE_BYTES

    @property
    def fill(self) -> float:
        """The share of its capacity in use, in frames or bytes, whichever is larger."""
        return max(len(self) / self.capacity, self.nbytes / self.rules.max_bytes)

    def oldest_age_ns(self, now_ns: int) -> int:
        arrived_ns = self._slots["ticket"]["arrived_ns"]
        return now_ns - int(arrived_ns[self._lists.oldest]) if len(self) else 0

    def change_rules(self, rules: QueueRules, classes: Classes) -> list[Removed]:
        """Keep each frame's arrival time and rank, and return those that the new rules evict.

        The capacity is then the new rules' limit, until `set_capacity`.
        """
        slots.serve(self._lists, self._slots, len(self))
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
        """Add frames with their ranks, and return those that had to go."""
        tickets = np.empty(len(batch), slots.TICKET)
        slots.issue_tickets(self._lists, batch.frames, ranks, arrived_ns, tickets)
        return self._admit(batch, tickets)

    def _admit(self, batch: Batch, tickets: Array) -> list[Removed]:
        done, gone, soft = 0, [], batch.soft.view(np.uint8)
        while done < len(batch):
            done += slots.admit(
                self._lists, self._slots, self._pages,
                batch.frames[done:], tickets[done:], soft, batch.raw,
            )  # fmt: skip
            if leaving := self._gone():
                gone += leaving
            elif done < len(batch):
                self._grow()
        return gone

    def _grow(self) -> None:
        most = self._lists.max_pages + SPARE_BYTES // slots.PAGE_BYTES
        pages, self._pages = self._pages, np.empty(min(2 * len(self._pages), most), slots.PAGE)
        self._pages[: len(pages)] = pages

    def trim(self, now_ns: int) -> list[Removed]:
        """Return the frames that are too old, or beyond the capacity."""
        slots.evict(self._lists, self._slots)
        slots.expire(self._lists, self._slots, now_ns - int(self.rules.max_age_s * 1e9))
        return self._gone()

    def take(self, count: int) -> Batch:
        """Remove up to `count` of the oldest frames, and more if that would cut a group."""
        slots.serve(self._lists, self._slots, count)
        return self._collect()[0].batch

    def _gone(self) -> list[Removed]:
        return [self._collect()[0]] if self._numbers["leaving"][0] else []

    def _collect(self) -> tuple[Removed, Array]:
        """The frames that are leaving, and their tickets."""
        count = int(self._numbers["leaving"][0])
        room = int(self._numbers["leaving_pages"][0]) * slots.PAGE_BYTES
        frames, causes = np.empty(count, FRAME), np.empty(count, np.uint8)
        tickets = np.empty(count, slots.TICKET)
        soft, raw = np.empty(room, np.uint8), np.empty(room, np.uint8)
        soft_used, raw_used = slots.collect(
            self._lists, self._slots, self._pages, frames, tickets, causes, soft, raw
        )
        batch = Batch(self.signal, frames, soft[:soft_used].view(np.int8), raw[:raw_used])
        return Removed(batch, causes), tickets
