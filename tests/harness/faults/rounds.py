"""Put a node through faults that overlap.

disk full    ├─────────────────────────────────────┤
uplink cut      ├──────────────────────────────────┤
freeze dsp          ├──────┤
kill decoder           │      a message comes out ▲  radio quiet, audit, checks at central
"""

import contextlib
import time

from tests.harness.faults.audit import FRESH_S
from tests.harness.faults.kinds import NODE_FAULTS
from tests.harness.faults.kinds.fault import Phases, Resource
from tests.harness.faults.node import Node
from tests.harness.faults.schedule import Injection

MAX_DEATHS = 2  # of a stage. Then the node is restarted, before its backoff grows long.


def _order(drawn: Injection) -> tuple[bool, bool, bool]:
    """Return a sort key that starts faults that need a working node before those that stop it."""
    fault = NODE_FAULTS[drawn.name]
    return fault.interrupts, Resource.RADIO in fault.resources, fault.resources == Resource.DISK


def _end(started: list[tuple[float, Phases]]) -> None:
    for due, phases in sorted(started, key=lambda each: each[0]):
        time.sleep(max(due - time.monotonic(), 0))
        next(phases, None)


def run_round(node: Node, faults: list[Injection]) -> None:
    faults = sorted(faults, key=_order)
    lasting: list[tuple[float, Phases]] = []
    interrupting: list[tuple[float, Phases]] = []
    with contextlib.ExitStack() as locks:
        with node.audited([drawn.name for drawn in faults]):
            if any(Resource.HISTORY in NODE_FAULTS[drawn.name].resources for drawn in faults):
                locks.enter_context(node.history_lock)
            for name, wait_s, size in faults:
                time.sleep(wait_s)
                phases = NODE_FAULTS[name].phases(node, size)
                due = next(phases) + time.monotonic()
                (interrupting if NODE_FAULTS[name].interrupts else lasting).append((due, phases))
            _end(interrupting)
            node.round.delays += bool(interrupting)
            time.sleep(max([0, *(due - time.monotonic() for due, _ in lasting)]))
            began = time.monotonic()
            node.await_messages()
            if (waited_s := node.lasted_s(began, time.monotonic())) > FRESH_S and not interrupting:
                node.note([f"5: no message came out for {waited_s:.1f} s"])
            _end(lasting)
        for _, phases in reversed(lasting + interrupting):
            next(phases, None)
    if max(node.deaths.values(), default=0) > MAX_DEATHS:
        node.stop()
        node.start_and_settle()
