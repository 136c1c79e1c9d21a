"""The clips that a page shows, and the form that requests or fetches a clip."""

from typing import Any

import sqlalchemy as sa
from fastapi import HTTPException, Response
from fastapi.responses import RedirectResponse

from coherer_central.fleet import node_state, roster
from coherer_central.history import clip_list
from coherer_central.history.selection import Selection
from coherer_central.web import clips
from coherer_central.web.guards import Db, Now, Operator, SmallBody
from coherer_central.web.logins import OWN_PATH
from coherer_central.web.pages.rendering import form_of, page_router

MAX_SHOWN = 200

router = page_router()


def shown_clips(
    db: sa.Connection, chosen: Selection, target: str = "", any_time: bool = False
) -> list[dict[str, Any]]:
    """Return a selection's clips, each with whether a download would start at once."""
    found = clip_list.listed(db, chosen, MAX_SHOWN, target, any_time)
    ids = roster.ids_of(db, {clip["node"] for clip in found}) if found else []
    nodes = node_state.latest(db, chosen.now_ns, ids) if ids else []
    reporting = {node.name for node in nodes if clips.is_in_contact(node)}
    return [
        clip | {"can_download": clip["state"] == "at central" or clip["node"] in reporting}
        for clip in found
    ]


@router.post("/clips")
def clip_form(database: Db, operator: Operator, body: SmallBody, now_ns: Now) -> Response:
    """Ask a node for a clip, or have a clip fetched later, and go back to the form's page."""
    form = form_of(body)
    number, name, after = form.get("clip", ""), form.get("node", ""), form.get("next", "")
    if number.isascii() and number.isdecimal() and len(number) < 18:
        clips.fetch_clip(database, clips.stored_clip(database, int(number)), operator, now_ns)
    elif name and "\0" not in name:
        clips.request_clip(database, name, operator, now_ns)
    else:
        raise HTTPException(400, "give a node, or the number of a clip")
    after = after if OWN_PATH.fullmatch(after) else "/"
    return RedirectResponse(after + ("#clip-request" if name else "#clips"), 303)
