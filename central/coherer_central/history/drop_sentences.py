"""Write the sentences with which a drop report opens."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from coherer_central.formatting import LOSS_CAUSES, MISHAPS, counted, duration, interval, percent
from coherer_central.history.account import NEGLIGIBLE_MESSAGES, Cell, account, estimate
from coherer_central.history.members import Member
from coherer_central.history.selection import Selection

# A node that covers less of a period than this is pointed out. It is below 1, since the last few
# seconds are always still on their way.
FULL_COVERAGE = 0.9
ROUNDING_S = 1e-6  # by which two sums of the same times may differ


def _why_incomplete(whole: Cell) -> list[str]:
    """Return the reasons for which some reports or gap records never reached central."""
    return sorted(
        {
            MISHAPS.get(cause.policy, cause.policy)
            for cause in whole.losses
            if cause.kind == "outbox"
            and cause.policy != "merged"
            and {"reports", "gaps"} & set(cause.frame_class.split(","))
        }
    )


def _main_reason(causes: list[dict[str, Any]], amount: str) -> str:
    """Return a "because" clause for the reason with the most `amount`, over all frame classes."""
    by_reason: dict[str, float] = defaultdict(float)
    for row in causes:
        by_reason[row["policy"]] += row[amount]
    reason = max(by_reason, key=by_reason.__getitem__)
    is_most = by_reason[reason] > sum(by_reason.values()) / 2
    extent = (
        "" if len(by_reason) == 1 else "mostly " if is_most else "for several reasons, chiefly "
    )
    return f"{extent}because {LOSS_CAUSES.get(reason, f'of {reason}')}"


def _loss_sentences(whole: Cell, causes: list[dict[str, Any]]) -> Iterator[str]:
    lost, heard, frames = whole.messages_lost, whole.figures["messages"], whole.dropped
    is_all_in_frames = frames and whole.messages_missed < NEGLIGIBLE_MESSAGES
    if lost >= NEGLIGIBLE_MESSAGES:
        messages = counted(max(lost, 1), "message") + (" were" if lost >= 1.5 else " was")
        where = f" in {counted(frames, 'frame')}," if is_all_in_frames else ""
        why = _main_reason(causes, "estimated_messages_lost")
        yield f"About {messages} lost ({percent(lost / (lost + heard))} of all),{where} {why}."
    elif frames:
        why = _main_reason([row for row in causes if row["count"]], "count")
        yield f"Probably no message was lost: {counted(frames, 'frame')} of noise went {why}."
    else:
        yield f"No frame was dropped, and {heard:,} messages were heard."
    if any(limits := estimate(whole.losses.values())["estimated_messages_lost_interval"]):
        yield f"The 95% interval of the loss is {interval(limits)}."
    if lost >= NEGLIGIBLE_MESSAGES and not frames:
        yield "No frame was dropped."
    elif lost >= NEGLIGIBLE_MESSAGES and not is_all_in_frames:
        held = counted(max(lost - whole.messages_missed, 0), "message")
        yield f"The {counted(frames, 'frame')} dropped held about {held}."


def _blind_time_sentence(whole: Cell) -> str:
    estimated_s, blind = whole.lost("estimated_blind_s", "blind"), duration(whole.blind_s)
    if not estimated_s:
        return f"Radios were blind for {blind}, and what was sent then is not counted."
    if (rest_s := whole.blind_s - estimated_s) < ROUNDING_S:
        return f"Radios were blind for {blind}, and the estimate includes what was sent then."
    return (
        f"Radios were blind for {blind}: the estimate includes what was sent in "
        f"{duration(estimated_s)} of that, but not in the other {duration(rest_s)}."
    )


def why_no_records(db: sa.Connection, chosen: Selection, members: Sequence[Member]) -> str | None:
    """Say why a selection has no record, and which filter is the cause. None if it has records."""

    def has_records(selection: Selection) -> bool:
        cells = account(db, selection)
        return any(any(cell.figures.values()) or cell.losses for cell in cells)

    if has_records(chosen):
        return None
    is_one, any_mission = len(set(chosen.nodes)) == 1, replace(chosen, mission=None)
    subject = "The chosen node" + "s" * (not is_one) if chosen.nodes else "Nodes"
    if chosen.mission is not None and has_records(any_mission):
        which = f"on the mission {chosen.mission}" if chosen.mission else "outside a mission"
        verdict = "it was not" if is_one else "none of them was"
        return f"{subject} reported in this period, but {verdict} {which}."
    if not chosen.past:
        return "This period has not begun, so nothing is known of it."
    if any(member.unreported_s >= chosen.past.seconds for member in members):
        return "This period is not reported yet. Its records will come with the next uploads."
    if chosen.nodes and has_records(replace(any_mission, nodes=())):
        return f"{subject} did not report in this period, although other nodes did."
    return "No node reported in this period, so nothing is known of it."


def of_each_node(coverages: Iterable[float]) -> Iterator[str]:
    """Yield the sentences on the nodes that did not cover the period."""
    short = [coverage for coverage in coverages if coverage < FULL_COVERAGE]
    if partly := len(short) - short.count(0):
        yield f"{counted(partly, 'node')} covered only part of the period."
    if absent := short.count(0):
        yield f"{counted(absent, 'node')} covered none of the period."


def of_all_nodes(count: int, coverage: float, absent: int) -> Iterator[str]:
    """Yield the sentences on the coverage of a fleet that is too large to sum node by node."""
    yield f"Together, the {counted(count, 'node')} covered {coverage:.1%} of the period."
    if absent:
        yield f"{counted(absent, 'node')} reported nothing of it."


def unreported(members: Iterable[Member]) -> Iterator[str]:
    """Yield the sentence on the newest seconds, if nodes that upload seldom still hold them."""
    if held_s := [member.unreported_s for member in members if member.unreported_s]:
        holders = f"{counted(len(held_s), 'node')} {'has' if len(held_s) == 1 else 'have'}"
        yield f"{holders} not reported the newest seconds yet, up to {duration(max(held_s))}."


def opening(
    whole: Cell,
    causes: list[dict[str, Any]],
    coverage: Iterable[str],
    why_empty: Callable[[], str | None],
) -> Iterator[str]:
    """Yield the sentences with which a drop report opens."""
    figures, incomplete = whole.figures, _why_incomplete(whole)
    forgone = figures["estimated_messages_forgone"]
    if incomplete:
        yield f"Records of this period are missing, because {' and '.join(incomplete)}."
    if not (figures["seconds"] or figures["produced"] or forgone or causes or whole.blind_s):
        yield (not incomplete and why_empty()) or "Nothing is known of this period."
        return
    if incomplete:
        yield "These figures are for the rest."
    yield from _loss_sentences(whole, causes)
    if whole.blind_s:
        yield _blind_time_sentence(whole)
    if forgone >= NEGLIGIBLE_MESSAGES:
        share = percent(forgone / (forgone + whole.messages_lost + figures["messages"]))
        yield (
            f"The automatic effort gave up about {counted(max(forgone, 1), 'message')} "
            f"({share} of what the effort max would hear), which is not counted as a loss."
        )
    if unknown := figures["unknown"]:
        yield f"Crashes left {counted(unknown, 'frame')} unaccounted for."
    if whole.undecided and not incomplete:
        yield f"The fate of {counted(whole.undecided, 'frame')} is not known yet."
    yield from coverage
