"""Choose the time between uploads that central asks of its nodes.

An upload costs central several times as much as a report in it. So a large fleet is asked for fewer
uploads, each with more records.
"""

import math

import sqlalchemy as sa

from coherer_central.storage.tables import nodes
from coherer_core.uplink.condition import UPLOAD_EVERY_S

# The fleet's uploads are kept to this rate, which leaves most of two cores for records, alerts and
# pages. A higher rate keeps the pages fresher and delivers commands sooner.
UPLOADS_PER_S = 350
LONGEST_ASKED_S = 60  # a longer time saves little more, and makes a dead node slow to show


def pace_for(fleet_nodes: int) -> float | None:
    """Return the time between uploads for a fleet, or None if nodes may keep their own pace."""
    steps = math.ceil(fleet_nodes / UPLOADS_PER_S / UPLOAD_EVERY_S)
    return float(min(steps * UPLOAD_EVERY_S, LONGEST_ASKED_S)) if steps > 1 else None


def fleet_pace(db: sa.Connection) -> float | None:
    """Return the pace for the nodes and streams in service, on which all servers agree."""
    in_service = sa.select(sa.func.count()).select_from(nodes).where(nodes.c.retired_ns.is_(None))
    return pace_for(db.execute(in_service).scalar_one())
