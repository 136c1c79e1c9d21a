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
    """List each target once, with its newest position at the end of the range.

    `most` limits the number of targets, but a target in an `emergency` is always listed. Speed and
    course come from the last two positions.
    """
    with database.reading() as db:
        return large_json(picture.targets_at_end(db, chosen, most, is_emergency))


@router.get("/api/v1/tracking", response_model=Json)
def tracking_report(
    database: Db,
    chosen: Chosen,
    most: Annotated[int, Query(ge=0, le=100, description="Fewer targets are quicker.")] = 20,
    skip: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> Response:
    """Report the share of time in which targets had a position, and explain the worst holes.

    The tracked time runs from a target's first position to its last, without any pause of over 30
    minutes. A hole is a pause of 20 s or more that is not usual for the target, and `share` is the
    part of the tracked time that is in no hole. A node's own figure is the one that it would have
    as the only receiver.

    The `most` targets with the most time in holes are listed, from `skip` on. Each target's three
    longest holes are explained, and `unexplained_s` is the time of the others.
    """
    with database.reading() as db:
        return large_json(tracking.report(db, chosen, most, skip))


@router.get("/api/v1/coverage", response_model=Json)
def compare_coverage(database: Db, chosen: Chosen) -> Response:
    """Compare the nodes' ranges by bearing, their targets, and what only one of them heard.

    `only_here` counts the targets that no other node heard in the range, whichever nodes and
    mission are chosen. The streams of one node count as one. The range by bearing is the farthest
    position in each 10°, from where the node was when it heard that position.
    """
    with database.reading() as db:
        return large_json(coverage.compare(db, chosen))
