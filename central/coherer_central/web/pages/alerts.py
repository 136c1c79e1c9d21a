"""The page of alerts, and the form that mutes a node's alerts."""

from collections.abc import Sequence
from dataclasses import replace

import sqlalchemy as sa
from fastapi import HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from coherer_central.alerts import log
from coherer_central.fleet import roster
from coherer_central.storage.tables import nodes
from coherer_central.storage.tiers import HOUR_S
from coherer_central.web.guards import Db, Now, Operator, SmallBody
from coherer_central.web.logins import OWN_PATH
from coherer_central.web.pages.links import Links
from coherer_central.web.pages.rendering import form_of, page, page_router
from coherer_central.web.pages.scope import WeekScope
from coherer_central.web.pages.tables import Table

SORT_KEYS = "kind", "node", "since_ns", "ended_ns", "estimated_messages_lost"
MAX_MUTE_HOURS = 24 * 365

router = page_router()


def with_mutes(db: sa.Connection, alerts: Sequence[log.Alert], now_ns: int) -> list[log.Alert]:
    """Add to each alert the end of its node's mute, or None."""
    query = sa.select(nodes.c.name, nodes.c.muted_until_ns).where(nodes.c.muted_until_ns > now_ns)
    muted = dict(db.execute(query.where(nodes.c.name.in_({a["node"] for a in alerts}))).all())
    return [alert | {"muted_until_ns": muted.get(alert["node"])} for alert in alerts]


@router.get("/alerts")
def alerts_page(request: Request, database: Db, scope: WeekScope) -> Response:
    chosen, table = scope.chosen, Table.asked(Links(request), "alerts", SORT_KEYS)
    with database.reading() as db:
        firing = log.count_firing(db, chosen.span, chosen.nodes)
        most = max(table.part.stop, firing, log.MAX_LISTED)  # the list is counted this far
        ids = log.ids(db, chosen.span, chosen.nodes, most + 1)
        if table.key:
            table = table.of(log.shown(db, ids))
        else:
            table = replace(table := table.of(ids), rows=log.shown(db, table.rows))
        table = replace(table, rows=with_mutes(db, table.rows, chosen.now_ns))
        undelivered = log.undelivered(db)
    return page(
        request, "alerts", scope=scope, alerts=table, count=min(len(ids), most),
        more=len(ids) > most, firing=firing, undelivered=undelivered,
    )  # fmt: skip


@router.post("/mute")
def mute_form(database: Db, operator: Operator, body: SmallBody, now_ns: Now) -> Response:
    """Mute a node for some hours, or with 0 end its mute, and go back to the form's page."""
    form = form_of(body)
    hours, name, after = form.get("hours", ""), form.get("node", ""), form.get("next", "")
    if hours not in map(str, range(MAX_MUTE_HOURS + 1)) or "\0" in name:
        raise HTTPException(400, f"give a node, and whole hours from 0 to {MAX_MUTE_HOURS:,}")
    with database.writing() as db:
        roster.log_change(db, operator, roster.mute(db, name, int(hours) * HOUR_S, now_ns), now_ns)
    return RedirectResponse(after if OWN_PATH.fullmatch(after) else "/alerts", 303)
