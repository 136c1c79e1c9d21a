"""Decide for each stretch of time whether a target was heard, and if not, why not.

A stretch is lost only if the target's own frames were dropped. It is silent only if a node listened
and would have noticed the target's frames. Between those it is possibly lost. This module does no
I/O.
"""

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from coherer_central.formatting import BLIND_CAUSES, LOSS_CAUSES
from coherer_central.history.account import NEGLIGIBLE_MESSAGES, Cell
from coherer_central.history.habits import Habit, Habits, Rhythm, Step, Tally
from coherer_core.buckets import BUCKET_S, Span
from coherer_core.records.reasons import EFFORT, Reason

LISTENING_SLACK_S = 0.1  # the listening time that a step may lack, since a node's clock is steered
UNLISTENED_SHARE = 0.02  # the share that a step may lack if its records were shared out by time
# An overloaded node vouches for silence if it would notice at least this share of the target's
# frames, and would miss all of its usual messages with at most this probability. Stricter limits
# leave more holes as possibly lost.
LEAST_NOTICED_SHARE, MOST_MISS_PROBABILITY = 0.75, 0.01
# A target that was heard may have lost messages if it fell short of its usual count by this many
# standard deviations of a Poisson count.
SHORTFALL_SIGMAS = 2
MOSTLY_LOST_SHARE = 0.5  # Past this share lost, loss explains a heard step that has no position.
MAX_LOSS_STEPS = 300  # in the series of a target's losses, which is about one for 3 pixels
# Under these causes a node tallies every identifiable frame that it does not decode. Under any
# other, frames go without their headers being read.
NOTICING_CAUSES = {
    EFFORT, Reason.DROP_OLDEST, Reason.DROP_NEWEST, Reason.SNR, Reason.DECIMATE, Reason.THROTTLE,
    Reason.AGE, Reason.TOO_LARGE,
}  # fmt: skip
NO_RECORD = "the node was off, or its records have not come"
PART_OF_THE_TIME = "the node's records cover only part of the time around then"
FRAMES_DROPPED = "its frames were dropped"
CRASHED = "a crash took frames with it"
ANOTHER_MISSION = "the node was on another mission"
AT_ABOUT = " at about that time"  # follows the cause of blind time that lies somewhere in a cell


class State(StrEnum):
    """The states of a stretch of time. Where nodes disagree, the earlier state here wins."""

    HEARD = "heard"
    LOST = "lost"
    POSSIBLY_LOST = "possibly lost"
    BLIND = "blind"
    UNCOVERED = "not covered"
    SILENT = "silent"


class Verdict(NamedTuple):
    """The state of a step, with its cause and the node to which the cause applies."""

    state: State
    cause: str = ""
    node: int = 0


QUIET = Verdict(State.SILENT)
UNNOTICED = "the node was overloaded, but would have noticed the target's frames"


def _slack_s(cell: Cell) -> float:
    return UNLISTENED_SHARE * cell.span.seconds if cell.approximate else LISTENING_SLACK_S


def _unlistened_s(cell: Cell) -> float:
    """Return the time that a node did not listen. A clone can make that negative."""
    return float(cell.span.seconds - cell.figures["listening_s"])


def is_untroubled(cell: Cell) -> bool:
    """Return whether a node listened throughout a cell, once, and decoded all that it could."""
    return cell.is_calm or (
        abs(_unlistened_s(cell)) <= _slack_s(cell)
        and not (cell.losses or cell.undecided or cell.figures["unknown"])
    )


def _main_cause(cell: Cell, amount: str, words: Mapping[str, str], kind: str = "") -> str:
    """Describe the reason that has the most of an amount, among a cell's losses."""
    _, policy = max(
        (sums[amount], cause.policy)
        for cause, sums in cell.losses.items()
        if kind in ("", cause.kind)
    )
    return words.get(policy, policy)


def _overloaded(cell: Cell, node: int) -> Verdict:
    cause = _main_cause(cell, "estimated_messages_lost", LOSS_CAUSES)
    return Verdict(State.POSSIBLY_LOST, cause, node)


def _verdict(step: Step, node: int) -> Verdict | None:
    """Return one node's verdict on a step in which the target was not heard.

    Return None if the node listened throughout and lost messages, which may have been any target's.
    """
    cell, absence = step.cells.get(node), ANOTHER_MISSION if node in step.elsewhere else NO_RECORD
    if cell and cell.is_calm and node not in step.tallies:
        return QUIET
    if cell and cell.lacks_tallies:
        return Verdict(State.UNCOVERED, "the node's records of targets were lost", node)
    if step.tallies.get(node, Tally()).is_dropped:
        cause = cell and cell.dropped and _main_cause(cell, "count", LOSS_CAUSES, "frames")
        return Verdict(State.LOST, cause or FRAMES_DROPPED, node)
    if cell is None:
        return Verdict(State.UNCOVERED, absence, node)
    is_inexact = cell.span != step.span and cell.figures["listening_s"] > 0
    if cell.blind_s > _slack_s(cell):
        cause = _main_cause(cell, "blind_seconds", BLIND_CAUSES, "blind")
        if is_inexact:  # the blind time may lie in the rest of the cell
            return Verdict(State.POSSIBLY_LOST, cause + AT_ABOUT, node)
        return Verdict(State.BLIND, cause, node)
    if _unlistened_s(cell) > _slack_s(cell):
        return Verdict(State.UNCOVERED, PART_OF_THE_TIME if is_inexact else absence, node)
    if cell.figures["unknown"]:
        return Verdict(State.POSSIBLY_LOST, CRASHED, node)
    if cell.undecided:
        return Verdict(State.UNCOVERED, "frames are still to be decoded", node)
    return None if cell.messages_lost else QUIET


def _noticed_share(cell: Cell, habit: Habit) -> float:
    """Return the share of a target's frames that an overloaded node would have noticed."""
    traceless = cell.figures["unknown"] + sum(
        sums["estimated_messages_lost"]
        for cause, sums in cell.losses.items()
        # A node that does not measure its loss is too old to read the headers of throttled frames.
        if cause.policy not in NOTICING_CAUSES
        or (cause.policy == Reason.THROTTLE and not sums["measured_loss"])
    )
    everything = cell.figures["messages"] + cell.messages_lost + cell.figures["unknown"]
    return float(habit.identifiable_share * (1 - traceless / everything))


def _would_notice(step: Step, node: int, habits: Habits, overload_s: float) -> bool:
    """Return whether a node would have noticed a target that went on sending as usual.

    The step lies in `overload_s` seconds of overload in which the node noticed nothing of it.
    """
    lost_per_s = step.tallies.get(node, Tally()).messages_lost / step.span.seconds
    if lost_per_s * overload_s >= NEGLIGIBLE_MESSAGES:
        return False  # The node itself estimates that it lost some of the target's messages.
    habit = habits.at(step.span.from_ns)
    share = _noticed_share(step.cells[node], habit)
    return (
        share >= LEAST_NOTICED_SHARE
        and (1 - share) ** max(habit.messages_per_s * overload_s, 1) <= MOST_MISS_PROBABILITY
        and habits.seconds_near_hearings(step.span) >= step.span.seconds
    )


def _verdicts(
    hole: Sequence[Step], node: int, habits_of: Callable[[int], Habits]
) -> Iterator[Verdict]:
    """Yield one node's verdict on each step of a hole. Consecutive small losses add up."""
    judged = ((step, _verdict(step, node)) for step in hole)
    for verdict, pairs in itertools.groupby(judged, lambda pair: pair[1]):
        steps = [step for step, _ in pairs]
        if verdict:
            yield from [verdict] * len(steps)
        elif _lost_by_node(steps, node) < NEGLIGIBLE_MESSAGES:
            yield from [QUIET] * len(steps)
        else:
            overload_s = sum(step.span.seconds for step in steps)
            for step in steps:
                vouches = _would_notice(step, node, habits_of(node), overload_s)
                vouched = Verdict(State.SILENT, UNNOTICED, node)
                yield vouched if vouches else _overloaded(step.cells[node], node)


def _lost_by_node(steps: Sequence[Step], node: int) -> float:
    """Return the messages that a node lost in the cells of some steps, each cell counted once."""
    cells = {step.cells[node].span: step.cells[node] for step in steps if node in step.cells}
    return float(sum(cell.messages_lost for cell in cells.values()))


def _mostly_lost(step: Step, state: State) -> Verdict:
    """Return the verdict on a heard step that lost most messages, for the node that lost most."""
    cells = {node: step.cells[node] for node in step.tallies if node in step.cells}
    lossy = [node for node, cell in cells.items() if cell.messages_lost]
    if not lossy:
        return Verdict(state, FRAMES_DROPPED if state is State.LOST else CRASHED)
    node = max(lossy, key=lambda n: (step.tallies[n].messages_lost, cells[n].messages_lost))
    return _overloaded(cells[node], node)._replace(state=state)


def _hearers(step: Step) -> set[int]:
    return {node for node, tally in step.tallies.items() if tally.is_heard}


class Judged(NamedTuple):
    """A step with its verdict, and with the target's own counts over all nodes."""

    step: Step
    verdict: Verdict
    is_usual: bool  # whether the step lies in one of the target's usual pauses
    messages_possibly_lost: float


class Timeline:
    """The verdicts on a target's consecutive steps.

    If the target was not heard in any step, the verdicts are those of `usual_nodes`.
    """

    def __init__(self, steps: Sequence[Step], usual_nodes: set[int], rhythm: Rhythm) -> None:
        self._steps, self._rhythm, self._habits = steps, rhythm, dict[int, Habits]()
        self._judged: list[Judged] = []
        groups = [list(group) for _, group in itertools.groupby(steps, lambda s: s.is_heard)]
        for n, group in enumerate(groups):
            verdicts, is_usual = [Verdict(State.HEARD)] * len(group), False
            if not group[0].is_heard:
                before = _hearers(groups[n - 1][-1]) if n else set()
                after = _hearers(groups[n + 1][0]) if n + 1 < len(groups) else set()
                verdicts = list(
                    self._explain(group, before, after if before or after else usual_nodes)
                )
                length_s = Span(group[0].span.from_ns, group[-1].span.to_ns).seconds
                is_usual = length_s + BUCKET_S <= rhythm.usual_pause_s
            self._judged += [
                Judged(step, verdict, is_usual, self._possibly_lost(step, verdict))
                for step, verdict in zip(group, verdicts, strict=True)
            ]

    def _habits_of(self, node: int) -> Habits:
        if node not in self._habits:
            self._habits[node] = Habits(self._steps, node, self._rhythm)
        return self._habits[node]

    def _explain(
        self, hole: Sequence[Step], before: set[int], after: set[int]
    ) -> Iterator[Verdict]:
        """Yield a verdict on each step of a hole, from the nodes that heard the target next to it.

        A node that heard the target both before and after the hole can vouch for silence alone.
        """
        nodes, order = sorted(before | after | {n for s in hole for n in s.tallies}), list(State)
        by_node, has_drops = [], any(step.tallies for step in hole)
        for node in nodes:
            by_node.append(own := list(_verdicts(hole, node, self._habits_of)))
            if set(own) == {QUIET} and node in before and node in after and not has_drops:
                yield from own  # The other nodes cannot change this, and need not be asked.
                return
        for step, *each in zip(hole, *by_node, strict=True):
            vouched = [
                verdict
                for node, verdict in zip(nodes, each, strict=True)
                if verdict.state is State.SILENT and node in before and node in after
            ]
            if vouched and not step.tallies:
                yield min(vouched)
            else:
                nobody = Verdict(State.UNCOVERED, NO_RECORD)
                yield min(each, key=lambda verdict: order.index(verdict.state), default=nobody)

    def _possibly_lost(self, step: Step, verdict: Verdict) -> float:
        """Return the part of a target's shortfall that loss with no trace can explain."""
        shortfall = 0.0
        for node in [verdict.node] if verdict.state is State.POSSIBLY_LOST else step.tallies:
            cell, tally = step.cells.get(node), step.tallies.get(node, Tally())
            if cell is None or cell.is_calm:
                continue
            if not (node_lost := cell.messages_lost + cell.figures["unknown"]):
                continue
            habit = (habits := self._habits_of(node)).at(step.span.from_ns)
            usual = habit.messages_per_s * habits.seconds_near_hearings(step.span)
            missing = usual - tally.messages - tally.messages_lost
            if not step.tallies or missing > SHORTFALL_SIGMAS * math.sqrt(usual):
                traceless = usual * (1 - _noticed_share(cell, habit))
                shortfall += max(min(missing, traceless, node_lost - tally.messages_lost), 0)
        return shortfall

    def _within(self, span: Span) -> Sequence[Judged]:
        first, end = (
            bisect.bisect_left(self._judged, at_ns, key=lambda each: each.step.span.from_ns)
            for at_ns in span
        )
        return self._judged[first:end]

    def stretches(self, span: Span) -> list[dict[str, Any]]:
        """Join the consecutive steps of a span that have the same verdict."""
        found = []
        for verdict, group in itertools.groupby(self._within(span), lambda each: each.verdict):
            own = list(group)
            can_be_usual = verdict.state in (State.SILENT, State.POSSIBLY_LOST)
            found.append(
                _sums(own)
                | verdict._asdict()
                | {
                    "node_messages_lost": _lost_by_node([each.step for each in own], verdict.node),
                    "usual": can_be_usual and own[0].is_usual,
                }
            )
        return found

    def seconds_by_verdict(self, span: Span) -> dict[Verdict, float]:
        """Return a span's seconds under each verdict. A mostly lost step counts as lost."""
        seconds = defaultdict[Verdict, float](float)
        first = bisect.bisect(self._judged, span.from_ns, key=lambda each: each.step.span.to_ns)
        end = bisect.bisect_left(self._judged, span.to_ns, key=lambda each: each.step.span.from_ns)
        for each in self._judged[first:end]:
            verdict, part = each.verdict, span.overlap(each.step.span) or Span(0, 0)
            # The loss of a step that is partly outside the span may lie in that other part.
            if verdict.state is State.HEARD and part == each.step.span:
                sums = _sums([each])
                lost, possibly = sums["share_lost"], sums["share_possibly_lost"]
                if lost + possibly > MOSTLY_LOST_SHARE:
                    state = State.LOST if lost >= possibly else State.POSSIBLY_LOST
                    verdict = _mostly_lost(each.step, state)
            sure_s = part.seconds
            if verdict.state is State.BLIND and each.step.span.seconds > BUCKET_S:
                # An old step lasts a minute or more, and may have been blind for only a part.
                blind_s = BUCKET_S * math.ceil(each.step.cells[verdict.node].blind_s / BUCKET_S)
                sure_s = max(part.seconds - max(each.step.span.seconds - blind_s, 0), 0)
                nearby = Verdict(State.POSSIBLY_LOST, verdict.cause + AT_ABOUT, verdict.node)
                seconds[nearby] += part.seconds - sure_s
            seconds[verdict] += sure_s
        return {verdict: own_s for verdict, own_s in seconds.items() if own_s}

    def seconds_by_state(self, span: Span) -> dict[State, float]:
        seconds = defaultdict[State, float](float)
        for verdict, own_s in self.seconds_by_verdict(span).items():
            seconds[verdict.state] += own_s
        return dict(seconds)

    def losses(self, span: Span) -> list[dict[str, Any]]:
        """Return the target's share lost over time, for the steps in which it was heard too."""
        length_ns = max((span.to_ns - span.from_ns) // MAX_LOSS_STEPS, 1)

        def place(each: Judged) -> tuple[bool, int]:
            return each.step.is_heard, (each.step.span.from_ns - span.from_ns) // length_ns

        groups = itertools.groupby(self._within(span), place)
        rows = (_sums(list(group)) for (is_heard, _), group in groups if is_heard)
        return [row for row in rows if row["messages_lost"] or row["messages_possibly_lost"]]


def _sums(group: Sequence[Judged]) -> dict[str, Any]:
    """Return the span of some consecutive steps, and the target's counts in them."""
    tallies = [tally for each in group for tally in each.step.tallies.values()]
    whole = Tally(*map(sum, zip(*tallies, strict=True)))
    possibly, lost = sum(each.messages_possibly_lost for each in group), float(whole.messages_lost)
    everything = (whole.messages + lost + possibly) or 1
    return {
        "from_ns": group[0].step.span.from_ns,
        "to_ns": group[-1].step.span.to_ns,
        "messages": int(whole.messages),
        "frames_dropped_at_least": int(whole.dropped),
        "messages_lost": lost,
        "estimated_messages_lost": lost,
        "messages_possibly_lost": possibly,
        "share_lost": lost / everything,
        "share_possibly_lost": possibly / everything,
    }


def during(stretches: list[dict[str, Any]], from_ns: int, to_ns: int) -> list[dict[str, Any]]:
    """Return the stretches of a timeline that overlap a range."""
    first = bisect.bisect_right(stretches, from_ns, key=lambda stretch: stretch["to_ns"])
    return stretches[first : bisect.bisect_left(stretches, to_ns, key=lambda s: s["from_ns"])]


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
