"""Run a central for a benchmark, talk to it, and measure the CPU that it takes."""

import asyncio
import contextlib
import gzip
import re
import shutil
import statistics
import subprocess
import sys
import threading
from collections.abc import Iterator

import httpx
import msgspec
import psutil
import sqlalchemy as sa

from coherer_bench.inspection import COHERER
from coherer_central.storage.database import Database
from coherer_core.records.kinds import AnyRecord
from coherer_core.uplink.exchange import PATH, Ack, Upload
from coherer_node.outbox.to_central import GZIP_LEVEL

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_read_ack = msgspec.json.Decoder(Ack).decode


@contextlib.contextmanager
def run_central(url: str, *flags: str) -> Iterator[tuple["subprocess.Popen[str]", int]]:
    """Run a central on the database, and yield its process and its port on loopback."""
    command = [*COHERER, "central", "serve", "--db", url, "--port", "0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr
        logging = threading.Thread(target=shutil.copyfileobj, args=(server.stderr, sys.stderr))
        try:
            port = int(server.stderr.readline().rpartition(":")[2])
            logging.start()
            yield server, port
        finally:
            server.terminate()
        logging.join()


def request_for(token: str, upload: Upload[AnyRecord]) -> bytes:
    """Return an upload as raw HTTP. An HTTP library would take too much of the shared CPU."""
    body = gzip.compress(msgspec.json.encode(upload), GZIP_LEVEL)
    head = f"POST {PATH} HTTP/1.1\r\nHost: central\r\nAuthorization: Bearer {token}\r\n"
    return f"{head}Content-Encoding: gzip\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


async def exchange(connection: Connection, request: bytes) -> Ack | None:
    """Send an upload, and return its acknowledgement, or None if central answers with an error."""
    reader, writer = connection
    writer.write(request)
    head = await reader.readuntil(b"\r\n\r\n")
    length = re.search(rb"content-length: (\d+)", head)
    body = await reader.readexactly(int(length[1]) if length else 0)
    if b"connection: close" in head:
        writer.close()
    return _read_ack(body) if head.startswith(b"HTTP/1.1 200") else None


def page_ms(client: httpx.Client, path: str, repeats: int) -> float:
    """Return the median time that central takes to serve a page."""
    return 1000 * statistics.median(
        client.get(path).raise_for_status().elapsed.total_seconds() for _ in range(repeats)
    )


def postgresql_process(database: Database) -> psutil.Process | None:
    """Return the process that leads PostgreSQL's others, if PostgreSQL runs on this machine."""
    if database.is_sqlite:
        return None
    with database.reading() as db, contextlib.suppress(psutil.Error):
        backend = psutil.Process(db.scalar(sa.select(sa.func.pg_backend_pid())))
        if backend.name().startswith("post"):
            return backend.parent()
    return None


def cpu_s(process: psutil.Process) -> float:
    """Return the CPU time of a process and all its descendants, including those that have ended."""
    total_s = 0.0
    for each in (process, *process.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            times = each.cpu_times()
            total_s += times.user + times.system + times.children_user + times.children_system
    return total_s
