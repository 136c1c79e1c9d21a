"""Each fault, as a function of its victim and a number from 0 to 1 that sets its size."""

import contextlib
import time
from collections.abc import Callable
from functools import partial

import psutil

from coherer_bench.faults.central import Central
from coherer_bench.faults.machine import Disk
from coherer_bench.faults.node import HANG_S, Node

LONGEST_STEP_S = 7200.0  # beyond the spill's age limit


def _kill(name: str, node: Node, size: float) -> None:
    node.round.crashes += 1
    node.round.breaks += name != "decoder"
    node.machine.processes()[name].kill()
    if name == "supervisor":
        node.start()


def _freeze(name: str, node: Node, size: float) -> None:
    """Sometimes for long enough to be taken for hung."""
    process, seconds = node.machine.processes()[name], 1.3 * HANG_S * size**2
    node.round.breaks += name == "dsp"
    node.round.delays += name != "supervisor"
    process.suspend()
    time.sleep(seconds)
    with contextlib.suppress(psutil.NoSuchProcess):
        process.resume()
    node.await_messages()
    node.round.crashes += not process.is_running()


def _cut_power(node: Node, size: float) -> None:
    node.round.crashes += 1
    node.round.breaks += 1
    node.machine.cut_power()
    node.start()


def _unplug(node: Node, size: float) -> None:
    node.round.breaks += 1
    node.radio.plugged = False
    time.sleep(0.1 + size)
    node.radio.plugged = True


def _hold(node: Node, seconds: float) -> None:
    """Keep a fault up for a second more, in which messages must keep coming."""
    time.sleep(seconds)
    witness = node.piped if node.piped.reading.is_set() else node.fed
    live = witness.live
    time.sleep(1.0)
    if witness.live == live:
        node.round.stalled_by.append(node.round.faults[-1])


def _fail_disk(state: Disk, node: Node, size: float) -> None:
    node.machine.set_disk(state)
    _hold(node, size)
    node.machine.set_disk(Disk.WORKING)


def _fail_uplink(how: str, node: Node, size: float) -> None:
    setattr(node.uplink, how, True)
    _hold(node, 2 * size)
    setattr(node.uplink, how, False)


def _stall(consumer: str, node: Node, size: float) -> None:
    node.round.delays += 1
    getattr(node, consumer).reading.clear()
    _hold(node, size)
    getattr(node, consumer).reading.set()


def _step_clock(node: Node, size: float) -> None:
    node.machine.step_clock(LONGEST_STEP_S * (2 * size - 1))
    _hold(node, 0)


NODE_FAULTS: dict[str, Callable[[Node, float], None]] = {
    **{f"kill {name}": partial(_kill, name) for name in ("dsp", "decoder", "supervisor")},
    **{f"freeze {name}": partial(_freeze, name) for name in ("dsp", "decoder", "supervisor")},
    **{f"disk {state.name.lower()}": partial(_fail_disk, state) for state in Disk if state},
    **{f"uplink {how}": partial(_fail_uplink, how) for how in ("cut", "slow")},
    "stall standard output": partial(_stall, "piped"),
    "stall a port's consumer": partial(_stall, "fed"),
    "power cut": _cut_power,
    "unplug the radio": _unplug,
    "step the clock": _step_clock,
}


def _end_central(cutting_power: bool, central: Central, size: float) -> None:
    (central.machine.cut_power if cutting_power else central.machine.kill)()
    central.start()


def _freeze_central(central: Central, size: float) -> None:
    process = central.machine.processes()["supervisor"]
    process.suspend()
    time.sleep(4 * size)
    process.resume()


def _fail_central_disk(state: Disk, central: Central, size: float) -> None:
    central.machine.set_disk(state)
    time.sleep(4 * size)
    central.machine.set_disk(Disk.WORKING)


CENTRAL_FAULTS: dict[str, Callable[[Central, float], None]] = {
    "kill central": partial(_end_central, False),
    "power cut at central": partial(_end_central, True),
    "freeze central": _freeze_central,
    "central's disk full": partial(_fail_central_disk, Disk.FULL),
    "central's disk broken": partial(_fail_central_disk, Disk.BROKEN),
}
