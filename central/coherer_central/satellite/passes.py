"""Build the pass report: the packets of each satellite that each station heard and lost.

Central knows no orbits. A pass is a stretch of time in which any station heard or lost a
satellite's packets, under any of the stations' names for that satellite.
"""

import bisect
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import sqlalchemy as sa

from coherer_central.history.selection import Selection
from coherer_central.satellite import naming, packets, tallied
from coherer_central.satellite.copies import MAX_SKEW_NS, Hearing, Packet
from coherer_central.satellite.spans import covering, joined, widened
from coherer_central.satellite.stations import Stations
from coherer_central.satellite.tallied import PASS_GAP_NS, PROTOCOL, Run
from coherer_central.storage import tiers
from coherer_central.storage.database import Database
from coherer_central.storage.tables import events
from coherer_core.buckets import SECOND_NS, Span

LAST_EVENT_NS = PASS_GAP_NS // 4  # a change of lock this long after a pass still belongs to it
# A frame is tallied at its start, and its packets lie within this time of the start.
FRAME_REACH_NS = 25 * SECOND_NS
# A node tallies each satellite on its list once a minute, even if it heard nothing.
LISTED_REACH_NS = 2 * tiers.MINUTE_S * SECOND_NS
# A single pass is followed this far beyond the range asked for. Only a satellite in a high orbit
# has a longer pass.
MAX_GROWTH_NS = 6 * tiers.HOUR_NS
MAX_PASSES, MAX_EVENTS = 200, 200  # listed in one answer
# The stations with no record of the satellite that a pass has, in a list of passes and alone.
LISTED_BYSTANDERS, MAX_BYSTANDERS = 20, 300


@dataclass
class _Received:
    """The sums of some packets. Each counter is by station."""

    count: int = 0
    span: Span | None = None
    heard: Counter[str] = field(default_factory=Counter)
    recovered: Counter[str] = field(default_factory=Counter)
    only_here: Counter[str] = field(default_factory=Counter)
    snr_range_db: dict[str, tuple[float, float]] = field(default_factory=dict)
    kept: list[Packet] = field(default_factory=list)  # empty in a list of passes

    def add(self, packet: Packet) -> None:
        self.count += 1
        self.only_here[packet.heard_by[0].node] += len(packet.heard_by) == 1
        for hearing in packet.heard_by:
            node, at_ns, snr_db = hearing[:3]
            self.heard[node] += 1
            self.recovered[node] += hearing.late
            from_ns, to_ns = self.span or (at_ns, at_ns)
            self.span = Span(min(from_ns, at_ns), max(to_ns, at_ns + 1))
            if snr_db is not None:
                least, most = self.snr_range_db.get(node, (snr_db, snr_db))
                self.snr_range_db[node] = min(least, snr_db), max(most, snr_db)


class Pass(NamedTuple):
    """The runs of one satellite's names, the best name first, with the packets of each."""

    runs: list[Run]
    received: list[_Received]
    stored: Counter[str]  # by station: its receptions under these names that central has

    @property
    def name(self) -> str:
        return self.runs[0].name

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for run in self.runs for name in run.spellings))

    @property
    def span(self) -> Span:
        heard = (each.span for each in self.received if each.span)
        return covering([*(run.span for run in self.runs), *heard]).whole_buckets()

    @property
    def packets(self) -> list[Packet]:
        return sorted((p for each in self.received for p in each.kept), key=lambda p: p.at_ns)

    @property
    def is_claimed(self) -> bool:
        """Whether packets were heard under a vague name, and all belong to other passes."""
        return bool(self.stored) and not any(each.count for each in self.received)


def _passes(
    database: Database, stations: Stations, runs: Sequence[Run], within: Span,
    names: set[str] | None, keeps_packets: bool = False,
) -> list[Pass]:  # fmt: skip
    """Join runs into passes, by the packets that they share. Each packet goes to one pass.

    Only packets that were heard `within` a span, under `names` or under any, are counted.
    """
    by_name: dict[str, list[Run]] = defaultdict(list)
    for run in sorted(runs):
        for name in run.spellings:
            by_name[name].append(run)

    def run_of(hearing: Hearing) -> Run | None:
        own, at_ns = by_name.get(hearing.satellite, ()), hearing.at_ns
        place = bisect.bisect(own, at_ns + FRAME_REACH_NS, key=lambda run: run.span.from_ns)
        is_in_run = place and at_ns < own[place - 1].span.to_ns + FRAME_REACH_NS
        return own[place - 1] if is_in_run and within.from_ns <= at_ns < within.to_ns else None

    preferences = {run: naming.preference(run.name) for run in runs}
    received, stored = defaultdict[Run, _Received](_Received), {r: Counter[str]() for r in runs}
    links = set[frozenset[Run]]()
    for span in joined((widened(run.span, FRAME_REACH_NS) for run in runs), 2 * MAX_SKEW_NS):
        for block in packets.read(database, stations, span, names):
            for packet in block:
                heard = {each.node: found for each in packet.heard_by if (found := run_of(each))}
                if not heard:
                    continue
                for node, run in heard.items():
                    stored[run][node] += 1
                links.add(link := frozenset(heard.values()))
                (own := received[min(link, key=preferences.__getitem__)]).add(packet)
                own.kept += [packet] * keeps_packets
    heard_at, members = {run: set(nodes) for run, nodes in stored.items()}, defaultdict(list)
    for run, best in naming.identities(heard_at, links, lambda run: run.name).items():
        members[best].append(run)
    return [
        Pass(own, [received[run] for run in own], sum((stored[run] for run in own), Counter()))
        for own in members.values()
    ]


def _receptions(found: Pass, station: str, counted: int) -> dict[str, Any]:
    """Return the packets of a pass that a station heard, of which it has `counted` some itself."""
    heard = sum(each.heard[station] for each in found.received)
    not_at_central = max(counted - found.stored[station], 0)
    levels_db = [db for each in found.received for db in each.snr_range_db.get(station, ())]
    elsewhere = sum(each.count for each in found.received) - heard
    return {
        "heard": heard + not_at_central,
        "recovered": sum(each.recovered[station] for each in found.received),
        "only_here": sum(each.only_here[station] for each in found.received),
        "only_elsewhere": max(elsewhere - not_at_central, 0),
        "not_at_central": not_at_central,
        "snr_min_db": min(levels_db, default=None),
        "snr_max_db": max(levels_db, default=None),
    }


def _describe(
    db: sa.Connection, stations: Stations, found: Pass, within: Span, most_bystanders: int
) -> dict[str, Any]:
    """Return a pass as the API lists it."""
    chosen, span = stations.chosen, found.span
    accounted = tiers.snap(span, chosen.now_ns)
    if tiers.finest_at(span.from_ns, chosen.now_ns) == tiers.MINUTE_S:
        span = accounted
    around = widened(span, LISTED_REACH_NS).overlap(within) or span
    own = tallied.sums(db, chosen, around, found.names)
    counted = Counter[int]()
    for tally in own:
        counted[tally.node] += int(tally.heard)
    hearers = {name for each in found.received for name in each.heard}
    ids = counted.keys() | stations.ids_of(hearers)
    bystanders = [node for node in stations.receiving(db, span) if node not in ids]
    ids |= set(bystanders[:most_bystanders])
    rows = [
        {"node": (name := stations.name(db, node))} | _receptions(found, name, counted[node]) | row
        for node, row in stations.rows(db, accounted, ids, found.names, own).items()
    ]
    return {
        "satellite": found.name,
        "names": found.names,
        **span._asdict(),
        "accounted_from_ns": accounted.from_ns,
        "accounted_to_ns": accounted.to_ns,
        "frames": sum(each.count for each in found.received),
        "stations": sorted(rows, key=lambda row: row["node"]),
        "more_stations": max(len(bystanders) - most_bystanders, 0),
    }


def _near(runs: Iterable[Run], others: Iterable[Run]) -> list[Run]:
    """Return the runs that a wrong clock may have moved away from one of some others."""
    spans = joined((widened(run.span, MAX_SKEW_NS) for run in others), 0)

    def is_near(run: Run) -> bool:
        place = bisect.bisect(spans, run.span.from_ns, key=lambda span: span.to_ns)
        return place < len(spans) and spans[place].from_ns < run.span.to_ns

    return list(filter(is_near, runs))


def _latest_first(span: Span, name: str) -> tuple[int, str]:
    return -span.from_ns // PASS_GAP_NS, name


def _latest_passes(
    database: Database, stations: Stations, runs: list[Run], names: set[str] | None
) -> tuple[list[Pass], int]:
    """Return the latest passes that some runs belong to, and the number of all those passes.

    The older runs are not read, and count as a pass each.
    """
    chosen, runs = stations.chosen, sorted(runs, key=lambda run: _latest_first(run.span, run.name))
    for count in (MAX_PASSES << doublings for doublings in range(len(runs).bit_length() + 1)):
        latest, candidates, related = set(runs[:count]), runs, names
        if names is not None:
            with database.reading() as db:
                spans = joined((run.span for run in latest), 2 * MAX_SKEW_NS)
                related = names.union(*(packets.related_names(db, chosen, s, names) for s in spans))
                candidates = tallied.runs(db, chosen, chosen.span, related)
        joined_runs = _passes(database, stations, _near(candidates, latest), chosen.span, related)
        read = [each for each in joined_runs if latest.intersection(each.runs)]
        found = [each for each in read if not each.is_claimed]
        if len(found) >= MAX_PASSES or count >= len(runs):
            break
    unread = set(runs).difference(*(each.runs for each in read))
    found.sort(key=lambda each: _latest_first(each.span, each.name))
    return found[:MAX_PASSES], len(found) + len(unread)


def report(database: Database, chosen: Selection, satellite: str | None = None) -> dict[str, Any]:
    """Return the latest passes, and the listed satellites with nothing heard or lost."""
    chosen = replace(chosen, protocol=PROTOCOL)
    with database.reading() as db:
        stations = Stations(db, chosen)
        names = None if satellite is None else tallied.spellings(db, satellite)
        runs = tallied.runs(db, chosen, chosen.span, names)
        noticed, silent = {naming.folded(run.name) for run in runs}, defaultdict(set)
        unnoticed = [
            name for name in names or tallied.names(db) if naming.folded(name) not in noticed
        ]
        for tally in tallied.sums(db, chosen, chosen.span, unnoticed):
            silent[tally.name].add(stations.name(db, tally.node))
    found, count = _latest_passes(database, stations, runs, names)
    with database.reading() as db:
        listed = [_describe(db, stations, each, chosen.span, LISTED_BYSTANDERS) for each in found]
    return chosen.described() | {
        "passes": listed,
        "count": count,
        "silent": [
            {"satellite": name, "stations": sorted(at)} for name, at in sorted(silent.items())
        ],
    }


def whole_pass(database: Database, stations: Stations, satellite: str) -> Pass | None:
    """Return the whole of a satellite's last pass that touches the range asked for, or None."""
    chosen, limits = stations.chosen, widened(stations.chosen.asked, MAX_GROWTH_NS)
    with database.reading() as db:
        own = names = tallied.spellings(db, satellite)
        if (at_ns := tallied.last_noticed_ns(db, chosen, own)) is None:
            return None
        span, runs = Span(at_ns, at_ns + 1), list[Run]()
        while True:  # Each round may find more of the pass, and so more names of its satellite.
            reach = widened(span, max(span.to_ns - span.from_ns, 2 * PASS_GAP_NS))
            around = tallied.runs(db, chosen, reach.overlap(limits) or span, names)
            last = [r for r in around if r.name in own and r.span.from_ns <= at_ns < r.span.to_ns]
            before, runs = runs, sorted(_near(around, last))
            if runs == before:
                break
            span = covering(run.span for run in runs)
            names = packets.related_names(db, chosen, span, names)
    found = _passes(database, stations, runs, tiers.ALL_TIME, names, keeps_packets=True)
    return next((each for each in found if last[0] in each.runs), None)


def last_pass(database: Database, chosen: Selection, satellite: str) -> dict[str, Any] | None:
    """Describe the pass that `whole_pass` finds, with its packets and its changes of lock."""
    with database.reading() as db:
        stations = Stations(db, chosen := replace(chosen, protocol=PROTOCOL))
    if not (found := whole_pass(database, stations, satellite)):
        return None
    with database.reading() as db:
        described = _describe(db, stations, found, tiers.ALL_TIME, MAX_BYSTANDERS)
        when = events.c.start_ns.between(described["from_ns"], described["to_ns"] + LAST_EVENT_NS)
        query = sa.select(events).where(events.c.target.in_(found.names), when)
        query = query.where(*chosen.filters(events)).order_by(events.c.start_ns, events.c.id)
        changes = [
            {"at_ns": row.start_ns, "node": stations.name(db, row.node), "text": row.text}
            for row in db.execute(query.limit(MAX_EVENTS)).all()
        ]
    return described | {
        "events": changes,
        "packets": [
            {"at_ns": p.at_ns, "hex": p.hex, "heard_by": [h._asdict() for h in p.heard_by]}
            for p in found.packets
        ],
    }
