"""Inject faults into a new fleet, let it drain, and compare central's counts with the truth."""

import csv
import itertools
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from coherer_core.records.reasons import Policy
from coherer_core.uplink.status import Submissions
from coherer_node.config.plan import Plan
from coherer_node.state.store import Store
from coherer_queues.queue.rules import QueueRules, SpillRules
from tests.harness.fault_sim.fates import Fates
from tests.harness.fault_sim.kinds import CENTRAL_FAULTS, EVENTS, NODE_FAULTS, OUTAGES
from tests.harness.fault_sim.traffic import RecordedTraffic
from tests.harness.fault_sim.witness import FateWitness
from tests.harness.fleet_sim.central import Central
from tests.harness.fleet_sim.node import Node
from tests.harness.fleet_sim.run import FIRST_NS, deck
from tests.harness.fleet_sim.truth import BUCKET, SECOND, Counts, Truth
from tests.harness.fleet_sim.views import FRAMES, HOUR, differences

# Each step of a node. A fault can begin or end before any of these.
ACTIONS: tuple[Callable[[Node], None], ...] = (
    Node.start, Node.listen, Node.pass_batches, Node.age_queue, Node.decode, Node.tick, Node.write,
    Node.deliver,
)  # fmt: skip
# Nodes take these in turn. Every other node spills, since the spill has the most to go wrong.
POLICIES = [p for other in Policy if other is not Policy.SPILL for p in (Policy.SPILL, other)]
MAX_FRAMES, MAX_AGE_S = 6, 4.0  # a queue so small that it often overflows
SPILL = SpillRules(max_bytes=2_000_000, max_age_s=6)  # so that the spill fills, and frames expire
FAULTS_PER_STEP = 0.5  # at each node. Fewer leaves more work between faults, and takes longer.
LONGEST_STEPS, LONGEST_OUTAGE_STEPS = 8, 2  # for which a fault lasts
CENTRAL_CHANCE = 0.1  # that a fault begins at central, in a step in which it has none
MAX_DRAIN_STEPS = 300
# A crash leaves no capture time for the frames that it took, so `unknown` is exact only as a sum.
BY_BUCKET = ("decoded", "rejected", "dropped", "messages", "listening_s")


@dataclass
class Outcome:
    """Statistics of one simulation, or of several."""

    kinds: Counter[str] = field(default_factory=Counter)
    at_once: Counter[int] = field(default_factory=Counter)  # faults in force as each fault began
    frames: dict[str, Counts] = field(default_factory=lambda: defaultdict(Counter))  # by protocol
    reasons: Counter[str] = field(default_factory=Counter)  # for which frames were dropped
    submissions: Counter[str] = field(default_factory=Counter)  # by fate
    clips: Counter[str] = field(default_factory=Counter)  # by fate
    down_s: float = 0.0


def with_policy(plan: Plan, policy: Policy) -> Plan:
    queue = QueueRules(policy=policy, max_frames=MAX_FRAMES, max_age_s=MAX_AGE_S)
    settings = msgspec.structs.replace(plan.settings, queue=queue, spill=SPILL)
    return msgspec.structs.replace(plan, settings=settings)


def _is_drained(node: Node) -> bool:
    if not (node.sender and node.decoder):
        return False
    return not (node.sender.backlog or node.decoder.dispatcher.totals().pending)


class FaultSimulation:
    """One fleet, whose nodes take the given kinds of traffic in turn."""

    def __init__(
        self, folder: Path, traffic: Sequence[RecordedTraffic], nodes: int, seed: int,
        outcome: Outcome,
    ) -> None:  # fmt: skip
        self.chance, self.outcome = random.Random(seed), outcome
        self.central, self.nodes = Central(folder, FIRST_NS), list[Node]()
        for n in range(nodes):
            name, own = f"node{n}", traffic[n % len(traffic)]
            plan = with_policy(own.plan, POLICIES[(n + seed) % len(POLICIES)])
            node = Node(name, folder / name, plan, own, self.central, self.chance, FateWitness)
            node.clock_error_ns = self.chance.randrange(-SECOND, SECOND)
            self.nodes.append(node)
            self.central.add_node(name)
        self._kinds = deck(list(NODE_FAULTS), self.chance)
        self._central_kinds = deck(CENTRAL_FAULTS, self.chance)
        self._ends: dict[int, list[tuple[Node, str]]] = defaultdict(list)  # by action number
        self._at_central: Iterator[None] | None = None
        self._actions = self._faults_left = 0

    def _count(self, name: str, others: int) -> None:
        self._faults_left -= 1
        self.outcome.kinds[name] += 1
        self.outcome.at_once[others + 1] += 1

    def _inject(self, node: Node) -> None:
        """Begin the next kind of fault, unless it is in force already or has nothing to act on."""
        name, others = next(self._kinds), node.faults.total() + bool(self._at_central)
        if node.has_fault(name) or not NODE_FAULTS[name](node):
            return
        self._count(name, others)
        if name not in EVENTS:
            steps = LONGEST_OUTAGE_STEPS if name in OUTAGES else LONGEST_STEPS
            node.faults[name] += 1
            end = self._actions + self.chance.randint(1, steps * len(ACTIONS))
            self._ends[end].append((node, name))

    def _fail_central(self, name: str) -> Iterator[None]:
        central, restoring = self.central, name == "central is restored"
        if restoring:
            central.back_up()
            yield from [None] * self.chance.randint(1, 2 * LONGEST_STEPS)
        self._count(name, min(node.faults.total() for node in self.nodes))
        central.stop()
        yield from [None] * self.chance.randint(1, LONGEST_OUTAGE_STEPS)
        if restoring:
            central.restore()
        central.start()

    def _step(self) -> None:
        self.central.now_ns += RecordedTraffic.step_ns
        for action in ACTIONS:
            self._actions += 1
            for node, name in self._ends.pop(self._actions, ()):
                node.faults[name] -= 1
            for node in self.nodes:
                due = self._faults_left > bool(self._at_central)  # One may be central's.
                if due and self.chance.random() < FAULTS_PER_STEP / len(ACTIONS):
                    self._inject(node)
                action(node)
        if not self._at_central and self._faults_left > 0 and self.chance.random() < CENTRAL_CHANCE:
            self._at_central = self._fail_central(next(self._central_kinds))
        if self._at_central and next(self._at_central, "over"):
            self._at_central = None

    def _drain(self) -> None:
        """Run the fleet with no faults and no frames until nothing is pending."""
        for node in self.nodes:
            node.faults["quiet sky"] = 1
        for _ in range(MAX_DRAIN_STEPS):
            self._step()
            if all(map(_is_drained, self.nodes)):
                break

    def _ask(self, path: str, **query: Any) -> Any:
        return self.central.client.get(f"/api/v1/{path}", params=query).raise_for_status()

    def _compare(self, node: Node, fates: Fates) -> Iterator[str]:
        """Yield each difference between central's views of a node and the node's true fates."""
        name, truth = node.name, Truth()
        fates.add_to(name, truth)
        true = truth.total(0, 2**62, [name])
        ledger = self._ask(f"nodes/{name}/ledger").json()
        frames = ledger["frames"] | {"dropped": sum(ledger["frames"]["dropped"].values())}
        yield from differences("its ledger", frames | {"messages": ledger["messages"]}, true)
        span = {"node": name, "from_ns": FIRST_NS - HOUR, "to_ns": FIRST_NS + 2 * HOUR}
        total = self._ask("drops", **span).json()["total"]
        yield from differences("the drop report", {term: total[term] for term in FRAMES}, true)
        reported: dict[int, Counter[str]] = defaultdict(Counter)
        for row in csv.DictReader(self._ask("export/reports.csv", **span).text.splitlines()):
            reported[int(row["start_ns"])].update({term: float(row[term]) for term in BY_BUCKET})
        for at_ns in sorted({*reported, *(at for at, _, _ in truth.buckets(0, 2**62, [name]))}):
            own = {term: reported[at_ns][term] for term in BY_BUCKET}
            view = f"the bucket at {(at_ns - FIRST_NS) // SECOND} s"
            yield from differences(view, own, truth.total(at_ns, at_ns + BUCKET, [name]))
        gaps = list(csv.DictReader(self._ask("export/gaps.csv", **span).text.splitlines()))
        sums = {
            "dropped": sum(int(gap["count"]) for gap in gaps if gap["kind"] == "frames"),
            "blind_seconds": sum(float(g["blind_seconds"]) for g in gaps if g["policy"] == "radio"),
        }
        yield from differences("gaps.csv", sums, true)
        down_s = sum(float(gap["blind_seconds"]) for gap in gaps if gap["policy"] == "down")
        if abs(down_s - (true_s := fates.down_ns() / SECOND)) > 1e-6:
            yield f"gaps.csv has {down_s} s for which it was down, and the truth is {true_s} s"
        self.outcome.down_s += true_s
        counts = self.outcome.frames[node.plan.protocol.name]
        counts.update({term: true[term] for term in FRAMES} | {"erased": len(fates.erased)})
        self.outcome.reasons.update(ledger["frames"]["dropped"])

    def _check_kept(self, node: Node, witness: FateWitness) -> Iterator[str]:
        """Yield each fault in a stopped node's submissions and clips."""
        if node.plan.submits:
            with closing(Store(node.folder, read_only=True)) as store:
                counts = store.synced().status.submissions or Submissions()
            yield from witness.submitted.check(counts, witness.fates.decoded())
            self.outcome.submissions.update(
                counts.withheld, sent=counts.sent, refused=counts.refused
            )
        if node.clips:
            yield from node.clips.findings
            self.outcome.clips.update(node.clips.fates.values())

    def run(self, faults: int) -> Iterator[str]:
        """Inject this many faults, and yield a sentence for each thing that is then wrong."""
        self._faults_left = faults
        try:
            while self._faults_left > 0 or self._ends or self._at_central:
                self._step()
            self._drain()
            with self.central.serving():
                for node in self.nodes:
                    node.stop()
                    witness = node.witness
                    assert isinstance(witness, FateWitness)
                    fates = witness.fates
                    stuck = [] if node.uploader.all_delivered else ["its outbox was not delivered"]
                    stuck += self._check_kept(node, witness)
                    wrong = stuck, witness.findings, fates.check(), self._compare(node, fates)
                    yield from (f"{node.name}: {text}" for text in itertools.chain(*wrong))
        finally:
            for node in self.nodes:
                node.kill()
            self.central.database.engine.dispose()
