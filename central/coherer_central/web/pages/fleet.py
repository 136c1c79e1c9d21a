"""The pages of the fleet and of its alerts."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Annotated
from urllib.parse import urlencode

from fastapi import Query, Request, Response

from coherer_central.alerts import log
from coherer_central.fleet import node_state, overview
from coherer_central.fleet.overview import Brief
from coherer_central.history import targets
from coherer_central.history.selection import Selection
from coherer_central.storage import disk
from coherer_central.storage.tiers import HOUR_NS
from coherer_central.web import guards, ignored
from coherer_central.web.guards import Db, Names, Now
from coherer_central.web.pages.ranges import TypedRange, range_values, with_default_hours
from coherer_central.web.pages.rendering import FLEET_ROWS, page, page_router
from coherer_central.web.views import installed_views
from coherer_core.buckets import Span

FLEET_ALERTS = 20  # on the fleet page, so that they do not push the nodes out of sight
ALERTS_HOURS = 7 * 24  # the default range of the alerts page
MAX_PAGES = 500  # of one list; a page of alerts costs a little for each one before it

PageNumber = Annotated[int, Query(alias="page", ge=1, le=MAX_PAGES)]

router = page_router()


@dataclass(frozen=True)
class Paging:
    """The part of a long list that one page shows."""

    request: Request
    asked: int  # the page's number, from 1
    count: int  # the rows of the list

    @property
    def number(self) -> int:
        """Return the number of the page shown, which is the last one if the list has shrunk."""
        return min(self.asked, max(self.count - 1, 0) // FLEET_ROWS + 1)

    @property
    def rows(self) -> slice:
        return slice((self.number - 1) * FLEET_ROWS, min(self.number * FLEET_ROWS, self.count))

    def link(self, step: int) -> str:
        """Return the query string of the next or the previous page, or "" if there is none."""
        number = self.number + step
        if not 0 <= (number - 1) * FLEET_ROWS < min(self.count, MAX_PAGES * FLEET_ROWS):
            return ""
        kept = [pair for pair in self.request.query_params.multi_items() if pair[0] != "page"]
        return "?" + urlencode([*kept, ("page", number)])


def _search(nodes: list[Brief], groups: dict[int, tuple[str, ...]], words: str) -> list[Brief]:
    """Return the nodes that have every word in their name, groups, condition or labels."""
    texts = [
        (n, " ".join((n.name, *groups[n.id], n.condition, n.digest.labels)).casefold())
        for n in nodes
    ]
    for word in set(words.casefold().split()):
        texts = [pair for pair in texts if word in pair[1]]
    return [node for node, _ in texts]


@router.get("/")
def fleet_page(
    request: Request,
    database: Db,
    now_ns: Now,
    q: str = "",
    group: str = "",
    number: PageNumber = 1,
) -> Response:
    with database.reading() as db:
        everyone, own = overview.everyone(db, now_ns), node_state.groups_by_node(db)
        groups = {n.id: own.get(n.parent or 0, ()) + own.get(n.id, ()) for n in everyone}
        found = [node for node in everyone if group in groups[node.id]] if group else everyone
        found = overview.worst_first(_search(found, groups, q) if q.strip() else found)
        paging = Paging(request, number, len(found))
        nodes = node_state.exactly(db, now_ns, [node.id for node in found[paging.rows]])
        alerting = [node for node in found if node.alert_count and not node.is_muted]
        worst = [node.id for node in alerting[:FLEET_ROWS]]
        firing = log.shown(db, log.ids(db, None, worst, FLEET_ALERTS)) if worst else []
        lately = Selection(Span(now_ns - HOUR_NS, guards.LATEST_NS), now_ns)
        routine = [name for name, views in installed_views().items() if views.routine_events]
        events = targets.recent_events(db, lately, without_protocols=routine)
        undelivered = log.undelivered(db)
    return page(
        request,
        "fleet",
        live=True,
        nodes=nodes,
        paging=paging,
        counts=Counter([node.condition for node in found]),
        alerts=firing,
        alert_count=sum(node.alert_count for node in alerting),
        undelivered=undelivered,
        events=events,
        q=q.strip(),
        group=group,
        groups=Counter([name for names in groups.values() for name in names]),
        total=len(everyone),
        disk_warning=disk.usage(database).warning,
    )


@router.get("/alerts")
def alerts_page(
    request: Request, database: Db, typed: TypedRange, names: Names, number: PageNumber = 1
) -> Response:
    ignored.unused(request, ["mission"], "alerts have no mission")
    chosen = with_default_hours(request, replace(typed, mission=None), ALERTS_HOURS)
    with database.reading() as db:
        firing = log.count_firing(db, chosen.span, chosen.nodes)
        most = max(number * FLEET_ROWS, firing, log.MAX_LISTED)  # the list is counted this far
        ids = log.ids(db, chosen.span, chosen.nodes, most + 1)
        paging = Paging(request, number, len(ids))
        found, undelivered = log.shown(db, ids[paging.rows]), log.undelivered(db)
    return page(
        request,
        "alerts",
        alerts=found,
        paging=paging,
        count=min(len(ids), most),
        more=len(ids) > most,
        firing=firing,
        undelivered=undelivered,
        **range_values(chosen, names),
    )
