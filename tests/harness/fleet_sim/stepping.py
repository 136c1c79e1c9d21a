"""Take a node of the fleet through a step of 5 s, and record in the truth what happens to it."""

import random
from pathlib import Path

import msgspec

from coherer_core.backoff import LONGEST_BACKOFF_S
from coherer_core.buckets import Span
from coherer_core.frames.batch import Batch
from coherer_core.kernels import Array
from coherer_core.uplink.exchange import Change
from coherer_dsp.recordings.recording import Recording
from coherer_node.config.plan import Plan
from coherer_node.config.settings import Settings
from coherer_queues.queue.jobs import Job, JobKind
from tests.harness.fleet_sim import air
from tests.harness.fleet_sim.central import Central
from tests.harness.fleet_sim.node import Node
from tests.harness.fleet_sim.truth import BUCKET, SECOND, Fix, Truth
from tests.harness.fleet_sim.witness import Witness

POLICIES = ("snr", "spill", "drop-oldest", "drop-newest")  # Nodes take these in turn.
QUEUE = {"max_frames": 40, "max_age_s": 8}
COMMITS_PER_STEP = 7  # at most, as in a live node
BEHIND_S = 10  # An outbox with older records than this gets extra commits, to catch up.


class TruthWitness(Witness):
    """Enters one machine's frames and downtime in the fleet's truth."""

    def __init__(self, node: Node, truth: Truth, usual_clock_error_ns: int) -> None:
        super().__init__(node)
        self.truth, self.usual_clock_error_ns = truth, usual_clock_error_ns
        self.last_late_job_ns = 0
        self.killed_ns = 0  # by the node's clock, if it is down after a crash
        self.retry_upload_ns = 0
        self.last_frames = Batch.empty(air.SIGNAL).frames

    def note(self, frames: Array, fate: str) -> None:
        columns = frames[["captured_ns", "offset_hz", "target", "channel"]].tolist()
        for at_ns, target, guess, mission in columns:
            address = "" if target == air.NOISE else f"{int(target):06x}"
            label = air.MISSIONS[mission]
            self.truth.frame(self.node.name, label, at_ns, address, fate, guess == target)

    def forget_unsaved_fixes(self) -> None:
        """Take out the positions that are still only in the decoder's memory, as a crash does."""
        assert self.node.decoder
        unsaved = {
            (point.at_ms * 10**6, self.node.name, mission, target)
            for mission, tracks in self.node.decoder.checkpointer.recorder._tracks.items()
            for target, track in tracks.items()
            for point in track
        }
        self.truth.fixes = [fix for fix in self.truth.fixes if fix[:4] not in unsaved]

    def launched(self) -> None:
        node = self.node
        if self.killed_ns:
            down = self.killed_ns, node.central.now_ns + self.usual_clock_error_ns
            self.truth.time(node.name, node.mission, *down, "blind")
        self.killed_ns = self.retry_upload_ns = 0

    def captured(self, batch: Batch, span: Span) -> None:
        self.last_frames = batch.frames
        self.note(batch.frames, "produced")

    def tried(self, job: Job) -> None:
        self.note(job.batch.frames, "decoded")
        columns = job.batch.frames[["offset_hz", "captured_ns", "channel"]].tolist()
        latest = {int(target): rest for target, *rest in columns if target != air.NOISE}
        for target, (at_ns, mission) in latest.items():  # A job gives a target's last position.
            owner = self.node.name, air.MISSIONS[mission], f"{target:06x}"
            lat, lon, _ = air.position(target, at_ns)
            self.truth.fixes.append(Fix(at_ns // 10**6 * 10**6, *owner, lat, lon))
        if job.kind is JobKind.LATE:
            self.last_late_job_ns = self.node.wall_ns()


def witness_of(node: Node) -> TruthWitness:
    assert isinstance(node.witness, TruthWitness)
    return node.witness


def make_node(
    number: int, folder: Path, central: Central, truth: Truth, chance: random.Random
) -> Node:
    queue = QUEUE | {"policy": POLICIES[number % len(POLICIES)]}
    # The lowest effort has no work to shed, whose loss the truth could not count.
    truth.places[f"node{number}"] = place = air.place_of(number)
    decoder = {"effort": "fast"} | dict(zip(("lat", "lon"), place or (), strict=False))
    settings = msgspec.convert({"queue": queue, "decoder": decoder}, Settings)
    recording = Recording("", air.SIGNAL.sample_format, air.SIGNAL.rate_hz)
    plan = Plan(settings=settings, recording=recording, signal=air.SIGNAL)
    # Most clocks are a little off, so that their batches lie across the edges of buckets.
    error_ns = (number % 4 - 1) * 3 * SECOND // 4
    node = Node(
        f"node{number}", folder, plan, air.Air(number), central, chance,
        lambda node: TruthWitness(node, truth, error_ns),
    )  # fmt: skip
    node.clock_error_ns = error_ns
    return node


def _receive_frames(node: Node) -> None:
    decoder = node.decoder
    assert decoder
    if decoder.setup.mission != node.mission:
        node.command(Change(mission=node.mission))
    totals, cause = decoder.dispatcher.ledger.totals, node.blind_cause
    lost_before = totals.estimated_messages_lost
    node.pass_batches()  # After a start, the DSP stage needs a first grant before it listens.
    node.listen()
    node.pass_batches()
    # Nobody knows what was sent in an overrun, so the views must repeat the node's own estimate.
    lost = (totals.estimated_messages_lost - lost_before) * (cause == "overrun")
    span, state = (node.wall_ns() - BUCKET, node.wall_ns()), "blind" if cause else "listening"
    witness_of(node).truth.time(node.name, node.mission, *span, state, lost)
    node.age_queue()


def _upload_with_backoff(node: Node) -> None:
    witness, now_ns = witness_of(node), node.central.now_ns
    if now_ns >= witness.retry_upload_ns:
        node.deliver(even_if_idle=True)
        if node.uploader.failing:
            backoff_s = node.chance.uniform(0, LONGEST_BACKOFF_S)
            witness.retry_upload_ns = now_ns + int(backoff_s * SECOND)


def step(node: Node) -> None:
    """Run a step. Under overload, only every other step has a job, so frames wait across edges."""
    decoder = node.decoder
    assert decoder
    _receive_frames(node)
    if not node.overloaded or node.central.now_ns // BUCKET % 2:
        node.decode()
    node.tick()
    node.write()
    _upload_with_backoff(node)
    for _ in range(COMMITS_PER_STEP - 1):
        behind = decoder.checkpointer.backlog.oldest_s > BEHIND_S and not node.uploader.failing
        if not (behind or (decoder.dispatcher.spill.frames and not node.overloaded)):
            break
        if not node.overloaded:
            node.decode()
        node.commit()
        _upload_with_backoff(node)
    node.commit()  # This is an interim checkpoint, unless something is being lost.


def crash_in_step(node: Node) -> None:
    """Kill the node with a step's frames in its queue, and a few more frames never committed."""
    witness = witness_of(node)
    _receive_frames(node)
    witness.note(witness.last_frames, "unknown")
    node.commit()
    witness.killed_ns = at_ns = node.wall_ns()
    assert node.sender
    bursts = [(at_ns - 1, air.NOISE, False)] * node.chance.randrange(4)
    node.put(air.batch_of(bursts, node.sender.produced, node.mission), Span(at_ns - 1, at_ns))
    witness.note(witness.last_frames, "unknown")
    witness.forget_unsaved_fixes()
    node.kill()
