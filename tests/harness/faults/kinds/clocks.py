"""Faults of a node's clocks. The audit then checks the blind time and the spill."""

import time

from tests.harness.faults.kinds.fault import Fault, Phases, Resource
from tests.harness.faults.kinds.processes import cut_power
from tests.harness.faults.node import Node

SPILL_AGE_S = 3600.0  # the spill's default age limit, which every step exceeds
BOOT_S = 100.0  # after 1970 began
ERROR_SLACK_S = 5.0


def _await_spill(node: Node) -> None:
    node.until("a spill on disk", lambda: node.last.status.gauges.spill_frames)


def _await_error(node: Node, error_s: float) -> None:
    def shown() -> bool:
        found_s = node.central.node(node.central_name).get("clock_error_s")
        return found_s is not None and abs(found_s - error_s) < ERROR_SLACK_S

    node.until(f"a clock error of {error_s:.0f} s at central", shown)


def _step(node: Node, size: float) -> Phases:
    """Step the clock forward until central shows the error, and then step it back."""
    _await_spill(node)
    node.machine.step_clock(step_s := SPILL_AGE_S * (1.1 + size))
    yield 1
    yield 0
    _await_error(node, step_s)
    with node.audited(["step the clock back"]):
        _await_spill(node)
        node.machine.step_clock(0)


def _boot_in_1970(node: Node, size: float) -> Phases:
    """Reboot with the clock in 1970, and set the clock once central shows the error."""
    _await_spill(node)
    cut_power(node)
    node.machine.step_clock(error_s := BOOT_S - time.time())
    node.start()
    yield 0
    _await_error(node, error_s)
    node.machine.step_clock(0)


def _slew(node: Node, size: float) -> Phases:
    node.round.slewed = node.radio.slewing = True
    yield 4 + 2 * size
    node.radio.slewing = False


FAULTS = {
    "step the clock": Fault(_step, Resource.CLOCK, needs="spill"),
    "boot in 1970": Fault(
        _boot_in_1970,
        Resource.PROCESSES | Resource.CLOCK | Resource.UPLINK | Resource.DISK,
        True,
        "spill",
    ),
    "slew the clock": Fault(_slew, Resource.CLOCK | Resource.RADIO | Resource.DSP),
}
