"""One storm: a new fleet meets faults, falls calm, and is compared with the truth."""

import csv
import itertools
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from coherer_core.records.reasons import Policy
from tests.harness.fleet_sim.central import Central
from tests.harness.fleet_sim.run import FIRST_NS, deck
from tests.harness.fleet_sim.storm.kinds import CENTRAL_FAULTS, EVENTS, NODE_FAULTS, OUTAGES
from tests.harness.fleet_sim.storm.node import STEP_NS, Node
from tests.harness.fleet_sim.storm.traffic import Traffic
from tests.harness.fleet_sim.truth import BUCKET, SECOND, Counts, Truth
from tests.harness.fleet_sim.views import FRAMES, HOUR, differences

ACTIONS: tuple[Callable[[Node], None], ...] = (
    Node.start, Node.listen, Node.pass_batches, Node.decode, Node.commit, Node.write, Node.deliver,
)  # fmt: skip
# In turn. Every other is the spill, which has the most to go wrong.
POLICIES = [p for other in Policy if other is not Policy.SPILL for p in (Policy.SPILL, other)]
FAULTS_PER_STEP = 0.5  # of each node. Fewer leaves more work between them, and takes longer.
LONGEST_STEPS, LONGEST_OUTAGE_STEPS = 8, 2
CENTRAL_CHANCE = 0.1  # in a step with no fault at central
CALM_STEPS = 300  # by when all must have reached central
# A crash leaves no capture time for the frames that it took, so only their sum is exact.
BY_BUCKET = ("decoded", "rejected", "dropped", "messages", "listening_s")


@dataclass
class Outcome:
    """Of one storm or of several."""

    kinds: Counter[str] = field(default_factory=Counter)
    at_once: Counter[int] = field(default_factory=Counter)  # as each began, at its node
    frames: dict[str, Counts] = field(default_factory=lambda: defaultdict(Counter))  # by protocol
    reasons: Counter[str] = field(default_factory=Counter)  # of the frames dropped
    down_s: float = 0.0


class Storm:
    def __init__(
        self, folder: Path, traffic: Sequence[Traffic], nodes: int, seed: int, outcome: Outcome
    ) -> None:
        self.chance, self.outcome = random.Random(seed), outcome
        self.central = central = Central(folder, FIRST_NS)
        self.nodes = [
            Node(
                folder / f"node{n}", traffic[n % len(traffic)],
                POLICIES[(n + seed) % len(POLICIES)], central, self.chance,
            )
            for n in range(nodes)
        ]  # fmt: skip
        for node in self.nodes:
            central.add_node(node.name)
        self._kinds = deck(list(NODE_FAULTS), self.chance)
        self._central_kinds = deck(CENTRAL_FAULTS, self.chance)
        self._ends: dict[int, list[tuple[Node, str]]] = defaultdict(list)  # by action
        self._at_central: Iterator[None] | None = None
        self._actions = self._wanted = 0

    def _count(self, name: str, others: int) -> None:
        self._wanted -= 1
        self.outcome.kinds[name] += 1
        self.outcome.at_once[others + 1] += 1

    def _inject(self, node: Node) -> None:
        """One that finds nothing to strike, or is in force already, is not counted."""
        name, others = next(self._kinds), node.faults.total() + bool(self._at_central)
        if node.is_on(name) or not NODE_FAULTS[name](node):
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
        self.central.now_ns += STEP_NS
        for action in ACTIONS:
            self._actions += 1
            for node, name in self._ends.pop(self._actions, ()):
                node.faults[name] -= 1
            for node in self.nodes:
                owed = self._wanted > bool(self._at_central)  # which keeps one for central
                if owed and self.chance.random() < FAULTS_PER_STEP / len(ACTIONS):
                    self._inject(node)
                action(node)
        if not self._at_central and self._wanted > 0 and self.chance.random() < CENTRAL_CHANCE:
            self._at_central = self._fail_central(next(self._central_kinds))
        if self._at_central and next(self._at_central, "over"):
            self._at_central = None

    def _calm(self) -> None:
        """Run the fleet with no faults and no frames until nothing is pending."""
        for node in self.nodes:
            node.quiet = True
        for _ in range(CALM_STEPS):
            self._step()
            if not any(node.is_busy for node in self.nodes):
                break

    def _stop(self, node: Node) -> bool:
        """Returns whether central then has all its records."""
        node.kill_dsp()
        assert node.stage
        node.settle_dead_runs(node.stage)
        for _ in range(CALM_STEPS):
            node.commit(stopped=True)
            node.write()
            node.deliver(even_if_idle=True)
            if node.stage.uploader.all_delivered:
                return True
        return False

    def _ask(self, path: str, **query: Any) -> Any:
        return self.central.client.get(f"/api/v1/{path}", params=query).raise_for_status()

    def _compare(self, node: Node) -> Iterator[str]:
        name, truth = node.name, Truth()
        node.fates.tell(name, truth)
        true = truth.total(0, 2**62, [name])
        ledger = self._ask(f"nodes/{name}/ledger").json()
        frames = ledger["frames"] | {"dropped": sum(ledger["frames"]["dropped"].values())}
        yield from differences("its ledger", frames | {"messages": ledger["messages"]}, true)
        span = {"node": name, "from_ns": FIRST_NS - HOUR, "to_ns": FIRST_NS + 2 * HOUR}
        total = self._ask("drops", **span).json()["total"]
        yield from differences("the drop report", {term: total[term] for term in FRAMES}, true)
        told: dict[int, Counter[str]] = defaultdict(Counter)
        for row in csv.DictReader(self._ask("export/reports.csv", **span).text.splitlines()):
            told[int(row["start_ns"])].update({term: float(row[term]) for term in BY_BUCKET})
        for at_ns in sorted({*told, *(at for at, _, _ in truth.buckets(0, 2**62, [name]))}):
            own = {term: told[at_ns][term] for term in BY_BUCKET}
            view = f"the bucket at {(at_ns - FIRST_NS) // SECOND} s"
            yield from differences(view, own, truth.total(at_ns, at_ns + BUCKET, [name]))
        gaps = list(csv.DictReader(self._ask("export/gaps.csv", **span).text.splitlines()))
        sums = {
            "dropped": sum(int(gap["count"]) for gap in gaps if gap["kind"] == "frames"),
            "blind_seconds": sum(float(g["blind_seconds"]) for g in gaps if g["policy"] == "radio"),
        }
        yield from differences("gaps.csv", sums, true)
        down_s = sum(float(gap["blind_seconds"]) for gap in gaps if gap["policy"] == "down")
        if abs(down_s - (true_s := node.fates.down_ns() / SECOND)) > 1e-6:
            yield f"gaps.csv has {down_s} s for which it was down, and the truth is {true_s} s"
        self.outcome.down_s += true_s
        counts = self.outcome.frames[node.traffic.signal.protocol]
        counts.update({term: true[term] for term in FRAMES} | {"erased": len(node.fates.erased)})
        self.outcome.reasons.update(ledger["frames"]["dropped"])

    def run(self, faults: int) -> Iterator[str]:
        """Yields each thing that is wrong."""
        self._wanted = faults
        try:
            while self._wanted > 0 or self._ends or self._at_central:
                self._step()
            self._calm()
            with self.central.serving():
                for node in self.nodes:
                    stuck = [] if self._stop(node) else ["its outbox was not delivered"]
                    wrong = stuck, node.findings, node.fates.check(), self._compare(node)
                    yield from (f"{node.name}: {text}" for text in itertools.chain(*wrong))
        finally:
            for node in self.nodes:
                node.kill()
            self.central.database.engine.dispose()
