"""What happens to a node or to central, and which alerts that must raise.

A scene yields once for each step of 5 s that is to pass.
"""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.harness.fleet_sim import air
from tests.harness.fleet_sim.central import ALERT_AFTER_S, Central
from tests.harness.fleet_sim.node import Node
from tests.harness.fleet_sim.truth import BUCKET, SECOND

Steps = Iterator[None]
CALM_S = ALERT_AFTER_S + 30  # after which an alert must have ended
LOST = "estimated_messages_lost"


class Due(NamedTuple):
    """An alert, with the earliest and the latest that it may start and end."""

    node: str
    kind: str
    since: tuple[int, int]
    ended: tuple[int, int] | None


@dataclass
class Script:
    running: list[Node]  # also twins
    due: list[Due] = field(default_factory=list)
    killing: list[Node] = field(default_factory=list)  # in the next step
    findings: list[str] = field(default_factory=list)


def wait(seconds: float) -> Steps:
    yield from [None] * int(seconds * SECOND // BUCKET)


def _lasting(node: Node) -> int:
    """Long enough for an alert."""
    return ALERT_AFTER_S + node.chance.randrange(20, 120)


def _by_history(script: Script, node: Node, kind: str, term: str, began_ns: int) -> Steps:
    yield from wait(CALM_S)
    since, ended = node.truth.extent(began_ns - BUCKET, node.wall_ns(), node.name, term)
    script.due.append(Due(node.name, kind, (since, since), (ended, ended)))


def _after_overload(script: Script, node: Node, began_ns: int) -> Steps:
    node.overloaded = False
    if node.policy != "spill":
        yield from _by_history(script, node, "loss", LOST, began_ns)
        return
    yield from wait(2 * CALM_S)
    since, ended = ((at_ns - BUCKET, at_ns + BUCKET) for at_ns in (began_ns, node.late_ns))
    script.due.append(Due(node.name, "spill", since, ended))


def overload(script: Script, node: Node) -> Steps:
    """Its mission changes meanwhile, while frames wait."""
    began_ns, node.overloaded = node.wall_ns(), True
    yield from wait(_lasting(node))
    node.mission = node.chance.choice(air.MISSIONS)
    yield from wait(15)
    yield from _after_overload(script, node, began_ns)


def waves(script: Script, node: Node) -> Steps:
    """No wave lasts for long enough by itself. A spill would empty between them."""
    began_ns, on_s, off_s = node.wall_ns(), *node.chance.choice([(15, 5), (5, 15)])
    for _ in range(node.chance.randint(4, 8)):
        node.overloaded = True
        yield from wait(on_s)
        node.overloaded = node.policy == "spill"
        yield from wait(off_s)
    yield from _after_overload(script, node, began_ns)


def blip(script: Script, node: Node) -> Steps:
    """Too brief for an alert, and too long before the next trouble to be its start."""
    node.overloaded = True
    yield from wait(10)
    node.overloaded = False
    yield from wait(11 * ALERT_AFTER_S)


def blind(script: Script, node: Node) -> Steps:
    began_ns = node.wall_ns()
    node.blind, kind = node.chance.choice([("radio", "deafness"), ("overrun", "loss")])
    yield from wait(_lasting(node))
    node.blind = ""
    yield from _by_history(script, node, kind, "blind", began_ns)


def outage(script: Script, node: Node) -> Steps:
    """Central hears of the trouble only once it is over."""
    node.cut_off = True
    yield from node.chance.choice([overload, blind, waves])(script, node)
    node.cut_off = False
    yield from wait(CALM_S)


def _killed(script: Script, node: Node) -> Steps:
    script.killing.append(node)
    yield
    if node.chance.random() < 0.5:
        node.reboot()
    yield from wait(node.chance.choice([5, 20, 90, 200]))


def crash(script: Script, node: Node) -> Steps:
    yield from _killed(script, node)
    node.start()
    yield from wait(CALM_S)


def stopped_while_losing(script: Script, node: Node) -> Steps:
    """Its alert must last until it is seen to be well."""
    began_ns, node.overloaded = node.wall_ns(), True
    yield from wait(_lasting(node))
    node.stop()
    yield from wait(_lasting(node))
    node.overloaded = False
    node.start()
    yield from wait(ALERT_AFTER_S - 10)
    if not node.central.is_firing(node.name):
        script.findings.append(f"{node.name}'s alert ended by {node.central.now_ns}, unseen")
    yield from _after_overload(script, node, began_ns)


def _cloned(script: Script, node: Node) -> None:
    """The alert stays for an hour after the last sign of a copy, while central runs."""
    now_ns, hour_ns = node.central.now_ns, 3600 * SECOND
    mine = [due for due in script.due if (due.node, due.kind) == (node.name, "clone")]
    if mine and mine[-1].ended and now_ns < mine[-1].ended[1] - 2 * BUCKET:
        script.due.remove(mine[-1])
        since = mine[-1].since
    else:
        since = now_ns, now_ns + 2 * BUCKET
    script.due.append(Due(node.name, "clone", since, (now_ns, now_ns + hour_ns + 2 * BUCKET)))


def restored(script: Script, node: Node) -> Steps:
    """From a copy that was made while it ran, with records waiting."""
    copy, node.cut_off = node.folder.with_suffix(".copy"), True
    yield from wait(20)
    shutil.copytree(node.folder, copy)
    node.cut_off = False
    yield from wait(_lasting(node))
    node.stop()
    shutil.rmtree(node.folder)
    copy.rename(node.folder)
    yield from wait(20)
    node.start()
    _cloned(script, node)
    yield from wait(CALM_S)


def twins(script: Script, node: Node) -> Steps:
    """Its card is copied after a power cut, and both machines run for a while."""
    yield from _killed(script, node)
    twin = node.twin(node.folder.with_suffix(".twin"))
    shutil.copytree(node.folder, twin.folder)
    for machine in (node, twin):
        machine.start()
    script.running.append(twin)
    _cloned(script, node)
    yield from wait(_lasting(node))
    _cloned(script, node)
    twin.stop()
    script.running.remove(twin)
    shutil.rmtree(twin.folder)
    yield from wait(CALM_S)


def _with_wrong_clock(script: Script, node: Node) -> Steps:
    began_ns = node.central.now_ns + BUCKET
    yield from wait(_lasting(node))
    node.clock_error_ns, now_ns = node.usual_error_ns, node.central.now_ns
    script.due.append(Due(node.name, "clock", (began_ns, began_ns), (now_ns, now_ns)))
    yield from wait(CALM_S + 20)


def clock_step(script: Script, node: Node) -> Steps:
    node.clock_error_ns += node.chance.choice([-7200, -20, 20, 400 * 86_400]) * SECOND
    yield from _with_wrong_clock(script, node)


def boot_in_1970(script: Script, node: Node) -> Steps:
    script.killing.append(node)
    yield
    node.reboot()
    yield from wait(20)
    node.clock_error_ns = 20 * SECOND - node.central.now_ns
    node.start()
    yield from _with_wrong_clock(script, node)


def central_restart(central: Central, size: float) -> Steps:
    yield from wait(20 + 60 * size)
    central.stop()
    yield from wait(5 + 1000 * size % 120)
    central.start()
    yield from wait(CALM_S)


def central_restore(central: Central, size: float) -> Steps:
    yield from wait(10 + 1000 * size % 40)
    central.back_up()
    yield from wait(20 + 150 * size)
    central.stop()
    central.restore()
    yield from wait(10)
    central.start()
    yield from wait(CALM_S)


Scene = Callable[[Script, Node], Steps]

# These also run while central has trouble. The others' alerts are timed by their uploads.
RECORDED: list[Scene] = [overload, waves, blind, outage, crash]
SCENES = [*RECORDED, blip, stopped_while_losing, restored, twins, clock_step, boot_in_1970]
CENTRAL_SCENES = [None, central_restart, None, central_restore, None]
