"""Translate the events at a simulated node into entries in its `Fates`."""

from coherer_core import wire
from coherer_core.buckets import Span
from coherer_core.frames.batch import Batch
from coherer_core.frames.header import GIVEN_UP
from coherer_queues.queue.dispatcher import Dispatcher
from coherer_queues.queue.jobs import Job, JobKind
from tests.harness.fault_sim.downtime import Event, EventKind
from tests.harness.fault_sim.fates import BatchContents, Fates, Frame, LogEntry, LogPosition
from tests.harness.fault_sim.submitted import Submitted
from tests.harness.fault_sim.traffic import RecordedTraffic, numbers_of
from tests.harness.fleet_sim.node import Node
from tests.harness.fleet_sim.witness import Witness


def _in_memory(dispatcher: Dispatcher) -> tuple[int, ...]:
    """Return the frames in memory, from the queue's slots and the job, and not from a counter."""
    job, queue = dispatcher.job, dispatcher.queue
    held = numbers_of(job.batch.frames) if job and job.kind is JobKind.LIVE else []
    slot = -1 if queue is None else int(queue._lists.oldest)
    while queue is not None and slot >= 0:
        held += numbers_of(queue._slots["frame"][slot : slot + 1])
        slot = int(queue._slots["newer"][slot])
    return tuple(held)


class FateWitness(Witness):
    """Also checks the body of each frame that is tried, and the ledger at each checkpoint."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        assert isinstance(node.traffic, RecordedTraffic)
        self.traffic, self.fates = node.traffic, Fates()
        self.submitted = Submitted(node.database)
        self.findings: list[str] = []
        self._decoder_id = ""
        self._being_written = LogPosition()

    def _event(self, kind: EventKind) -> Event:
        node = self.node
        return Event(
            kind, node.central.now_ns, node.clock_error_ns, node.booted_ns, node.supervisor_id,
            node.launched_ns,
        )  # fmt: skip

    def _log(self, kind: EventKind) -> None:
        self.fates.log.append(LogEntry("event", event=self._event(kind)))

    def launched(self) -> None:
        self.fates.sync()

    def decoder_started(self) -> None:
        decoder = self.node.decoder
        assert decoder
        self._decoder_id = decoder.checkpointer.decoder_id
        self._log("start")
        on_disk = {int(path.stem) for path in self.node.folder.glob("spill/*.segment")}
        listed = decoder.dispatcher.spill.segments.keys()
        self.fates.find_spill(listed, listed - on_disk)

    def captured(self, batch: Batch, span: Span) -> None:
        node, counts = self.node, self.traffic.message_counts(batch.frames)
        frames = list(map(Frame, batch.frames["captured_ns"].tolist(), counts))
        state = "blind" if node.blind_cause else "listening"
        self.fates.produce(node.dsp_id, frames, (*span, state), node.clock_error_ns)

    def buffered(self, batches: int) -> None:
        self.fates.batches[self.node.dsp_id] += [BatchContents() for _ in range(batches)]

    def sent(self, data: bytes) -> None:
        header, batch = wire.decode(data)
        if not (contents := self.fates.batches[header.dsp_id][header.number]).first_sent_to:
            contents.first_sent_to = self._decoder_id
            contents.first_sent = numbers_of(batch.frames[batch.frames["flags"] & GIVEN_UP == 0])

    def taken(self, header: wire.Header) -> None:
        self.fates.take(header.dsp_id, header.number, self._decoder_id, self._event("batch"))

    def tried(self, job: Job) -> None:
        if not self.traffic.bodies_are_intact(job.batch):
            self.findings.append(f"a frame of a {job.kind.value} job has another body")
        self.fates.try_frames(numbers := numbers_of(job.batch.frames))
        self.submitted.note_decoded({n: self.fates.frames[n].messages for n in numbers})

    def committing(self, stopped: bool) -> None:
        decoder = self.node.decoder
        assert decoder
        self._log("last commit" if stopped else "commit")
        in_memory = _in_memory(decoder.dispatcher)
        self._being_written = LogPosition(len(self.fates.log), in_memory, stopped)
        if not (totals := decoder.dispatcher.totals()).balances:
            self.findings.append(f"the ledger does not balance: {totals}")

    def checkpoint_written(self, synced: bool) -> None:
        self.fates.checkpoint_written(self._being_written, synced)
        if synced:
            self.submitted.note_commit()

    def writing_segment(self, number: int, batch: Batch) -> None:
        self.fates.segments[number] = numbers_of(batch.frames)

    def reading_segment(self, number: int) -> None:
        self.fates.open_segment(number)

    def stopping(self) -> None:
        self._log("stop")

    def decoder_ended(self) -> None:
        self.fates.roll_back()
        self.submitted.note_crash()

    def interim_lost(self) -> None:
        self.fates.lose_interim()

    def tally_lost(self, dsp_id: str) -> None:
        self.fates.lose_tally(dsp_id)
