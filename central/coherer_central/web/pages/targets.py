"""The pages that list targets, and the page of one target."""

from dataclasses import replace

from fastapi import HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from coherer_central.history import target_list, targets, tracking
from coherer_central.history.target_report import describe
from coherer_central.storage.tiers import HOUR_NS, MINUTE_S
from coherer_central.web import charts, maps
from coherer_central.web.guards import Db
from coherer_central.web.pages.clips import shown_clips
from coherer_central.web.pages.links import Links, during
from coherer_central.web.pages.rendering import page, page_router
from coherer_central.web.pages.scope import MinutesScope
from coherer_central.web.pages.tables import MAX_PAGES, PAGE_ROWS, Table
from coherer_core.buckets import Span, ceiling

SORT_KEYS = "target", "name", "messages", "frames_dropped_at_least", "messages_lost", "share"

router = page_router()


def _hour_to(seen_ns: int) -> dict[str, str]:
    """Return the parameters of the hour in which a target was last reported."""
    end_ns = ceiling(seen_ns, MINUTE_S)
    return during(end_ns - HOUR_NS, end_ns)


@router.get("/targets")
def targets_page(request: Request, database: Db, scope: MinutesScope, q: str = "") -> Response:
    chosen, table = scope.chosen, Table.asked(Links(request), "targets", SORT_KEYS)
    with database.reading() as db:
        if q := q.strip():
            rows = [row | {"last_hour": _hour_to(row["seen_ns"])} for row in targets.search(db, q)]
            return page(request, "search", q=q, found=rows)
        is_ranked = bool(table.key or table.number > 1)
        length = MAX_PAGES * PAGE_ROWS if table.key else table.part.stop
        found, count = target_list.page(db, chosen, length, is_ranked)
        if table.key == "share":
            tracking.of_targets(db, chosen, found)
        table = replace(table.of(found), count=count or len(found))
        tracking.of_targets(db, chosen, list(table.rows))
        why_empty = "" if found else target_list.why_empty(db, chosen)
    return page(request, "targets", scope=scope, found=table, count=count, why_empty=why_empty)


@router.get("/targets/{target:path}")
def target_page(
    request: Request, target: str, database: Db, scope: MinutesScope, protocol: str = ""
) -> Response:
    with database.reading() as db:
        if not (matches := targets.find(db, target, protocol)):
            raise HTTPException(
                404, f"No node has reported a target with the address, number or name {target!r}."
            )
        if len(matches) > 1:
            return RedirectResponse(Links(request).to("/targets", q=target), 303)
        chosen = replace(scope.chosen, protocol=matches[0]["protocol"])
        kept, name = request.app.state.retention, matches[0]["target"]
        found = describe(db, name, chosen, kept.position_days, kept.position_spacing_s)
        found["clips"] = shown_clips(db, chosen, name)
    parts, gaps = (
        [part for hole in found["holes"] for part in hole["parts"]],
        found["position_gaps"],
    )
    for row in (*parts, *gaps):
        row["length_s"] = Span(row["from_ns"], row["to_ns"]).seconds
    return page(
        request, "target", scope=scope, position_spacing_s=kept.position_spacing_s,
        hole_parts=parts, chart=charts.timeline(found), map=maps.track_map(found, chosen.now_ns),
        last_hour=_hour_to(found["seen_ns"]), still_m=maps.still_within_m(found["track"]), **found,
    )  # fmt: skip
