"""The routes to which nodes upload. Each answers once the upload is durable, or is refused."""

import asyncio
import logging
from collections.abc import Callable

import msgspec
import sqlalchemy as sa
from fastapi import HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool

from coherer_central.fleet.access import holder_of, token_hash_of
from coherer_central.ingest import bodies, costs
from coherer_central.ingest.admission import Admission, BusyError
from coherer_central.ingest.rows import Retention
from coherer_central.ingest.uploads import Arrival, store_piece
from coherer_central.ingest.writer import Outcome, Writer
from coherer_central.storage.database import Database
from coherer_central.storage.tables import tokens
from coherer_central.web import ignored
from coherer_central.web.guards import read_body
from coherer_core.records.gaps import Count, Word
from coherer_core.uplink.clips import MAX_PIECE_BYTES, ClipName, WantedClip
from coherer_core.uplink.exchange import MAX_BODY_BYTES

log = logging.getLogger(__name__)


class _Piece(msgspec.Struct):
    clip: ClipName
    offset: Count
    stream: Word = ""


class Uplink:
    """Checks uploads, and passes them to the writer."""

    def __init__(self, database: Database, retention: Retention, clock: Callable[[], int]) -> None:
        self._database, self._retention, self._clock = database, retention, clock
        self._writer = Writer(database, retention, clock)
        self._admission = Admission()
        self._piece_turn = asyncio.Lock()  # so that an upload waits for at most one piece
        # Tokens whose bodies are worth reading; `store` checks each token again.
        of_nodes = sa.select(tokens.c.hash).where(tokens.c.node.is_not(None))
        with database.reading() as db:
            self._seen_tokens = set(db.scalars(of_nodes))

    async def _node_token(self, request: Request, at_ns: int) -> str:
        """Return the hash of a request's token, or refuse one that has never been a node's."""
        token = request.headers.get("authorization", "").partition(" ")[2]
        token_hash = token_hash_of(token)
        if token_hash not in self._seen_tokens:
            holder = await run_in_threadpool(holder_of, self._database, token, at_ns)
            if holder is None or holder.node is None:
                raise HTTPException(403 if holder else 401, "this needs a node's token")
            self._seen_tokens.add(token_hash)
        return token_hash

    async def receive_piece(self, request: Request) -> Response:
        """Store a piece of a clip, and answer with the piece that is wanted next."""
        token_hash = await self._node_token(request, at_ns := self._clock())
        try:
            asked = msgspec.convert(dict(request.query_params), _Piece, strict=False)
        except msgspec.ValidationError as error:
            raise HTTPException(400, f"this is not a piece of a clip: {error}") from None
        data, piece = (
            await read_body(request, MAX_PIECE_BYTES),
            WantedClip(asked.clip, asked.offset),
        )
        try:
            async with self._piece_turn:
                wanted = await run_in_threadpool(
                    store_piece, self._database, token_hash, asked.stream, piece, data, at_ns
                )
        except PermissionError:
            self._seen_tokens.discard(token_hash)
            raise HTTPException(401, "this token is revoked") from None
        return Response(msgspec.json.encode(wanted), media_type="application/json")

    async def receive(self, request: Request) -> Response:
        # Read before the body, so that a slow link is not taken for clock error.
        at_ns = self._clock()
        ignored.check_names(request, [])
        token_hash = await self._node_token(request, at_ns)
        body = await read_body(request, MAX_BODY_BYTES)
        is_gzipped = request.headers.get("content-encoding") == "gzip"
        ack = await self._store(token_hash, body, is_gzipped, at_ns)
        if isinstance(ack, Exception):
            log.warning("could not store an upload: %s", getattr(ack, "orig", ack))
            raise HTTPException(503, "central could not store this")
        if ack is None:
            self._seen_tokens.discard(token_hash)
            raise HTTPException(401, "this token is revoked, or cannot have this stream")
        answer = Response(msgspec.json.encode(ack), media_type="application/json")
        if ack.upload_every_s:  # a connection for each idle node would cost more than new ones do
            answer.headers["connection"] = "close"
        return ignored.with_warnings(request, answer)

    async def _store(self, token_hash: str, body: bytes, is_gzipped: bool, at_ns: int) -> Outcome:
        """Wait for room, parse a body and count its cost, and then refuse it or have it stored."""
        size = bodies.json_bytes(body, is_gzipped)
        try:
            async with self._admission.place(token_hash, len(body), size):
                upload = bodies.parse(body, is_gzipped)
                rows = costs.upload_rows(upload, self._retention.position_spacing_s, at_ns)
                rows = max(rows, size // costs.BYTES_PER_ROW)
                return await self._writer.write(Arrival(token_hash, upload, at_ns), rows)
        except bodies.MalformedError as error:
            raise HTTPException(400, str(error)) from None
        except costs.TooLargeError as error:
            raise HTTPException(413, str(error)) from None
        except BusyError:
            raise HTTPException(503, "central is busy") from None
