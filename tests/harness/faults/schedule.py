"""Decide from a seed which node gets which faults, and which of those faults overlap."""

import random
from typing import NamedTuple

from tests.harness.faults.kinds import CENTRAL_FAULTS, NODE_FAULTS

# Nodes take these in turn. Among the first six nodes, each of three protocols has one that spills.
POLICIES = ("spill", "snr", "spill", "throttle", "spill", "drop-oldest", "drop-newest")
MAX_OVERLAP = 4  # faults in a round
OPEN_ROUNDS = 3  # of each node, that a further fault may join
LONGEST_WAIT_S = 0.7  # one checkpoint, so that a fault begins anywhere in the commit cycle
KINDS = (*NODE_FAULTS, *CENTRAL_FAULTS)


class Injection(NamedTuple):
    name: str
    wait_s: float  # before the fault begins
    size: float  # from 0 to 1


def policy(node: int) -> str:
    return POLICIES[node % len(POLICIES)]


def has_side_stream(node: int, nodes: int) -> bool:
    return node % 4 == 1 or nodes == 1


def draw(kinds: list[str], count: int, chance: random.Random) -> list[Injection]:
    """Draw the kinds in shuffled rounds, so that even a short run has every kind."""
    names = [name for _ in range(0, count, len(kinds)) for name in chance.sample(kinds, len(kinds))]
    return [
        Injection(name, LONGEST_WAIT_S * chance.random(), chance.random()) for name in names[:count]
    ]


def _suits(name: str, node: int, nodes: int) -> bool:
    has = {"spill": policy(node) == "spill", "side stream": has_side_stream(node, nodes)}
    return has.get(NODE_FAULTS[name].needs, True)


def _fits(name: str, others: list[Injection]) -> bool:
    resources = NODE_FAULTS[name].resources
    return len(others) < MAX_OVERLAP and not any(
        resources & NODE_FAULTS[o.name].resources for o in others
    )


def into_rounds(faults: list[Injection], nodes: int) -> list[list[list[Injection]]]:
    """Return each node's rounds. A fault joins the smallest round that it fits, or opens one."""
    rounds: list[list[list[Injection]]] = [[] for _ in range(nodes)]
    for fault in faults:
        suited = [own for n, own in enumerate(rounds) if _suits(fault.name, n, nodes)]
        # Only the last few rounds stay open, or a long run would end with faults that run alone.
        recent = [each for own in suited for each in own[-OPEN_ROUNDS:] if _fits(fault.name, each)]
        if recent:
            min(recent, key=len).append(fault)
        else:
            min(suited, key=len).append([fault])
    return rounds
