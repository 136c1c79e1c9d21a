"""The route to which nodes upload. Uploads that arrive together share a transaction."""

import asyncio
import contextlib
import logging
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import msgspec
import sqlalchemy as sa
from fastapi import HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool

from coherer_central.fleet.access import holder_of, token_hash_of
from coherer_central.ingest.rows import Retention
from coherer_central.ingest.starts import is_valid_history
from coherer_central.ingest.uploads import Arrival, store
from coherer_central.storage.database import Database
from coherer_central.web import ignored
from coherer_central.web.guards import read_body
from coherer_core.records.kinds import AnyRecord
from coherer_core.uplink.exchange import MAX_BODY_BYTES, MAX_PLAIN_BYTES, VERSION, Ack, Upload

log = logging.getLogger(__name__)

# The most that one transaction takes. Larger groups need fewer commits, and hold the lock longer.
GROUP_UPLOADS = 500
GROUP_BYTES = 4 << 20
WAITING_BYTES = 64 << 20  # of uploads waiting in memory, past which nodes are told to retry

_read_upload = msgspec.json.Decoder(Upload[AnyRecord]).decode


def _inflate(body: bytes) -> bytes:
    """Decompress a gzipped body, and refuse one that is too large or incomplete."""
    inflater = zlib.decompressobj(wbits=31)
    plain = inflater.decompress(body, MAX_PLAIN_BYTES)
    if inflater.unconsumed_tail:
        raise HTTPException(413, f"the body is over {MAX_PLAIN_BYTES} bytes once decompressed")
    if not inflater.eof:
        raise zlib.error("the gzip data is cut short")
    return plain


class _Versioned(msgspec.Struct):
    version: int


def _refusal_text(body: bytes, error: Exception) -> str:
    """Say why a body was refused. A node logs the first 200 bytes, and keeps its records."""
    with contextlib.suppress(ValueError, RecursionError):
        version = msgspec.json.decode(body, type=_Versioned).version
        if version != VERSION:
            older = "this node" if version < VERSION else "central"
            return (
                f"upgrade {older}: the node sends uplink version {version}, and central takes "
                f"only version {VERSION}"
            )
    return f"this is not an upload: {error}"


class Uplink:
    """Checks uploads, and queues them for the one thread that writes to the database."""

    def __init__(self, database: Database, retention: Retention, clock: Callable[[], int]) -> None:
        self._database, self._retention, self._clock = database, retention, clock
        self._writer = ThreadPoolExecutor(1, "writer")
        self._waiting: list[tuple[Arrival, int, asyncio.Future[Ack | Exception | None]]] = []
        self._waiting_bytes = 0
        self._writing: asyncio.Task[None] | None = None
        # Tokens whose bodies are worth reading; `store` checks each token again.
        self._seen_tokens: set[str] = set()

    async def receive(self, request: Request) -> Response:
        # Read before the body, so that a slow link is not taken for clock error.
        at_ns = self._clock()
        ignored.check_names(request, [])
        token = request.headers.get("authorization", "").partition(" ")[2]
        token_hash = token_hash_of(token)
        if token_hash not in self._seen_tokens:
            holder = await run_in_threadpool(holder_of, self._database, token, at_ns)
            if holder is None or holder.node is None:
                raise HTTPException(403 if holder else 401, "this needs a node's token")
            self._seen_tokens.add(token_hash)
        if self._waiting_bytes > WAITING_BYTES:
            raise HTTPException(503, "central is busy")
        body = await read_body(request, MAX_BODY_BYTES)
        try:
            body = _inflate(body) if request.headers.get("content-encoding") == "gzip" else body
            upload = _read_upload(body)
            if upload.decoder_history and not is_valid_history(
                upload.decoder_history, upload.snapshot.decoder_id
            ):
                raise ValueError("its `lineage` does not lead to the decoder process that sent it")
        except (zlib.error, ValueError, RecursionError) as error:
            raise HTTPException(400, _refusal_text(body, error)) from None

        outcome = asyncio.get_running_loop().create_future()
        self._waiting.append((Arrival(token_hash, upload, at_ns), len(body), outcome))
        self._waiting_bytes += len(body)
        if self._writing is None or self._writing.done():
            self._writing = asyncio.create_task(self._write_waiting())
        ack = await outcome
        if isinstance(ack, Exception):
            log.warning("could not store an upload: %s", getattr(ack, "orig", ack))
            raise HTTPException(503, "central could not store this")
        if ack is None:
            self._seen_tokens.discard(token_hash)
            raise HTTPException(401, "this token is revoked, or cannot have this stream")
        answer = Response(msgspec.json.encode(ack), media_type="application/json")
        return ignored.with_warnings(request, answer)

    async def _write_waiting(self) -> None:
        """Store the waiting uploads in groups, and pass each outcome to its request."""
        while self._waiting:
            count = size = 0
            while count < min(len(self._waiting), GROUP_UPLOADS) and size < GROUP_BYTES:
                count, size = count + 1, size + self._waiting[count][1]
            group, self._waiting = self._waiting[:count], self._waiting[count:]
            arrivals = [arrival for arrival, _, _ in group]
            acks = await asyncio.get_running_loop().run_in_executor(
                self._writer, self._store, arrivals
            )
            self._waiting_bytes -= size
            for (_, _, outcome), ack in zip(group, acks, strict=True):
                if not outcome.done():
                    outcome.set_result(ack)

    def _store(self, arrivals: list[Arrival]) -> list[Ack | Exception | None]:
        """Store a group. If that fails, store each alone, so that one cannot fail the rest."""
        try:
            return [*store(self._database, arrivals, self._retention, self._clock())]
        except Exception as error:  # each upload gets an answer, whatever happened
            if len(arrivals) == 1 or isinstance(error, sa.exc.OperationalError):
                return [error] * len(arrivals)
            return [self._store([arrival])[0] for arrival in arrivals]
