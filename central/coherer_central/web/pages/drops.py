"""The page of the drop report."""

import sqlalchemy as sa
from fastapi import Request, Response

from coherer_central.history import drops
from coherer_central.storage import tables
from coherer_central.web.guards import Db, Names
from coherer_central.web.pages.ranges import TypedRange, range_values
from coherer_central.web.pages.rendering import FLEET_ROWS, page, page_router

router = page_router()


@router.get("/drops")
def drops_page(request: Request, database: Db, typed: TypedRange, names: Names) -> Response:
    with database.reading() as db:
        by_name = sa.select(tables.nodes.c.name).order_by(tables.nodes.c.name)
        first = db.scalars(by_name.limit(FLEET_ROWS)).all()
        chosen, report, missions, others = drops.overview(db, typed)
    worst = report["nodes"][:FLEET_ROWS]
    return page(
        request,
        "drops",
        report=report,
        missions=missions,
        worst=worst,
        choices=sorted({*first, *names, *(row["node"] for row in worst)}),
        others=others,
        **range_values(chosen, names),
    )
