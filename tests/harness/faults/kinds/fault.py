"""The definition of a fault at a node, and the resources that decide which faults can overlap."""

from collections.abc import Callable, Iterator
from enum import Flag, auto
from typing import Literal, NamedTuple

from tests.harness.faults.node import Node

# A fault begins, and yields the seconds for which it must last. It then ends, and may yield again.
# The code after that runs after the round's audit, with the radio quiet and every fault over.
Phases = Iterator[float]


class Resource(Flag):
    """Two faults that need the same resource do not overlap."""

    DSP = auto()
    DECODER = auto()
    SUPERVISOR = auto()
    RADIO = auto()
    DISK = auto()
    CLOCK = auto()
    UPLINK = auto()
    CONSUMERS = auto()
    HISTORY = auto()  # central's records of this node: no backup is restored meanwhile
    PROCESSES = DSP | DECODER | SUPERVISOR


class Fault(NamedTuple):
    phases: Callable[[Node, float], Phases]  # takes a node, and a size from 0 to 1
    resources: Resource
    interrupts: bool = False  # no message need come out while it lasts
    needs: Literal["", "spill", "side stream"] = ""
