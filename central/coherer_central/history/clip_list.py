"""List the clips of a selection, for the pages and the API."""

from typing import Any

import sqlalchemy as sa

from coherer_central.history.selection import Selection
from coherer_central.storage.tables import clips, nodes

PATH = "/api/v1/clips"
MAX_LISTED = 1000
SHOWN = "id", "reason", "text", "at_ns", "from_ns", "to_ns", "mission", "trouble", "fetched_bytes"


def state_of(clip: Any) -> str:
    """Return the words for where a row's clip is."""
    if clip.trouble:
        return "not saved"
    if clip.wanted_ns is None:
        return "on the node"
    return "at central" if clip.fetched_bytes == clip.nbytes else "being fetched"


def listed(
    db: sa.Connection, chosen: Selection, most: int = MAX_LISTED, target: str = "",
    any_time: bool = False,
) -> list[dict[str, Any]]:  # fmt: skip
    """Return the latest clips that overlap the selection, or those of one target's emergencies."""
    query = sa.select(clips, nodes.c.name.label("of_node"))
    query = query.where(nodes.c.id == clips.c.node, *chosen.filters(clips))
    if not any_time:
        from_ns, to_ns = chosen.span
        query = query.where(clips.c.to_ns >= from_ns, clips.c.from_ns < to_ns)
    if target:
        query = query.where(clips.c.targets.contains(f"\t{target}\t", autoescape=True))
    return [
        {name: getattr(clip, name) for name in SHOWN}
        | {
            "node": clip.of_node,
            "targets": [each for each in clip.targets.split("\t") if each],
            "bytes": clip.nbytes,
            "state": state_of(clip),
            "url": None if clip.trouble else f"{PATH}/{clip.id}/{clip.name}.sigmf",
        }
        for clip in db.execute(query.order_by(clips.c.to_ns.desc()).limit(most))
    ]
