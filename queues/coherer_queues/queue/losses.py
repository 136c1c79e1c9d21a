"""Put an estimate of messages on each loss, and enter it in the ledger."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from coherer_queues.buckets import Span, floor
from coherer_queues.frames.header import FRAME, FrameClass
from coherer_queues.frames.signal import Signal
from coherer_queues.kernels import Array
from coherer_queues.ledger.gaps import Gap
from coherer_queues.ledger.journal import Missions
from coherer_queues.ledger.loss_model import Estimate, LossModel
from coherer_queues.ledger.reasons import EFFORT, OVERRUN
from coherer_queues.ledger.totals import Ledger
from coherer_queues.queue.jobs import Comparison, Job
from coherer_queues.queue.sampling import Sampler

BOOKING_NS = 100_000_000  # between entries for shed work. One for each job would cost too much.
NO_FRAMES = np.zeros(0, FRAME)


class _Shortfall:
    """Work that one stage has shed in one bucket and mission, and that is not yet booked."""

    def __init__(self, gap: Gap, exposure: Array, now_ns: int) -> None:
        self.gap, self.exposure, self.since_ns = gap, exposure, now_ns


class Losses:
    """With `forgoes`, shed work is counted as forgone and not as lost."""

    def __init__(self, ledger: Ledger, missions: Missions, ceiling: int) -> None:
        self._ledger, self._missions = ledger, missions
        self.sampler, self.forgoes = Sampler(), False
        self._model = LossModel(ceiling, False, 1.0)
        self._kind = False, 1.0  # of the model's frames
        self._shortfalls: dict[str, _Shortfall] = {}  # by the model's method that prices it
        self._now_ns = 0

    def set_ceiling(self, ceiling: int, forgoes: bool) -> None:
        self.book_shed_work()
        self.forgoes = forgoes
        if ceiling != self._model.ceiling:
            self._model = LossModel(ceiling, *self._kind)

    def detected(
        self, signal: Signal, frames: Array, effort: int, listened: Sequence[Span], now_ns: int
    ) -> None:
        """For all of a batch's frames, which the DSP stage searched for at that effort."""
        self._now_ns, kind = now_ns, (LossModel.is_by_channel(frames), signal.rate_hz)
        if len(frames) and kind != self._kind:
            self.book_shed_work()
            self._kind, self._model = kind, LossModel(self._model.ceiling, *kind)
        missed = self._model.detected(frames, effort, sum(span.seconds for span in listened))
        if effort < self._model.ceiling and len(frames):
            self._fall_short("undetected", frames, missed)

    def tried(
        self,
        job: Job,
        gave: Array,
        comparison: Comparison | None,
        hidden: Array | None,
        now_ns: int,
    ) -> None:
        self._now_ns, model, frames = now_ns, self._model, job.batch.frames
        if job.ceiling != model.ceiling:
            return
        strata, messages = model.strata(frames), np.bincount(gave, minlength=len(frames))
        held = messages if hidden is None else np.bincount(gave, 1.0 + hidden, len(frames))
        if job.effort == job.ceiling:
            model.tried_at_ceiling(strata, held, now_ns)
            return
        rest = np.ones(len(frames), bool)
        if comparison:
            sample, most = strata.of(job.sampled), messages[job.sampled]
            fewer = np.bincount(comparison.gave, minlength=len(frames))[job.sampled]
            model.tried_at_ceiling(sample, held[job.sampled], now_ns)
            model.tried_at_both(sample, job.effort, fewer, most)
            rest[job.sampled] = False
        if rest.any():
            exposure = model.tried_below(strata.of(rest), job.effort, held[rest], now_ns)
            self._fall_short("undecoded", frames, exposure)

    def _fall_short(self, how: str, frames: Array, exposure: Array) -> None:
        """It goes to the bucket and the mission of the last of the frames."""
        self.sampler.note_loss(self._now_ns, dropped=False)
        to_ns, mission = int(frames["captured_ns"][-1]), self._missions[int(frames["mission"][-1])]
        if waiting := self._shortfalls.get(how):
            if (floor(to_ns), mission) == (floor(waiting.gap.to_ns), waiting.gap.mission):
                waiting.gap.to_ns = max(to_ns, waiting.gap.to_ns)
                waiting.exposure = waiting.exposure + exposure
                return
            self._book(how)
        gap = Gap(
            count=0, from_ns=min(max(int(frames["captured_ns"][0]), floor(to_ns)), to_ns),
            to_ns=to_ns, policy=EFFORT, frame_class=FrameClass.OTHER.label, mission=mission,
        )  # fmt: skip
        self._shortfalls[how] = _Shortfall(gap, exposure, self._now_ns)

    def _book(self, how: str) -> None:
        shortfall = self._shortfalls.pop(how)
        estimate = getattr(self._model, how)(shortfall.exposure, self._now_ns)
        if self.forgoes:
            self._ledger.forgo(shortfall.gap, estimate.messages)
        elif estimate.variance:
            self._ledger.lose([_priced(shortfall.gap, estimate)])

    def tick(self, now_ns: int) -> None:
        self._now_ns = now_ns
        for how in [h for h, s in self._shortfalls.items() if now_ns - s.since_ns >= BOOKING_NS]:
            self._book(how)

    def book_shed_work(self) -> None:
        for how in list(self._shortfalls):
            self._book(how)

    def worth(self, frames: Array) -> Array:
        return self._model.worth(frames, self._now_ns)

    def lose(self, gaps: Sequence[Gap], frames: Array = NO_FRAMES, known: float = 0.0) -> None:
        """A gap of frames comes with the sum of their chances as its estimate.

        `frames` has the headers of any of those frames that are at hand, whose part of that sum is
        `known`.
        """
        chances = sum(gap.estimated_messages_lost for gap in gaps)
        whole = (
            self._model.dropped(frames, known, chances, self._now_ns) if chances else Estimate(0, 0)
        )
        priced = []
        for gap in gaps:
            if gap.kind == "frames":
                priced.append(_priced(gap, whole, gap.estimated_messages_lost / (chances or 1)))
            elif gap.policy == OVERRUN:
                priced.append(_priced(gap, self._model.overrun(gap, self._now_ns)))
            else:
                priced.append(gap)
        if any(gap.kind == "frames" for gap in gaps):
            self.sampler.note_loss(self._now_ns, dropped=True)
        self._ledger.lose(priced)


def _priced(gap: Gap, estimate: Estimate, share: float = 1.0) -> Gap:
    return replace(
        gap,
        estimated_messages_lost=float(share * estimate.messages),
        loss_variance=float(share * estimate.variance),
    )
