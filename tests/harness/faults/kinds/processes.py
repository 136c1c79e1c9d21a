"""Faults in which a node's processes or threads die or freeze."""

import contextlib
import signal
import time
from functools import partial

import psutil

from tests.harness.faults.hook.sitecustomize import THREADS
from tests.harness.faults.kinds.fault import Fault, Phases, Resource
from tests.harness.faults.node import HANG_S, Node
from tests.harness.faults.waiting import until

ALL = ("supervisor", "dsp", "decoder")
KILLS = 4  # in a row
MIN_BACKOFF_S = 1.0  # after the last of them


def _gone(process: psutil.Process) -> bool:
    return not process.is_running()


def kill_each(node: Node, stream: str | None, name: str, number: int, count: int) -> float:
    """Signal a stage each time it starts, `count` times. Return the time of the last signal."""
    for _ in range(count):
        until(f"a new {name}", lambda: name in node.machine.processes(stream), 0.02)
        process, killed_at = node.machine.processes(stream)[name], time.monotonic()
        process.send_signal(number)
        until(f"the end of the {name}", partial(_gone, process), 0.02)
    return killed_at


def _kill_stage(name: str, node: Node, size: float) -> Phases:
    process = node.processes()[name]
    process.suspend()  # The stage must not use the disk, which `crash` repairs.
    node.crash(name)
    process.kill()
    yield 0


def _keep_killing(node: Node, size: float) -> Phases:
    name = "dsp" if size < 0.5 else "decoder"
    node.crash(name)
    node.deaths[name] += KILLS - 1
    killed_at = kill_each(node, node.stream, name, signal.SIGKILL, KILLS)
    until(f"a new {name}", lambda: name in node.processes(), 0.02)
    if (waited_s := time.monotonic() - killed_at) < MIN_BACKOFF_S:
        node.note([f"after {KILLS} kills, the {name} started again in {waited_s:.2f} s"])
    yield 0


def _kill_supervisor(node: Node, size: float) -> Phases:
    node.processes()["supervisor"].kill()
    node.crash(*ALL)
    node.start()
    yield 0


def cut_power(node: Node) -> None:
    node.machine.cut_power()
    node.crash(*ALL)


def _cut_power(node: Node, size: float) -> Phases:
    cut_power(node)
    node.start()
    yield 0


def _freeze(name: str, node: Node, size: float) -> Phases:
    """Suspend a process, sometimes for long enough that the supervisor kills it as hung."""
    process = node.processes()[name]
    if name == "dsp":
        node.round.breaks += 1
    node.round.delays += 1
    with node.round.holding(*["commits"] * (name == "decoder")):
        process.suspend()
        yield 1.3 * HANG_S * size**2
        with contextlib.suppress(psutil.NoSuchProcess):
            process.resume()
    if name != "supervisor":
        node.round.frozen[name] = time.monotonic()


def _end_thread(name: str, node: Node, size: float) -> Phases:
    decoder = node.processes()["decoder"]
    node.crash("decoder")
    with node.round.holding(*["output"] * (name == "output")):
        decoder.send_signal(signal.SIGRTMIN + THREADS.index(name))
        node.until("a restart for the dead thread", partial(_gone, decoder))
    node.round.crashes.append(time.monotonic())  # The process ended between the two times.
    yield 0


_WATCHED = Resource.DECODER | Resource.SUPERVISOR  # for faults that wait for the supervisor to act
FAULTS = {
    "kill dsp": Fault(partial(_kill_stage, "dsp"), Resource.DSP, True),
    "kill decoder": Fault(partial(_kill_stage, "decoder"), Resource.DECODER, True),
    "kill supervisor": Fault(_kill_supervisor, Resource.PROCESSES, True),
    "keep killing a stage": Fault(_keep_killing, Resource.PROCESSES, True),
    "power cut": Fault(_cut_power, Resource.PROCESSES | Resource.CLOCK, True),
    "freeze dsp": Fault(partial(_freeze, "dsp"), Resource.DSP | Resource.DISK, True),
    "freeze decoder": Fault(partial(_freeze, "decoder"), Resource.DECODER | Resource.DISK, True),
    "freeze supervisor": Fault(partial(_freeze, "supervisor"), Resource.SUPERVISOR, True),
    "the feed thread dies": Fault(partial(_end_thread, "feeds"), _WATCHED, True),
    # A thread that is blocked in a system call gets its exception only when the call returns.
    "the output thread dies": Fault(
        partial(_end_thread, "output"),
        _WATCHED | Resource.CONSUMERS | Resource.RADIO | Resource.DSP,
        True,
    ),
    "the delivery thread dies": Fault(
        partial(_end_thread, "central"), _WATCHED | Resource.UPLINK, True
    ),
}
