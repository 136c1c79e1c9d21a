"""Check the fleet's picture, tracking and coverage against the positions that the nodes decoded.

The rules are those of history/pauses.py, worked out one target and one pause at a time. None of
the product's code is used.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from tests.harness.fleet_sim import air
from tests.harness.fleet_sim.truth import BUCKET, SECOND, Fix, Truth
from tests.harness.fleet_sim.views import HOUR, Question

Stretch = tuple[int, int]
SLOT = 10 * SECOND
SLOWEST = 420 * SECOND  # the longest usual time between two reports
EARTH_RADIUS_NM = 3440.065


def _spells(starts_ns: Iterable[int], length_ns: int) -> list[Stretch]:
    found: list[Stretch] = []
    for at_ns in sorted(starts_ns):
        first_ns = found.pop()[0] if found and at_ns - found[-1][1] < 20 * SECOND else at_ns
        found.append((first_ns, at_ns + length_ns))
    return found


@dataclass
class Evidence:
    """The slots in which some nodes placed a target, and the buckets of its other frames."""

    placed: set[int] = field(default_factory=set)
    heard: set[int] = field(default_factory=set)
    dropped: set[int] = field(default_factory=set)

    def _is_usual(self, spells: list[Stretch], n: int) -> bool:
        """Return whether the pause after the spell numbered `n` is a usual one."""

        def interval(k: int) -> float:
            return spells[k + 1][0] - spells[k][1] + SLOT if 0 <= k < len(spells) - 1 else math.inf

        alike = 0
        for pairs in ([(n - 1, n), (n - 2, n - 1)], [(n + 1, n + 1), (n + 2, n + 2)]):
            for other, between in pairs:
                if interval(other) > SLOWEST or spells[between][1] - spells[between][0] > 3 * SLOT:
                    break
                alike += 2.5 * interval(other) >= interval(n)
        from_ns, to_ns = spells[n][1], spells[n + 1][0]
        return (
            interval(n) <= SLOWEST
            and alike >= 2
            and not any(from_ns <= at_ns < to_ns for at_ns in self.dropped)
            and not any(
                first <= (from_ns + to_ns) // 2 < end and end - first > 60 * SECOND
                for first, end in _spells(self.heard, BUCKET)
            )
        )

    def times(self, from_ns: int, to_ns: int, seen: Counter[str]) -> tuple[float, list[Stretch]]:
        """Return the seconds for which the target was tracked in a range, and its holes there."""
        spells, holes = _spells(self.placed, SLOT), []
        tracked = list(spells)
        for n, ((_, first), (end, _)) in enumerate(itertools.pairwise(spells)):
            if first < to_ns and end > from_ns:
                is_away = end - first > HOUR // 2
                kind = "absences" if is_away else "pauses" if self._is_usual(spells, n) else "holes"
                seen[kind] += 1
                tracked += [(first, end)] * (not is_away)
                holes += [(max(first, from_ns), min(end, to_ns))] * (kind == "holes")
        return _seconds((max(first, from_ns), min(end, to_ns)) for first, end in tracked), holes


def _seconds(stretches: Iterable[Stretch]) -> float:
    return sum(max(end - first, 0) for first, end in stretches) / SECOND


def _fixes(truth: Truth, span: Stretch, nodes: Collection[str], mission: str | None) -> list[Fix]:
    own = (fix for fix in truth.fixes if fix.node in nodes and mission in (None, fix.mission))
    return [fix for fix in own if span[0] <= fix.at_ns < span[1]]


def _evidence(asked: Question, span: Stretch, nodes: list[str]) -> dict[str, Evidence]:
    found = defaultdict[str, Evidence](Evidence)
    for fix in _fixes(asked.truth, span, nodes, asked.mission):
        found[fix.target].placed.add(fix.at_ns // SLOT * SLOT)
    for at_ns, _, counts in asked.truth.buckets(*span, nodes, asked.mission):
        for term, count in counts.items():
            if count and term[1] in ("messages", "dropped"):
                (found[term[0]].heard if term[1] == "messages" else found[term[0]].dropped).add(
                    at_ns
                )
    return found


def _differences(what: str, reported: dict[str, Any], true: dict[str, Any]) -> Iterator[str]:
    for key, value in true.items():
        if reported.get(key) != value:
            yield f"{what} has {reported.get(key)} for {key}, and not {value}"


def _shares(tracked_s: float, hole_s: float) -> dict[str, Any]:
    share = (tracked_s - hole_s) / tracked_s if tracked_s else None
    return {"tracked_s": tracked_s, "positioned_s": tracked_s - hole_s, "share": share}


def _check_why(asked: Question, row: dict[str, Any], holes: list[Stretch]) -> Iterator[str]:
    """Check that no state is given more seconds than the truth has room for."""
    target, room_s = row["target"], Counter[str]()
    for at_ns in (at_ns for hole in holes for at_ns in range(*hole, BUCKET)):
        true = asked.truth.total(at_ns, at_ns + BUCKET, asked.nodes, asked.mission)
        is_heard = true[target, "messages"] > 0
        room_s["heard"] += 5 * is_heard
        room_s["lost"] += 5 * (true[target, "dropped"] > 0)
        room_s["blind"] += 5 * (true["blind"] > 0 and not is_heard)
        room_s["silent"] += 5 * (
            true["listening"] > 0 and not (is_heard or true[target, "dropped"])
        )
    for state in room_s.keys() & row["why"]:
        if row["why"][state] > room_s[state]:
            yield f"{target} was not {state} for {row['why'][state]} s of its holes {holes}"
    if sum(row["why"].values()) + row["unexplained_s"] != row["hole_s"] or not row["cause"]:
        yield f"the holes of {target} are not all accounted for: {row}"


def _check_tracking(asked: Question, seen: Counter[str]) -> Iterator[str]:
    reported = asked._api("tracking", most=4).json()
    from_ns, to_ns = reported["from_ns"], min(reported["to_ns"], asked.now_ns)

    def times(nodes: list[str]) -> dict[str, tuple[float, list[Stretch]]]:
        found = _evidence(asked, (from_ns - HOUR, to_ns + HOUR), nodes)
        every = {target: own.times(from_ns, to_ns, seen) for target, own in found.items()}
        return {target: own for target, own in every.items() if own[0]}

    def figures(found: dict[str, tuple[float, list[Stretch]]]) -> dict[str, Any]:
        hole_s = sum(_seconds(holes) for _, holes in found.values())
        return _shares(sum(own[0] for own in found.values()), hole_s) | {"targets": len(found)}

    fleet, alone = times(asked.nodes), {node: times([node]) for node in asked.nodes}
    holed = sorted((-_seconds(holes), target) for target, (_, holes) in fleet.items() if holes)
    true = figures(fleet) | {"targets_with_holes": len(holed)}
    true["nodes"] = {node: figures(own) for node, own in alone.items() if own}
    yield from _differences("the tracking", reported, true)
    if [row["target"] for row in reported["holes"]] != [target for _, target in holed[:4]]:
        yield f"the worst targets are not {holed[:4]}"
        return
    for row in reported["holes"]:
        tracked_s, holes = fleet[row["target"]]
        longest = max(holes, key=lambda hole: hole[1] - hole[0])
        true = _shares(tracked_s, _seconds(holes)) | {"holes": len(holes)}
        true["longest"] = dict(zip(("from_ns", "to_ns"), longest, strict=True))
        yield from _differences(f"the tracking of {row['target']}", row, true)
        yield from _check_why(asked, row, holes)
        seen.update(f"holes that were {state}" for state in row["why"])
        page = (
            asked._api(f"targets/{row['target']}").json() if row is reported["holes"][0] else None
        )
        if page and page["position_share"] != true["share"]:
            yield f"the page of {row['target']} has the share {page['position_share']}"


def _distance_and_bearing(here: tuple[float, float], fix: Fix) -> tuple[float, float]:
    """Return nautical miles by the haversine formula, and degrees from north."""
    lat, far_lat, across = map(math.radians, (here[0], fix.lat, fix.lon - here[1]))
    haversine = math.sin((far_lat - lat) / 2) ** 2
    haversine += math.cos(lat) * math.cos(far_lat) * math.sin(across / 2) ** 2
    north = math.cos(lat) * math.tan(far_lat) - math.sin(lat) * math.cos(across)
    bearing_deg = math.degrees(math.atan2(math.sin(across), north)) % 360
    return 2 * EARTH_RADIUS_NM * math.asin(math.sqrt(haversine)), bearing_deg


def _check_coverage(asked: Question, seen: Counter[str]) -> Iterator[str]:
    reported, truth = asked._api("coverage").json(), asked.truth
    span = reported["from_ns"], reported["to_ns"]

    def heard(nodes: Collection[str], mission: str | None) -> set[str]:
        return {t[0] for t in +truth.total(*span, nodes, mission) if t[1] == "messages"}

    yield from _differences(
        "the coverage", reported, {"targets": len(heard(asked.nodes, asked.mission))}
    )
    if sorted(row["node"] for row in reported["nodes"]) != sorted(asked.nodes):
        yield "the coverage lists other nodes than those that were asked for"
    for row in reported["nodes"]:
        node, place = row["node"], truth.places[row["node"]]
        own = heard([node], asked.mission)
        only_here = sorted(own - heard(truth.places.keys() - {node}, None))
        seen.update({"targets of one node": len(only_here), "shared": len(own) - len(only_here)})
        true: dict[str, Any] = {"targets": len(own), "only_here": len(only_here)}
        true |= dict(zip(("lat", "lon"), place or (None, None), strict=True))
        true["messages"] = truth.total(*span, [node], asked.mission)["messages"]
        true["only_here_targets"] = only_here
        listed = [each["target"] for each in row["only_here_targets"]]
        yield from _differences(f"{node}'s coverage", row | {"only_here_targets": listed}, true)
        farthest_nm = [-1.0] * 36 if place else []
        for fix in _fixes(truth, span, [node], asked.mission):
            if place:
                distance_nm, bearing_deg = _distance_and_bearing(place, fix)
                sector = int(bearing_deg // 10)
                farthest_nm[sector] = max(farthest_nm[sector], distance_nm)
        ours = [*farthest_nm, max(farthest_nm, default=-1)]
        theirs = [-1 if nm is None else nm for nm in (*row["range_by_bearing_nm"], row["range_nm"])]
        if len(ours) != len(theirs) or math.dist(ours, theirs) > 0.04:
            yield f"{node}'s ranges are {theirs}, and not {ours}"


def _check_picture(asked: Question, seen: Counter[str]) -> Iterator[str]:
    """Check the map at the range's end. Central keeps one position of each node in each slot."""
    reported = asked._api("picture").json()
    at_ns, fixes = reported["at_ns"], defaultdict[str, list[Fix]](list)
    if not 0 <= at_ns - min(asked.to_ns, asked.now_ns) < HOUR:
        yield f"the picture is of {at_ns}"
    for fix in sorted(_fixes(asked.truth, (at_ns - HOUR, at_ns), asked.nodes, asked.mission)):
        fixes[fix.target].append(fix)
    shown = Counter(row["target"] for row in reported["targets"])
    for target in fixes.keys() | shown:
        age_ns = at_ns - fixes[target][-1].at_ns if fixes[target] else HOUR
        times_ns = sorted({fix.at_ns // SLOT for fix in fixes[target]})[-3:]
        is_streaming = len(times_ns) == 3 and times_ns[-1] - times_ns[0] == 2
        most = age_ns < (100 * SECOND if is_streaming else SLOWEST + SLOT)
        if not (age_ns < 80 * SECOND) <= shown[target] <= most:
            yield f"the picture has {target} {shown[target]} times, {age_ns} ns after its position"
    # Of a slot in which the range ends, central may have kept a position from after that end.
    later = _fixes(asked.truth, (at_ns, at_ns + -at_ns % SLOT), asked.nodes, None)
    shared_slots = {(fix.target, fix.node, fix.at_ns // SLOT) for fix in later}
    for row in reported["targets"]:
        own, seen["targets on the map"] = fixes[row["target"]], seen["targets on the map"] + 1
        surely_kept = [f for f in own if (f.target, f.node, f.at_ns // SLOT) not in shared_slots]
        newest = {
            fix[:1] + fix[4:]
            for some in (own, surely_kept)
            for fix in some
            if fix.at_ns // SLOT == some[-1].at_ns // SLOT
        }
        if (row["at_ns"], row["lat"], row["lon"]) not in newest:
            yield f"the picture has {row}, which is none of the newest positions {newest}"
        least, most_nodes = (
            {fix.node for fix in own if at_ns - fix.at_ns < lately_ns}
            for lately_ns in (80 * SECOND, SLOWEST + SLOT)
        )
        if not least <= set(row["nodes"]) <= most_nodes:
            yield f"the picture has the wrong nodes in {row}"
        # The circle's radius is 30 nautical miles from north to south, and 57 from east to west.
        is_moored = int(row["target"], 16) == air.MOORED
        if row["speed_kt"] and (is_moored or not 150 < row["speed_kt"] < 365):
            yield f"the picture has the wrong speed in {row}"


def check(asked: Question, seen: Counter[str]) -> Iterator[str]:
    """Yield each error of the three views, and count in `seen` the cases that were compared."""
    for view in (_check_picture, _check_tracking, _check_coverage):
        yield from view(asked, seen)
