"""The page of one node."""

from dataclasses import replace

from fastapi import Request, Response

from coherer_central.alerts import log
from coherer_central.fleet import command_log, node_state
from coherer_central.history import drops, targets
from coherer_central.web import charts, command_forms, ignored
from coherer_central.web.guards import Db, NamedNode, Now
from coherer_central.web.pages.ranges import Range, range_values
from coherer_central.web.pages.rendering import page, page_router

router = page_router()


@router.get("/nodes/{name:path}")
def node_page(
    request: Request, node: NamedNode, database: Db, chosen: Range, now_ns: Now
) -> Response:
    if request.query_params.getlist("node") != [node.name]:  # the page's own links repeat the name
        ignored.unused(request, ["node"], "the path names the node")
    gauges = node.status.gauges if node.status else None
    marks = (gauges.low_water, gauges.high_water) if gauges else (0.0, 0.0)
    with database.reading() as db:
        chosen = replace(chosen, nodes=node_state.with_streams(db, node.id))
        streams = [n for n in node_state.latest(db, now_ns, list(chosen.nodes)) if n.id != node.id]
        settings = command_log.settings(db, node.id, now_ns)
        return page(
            request,
            "node",
            node=node,
            streams=streams,
            charts=charts.node_charts(drops.series(db, chosen), marks),
            report=drops.drop_report(db, chosen),
            alerts=log.listed(db, chosen.span, chosen.nodes),
            events=targets.recent_events(db, chosen, ""),
            ledger=node_state.ledger(db, node.id, now_ns),
            commands=command_log.recent(db, node.id, now_ns),
            settings=settings,
            field_texts=command_forms.field_texts(settings),
            **range_values(chosen, [node.name]) | {"live": True},
        )
