"""Fill an empty database with a simulated day of a fleet, up to now, and time central's pages.

Usage: python -m coherer_bench.benchmarks.fleet_day DATABASE

The records go through central's own ingest. To save time, a hill station's untroubled hours are
recorded by the minute once central no longer keeps their 5 s buckets.
"""

import random
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import click
import msgspec
import numpy as np
import sqlalchemy as sa

from coherer_bench.benchmarks import day_scene, fleet_nodes
from coherer_bench.benchmarks.day_scene import BLINDNESSES, EMERGENCY_S, Station, Target, place
from coherer_bench.benchmarks.route_scaling import Caller, send_status, settle
from coherer_central import maintenance
from coherer_central.alerts.evaluator import Evaluator
from coherer_central.fleet import commanding, roster
from coherer_central.fleet.access import issue_token
from coherer_central.ingest.rows import Retention, Rows
from coherer_central.storage import tables, tiers
from coherer_central.storage.database import Database
from coherer_central.storage.tiers import HOUR_NS, HOUR_S, MINUTE_S
from coherer_core.buckets import BUCKET_NS, BUCKET_S, SECOND_NS, Span, floor
from coherer_core.records import kinds as records
from coherer_core.records.gaps import Gap
from coherer_core.records.reasons import EFFORT, OVERRUN, Policy
from coherer_core.records.totals import Totals
from coherer_core.uplink.exchange import APPLIED, Ack, Change
from coherer_core.uplink.status import Status
from coherer_node.protocols.registry import DEFAULT

VERSIONS = "0.1.0", "0.1.0", "0.1.0", "0.0.9"
KEPT_WEAKNESS = 0.55  # An overloaded station loses the targets past this share of its range.
FRAMES_PER_MESSAGE = 3
SAMPLES_PER_S = 2_400_000
MISSION, MISSION_SPACING = "harbour watch", 2  # Every second harbour is on that mission.
# Each command, with the share of the day after which it is sent, and its node's number.
COMMANDS = (
    (0.3, 0, Change(max_frames=40_000)), (0.6, 1, Change(effort="fast")),
    (0.8, 2, Change(policy=Policy.DECIMATE)),
)  # fmt: skip


class Recorder:
    """Makes the records of one station, and keeps their totals."""

    def __init__(self, number: int, station: Station, traffic: list[Target], day: Span) -> None:
        self.number, self.station, self._day = number, station, day
        self._traffic = [target for target in traffic if target.protocol == station.protocol]
        is_on_mission = "harbours" in station.groups and number % MISSION_SPACING == 0
        self._mission, self._emergency = MISSION * is_on_mission, traffic[0]
        self._totals, self._dropped = Counter[str](), Counter[str]()
        self._loss_share = 0.0

    def _causes(self, times_ns: Any) -> Any:
        causes = np.full(len(times_ns), "", object)
        for span, cause in self.station.troubles:
            causes[(times_ns >= span.from_ns) & (times_ns < span.to_ns)] = cause
        return causes

    def record(self, hour: Span) -> Iterator[records.AnyRecord]:
        """Yield the records of an hour, or of a part of one."""
        times_ns = np.arange(hour.from_ns, min(hour.to_ns, self.station.to_ns), BUCKET_NS)
        causes, station = self._causes(times_ns), self.station
        is_blind, is_troubled = np.isin(causes, BLINDNESSES), causes != ""
        is_old = hour.to_ns <= tiers.horizon(BUCKET_S, self._day.to_ns)
        is_coarse = is_old and station.protocol == DEFAULT and not is_troubled.any()
        step = MINUTE_S // BUCKET_S if is_coarse else 1
        owner: dict[str, Any] = {"mission": self._mission, "protocol": station.protocol}
        counts = defaultdict[int, dict[str, tuple[int, int]]](dict)  # heard and lost, by step
        tracks, seen = {}, {}
        for n, target in enumerate(self._traffic):
            if not target.span.overlap(hour):
                continue
            weakness = station.weakness(at := target.at(times_ns))
            is_sent = (times_ns // BUCKET_NS + n) % target.every_buckets == 0
            is_sent &= (times_ns >= target.span.from_ns) & (times_ns < target.span.to_ns)
            if not (is_near := is_sent & (weakness < 1)).any():
                continue
            is_lost = is_blind | (is_troubled & (weakness > KEPT_WEAKNESS))
            sent = np.ceil(target.messages * (1.2 - weakness)).astype(int) * is_near
            steps = np.arange(0, len(times_ns), step)
            heard, lost = (np.add.reduceat(sent * own, steps) for own in (~is_lost, is_lost))
            for k in np.flatnonzero(heard + lost).tolist():
                counts[k * step][target.id] = int(heard[k]), int(lost[k])
            placed, seen[target.id] = np.flatnonzero(is_near & ~is_lost), target
            placed = placed[np.diff(times_ns[placed] // (2 * BUCKET_NS), prepend=-1) > 0]
            columns = times_ns[placed] // 10**6, *place(at[placed].real, at[placed].imag)
            rows = zip(*(column.tolist() for column in columns), strict=True)
            if len(placed):
                tracks[target.id] = [
                    records.Point(ms, lat, lon, target.altitude_ft) for ms, lat, lon in rows
                ]
        for first in range(0, len(times_ns), step):
            from_ns = int(times_ns[first])
            span = Span(from_ns, from_ns + step * BUCKET_NS)
            yield from self._report(span, counts[first], causes[first])
            is_noticed = causes[first] not in (EFFORT, *BLINDNESSES)
            if tallies := {t: both for t, both in counts[first].items() if both[0] or is_noticed}:
                record = records.Targets(**span._asdict(), **owner, tallies=tallies)
                record.identifiable = {name: heard for name, (heard, _) in tallies.items()}
                for name in tallies.keys() & seen.keys():
                    target = seen.pop(name)
                    record.names[name], record.details[name] = target.name, target.details
                yield record
                yield from self._distress(record)
        if tracks:
            yield records.Positions(**hour._asdict(), **owner, tracks=tracks)

    def _distress(self, record: records.Targets) -> Iterator[records.AnyRecord]:
        """Yield an event every 30 s while the station hears the target that has an emergency."""
        target, at_ns = self._emergency, record.from_ns
        is_due = at_ns >= self._day.to_ns - EMERGENCY_S * SECOND_NS and at_ns == floor(at_ns, 30)
        if is_due and record.tallies.get(target.id, (0, 0))[0]:
            details = {target.id: target.details | {"squawk": "7700"}}
            yield msgspec.structs.replace(record, tallies={target.id: (0, 0)}, details=details)
            yield records.Event(
                from_ns=at_ns, to_ns=at_ns, protocol=target.protocol, target=target.id,
                text="squawk 7700: general emergency",
            )  # fmt: skip

    def _report(
        self, span: Span, counts: dict[str, tuple[int, int]], cause: str
    ) -> Iterator[records.AnyRecord]:
        heard, lost = (sum(both[n] for both in counts.values()) for n in (0, 1))
        blind_s = span.seconds * (cause in BLINDNESSES)
        lost *= not blind_s or cause == OVERRUN  # nothing is estimated for other blind time
        dropped = FRAMES_PER_MESSAGE * lost * (not blind_s and cause != EFFORT)
        sums: dict[str, Any] = {
            "produced": FRAMES_PER_MESSAGE * heard + dropped, "decoded": heard, "messages": heard,
            "rejected": (FRAMES_PER_MESSAGE - 1) * heard, "blind_seconds": blind_s,
            "estimated_messages_lost": float(lost),
        }  # fmt: skip
        self._totals.update(sums)
        self._dropped[cause] += dropped
        self._loss_share = lost / (heard + lost) if lost else 0.0
        yield records.Report(
            **span._asdict(), **sums, mission=self._mission, seconds=span.seconds, dropped=dropped,
            listening_s=span.seconds - blind_s, depth_frames=20_000 if dropped else heard % 500,
            capacity_frames=20_000, outbox_bytes=3000,
        )  # fmt: skip
        gap = Gap(
            count=dropped, from_ns=span.from_ns, to_ns=span.to_ns - 1, policy=cause,
            estimated_messages_lost=lost, loss_variance=4.0 * lost, mission=self._mission,
        )  # fmt: skip
        if blind_s:
            gap.kind, gap.to_ns, gap.blind_seconds = "blind", span.to_ns, blind_s
            gap.count = int(blind_s * SAMPLES_PER_S)
        elif dropped:
            gap.frame_class, gap.by_snr = "position", [0, dropped - lost, lost]
        if blind_s or lost:
            yield records.GapRecord.of(gap)

    def status(self, now_ns: int) -> Status:
        """Return the station's status after the records that it has made so far."""
        status, station = fleet_nodes.status_of(self.number, now_ns, 0), self.station
        totals: dict[str, Any] = {**self._totals, "dropped": dict(+self._dropped)}
        status.totals, status.stopped = Totals(**totals), station.to_ns <= now_ns < self._day.to_ns
        status.health.loss_share = self._loss_share
        losing = [span for span, _ in station.troubles if span.from_ns < now_ns <= span.to_ns]
        status.health.losing_s = (now_ns - losing[0].from_ns) / SECOND_NS if losing else 0.0
        setup = status.setup
        setup.protocol, setup.mission = station.protocol, self._mission
        setup.version = VERSIONS[self.number % len(VERSIONS)]
        setup.lat, setup.lon = map(float, place(station.at.real, station.at.imag))
        return status


def _store_hour(database: Database, node: int, recorder: Recorder, hour: Span, now_ns: int) -> None:
    rows, setup = Rows(Retention(), now_ns), recorder.status(hour.from_ns).setup
    assert setup.lat is not None
    assert setup.lon is not None
    for record in recorder.record(hour):
        rows.add(node, record, (setup.lat, setup.lon))
    with database.writing() as db:
        if hour.to_ns <= floor(now_ns - maintenance.MARGIN_S * SECOND_NS, HOUR_S):
            loose = rows.by_table.pop(tables.positions, [])
            maintenance.add_tracks(db, loose, floor(hour.from_ns, HOUR_S))
        rows.write(db)


def fill(database: Database, nodes: int, hours: float, at_once: int, now_ns: int) -> None:
    """Give an empty database a fleet and its history up to `now_ns`, which must end a bucket."""
    chance, day = random.Random(1), Span(floor(now_ns - int(hours * HOUR_NS), MINUTE_S), now_ns)
    fleet = day_scene.stations(nodes, day, chance)
    traffic = day_scene.targets(at_once, fleet, day, chance)
    recorders = [Recorder(n, station, traffic, day) for n, station in enumerate(fleet)]
    with database.writing() as db:
        tokens = roster.enrol(db, [[each.name, *each.groups] for each in fleet], day.from_ns)
        ids = {name: node for node, name in roster.names_by_id(db).items()}

    def send(recorder: Recorder, at_ns: int, results: dict[str, str] | None = None) -> Ack:
        token = tokens[recorder.station.name]
        return send_status(database, token, recorder.status(at_ns), at_ns, results)

    for hour in day.cut(HOUR_S):
        running = [each for each in recorders if hour.from_ns < each.station.to_ns]
        for share, number, change in COMMANDS:
            at_ns = day.from_ns + int(share * day.seconds) * SECOND_NS
            if hour.from_ns <= at_ns < hour.to_ns and number < len(running):
                recorder, name = recorders[number], fleet[number].name
                send(recorder, at_ns - 2 * SECOND_NS)
                with database.writing() as db:
                    commanding.send(db, [ids[name]], name, "operator", change, at_ns)
                due = send(recorder, at_ns).commands
                send(recorder, at_ns + SECOND_NS, {command.id: APPLIED for command in due})
        for recorder in running:
            _store_hour(database, ids[recorder.station.name], recorder, hour, now_ns)
            send(recorder, min(hour.to_ns, recorder.station.to_ns))
        Evaluator(database, 60, False, hour.to_ns).evaluate(hour.to_ns)
    settle(database, day.from_ns, now_ns)


def _time_pages(database: Database, hours: float, now_ns: int) -> None:
    caller, day_s = Caller(database, now_ns), round(hours * HOUR_S)
    pages = "", "drops", "coverage", "targets", "alerts", "nodes/hill-01", "targets/GRC332"
    api = "picture", "tracking?most=0", "tracking", "coverage"
    for url in (
        *(f"/{path}?last={day_s}" for path in (*pages, "targets/SV0000")),
        *(
            f"/api/v1/{p}{'&' if '?' in p else '?'}from_ns={now_ns - day_s * SECOND_NS}"
            for p in api
        ),
    ):
        timing = caller.timed(url)
        click.echo(f"{1000 * timing.seconds:6.0f} ms  {timing.status}  {url}", err=True)


@click.command()
@click.argument("location", metavar="DATABASE")
@click.option("--nodes", type=click.IntRange(1, 500), default=50, show_default=True)
@click.option("--hours", type=click.FloatRange(0.25, 168), default=24, show_default=True)
@click.option(
    "--targets",
    type=click.IntRange(1),
    help="How many targets there are at any time.  [default: 3 for each node]",
)
def main(location: str, nodes: int, hours: float, targets: int | None) -> None:
    """Fill the empty DATABASE, time the pages on it, and print an operator's token."""
    database, now_ns = Database(location), floor(time.time_ns())
    with database.reading() as db:
        if db.scalar(sa.select(tables.nodes.c.id).limit(1)):
            raise click.ClickException("the database already has nodes; give an empty one")
    fill(database, nodes, hours, targets or 3 * nodes, now_ns)
    click.echo(f"The day ends at {now_ns} ns.", err=True)
    _time_pages(database, hours, now_ns)
    click.echo(issue_token(database, "operator", for_node=False))


if __name__ == "__main__":
    main()
