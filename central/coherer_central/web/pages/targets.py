"""The pages that list targets, and the page of one target."""

from dataclasses import replace
from urllib.parse import urlencode

from fastapi import HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from coherer_central.history import target_list, targets
from coherer_central.history.target_report import describe
from coherer_central.web import ignored, maps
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


@router.get("/targets/{target:path}")
def target_page(
    request: Request, target: str, database: Db, chosen: Range, names: Names, protocol: str = ""
) -> Response:
    with database.reading() as db:
        matches = targets.find(db, target, protocol)
        if not matches:
            raise HTTPException(
                404, f"No node has reported a target with the address, number or name {target!r}."
            )
        if len(matches) > 1:
            return RedirectResponse(f"/targets?{urlencode({'q': target})}", 303)
        chosen = replace(chosen, protocol=matches[0]["protocol"])
        kept, name = request.app.state.retention, matches[0]["target"]
        found = describe(db, name, chosen, kept.position_days, kept.position_spacing_s)
    stretches = found["timeline"]
    return page(
        request,
        "target",
        position_spacing_s=kept.position_spacing_s,
        map=maps.track_map(found["track"], stretches) if found["track"] else None,
        bars=maps.timeline(stretches, found["losses"], found["position_gaps"])
        if stretches
        else None,
        **found | range_values(chosen, names),
    )
