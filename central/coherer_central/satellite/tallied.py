"""Read the stations' tallies of satellites, and find the runs of time in which each was noticed."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa

from coherer_central.history.scans import sifting
from coherer_central.history.selection import Selection
from coherer_central.history.targets import tally_sums
from coherer_central.satellite.naming import folded
from coherer_central.satellite.spans import joined
from coherer_central.storage import tables, tiers
from coherer_central.storage.tables import tallies
from coherer_core.buckets import BUCKET_S, SECOND_NS, Span, floor

PROTOCOL = "satellite"
# A silence this long separates two passes. It is longer than a pass in low orbit, and shorter than
# the wait for the next.
PASS_GAP_NS = 20 * 60 * SECOND_NS
# A tally with no packet heard and no likely frame dropped shows a satellite if this many packets
# were lost. With less, frames of noise would make passes.
LEAST_LOST = 0.25

_ALL_NAMES = sa.select(tables.names.c.target).where(tables.names.c.protocol == PROTOCOL)
_IS_NOTICED = (
    (tallies.c.messages > 0) | (tallies.c.dropped > 0) | (tallies.c.messages_lost >= LEAST_LOST)
)


class Run(NamedTuple):
    """A stretch of time in which stations heard or lost packets under one name."""

    span: Span
    spellings: tuple[str, ...]  # of the name, sorted

    @property
    def name(self) -> str:
        return self.spellings[0]


class Tally(NamedTuple):
    """One station's counts under one name."""

    node: int
    name: str
    heard: float  # packets
    dropped: float  # the frames that were likely to hold a packet
    lost: float  # the estimated packets


def names(db: sa.Connection) -> list[str]:
    """Return every name under which a satellite has tallies."""
    return list(db.scalars(_ALL_NAMES))


def spellings(db: sa.Connection, name: str) -> set[str]:
    """Return a name, with the names in use that differ from it only in case or spacing."""
    return {name, *(each for each in names(db) if folded(each) == folded(name))}


def _by_tier(
    query: sa.Select[Any], chosen: Selection, span: Span, names: Collection[str] | None
) -> Iterator[tuple[int, sa.Select[Any]]]:
    """Yield a bucket's length and a query, for each of the finest tiers that hold a span."""
    query = query.where(tallies.c.target.in_(_ALL_NAMES if names is None else names))
    query = query.where(tallies.c.protocol == PROTOCOL, *sifting(tallies, chosen))
    horizon_ns = tiers.horizon(BUCKET_S, chosen.now_ns)
    for tier_s, from_ns, to_ns in (
        (tiers.MINUTE_S, floor(span.from_ns, tiers.MINUTE_S), min(span.to_ns, horizon_ns)),
        (BUCKET_S, max(floor(span.from_ns), horizon_ns), span.to_ns),
    ):
        if from_ns < to_ns:
            when = tallies.c.start_ns >= from_ns, tallies.c.start_ns < to_ns
            yield tier_s * SECOND_NS, query.where(tallies.c.tier_s == tier_s, *when)


def runs(
    db: sa.Connection, chosen: Selection, span: Span, names: Collection[str] | None
) -> list[Run]:
    """Return the runs within a span, of some names or of all."""
    spans, spelt = defaultdict[str, list[Span]](list), defaultdict[str, set[str]](set)
    query = sa.select(tallies.c.target, tallies.c.start_ns).where(_IS_NOTICED).distinct()
    for length_ns, of_tier in _by_tier(query, chosen, span, names):
        for row in db.execute(of_tier).all():
            spans[row.target].append(Span(row.start_ns, row.start_ns + length_ns))
    for name in spans:
        spelt[folded(name)].add(name)
    return [
        Run(whole, tuple(sorted(alike)))
        for alike in spelt.values()
        for whole in joined((each for name in alike for each in spans[name]), PASS_GAP_NS)
    ]


def last_noticed_ns(db: sa.Connection, chosen: Selection, names: Collection[str]) -> int | None:
    """Return the start of the last bucket of the range asked for that is in a run of some names."""
    latest = sa.select(tallies.c.start_ns).where(_IS_NOTICED).order_by(tallies.c.start_ns.desc())
    found = [
        db.scalar(query.limit(1))
        for name in names
        for _, query in _by_tier(latest, chosen, chosen.asked, [name])
    ]
    return max((at_ns for at_ns in found if at_ns is not None), default=None)


def sums(
    db: sa.Connection, chosen: Selection, span: Span, names: Collection[str] | None
) -> list[Tally]:
    """Return tallies that add up to those of a span, for some names or for all."""
    keys = tallies.c.node, tallies.c.target
    query = sa.select(*keys, *tally_sums(db)).group_by(*keys)
    return [
        Tally._make(row)
        for _, each in _by_tier(query, chosen, span, names)
        for row in db.execute(each)
    ]
