"""Play the scenes day by day, and check central's answers at the end of each day."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from tests.harness.fleet_sim import air, alerts, one_receiver, scenes, stepping, timelines
from tests.harness.fleet_sim.central import Central
from tests.harness.fleet_sim.node import Node
from tests.harness.fleet_sim.scenes import Script, Steps
from tests.harness.fleet_sim.truth import BUCKET, SECOND, Truth
from tests.harness.fleet_sim.views import HOUR, Question

FIRST_NS = 1_800_003_000 * SECOND
DAY_NS = 86_400 * SECOND
QUESTIONS_PER_FLEET_QUESTION = 2  # whose truth takes longer to work out

Card = TypeVar("Card")


def deck(cards: Sequence[Card], chance: random.Random) -> Iterator[Card]:
    """Yield the cards in shuffled rounds for ever, so that even a short run has every kind."""
    while True:
        yield from chance.sample(cards, len(cards))


class Simulation:
    """A fleet of simulated nodes, a real central, and the truth about what the nodes did."""

    def __init__(self, folder: Path, nodes: int, seed: int, first_ns: int = FIRST_NS) -> None:
        self.chance = chance = random.Random(seed)
        self.truth, self.central, self._first_ns = Truth(), Central(folder, first_ns), first_ns
        self.nodes = [
            stepping.make_node(n, folder / f"node{n}", self.central, self.truth, chance)
            for n in range(nodes)
        ]
        for name in (*(node.name for node in self.nodes), "never started"):
            self.central.add_node(name)
        self.script, self.played = Script(list(self.nodes)), Counter[str]()
        self._scenes, self._overlapping_scenes = (
            deck(scenes.SCENES, chance),
            deck(scenes.OVERLAPPING_SCENES, chance),
        )
        self._at_central = deck(scenes.CENTRAL_SCENES, chance)
        self.answers = Counter[str]()  # how the holes of strong targets were judged
        self.compared = Counter[str]()  # what the questions about the fleet came across
        self._days: list[tuple[int, int]] = []  # the times between which the fleet ran

    def play(self, playing: list[Steps]) -> None:
        """Step the fleet until all of these scenes have ended."""
        while playing := [steps for steps in playing if next(steps, "over") is None]:
            self.central.now_ns += BUCKET
            for node in self.script.running:
                if node.decoder:
                    (stepping.crash_in_step if node in self.script.killing else stepping.step)(node)
            self.script.killing.clear()
            self.central.run_tasks()

    def _play_round(self) -> None:
        """Play one scene at every node at once, and perhaps one at central too."""
        at_central = next(self._at_central)
        chosen = [
            next(self._overlapping_scenes if at_central else self._scenes) for _ in self.nodes
        ]
        playing = [scene(self.script, n) for scene, n in zip(chosen, self.nodes, strict=True)]
        playing += [at_central(self.central, self.chance.random())] if at_central else []
        self.played.update(scene.__name__ for scene in (*chosen, at_central) if scene)
        self.play(playing)

    def run_a_day(self, minutes: float) -> None:
        """Run the fleet for about `minutes`, and switch it off for the rest of the day."""
        central = self.central
        if central.now_ns < (morning_ns := self._first_ns + len(self._days) * DAY_NS):
            central.now_ns = morning_ns
            central.start()
        began_ns = central.now_ns
        for node in self.nodes:
            node.start()
        self.play([scenes.wait(scenes.CALM_S)])
        while central.now_ns < began_ns + minutes * 60 * SECOND:
            self._play_round()
        for node in self.nodes:
            node.stop()
        self._days.append((began_ns, central.now_ns))
        self.play([scenes.wait(10)])
        central.prune()

    def _question(self, nodes: list[Node]) -> Question:
        """Choose a range of a second to days, with one edge in a time when the fleet ran."""
        chance, now_ns = self.chance, self.central.now_ns
        edge_s = chance.randrange(*chance.choice(self._days)) // SECOND
        other_s = edge_s + chance.choice([-1, 1]) * round(10 ** chance.uniform(0, 5.7))
        from_s, to_s = sorted([edge_s, min(other_s, now_ns // SECOND)])
        mission = chance.choice([None, None, None, *air.MISSIONS[1:]])
        return Question(
            self.central.client, self.truth, now_ns, from_s * SECOND, to_s * SECOND,
            [node.name for node in nodes], mission,
        )  # fmt: skip

    def ask(self, count: int) -> Iterator[str]:
        """Ask `count` questions about a range and as many about a target. Yield each error."""
        chance, ever = self.chance, self.truth.total(0, 2**62, self.central.contacts)
        for _ in range(count):
            asked = self._question(chance.sample(self.nodes, chance.randint(1, len(self.nodes))))
            yield from (f"{asked}: {text}" for text in asked.about_a_range())
            node = chance.choice(self.nodes)
            in_range = air.SHARED, *air.targets_of(self.nodes.index(node))
            target = chance.choice([t for t in in_range if ever[f"{t:06x}", "messages"]])
            asked = self._question(self.nodes if target == air.SHARED else [node])
            spelling = chance.choice([f"{target:06x}", f"0x{target:06X}", air.callsign(target)])
            yield from (
                f"{asked}, {spelling}: {t}"
                for t in asked.about_a_target(target, spelling, self.answers)
            )

    def ask_about_the_fleet(self, count: int) -> Iterator[str]:
        """Ask `count` questions about the picture, the tracks and the coverage of some nodes."""
        for _ in range(count):
            some = self.chance.sample(self.nodes, self.chance.randint(1, len(self.nodes)))
            asked = self._question(self.chance.choice([some, self.nodes]))
            yield from (f"{asked}: {text}" for text in one_receiver.check(asked, self.compared))

    def ask_about_the_last_day(self) -> Iterator[str]:
        """Ask for each node's own targets over the last 24 hours, as the range "day" does."""
        now_ns, ever = self.central.now_ns, self.truth.total(0, 2**62, self.central.contacts)
        for number, node in enumerate(self.nodes):
            day = now_ns - DAY_NS, now_ns
            asked = Question(self.central.client, self.truth, now_ns, *day, [node.name], None)
            for target in air.targets_of(number):
                if ever[address := f"{target:06x}", "messages"]:
                    wrong = asked.about_a_target(target, address, self.answers)
                    yield from (f"{asked}, {address}: {text}" for text in wrong)

    def check_ledgers(self) -> Iterator[str]:
        for node in self.nodes:
            reported = self.central.client.get(f"/api/v1/nodes/{node.name}/ledger").json()
            frames = reported["frames"] | {"dropped": sum(reported["frames"]["dropped"].values())}
            true = self.truth.total(-DAY_NS, 2**62, [node.name])
            if frames != {term: true[term] for term in frames}:
                yield f"{node.name}'s ledger is {frames}, and not {[true[t] for t in frames]}"
            if abs(reported["blind_seconds"] - true["blind"] / SECOND) > 1e-3:
                yield f"{node.name}'s ledger has {reported['blind_seconds']} s of blind time"

    def alerts(self) -> list[dict[str, Any]]:
        """Return all of central's alerts, fetched an hour at a time, since each list is limited."""
        found: dict[int, dict[str, Any]] = {}
        for from_ns in range(self._first_ns, self.central.now_ns + 1, HOUR):
            hour = {"from_ns": from_ns, "to_ns": from_ns + HOUR}
            listed = self.central.client.get("/api/v1/alerts/history", params=hour).json()
            found |= {alert["id"]: alert for alert in listed["alerts"]}
        return list(found.values())

    def run(self, days: int, minutes: float, questions: int) -> Iterator[str]:
        """Run the simulation, and yield a sentence for each thing that central gets wrong."""
        for day in range(days):
            self.run_a_day(minutes)
            yield from self.check_ledgers()
            yield from self.ask_about_the_last_day()
            yield from self.ask(count := questions * (day + 1) // days - questions * day // days)
            yield from self.ask_about_the_fleet(-(-count // QUESTIONS_PER_FLEET_QUESTION))
        yield from self.script.findings
        yield from timelines.check_answers(self.answers)
        yield from alerts.check(self.alerts(), self.script.expected, self.central, self.truth)
