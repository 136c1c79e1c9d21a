"""Decide what the decoder tries next, and account for every frame that it does not.

    batches ──► rank ──► queue ──────────────────────► live jobs, at an effort that keeps up
                           └─ evicted ─┬─► spill ────► late jobs, when no live frame waits
                                       └─► dropped ──► an estimate of their messages

The time is passed in and nothing here does I/O, so tests run hours of overload in a second.
"""

import math
from collections import deque
from collections.abc import Iterable, Sequence

import msgspec
import numpy as np

from coherer_core.buckets import Span
from coherer_core.efforts import EFFORTS, EffortChoice
from coherer_core.frames.batch import Batch, join
from coherer_core.frames.header import ANONYMOUS, CLEAN, FRAME, GIVEN_UP, SAMPLED, FrameClass
from coherer_core.frames.signal import Signal
from coherer_core.kernels import Array
from coherer_core.records.gaps import Gap
from coherer_core.records.reasons import OVERRUN, Policy, Reason
from coherer_core.records.totals import Totals, add_to
from coherer_core.uplink.status import Gauges, Status
from coherer_core.wire import BadBatchError, Header, check_accounts
from coherer_queues.ledger.estimates import summarise
from coherer_queues.ledger.journal import Missions
from coherer_queues.ledger.ledger import Ledger
from coherer_queues.queue import slots
from coherer_queues.queue.frame_queue import FrameQueue, Removed
from coherer_queues.queue.governor import ROOMY_FILL, Governor, QueueState
from coherer_queues.queue.jobs import Comparison, Job, JobKind
from coherer_queues.queue.losses import NO_FRAMES, Losses
from coherer_queues.queue.ranking import NEVER, Ranker
from coherer_queues.queue.rules import Classes, QueueRules, SpillRules
from coherer_queues.queue.service_rate import MAX_JOB_FRAMES, Pressure, ServiceRate
from coherer_queues.queue.spill import Spill
from coherer_queues.queue.throttle import WINDOW_FRAMES, Allowance

AGE_SHARE = 0.7  # of the age limit that a full queue takes to serve. The rest is for hiccups.
DRAIN_SHARE = 0.9  # likewise, of the time that is left before a stop
JOB_AGE_SHARE = 0.1  # likewise, that a job may take so as to be worth sharing among threads
JOB_QUEUE_SHARE = 0.2  # that a job takes under pressure. More leaves the policy less choice.
SETTLE_S = 0.5  # in which a throttled stage should bring the depth between the marks
SPILL_AGE_S = 3.0  # for which a frame waits in memory, where a crash would take it, under `spill`
SPILL_ROOM = 0.9  # of a limit of the spill, past which work is shed before that limit drops frames
MAX_OVERHEARD = 8  # arrays of frames that wait for a job. The latest say enough.
NO_INDICES = np.zeros(0, np.intp)
RESERVED_CLASSES = (FrameClass.WATCHED, FrameClass.EVENT)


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
        governor: Governor | None = None,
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
        self.governor = governor or Governor("balanced")
        self.losses = Losses(self.ledger, self._missions, self.governor.ceiling, self.governor.auto)
        self._overheard = deque[Array](maxlen=MAX_OVERHEARD)
        self._max_age_s = rules.max_age_s  # in memory

    def set_effort(self, effort: EffortChoice) -> None:
        self.governor.set_effort(effort)
        self.losses.set_ceiling(self.governor.ceiling, self.governor.auto)

    @property
    def frames_per_s(self) -> float:
        """That the decoder can serve, at the least effort that it would fall to."""
        return self.pace.frames_per_s(0 if self.governor.lowers_effort else self.governor.ceiling)

    @property
    def depth(self) -> int:
        return 0 if self.queue is None else len(self.queue)

    @property
    def in_memory(self) -> int:
        """Frames in the queue or with the worker."""
        live = self.job is not None and self.job.kind is JobKind.LIVE
        return self.depth + (len(self.job.batch) if self.job and live else 0)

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
            service_frames_per_s=self.frames_per_s,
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
        causes = {gap.policy for gap in header.gaps}
        self.governor.note_lag(header.lag_s, OVERRUN in causes, now_ns)
        if Reason.THROTTLE in causes:
            self.pressure.held_back(now_ns)
        self.learn_names(header.names)
        batch, ranks = self._take_in(header, batch, now_ns)
        if self.lossless and len(batch):
            self.whole_batches.append(len(batch))
        self._dispose(queue.admit(batch, ranks, now_ns - header.waited_ns), now_ns)
        totals = self.ledger.totals
        totals.queue_peak_frames = max(totals.queue_peak_frames, len(queue))
        self._govern(queue, now_ns)

    def _take_in(self, header: Header, batch: Batch, now_ns: int) -> tuple[Batch, Array]:
        """Count what the DSP stage lost. Returns the frames that it kept, with their ranks."""
        frames, listened = batch.frames, [Span(*span) for span in header.listened or ()]
        frames["mission"] = self._missions.number
        frames["flags"] &= ~np.uint8(SAMPLED)
        given_up = np.flatnonzero(frames["flags"] & GIVEN_UP) if header.gaps else NO_INDICES
        chances = (
            float(frames["chance"][given_up].sum()) if len(given_up) else 0.0
        )  # as in the gaps
        ranks, ceiling = self.ranker.rank(batch, now_ns, self._policies), self.governor.ceiling
        effort = min(EFFORTS.index(header.effort), ceiling) if header.effort else ceiling
        self.losses.detected(header.signal, frames, effort, listened, now_ns)
        gaps = [msgspec.structs.replace(gap, mission=self._missions.present) for gap in header.gaps]
        if gaps:
            self.losses.lose(gaps, frames.take(given_up), chances)
        if len(given_up):
            self.ranker.evicted(batch.select(given_up))
            self._note_untried(frames.take(given_up), np.arange(len(given_up)))
            kept = frames["flags"] & GIVEN_UP == 0
            batch, ranks = batch.select(kept), ranks[kept]
        unthinned = header.sample or (effort == ceiling and not self._throttled_classes())
        if unthinned and self.losses.sampler.request:
            ranks[self.losses.sampler.mark(batch.frames)] = slots.RANKS - 1
        if self._journal:
            self._journal.received(batch.frames, gaps, listened)
        return batch, ranks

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
            seconds = min(self._max_age_s * AGE_SHARE, left_s)
            queue.set_capacity(int(self.frames_per_s * seconds))

    def _spills(self, now_ns: int) -> bool:
        """Whether all that leaves the queue would go to disk."""
        spill, rules = self.spill, self.spill.rules
        return (
            all(policy is Policy.SPILL for policy in self._policies)
            and not spill.paused(now_ns)
            and spill.nbytes < SPILL_ROOM * rules.max_bytes
            and spill.wear.written < SPILL_ROOM * rules.max_bytes_per_day
        )

    def _govern(self, queue: FrameQueue, now_ns: int) -> None:
        rules, governor, fill, spills = self.rules, self.governor, queue.fill, self._spills(now_ns)
        self._max_age_s = min(rules.max_age_s, SPILL_AGE_S) if spills else rules.max_age_s
        urgent = bool(self._throttled_classes()) or self.ends_ns < math.inf
        state = QueueState(
            fill, queue.oldest_age_ns(now_ns) * 1e-9, self._max_age_s, self.pace.is_capped, spills,
            self.spill.frames > 0, urgent,
        )  # fmt: skip
        governor.update(state, now_ns)
        if fill < rules.high_water or not governor.holds:
            self.pressure.update(fill, rules.low_water, rules.high_water, now_ns)

    def tick(self, now_ns: int) -> None:
        """Apply the limits that time moves. Before a stop, the policy picks what can be done."""
        self.losses.tick(now_ns)
        if (queue := self.queue) is None or self.lossless:
            return
        self.pace.longest_job_s = JOB_AGE_SHARE * self._max_age_s
        self._fit_capacity(queue)
        sooner_ns = round((self.rules.max_age_s - self._max_age_s) * 1e9)
        self._dispose(queue.trim(now_ns + sooner_ns), now_ns)
        if self.ends_ns < math.inf:
            self._fit_capacity(queue, DRAIN_SHARE * (self.ends_ns - now_ns) * 1e-9)
            self._dispose(queue.trim(now_ns), now_ns, Reason.SHUTDOWN)
        self._govern(queue, now_ns)
        if (sampler := self.losses.sampler).is_active(now_ns):
            most = self.pace.job_frames(self.governor.ceiling)
            sampler.tick(self.governor.share, queue.capacity, most, now_ns)

    def change_rules(self, rules: QueueRules, now_ns: int) -> None:
        """The new rules decide which of the waiting frames stay. Their ages and ranks are kept."""
        self.rules, self._policies = rules, self.classes.policies(rules.policy)
        self._max_age_s = rules.max_age_s
        if self.queue is not None:
            self._dispose(self.queue.change_rules(rules, self.classes), now_ns)
            self._fit_capacity(self.queue)

    def expire_spill(self, running_ns: int) -> None:
        if self.job is None or self.job.kind is not JobKind.LATE:
            self.lose(self.spill.expire(running_ns))

    def _throttled_classes(self) -> tuple[FrameClass, ...]:
        if self.lossless or not self.pressure.on:
            return ()
        throttled = (c for c in FrameClass if self._policies[c] is Policy.THROTTLE)
        return tuple(c for c in throttled if c not in RESERVED_CLASSES)

    def allowance(self) -> Allowance | None:
        """What to ask of the DSP stage, if anything."""
        if not (classes := self._throttled_classes()) or self.queue is None:
            return None
        aim = (self.rules.low_water + self.rules.high_water) / 2
        room = (aim - self.queue.fill) * self.queue.capacity
        settle_s = max(SETTLE_S, WINDOW_FRAMES / self.frames_per_s)
        rate = self.frames_per_s + room / settle_s
        watched = tuple(self.ranker.watched.tolist())
        return Allowance(max(rate, 0.0), classes, watched, self.ranker.seeks_callsigns)

    def lose(self, gaps: Sequence[Gap]) -> None:
        """For frames that have gone from the spill."""
        self.losses.lose(gaps)

    def _dispose(self, gone: list[Removed], now_ns: int, evicted: Reason | None = None) -> None:
        """Spill or drop frames that have left the queue, each as its class's policy says."""
        for batch, causes in gone:
            self.ranker.evicted(batch)
            classes = batch.frames["frame_class"]
            dropped = np.ones(len(batch), bool)
            if Policy.SPILL in self._policies:
                spills = np.array([policy is Policy.SPILL for policy in self._policies])[classes]
                if spills.any() and self.spill.offer(batch.select(spills), self.run, now_ns):
                    dropped = ~spills
            groups, gaps = 4 * causes + classes, []
            for group in np.flatnonzero(np.bincount(groups[dropped])):
                cause, frame_class = divmod(int(group), 4)
                reason = {slots.EXPIRED: Reason.AGE, slots.TOO_LARGE: Reason.TOO_LARGE}.get(
                    cause, evicted or Reason.of(self._policies[frame_class])
                )
                frames = batch.frames.compress(dropped & (groups == group))
                gaps += summarise(frames, reason, self.run, self._missions)
            chances = sum(gap.estimated_messages_lost for gap in gaps)
            self.losses.lose(gaps, batch.frames.compress(dropped), chances)
            if self._journal:
                self._journal.left_memory(batch.frames)
            self._note_untried(batch.frames, np.flatnonzero(dropped))

    def _note_untried(self, frames: Array, dropped: Array) -> None:
        """Tell the decoder of the clean frames' targets, and each target of its dropped frames."""
        self._overheard.append(frames.compress(frames["flags"] & CLEAN != 0))
        identified = self.ranker.identified(frames, dropped)
        if self._journal and self._journal.targets and len(identified):
            self._journal.dropped(identified, self.losses.worth(identified))

    def next_job(self, now_ns: int) -> Job | None:
        if self.job:
            return None
        governor = self.governor
        effort = governor.next_effort() if self.depth else governor.ceiling
        if (allowed := self.pace.allowance(effort, now_ns)) <= 0:
            return None
        if self.queue is not None and self.depth:
            kind = JobKind.LIVE
            if self.pressure.on:
                allowed = min(allowed, math.ceil(JOB_QUEUE_SHARE * self.rules.max_frames))
            batch = self.queue.take(self.whole_batches.popleft() if self.lossless else allowed)
            governor.spend(effort, len(batch))
            governor.holds &= self.queue.fill > ROOMY_FILL
        elif (late := self.spill.peek(allowed)) is not None:
            kind, batch = JobKind.LATE, late
        else:
            return None
        self.pace.spend(len(batch))
        sampled = np.flatnonzero(batch.frames["flags"] & SAMPLED)
        overheard = np.concatenate(self._overheard, dtype=FRAME) if self._overheard else NO_FRAMES
        self._overheard.clear()
        self.job = Job(kind, batch, now_ns, effort, governor.ceiling, sampled, overheard)
        return self.job

    def finish(
        self, gave: Array, targets: Array, now_ns: int, comparison: Comparison | None = None,
        hidden: Array | None = None,
        busy_ns: int | None = None,
    ) -> None:  # fmt: skip
        """Account for the job in hand. `busy_ns` is its time, if a rest adds to that.

        `gave` is, for each message, the index of its frame, and `targets` its target. `hidden`
        is how many others each stands for, which would be lost without it.
        """
        job, self.job = self.job, None
        assert job
        frames, totals = job.batch.frames, self.ledger.totals
        busy_ns = busy_ns or now_ns - job.started_ns
        self.pace.served(job.effort, len(frames), busy_ns, now_ns)
        self.losses.tried(job, gave, comparison, hidden, now_ns)
        sampling_s = busy_ns * 1e-9 * comparison.time_share if comparison else 0.0
        self.losses.sampler.note_job(len(frames), sampling_s, now_ns)
        totals.probes += len(job.sampled)
        decoded = np.zeros(len(frames), bool)
        decoded[gave] = True
        for number, count in enumerate(np.bincount(frames["frame_class"][decoded]).tolist()):
            if count:
                add_to(totals.decoded_by_class, FrameClass(number).label, count)
                totals.decoded += count
        totals.rejected += int(np.count_nonzero(~decoded))
        totals.messages += len(gave)
        if self._journal:
            self._journal.tried(frames, gave, targets)
            if job.kind is JobKind.LIVE:
                self._journal.left_memory(frames)
        if job.kind is JobKind.LATE:
            totals.late_messages += len(gave)
            self.spill.advance(len(frames))
        else:
            self.ranker.tried(frames, gave, targets)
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
        self.losses.book_shed_work()
