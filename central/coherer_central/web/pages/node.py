"""The page of one node, and its form for commands."""

from dataclasses import replace
from typing import Any

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from coherer_central.alerts import log
from coherer_central.fleet import clips, command_log, node_state
from coherer_central.history import drops, targets
from coherer_central.web import advice, charts, command_forms, commands, marks
from coherer_central.web.clips import is_in_contact, keeps_samples
from coherer_central.web.guards import Db, NamedNode, Now, Operator, SmallBody
from coherer_central.web.pages.alerts import with_mutes
from coherer_central.web.pages.clips import shown_clips
from coherer_central.web.pages.commands import ask_before_reset
from coherer_central.web.pages.links import Links
from coherer_central.web.pages.rendering import form_of, page, page_router
from coherer_central.web.pages.scope import MinutesScope, Scope
from coherer_core.uplink.condition import Condition, loss_advice
from coherer_core.uplink.exchange import Change

router = page_router()


def _render(
    request: Request, node: node_state.Node, database: Db, scope: Scope, status: int, **form: Any
) -> Response:
    gauges, now_ns = node.status.gauges if node.status else None, scope.chosen.now_ns
    water_marks = (gauges.low_water, gauges.high_water) if gauges else (0.0, 0.0)
    is_losing = node.condition in (Condition.LOSING, Condition.SPILLING)
    with database.reading() as db:
        chosen = replace(scope.chosen, nodes=node_state.with_streams(db, node.id))
        streams = [n for n in node_state.latest(db, now_ns, list(chosen.nodes)) if n.id != node.id]
        settings, report = command_log.settings(db, node.id, now_ns), drops.drop_report(db, chosen)
        series = drops.series(db, chosen, charts.STEPS)
        return page(
            request, "node", status, live=True, node=node, streams=streams, report=report,
            scope=replace(scope, chosen=chosen, names=[node.name], group=""),
            charts=charts.node_charts(series, water_marks, marks.during(db, chosen)),
            own_advice=loss_advice(node.status.health) if node.status and is_losing else "",
            advice=advice.on_losses(db, report, now_ns),
            alerts=with_mutes(db, log.listed(db, chosen.span, chosen.nodes), now_ns),
            events=targets.recent_events(db, chosen, ""),
            clips=shown_clips(db, chosen, any_time=True),
            clipping=list(filter(keeps_samples, streams or [node])),
            is_reporting=any(map(is_in_contact, streams or [node])),
            clip_asked=bool(clips.requests_of(db, chosen.nodes, now_ns)),
            ledger=node_state.ledger(db, node.id, now_ns),
            commands=command_log.recent(db, node.id, now_ns),
            settings=settings, field_texts=command_forms.field_texts(settings), **form,
        )  # fmt: skip


@router.get("/nodes/{name:path}")
def node_page(request: Request, node: NamedNode, database: Db, scope: MinutesScope) -> Response:
    return _render(request, node, database, scope, 200, typed=None)


@router.post("/nodes/{name:path}")
def command_form(
    request: Request, node: NamedNode, database: Db, scope: MinutesScope, operator: Operator,
    body: SmallBody, now_ns: Now,
) -> Response:  # fmt: skip
    form, to = form_of(body), f"node:{node.name}"
    if "reset" in form:
        return ask_before_reset(request, to)
    with database.reading() as db:
        present = command_forms.field_texts(command_log.settings(db, node.id, now_ns))
    try:
        change = command_forms.change_in(form, present)
    except command_forms.FormError as error:
        return _render(request, node, database, scope, 400, typed=form, errors=error.by_field)
    if change != Change():
        commands.send(database, to, operator, change, now_ns)
    return RedirectResponse(Links(request).to("/nodes", node.name) + "#commands", 303)
