"""The ledger: produced = decoded + rejected + dropped + unknown + pending.

Each term is counted where it happens, and none is the remainder of the others.
"""

from collections.abc import Iterable

from coherer_core.records.gaps import Gap, merge_into
from coherer_core.records.reasons import RETUNE
from coherer_core.records.totals import Totals, add_to
from coherer_queues.ledger.journal import Journal

REMEMBERED_RUNS = 100  # another machine may name a dead run more than once


class Ledger:
    """Counts into `totals`, and opens a gap for each loss. A `journal` says when each count was."""

    def __init__(
        self,
        totals: Totals | None = None,
        runs: dict[str, int] | None = None,
        journal: Journal | None = None,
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
