"""Put an estimate of messages on each loss, and enter it in the ledger."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from coherer_core.buckets import Span, floor
from coherer_core.frames.header import FRAME, FrameClass
from coherer_core.frames.signal import Signal
from coherer_core.kernels import Array
from coherer_core.records.gaps import Gap
from coherer_core.records.reasons import EFFORT, OVERRUN
from coherer_queues.ledger.journal import Missions
from coherer_queues.ledger.ledger import Ledger
from coherer_queues.ledger.loss_model import Estimate, LossModel
from coherer_queues.queue.jobs import Comparison, Job
from coherer_queues.queue.sampling import Sampler

BOOKING_NS = 250_000_000  # between entries for shed work. One for each job would cost too much.
# While nothing is lost, this many batches wait for the model, which costs by the call.
UNSTUDIED_BATCHES = 32
MOST_MESSAGES = 1e12  # of one estimate, so that no sum of absurd batches overflows the ledger
NO_FRAMES = np.zeros(0, FRAME)

Pricing = Callable[[LossModel, Array, int], Estimate]  # of an exposure, at a time


@dataclass
class _Shortfall:
    """Work that one stage has shed in one bucket and mission, and that is not yet booked."""

    gap: Gap
    exposure: Array
    since_ns: int


class Losses:
    """With `forgoes`, shed work is counted as forgone and not as lost."""

    def __init__(self, ledger: Ledger, missions: Missions, ceiling: int, forgoes: bool) -> None:
        self._ledger, self._missions, self._forgoes = ledger, missions, forgoes
        self.sampler = Sampler()
        self._kind = False, 1.0  # whether frames are stretches of channels, and their sample rate
        self._model = LossModel(ceiling, *self._kind)
        self._shortfalls: dict[Pricing, _Shortfall] = {}
        # At the ceiling: frames with the seconds of listening, and frames with their messages.
        self._detected: list[tuple[Array, float]] = []
        self._tried: list[tuple[Array, Array]] = []
        self._now_ns = 0

    def _studied(self) -> LossModel:
        """The model, once it has seen all that waits for it."""
        model = self._model
        if self._detected:
            frames, seconds = zip(*self._detected, strict=True)
            model.detected(_joined(frames), model.ceiling, sum(seconds))
        if self._tried:
            frames, messages = zip(*self._tried, strict=True)
            strata = model.strata(_joined(frames))
            model.tried_at_ceiling(strata, np.concatenate(messages), self._now_ns)
        self._detected, self._tried = [], []
        return model

    def _start_anew(self, ceiling: int, kind: tuple[bool, float]) -> None:
        self.book_shed_work()
        self._kind, self._model = kind, LossModel(ceiling, *kind)
        self._detected, self._tried = [], []

    def set_ceiling(self, ceiling: int, forgoes: bool) -> None:
        self.book_shed_work()
        self._forgoes = forgoes
        if ceiling != self._model.ceiling:
            self._start_anew(ceiling, self._kind)

    def detected(
        self, signal: Signal, frames: Array, effort: int, listened: Sequence[Span], now_ns: int
    ) -> None:
        """For all of a batch's frames, which the DSP stage searched for at that effort."""
        self._now_ns, kind = now_ns, (LossModel.is_by_channel(frames), signal.rate_hz)
        if len(frames) and kind != self._kind:
            self._start_anew(self._model.ceiling, kind)
        listened_s = sum(span.seconds for span in listened)
        if effort == self._model.ceiling:
            self._detected.append((frames, listened_s))
            if len(self._detected) >= UNSTUDIED_BATCHES:
                self._studied()
            return
        missed = self._studied().detected(frames, effort, listened_s)
        if len(frames):
            self._fall_short(LossModel.undetected, frames, missed)

    def tried(
        self, job: Job, gave: Array, comparison: Comparison | None, hidden: Array | None,
        now_ns: int,
    ) -> None:  # fmt: skip
        self._now_ns, frames = now_ns, job.batch.frames
        if job.ceiling != self._model.ceiling:
            return
        held = np.bincount(gave, None if hidden is None else 1.0 + hidden, len(frames))
        if job.effort == job.ceiling:
            self._tried.append((frames, held))
            if len(self._tried) >= UNSTUDIED_BATCHES:
                self._studied()
            return
        model, rest = self._studied(), np.ones(len(frames), bool)
        strata = model.strata(frames)
        if comparison:
            sample = strata.of(job.sampled)
            fewer, most = (
                np.bincount(each, minlength=len(frames))[job.sampled]
                for each in (comparison.gave, gave)
            )
            model.tried_at_ceiling(sample, held[job.sampled], now_ns)
            model.tried_at_both(sample, job.effort, fewer, most)
            rest[job.sampled] = False
        if rest.any():
            exposure = model.tried_below(strata.of(rest), job.effort, held[rest], now_ns)
            self._fall_short(LossModel.undecoded, frames, exposure)

    def _fall_short(self, pricing: Pricing, frames: Array, exposure: Array) -> None:
        """It goes to the bucket and the mission of the last of the frames."""
        self.sampler.note_loss(self._now_ns, dropped=False)
        to_ns, mission = int(frames["captured_ns"][-1]), self._missions[int(frames["mission"][-1])]
        if waiting := self._shortfalls.get(pricing):
            if (floor(to_ns), mission) == (floor(waiting.gap.to_ns), waiting.gap.mission):
                waiting.gap.to_ns = max(to_ns, waiting.gap.to_ns)
                waiting.exposure = waiting.exposure + exposure
                return
            self._book(pricing)
        gap = Gap(
            count=0, from_ns=min(max(int(frames["captured_ns"][0]), floor(to_ns)), to_ns),
            to_ns=to_ns, policy=EFFORT, frame_class=FrameClass.OTHER.label, mission=mission,
        )  # fmt: skip
        self._shortfalls[pricing] = _Shortfall(gap, exposure, self._now_ns)

    def _book(self, pricing: Pricing) -> None:
        shortfall = self._shortfalls.pop(pricing)
        estimate = pricing(self._studied(), shortfall.exposure, self._now_ns)
        if self._forgoes:
            self._ledger.forgo(shortfall.gap, estimate.messages)
        elif estimate.variance:
            self._ledger.lose([_priced(shortfall.gap, estimate)])

    def tick(self, now_ns: int) -> None:
        self._now_ns = now_ns
        for pricing, shortfall in list(self._shortfalls.items()):
            if now_ns - shortfall.since_ns >= BOOKING_NS:
                self._book(pricing)

    def book_shed_work(self) -> None:
        for pricing in list(self._shortfalls):
            self._book(pricing)

    def worth(self, frames: Array) -> Array:
        """The messages that each frame is expected to hold."""
        return self._studied().worth(frames, self._now_ns)

    def lose(self, gaps: Sequence[Gap], frames: Array = NO_FRAMES, known: float = 0.0) -> None:
        """A gap of frames comes with the sum of their chances as its estimate.

        `frames` has the headers of any of those frames that are at hand, whose part of that sum is
        `known`.
        """
        if not gaps:
            return
        model, whole, priced = self._studied(), Estimate(0, 0), []
        if chances := sum(gap.estimated_messages_lost for gap in gaps):
            whole = model.dropped(frames, known, chances, self._now_ns)
        for gap in gaps:
            if gap.kind == "frames":
                self.sampler.note_loss(self._now_ns, dropped=True)
                priced.append(_priced(gap, whole, gap.estimated_messages_lost / (chances or 1)))
            elif gap.policy == OVERRUN:
                priced.append(_priced(gap, model.overrun(gap, self._now_ns)))
            else:
                priced.append(gap)
        self._ledger.lose(priced)


def _joined(parts: Sequence[Array]) -> Array:
    """As bytes, since NumPy joins records field by field."""
    return np.concatenate([part.view(np.uint8) for part in parts]).view(FRAME)


def _priced(gap: Gap, estimate: Estimate, share: float = 1.0) -> Gap:
    return replace(
        gap,
        estimated_messages_lost=min(float(share * estimate.messages), MOST_MESSAGES),
        loss_variance=min(float(share * estimate.variance), MOST_MESSAGES),
    )
