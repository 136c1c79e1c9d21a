"""The simulated node: the product's `Sender` and `DecoderLogic` on a simulated clock.

This class stands in only for the shell: processes, sockets, threads, the radio and the decoding
itself. Each method is one action, so a simulation can start or end a fault between any two.
"""

import itertools
import random
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Protocol
from unittest import mock

import msgspec

from coherer_core.buckets import Span
from coherer_core.frames.batch import Batch
from coherer_core.records.gaps import Gap
from coherer_core.uplink.exchange import Ack, Change, Command, Upload
from coherer_core.uplink.status import Radio
from coherer_node.config.plan import Plan
from coherer_node.link.intake import Intake
from coherer_node.outbox import to_database
from coherer_node.outbox.uploader import RefusedError, UndeliveredError, Uploader
from coherer_node.pipeline.decoder_logic import DecoderLogic, Hooks, Wait
from coherer_node.pipeline.decoding import live_dispatcher
from coherer_node.pipeline.dispatching import finish_job
from coherer_node.pipeline.worker import JobResult
from coherer_node.state import interim
from coherer_node.state.folder import Tally
from coherer_node.state.store import prepare_ledger
from coherer_node.system.clocks import Clocks
from coherer_queues.link.credit import Sender
from tests.harness.fleet_sim.clips import Clips
from tests.harness.fleet_sim.database import Database
from tests.harness.fleet_sim.disk import CheckpointerOnDisk, Disk
from tests.harness.fleet_sim.witness import Witness

DECODER_THREADS = 4  # and so the frames in a job, for a protocol whose frames are slow
LINK_FAULT_SHARE = 0.4  # of the link's messages that a fault of the link affects
REPEATED_UPLOAD_SHARE = 0.01  # of uploads that arrive twice, even with no fault
MAX_SHUTDOWN_WAITS = 1000  # The clock stands still during a stop, so this bounds it.
POSTS_PER_STEP = 3  # to a public database, which is so few that messages often wait
NOISE_DBFS = -30.0

_ids = (f"{number:09d}" for number in itertools.count())  # unique, and sorted by age


class Traffic(Protocol):
    """Stands in for a node's radio and its decoder."""

    step_ns: int  # the length of a block of samples
    longest_opening_steps: int  # that the radio takes to give its first samples

    def capture(self, node: "Node", span: Span, first_seq: int) -> Batch: ...

    def decode(self, batch: Batch) -> JobResult: ...


class World(Protocol):
    """The true time, and the server that takes a node's uploads."""

    now_ns: int

    def receive(self, name: str, upload: Upload[msgspec.Raw]) -> Ack: ...


def _fault_switch(name: str) -> property:
    def switch(node: "Node", on: bool) -> None:
        node.faults[name] = int(on)

    return property(lambda node: node.has_fault(name), switch)


class Node:
    """One machine. `faults` holds the names of the faults that are in force."""

    overloaded = _fault_switch("overload")
    cut_off = _fault_switch("uplink cut")

    def __init__(
        self, name: str, folder: Path, plan: Plan, traffic: Traffic, central: World,
        chance: random.Random, make_witness: Callable[["Node"], Witness] = Witness,
    ) -> None:  # fmt: skip
        self.name, self.folder, self.plan, self.traffic = name, folder, plan, traffic
        self.central, self.chance, self._make_witness = central, chance, make_witness
        self.faults = Counter[str]()
        self.mission = ""
        # Unless the node obeys central, its commanded settings are only those given to `command`.
        self.obeys_central = False
        self.clock_error_ns = 0
        self.booted_ns = self.launched_ns = central.now_ns
        self.supervisor_id = self.dsp_id = ""
        self.frames_produced = 0  # by all its DSP stages
        self.sender: Sender | None = None  # None while the DSP stage is down
        self.decoder: DecoderLogic | None = None  # None while the decoder stage is down
        self._opening_steps = 0
        self._grants: list[bytes] = []  # on their way to the DSP stage
        self.database = Database(self.has_fault, lambda: central.now_ns)
        self.clips = Clips(folder, plan) if plan.settings.clips.seconds else None
        self.witness = make_witness(self)

    def twin(self, folder: Path) -> "Node":
        """Return another machine with the same name and settings."""
        twin = Node(
            self.name, folder, self.plan, self.traffic, self.central, self.chance,
            self._make_witness,
        )  # fmt: skip
        twin.mission, twin.clock_error_ns = self.mission, self.clock_error_ns
        twin.obeys_central = self.obeys_central
        return twin

    def has_fault(self, *faults: str) -> bool:
        return any(self.faults[fault] for fault in faults)

    def wall_ns(self) -> int:
        return self.central.now_ns + self.clock_error_ns

    @property
    def blind_cause(self) -> str:
        return "radio" if self.has_fault("unplug the radio") else "overrun" * self.faults["overrun"]

    @property
    def _responsive_decoder(self) -> DecoderLogic | None:
        return None if self.has_fault("freeze decoder") else self.decoder

    # The supervisor.

    def start(self) -> None:
        """Start the supervisor and each stage that is down, unless a fault keeps it down."""
        if self.has_fault("kill the node", "power cut", "stop the node"):
            return
        if not self.supervisor_id:
            if self.has_fault("disk full", "disk broken", "disk hung"):
                return
            self.folder.mkdir(exist_ok=True)
            prepare_ledger(self.folder)
            self.supervisor_id, self.launched_ns = next(_ids), self.central.now_ns
            self.witness.launched()
        if not (self.decoder or self.has_fault("kill decoder", "a torn checkpoint")):
            self._start_decoder()
        if not (self.sender or self.has_fault("kill dsp")):
            self.dsp_id = next(_ids)
            self.sender = Sender(self.plan.frame_signal, self.dsp_id)
            self._tally = Tally(self.folder, self.dsp_id)
            self._opening_steps = self.chance.randint(0, self.traffic.longest_opening_steps)
            if self.clips:
                self.clips.start_ring()

    def _start_decoder(self) -> None:
        central, plan, booted_ns = self.central, self.plan, self.booted_ns
        clocks = Clocks(
            self.wall_ns, lambda: central.now_ns, lambda: central.now_ns - booted_ns,
            f"{self.folder} {booted_ns}",
        )  # fmt: skip
        self.uploader = Uploader("central", self._upload, plan.stream or None, clocks)
        self._disk, uploaders = Disk(self.has_fault, self.witness), {"central": self.uploader}
        with mock.patch.object(to_database, "ToDatabase", return_value=self.database.post):
            checkpointer = CheckpointerOnDisk(
                self._disk, self.folder, plan, self.supervisor_id, uploaders, clocks,
                self.launched_ns - booted_ns,
            )  # fmt: skip
        dispatcher = live_dispatcher(plan, DECODER_THREADS, checkpointer.ledger, checkpointer.spill)
        link = Intake(
            plan.protocol.can_decode, dispatcher, checkpointer.decoder_id, clocks,
            lambda _, grant: self._grants.append(grant),
        )  # fmt: skip
        self._grants.clear()
        self.decoder = DecoderLogic(
            plan, link, dispatcher, checkpointer, uploaders, clocks, Hooks()
        )
        if self.clips:
            self.clips.start_keeper(self.decoder)
        usual = Change(mission=self.mission or None)
        if not self.obeys_central and checkpointer.remote.change != usual:
            self.command(msgspec.structs.replace(usual, reset=True))
        self.witness.decoder_started()

    def command(self, change: Change) -> None:
        """Apply a command as if central had sent it. The next start goes back to the settings."""
        assert self.decoder
        self.uploader.commands.put(Command(next(_ids), change))
        self.decoder.take_commands()

    def stop(self) -> None:
        """Stop as after SIGTERM, with no time for the link or the queue to empty."""
        self.kill_dsp()
        decoder = self._responsive_decoder
        events = decoder.shut_down(keeps_state=True) if decoder else ()
        for event in itertools.islice(events, MAX_SHUTDOWN_WAITS):
            if event is Wait.DISK:
                self._disk.work()
            elif event is Wait.CLIPS:
                self._write_clips(closing=True)
            elif event is Wait.UPLINKS:
                self.deliver(even_if_idle=True)
                if self.uploader.failing or self.has_fault("disk full", "disk broken", "disk hung"):
                    break
        self.kill()

    def kill_dsp(self) -> None:
        if self.sender:
            self._tally.close()
            if self.clips:
                self.clips.end_ring()
        self.sender = None

    def kill_decoder(self) -> None:
        if self.decoder:
            self.decoder.checkpointer.close()
            if self.clips:
                self.clips.end_keeper()
        self.decoder = None
        self.witness.decoder_ended()

    def kill(self) -> None:
        self.kill_dsp()
        self.kill_decoder()
        self.supervisor_id = ""

    def tear_checkpoint(self) -> None:
        """Kill the decoder stage while it overwrites the interim checkpoint."""
        self.witness.interim_lost()
        self.kill_decoder()
        (self.folder / interim.NAME).write_bytes(self.chance.randbytes(self.chance.randrange(99)))

    def cut_power(self) -> None:
        """Lose the files that are never synced, and reboot."""
        self.tear_checkpoint()
        self.kill()
        for path in sorted(self.folder.glob("runs/*.tally")):
            self.witness.tally_lost(path.stem)
            path.unlink()
        if self.clips:
            self.clips.lose_index()
        self.reboot()

    def reboot(self) -> None:
        self.booted_ns = self.central.now_ns

    # The DSP stage and the link.

    def listen(self) -> None:
        """Capture the last step's frames. The radio is opened only once a decoder has answered."""
        if not (self.sender and self.sender.grant):
            return
        if self._opening_steps:
            self._opening_steps -= 1
            return
        span, signal = Span(self.wall_ns() - self.traffic.step_ns, self.wall_ns()), self.plan.signal
        if self.clips:
            self.clips.capture(span, is_blind=bool(self.blind_cause))
        if not (cause := self.blind_cause):
            self.put(self.traffic.capture(self, span, self.sender.produced), span)
            return
        gap = Gap(
            kind="blind", count=int(span.seconds * signal.rate_hz), policy=cause,
            from_ns=span.from_ns, to_ns=span.to_ns, blind_seconds=span.seconds,
        )  # fmt: skip
        self.put(Batch.empty(self.plan.frame_signal), span, gap)

    def put(self, batch: Batch, span: Span, blind: Gap | None = None) -> None:
        """Count a batch in the tally and buffer it for the link, as the DSP stage does."""
        sender = self.sender
        assert sender
        self.witness.captured(batch, span)
        self.frames_produced += len(batch)
        self._tally.note(sender.produced + len(batch))
        radio = Radio(NOISE_DBFS, trouble="unplugged" * self.has_fault("unplug the radio"))
        backlog, now_ns = sender.backlog, self.central.now_ns
        gaps, listened = ([blind], None) if blind else ([], span)
        sender.put(batch, gaps, now_ns, radio=radio, listened=listened)
        self.witness.buffered(sender.backlog - backlog)

    def _link_fault_strikes(self, fault: str) -> bool:
        return self.has_fault(fault) and self.chance.random() < LINK_FAULT_SHARE

    def _carried(self, messages: list[bytes]) -> list[bytes]:
        """Return the messages that reach the link's other end."""
        carried = []
        for data in messages:
            if not (
                self.has_fault("link cut") or self._link_fault_strikes("the link loses messages")
            ):
                carried += [data] * (1 + self._link_fault_strikes("the link repeats messages"))
        return carried

    def send_batches(self) -> bool:
        """Carry the DSP stage's messages to the decoder. Return whether there were any."""
        if not (self.sender and (decoder := self._responsive_decoder)):
            return False
        messages = self.sender.outgoing(self.central.now_ns)
        for data in messages:
            if not data.startswith(b"{"):
                self.witness.sent(data)
        for data in self._carried(messages):
            cut = not data.startswith(b"{") and self._link_fault_strikes(
                "the link cuts batches short"
            )
            decoder.link.take(b"", data[:-1] if cut else data)
        return bool(messages)

    def pass_batches(self) -> None:
        """Exchange batches and grants until the DSP stage has nothing that it may send."""
        while self.send_batches():
            assert self.sender
            assert self.decoder
            self.decoder.link.grant()
            grants, self._grants = self._grants, []
            for data in self._carried(grants):
                self.sender.receive(data, self.central.now_ns)

    # The decoder stage, its disk and its uplink.

    def age_queue(self) -> None:
        if decoder := self._responsive_decoder:
            decoder.dispatcher.tick(self.central.now_ns)

    def decode(self) -> None:
        """Decode every waiting frame, or one job under overload. A stuck job stays in hand."""
        if not (decoder := self._responsive_decoder):
            return
        dispatcher, now_ns = decoder.dispatcher, self.central.now_ns
        while job := dispatcher.job or dispatcher.next_job(now_ns):
            if self.has_fault("a job is stuck"):
                return
            decoder.record(finish_job(dispatcher, self.traffic.decode(job.batch), now_ns))
            self.witness.tried(job)
            if self.overloaded:
                return

    def tick(self) -> None:
        """Let the decoder stage make a status and start a checkpoint, if they are due."""
        if decoder := self._responsive_decoder:
            decoder.tick()

    def write(self) -> None:
        """Let the disk finish its checkpoint, and then read the segment that the spill wants."""
        if decoder := self._responsive_decoder:
            for _ in range(2):
                self._disk.work()
                decoder.poll_disk()
            self._write_clips()

    def _write_clips(self, closing: bool = False) -> None:
        if self.clips and not self.has_fault("disk hung"):
            fails = self.has_fault("disk full", "disk broken")
            self.clips.step(self.central.now_ns, self.wall_ns(), closing, fails)

    def commit(self) -> None:
        """Write a checkpoint now, whether or not one is due."""
        assert self.decoder
        self.decoder.commit(lazily=True)
        self.write()

    def _upload(self, upload: Upload[msgspec.Raw]) -> Ack:
        if self.cut_off:
            raise UndeliveredError("the uplink is cut")
        if self.has_fault("large uploads are refused") and len(upload.records) > 1:
            raise RefusedError("it is too large")
        ack = self.central.receive(self.name, upload)
        if self.has_fault("acknowledgements are lost"):
            raise UndeliveredError("no answer came")
        if self.chance.random() < REPEATED_UPLOAD_SHARE:
            ack = self.central.receive(self.name, upload)
        return ack if self.obeys_central else msgspec.structs.replace(ack, commands=[])

    def deliver(self, even_if_idle: bool = False) -> None:
        """Upload the records in hand. With `even_if_idle`, upload at least the status."""
        if (decoder := self._responsive_decoder) and self._disk.has_synced:
            if submitter := decoder.checkpointer.submitter:
                for _ in range(POSTS_PER_STEP):
                    submitter.send()
            idle = self.uploader.wants_batch or self.uploader.all_delivered
            while (even_if_idle or not idle) and self.uploader.deliver():
                pass
