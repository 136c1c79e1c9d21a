"""How long a node was down, from true times alone. It uses no product code.

From its first samples to its stop, a node is down whenever no batch that survives holds the time.
Across a reboot the node has only its wall clock, so a step of that clock is expected in the sum.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple

EventKind = Literal["start", "commit", "last commit", "stop", "batch"]


class Event(NamedTuple):
    """A decoder started, a checkpoint was made, or the node began its stop.

    `batch` is for each stretch that a batch holds.
    """

    kind: EventKind
    at_ns: int
    clock_error_ns: int
    booted_ns: int
    start: str  # names its supervisor
    launched_ns: int  # when its supervisor started
    length_ns: int = 0  # of the stretch


def down_ns(events: Iterable[Event]) -> int:
    total_ns = 0
    reached: Event | None = None  # the time up to which all is counted, while time is owed
    commit: Event | None = None
    unmeasured_ns: int | None = None  # by the wall clock, the start of an outage
    for event in events:
        kind, at_ns, error_ns, booted_ns, _, launched_ns, length_ns = event
        if kind in ("commit", "last commit"):
            commit = event
            continue
        if kind == "start":
            at_ns, event = launched_ns, event._replace(at_ns=launched_ns)
            rebooted = commit is not None and commit.booted_ns != booted_ns
            reached = reached or (commit if commit and commit.kind == "commit" else None)
            unmeasured_ns = None if rebooted else unmeasured_ns
            if reached and rebooted:
                from_ns = reached.at_ns + reached.clock_error_ns
                unmeasured_ns = from_ns if at_ns + error_ns < from_ns else None
                total_ns += at_ns - (booted_ns if unmeasured_ns else from_ns - error_ns)
                reached = event
            if not reached or (commit and commit.start == event.start):
                continue
        if kind == "batch" and unmeasured_ns and booted_ns + error_ns > unmeasured_ns:
            total_ns, unmeasured_ns = total_ns + booted_ns + error_ns - unmeasured_ns, None
        total_ns += max(at_ns - reached.at_ns, 0) if reached else 0
        reached = None if kind == "stop" else event._replace(at_ns=at_ns + length_ns)
    return total_ns
