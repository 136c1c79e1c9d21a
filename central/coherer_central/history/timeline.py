"""Decide for each stretch of time whether a target was heard, and if not, why not.

Silence is claimed only for time in which a node listened, lost no message, and has reported so.
This module does no I/O.
"""

import bisect
import itertools
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from coherer_central.formatting import BLIND_CAUSES, LOSS_CAUSES
from coherer_central.history.account import NEGLIGIBLE_MESSAGES, Cell
from coherer_core.buckets import Span

LISTENING_SLACK_S = 0.1  # the listening time that a step may lack, since a node's clock is steered
UNLISTENED_SHARE = 0.02  # the share that a step may lack if its records were shared out by time
# A pause is usual up to this multiple of the median time between hearings, which allows for one
# missed report. A higher value lists fewer holes.
USUAL_INTERVALS = 2.5
LEAST_INTERVALS = 4  # the fewest intervals from which that median is taken
LEAST_MESSAGES = 3  # the fewest messages from which a target's rate is taken
LONGEST_USUAL_S = 420  # the slowest AIS stations report every 6 minutes
NO_RECORD = "the node was off, or its records have not come"


class State(StrEnum):
    """The states of a stretch of time. Where nodes disagree, the earlier state here wins."""

    HEARD = "heard"
    LOST = "lost"
    BLIND = "blind"
    UNCOVERED = "not covered"
    SILENT = "silent"


@dataclass
class Step:
    """The nodes' records about one target in one step of time."""

    span: Span
    heard: dict[int, int] = field(default_factory=dict)  # messages, by node
    dropped: dict[int, int] = field(default_factory=dict)  # frames known to be the target's
    lost: dict[int, float] = field(default_factory=dict)  # the messages in those frames
    cells: dict[int, Cell] = field(default_factory=dict)


class Verdict(NamedTuple):
    """The state of a step, with its cause and the node to which the cause applies."""

    state: State
    cause: str = ""
    node: int = 0


def _main_cause(cell: Cell, kind: str, amount: str, words: Mapping[str, str]) -> str:
    """Describe the reason that has the most of an amount, among a cell's losses of one kind."""
    policy = max((sums[amount], c.policy) for c, sums in cell.losses.items() if c.kind == kind)[1]
    return words.get(policy, policy)


def _dropped_verdict(cell: Cell | None, node: int) -> Verdict:
    """Return the verdict on a step in which the target's own frames were dropped."""
    if cell and cell.dropped:
        return Verdict(State.LOST, _main_cause(cell, "frames", "count", LOSS_CAUSES), node)
    return Verdict(State.LOST, "its frames were dropped", node)


def _lost_verdict(cell: Cell, node: int) -> Verdict:
    """Return the verdict on a step in which a node lost messages, perhaps the target's."""
    amount = "estimated_messages_lost"
    if cell.lost(amount, "frames") >= min(cell.lost(amount, "blind"), NEGLIGIBLE_MESSAGES):
        return Verdict(State.LOST, _main_cause(cell, "frames", amount, LOSS_CAUSES), node)
    return Verdict(State.BLIND, _main_cause(cell, "blind", "blind_seconds", BLIND_CAUSES), node)


def _verdict(step: Step, node: int) -> Verdict:
    """Return one node's verdict on a step in which the target was not heard."""
    cell = step.cells.get(node)
    if cell and any(
        cause.kind == "outbox" and cause.policy != "merged" and "targets" in cause.frame_class
        for cause in cell.losses
    ):
        return Verdict(State.UNCOVERED, "the node's records of targets were lost", node)
    if step.dropped.get(node):
        return _dropped_verdict(cell, node)
    if cell is None:
        return Verdict(State.UNCOVERED, NO_RECORD, node)
    if cell.lost("estimated_messages_lost", "frames") >= NEGLIGIBLE_MESSAGES:
        return _lost_verdict(cell, node)
    if cell.figures["unknown"]:
        return Verdict(State.LOST, "a crash took frames with it", node)
    unlistened_s = UNLISTENED_SHARE * step.span.seconds if cell.approximate else LISTENING_SLACK_S
    if cell.blind_s > unlistened_s:
        return Verdict(State.BLIND, _main_cause(cell, "blind", "blind_seconds", BLIND_CAUSES), node)
    if cell.messages_lost >= NEGLIGIBLE_MESSAGES:
        return _lost_verdict(cell, node)
    if cell.figures["listening_s"] < step.span.seconds - unlistened_s:
        return Verdict(State.UNCOVERED, NO_RECORD, node)
    if cell.undecided:
        return Verdict(State.UNCOVERED, "frames are still to be decoded", node)
    return Verdict(State.SILENT)


def _verdicts(hole: Sequence[Step], node: int) -> Iterator[Verdict]:
    """Yield one node's verdict on each step of a hole. Consecutive small losses add up."""

    def is_small_loss(pair: tuple[Step, Verdict]) -> bool:
        step, verdict = pair
        return verdict.state is State.SILENT and step.cells[node].messages_lost > 0

    for small, group in itertools.groupby(((s, _verdict(s, node)) for s in hole), is_small_loss):
        pairs = list(group)
        adds_up = (
            small
            and sum(step.cells[node].messages_lost for step, _ in pairs) >= NEGLIGIBLE_MESSAGES
        )
        yield from (
            _lost_verdict(step.cells[node], node) if adds_up else own for step, own in pairs
        )


def _explain(hole: Sequence[Step], before: set[int], after: set[int]) -> Iterator[Verdict]:
    """Yield a verdict on each step of a hole, from the nodes that heard the target next to it.

    A node that heard the target both before and after the hole can prove silence alone.
    """
    nodes = sorted(before | after | {node for step in hole for node in step.dropped})
    order = list(State)
    for step, *each in zip(hole, *(_verdicts(hole, node) for node in nodes), strict=True):
        is_proven_silent = any(
            verdict.state is State.SILENT and node in before and node in after
            for node, verdict in zip(nodes, each, strict=True)
        )
        if is_proven_silent and not any(step.dropped.values()):
            yield Verdict(State.SILENT)
        else:
            nobody = Verdict(State.UNCOVERED, NO_RECORD)
            yield min(each, key=lambda verdict: order.index(verdict.state), default=nobody)


def _usual_pause_s(steps: Sequence[Step]) -> float:
    """Return the longest pause that is usual for a target, or 0 if it was heard too seldom."""
    starts = [step.span.from_ns for step in steps if step.heard]
    intervals_s = [(b - a) * 1e-9 for a, b in itertools.pairwise(starts)]
    if len(intervals_s) < LEAST_INTERVALS:
        return 0.0
    return min(USUAL_INTERVALS * statistics.median(intervals_s), LONGEST_USUAL_S)


def stretches(steps: Sequence[Step], usual_nodes: set[int]) -> list[dict[str, Any]]:
    """Join consecutive steps that have the same verdict into the stretches of a timeline.

    If the target was not heard in any step, the verdicts are those of `usual_nodes`.
    """
    groups = [list(group) for _, group in itertools.groupby(steps, lambda step: bool(step.heard))]
    verdicts: list[Verdict] = []
    for n, group in enumerate(groups):
        if group[0].heard:
            verdicts += [Verdict(State.HEARD)] * len(group)
            continue
        before = set(groups[n - 1][-1].heard) if n else set()
        after = set(groups[n + 1][0].heard) if n + 1 < len(groups) else set()
        verdicts += _explain(group, before, after if before or after else usual_nodes)

    found, pause_s = [], _usual_pause_s(steps)
    for verdict, pairs in itertools.groupby(
        zip(verdicts, steps, strict=True), lambda pair: pair[0]
    ):
        group = [step for _, step in pairs]
        span = Span(group[0].span.from_ns, group[-1].span.to_ns)
        cells = [step.cells[verdict.node] for step in group if verdict.node in step.cells]
        found.append(
            span._asdict()
            | verdict._asdict()
            | {
                "messages": sum(sum(step.heard.values()) for step in group),
                "frames_dropped_at_least": sum(sum(step.dropped.values()) for step in group),
                "messages_lost": float(sum(sum(step.lost.values()) for step in group)),
                "node_messages_lost": float(sum(cell.messages_lost for cell in cells)),
                "usual": verdict.state is State.SILENT
                and span.seconds + group[0].span.seconds <= pause_s,
            }
        )
    _add_loss_estimates(found)
    return found


def _seconds(stretch: dict[str, Any]) -> float:
    return Span(stretch["from_ns"], stretch["to_ns"]).seconds


def _seconds_near_hearings(stretch: dict[str, Any], heard: Sequence[dict[str, Any]]) -> float:
    """Return the seconds of a stretch that lie within LONGEST_USUAL_S of a hearing.

    Further from a hearing, the target may well have been out of range.
    """
    n = bisect.bisect(heard, stretch["from_ns"], key=lambda other: other["from_ns"])
    since_s = [Span(other["to_ns"], stretch["from_ns"]).seconds for other in heard[:n][-1:]]
    until_s = [Span(stretch["to_ns"], other["from_ns"]).seconds for other in heard[n : n + 1]]
    return min(sum(max(LONGEST_USUAL_S - s, 0) for s in since_s + until_s), _seconds(stretch))


def _add_loss_estimates(found: list[dict[str, Any]]) -> None:
    """Set each stretch's `estimated_messages_lost`.

    The estimate comes from the target's usual rate. It is at most the node's whole loss, and at
    least the messages in the target's own dropped frames.
    """
    heard = [stretch for stretch in found if stretch["state"] is State.HEARD]
    pauses = [
        stretch
        for stretch in found
        if stretch["state"] is State.SILENT
        and _seconds(stretch) <= LONGEST_USUAL_S
        and heard
        and heard[0]["from_ns"] < stretch["from_ns"] < heard[-1]["from_ns"]
    ]
    messages = sum(stretch["messages"] for stretch in heard)
    rate = messages / sum(map(_seconds, heard + pauses)) if messages >= LEAST_MESSAGES else 0.0
    for stretch in found:
        stretch["estimated_messages_lost"] = 0.0
        if stretch["state"] is State.LOST:
            likely = min(
                rate * _seconds_near_hearings(stretch, heard), stretch["node_messages_lost"]
            )
            stretch["estimated_messages_lost"] += max(likely, stretch["messages_lost"])


def holes(found: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return each period in which the target was not heard, except for its usual pauses."""
    listed = []
    for heard, group in itertools.groupby(found, lambda stretch: stretch["state"] is State.HEARD):
        parts = list(group)
        if not (heard or all(part["usual"] for part in parts)):
            listed.append(
                {"from_ns": parts[0]["from_ns"], "to_ns": parts[-1]["to_ns"], "parts": parts}
            )
    return listed
