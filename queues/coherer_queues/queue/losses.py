"""Estimate the messages that each loss cost, and enter the loss in the ledger."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from coherer_core.buckets import Span, floor
from coherer_core.frames.header import FRAME, FrameClass, are_assigned
from coherer_core.frames.signal import Signal
from coherer_core.kernels import Array
from coherer_core.records.gaps import Gap
from coherer_core.records.reasons import EFFORT, OVERRUN
from coherer_queues.ledger.journal import Missions
from coherer_queues.ledger.ledger import Ledger
from coherer_queues.ledger.loss_model import CHANNELS, Estimate, LossModel
from coherer_queues.queue.jobs import Comparison, Job
from coherer_queues.queue.probes import ProbeSampler

# Shed work is booked at this interval, since an entry for each job would cost too much CPU.
BOOKING_INTERVAL_NS = 250_000_000
# While nothing is lost, the model learns from this many batches at once, since its cost is mostly
# per call. More batches hold more memory.
MAX_UNLEARNT_BATCHES = 32
MAX_ESTIMATE = 1e12  # This cap keeps any sum of absurd batches within the ledger's range.
NO_FRAMES = np.zeros(0, FRAME)

# A method of the model that turns an exposure into messages lost, given the time.
Estimator = Callable[[LossModel, Array, int], Estimate]


@dataclass
class _ShedWork:
    """Work that one stage has shed in one bucket and mission, and that is not yet booked."""

    gap: Gap
    exposure: Array
    since_ns: int
    # For ASSIGNED frames: the messages that each target is expected to have lost.
    by_target: dict[int, float] = field(default_factory=lambda: defaultdict(float))


class Losses:
    """Feeds the loss model with evidence, and books each loss with the model's estimate.

    With `forgoes`, shed work is counted as forgone and not as lost. If the frames are ASSIGNED,
    their channels tell whose messages were lost, so each loss is also tallied by target.
    """

    def __init__(self, ledger: Ledger, missions: Missions, ceiling: int, forgoes: bool) -> None:
        self._ledger, self._missions, self._forgoes = ledger, missions, forgoes
        self.sampler = ProbeSampler()
        self._model = LossModel(ceiling, by_channel=False, rate_hz=1.0)  # until frames arrive
        self._shed_work: dict[Estimator, _ShedWork] = {}
        # This evidence was gathered at the ceiling, and the model has not learnt from it yet.
        self._detected: list[tuple[Array, float]] = []  # frames, and the seconds of listening
        self._tried: list[tuple[Array, Array]] = []  # frames, and the messages of each
        self._now_ns = 0
        self._journal = ledger.journal if ledger.journal and ledger.journal.targets else None
        self._channel_targets = np.zeros(CHANNELS, np.uint32)  # of each channel's latest frame

    def _updated_model(self) -> LossModel:
        """Give the model all the evidence that is waiting, and return the model."""
        model = self._model
        if self._detected:
            frames, seconds = zip(*self._detected, strict=True)
            model.learn_detected(concatenate_frames(frames), model.ceiling, sum(seconds))
        if self._tried:
            frames, messages = zip(*self._tried, strict=True)
            strata = model.strata(concatenate_frames(frames))
            model.learn_at_ceiling(strata, np.concatenate(messages), self._now_ns)
        self._detected, self._tried = [], []
        return model

    def _replace_model(self, model: LossModel) -> None:
        self.book_shed_work()
        self._model, self._detected, self._tried = model, [], []

    def set_ceiling(self, ceiling: int, forgoes: bool) -> None:
        self.book_shed_work()
        self._forgoes = forgoes
        if ceiling != self._model.ceiling:
            self._replace_model(LossModel(ceiling, self._model.by_channel, self._model.rate_hz))

    def note_detected(
        self, signal: Signal, frames: Array, effort: int, listened: Sequence[Span], now_ns: int
    ) -> None:
        """Learn from all the frames of a batch, which the DSP stage searched for at `effort`."""
        self._now_ns, by_channel, model = now_ns, are_assigned(frames), self._model
        if len(frames) and (by_channel, signal.rate_hz) != (model.by_channel, model.rate_hz):
            self._replace_model(LossModel(model.ceiling, by_channel, signal.rate_hz))
        if by_channel:
            self._channel_targets[frames["channel"]] = frames["target"]
        listened_s = sum(span.seconds for span in listened)
        if effort == self._model.ceiling:
            self._detected.append((frames, listened_s))
            if len(self._detected) >= MAX_UNLEARNT_BATCHES:
                self._updated_model()
            return
        exposure = self._updated_model().learn_detected(frames, effort, listened_s)
        if len(frames):
            self._add_shed_work(LossModel.estimate_undetected, frames, exposure)

    def note_tried(
        self,
        job: Job,
        message_frames: Array,
        comparison: Comparison | None,
        hidden: Array | None,
        now_ns: int,
    ) -> None:
        """Learn from a finished job. The arguments are those of `Dispatcher.finish_job`."""
        self._now_ns, frames = now_ns, job.batch.frames
        if job.ceiling != self._model.ceiling:
            return
        messages = np.bincount(
            message_frames, None if hidden is None else 1.0 + hidden, len(frames)
        )
        if job.effort == job.ceiling:
            self._tried.append((frames, messages))
            if len(self._tried) >= MAX_UNLEARNT_BATCHES:
                self._updated_model()
            return
        model, below = self._updated_model(), np.ones(len(frames), bool)
        strata = model.strata(frames)
        if comparison:
            probes = strata.select(job.probes)
            at_effort, at_ceiling = (
                np.bincount(indices, minlength=len(frames))[job.probes]
                for indices in (comparison.message_frames, message_frames)
            )
            model.learn_at_ceiling(probes, messages[job.probes], now_ns)
            model.learn_gain(probes, job.effort, at_effort, at_ceiling)
            below[job.probes] = False
        if below.any():
            tried = strata.select(below), job.effort, messages[below]
            exposure = model.learn_below_ceiling(*tried, now_ns)
            work = self._add_shed_work(LossModel.estimate_undecoded, frames, exposure)
            if model.by_channel:
                _add_by_target(
                    work.by_target, frames["target"][below], model.expected_gains(*tried)
                )

    def _add_shed_work(self, estimator: Estimator, frames: Array, exposure: Array) -> _ShedWork:
        """Add an exposure to the unbooked work of the last frame's bucket, and return that work."""
        self.sampler.note_loss(self._now_ns, dropped=False)
        to_ns, mission = int(frames["captured_ns"][-1]), self._missions[int(frames["mission"][-1])]
        if waiting := self._shed_work.get(estimator):
            if (floor(to_ns), mission) == (floor(waiting.gap.to_ns), waiting.gap.mission):
                waiting.gap.to_ns = max(to_ns, waiting.gap.to_ns)
                waiting.exposure = waiting.exposure + exposure
                return waiting
            self._book(estimator)
        gap = Gap(
            count=0, from_ns=min(max(int(frames["captured_ns"][0]), floor(to_ns)), to_ns),
            to_ns=to_ns, policy=EFFORT, frame_class=FrameClass.OTHER.label, mission=mission,
        )  # fmt: skip
        self._shed_work[estimator] = _ShedWork(gap, exposure, self._now_ns)
        return self._shed_work[estimator]

    def _book(self, estimator: Estimator) -> None:
        work = self._shed_work.pop(estimator)
        estimate = estimator(self._updated_model(), work.exposure, self._now_ns)
        if self._forgoes:
            self._ledger.count_forgone(work.gap, estimate.messages)
        elif estimate.variance:
            self._ledger.count_losses([gap := _with_estimate(work.gap, estimate)])
            if self._journal:
                self._journal.share_loss(gap, work.by_target)

    def tick(self, now_ns: int) -> None:
        """Book the shed work that has waited for the booking interval."""
        self._now_ns = now_ns
        for estimator, work in list(self._shed_work.items()):
            if now_ns - work.since_ns >= BOOKING_INTERVAL_NS:
                self._book(estimator)

    def book_shed_work(self) -> None:
        """Book all shed work at once."""
        for estimator in list(self._shed_work):
            self._book(estimator)

    def expected_messages(self, frames: Array) -> Array:
        """Return the number of messages that each frame is expected to hold."""
        return self._updated_model().expected_messages(frames, self._now_ns)

    def lose(
        self, gaps: Sequence[Gap], frames: Array = NO_FRAMES, known_chance: float | None = None
    ) -> None:
        """Enter gaps in the ledger, each with the model's estimate of the messages lost.

        A gap of frames must arrive with the sum of its frames' chances in place of that estimate.
        `frames` holds the headers of all the lost frames, or of none. If it holds only some, then
        `known_chance` is their part of the gaps' sum.
        """
        if not gaps:
            return
        model, dropped, estimated = self._updated_model(), Estimate(0, 0), []
        if total_chance := sum(gap.estimated_messages_lost for gap in gaps):
            if known_chance is None:
                known_chance = total_chance if len(frames) else 0.0
            dropped = model.estimate_dropped(frames, known_chance, total_chance, self._now_ns)
            if self._journal and model.by_channel and len(frames):
                each = model.estimate_dropped_by_channel(frames, self._now_ns)
                self._journal.tally_lost(frames, np.minimum(each, MAX_ESTIMATE))
        for gap in gaps:
            if gap.kind == "frames":
                self.sampler.note_loss(self._now_ns, dropped=True)
                share = gap.estimated_messages_lost / (total_chance or 1)
                estimated.append(_with_estimate(gap, dropped, share))
            elif gap.policy == OVERRUN:
                estimated.append(_with_estimate(gap, model.estimate_overrun(gap, self._now_ns)))
                if model.by_channel and self._journal:
                    traffic: dict[int, float] = defaultdict(float)
                    _add_by_target(traffic, self._channel_targets, model.traffic_by_channel)
                    self._journal.share_loss(estimated[-1], traffic)
            else:
                estimated.append(gap)
        self._ledger.count_losses(estimated)


def concatenate_frames(parts: Sequence[Array]) -> Array:
    """Join arrays of frames as bytes, which is faster than NumPy's copy of one field at a time."""
    if not parts:
        return NO_FRAMES
    return np.concatenate([part.view(np.uint8) for part in parts]).view(FRAME)


def _add_by_target(sums: dict[int, float], targets: Array, amounts: Array) -> None:
    for index in np.flatnonzero(amounts > 0):
        sums[int(targets[index])] += float(amounts[index])


def _with_estimate(gap: Gap, estimate: Estimate, share: float = 1.0) -> Gap:
    return replace(
        gap,
        estimated_messages_lost=min(float(share * estimate.messages), MAX_ESTIMATE),
        loss_variance=min(float(share * estimate.variance), MAX_ESTIMATE),
    )
