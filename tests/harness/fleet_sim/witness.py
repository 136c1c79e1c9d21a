"""The interface through which a simulation records what really happens at a node."""

from __future__ import annotations

from typing import TYPE_CHECKING

from coherer_core.buckets import Span
from coherer_core.frames.batch import Batch
from coherer_core.wire import Header
from coherer_queues.queue.jobs import Job

if TYPE_CHECKING:
    from tests.harness.fleet_sim.node import Node


class Witness:
    """Is told of each event at one simulated node. A subclass overrides the events it needs."""

    def __init__(self, node: Node) -> None:
        self.node = node

    def launched(self) -> None:
        """The supervisor has started, and has synced the ledger."""

    def decoder_started(self) -> None:
        """A decoder stage has loaded the state folder."""

    def captured(self, batch: Batch, span: Span) -> None:
        """The DSP stage has detected these frames in the span, or was blind for the span."""

    def buffered(self, batches: int) -> None:
        """The DSP stage has made this many new batches for the link."""

    def sent(self, data: bytes) -> None:
        """The DSP stage has sent an encoded batch, which the link may yet lose."""

    def taken(self, header: Header) -> None:
        """The ledger has counted a batch."""

    def tried(self, job: Job) -> None:
        """The decoder has tried a job's frames, and has written their messages."""

    def committing(self, stopped: bool) -> None:
        """The decoder stage has started a checkpoint."""

    def checkpoint_written(self, synced: bool) -> None:
        """The checkpoint that was started last is on the disk."""

    def writing_segment(self, number: int, batch: Batch) -> None:
        """The disk is about to write a segment of the spill."""

    def reading_segment(self, number: int) -> None:
        """The disk is about to read a segment of the spill."""

    def stopping(self) -> None:
        """The decoder stage has accounted for all time up to a deliberate stop."""

    def decoder_ended(self) -> None:
        """The decoder stage's process has ended, with or without a last commit."""

    def interim_lost(self) -> None:
        """The interim checkpoint has been destroyed."""

    def tally_lost(self, dsp_id: str) -> None:
        """A power cut has erased a DSP stage's count of its frames."""
