"""The ledger: produced = decoded + rejected + dropped + unknown + pending.

Each term is counted where it happens, and none is the remainder of the others.
"""

from collections.abc import Iterable

import numpy as np

from coherer_core.frames.header import FrameClass
from coherer_core.kernels import Array
from coherer_core.records.gaps import Gap, merge_into
from coherer_core.records.reasons import DOWN, RETUNE
from coherer_core.records.totals import Totals
from coherer_core.wire import BadBatchError, Header
from coherer_queues.ledger.journal import Journal

# The counts of this many DSP processes are kept, since a DSP stage on another machine may report
# the same dead process more than once.
MAX_DSP_PROCESSES = 100


class Ledger:
    """Counts every frame into `totals`, and opens a gap for each loss.

    With a `journal`, each count is also recorded under its capture time.
    """

    def __init__(
        self,
        totals: Totals | None = None,
        produced_by_dsp: dict[str, int] | None = None,
        journal: Journal | None = None,
        taken: tuple[str, int] = ("", 0),
    ) -> None:
        self.totals, self.journal = totals or Totals(), journal
        self.produced_by_dsp = (
            produced_by_dsp or {}
        )  # the frames accounted for, by the DSP process's id
        # The latest DSP process's id, with the number of its batches that are accounted for. The
        # second copy stays as it was when this process started.
        self.counted_batches = self.counted_batches_at_start = taken
        self._new_gaps: dict[tuple[object, ...], Gap] = {}

    def refuse_repeat(self, header: Header) -> None:
        """Raise BadBatchError if the batch, or any of its frames, has already been counted."""
        if header.first_seq < self.produced_by_dsp.get(header.dsp_id, 0):
            raise BadBatchError("it repeats frames that have already been counted")
        # A batch may hold listening time and no frames, so its number is checked too.
        dsp_id, batches = self.counted_batches_at_start
        if header.dsp_id == dsp_id and header.number < batches:
            raise BadBatchError("it was already counted before the decoder restarted")

    def count_batch(self, header: Header) -> None:
        """Count a batch, and the frames that its header says were produced."""
        self.counted_batches = header.dsp_id, header.number + 1
        self._count_produced(header.dsp_id, header.first_seq, header.produced)

    def _count_produced(self, dsp_id: str, first_seq: int, produced: int) -> None:
        """Take a DSP process's own count. Uncounted frames before `first_seq` died in a crash."""
        counted = self.produced_by_dsp.get(dsp_id, 0)
        self.totals.unknown += first_seq - counted
        self.totals.produced += produced - counted
        if self.journal and first_seq > counted:
            self.journal.count_unknown(first_seq - counted)
        self.produced_by_dsp[dsp_id] = produced
        if len(self.produced_by_dsp) > MAX_DSP_PROCESSES:
            del self.produced_by_dsp[
                next(other for other in self.produced_by_dsp if other != dsp_id)
            ]

    def count_dead_dsp(self, dsp_id: str, produced: int) -> None:
        """Count a dead DSP process's undelivered frames as unknown. A repeat changes nothing."""
        produced = max(produced, self.produced_by_dsp.get(dsp_id, 0))
        self._count_produced(dsp_id, produced, produced)

    def recover(self, in_memory: int, spilled: int) -> None:
        """After a restart, count the frames left in memory as unknown, and on disk as pending."""
        self.totals.unknown += in_memory
        self.totals.pending = spilled

    def count_tried(self, frames: Array, message_frames: Array, targets: Array) -> None:
        """Count frames as decoded or rejected, given each message's frame index and target."""
        totals, decoded = self.totals, np.zeros(len(frames), bool)
        decoded[message_frames] = True
        for number, count in enumerate(np.bincount(frames["frame_class"][decoded]).tolist()):
            if count:
                _add_to(totals.decoded_by_class, FrameClass(number).label, count)
                totals.decoded += count
        totals.rejected += int(np.count_nonzero(~decoded))
        totals.messages += len(message_frames)
        if self.journal:
            self.journal.count_tried(frames, message_frames, targets)

    def count_losses(self, gaps: Iterable[Gap]) -> None:
        """Count the frames, blind time and estimated messages of gaps, and keep the gaps."""
        totals = self.totals
        for gap in gaps:
            totals.estimated_messages_lost += gap.estimated_messages_lost
            if gap.loss_variance is not None:
                totals.measured_loss += gap.estimated_messages_lost
                totals.loss_variance += gap.loss_variance
            totals.blind_seconds += gap.blind_seconds
            totals.retune_seconds += gap.blind_seconds * (gap.policy == RETUNE)
            totals.down_seconds += gap.blind_seconds * (gap.policy == DOWN)
            if gap.kind == "frames" and gap.count:
                of_class = totals.dropped_by_class.setdefault(gap.frame_class, {})
                _add_to(totals.dropped, gap.policy, gap.count)
                _add_to(of_class, gap.policy, gap.count)
            for piece in gap.pieces():
                merge_into(self._new_gaps, piece)
                if self.journal:
                    self.journal.count_gap(piece)

    def count_forgone(self, when: Gap, messages: float) -> None:
        """Count messages that the effort `auto` gave up, in the time and mission of `when`.

        They are not a loss, so no gap is opened.
        """
        self.totals.estimated_messages_forgone += messages
        if self.journal:
            self.journal.count_forgone(when, messages)

    def cut_gaps(self) -> list[Gap]:
        """Remove and return the gaps that were opened since the last call."""
        gaps, self._new_gaps = list(self._new_gaps.values()), {}
        return gaps


def _add_to(counts: dict[str, int], key: str, count: int) -> None:
    counts[key] = counts.get(key, 0) + count
