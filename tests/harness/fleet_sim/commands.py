"""Command a simulated fleet through outages, restarts and restores, and check where it ends.

The operator's own record of the commands is the truth. After each round of trouble the fleet is
left in peace. Each node must then have the settings that the record adds up to, and central must
show them.
"""

import itertools
import random
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from coherer_central.fleet import roster
from coherer_core.frames.signal import Signal
from coherer_core.uplink.condition import UNREACHABLE_S
from coherer_dsp.radios.tuning import RadioControls, Tuning
from coherer_dsp.recordings.recording import Recording
from coherer_node.config.plan import Plan
from coherer_node.config.settings import Settings
from tests.harness.fleet_sim import air
from tests.harness.fleet_sim.central import Central
from tests.harness.fleet_sim.node import Node
from tests.harness.fleet_sim.run import FIRST_NS, deck
from tests.harness.fleet_sim.truth import BUCKET, SECOND

ROUNDS = 12
ACTS_PER_ROUND = 14
CALM_STEPS = 6  # A refusal, the fallback and its confirmation each take one exchange.
OVER_A_WEEK_NS = 8 * 86_400 * SECOND
GROUP = "coast"

OWN = {
    "policy": "snr", "max_frames": 40, "effort": "fast", "max_cpu": "none", "watch": ["abcdef"],
    "mission": "", "gain_db": None,
}  # fmt: skip
# The protocol that can watch each entry. The last two are typos.
WATCHABLE = {"4840d6": "modes", "a1b2c3": "modes", "244660123": "ais", "KLM-1": "", "x": ""}
VALUES: dict[str, list[Any]] = {
    "policy": ["snr", "spill", "throttle", "decimate"],
    "max_frames": [7, 40, 900],
    "effort": ["fast", "max", "auto"],
    "max_cpu": [0.5, 2.0, "none"],
    "watch": [[], ["4840d6"], ["KLM-1"], ["a1b2c3", "x"], ["244660123", "4840d6", "KLM-1"]],
    "mission": ["", "survey", "night watch"],
    "gain_db": [20.0, "auto"],
}
# Each machine's name, stream, protocol, and whether it has a radio whose gain it can set.
MACHINES = (
    ("north", None, "modes", True), ("south", None, "modes", False),
    ("pier", "air", "modes", False), ("pier", "sea", "ais", True),
)  # fmt: skip
AUDIENCES = {
    "nodes/north/commands": {"north"},
    "nodes/pier/commands": {"pier:air", "pier:sea"},
    "nodes/pier:sea/commands": {"pier:sea"},
    f"commands?group={GROUP}": {"south", "pier:air", "pier:sea"},
    "commands?all=true": {"north", "south", "pier:air", "pier:sea"},
}

Json = dict[str, Any]


@dataclass(frozen=True)
class Sent:
    """The operator's record of one batch."""

    to: frozenset[str] = frozenset()
    change: Json = field(default_factory=dict)
    undoes: int | None = None
    undone: bool = False


def _name(node: Node) -> str:
    return ":".join(filter(None, (node.name, node.plan.stream)))


def _make_node(
    folder: Path, central: Central, chance: random.Random, name: str, stream: str | None,
    protocol: str, has_radio: bool,
) -> Node:  # fmt: skip
    own = {"effort": OWN["effort"], "watch": OWN["watch"] * (protocol == "modes")}
    queue = {"policy": OWN["policy"], "max_frames": OWN["max_frames"]}
    signal = Signal(protocol, air.SIGNAL.sample_format, air.SIGNAL.rate_hz)
    plan = Plan(
        settings=msgspec.convert({"queue": queue, "decoder": own}, Settings),
        recording=Recording("", signal.sample_format, signal.rate_hz),
        signal=signal,
        tuning=Tuning("rtlsdr", 0.0, signal.rate_hz, RadioControls()) if has_radio else None,
        stream=stream,
        node_protocols=tuple(machine[2] for machine in MACHINES if machine[0] == name),
    )
    node = Node(name, folder / f"{name}-{stream}", plan, air.Air(0), central, chance)
    node.obeys_central = True
    return node


def _usable(node: Node, name: str, value: Any) -> tuple[Any, bool]:
    """Return the value that a node takes, or None, and whether it refuses any part of it."""
    if name == "gain_db" and not node.plan.tuning:
        return None, True
    if name != "watch":
        return value, False
    good = [entry for entry in value if WATCHABLE[entry] in node.plan.node_protocols]
    own = [entry for entry in good if WATCHABLE[entry] == node.plan.protocol.name]
    return own if good or not value else None, good != value


def _in_force(node: Node) -> Json:
    """Return the settings with which a node's queue, decoder and radio are running."""
    assert node.decoder
    dispatcher, receiver = node.decoder.dispatcher, node.decoder.link.receiver
    watched = set(dispatcher.ranker.watched.tolist())
    protocol = node.plan.protocol
    return {
        "policy": str(dispatcher.rules.policy),
        "max_frames": dispatcher.rules.max_frames,
        "effort": "auto" if dispatcher.governor.auto else receiver.effort,
        "max_cpu": receiver.max_cpu or "none",
        "watch": sorted(
            entry
            for entry in (*WATCHABLE, *OWN["watch"])
            if protocol.is_target(entry) and protocol.target(entry) in watched
        ),
        "mission": node.decoder.checkpointer.missions.current,
        "gain_db": receiver.gain_db,
    }


class CommandSimulation:
    """An operator who sends, repeats and undoes commands, and a fleet that keeps failing."""

    def __init__(self, folder: Path, seed: int) -> None:
        self.chance, self._folder = random.Random(seed), folder
        self.central = central = Central(folder, FIRST_NS)
        for name in dict.fromkeys(machine[0] for machine in MACHINES):
            central.add_node(name)
        with central.database.writing() as db:
            roster.add_to_group(db, GROUP, ["south", "pier"])
        self.nodes = [_make_node(folder, central, self.chance, *each) for each in MACHINES]
        self.clones: list[Node] = []
        self.record: dict[int, Sent] = {}  # by batch
        self._backed_up: dict[int, Sent] = {}
        self.played = Counter[str]()
        self._findings: list[str] = []

    # The truth.

    def expected(self, node: Node, extra: Sent | None = None) -> tuple[Json, set[str]]:
        """Return the commanded settings of a node, and those whose last command it refuses."""
        commanded: Json = {}
        refused = set[str]()
        for sent in (*self.record.values(), extra or Sent()):
            if sent.undone or _name(node) not in sent.to:
                continue
            if sent.change.get("reset"):
                commanded, refused = {}, set()
            for name in sent.change.keys() & VALUES.keys():
                value, is_refused = _usable(node, name, sent.change[name])
                commanded |= {} if value is None else {name: value}
                refused = refused | {name} if is_refused else refused - {name}
        return commanded, refused

    # The operator.

    def _post(self, path: str, change: Json | None = None) -> int:
        """Make a request, and sometimes make it again, before or after the nodes have uploaded."""
        batches = []
        for _ in range(self.chance.choice([1, 2, 3])):
            if batches and self.chance.random() < 0.5:
                self._step()
            answer = self.central.client.post(f"/api/v1/{path}", json=change)
            batches.append(answer.raise_for_status().json()["batch"])
        self.played["repeat"] += len(batches) - 1
        if len(set(batches)) > 1:
            self._findings.append(f"repeats of {path} {change} made the commands {batches}")
        return batches[0]

    def send(self) -> None:
        chance = self.chance
        names = chance.sample(list(VALUES), chance.randint(1, 3))
        change = {name: chance.choice(VALUES[name]) for name in names}
        self._send(chance.choice(list(AUDIENCES)), change)

    def reset(self) -> None:
        self._send(self.chance.choice(list(AUDIENCES)), {"reset": True})

    def _send(self, path: str, change: Json) -> None:
        sent = Sent(frozenset(AUDIENCES[path]), change)
        if (batch := self._post(path, change)) not in self.record:
            self.record[batch] = sent
        elif any(self.expected(node, sent) != self.expected(node) for node in self.nodes):
            self._findings.append(f"{change} to {path} was taken for a repeat of command {batch}")

    def undo(self) -> None:
        """Undo one of the latest batches, which may be an undo itself."""
        if latest := [batch for batch, sent in self.record.items() if not sent.undone][-4:]:
            batch: int | None = self.chance.choice(latest)
            self.record[self._post(f"commands/{batch}/undo")] = Sent(undoes=batch)
            undone = True
            while batch:
                self.record[batch] = replace(self.record[batch], undone=undone)
                batch, undone = self.record[batch].undoes, not undone

    # The mishaps.

    def cut_an_uplink(self) -> None:
        self.chance.choice(self.nodes).cut_off = True

    def lose_answers(self) -> None:
        self.chance.choice(self.nodes).faults["acknowledgements are lost"] = 1

    def restart_a_node(self) -> None:
        (node := self.chance.choice(self.nodes)).start()
        node.tick()  # The node takes what central has sent, and is killed before it commits that.
        self.chance.choice([node.kill, node.cut_power, node.stop])()

    def wipe_a_state_folder(self) -> None:
        (node := self.chance.choice(self.nodes)).kill()
        shutil.rmtree(node.folder, ignore_errors=True)

    def clone_a_state_folder(self) -> None:
        """Copy a state folder to a machine that stays cut off for the rest of the round."""
        (node := self.chance.choice(self.nodes)).start()
        node.kill()
        copy = self._folder / f"clone{self.played['clone_a_state_folder']}"
        self.clones.append(node.twin(shutil.copytree(node.folder, copy)))
        self.clones[-1].cut_off = True

    def back_up_central(self) -> None:
        self.central.back_up()
        self._backed_up = dict(self.record)

    def restore_central(self) -> None:
        self.central.restore()
        self.record = dict(self._backed_up)

    def miss_a_week(self) -> None:
        """Keep one node offline until the commands that it misses have expired."""
        self._calm()
        self._dismiss_clones()
        (away := self.chance.choice(self.nodes)).cut_off = True
        known = set(self.record)
        for act in (self.send, self.undo, self.send):
            act()
        for _ in range(CALM_STEPS):
            self._step()
        self.central.now_ns += OVER_A_WEEK_NS
        for batch in self.record.keys() - known:
            self.record[batch] = replace(
                self.record[batch], to=self.record[batch].to - {_name(away)}
            )
        self.back_up_central()  # In an older backup, other commands would have expired too.

    # The fleet.

    def _step(self) -> None:
        self.central.now_ns += BUCKET
        for node in self.chance.sample(both := self.nodes + self.clones, len(both)):
            node.start()
            node.tick()
            node.write()
            node.deliver(even_if_idle=True)

    def _calm(self) -> None:
        for node in self.nodes + self.clones:
            node.faults.clear()
        for _ in range(CALM_STEPS):
            self._step()

    def _dismiss_clones(self) -> None:
        """Switch the clones off, and wait until central shows the originals' statuses again."""
        steps = (UNREACHABLE_S * SECOND // BUCKET + 1) * bool(self.clones)
        while self.clones:
            self.clones.pop().kill()
        for _ in range(steps):
            self._step()

    def _shown(self, node: Node) -> dict[str, Json]:
        answer = self.central.client.get(f"/api/v1/nodes/{_name(node)}/settings")
        return {row["setting"]: row for row in answer.raise_for_status().json()["settings"]}

    def _check_node(self, node: Node) -> Iterator[str]:
        """Compare a node that was left in peace with the record, and with what central shows."""
        (commanded, refused), shown = self.expected(node), self._shown(node)
        own = OWN | {"watch": OWN["watch"] * (node.plan.protocol.name == "modes")}
        for name, value in _in_force(node).items():
            about, row = f"{_name(node)}'s {name}", shown[name]
            if value != (wanted := commanded.get(name, own[name])):
                yield f"{about} is {value!r}, and the commands add up to {wanted!r}"
            desired = None if row["desired"] is None else _usable(node, name, row["desired"])[0]
            if desired != commanded.get(name):
                yield f"{about} is shown as {row['desired']!r}, and not {commanded.get(name)!r}"
            state = "refused" if name in refused else "applied" if name in commanded else None
            if (row["state"] and row["state"].partition(":")[0]) != state:
                yield f"{about} is shown as {row['state']}, and not {state}"
            self.played["refusal"] += name in refused

    def _check_log(self) -> Iterator[str]:
        logged = self.central.client.get("/api/v1/commands").raise_for_status().json()["batches"]
        for batch in logged:
            if (sent := self.record.get(batch["id"])) is None or sent.undone != batch["undone"]:
                yield f"command {batch['id']} is logged as {batch}, and the record has {sent}"
            if batch["states"]["pending"]:
                yield f"command {batch['id']} is still pending, with every node in contact"

    def _check_claims(self, node: Node) -> Iterator[str]:
        """Check, during trouble, that a setting is called applied only if it was reported."""
        for name, row in self._shown(node).items():
            # The simulated radio reports no gain.
            is_claimed = row["state"] == "applied" and name != "gain_db"
            if is_claimed and _usable(node, name, row["desired"])[0] != row["reported"]:
                yield f"{_name(node)}'s {name} is called applied, but is {row['reported']!r}"

    def run(self, rounds: int) -> Iterator[str]:
        acts = deck(
            [self.send] * 9 + [self.undo] * 4 + [self.cut_an_uplink, self.lose_answers] * 2 + [
                self.reset, self.restart_a_node, self.restart_a_node, self.wipe_a_state_folder,
                self.clone_a_state_folder, self.back_up_central, self.restore_central,
                self.miss_a_week,
            ],
            self.chance,
        )  # fmt: skip
        self._calm()
        self.back_up_central()
        try:
            for number in range(rounds):
                yield from (f"commands, round {number}: {text}" for text in self._round(acts))
        finally:
            for node in self.nodes + self.clones:
                node.kill()

    def _round(self, acts: Iterator[Callable[[], None]]) -> Iterator[str]:
        for act in itertools.islice(acts, ACTS_PER_ROUND):
            act()
            self.played[act.__name__] += 1
            if self.chance.random() < 0.6:
                self._step()
            yield from self._check_claims(self.chance.choice(self.nodes))
        self._calm()
        while self._findings:
            yield self._findings.pop(0)
        for node in self.nodes + self.clones:
            yield from self._check_node(node)
        yield from self._check_log()
        self._dismiss_clones()


def run(folder: Path, seed: int) -> Iterator[str]:
    """Run the simulation in an empty folder, and yield a sentence for each thing that is wrong."""
    simulation = CommandSimulation(folder, seed)
    with simulation.central.serving():
        yield from simulation.run(ROUNDS)
