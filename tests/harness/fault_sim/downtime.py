"""Work out how long a node was down, from true times alone. This uses none of the product's code.

From its first samples to its stop, a node is down for all time that no surviving batch covers.
Across a reboot the node has only its wall clock, so a step of that clock is expected in the sum.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple

EventKind = Literal["start", "commit", "last commit", "stop", "batch"]


class Event(NamedTuple):
    """A decoder's start, a checkpoint, a stop, or one span of time that a batch covers."""

    kind: EventKind
    at_ns: int
    clock_error_ns: int
    booted_ns: int
    supervisor_id: str
    launched_ns: int  # the supervisor's start
    length_ns: int = 0  # of a batch's span


def down_ns(events: Iterable[Event]) -> int:
    total_ns = 0
    reached: Event | None = None  # the end of the counted time, or None after a clean stop
    commit: Event | None = None
    unmeasured_ns: int | None = None  # the start of an outage that the wall clock cannot measure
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
            if not reached or (commit and commit.supervisor_id == event.supervisor_id):
                continue
        if kind == "batch" and unmeasured_ns and booted_ns + error_ns > unmeasured_ns:
            total_ns, unmeasured_ns = total_ns + booted_ns + error_ns - unmeasured_ns, None
        total_ns += max(at_ns - reached.at_ns, 0) if reached else 0
        reached = None if kind == "stop" else event._replace(at_ns=at_ns + length_ns)
    return total_ns
