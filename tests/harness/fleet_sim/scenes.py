"""Scenes of trouble at a node or at central, each with the alerts that it must raise.

A scene is a generator, which yields once for each step of 5 s that is to pass.
"""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from coherer_core.records.reasons import Policy
from coherer_core.uplink.exchange import Change
from tests.harness.fleet_sim import air
from tests.harness.fleet_sim.central import ALERT_AFTER_S, Central
from tests.harness.fleet_sim.node import Node
from tests.harness.fleet_sim.stepping import witness_of
from tests.harness.fleet_sim.truth import BUCKET, SECOND

Steps = Iterator[None]
CALM_S = ALERT_AFTER_S + 30  # after which an alert must have ended
LOST = "estimated_messages_lost"


class ExpectedAlert(NamedTuple):
    """An alert that central must raise, with the bounds on its start and on its end."""

    node: str
    kind: str
    since: tuple[int, int]
    ended: tuple[int, int] | None


@dataclass
class Script:
    """The state that the scenes share with the simulation."""

    running: list[Node]  # every machine, including twins
    expected: list[ExpectedAlert] = field(default_factory=list)
    killing: list[Node] = field(default_factory=list)  # nodes that crash in the next step
    findings: list[str] = field(default_factory=list)


def wait(seconds: float) -> Steps:
    yield from [None] * int(seconds * SECOND // BUCKET)


def _spills(node: Node) -> bool:
    return node.plan.settings.queue.policy == "spill"


def _alerting_s(node: Node) -> int:
    """Return a random duration that is long enough to raise an alert."""
    return ALERT_AFTER_S + node.chance.randrange(20, 120)


def _expect_alert_from_history(
    script: Script, node: Node, kind: str, term: str, began_ns: int
) -> Steps:
    """Wait for calm, and expect an alert that spans exactly the buckets that hold `term`."""
    yield from wait(CALM_S)
    since, ended = witness_of(node).truth.extent(began_ns - BUCKET, node.wall_ns(), node.name, term)
    script.expected.append(ExpectedAlert(node.name, kind, (since, since), (ended, ended)))


def _expect_spill(script: Script, node: Node, began_ns: int) -> None:
    since, ended = (
        (at_ns - BUCKET, at_ns + BUCKET) for at_ns in (began_ns, witness_of(node).last_late_job_ns)
    )
    script.expected.append(ExpectedAlert(node.name, "spill", since, ended))


def _after_overload(script: Script, node: Node, began_ns: int) -> Steps:
    node.overloaded = False
    if not _spills(node):
        yield from _expect_alert_from_history(script, node, "loss", LOST, began_ns)
        return
    yield from wait(2 * CALM_S)
    _expect_spill(script, node, began_ns)


def overload(script: Script, node: Node) -> Steps:
    """Overload the node, and change its mission while frames are waiting."""
    began_ns, node.overloaded = node.wall_ns(), True
    yield from wait(_alerting_s(node))
    node.mission = node.chance.choice(air.MISSIONS)
    yield from wait(15)
    yield from _after_overload(script, node, began_ns)


def waves(script: Script, node: Node) -> Steps:
    """Overload the node in waves, each too short for an alert. A spilling node gets no pauses."""
    began_ns, on_s, off_s = node.wall_ns(), *node.chance.choice([(15, 5), (5, 15)])
    for _ in range(node.chance.randint(4, 8)):
        node.overloaded = True
        yield from wait(on_s)
        node.overloaded = _spills(node)
        yield from wait(off_s)
    yield from _after_overload(script, node, began_ns)


def blip(script: Script, node: Node) -> Steps:
    """Overload the node too briefly for an alert, and too long before the next scene to join it."""
    node.overloaded = True
    yield from wait(10)
    node.overloaded = False
    yield from wait(11 * ALERT_AFTER_S)


def blind(script: Script, node: Node) -> Steps:
    began_ns = node.wall_ns()
    fault, kind = node.chance.choice([("unplug the radio", "deafness"), ("overrun", "loss")])
    node.faults[fault] = 1
    yield from wait(_alerting_s(node))
    node.faults[fault] = 0
    yield from _expect_alert_from_history(script, node, kind, "blind", began_ns)


def outage(script: Script, node: Node) -> Steps:
    """Play a scene with the uplink cut, so that central learns of it only afterwards."""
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


def _expect_firing(script: Script, node: Node, kinds: set[str], when: str) -> None:
    """Check which kinds of overload alert are firing at this moment."""
    assert isinstance(node.central, Central)
    listed = node.central.client.get("/api/v1/alerts").json()["alerts"]
    firing = {alert["kind"] for alert in listed if alert["node"] == node.name} & {"loss", "spill"}
    if firing != kinds:
        script.findings.append(f"{when}, {node.name} has the alerts {firing} and not {kinds}")


def _set_policy(node: Node, policy: str) -> None:
    node.command(Change(policy=Policy(policy)))


def _lose_for_a_while(node: Node) -> Steps:
    """Overload the node for long enough to raise a loss alert, whatever its usual policy."""
    if _spills(node):
        _set_policy(node, "snr")
    node.overloaded = True
    yield from wait(_alerting_s(node))


def _expect_loss(script: Script, node: Node, from_ns: int, to_ns: int) -> None:
    since, ended = witness_of(node).truth.extent(from_ns - BUCKET, to_ns, node.name, LOST)
    script.expected.append(ExpectedAlert(node.name, "loss", (since, since), (ended, ended)))


def stopped_while_losing(script: Script, node: Node) -> Steps:
    """Stop a node that is losing messages. Its alert outlasts a restart, but not a long stop."""
    began_ns = node.wall_ns()
    for stop_s, kinds in ((ALERT_AFTER_S - 10, {"loss"}), (ALERT_AFTER_S + 10, set())):
        yield from _lose_for_a_while(node)
        node.stop()
        yield from wait(stop_s)
        _expect_firing(script, node, kinds, f"after a stop of {stop_s} s")
        node.start()
    node.overloaded = False
    yield from _expect_alert_from_history(script, node, "loss", LOST, began_ns)


def spill_ends_the_loss(script: Script, node: Node) -> Steps:
    """End a loss with the policy spill while the overload goes on, and then fill the spill."""
    began_ns = node.wall_ns()
    yield from _lose_for_a_while(node)
    _set_policy(node, "spill")
    spilling_ns = node.wall_ns()
    yield from wait(ALERT_AFTER_S + 20)
    _expect_firing(script, node, {"spill"}, "after a calm under spill")
    assert node.decoder
    spill, full_ns = node.decoder.dispatcher.spill, node.wall_ns()
    rules, spill.rules = spill.rules, msgspec.structs.replace(spill.rules, max_bytes=spill.nbytes)
    yield from wait(_alerting_s(node))
    _expect_firing(script, node, {"loss", "spill"}, "with a full spill")
    spill.rules, node.overloaded = rules, False
    yield from wait(2 * CALM_S)
    _set_policy(node, node.plan.settings.queue.policy)
    _expect_loss(script, node, began_ns, spilling_ns + BUCKET)
    _expect_loss(script, node, full_ns - BUCKET, node.wall_ns())
    _expect_spill(script, node, spilling_ns)


def _expect_clone_alert(script: Script, node: Node) -> None:
    """Expect a clone alert, which lasts for an hour after the last sign of a copy."""
    now_ns, hour_ns = node.central.now_ns, 3600 * SECOND
    earlier = [due for due in script.expected if (due.node, due.kind) == (node.name, "clone")]
    if earlier and earlier[-1].ended and now_ns < earlier[-1].ended[1] - 2 * BUCKET:
        script.expected.remove(earlier[-1])
        since = earlier[-1].since
    else:
        since = now_ns, now_ns + 2 * BUCKET
    script.expected.append(
        ExpectedAlert(node.name, "clone", since, (now_ns, now_ns + hour_ns + 2 * BUCKET))
    )


def restored(script: Script, node: Node) -> Steps:
    """Restore the state folder from a copy that was made while records waited in the outbox."""
    copy, node.cut_off = node.folder.with_suffix(".copy"), True
    yield from wait(20)
    shutil.copytree(node.folder, copy)
    node.cut_off = False
    yield from wait(_alerting_s(node))
    node.stop()
    shutil.rmtree(node.folder)
    copy.rename(node.folder)
    yield from wait(20)
    node.start()
    _expect_clone_alert(script, node)
    yield from wait(CALM_S)


def twins(script: Script, node: Node) -> Steps:
    """Copy the state folder after a crash, and run both machines for a while."""
    yield from _killed(script, node)
    twin = node.twin(node.folder.with_suffix(".twin"))
    shutil.copytree(node.folder, twin.folder)
    for machine in (node, twin):
        machine.start()
    script.running.append(twin)
    _expect_clone_alert(script, node)
    yield from wait(_alerting_s(node))
    _expect_clone_alert(script, node)
    twin.stop()
    script.running.remove(twin)
    shutil.rmtree(twin.folder)
    yield from wait(CALM_S)


def _with_wrong_clock(script: Script, node: Node) -> Steps:
    began_ns = node.central.now_ns + BUCKET
    yield from wait(_alerting_s(node))
    node.clock_error_ns, now_ns = witness_of(node).usual_clock_error_ns, node.central.now_ns
    script.expected.append(
        ExpectedAlert(node.name, "clock", (began_ns, began_ns), (now_ns, now_ns))
    )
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

# These may overlap a scene at central. The other scenes' alerts depend on the times of uploads.
OVERLAPPING_SCENES: list[Scene] = [overload, waves, blind, outage, crash]
SCENES = [
    *OVERLAPPING_SCENES,
    blip,
    stopped_while_losing,
    spill_ends_the_loss,
    restored,
    twins,
    clock_step,
    boot_in_1970,
]
CENTRAL_SCENES = [None, central_restart, None, central_restore, None]
