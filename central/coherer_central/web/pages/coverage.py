"""The page that compares the stations' ranges and targets."""

from fastapi import Request, Response

from coherer_central.history import coverage
from coherer_central.web import charts, maps
from coherer_central.web.guards import Db
from coherer_central.web.pages.links import Links
from coherer_central.web.pages.rendering import page, page_router
from coherer_central.web.pages.scope import MinutesScope
from coherer_central.web.pages.tables import Table

SORT_KEYS = "node", "targets", "only_here", "messages", "range_nm"

router = page_router()


@router.get("/coverage")
def coverage_page(request: Request, database: Db, scope: MinutesScope) -> Response:
    with database.reading() as db:
        found, links = coverage.compare(db, scope.chosen), Links(request)
    rows = sorted(found["nodes"], key=lambda row: (-row["only_here"], -row["targets"], row["node"]))
    table = Table.asked(links, "coverage", SORT_KEYS).of(rows)
    placed = [row for row in table.rows if row["range_nm"] is not None]
    colours = {row["node"]: hue for row, hue in zip(placed, charts.HUES, strict=False)}
    return page(
        request, "coverage", scope=scope, nodes=table, colours=colours, targets=found["targets"],
        hearing=sum(row["targets"] > 0 for row in rows), placed=len(placed),
        only_once=sum(row["only_here"] for row in rows),
        map=maps.coverage_map(table.rows, colours, links),
        chart=charts.range_by_bearing(placed, colours),
    )  # fmt: skip
