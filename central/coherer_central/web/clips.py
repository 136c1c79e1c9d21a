"""The routes that list clips, request a clip, and download a clip while its node sends it."""

import asyncio
import contextlib
import re
import time
from collections.abc import AsyncIterator
from typing import Annotated, Any

import sqlalchemy as sa
from fastapi import APIRouter, Depends, Header, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from starlette.types import Send

from coherer_central.fleet import clips, node_state, roster
from coherer_central.fleet.access import Role
from coherer_central.history import clip_list
from coherer_central.history.clip_list import PATH
from coherer_central.storage import tables
from coherer_central.storage.database import Database
from coherer_central.web import guards, ignored
from coherer_central.web.api import Json, large_json
from coherer_central.web.commands import Number
from coherer_central.web.guards import Chosen, Db, Now, Operator
from coherer_core.errors import InputError
from coherer_core.uplink.condition import Condition

POLL_S = 0.2  # between looks for a piece that has not come yet
# A download ends after this long with no piece. The fetch goes on, and the client can resume.
STALLED_S = 600.0
RETRY_AFTER_S = 60
RANGE = re.compile(r"bytes=(\d{1,18})-(\d{0,18})")  # Any other kind gets the whole file.

router = APIRouter(dependencies=[Depends(guards.operator)], route_class=ignored.WarningRoute)


def is_in_contact(node: node_state.Node) -> bool:
    return node.condition is not Condition.UNREACHABLE and not (node.status and node.status.stopped)


def keeps_samples(node: node_state.Node) -> bool:
    return bool(node.status and node.status.setup.clip_seconds)


def request_clip(database: Database, name: str, operator: str, now_ns: int) -> list[str]:
    """Ask a node, or each of its streams, to save a clip. Return the names of those asked."""
    with database.writing() as db:
        streams = node_state.latest(db, now_ns, roster.ids_of(db, [name]))
        if not (able := list(filter(keeps_samples, streams))):
            raise InputError(f"{name} keeps no samples; start it with --clip-seconds")
        if not (able := list(filter(is_in_contact, able))):
            raise InputError(f"{name} is not reporting, so it cannot be asked for a clip")
        clips.request(db, [node.id for node in able], now_ns)
        roster.log_change(db, operator, f"asked {name} to save a clip", now_ns)
    return [node.name for node in able]


def stored_clip(database: Database, number: int) -> Any:
    with database.reading() as db:
        clip = db.execute(sa.select(tables.clips).where(tables.clips.c.id == number)).one_or_none()
    if clip is None or clip.trouble:
        raise HTTPException(404, "there is no such clip; its node may have deleted it for room")
    return clip


def fetch_clip(database: Database, clip: Any, operator: str, now_ns: int) -> None:
    with database.writing() as db:
        if clips.want(db, clip.id, now_ns):
            roster.log_change(db, operator, f"fetched the clip {clip.name}", now_ns)


@router.get(PATH, response_model=Json)
def list_clips(request: Request, database: Db, chosen: Chosen) -> Response:
    """List the latest 1,000 clips that overlap the range, which here is all time by default.

    A clip's `url` gives its SigMF archive, and has it fetched from its node if need be.
    """
    any_time = not request.query_params.keys() & {"from_ns", "to_ns"}
    with database.reading() as db:
        found = clip_list.listed(db, chosen, any_time=any_time)
    saved, unsaved = ([each for each in found if bool(each["url"]) is ok] for ok in (True, False))
    return large_json({"clips": saved, "not_saved": unsaved})


@router.post(PATH, status_code=202)
def ask_for_clip(node: str, database: Db, operator: Operator, now_ns: Now) -> Json:
    """Ask a node to save the samples that it has in memory. The clip is then listed."""
    return {"nodes": request_clip(database, node, operator, now_ns)}


class _StalledError(Exception):
    """The rest of a clip has not come."""


class _Download(StreamingResponse):
    """A response that closes its connection if the node stops sending."""

    async def stream_response(self, send: Send) -> None:
        with contextlib.suppress(_StalledError):
            await super().stream_response(send)


async def _pieces(database: Database, copy: int, first: int, end: int) -> AsyncIterator[bytes]:
    def read() -> bytes:
        with database.reading() as db:
            if piece := clips.read_copy(db, copy, first):
                return piece
            if db.scalar(sa.select(tables.clips.c.id).where(tables.clips.c["copy"] == copy)):
                return b""
        raise _StalledError

    progress_s = time.monotonic()
    while first < end:
        if piece := (await run_in_threadpool(read))[: end - first]:
            yield piece
            first, progress_s = first + len(piece), time.monotonic()
        elif time.monotonic() - progress_s > STALLED_S:
            raise _StalledError
        else:
            await asyncio.sleep(POLL_S)


@router.get(PATH + "/{number}/{name}.sigmf", include_in_schema=False)  # The list gives each URL.
def download_clip(
    request: Request, number: Number, name: str, database: Db, operator: Operator, now_ns: Now,
    asked_range: Annotated[str, Header(alias="range")] = "",
) -> Response:  # fmt: skip
    """Give a clip as a SigMF archive. The first request has it fetched from its node.

    The answer is 503 if that node is not reporting. The clip is then fetched when it is back.
    """
    if (clip := stored_clip(database, number)).name != name:  # SQLite may use a number again.
        raise HTTPException(404, "there is no such clip")
    if clip.wanted_ns is None:
        holder = guards.sender(request, now_ns)
        if not holder or holder.role is not Role.OPERATOR:
            raise HTTPException(403, "only an operator can have a clip fetched from its node")
        if request.headers.get("sec-fetch-site") == "cross-site":
            raise HTTPException(403, "this link came from another site; use central's own page")
        fetch_clip(database, clip, operator, now_ns)
        clip = stored_clip(database, number)
    if clip.fetched_bytes < clip.nbytes:
        with database.reading() as db:
            nodes = node_state.latest(db, now_ns, [clip.node])
        if not any(map(is_in_contact, nodes)):
            detail = "the clip's node is not reporting; central will fetch the clip when it is back"
            raise HTTPException(503, detail, {"Retry-After": str(RETRY_AFTER_S)})
    first, end, status = 0, clip.nbytes, 200
    headers = {
        "Content-Disposition": f'attachment; filename="{clip.name}.sigmf"',
        "Accept-Ranges": "bytes",
        "ETag": f'"{clip.name}"',  # A clip never changes, and a browser needs this to resume.
    }
    if part := RANGE.fullmatch(asked_range):
        first, end, status = int(part[1]), min(int(part[2] or end) + 1, end), 206
        if first >= end:
            whole = {"Content-Range": f"bytes */{clip.nbytes}"}
            raise HTTPException(416, f"the clip has {clip.nbytes} bytes", whole)
        headers["Content-Range"] = f"bytes {first}-{end - 1}/{clip.nbytes}"
    headers["Content-Length"] = str(end - first)
    pieces = _pieces(database, clip._mapping["copy"], first, end)
    return _Download(pieces, status, headers, "application/x-tar")
