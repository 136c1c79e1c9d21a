"""Find targets, sum their tallies, and list the events of a range."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from coherer_central.history.account import total
from coherer_central.history.scans import chunks, unindexed
from coherer_central.history.selection import Selection
from coherer_central.storage import tiers
from coherer_central.storage.tables import TALLY_SUMS, details, events, names, nodes, tallies
from coherer_core.buckets import SECOND_NS

MAX_LISTED = 200  # targets that a search finds
MAX_EVENTS = 20
LONGEST_NAME = 64  # characters, in a target's id or name
IDENTIFYING = "callsign", "imo", "squawk"  # the details by which `find` knows a target
# A node repeats all of a target's details each minute in which it hears the target. A detail that
# is older than the newest by more than this has been withdrawn, and is kept only for searches.
WITHDRAWN_NS = 600 * SECOND_NS

# Walking the index by age would be slower than reading the table, when few names match.
_LATEST_FIRST = unindexed(names.c.seen_ns).desc()


def tally_sums(db: sa.Connection) -> list[sa.ColumnElement[float]]:
    return [total(db, tallies.c[name]) for name in TALLY_SUMS]


def no_tally() -> dict[str, Any]:
    return {"messages": 0, "frames_dropped_at_least": 0, "messages_lost": 0.0}


def add_tally(row: dict[str, Any], heard: float, dropped: float, lost: float) -> None:
    row["messages"] += int(heard)
    row["frames_dropped_at_least"] += int(dropped)
    row["messages_lost"] += lost


def _spellings(text: str) -> list[str]:
    """Return the ids that a typed text may stand for.

    Ids are stored with leading zeros: 6 digits if hexadecimal, and 9 if decimal. A user may leave
    the zeros out of a decimal id, or out of a hexadecimal id that starts with 0x.
    """
    plain = text.strip().lower()
    if re.fullmatch("0x[0-9a-f]{1,6}", plain):
        return [plain[2:].zfill(6)]
    return [plain, *[plain.zfill(9)] * bool(re.fullmatch("[0-9]{7,8}", plain))]


def _plain(text: Any) -> sa.ColumnElement[str]:
    """Return a text in SQL without its spaces, hyphens and capitals."""
    unspaced = sa.func.replace(sa.func.replace(text, " ", ""), "-", "")
    return sa.func.lower(unspaced, type_=sa.Text)


def _squeezed(text: str) -> str:
    return "".join(text.replace("-", " ").split())


def _has_detail(*conditions: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
    """Return the SQL condition that a row of `names` has such a detail, or has had one."""
    having = sa.select(*details.c["target", "protocol"]).where(*conditions)
    return sa.tuple_(*names.c["target", "protocol"]).in_(having)


def _is_identified_by(text: str) -> sa.ColumnElement[bool]:
    """Return the SQL condition for an identifying detail, alone or after its key: "IMO 9074729"."""
    spellings = _plain(details.c.value), _plain(details.c.key + details.c.value)
    return _has_detail(details.c.key.in_(IDENTIFYING), _plain(text).in_(spellings))


def identify(db: sa.Connection, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Give each row that has a `target` and a `protocol` its latest `name` and `details`."""
    for some in chunks(rows):
        wanted, said = [row["target"] for row in some], defaultdict[Any, dict[str, str]](dict)
        query = sa.select(*names.c["target", "protocol", "name"]).where(names.c.target.in_(wanted))
        known = {(target, protocol): name for target, protocol, name in db.execute(query).all()}
        values = sa.select(details).where(details.c.target.in_(wanted))
        newest_ns: dict[Any, int] = {}
        newest_first = values.order_by(unindexed(details.c.seen_ns).desc(), details.c.key)
        for target, protocol, key, value, seen_ns in db.execute(newest_first).all():
            if newest_ns.setdefault((target, protocol), seen_ns) - seen_ns <= WITHDRAWN_NS:
                said[target, protocol].setdefault(key, value)
        for row in some:
            which = row["target"], row["protocol"]
            row["name"], row["details"] = known.get(which, ""), said.get(which, {})
    return rows


def find(db: sa.Connection, text: str, protocol: str | None) -> list[dict[str, Any]]:
    """Return the targets with this id, or else this name, or else this detail, the latest first."""
    query = sa.select(names.c.target, names.c.protocol).order_by(_LATEST_FIRST)
    query = query.where(names.c.protocol == protocol if protocol else sa.true()).limit(MAX_LISTED)
    plain, squeezed = sa.func.lower(text.strip()), _squeezed(text)
    for condition in (
        names.c.target == text,
        names.c.target.in_(_spellings(text)) | (sa.func.lower(names.c.target) == plain),
        (sa.func.lower(names.c.name) == plain) & (names.c.name != ""),
        names.c.target.in_(_spellings(squeezed)) | (_plain(names.c.target) == _plain(squeezed)),
        (_plain(names.c.name) == _plain(squeezed)) & (_plain(names.c.name) != ""),
        _is_identified_by(squeezed),
    ):
        if found := [dict(row) for row in db.execute(query.where(condition)).mappings()]:
            return found
    return []


def search(db: sa.Connection, text: str) -> list[dict[str, Any]]:
    """Return the most recently heard targets whose id, name or details contain `text`."""
    if len(text) > LONGEST_NAME:
        return []
    squeezed = _squeezed(text) or text

    def contains(column: sa.Column[str], part: str = squeezed) -> sa.ColumnElement[bool]:
        return _plain(column).icontains(part, autoescape=True)

    matches = sa.or_(
        contains(names.c.name),
        *(contains(names.c.target, form) for form in {squeezed, *_spellings(squeezed)}),
        _has_detail(contains(details.c.value)),
        _is_identified_by(squeezed),
    )
    query = sa.select(names).where(matches).order_by(_LATEST_FIRST, names.c.target)
    return identify(db, [dict(row) for row in db.execute(query.limit(MAX_LISTED)).mappings()])


def tally_runs(chosen: Selection, coarsest_s: int = tiers.MINUTE_S) -> list[tiers.Run]:
    """Return the runs of buckets for tallies, which keep minutes where others keep hours."""
    found = tiers.runs(chosen.span, chosen.now_ns, coarsest_s)
    return [run._replace(tier_s=min(run.tier_s, tiers.MINUTE_S)) for run in found]


def recent_events(
    db: sa.Connection,
    chosen: Selection,
    target: str | None = None,
    without_protocols: Sequence[str] = (),
) -> list[dict[str, Any]]:
    """Return the latest events of one target, or of all. The target "" gives nodes' own events."""
    query = sa.select(
        *events.c["start_ns", "target", "protocol", "text"], nodes.c.name.label("node")
    )
    query = query.join(nodes, nodes.c.id == events.c.node).where(*chosen.time_filters(events))
    query = query.where(events.c.target != "" if target is None else events.c.target == target)
    if without_protocols:
        query = query.where(events.c.protocol.not_in(without_protocols))
    return [
        dict(row)
        for row in db.execute(query.order_by(events.c.start_ns.desc()).limit(MAX_EVENTS)).mappings()
    ]
