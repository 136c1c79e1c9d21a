"""The page of the drop report."""

from dataclasses import replace

from fastapi import Request, Response

from coherer_central.history import drops, tracking
from coherer_central.web import advice, charts, marks
from coherer_central.web.guards import Db
from coherer_central.web.pages.links import Links
from coherer_central.web.pages.rendering import page, page_router
from coherer_central.web.pages.scope import MinutesScope
from coherer_central.web.pages.tables import Table

SORT_KEYS = (
    "node", "coverage", "resolution_s", "messages", "estimated_messages_lost", "position_share",
    "estimated_messages_forgone", "dropped", "unknown", "blind_seconds",
)  # fmt: skip

router = page_router()


@router.get("/drops")
def drops_page(request: Request, database: Db, scope: MinutesScope) -> Response:
    chosen, table = scope.chosen, Table.asked(Links(request), "by-node", SORT_KEYS)
    with database.reading() as db:
        # In its own order, a large fleet's table needs the sums of only one page's nodes.
        report = drops.drop_report(db, chosen, None if table.key else table.part)
        if table.number > (table := table.within(report["node_count"])).number and not table.key:
            report = drops.drop_report(db, chosen, table.part)
        positions = tracking.report(db, chosen)
        for row in report["nodes"]:
            row["position_share"] = positions["nodes"].get(row["node"], {}).get("share")
        series = drops.series(db, chosen, charts.STEPS)
        return page(
            request, "drops", scope=scope, report=report, positions=positions,
            nodes=table.of(report["nodes"]) if table.key else replace(table, rows=report["nodes"]),
            chart=charts.losses(series, chosen.now_ns, marks.during(db, chosen)),
            advice=advice.on_losses(db, report, chosen.now_ns),
            missions=drops.missions(db, replace(chosen, mission=None)),
        )  # fmt: skip
