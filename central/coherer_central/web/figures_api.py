"""The API of the fleet as one receiver: its map, its tracks and its coverage."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response

from coherer_central.history import coverage, picture, tracking
from coherer_central.web import guards, ignored
from coherer_central.web.api import Json, large_json
from coherer_central.web.guards import Chosen, Db
from coherer_central.web.views import is_emergency

router = APIRouter(dependencies=[Depends(guards.operator)], route_class=ignored.WarningRoute)


@router.get("/api/v1/picture", response_model=Json)
def fleet_picture(
    database: Db, chosen: Chosen, most: Annotated[int, Query(ge=0, le=10_000)] = 2000
) -> Response:
    """List each target once, with its newest position at the end of the range."""
    with database.reading() as db:
        return large_json(picture.targets_at_end(db, chosen, most, is_emergency))


@router.get("/api/v1/tracking", response_model=Json)
def tracking_report(
    database: Db,
    chosen: Chosen,
    most: Annotated[int, Query(ge=0, le=100, description="Fewer targets are quicker.")] = 20,
    skip: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> Response:
    """Report the share of time in which targets had a position, and explain the worst holes."""
    with database.reading() as db:
        return large_json(tracking.report(db, chosen, most, skip))


@router.get("/api/v1/coverage", response_model=Json)
def compare_coverage(database: Db, chosen: Chosen) -> Response:
    """Compare the nodes' ranges by bearing, their targets, and what only one of them heard."""
    with database.reading() as db:
        return large_json(coverage.compare(db, chosen))
