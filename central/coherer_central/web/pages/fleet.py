"""The pages of the fleet and of its alerts."""

from collections import Counter
from dataclasses import replace

from fastapi import Request, Response

from coherer_central.alerts import log
from coherer_central.fleet import node_state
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
from coherer_core.uplink.status import Setup

FLEET_ALERTS = 20  # on the fleet page, so that they do not push the nodes out of sight
ALERTS_HOURS = 7 * 24  # the default range of the alerts page

router = page_router()


def _search_text(node: node_state.Node) -> str:
    """Return the text in which the fleet page's search looks for a node."""
    setup = node.status.setup if node.status else Setup()
    policy = node.status.gauges.policy if node.status else ""
    words = node.name, *node.groups, node.condition, setup.protocol, setup.mission, policy
    return " ".join(words).casefold()


@router.get("/")
def fleet_page(
    request: Request, database: Db, now_ns: Now, q: str = "", group: str = ""
) -> Response:
    with database.reading() as db:
        everyone = node_state.latest(db, now_ns)
        lately = Selection(Span(now_ns - HOUR_NS, guards.LATEST_NS), now_ns)
        routine = [name for name, views in installed_views().items() if views.routine_events]
        events = targets.recent_events(db, lately, without_protocols=routine)
        undelivered = log.undelivered(db)
    nodes = [node for node in everyone if not group or group in node.groups]
    for word in q.casefold().split():
        nodes = [node for node in nodes if word in _search_text(node)]
    alerting = [node for node in nodes if node.alerts and not node.muted_until_ns]
    with database.reading() as db:
        firing = (
            log.listed(db, None, [node.id for node in alerting[:FLEET_ROWS]]) if alerting else []
        )
    return page(
        request,
        "fleet",
        live=True,
        nodes=nodes[:FLEET_ROWS],
        count=len(nodes),
        counts=Counter(node.condition for node in nodes),
        alerts=firing[:FLEET_ALERTS],
        alert_count=sum(len(node.alerts) for node in alerting),
        undelivered=undelivered,
        events=events,
        q=q.strip(),
        group=group,
        groups=Counter(name for node in everyone for name in node.groups),
        total=len(everyone),
        disk_warning=disk.usage(database).warning,
    )


@router.get("/alerts")
def alerts_page(request: Request, database: Db, typed: TypedRange, names: Names) -> Response:
    ignored.unused(request, ["mission"], "alerts have no mission")
    chosen = with_default_hours(request, replace(typed, mission=None), ALERTS_HOURS)
    with database.reading() as db:
        found, undelivered = log.listed(db, chosen.span, chosen.nodes), log.undelivered(db)
    more = len(found) == log.MAX_LISTED
    return page(
        request,
        "alerts",
        alerts=found,
        more=more,
        undelivered=undelivered,
        **range_values(chosen, names),
    )
