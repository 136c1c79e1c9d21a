"""Check a target's timeline against the truth of each 5 s bucket."""

import bisect
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tests.harness.fleet_sim import air
from tests.harness.fleet_sim.truth import BUCKET, SECOND, Counts

SHORTEST_HOLE_NS = 30 * SECOND  # of a strong target, which must show on any range
LEAST_DEFINITE_SHARE = 0.9  # of a strong target's holes


def _faults(stretch: Mapping[str, Any], buckets: list[Counts], target: int) -> Iterator[str]:
    """Yield what is untrue in one stretch, given the counts of each bucket that has any."""
    address, state = f"{target:06x}", stretch["state"]
    count = (stretch["to_ns"] - stretch["from_ns"]) // BUCKET

    def having(*terms: Any) -> int:
        return sum(any(true[term] for term in terms) for true in buckets)

    listened = sum(true["listening"] >= BUCKET for true in buckets)
    if (state == "heard") != bool(having((address, "messages"))):
        yield "it is wrong about whether the target was heard"
    if state != "heard" and having((address, "dropped")) != count * (state == "lost"):
        yield "it is wrong about whether the target's frames were dropped"
    # Nodes whose clocks differ have a shared target's frames in different buckets.
    missed = [(address, "traceless"), *[(address, "unknown")] * (target != air.SHARED)]
    if state == "silent" and having(*missed):
        yield "the target sent"
    if state == "silent" and listened < count:
        yield "no node listened"
    if state == "blind" and not having("blind"):
        yield "no node was blind"
    if state == "not covered" and listened == count and target != air.SHARED:
        yield "its node listened"


def _hidden_holes(stretch: Mapping[str, Any], heard_ns: list[int]) -> Iterator[str]:
    edges_ns = [stretch["from_ns"] - BUCKET, *heard_ns, stretch["to_ns"]]
    for before_ns, after_ns in itertools.pairwise(edges_ns):
        if after_ns - before_ns - BUCKET >= SHORTEST_HOLE_NS:
            yield f"it hides a hole after {before_ns}"


def check(
    reported: Mapping[str, Any],
    truth: Iterable[tuple[int, str, Counts]],
    target: int,
    answers: Counter[str],
) -> Iterator[str]:
    """Yield each error of a timeline, and count a strong target's holes in `answers`."""
    buckets: dict[int, Counts] = defaultdict(Counter)
    for at_ns, _, counts in truth:
        buckets[at_ns].update(counts)
    starts_ns, reached_ns = sorted(buckets), reported["from_ns"]
    for stretch in reported["timeline"]:
        if stretch["from_ns"] != reached_ns:
            yield f"the timeline skips from {reached_ns}"
        first, end = (bisect.bisect_left(starts_ns, stretch[e]) for e in ("from_ns", "to_ns"))
        own_ns, reached_ns = starts_ns[first:end], stretch["to_ns"]
        faults = [*_faults(stretch, [buckets[at_ns] for at_ns in own_ns], target)]
        if stretch["state"] == "heard" and air.is_strong(target):
            heard_ns = [at_ns for at_ns in own_ns if buckets[at_ns][f"{target:06x}", "messages"]]
            faults += _hidden_holes(stretch, heard_ns)
        yield from (f"{stretch} is wrong: {text}" for text in faults)
    if reached_ns != reported["to_ns"]:
        yield f"the timeline ends at {reached_ns}"
    for hole in reported["holes"] if air.is_strong(target) else ():
        states = {part["state"] for part in hole["parts"]}
        answers["unsure" if "possibly lost" in states else "definite"] += 1
        answers["silent in an overload"] += any(
            part["state"] == "silent" and part["node_messages_lost"] for part in hole["parts"]
        )


def check_answers(answers: Counter[str]) -> Iterator[str]:
    if answers["definite"] < LEAST_DEFINITE_SHARE * (answers["definite"] + answers["unsure"]):
        yield f"too few of the strong targets' holes got a definite answer: {dict(answers)}"
