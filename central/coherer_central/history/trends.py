"""Read each node's messages and losses in a few steps of time, for a table of many nodes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import sqlalchemy as sa

from coherer_central.history.account import stepped, total
from coherer_central.history.selection import Selection
from coherer_central.storage import tiers
from coherer_central.storage.tables import losses, reports
from coherer_core.buckets import SECOND_NS

STEPS = 24  # in a sparkline; a day then has a step for each hour, and reads few rows


@dataclass(slots=True)
class Sums:
    """A node's figures in one step."""

    listening_s: float = 0.0
    messages: float = 0.0
    lost: float = 0.0


@dataclass
class Trend:
    """A node's figures in each step of a range, by the step's share of the way through it."""

    step_share: float
    steps: dict[float, Sums] = field(default_factory=lambda: defaultdict(Sums))

    @property
    def messages_per_s(self) -> float | None:
        seconds = sum(step.listening_s for step in self.steps.values())
        return sum(step.messages for step in self.steps.values()) / seconds if seconds else None

    @property
    def share_lost(self) -> float | None:
        lost = sum(step.lost for step in self.steps.values())
        everything = lost + sum(step.messages for step in self.steps.values())
        return lost / everything if everything else None


def step_for(chosen: Selection, steps: int) -> tuple[int, int]:
    """Return a tier and a multiple of it, in seconds, that cut a range into at most `steps`."""
    needed_s = chosen.span.seconds / steps
    finest_s = min(tiers.finest_at(chosen.span.from_ns, chosen.now_ns), tiers.HOUR_S)
    tier_s = max(size for size in tiers.KEPT_S if size <= max(needed_s, finest_s))
    return tier_s, tier_s * max(int(-(-needed_s // tier_s)), 1)


def of_nodes(
    db: sa.Connection, chosen: Selection, node_ids: Sequence[int] | None, steps: int = STEPS
) -> dict[int, Trend]:
    """Return the trend of some nodes, or with None of all. A node with no record has no steps."""
    span = chosen.span
    tier_s, step_s = step_for(chosen, steps)
    whole = span.whole_buckets(step_s)
    length_ns = whole.to_ns - whole.from_ns
    found = defaultdict[int, Trend](lambda: Trend(step_s * SECOND_NS / length_ns))
    for table, names in (
        (reports, {"listening_s": "listening_s", "messages": "messages"}),
        (losses, {"lost": "estimated_messages_lost"}),
    ):
        keys = table.c.node, stepped(table.c.start_ns, step_s)
        query = sa.select(*keys, *(total(db, table.c[name]) for name in names.values()))
        query = query if node_ids is None else query.where(table.c.node.in_(node_ids))
        for run in tiers.runs(span, chosen.now_ns, tier_s):
            rows = db.execute(query.where(*chosen.bucket_filters(table, run)).group_by(*keys))
            for node, start_ns, *amounts in rows.all():
                sums = found[node].steps[(start_ns - whole.from_ns) / length_ns]
                for name, amount in zip(names, amounts, strict=True):
                    setattr(sums, name, getattr(sums, name) + amount)
    return found
