"""A node whose stages, link, disk and uplink can each fail between any two of its actions."""

import random
from collections import Counter
from functools import partial
from pathlib import Path

import msgspec

from coherer_core import wire
from coherer_core.buckets import Span
from coherer_core.frames.header import GIVEN_UP
from coherer_core.records.gaps import Gap
from coherer_core.records.reasons import Policy
from coherer_core.uplink.exchange import Ack, Upload
from coherer_core.uplink.status import Radio
from coherer_decoder.messages import target_names
from coherer_node.outbox.uploader import RefusedError, UndeliveredError
from coherer_node.state import interim
from coherer_node.state.folder import Tally
from coherer_node.state.store import prepare
from coherer_node.system.clocks import Clocks
from coherer_queues.link import credit
from coherer_queues.queue.dispatcher import Dispatcher
from coherer_queues.queue.jobs import JobKind
from coherer_queues.queue.rules import QueueRules, SpillRules
from tests.harness.fleet_sim.central import Central
from tests.harness.fleet_sim.stage import Stage
from tests.harness.fleet_sim.storm.disk import CheckpointerOnDisk, Disk
from tests.harness.fleet_sim.storm.fates import Deed, Fates, Frame, Mark, Part
from tests.harness.fleet_sim.storm.outages import Event, EventKind
from tests.harness.fleet_sim.storm.traffic import Traffic, numbers_of
from tests.harness.fleet_sim.truth import SECOND

STEP_NS = SECOND
MAX_FRAMES, MAX_AGE_S = 6, 4.0
USUAL_FRAMES, FLOOD_FRAMES = 8, 24  # in a step, at most
SPILL = SpillRules(max_bytes=2_000_000, max_age_s=6)  # so that it fills, and frames expire
LONGEST_OPENING_STEPS = 2  # that a radio takes to give its first samples
BAD_SHARE = 0.4  # of the messages that a fault of the link strikes


def _in_memory(dispatcher: Dispatcher) -> tuple[int, ...]:
    """Read from the queue's own slots and the job in hand, and not from any counter."""
    job, queue = dispatcher.job, dispatcher.queue
    held = numbers_of(job.batch.frames) if job and job.kind is JobKind.LIVE else []
    slot = -1 if queue is None else int(queue._lists.oldest)
    while queue is not None and slot >= 0:
        held += numbers_of(queue._slots["frame"][slot : slot + 1])
        slot = int(queue._slots["newer"][slot])
    return tuple(held)


class Node:
    def __init__(
        self, folder: Path, traffic: Traffic, policy: Policy, central: Central,
        chance: random.Random,
    ) -> None:  # fmt: skip
        self.name, self.folder, self.traffic = folder.name, folder, traffic
        self.central, self.chance, self.fates = central, chance, Fates()
        self.rules = QueueRules(policy=policy, max_frames=MAX_FRAMES, max_age_s=MAX_AGE_S)
        self.faults = Counter[str]()  # that are in force
        self.findings: list[str] = []
        self.stage: Stage | None = None
        self.sender: credit.Sender | None = None
        self.quiet, self.clock_error_ns = False, chance.randrange(-SECOND, SECOND)
        self._booted_ns, self._starts, self._start = central.now_ns, 0, ""
        self._launched_ns = self._opening_steps = 0
        self._mark = Mark()  # of the checkpoint that is being written
        folder.mkdir()

    def is_on(self, *faults: str) -> bool:
        return any(self.faults[fault] for fault in faults)

    @property
    def is_busy(self) -> bool:
        sender, stage = self.sender, self.stage
        return not (sender and stage) or bool(sender.backlog or stage.dispatcher.totals().pending)

    def wall_ns(self) -> int:
        return self.central.now_ns + self.clock_error_ns

    def _new_name(self) -> str:
        self._starts += 1
        return f"{self._starts:06d}"

    def _event(self, kind: EventKind) -> Event:
        return Event(
            kind, self.central.now_ns, self.clock_error_ns, self._booted_ns, self._start,
            self._launched_ns,
        )  # fmt: skip

    def _log(self, kind: EventKind) -> None:
        self.fates.log.append(Deed("event", event=self._event(kind)))

    def start(self) -> None:
        """Each stage that is down, unless a fault keeps it so."""
        if self.is_on("kill the node", "power cut", "stop the node"):
            return
        if not self._start:
            if self.is_on("disk full", "disk broken", "disk hung"):
                return
            prepare(self.folder)
            self.fates.sync()
            self._start, self._launched_ns = self._new_name(), self.central.now_ns
        if not (self.stage or self.is_on("kill decoder", "a torn checkpoint")):
            self._start_decoder()
        if not (self.sender or self.is_on("kill dsp")):
            self._run = self._new_name()
            self.sender = credit.Sender(self.traffic.signal, self._run)
            self._tally = Tally(self.folder, self._run)
            self._opening_steps = self.chance.randint(0, LONGEST_OPENING_STEPS)

    def _start_decoder(self) -> None:
        central, plan = self.central, self.traffic.plan
        clocks = Clocks(
            self.wall_ns, lambda: central.now_ns, lambda: central.now_ns - self._booted_ns,
            str(self._booted_ns),
        )  # fmt: skip
        settings = msgspec.structs.replace(plan.settings, queue=self.rules, spill=SPILL)
        self._disk = Disk(
            self.is_on, lambda synced: self.fates.written(self._mark, synced), self.fates
        )
        self._boot = self._new_name()
        self.stage = Stage(
            self.folder, msgspec.structs.replace(plan, settings=settings), self._start,
            self._boot, clocks, self._carry, partial(CheckpointerOnDisk, self._disk),
            self._launched_ns - self._booted_ns,
        )  # fmt: skip
        self._log("start")
        on_disk = {int(path.stem) for path in self.folder.glob("spill/*.segment")}
        listed = self.stage.dispatcher.spill.segments.keys()
        self.fates.find_spill(listed, listed - on_disk)

    def kill_dsp(self) -> None:
        if self.sender:
            self._tally.close()
        self.sender = None

    def kill_decoder(self) -> None:
        if self.stage:
            self.stage.checkpointer.close()
        self.stage = None
        self.fates.go_back()

    def kill(self) -> None:
        self.kill_dsp()
        self.kill_decoder()
        self._start = ""

    def lose_interim(self) -> None:
        self.fates.lose_interim()
        self.kill_decoder()
        (self.folder / interim.NAME).write_bytes(self.chance.randbytes(self.chance.randrange(99)))

    def cut_power(self) -> None:
        """The interim checkpoint and the tallies are never synced."""
        self.lose_interim()
        self.kill()
        for path in sorted(self.folder.glob("runs/*.tally")):
            self.fates.lose_tally(path.stem)
            path.unlink()
        self._booted_ns = self.central.now_ns

    def settle_dead_runs(self, stage: Stage) -> None:
        stage.checkpointer.settle_dead_runs()
        self._log("stop")

    def stop(self) -> None:
        """As after SIGTERM, with no time for the link or the queue to empty."""
        self.kill_dsp()
        if stage := self.stage:
            stage.dispatcher.shut_down(self.central.now_ns)
            self.settle_dead_runs(stage)
            self.commit(stopped=True)
            self.write()
        self.kill()

    def listen(self) -> None:
        """The DSP stage makes a batch of the last step's frames.

        It opens its radio once a decoder has answered.
        """
        if not ((sender := self.sender) and sender.grant):
            return
        if self._opening_steps:
            self._opening_steps -= 1
            return
        chance, traffic, fates = self.chance, self.traffic, self.fates
        span, unplugged = (
            Span(self.wall_ns() - STEP_NS, self.wall_ns()),
            self.is_on("unplug the radio"),
        )
        most = FLOOD_FRAMES if self.is_on("overload") else USUAL_FRAMES
        count = 0 if self.quiet or unplugged else chance.randint(0, most)
        places = [chance.randrange(len(traffic.messages)) for _ in range(count)]
        times_ns = sorted(chance.randrange(*span) for _ in places)
        batch = traffic.batch(places, times_ns, sender.produced, len(fates.frames))
        frames = [Frame(at, traffic.messages[n]) for at, n in zip(times_ns, places, strict=True)]
        state = "blind" if unplugged else "listening"
        fates.produce(self._run, frames, (*span, state), self.clock_error_ns)
        self._tally.note(sender.produced + count)
        gap = Gap(
            kind="blind", count=int(span.seconds * traffic.signal.rate_hz), policy="radio",
            from_ns=span.from_ns, to_ns=span.to_ns, blind_seconds=span.seconds,
        )  # fmt: skip
        backlog, listened = sender.backlog, None if unplugged else span
        sender.put(batch, [gap] * unplugged, self.central.now_ns, False, Radio(-30.0), listened)
        fates.parts[self._run] += [Part() for _ in range(sender.backlog - backlog)]

    def _strikes(self, fault: str) -> bool:
        return self.is_on(fault) and self.chance.random() < BAD_SHARE

    def _carried(self, data: bytes) -> list[bytes]:
        if self.is_on("link cut") or self._strikes("the link loses messages"):
            return []
        return [data] * (1 + self._strikes("the link repeats messages"))

    @property
    def _awake(self) -> Stage | None:
        return None if self.is_on("freeze decoder") else self.stage

    def _note_sent(self, data: bytes) -> None:
        header, batch = wire.decode(data)
        if not (part := self.fates.parts[header.run][header.number]).sent_to:
            part.sent_to = self._boot
            part.carried = numbers_of(batch.frames[batch.frames["flags"] & GIVEN_UP == 0])

    def take_in(self, outgoing: list[bytes]) -> None:
        """The link carries the DSP stage's messages to the decoder."""
        assert self.stage
        for data in (message for message in outgoing if not message.startswith(b"{")):
            self._note_sent(data)
        for data in (copy for message in outgoing for copy in self._carried(message)):
            cut = not data.startswith(b"{") and self._strikes("the link cuts batches short")
            if header := self.stage.take(data[:-1] if cut else data):
                self.fates.take(header.run, header.number, self._boot, self._event("batch"))

    def pass_batches(self) -> None:
        now_ns, sender, stage = self.central.now_ns, self.sender, self._awake
        while sender and stage and (outgoing := sender.outgoing(now_ns)):
            self.take_in(outgoing)
            grant = stage.receiver.grant(credit.WINDOW, stage.dispatcher.allowance())
            for data in self._carried(grant) if grant else ():
                sender.receive(data, now_ns)

    def decode(self) -> None:
        """While a job is stuck, it stays in hand."""
        if not (stage := self._awake):
            return
        dispatcher, now_ns = stage.dispatcher, self.central.now_ns
        stage.checkpointer.note_depth(dispatcher.depth)
        dispatcher.tick(now_ns)
        while job := dispatcher.job or dispatcher.next_job(now_ns):
            if self.is_on("a job is stuck"):
                return
            if not self.traffic.is_whole(job.batch):
                self.findings.append(f"a frame of a {job.kind.value} job has another body")
            frames, messages = job.batch.frames, self.traffic.decode(job.batch.frames)
            dispatcher.learn_names(target_names(messages))
            dispatcher.finish(messages["frame"], messages["target"], now_ns)
            self.fates.try_frames(numbers_of(frames))
            missions, late = frames["mission"][messages["frame"]], job.kind is JobKind.LATE
            stage.checkpointer.recorder.hear(messages, [], missions, late)
            if self.is_on("overload"):
                return

    def commit(self, stopped: bool = False) -> None:
        if (stage := self._awake) and not stage.checkpointer.busy:
            self._log("last commit" if stopped else "commit")
            self._mark = Mark(len(self.fates.log), _in_memory(stage.dispatcher), stopped)
            if not (totals := stage.dispatcher.totals()).balances:
                self.findings.append(f"the ledger does not balance: {totals}")
            stage.commit(stopped=stopped)

    def write(self) -> None:
        """The disk does what it was asked to, and then reads the segment that is wanted."""
        if stage := self._awake:
            for _ in range(2):
                self._disk.work()
                stage.poll()

    def _carry(self, upload: Upload[msgspec.Raw]) -> Ack:
        if self.is_on("uplink cut"):
            raise UndeliveredError("the uplink is cut")
        if self.is_on("large uploads are refused") and len(upload.records) > 1:
            raise RefusedError("it is too large")
        ack = self.central.receive(self.name, upload)
        if self.is_on("acknowledgements are lost"):
            raise UndeliveredError("no answer came")
        return ack

    def deliver(self, even_if_idle: bool = False) -> None:
        if (stage := self._awake) and self._disk.has_synced:
            uploader = stage.uploader
            idle = uploader.wants_batch or uploader.all_delivered
            while (even_if_idle or not idle) and uploader.deliver():
                pass
