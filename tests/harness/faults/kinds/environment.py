"""Faults of a node's disk, radio, uplink and consumers."""

import contextlib
import socket
from functools import partial

from tests.harness.faults.kinds.fault import Fault, Phases, Resource
from tests.harness.faults.machine import Disk
from tests.harness.faults.node import Node

IDLE_CLIENTS = 1200
IDLE_CLIENTS_BYTES = 50_000_000  # the most that they may add to the decoder's memory


def _unplug(node: Node, size: float) -> Phases:
    node.round.breaks += 1
    node.radio.plugged = False
    yield 0.1 + size
    node.radio.plugged = True


def _fail_disk(state: Disk, node: Node, size: float) -> Phases:
    with node.round.holding("commits"):
        node.machine.set_disk(state)
        yield 1 + size
        node.machine.set_disk(Disk.WORKING)


def _fail_uplink(how: str, node: Node, size: float) -> Phases:
    setattr(node.uplink, how, True)
    yield 1 + 2 * size
    setattr(node.uplink, how, False)


def _stall(consumer: str, node: Node, size: float) -> Phases:
    node.round.delays += 1
    with node.round.holding(*["output"] * (consumer == "piped")):
        getattr(node, consumer).reading.clear()
        yield 1 + size
        getattr(node, consumer).reading.set()


def _connect_idle_clients(node: Node, size: float) -> Phases:
    decoder = node.processes()["decoder"]
    before = decoder.memory_info().rss
    with contextlib.ExitStack() as clients:
        for _ in range(IDLE_CLIENTS):
            client = clients.enter_context(socket.socket())
            with contextlib.suppress(ConnectionError):  # The node may refuse a client.
                client.connect(("127.0.0.1", node.port))
        yield 2 + size
        if (
            decoder.is_running()
            and (grown := decoder.memory_info().rss - before) > IDLE_CLIENTS_BYTES
        ):
            node.note([f"2: idle clients took {grown} bytes of memory"])


FAULTS = {
    **{f"disk {s.name.lower()}": Fault(partial(_fail_disk, s), Resource.DISK) for s in Disk if s},
    **{
        f"uplink {how}": Fault(partial(_fail_uplink, how), Resource.UPLINK)
        for how in ("cut", "slow")
    },
    "stall standard output": Fault(partial(_stall, "piped"), Resource.CONSUMERS),
    "stall a port's consumer": Fault(partial(_stall, "fed"), Resource.CONSUMERS),
    f"{IDLE_CLIENTS:,} idle clients": Fault(
        _connect_idle_clients, Resource.CONSUMERS | Resource.DECODER
    ),
    "unplug the radio": Fault(_unplug, Resource.RADIO, True),
}
