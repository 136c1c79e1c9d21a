"""The page of the drop report."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fastapi import Request, Response

from coherer_central.history import drops, tracking
from coherer_central.web import advice, charts, marks
from coherer_central.web.guards import Db
from coherer_central.web.pages.clips import shown_clips
from coherer_central.web.pages.links import Links
from coherer_central.web.pages.rendering import page, page_router
from coherer_central.web.pages.scope import MinutesScope
from coherer_central.web.pages.tables import Table

NODE_KEYS = (
    "node", "coverage", "resolution_s", "messages", "estimated_messages_lost", "position_share",
    "estimated_messages_forgone", "dropped", "unknown", "blind_seconds",
)  # fmt: skip
HOLE_KEYS = "target", "share", "holes", "hole_s"
HOLE_ROWS = 8  # in one page; each costs a few timelines

Json = dict[str, Any]

router = page_router()


def _one_page(table: Table, read: Callable[[slice], Json], count: str) -> tuple[Table, Json]:
    """Read a report for a table's page alone, or for the last page if the list has shrunk."""
    report = read(table.part)
    counted = table.within(report[count])
    return counted, report if counted.number == table.number else read(counted.part)


@router.get("/drops")
def drops_page(request: Request, database: Db, scope: MinutesScope) -> Response:
    chosen, links = scope.chosen, Links(request)
    nodes = Table.asked(links, "by-node", NODE_KEYS)
    holes = Table.asked(links, "unfilled", HOLE_KEYS, HOLE_ROWS)
    with database.reading() as db:

        def with_holes(ranks: slice) -> Json:
            order: tuple[Any, bool] = (
                (holes.key, holes.is_descending) if holes.key else ("hole_s", True)
            )
            return tracking.report(db, chosen, ranks.stop - ranks.start, ranks.start, *order)

        holes, positions = _one_page(holes, with_holes, "targets_with_holes")
        holes = replace(holes, rows=positions["holes"])
        if nodes.key:
            report = drops.drop_report(db, chosen)
        else:
            nodes, report = _one_page(
                nodes, lambda ranks: drops.drop_report(db, chosen, ranks), "node_count"
            )
        for row in report["nodes"]:
            row["position_share"] = positions["nodes"].get(row["node"], {}).get("share")
        series = drops.series(db, chosen, charts.STEPS)
        of_any_mission = replace(chosen, mission=None)
        return page(
            request, "drops", scope=scope, report=report, positions=positions, holes=holes,
            nodes=nodes.of(report["nodes"]) if nodes.key else replace(nodes, rows=report["nodes"]),
            chart=charts.losses(series, chosen.now_ns, marks.during(db, chosen)),
            clips=shown_clips(db, chosen),
            advice=advice.on_losses(db, report, chosen.now_ns),
            missions=drops.missions(db, of_any_mission) if scope.mission_choices else [],
        )  # fmt: skip
