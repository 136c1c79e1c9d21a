"""Decide what the decoder tries next, and account for every frame that it does not.

    batches ──► rank ──► queue ──────────────────────► live jobs
                           └─ evicted ─┬─► spill ────► late jobs, when no live frame waits
                                       └─► dropped ──► probe jobs, for a sample of them

The time is passed in and nothing here does I/O, so tests run hours of overload in a second.
"""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum

import msgspec
import numpy as np

from coherer_queues.buckets import Span
from coherer_queues.frames.batch import Batch, join
from coherer_queues.frames.header import ANONYMOUS, GIVEN_UP, FrameClass
from coherer_queues.frames.signal import Signal
from coherer_queues.kernels import Array
from coherer_queues.ledger.estimates import PROBE_SHARE, Calibration, summarise
from coherer_queues.ledger.gaps import Gap
from coherer_queues.ledger.journal import Missions
from coherer_queues.ledger.reasons import Policy, Reason
from coherer_queues.ledger.totals import Ledger, Totals, add_to
from coherer_queues.queue import slots
from coherer_queues.queue.frame_queue import FrameQueue, Removed
from coherer_queues.queue.ranking import NEVER, Ranker
from coherer_queues.queue.rules import Classes, QueueRules, SpillRules
from coherer_queues.queue.service_rate import MAX_JOB_FRAMES, Pressure, ServiceRate
from coherer_queues.queue.spill import Spill
from coherer_queues.queue.throttle import WINDOW_FRAMES, Allowance
from coherer_queues.uplink.status import Gauges, Status
from coherer_queues.wire import BadBatchError, Header, check_accounts

AGE_SHARE = 0.7  # of the age limit that a full queue takes to serve. The rest is for hiccups.
DRAIN_SHARE = 0.9  # likewise, of the time that is left before a stop
SETTLE_S = 0.5  # in which a throttled stage should bring the depth between the marks
MAX_PROBES_SAVED = 32
RESERVED_CLASSES = (FrameClass.WATCHED, FrameClass.EVENT)


class JobKind(Enum):
    LIVE = "live"
    LATE = "late"
    PROBE = "probe"


@dataclass(frozen=True)
class Job:
    kind: JobKind
    batch: Batch
    started_ns: int


class Dispatcher:
    """Hands out one job at a time.

    If `lossless`, the source can wait: each job is one whole batch, so the messages do not
    depend on timing, and the link must let no more batches in than the queue can hold.
    """

    def __init__(
        self,
        rules: QueueRules,
        classes: Classes,
        *,
        watched: Iterable[int] = (),
        max_frames_per_s: float | None = None,
        job_frames: int = MAX_JOB_FRAMES,
        lossless: bool = False,
        ledger: Ledger | None = None,
        spill: Spill | None = None,
    ) -> None:
        self.rules, self.classes, self.lossless = rules, classes, lossless
        self.ledger, self.spill = ledger or Ledger(), spill or Spill(SpillRules())
        self._journal = self.ledger.journal
        self._missions = self._journal.missions if self._journal else Missions()
        self.ranker = Ranker(classes.weights, watched)
        self.pace, self.pressure = ServiceRate(max_frames_per_s, job_frames), Pressure()
        self.queue: FrameQueue | None = None  # the first batch says what it must hold
        self.run = ""
        self.job: Job | None = None
        self.ends_ns: float = math.inf  # when the node will stop, once no more frames can come
        self.whole_batches: deque[int] = deque()  # their sizes, if lossless
        self._policies = classes.policies(rules.policy)
        self._calibration = Calibration()
        self._probes: deque[tuple[int, Batch]] = deque()  # each with when it was dropped
        self._probe_credit = 0.0
        self._random = np.random.default_rng(0)

    @property
    def depth(self) -> int:
        return 0 if self.queue is None else len(self.queue)

    @property
    def in_memory(self) -> int:
        """Frames in the queue or with the worker."""
        live = self.job is not None and self.job.kind is JobKind.LIVE
        return self.depth + (len(self.job.batch) if self.job and live else 0)

    def backlog(self, now_ns: int) -> float:
        """The queue's share in use, or that of its time which the oldest frame has waited."""
        if self.queue is None:
            return 0.0
        waited_s = self.queue.oldest_age_ns(now_ns) * 1e-9
        return max(self.queue.fill, waited_s / (self.rules.max_age_s * AGE_SHARE))

    def totals(self) -> Totals:
        self.ledger.totals.pending = self.in_memory + self.spill.frames
        return self.ledger.totals.copy()

    def status(self, now_ns: int, wall_ns: int) -> Status:
        rules, queue = self.rules, self.queue
        gauges = Gauges(
            policy=rules.policy.value,
            depth_frames=self.depth,
            capacity_frames=rules.max_frames if queue is None else queue.capacity,
            depth_bytes=0 if queue is None else queue.nbytes,
            capacity_bytes=rules.max_bytes,
            high_water=rules.high_water,
            low_water=rules.low_water,
            pressure=self.pressure.on,
            oldest_age_s=0.0 if queue is None else queue.oldest_age_ns(now_ns) * 1e-9,
            service_frames_per_s=self.pace.frames_per_s,
            spill_frames=self.spill.frames,
            spill_bytes=self.spill.nbytes,
        )
        return Status(at_ns=wall_ns, totals=self.totals(), gauges=gauges)

    def receive(self, header: Header, batch: Batch, now_ns: int) -> None:
        """Admit or drop every frame of a batch. A new run must wait until `in_memory` is 0."""
        check_accounts(header, batch)
        if header.first_seq < self.ledger.runs.get(header.run, 0):
            raise BadBatchError("it repeats sequence numbers that are accounted for")
        run, taken = self.ledger.taken_before
        if header.run == run and header.number < taken:  # it may hold time, and no frames
            raise BadBatchError("it is accounted for")
        if header.run == self.run and self.queue is not None and header.signal != self.queue.signal:
            raise BadBatchError("its signal is not that of its run")  # which the spill joins
        queue = self._queue_for(header.signal)
        self.run, self.ledger.taken = header.run, (header.run, header.number + 1)
        self.ledger.produce(header.run, header.first_seq, header.produced)
        gaps = [msgspec.structs.replace(gap, mission=self._missions.present) for gap in header.gaps]
        self.lose(gaps)
        if any(gap.policy == Reason.THROTTLE for gap in header.gaps):
            self.pressure.held_back(now_ns)
        probes = batch.frames["flags"] & GIVEN_UP != 0
        if probes.any():
            self._probe(batch, np.flatnonzero(probes), now_ns)
            batch = batch.select(~probes)
        self.learn_names(header.names)
        batch.frames["mission"] = self._missions.number
        if self._journal:
            self._journal.received(batch.frames, gaps, [Span(*s) for s in header.listened or ()])
        if self.lossless and len(batch):
            self.whole_batches.append(len(batch))
        ranks = self.ranker.rank(batch.frames, now_ns)
        self._dispose(queue.admit(batch, ranks, now_ns - header.waited_ns), now_ns)
        totals = self.ledger.totals
        totals.queue_peak_frames = max(totals.queue_peak_frames, len(queue))
        self.pressure.update(queue.fill, self.rules.low_water, self.rules.high_water, now_ns)

    def learn_names(self, names: Sequence[str]) -> None:
        """From now on, frames and messages with these targets' keys are tallied under them."""
        if names and self._journal and self._journal.targets:
            self.ranker.heard(np.array(self._journal.targets.learn(names)), NEVER)

    def _queue_for(self, signal: Signal) -> FrameQueue:
        if self.queue is None or signal != self.queue.signal:
            if self.depth:
                raise BadBatchError("its signal is not that of the batches before it")
            self.queue = FrameQueue(signal, self.rules, self.classes)
            self._fit_capacity(self.queue)
        return self.queue

    def _fit_capacity(self, queue: FrameQueue, left_s: float = math.inf) -> None:
        if not self.lossless:
            seconds = min(self.rules.max_age_s * AGE_SHARE, left_s)
            queue.set_capacity(int(self.pace.frames_per_s * seconds))

    def tick(self, now_ns: int) -> None:
        """Apply the limits that time moves. Before a stop, the policy picks what can be done."""
        if self.queue is not None and not self.lossless:
            self._fit_capacity(self.queue)
            self._dispose(self.queue.trim(now_ns), now_ns)
            if self.ends_ns < math.inf:
                self._fit_capacity(self.queue, DRAIN_SHARE * (self.ends_ns - now_ns) * 1e-9)
                self._dispose(self.queue.trim(now_ns), now_ns, Reason.SHUTDOWN)
            self.pressure.update(
                self.queue.fill, self.rules.low_water, self.rules.high_water, now_ns
            )

    def change_rules(self, rules: QueueRules, now_ns: int) -> None:
        """Move the waiting frames to a queue with new rules, which decide which of them stay."""
        old, self.queue = self.queue, None
        self.rules, self._policies = rules, self.classes.policies(rules.policy)
        if old is not None:
            waiting = old.take(len(old))
            ranks = self.ranker.rank(waiting.frames, now_ns)
            self._dispose(self._queue_for(old.signal).admit(waiting, ranks, now_ns), now_ns)

    def expire_spill(self, running_ns: int) -> None:
        if self.job is None or self.job.kind is not JobKind.LATE:
            self.lose(self.spill.expire(running_ns))

    def allowance(self) -> Allowance | None:
        """What to ask of the DSP stage, if anything."""
        classes = tuple(
            c
            for c in FrameClass
            if self._policies[c] is Policy.THROTTLE and c not in RESERVED_CLASSES
        )
        if self.lossless or not (classes and self.pressure.on and self.queue is not None):
            return None
        aim = (self.rules.low_water + self.rules.high_water) / 2
        room = (aim - self.queue.fill) * self.queue.capacity
        settle_s = max(SETTLE_S, WINDOW_FRAMES / self.pace.frames_per_s)
        rate = self.pace.frames_per_s * (1 - PROBE_SHARE) + room / settle_s
        return Allowance(max(rate, 0.0), classes, tuple(self.ranker.watched.tolist()))

    def lose(self, gaps: Iterable[Gap]) -> None:
        self._calibration.note_traffic(lost=self.ledger.lose(gaps, self._calibration.factor))

    def _dispose(self, gone: list[Removed], now_ns: int, evicted: Reason | None = None) -> None:
        """Spill or drop frames that have left the queue, each as its class's policy says."""
        for batch, causes in gone:
            self.ranker.evicted(batch.frames)
            classes = batch.frames["frame_class"]
            dropped = np.ones(len(batch), bool)
            if Policy.SPILL in self._policies:
                spills = np.array([policy is Policy.SPILL for policy in self._policies])[classes]
                if spills.any() and self.spill.offer(batch.select(spills), self.run, now_ns):
                    dropped = ~spills
            groups = 4 * causes + classes
            for group in np.flatnonzero(np.bincount(groups[dropped])):
                cause, frame_class = divmod(int(group), 4)
                reason = {slots.EXPIRED: Reason.AGE, slots.TOO_LARGE: Reason.TOO_LARGE}.get(
                    cause, evicted or Reason.of(self._policies[frame_class])
                )
                frames = batch.frames.compress(dropped & (groups == group))
                self.lose(summarise(frames, reason, self.run, self._missions))
            identified = self.ranker.identified(batch.frames, np.flatnonzero(dropped))
            if self._journal:
                self._journal.left_memory(batch.frames)
                self._journal.dropped(identified)
            self._probe(batch, np.flatnonzero(dropped), now_ns)

    def _probe(self, batch: Batch, dropped: Array, now_ns: int) -> None:
        count = min(int(self._probe_credit), len(dropped))
        if count and len(self._probes) < MAX_PROBES_SAVED:
            self._probe_credit -= count
            chosen = np.sort(self._random.permutation(dropped)[:count])
            self._probes.append((now_ns, batch.select(chosen)))

    def _probe_is_due(self, now_ns: int) -> bool:
        """It waits its turn, so that the decoder has seen the frames that were kept around it."""
        if not self._probes:
            return False
        dropped_ns, _ = self._probes[0]
        return not self.queue or now_ns - dropped_ns > self.queue.oldest_age_ns(now_ns)

    def next_job(self, now_ns: int) -> Job | None:
        allowed = self.pace.allowance(now_ns) if self.job is None else 0
        if allowed <= 0:
            return None
        if self._probe_is_due(now_ns):
            kind, (dropped_ns, batch) = JobKind.PROBE, self._probes.popleft()
            if len(batch) > allowed:
                self._probes.appendleft((dropped_ns, batch.select(slice(allowed, None))))
                batch = batch.select(slice(allowed))
        elif self.queue is not None and self.depth:
            kind = JobKind.LIVE
            batch = self.queue.take(self.whole_batches.popleft() if self.lossless else allowed)
        elif (late := self.spill.peek(allowed)) is not None:
            kind, batch = JobKind.LATE, late
        else:
            return None
        self.pace.spend(len(batch))
        self.job = Job(kind, batch, now_ns)
        return self.job

    def finish(self, gave: Array, targets: Array, promising: int, now_ns: int) -> None:
        """Account for the job in hand.

        `gave` is, for each message, the index of its frame, and `targets` its target.
        `promising` counts the frames that gave one, or would have if their target were known.
        """
        job, self.job = self.job, None
        assert job
        frames, totals = job.batch.frames, self.ledger.totals
        self.pace.served(len(frames), job.started_ns, now_ns)
        if job.kind is JobKind.PROBE:
            totals.probes += len(frames)
            self._calibration.add(frames["chance"], len(gave), promising - len(gave))
            return
        earned = len(frames) * PROBE_SHARE / (1 - PROBE_SHARE)
        self._probe_credit = min(self._probe_credit + earned, MAX_PROBES_SAVED + earned)
        decoded = np.zeros(len(frames), bool)
        decoded[gave] = True
        for number, count in enumerate(np.bincount(frames["frame_class"][decoded]).tolist()):
            if count:
                add_to(totals.decoded_by_class, FrameClass(number).label, count)
                totals.decoded += count
        totals.rejected += int(np.count_nonzero(~decoded))
        totals.messages += len(gave)
        self._calibration.note_traffic(heard=len(gave))
        if self._journal:
            self._journal.tried(frames, gave, targets)
            if job.kind is JobKind.LIVE:
                self._journal.left_memory(frames)
        if job.kind is JobKind.LATE:
            totals.late_messages += len(gave)
            self.spill.advance(len(frames))
        if (anonymous := frames["flags"][gave] & ANONYMOUS != 0).any():
            targets = targets[~anonymous]
        self.ranker.heard(targets, now_ns if job.kind is JobKind.LIVE else NEVER)

    def shut_down(self, now_ns: int) -> None:
        """Give up on the frames in memory. Those of a class that spills go to the spill."""
        left = [] if self.queue is None else [self.queue.take(self.depth)]
        if self.job and self.job.kind is JobKind.LIVE:
            left = [join([self.job.batch, *left])]  # as one, which the spill takes at any size
        self.job = None
        gone = [Removed(batch, np.full(len(batch), slots.EVICTED, np.uint8)) for batch in left]
        self._dispose(gone, now_ns, Reason.SHUTDOWN)
