"""The page of the drop report."""

from typing import Annotated

import sqlalchemy as sa
from fastapi import Query, Request, Response

from coherer_central.history import drops
from coherer_central.storage import tables
from coherer_central.web.guards import Db, Names
from coherer_central.web.pages.ranges import TypedRange, range_values
from coherer_central.web.pages.rendering import FLEET_ROWS, page, page_router

router = page_router()


@router.get("/drops")
def drops_page(
    request: Request,
    database: Db,
    typed: TypedRange,
    names: Names,
    skip: Annotated[int, Query(ge=0, le=10**9)] = 0,
    thorough: bool = False,
) -> Response:
    with database.reading() as db:
        by_name = sa.select(tables.nodes.c.name).order_by(tables.nodes.c.name)
        first = db.scalars(by_name.limit(FLEET_ROWS)).all()
        chosen, report, missions, others = drops.overview(db, typed, skip, thorough)
    return page(
        request,
        "drops",
        report=report,
        missions=missions,
        skip=skip,
        thorough=thorough,
        page_nodes=drops.PAGE_NODES,
        choices=sorted({*first, *names, *(row["node"] for row in report["nodes"])}),
        others=others,
        **range_values(chosen, names) | ({"live": False} if thorough else {}),
    )
