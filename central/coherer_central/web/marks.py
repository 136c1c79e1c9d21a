"""Find the alerts, commands, clips and changes of effort or gain that a chart marks."""

import sqlalchemy as sa

from coherer_central.alerts import log
from coherer_central.fleet.desired_state import read_change
from coherer_central.history import clip_list
from coherer_central.history.selection import Selection
from coherer_central.storage.tables import batches, commands, events, nodes
from coherer_central.web.command_forms import TITLES, as_text
from coherer_core.browser.plots import Shade

MAX_MARKS = 40  # of each kind, the latest first; more would hide the chart


def _mark(at_ns: int, colour: str, label: str, text: str) -> Shade:
    return Shade(at_ns / 1e9, at_ns / 1e9, colour, text, label)


def _command_text(batch: sa.Row[tuple[object, ...]]) -> str:
    settings = read_change(batch.change).settings.items()
    what = ", ".join(f"{TITLES[name].lower()} {as_text(value)[:64]}" for name, value in settings)
    undoes = "undid " if batch.undoes else "sent "
    return f"{batch.operator} {undoes}{what or 'a reset'} to {batch.audience}"


def during(db: sa.Connection, chosen: Selection) -> list[Shade]:
    """Return the marks of a selection's range and nodes."""
    from_ns, to_ns = chosen.span
    alerts = log.shown(db, log.ids(db, chosen.span, chosen.nodes, MAX_MARKS))
    sent = sa.select(batches).where(batches.c.issued_ns.between(from_ns, to_ns))
    if chosen.nodes:
        own = commands.c.batch == batches.c.id, commands.c.node.in_(chosen.nodes)
        sent = sent.where(sa.exists().where(*own))
    changes = sa.select(events.c.start_ns, events.c.text, nodes.c.name)
    changes = changes.join(nodes, nodes.c.id == events.c.node)
    changes = changes.where(events.c.target == "", *chosen.time_filters(events))
    return [
        *(
            _mark(a["since_ns"], "warn", "alert", f"{a['kind']} alert at {a['node']}: {a['text']}")
            for a in alerts
            if a["since_ns"] >= from_ns
        ),
        *(
            _mark(batch.issued_ns, "plain", "command", _command_text(batch))
            for batch in db.execute(sent.order_by(batches.c.id.desc()).limit(MAX_MARKS))
        ),
        *(
            _mark(at_ns, "dim", "change of effort or gain", f"{name}: {text}")
            for at_ns, text, name in db.execute(
                changes.order_by(events.c.start_ns.desc()).limit(MAX_MARKS)
            )
        ),
        *(
            _mark(clip["at_ns"], "good", "clip", f"{clip['node']} saved a clip. {clip['text']}")
            for clip in clip_list.listed(db, chosen, MAX_MARKS)
            if clip["url"] and from_ns <= clip["at_ns"] < to_ns
        ),
    ]
