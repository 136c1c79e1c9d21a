"""The page that lists the targets of a range, or those that match a search."""

from fastapi import Request, Response

from coherer_central.history import target_list, targets
from coherer_central.web import ignored
from coherer_central.web.guards import Db, Names
from coherer_central.web.pages.ranges import Range, range_values
from coherer_central.web.pages.rendering import FLEET_ROWS, page, page_router

router = page_router()


@router.get("/targets")
def targets_page(
    request: Request, database: Db, chosen: Range, names: Names, q: str = "", thorough: bool = False
) -> Response:
    q, count = q.strip(), None
    with database.reading() as db:
        if q:
            ranging = "start", "end", "last", "node", "mission", "thorough"
            ignored.unused(request, ranging, "q searches all targets of any time")
            found, why_empty = targets.search(db, q), "No such target has been reported lately."
        else:
            found, count = target_list.page(db, chosen, FLEET_ROWS, thorough)
            why_empty = "" if found else target_list.why_empty(db, chosen)
    shown = range_values(chosen, names) | ({"live": False} if q or thorough else {})
    return page(request, "targets", q=q, found=found, count=count, why_empty=why_empty, **shown)
