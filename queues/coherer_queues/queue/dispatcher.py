"""The dispatcher decides which frames the decoder tries next, and accounts for all the others.

    batches ──► rank ──► queue ──────────────────────► live jobs, at an effort that keeps up
                           └─ evicted ─┬─► spill ────► late jobs, when no live frame waits
                                       └─► dropped ──► an estimate of their messages

The time is passed in and no I/O is done here, so tests run hours of overload in a second.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from coherer_core.buckets import Span
from coherer_core.efforts import EFFORTS, EffortChoice
from coherer_core.frames.batch import Batch, join
from coherer_core.frames.header import (
    ANONYMOUS,
    CLEAN,
    GIVEN_UP,
    LEAST_EFFORT_SHIFT,
    PROBE,
    FrameClass,
    are_assigned,
)
from coherer_core.kernels import Array
from coherer_core.records.reasons import OVERRUN, Policy, Reason
from coherer_core.records.totals import Totals
from coherer_core.uplink.status import Gauges, Status
from coherer_core.wire import BadBatchError, Header, check_accounts
from coherer_queues.ledger.frame_gaps import gaps_for_frames
from coherer_queues.ledger.journal import Missions
from coherer_queues.ledger.ledger import Ledger
from coherer_queues.queue import slots
from coherer_queues.queue.frame_queue import FrameQueue, Removed
from coherer_queues.queue.governor import Backpressure, Governor, QueueState
from coherer_queues.queue.jobs import Comparison, Job, JobKind
from coherer_queues.queue.known_targets import NEVER
from coherer_queues.queue.losses import Losses, concatenate_frames
from coherer_queues.queue.ranking import Ranker
from coherer_queues.queue.rules import Classes, QueueRules, SpillRules
from coherer_queues.queue.service_rate import EFFORT_COST_RATIO, MAX_JOB_FRAMES, ServiceRate
from coherer_queues.queue.spill import Spill
from coherer_queues.queue.throttle import MIN_WINDOW_FRAMES, Allowance

# The capacity is set so that a full queue is served in this share of the age limit. The rest is a
# margin for stalls, in which the age limit would drop frames without regard to their value.
AGE_SHARE = 0.7
# Before a stop, the queue keeps the frames that can be served in this share of the time left.
DRAIN_SHARE = 0.9
# A job of slow frames may take this share of the age limit, so that it holds enough frames for all
# the threads. A longer job makes the queued frames wait longer.
JOB_AGE_SHARE = 0.1
# Under backpressure a job takes at most this share of `max_frames`. A larger job leaves the policy
# fewer frames to choose among, and a smaller one pays a job's fixed cost more often.
JOB_QUEUE_SHARE = 0.2
# The throttle aims to bring the depth between the water marks in this time. A shorter time
# corrects the depth sooner, and makes the allowance swing more.
THROTTLE_SETTLE_S = 0.5
# Under `spill`, a frame goes to disk after this long in memory, where a crash would lose it. A
# shorter time makes more messages late.
SPILL_AGE_S = 3.0
# Once the spill has used this share of a limit, work is shed before that limit drops frames.
SPILL_NEARLY_FULL = 0.9
# This many arrays of untried clean frames wait for the next job. Older arrays are discarded, since
# the latest name most of the same targets.
MAX_OVERHEARD = 8
NO_INDICES = np.zeros(0, np.intp)
UNTHROTTLED_CLASSES = (FrameClass.WATCHED, FrameClass.EVENT)
REASON_BY_CAUSE = {slots.EXPIRED: Reason.AGE, slots.TOO_LARGE: Reason.TOO_LARGE}


class Dispatcher:
    """Takes in batches of frames, and hands the decoder one job at a time."""

    def __init__(
        self,
        rules: QueueRules,
        classes: Classes,
        *,
        governor: Governor | None = None,
        watched: Iterable[int] = (),
        max_frames_per_s: float | None = None,
        job_frames: int = MAX_JOB_FRAMES,
        least_job_frames: int = 1,
        ledger: Ledger | None = None,
        spill: Spill | None = None,
    ) -> None:
        self.rules, self.classes = rules, classes
        self.ledger, self.spill = ledger or Ledger(), spill or Spill(SpillRules())
        self._journal = self.ledger.journal
        self._missions = self._journal.missions if self._journal else Missions()
        self.ranker = Ranker(classes.weights, watched)
        self.service_rate, self.pressure = ServiceRate(max_frames_per_s, job_frames), Backpressure()
        self._least_job_frames = 1 if max_frames_per_s else least_job_frames
        self.queue: FrameQueue | None = None  # made for the signal of the first batch
        self.job: Job | None = None
        self.stop_deadline_ns = math.inf  # set at a stop, once no more frames can come
        self.governor = governor or Governor("balanced")
        self.losses = Losses(self.ledger, self._missions, self.governor.ceiling, self.governor.auto)
        # Called with the headers of frames that leave memory untried, and the words for their fate.
        self.on_untried: Callable[[Array, str], None] | None = None
        self._dsp_id = ""  # of the DSP process whose frames are in memory
        self._policies = classes.policies(rules.policy)
        self._overheard = deque[Array](maxlen=MAX_OVERHEARD)
        self._max_age_s = rules.max_age_s  # the age limit in force, which spilling shortens

    def set_effort(self, effort: EffortChoice) -> None:
        self.governor.set_effort(effort)
        self.losses.set_ceiling(self.governor.ceiling, self.governor.auto)

    @property
    def _lowest_effort(self) -> int:
        return 0 if self.governor.lowers_effort else self.governor.ceiling

    @property
    def frames_per_s(self) -> float:
        """The decoder's service rate at the lowest effort that the governor would choose."""
        return self.service_rate.frames_per_s(self._lowest_effort)

    def _least_frames(self, effort: int) -> int:
        """Return the size below which a slow CPU shrinks neither a full job nor the queue.

        A job's fixed cost lowers the measured rate, and a lower rate would make the next job
        smaller still. That matters only when no lower effort is left.
        """
        if effort != self._lowest_effort:
            return 1
        return math.ceil(self._least_job_frames / EFFORT_COST_RATIO**effort)

    @property
    def depth(self) -> int:
        return 0 if self.queue is None else len(self.queue)

    @property
    def in_memory(self) -> int:
        """The number of frames in the queue or in a live job."""
        live = self.job is not None and self.job.kind is JobKind.LIVE
        return self.depth + (len(self.job.batch) if self.job and live else 0)

    def totals(self) -> Totals:
        """Count the pending frames, and return a copy of the ledger's totals."""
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
        """Admit, spill or drop every frame of a batch.

        The caller must hold back a new DSP process's batches until `in_memory` is 0.
        """
        check_accounts(header, batch)
        self.ledger.refuse_repeat(header)
        queue = self._queue_for(header)
        self._dsp_id = header.dsp_id
        self.ledger.count_batch(header)
        causes = {gap.policy for gap in header.gaps}
        self.governor.note_lag(header.lag_s, OVERRUN in causes, now_ns)
        if Reason.THROTTLE in causes:
            self.pressure.note_throttling(now_ns)
        self.learn_names(header.names)
        batch, ranks = self._take_in(header, batch, now_ns)
        self._spill_or_drop(queue.admit(batch, ranks, now_ns - header.waited_ns), now_ns)
        totals = self.ledger.totals
        totals.queue_peak_frames = max(totals.queue_peak_frames, len(queue))
        self._govern(queue, now_ns)

    def _take_in(self, header: Header, batch: Batch, now_ns: int) -> tuple[Batch, Array]:
        """Book the DSP stage's losses, and return the frames that it kept with their ranks."""
        frames, listened = batch.frames, [Span(*span) for span in header.listened or ()]
        frames["mission"] = self._missions.number
        frames["flags"] &= ~np.uint8(PROBE)
        given_up = np.flatnonzero(frames["flags"] & GIVEN_UP) if header.gaps else NO_INDICES
        # The gaps hold the chances as the DSP stage judged them, and ranking will raise some.
        given_up_chance = float(frames["chance"][given_up].sum()) if len(given_up) else 0.0
        ranks, ceiling = self.ranker.rank(batch, now_ns, self._policies), self.governor.ceiling
        effort = min(EFFORTS.index(header.effort), ceiling) if header.effort else ceiling
        self.losses.note_detected(header.signal, frames, effort, listened, now_ns)
        gaps = [msgspec.structs.replace(gap, mission=self._missions.current) for gap in header.gaps]
        if len(given_up):
            headers = frames.take(given_up)
            self.losses.lose(gaps, headers, given_up_chance)
            if self.on_untried:
                reasons = dict.fromkeys(gap.policy for gap in gaps if gap.kind == "frames")
                self.on_untried(headers, f"dropped: {' or '.join(reasons)}")
            self.ranker.note_evicted(replace(batch, frames=headers))
            self._note_untried(headers, np.arange(len(headers)))
            kept = frames["flags"] & GIVEN_UP == 0
            batch, ranks = batch.select(kept), ranks[kept]
        else:
            self.losses.lose(gaps)
        unthinned = header.is_sample or (effort == ceiling and not self._throttled_classes())
        if unthinned and self.losses.sampler.request:
            ranks[self.losses.sampler.mark_probes(batch.frames)] = slots.PROBE_RANK
        if self._journal:
            self._journal.count_received(batch.frames, gaps, listened)
        return batch, ranks

    def learn_names(self, names: Sequence[str]) -> None:
        """Learn targets' names, so that their frames and messages are tallied under the names."""
        if names and self._journal and self._journal.targets:
            self.ranker.note_heard(np.array(self._journal.targets.learn(names)), NEVER)

    def _queue_for(self, header: Header) -> FrameQueue:
        """Return a queue for the batch's signal, or refuse a batch whose signal cannot follow."""
        if self.queue is None or header.signal != self.queue.signal:
            # The spill joins the batches of one DSP process, so they must all have one signal.
            if self.queue is not None and header.dsp_id == self._dsp_id:
                raise BadBatchError("its signal differs from that of its sender's earlier batches")
            if self.depth:
                raise BadBatchError("its signal differs from that of the frames in the queue")
            self.queue = FrameQueue(header.signal, self.rules, self.classes)
            self._fit_capacity(self.queue)
        return self.queue

    def _fit_capacity(self, queue: FrameQueue, left_s: float = math.inf) -> None:
        """Limit the queue to the frames that can be served within the age limit and `left_s`."""
        rate, least = self.frames_per_s, self._least_frames(self._lowest_effort)
        queue.set_capacity(int(min(max(rate * self._max_age_s * AGE_SHARE, least), rate * left_s)))

    def _spills_everything(self, now_ns: int) -> bool:
        """Return whether every frame that is evicted would go to disk."""
        spill, rules = self.spill, self.spill.rules
        return (
            all(policy is Policy.SPILL for policy in self._policies)
            and not spill.paused(now_ns)
            and spill.nbytes < SPILL_NEARLY_FULL * rules.max_bytes
            and spill.write_budget.written < SPILL_NEARLY_FULL * rules.max_bytes_per_day
        )

    def _govern(self, queue: FrameQueue, now_ns: int) -> None:
        """Update the age limit, the governor and the backpressure from the queue's state."""
        rules, fill, spills = self.rules, queue.fill, self._spills_everything(now_ns)
        self._max_age_s = min(rules.max_age_s, SPILL_AGE_S) if spills else rules.max_age_s
        state = QueueState(
            fill=fill,
            oldest_age_s=queue.oldest_age_ns(now_ns) * 1e-9,
            max_age_s=self._max_age_s,
            rate_capped=self.service_rate.is_capped,
            spills_everything=spills,
            has_spilled_frames=self.spill.frames > 0,
            urgent=bool(self._throttled_classes()) or self.stop_deadline_ns < math.inf,
        )
        self.governor.update(state, now_ns)
        if fill < rules.high_water or not self.governor.holds_batches:
            self.pressure.update(fill, rules.low_water, rules.high_water, now_ns)

    def tick(self, now_ns: int) -> None:
        """Apply the limits that depend on time: the age limit, the capacity and a stop's deadline.

        Before a stop the capacity shrinks, so that the policy chooses which frames are served.
        """
        self.losses.tick(now_ns)
        if (queue := self.queue) is None:
            return
        self.service_rate.longest_job_s = JOB_AGE_SHARE * self._max_age_s
        self._fit_capacity(queue)
        sooner_ns = round((self.rules.max_age_s - self._max_age_s) * 1e9)
        self._spill_or_drop(queue.trim(now_ns + sooner_ns), now_ns)
        if self.stop_deadline_ns < math.inf:
            self._fit_capacity(queue, DRAIN_SHARE * (self.stop_deadline_ns - now_ns) * 1e-9)
            self._spill_or_drop(queue.trim(now_ns), now_ns, Reason.SHUTDOWN)
        self._govern(queue, now_ns)
        if (sampler := self.losses.sampler).stays_active(now_ns):
            job_frames = self.service_rate.job_frames(self.governor.ceiling)
            sampler.tick(self.governor.shed_share, queue.capacity, job_frames, now_ns)

    def change_rules(self, rules: QueueRules, now_ns: int) -> None:
        """Apply new rules to the waiting frames, which keep their ages and ranks."""
        self.rules, self._policies = rules, self.classes.policies(rules.policy)
        self._max_age_s = rules.max_age_s
        if self.queue is not None:
            self._spill_or_drop(self.queue.change_rules(rules, self.classes), now_ns)
            self._fit_capacity(self.queue)

    def expire_spill(self, running_ns: int) -> None:
        """Drop the spill's segments that are too old, except while a late job is using one."""
        if self.job is None or self.job.kind is not JobKind.LATE:
            for number in self.spill.expired(running_ns):
                self.drop_segment(number, Reason.SPILL_EXPIRED)

    def drop_segment(self, number: int, reason: Reason) -> None:
        """Drop the frames of one of the spill's segments that have not been decoded."""
        headers = self.spill.assigned_headers(number)
        self.losses.lose(self.spill.remove(number, reason), headers)
        if self._journal and self._journal.targets and len(headers):
            self._journal.tally_dropped(self.ranker.identify(headers, np.arange(len(headers))))

    def _throttled_classes(self) -> tuple[FrameClass, ...]:
        if not self.pressure.on:
            return ()
        throttled = (c for c in FrameClass if self._policies[c] is Policy.THROTTLE)
        return tuple(c for c in throttled if c not in UNTHROTTLED_CLASSES)

    def allowance(self) -> Allowance | None:
        """Return the frame rate to which the DSP stage should throttle, or None for no limit."""
        if not (classes := self._throttled_classes()) or self.queue is None:
            return None
        aimed_fill = (self.rules.low_water + self.rules.high_water) / 2
        room_frames = (aimed_fill - self.queue.fill) * self.queue.capacity
        settle_s = max(THROTTLE_SETTLE_S, MIN_WINDOW_FRAMES / self.frames_per_s)
        rate = self.frames_per_s + room_frames / settle_s
        watched = tuple(self.ranker.watched.tolist())
        return Allowance(max(rate, 0.0), classes, watched, self.ranker.seeks_callsigns)

    def _spill_or_drop(
        self, removed: list[Removed], now_ns: int, reason: Reason | None = None
    ) -> None:
        """Spill or drop frames that have left the queue, as each class's policy says.

        An evicted frame is dropped for `reason` if that is given, and otherwise for its policy.
        """
        for batch, causes in removed:
            self.ranker.note_evicted(batch)
            frames, dropped = batch.frames, ~self._offer_to_spill(batch, now_ns)
            groups, gaps = slots.CLASSES * causes + frames["frame_class"], []
            for group in np.flatnonzero(np.bincount(groups[dropped])):
                cause, frame_class = divmod(int(group), slots.CLASSES)
                why = REASON_BY_CAUSE.get(cause) or reason or Reason.of(self._policies[frame_class])
                members = frames.compress(dropped & (groups == group))
                gaps += gaps_for_frames(members, why, self._dsp_id, self._missions)
                if self.on_untried:
                    self.on_untried(members, f"dropped: {why}")
            if self.on_untried and not dropped.all():
                self.on_untried(frames.compress(~dropped), "spilled")
            self.losses.lose(gaps, frames.compress(dropped))
            if self._journal:
                self._journal.count_left_memory(frames)
            self._note_untried(frames, np.flatnonzero(dropped))

    def _offer_to_spill(self, batch: Batch, now_ns: int) -> Array:
        """Offer the spill the frames whose policy is `spill`. Return a mask of those it took."""
        if Policy.SPILL in self._policies:
            by_class = np.array([policy is Policy.SPILL for policy in self._policies])
            offered: Array = by_class[batch.frames["frame_class"]]
            if offered.any() and self.spill.offer(batch.select(offered), self._dsp_id, now_ns):
                return offered
        return np.zeros(len(batch), bool)

    def _note_untried(self, frames: Array, dropped: Array) -> None:
        """Keep the clean frames' headers for the decoder, and tally the dropped frames by target.

        `dropped` holds indices into `frames`.
        """
        self._overheard.append(frames.compress(frames["flags"] & CLEAN != 0))
        identified = self.ranker.identify(frames, dropped)
        if self._journal and self._journal.targets and len(identified):
            self._journal.tally_dropped(identified)
            if not are_assigned(identified):  # `Losses` has tallied the messages of such frames.
                self._journal.tally_lost(identified, self.losses.expected_messages(identified))

    def next_job(self, now_ns: int) -> Job | None:
        """Start a job of live frames, or else of spilled frames, if the decoder may take one."""
        if self.job:
            return None
        governor = self.governor
        effort = governor.next_effort() if self.depth else governor.ceiling
        least = self._least_frames(effort)
        if (allowed := self.service_rate.allowed_frames(effort, now_ns, least)) <= 0:
            return None
        if self.queue is not None and self.depth:
            kind = JobKind.LIVE
            if self.pressure.on:
                share = math.ceil(JOB_QUEUE_SHARE * self.rules.max_frames)
                allowed = min(allowed, max(share, least))
            batch = self.queue.take(allowed)
            governor.note_job(effort, len(batch), self.queue.fill)
        elif (late := self.spill.peek(allowed)) is not None:
            kind, batch = JobKind.LATE, late
        else:
            return None
        self.service_rate.spend_tokens(len(batch))
        probes = np.flatnonzero(batch.frames["flags"] & PROBE)
        overheard = concatenate_frames(self._overheard)
        self._overheard.clear()
        self.job = Job(kind, batch, now_ns, effort, governor.ceiling, probes, overheard)
        return self.job

    def finish_job(
        self,
        message_frames: Array,
        targets: Array,
        now_ns: int,
        comparison: Comparison | None = None,
        hidden: Array | None = None,
        busy_ns: int | None = None,
    ) -> None:
        """Account for the job that the decoder has finished.

        For each message, `message_frames` holds the index of its frame, `targets` its target, and
        `hidden` the number of other messages that would be lost without it. `busy_ns` replaces the
        job's elapsed time where a rest after the job adds to its cost.
        """
        job, self.job = self.job, None
        assert job
        frames, totals, live = job.batch.frames, self.ledger.totals, job.kind is JobKind.LIVE
        busy_ns = busy_ns or now_ns - job.started_ns
        self.service_rate.note_served(job.effort, len(frames), busy_ns, now_ns)
        self.losses.note_tried(job, message_frames, comparison, hidden, now_ns)
        probing_s = busy_ns * 1e-9 * comparison.time_share if comparison else 0.0
        self.losses.sampler.note_job(len(frames), probing_s, now_ns)
        totals.probes += len(job.probes)
        self.ledger.count_tried(frames, message_frames, targets)
        self._tally_identifiable(frames, message_frames, targets)
        if live:
            if self._journal:
                self._journal.count_left_memory(frames)
            self.ranker.note_tried(frames, message_frames, targets)
        else:
            totals.late_messages += len(message_frames)
            self.spill.advance(len(frames))
        if (anonymous := frames["flags"][message_frames] & ANONYMOUS != 0).any():
            targets = targets[~anonymous]
        self.ranker.note_heard(targets, now_ns if live else NEVER)

    def _tally_identifiable(self, frames: Array, message_frames: Array, targets: Array) -> None:
        """Tally the messages that the node would have noticed under any overload.

        From their share, central tells whether a hole in an overload is the target's own silence.
        """
        if self._journal and self._journal.targets and len(targets):
            always_detected = frames["flags"][message_frames] >> LEAST_EFFORT_SHIFT == 0
            named = message_frames[always_detected & (frames["target"][message_frames] == targets)]
            self._journal.tally_identifiable(self.ranker.identify(frames, named.astype(np.intp)))

    def shut_down(self, now_ns: int) -> None:
        """Spill or drop all the frames in memory, including those of an unfinished job."""
        left = [] if self.queue is None else [self.queue.take(self.depth)]
        if self.job and self.job.kind is JobKind.LIVE:
            left = [join([self.job.batch, *left])]  # The spill takes a single batch of any size.
        self.job = None
        removed = [Removed(batch, np.full(len(batch), slots.EVICTED, np.uint8)) for batch in left]
        self._spill_or_drop(removed, now_ns, Reason.SHUTDOWN)
        self.losses.book_shed_work()
