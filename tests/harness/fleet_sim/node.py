"""A node's real link, queue, ledger and outbox, between a made-up radio and a made-up decoder."""

import itertools
import random
from pathlib import Path

import msgspec
import numpy as np

from coherer_core.backoff import LONGEST_BACKOFF_S
from coherer_core.buckets import Span
from coherer_core.frames.batch import Batch
from coherer_core.kernels import Array
from coherer_core.records.gaps import Gap
from coherer_core.uplink.exchange import Ack, Upload
from coherer_core.uplink.status import Radio
from coherer_decoder.messages import Observation
from coherer_dsp.recordings.recording import Recording
from coherer_node.config.plan import Plan
from coherer_node.config.settings import Settings
from coherer_node.outbox.uploader import UndeliveredError
from coherer_node.state.folder import Tally
from coherer_node.system.clocks import Clocks
from coherer_queues.link import credit
from coherer_queues.queue.jobs import JobKind
from tests.harness.fleet_sim import air
from tests.harness.fleet_sim.central import Central
from tests.harness.fleet_sim.stage import Stage
from tests.harness.fleet_sim.truth import BUCKET, SECOND, Truth

POLICIES = ("snr", "spill", "drop-oldest", "drop-newest")  # by node
QUEUE = {"max_frames": 40, "max_age_s": 8}
COMMITS = 7  # in a step, at most, as in a live node
LOST_ACKS = 0.01
_runs = itertools.count()


class Node:
    def __init__(
        self, number: int, folder: Path, central: Central, truth: Truth, chance: random.Random
    ) -> None:
        self.number, self.name, self.folder = number, f"node{number}", folder
        self.central, self.truth, self.chance = central, truth, chance
        self.policy = POLICIES[number % len(POLICIES)]
        # Its clock is a little off, so that its batches lie across the edges of buckets.
        self.clock_error_ns = self.usual_error_ns = (number % 4 - 1) * 3 * SECOND // 4
        self.mission = self.blind = ""  # the latter is a cause
        self.running = self.overloaded = self.cut_off = False
        self.late_ns = 0  # when it last decoded from the spill
        self._booted_ns, self._killed_ns, self._retry_ns = central.now_ns, 0, 0

    def wall_ns(self) -> int:
        return self.central.now_ns + self.clock_error_ns

    def reboot(self) -> None:
        self._booted_ns = self.central.now_ns

    def twin(self, folder: Path) -> "Node":
        """Another machine with the same name."""
        other = Node(self.number, folder, self.central, self.truth, self.chance)
        other.mission = self.mission
        return other

    def start(self) -> None:
        central, run = self.central, f"run{next(_runs)}"
        clocks = Clocks(
            self.wall_ns, lambda: central.now_ns, lambda: central.now_ns - self._booted_ns,
            f"{self.folder} {self._booted_ns}",
        )  # fmt: skip
        settings = msgspec.convert({"queue": QUEUE | {"policy": self.policy}}, Settings)
        recording = Recording("", air.SIGNAL.sample_format, air.SIGNAL.rate_hz)
        plan = Plan(settings=settings, recording=recording, signal=air.SIGNAL)
        self.folder.mkdir(exist_ok=True)
        self._stage = stage = Stage(self.folder, plan, run, run, clocks, self._carry)
        self._checkpointer, self._dispatcher = stage.checkpointer, stage.dispatcher
        self._uploader, self._sender = stage.uploader, credit.Sender(air.SIGNAL, run)
        self._tally = Tally(self.folder, run)
        if self._killed_ns:
            down = self._killed_ns, central.now_ns + self.usual_error_ns
            self.truth.time(self.name, self.mission, *down, "blind")
        self.running, self._killed_ns, self._retry_ns = True, 0, 0
        self._commit()

    def _note(self, frames: Array, fate: str) -> None:
        columns = (frames[name].tolist() for name in ("captured_ns", "target", "channel"))
        for at_ns, target, mission in zip(*columns, strict=True):
            address = "" if target == air.NOISE else f"{target:06x}"
            self.truth.frame(self.name, air.MISSIONS[mission], at_ns, address, fate)

    def _produce(self, bursts: list[air.Burst]) -> Batch:
        batch = air.batch_of(bursts, self._sender.produced, self.mission)
        self._tally.note(self._sender.produced + len(batch))
        self._note(batch.frames, "produced")
        return batch

    def _listen(self) -> Array:
        """Pass the last step's frames over the link, and return them."""
        now_ns, span = self.central.now_ns, Span(self.wall_ns() - BUCKET, self.wall_ns())
        self._checkpointer.missions.begin(self.mission)
        totals = self._dispatcher.ledger.totals
        lost_before = totals.estimated_messages_lost
        if self.blind:
            batch = self._produce([])
            gap = Gap(
                kind="blind", count=int(span.seconds * air.SIGNAL.rate_hz), policy=self.blind,
                from_ns=span.from_ns, to_ns=span.to_ns, blind_seconds=span.seconds,
            )  # fmt: skip
            self._sender.put(batch, [gap], now_ns)
        else:
            bursts = air.bursts(self.number, now_ns, self.overloaded, self.chance)
            batch = self._produce([(span.from_ns + at_ns, target) for at_ns, target in bursts])
            self._sender.put(batch, [], now_ns, radio=Radio(-30.0), listened=span)
        while self._sender.backlog:
            for data in self._sender.outgoing(now_ns):
                self._stage.take(data)
            if grant := self._stage.receiver.grant(credit.WINDOW, None):
                self._sender.receive(grant, now_ns)
        # Nobody knows what was sent in an overrun, so the views must repeat the node's estimate.
        lost = (totals.estimated_messages_lost - lost_before) * (self.blind == "overrun")
        self.truth.time(
            self.name, self.mission, *span, "blind" if self.blind else "listening", lost
        )
        self._checkpointer.note_depth(self._dispatcher.depth)
        self._dispatcher.tick(now_ns)
        return batch.frames

    def _decode(self) -> bool:
        """One job, if there is any."""
        now_ns = self.central.now_ns
        if (job := self._dispatcher.next_job(now_ns)) is None:
            return False
        frames = job.batch.frames
        gave = np.flatnonzero(frames["target"] != air.NOISE)
        self._dispatcher.finish(gave, frames["target"][gave], now_ns)
        self._note(frames, "decoded")
        self.late_ns = self.wall_ns() if job.kind is JobKind.LATE else self.late_ns
        last = dict(frames[["target", "captured_ns"]][gave].tolist())
        observations = [
            Observation(f"{target:06x}", at, air.position(target, at), air.callsign(target), "")
            for target, at in last.items()
        ]
        self._checkpointer.recorder.hear(frames[gave], observations, frames["mission"][gave])
        return True

    def _commit(self, stopped: bool = False) -> None:
        self._stage.commit(self.mission, "unplugged" * (self.blind == "radio"), stopped)
        self._checkpointer.wait(60)
        self._stage.poll()

    def _carry(self, upload: Upload[msgspec.Raw]) -> Ack:
        if self.cut_off:
            raise UndeliveredError("the uplink is cut")
        ack = self.central.receive(self.name, upload)
        if self.chance.random() < LOST_ACKS:
            return self.central.receive(self.name, upload)
        return ack

    def _deliver(self) -> None:
        now_ns = self.central.now_ns
        while now_ns >= self._retry_ns and self._uploader.deliver():
            pass
        if self._uploader.failing and now_ns >= self._retry_ns:
            self._retry_ns = now_ns + int(self.chance.uniform(0, LONGEST_BACKOFF_S) * SECOND)

    def step(self) -> None:
        """An overloaded decoder does one job in every other step, so frames wait across edges."""
        self._listen()
        if self.overloaded and self.central.now_ns // BUCKET % 2:
            self._decode()
        for _ in range(COMMITS):
            while not self.overloaded and self._decode():
                pass
            self._commit()
            self._deliver()
            behind = self._checkpointer.backlog.oldest_s > 10 and not self._uploader.failing
            if not (behind or (self._dispatcher.spill.frames and not self.overloaded)):
                break
        self._commit()  # an interim one, unless something is being lost

    def stop(self) -> None:
        """As after SIGTERM. Its uplink must be working."""
        self._dispatcher.shut_down(self.central.now_ns)
        self._retry_ns = 0
        for _ in range(100):
            self._commit(stopped=True)
            self._deliver()
            if self._uploader.all_delivered:
                break
        self._end()

    def kill(self) -> None:
        """In the place of a step. Its frames are in memory, and a few more were never committed."""
        waiting = self._listen()
        self._commit()
        self._killed_ns = at_ns = self.wall_ns()
        uncommitted = self._produce([(at_ns - 1, air.NOISE)] * self.chance.randrange(4))
        for frames in (waiting, uncommitted.frames):
            self._note(frames, "unknown")
        self._end()

    def _end(self) -> None:
        self._tally.close()
        self._checkpointer.close()
        self.running = False
