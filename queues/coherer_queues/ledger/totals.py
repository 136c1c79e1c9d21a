"""The ledger: produced = decoded + rejected + dropped + unknown + pending.

Each term is counted where it happens, and none is the remainder of the others.
"""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import msgspec

from coherer_queues.ledger.gaps import Amount, Count, Gap, Word, added, merge_into
from coherer_queues.ledger.interval import loss_interval
from coherer_queues.ledger.reasons import RETUNE

if TYPE_CHECKING:  # it loads Numba, which central does without
    from coherer_queues.ledger.journal import Journal

REMEMBERED_RUNS = 100  # another machine may name a dead run more than once


class Totals(msgspec.Struct, kw_only=True):
    """All that a node has counted, over every run."""

    produced: Count = 0
    decoded: Count = 0
    rejected: Count = 0
    dropped: dict[Word, Count] = {}  # by reason
    unknown: Count = 0
    pending: Count = 0
    messages: Count = 0
    estimated_messages_lost: Amount = 0.0
    measured_loss: Amount = 0.0  # the part of that estimate which has a variance
    loss_variance: Amount = 0.0
    estimated_messages_forgone: Amount = 0.0  # by the effort `auto`, against `max`
    blind_seconds: Amount = 0.0
    queue_peak_frames: Count = 0
    decoded_by_class: dict[Word, Count] = {}
    dropped_by_class: dict[Word, dict[Word, Count]] = {}  # then by reason
    probes: Count = 0
    late_messages: Count = 0
    refused_batches: Count = 0
    unwritten_messages: Count = 0  # decoded, but their output's reader was too slow
    retune_seconds: Amount = 0.0  # of the blind time, which changes of gain took
    down_seconds: Amount = 0.0  # likewise, which crashes took

    @property
    def balances(self) -> bool:
        settled = self.decoded + self.rejected + sum(self.dropped.values())
        return self.produced == settled + self.unknown + self.pending

    @property
    def loss_interval(self) -> tuple[int, int]:
        lost = self.estimated_messages_lost
        return loss_interval(lost, self.loss_variance, max(round(lost - self.measured_loss, 3), 0))

    def plus(self, other: "Totals") -> "Totals":
        """The sum with another stream's ledger."""
        total = _combined(self, other, added)
        total.queue_peak_frames = max(self.queue_peak_frames, other.queue_peak_frames)
        return total

    def since(self, earlier: "Totals") -> "Totals":
        """What it has gained. Its frames pending and its peak are still its own."""
        gain = _combined(self, earlier, lambda a, b: max(a - b, 0))
        gain.pending, gain.queue_peak_frames = self.pending, self.queue_peak_frames
        return gain

    def copy(self) -> "Totals":
        return msgspec.convert(msgspec.to_builtins(self), Totals)

    def summary(self) -> dict[str, Any]:
        """The object that `--summary` writes."""
        rest = msgspec.to_builtins(self)
        terms = ("produced", "decoded", "rejected", "dropped", "unknown", "pending")
        for name in ("estimated_messages_lost", "estimated_messages_forgone"):
            rest[name] = round(rest[name])
        rest["estimated_messages_lost_interval"] = list(self.loss_interval)
        del rest["measured_loss"], rest["loss_variance"]
        rest["blind_seconds"] = round(self.blind_seconds, 9)  # central adds in another order
        del rest["retune_seconds"], rest["down_seconds"]  # gap records give blind time by cause
        return {"frames": {term: rest.pop(term) for term in terms}, **rest}


def _combined(first: Totals, second: Totals, how: Callable[[Any, Any], Any]) -> Totals:
    def combine(a: Any, b: Any) -> Any:
        if not (isinstance(a, dict) or isinstance(b, dict)):
            return how(a, b)
        a, b = a or {}, b or {}
        return {key: combine(a.get(key, 0), b.get(key, 0)) for key in a | b}

    return Totals(**combine(msgspec.structs.asdict(first), msgspec.structs.asdict(second)))


def add_to(counts: dict[str, int], key: str, count: int) -> None:
    counts[key] = counts.get(key, 0) + count


class Ledger:
    """Counts into `totals`, and opens a gap for each loss. A `journal` says when each count was."""

    def __init__(
        self,
        totals: Totals | None = None,
        runs: dict[str, int] | None = None,
        journal: "Journal | None" = None,
        taken: tuple[str, int] = ("", 0),
    ) -> None:
        self.totals, self.journal = totals or Totals(), journal
        self.runs = runs or {}  # for each run that is not settled: the frames accounted for
        # A run and how many of its batches are accounted for: now, and by earlier starts.
        self.taken = self.taken_before = taken
        self._fresh: dict[tuple[object, ...], Gap] = {}

    def produce(self, run: str, first_seq: int, produced: int) -> None:
        """Note the DSP stage's own count. What lies before `first_seq` went to a dead process."""
        seen = self.runs.get(run, 0)
        self.totals.unknown += first_seq - seen
        self.totals.produced += produced - seen
        if self.journal and first_seq > seen:
            self.journal.vanished(first_seq - seen)
        self.runs[run] = produced
        if len(self.runs) > REMEMBERED_RUNS:
            del self.runs[next(other for other in self.runs if other != run)]

    def settle(self, run: str, produced: int) -> None:
        """Close a run that died having produced so many frames. Doing so twice changes nothing."""
        produced = max(produced, self.runs.get(run, 0))
        self.produce(run, produced, produced)

    def recover(self, in_memory: int, spilled: int) -> None:
        """After a restart: the frames that the last commit had in memory, and those on disk."""
        self.totals.unknown += in_memory
        self.totals.pending = spilled

    def lose(self, gaps: Iterable[Gap]) -> None:
        totals = self.totals
        for gap in gaps:
            totals.estimated_messages_lost += gap.estimated_messages_lost
            if gap.loss_variance is not None:
                totals.measured_loss += gap.estimated_messages_lost
                totals.loss_variance += gap.loss_variance
            totals.blind_seconds += gap.blind_seconds
            totals.retune_seconds += gap.blind_seconds * (gap.policy == RETUNE)
            totals.down_seconds += gap.blind_seconds * (gap.policy == "down")
            if gap.kind == "frames" and gap.count:
                add_to(totals.dropped, gap.policy, gap.count)
                add_to(
                    totals.dropped_by_class.setdefault(gap.frame_class, {}), gap.policy, gap.count
                )
            for piece in gap.pieces():
                merge_into(self._fresh, piece)
                if self.journal:
                    self.journal.lost(piece)

    def forgo(self, when: Gap, messages: float) -> None:
        """Count what the effort `auto` gave up in that gap's time and mission. It opens no gap."""
        self.totals.estimated_messages_forgone += messages
        if self.journal:
            self.journal.forgone(when, messages)

    def cut_gaps(self) -> list[Gap]:
        """The gaps opened since the last cut."""
        gaps, self._fresh = list(self._fresh.values()), {}
        return gaps
