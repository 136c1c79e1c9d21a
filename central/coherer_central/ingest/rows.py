"""Turn records into rows. Each count goes to the buckets in which it was captured."""

from collections import defaultdict
from dataclasses import dataclass
from operator import attrgetter, itemgetter
from typing import Any

import msgspec
import sqlalchemy as sa

from coherer_central.formatting import MISHAPS, clock
from coherer_central.ingest.costs import clamped_span, plan_tallies
from coherer_central.ingest.reach import NewReach, Place
from coherer_central.storage import rollups, tables, tiers
from coherer_central.storage.spells import Kind, NewSpells, Owner
from coherer_central.storage.tables import BANDS, LOSS_SUMS, REPORT_SUMS
from coherer_central.storage.tiers import DAY_NS
from coherer_central.storage.upserts import insert, upsert
from coherer_core.buckets import BUCKET_NS, Span, floor
from coherer_core.records import kinds as records
from coherer_core.records.gaps import Gap
from coherer_core.records.kinds import PEAKS, AnyRecord, TargetRecord
from coherer_core.records.reasons import DOWN

# An outage longer than this is taken for a wrong clock. A version 1 outbox records decades of
# outage if its node booted in 1970.
LONGEST_DOWN_NS = 30 * DAY_NS

# The reason in the gap record that central adds for tallies that it keeps in their last bucket.
COLLAPSED = "collapsed"

ROUNDING = 1e-6  # A sum of losses that is smaller is only the rounding left by a subtraction.

_AMOUNTS = "count", "estimated_messages_lost", "blind_seconds"
_amounts_of = itemgetter(*_AMOUNTS)
_sums_of, _peaks_of = attrgetter(*REPORT_SUMS), attrgetter(*PEAKS)

# How two rows with the same key are merged, as the arguments of `upsert`.
MERGES: dict[sa.Table, dict[str, tuple[str, ...]]] = {
    **rollups.MERGES,
    tables.positions: {},
    tables.notices: {"replace": ("at_ns", "text")},
    tables.unjudged: {"least": ("from_ns",), "peak": ("to_ns", "troubled"), "add": ("changes",)},
}


@dataclass(frozen=True)
class Retention:
    """How densely and for how long central keeps positions."""

    position_spacing_s: int = 10
    position_days: float = 7.0  # each target's tallies are kept as long

    def holes_from_ns(self, now_ns: int) -> int:
        """Return the time from which nodes' 5 s buckets are kept, to explain targets' holes."""
        return min(now_ns - int(self.position_days * DAY_NS), tiers.horizon(5, now_ns))


def clamp_gap(gap: Gap, now_ns: int) -> Gap:
    """Shorten a gap whose span only a wrong clock can explain, and mark it as approximate."""
    to_ns = min(gap.to_ns, max(gap.from_ns, now_ns) + DAY_NS)
    if gap.policy == DOWN and gap.to_ns - gap.from_ns > LONGEST_DOWN_NS:
        to_ns = gap.from_ns
    return msgspec.structs.replace(
        gap, to_ns=to_ns, approximate=gap.approximate or to_ns != gap.to_ns
    )


def gap_row(node: int, gap: Gap, merged_s: int = 0) -> dict[str, Any]:
    """Return the row of `gaps` that stores a gap record."""
    when = {"from_ns": gap.from_ns, "to_ns": max(gap.from_ns, gap.to_ns), "merged_s": merged_s}
    record = msgspec.json.encode(gap).decode()
    return when | {"node": node, "mission": gap.mission, "kind": gap.kind, "record": record}


def loss_rows(node: int, gap: Gap, now_ns: int, holes_from_ns: int) -> list[dict[str, Any]]:
    """Return a row of `losses` for each bucket that a gap touches, with the gap's share."""
    owner = {"node": node, "mission": gap.mission, "resolution_s": gap.resolution_s}
    owner |= {"kind": gap.kind, "policy": gap.policy, "class": gap.frame_class}
    rows = []
    for tier_s, start_ns, span in tiers.parts(gap.span, now_ns, holes_from_ns):
        part = gap.part(span)
        assert part
        lost, blind_s, variance = (
            part.estimated_messages_lost,
            part.blind_seconds,
            part.loss_variance,
        )
        measured = (0.0, 0.0, 0.0) if variance is None else (lost, variance, blind_s)
        amounts = part.count, lost, blind_s, *measured, *part.by_snr
        rows.append(
            owner
            | {"tier_s": tier_s, "start_ns": start_ns, "approximate": int(part.approximate)}
            | dict(zip(LOSS_SUMS, (*amounts, *[0] * len(BANDS)), strict=False))
        )
    return rows


class Rows:
    """Collects the rows of one transaction, and writes them together."""

    def __init__(self, retention: Retention, now_ns: int) -> None:
        self._retention, self._now_ns = retention, now_ns
        self._holes_from_ns = retention.holes_from_ns(now_ns)
        self.by_table: dict[sa.Table, list[dict[str, Any]]] = defaultdict(list)
        self._names: dict[tuple[str, str], dict[str, Any]] = {}
        self._details: list[dict[str, Any]] = []
        self._spells, self._reach = NewSpells(), NewReach(now_ns)
        self._unjudged: dict[int, dict[str, Any]] = {}
        self._taken_back_gaps: list[dict[str, Any]] = []
        self._parts: dict[Span, list[tuple[int, int, Span]]] = {}  # many nodes report each span

    def notice(self, node: int, kind: str, text: str) -> None:
        """Add a notice of a mishap, which raises an alert for the node."""
        row = {"node": node, "kind": kind, "at_ns": self._now_ns, "text": text}
        self.by_table[tables.notices].append(row)

    def _note_target(
        self, record: TargetRecord, target: str, name: str, at_ns: int
    ) -> dict[str, Any]:
        """Note a target's name and when it was seen, and return the columns that identify it."""
        target_columns = {"target": target, "protocol": record.protocol}
        row = self._names.setdefault(
            (target, record.protocol), {**target_columns, "name": "", "seen_ns": 0}
        )
        row |= {
            "name": name or row["name"],
            "seen_ns": max(row["seen_ns"], min(at_ns, self._now_ns)),
        }
        return target_columns

    def _mark_for_alerts(self, node: int, span: Span, troubled: bool) -> None:
        """Widen the span of a node's history that the alerts must evaluate again."""
        if span.to_ns <= tiers.horizon(tiers.MINUTE_S, self._now_ns):
            return  # Alerts ignore so old a time, such as that of a clock that began in 1970.
        row = self._unjudged.setdefault(
            node, {"node": node, "troubled": 0, "changes": 1} | span._asdict()
        )
        row["from_ns"], row["to_ns"] = (
            min(row["from_ns"], span.from_ns),
            max(row["to_ns"], span.to_ns),
        )
        row["troubled"] |= troubled

    def add(self, node: int, record: AnyRecord, antenna: Place | None = None) -> None:
        """Add the rows for one record of a node. `antenna` is where the node was, if known."""
        owner, rows = {"node": node, "mission": record.mission}, self.by_table
        match record:
            case records.Report():
                self._add_report(owner, record)
            case records.GapRecord(gap=gap):
                self._add_gap(node, msgspec.structs.replace(gap, mission=record.mission))
            case records.Positions():
                self._add_positions(owner, record)
                if antenna:
                    self._reach.add_positions(node, record, antenna)
            case records.Targets():
                self._add_tallies(owner, record)
            case records.Event(point=point):
                place = {"lat": point.lat if point else None, "lon": point.lon if point else None}
                columns = {"start_ns": record.from_ns, "text": record.text}
                target_columns = {"target": "", "protocol": record.protocol}  # of the node itself
                if record.target:
                    target_columns = self._note_target(record, record.target, "", record.from_ns)
                rows[tables.events].append(owner | place | columns | target_columns)
            case records.RawMessages():
                rows[tables.raw] += [
                    owner | {"start_ns": at_ns, "hex": text} for at_ns, text in record.messages
                ]
                for (at_ns, text), reception in zip(
                    record.messages, record.receptions, strict=False
                ):
                    columns = {"start_ns": at_ns, "hex": text, "protocol": record.protocol}
                    rows[tables.packets].append(owner | columns | msgspec.structs.asdict(reception))

    def take_back(self, node: int, record: AnyRecord) -> None:
        """Subtract the sums of a record that was added earlier, and delete its gap record."""
        added = Rows(self._retention, self._now_ns)
        added.add(node, record)
        for table in (tables.reports, tables.losses, tables.tallies):
            self.by_table[table] += [
                row | {name: -row[name] for name in MERGES[table]["add"]}
                for row in added.by_table[table]
            ]
        self._reach.subtract_messages(added._reach)
        self._taken_back_gaps += added.by_table[tables.gaps]
        self._mark_for_alerts(node, record.span, True)

    def _delete_taken_back_gaps(self, db: sa.Connection) -> None:
        """Delete the gap records that were taken back, and the rows of losses left empty."""
        gaps = tables.gaps.c
        for row in self._taken_back_gaps:
            same = (gaps[name] == row[name] for name in ("node", "merged_s", "from_ns", "record"))
            first = sa.select(sa.func.min(gaps.id)).where(*same).scalar_subquery()
            db.execute(tables.gaps.delete().where(gaps.id == first))
        taken_back = [row for row in self.by_table[tables.losses] if min(_amounts_of(row)) < 0]
        days = [rollups.in_day(row) for row in taken_back if row["tier_s"] == tiers.HOUR_S]
        for table in (tables.losses, tables.fleet_losses) if taken_back else ():
            same_key = (column == sa.bindparam(column.name) for column in table.primary_key)
            is_empty = (sa.func.abs(table.c[name]) < ROUNDING for name in _AMOUNTS)
            keys = [{c.name: row[c.name] for c in table.primary_key} for row in taken_back + days]
            db.execute(table.delete().where(*same_key, *is_empty), keys)

    def _add_report(self, owner: dict[str, Any], report: records.Report) -> None:
        whole = clamped_span(report, self._now_ns)
        sums = dict(zip(REPORT_SUMS, _sums_of(report), strict=True))
        sums["listening_s"] = report.listened_s
        if not (any(sums.values()) or report.depth_frames or report.spill_bytes):
            return  # the report only repeats what a gap record says
        if whole not in self._parts:
            self._parts[whole] = list(tiers.parts(whole, self._now_ns, self._holes_from_ns))
        common = owner | dict(zip(PEAKS, _peaks_of(report), strict=True))
        is_exact = report.exact and whole == report.span
        for tier_s, start_ns, part in self._parts[whole]:
            shares = sums
            if part != whole:
                shares = {
                    name: amount * part.seconds / whole.seconds
                    if name in tables.FRACTIONAL
                    else whole.share(amount, part)
                    for name, amount in sums.items()
                }
            exact = is_exact and part == whole
            bucket = {"tier_s": tier_s, "start_ns": start_ns, "approximate": int(not exact)}
            self.by_table[tables.reports].append({**common, **bucket, **shares})
        self._mark_for_alerts(owner["node"], whole, report.spill_bytes > 0)

    def _add_gap(self, node: int, gap: Gap) -> None:
        gap = clamp_gap(gap, self._now_ns)
        self.by_table[tables.gaps].append(gap_row(node, gap))
        self.by_table[tables.losses] += loss_rows(node, gap, self._now_ns, self._holes_from_ns)
        if gap.kind != "outbox":
            self._mark_for_alerts(node, gap.span, True)
        elif gap.policy in MISHAPS:
            when = f"from {clock(gap.from_ns)} to {clock(gap.to_ns)} UTC"
            self.notice(node, "records", f"Records {when} are lost, because {MISHAPS[gap.policy]}.")

    def _add_positions(self, owner: dict[str, Any], record: records.Positions) -> None:
        """Add the first position of each target in each slot of the position spacing."""
        spacing_s = self._retention.position_spacing_s
        source = Owner(**owner, protocol=record.protocol)
        for target, track in record.tracks.items():
            target_columns = self._note_target(record, target, "", record.to_ns)
            buckets = {point.at_ms * 10**6 // BUCKET_NS for point in track}
            self._spells.add_positions(source, target, buckets)
            firsts = {floor(point.at_ms * 10**6, spacing_s): point for point in reversed(track)}
            for start_ns, point in firsts.items():
                place = {"lat": point.lat, "lon": point.lon, "altitude_ft": point.altitude_ft}
                when = {"start_ns": start_ns, "at_ns": point.at_ms * 10**6}
                self.by_table[tables.positions].append(owner | target_columns | when | place)

    def _add_tallies(self, owner: dict[str, Any], record: records.Targets) -> None:
        whole, _, is_collapsed = plan_tallies(record, self._now_ns)
        if is_collapsed:  # so that no target is taken to have been silent in the other buckets
            gap = record.lost(COLLAPSED).gap
            resolution_s = record.span.seconds
            self._add_gap(owner["node"], msgspec.structs.replace(gap, resolution_s=resolution_s))
        fine = whole.overlap(Span(tiers.horizon(5, self._now_ns), tiers.ALL_TIME.to_ns))
        parts = [(tiers.MINUTE_S, part) for part in whole.cut(tiers.MINUTE_S)]
        parts += [(5, part) for part in fine.cut()] if fine else []
        buckets = [
            (
                part,
                tiers.minute_mask(part),
                [edge_ns // BUCKET_NS for edge_ns in part.whole_buckets()],
                {"tier_s": tier_s, "start_ns": floor(part.from_ns, tier_s)}
                | {"approximate": int(is_collapsed or part != whole), **owner},
            )
            for tier_s, part in parts
        ]
        seen_ns = min(whole.to_ns, self._now_ns)
        source, heard_in = Owner(**owner, protocol=record.protocol), [0] * len(buckets)
        for target, (messages, dropped) in record.tallies.items():
            name = record.names.get(target, "")
            target_columns = self._note_target(record, target, name, whole.to_ns)
            self._details += [
                target_columns | {"key": key, "value": value, "seen_ns": seen_ns}
                for key, value in record.details.get(target, {}).items()
            ]
            amounts = messages, dropped, record.identifiable.get(target, 0)
            # A node that gives no estimate tallies only frames that probably held a message.
            lost = record.lost_by(target)
            for n, (part, mask, (first, end), bucket) in enumerate(buckets):
                heard, frames, identifiable = (
                    amounts if part == whole else [whole.share(each, part) for each in amounts]
                )
                heard_in[n] += heard
                if heard and bucket["tier_s"] == tiers.MINUTE_S:
                    self._spells.add(source, target, Kind.HEARD, first, end)
                if frames and bucket["tier_s"] == tiers.MINUTE_S:
                    self._spells.add(source, target, Kind.DROPPED, first, end)
                share = frames / dropped if dropped else part.seconds / whole.seconds
                self.by_table[tables.tallies].append(
                    {
                        **bucket,
                        **target_columns,
                        "messages": heard,
                        "identifiable": identifiable,
                        "heard_mask": mask if heard else 0,
                        "dropped_mask": mask if frames else 0,
                        "dropped": frames,
                        "messages_lost": lost * share,
                    }
                )
        for (*_, bucket), heard in zip(buckets, heard_in, strict=True):
            self._reach.add_messages(source, bucket["tier_s"], bucket["start_ns"], heard)

    def write(self, db: sa.Connection) -> None:
        """Write the rows. Those that nodes share come last, so that they are locked briefly."""
        self.by_table[tables.unjudged] = list(self._unjudged.values())
        written = {}
        for table, rows in self.by_table.items():
            if table in MERGES:
                written[table] = upsert(db, table, rows, **MERGES[table])
            else:
                insert(db, table, rows)
        self._spells.write(db)
        self._reach.write(db)
        upsert(db, tables.names, list(self._names.values()), peak=("seen_ns",), fill=("name",))
        upsert(db, tables.details, self._details, peak=("seen_ns",))
        rollups.add(db, written)
        if self._taken_back_gaps:
            self._delete_taken_back_gaps(db)
