"""A stream's HTTP server, for the page and the metrics. Each port serves only its own site.

The server takes only GET and HEAD, and runs on one thread that sleeps until a client comes. The
number of connections, their duration and their rate are bounded, whatever the clients do.
"""

import asyncio
import contextlib
import ipaddress
import logging
import socket
import threading
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import urlsplit

import h11

from coherer_node.system.logs import RateLimitedLog

log = logging.getLogger(__name__)

PACE_S = 0.005  # the pause between connections, so that a flood leaves the decoder its CPU
PAUSE_S = 1.0  # the wait after `accept` fails, and the longest wait for the thread at a close
READ_BYTES = 64 << 10
MAX_REQUEST_BYTES = 32 << 10
# The page loads these map tiles only if its user turns them on.
TILES = "https://tile.openstreetmap.org"
HEADERS = [
    ("Connection", "close"),
    ("Allow", "GET, HEAD"),
    ("X-Content-Type-Options", "nosniff"),
    (
        "Content-Security-Policy",
        f"default-src 'self'; img-src 'self' data: {TILES}; base-uri 'none'; form-action 'none'",
    ),
]


class Answer(NamedTuple):
    """An HTTP response. `kind` is its Content-Type, and `cache` is its Cache-Control."""

    status: int
    body: bytes
    kind: str = "application/json"
    cache: str = "no-store"

    @classmethod
    def refusal(cls, status: int, cause: str) -> "Answer":
        return cls(status, f"{cause}\n".encode(), "text/plain; charset=utf-8")


class Request(NamedTuple):
    path: str  # percent-encoded, and without the query
    headers: Mapping[str, str]  # with names in lower case


@dataclass(frozen=True, kw_only=True)
class Site:
    """The routes that one listening socket serves, and the limits on its clients."""

    listener: socket.socket
    route: Callable[[Request], Awaitable[Answer]]
    max_clients: int  # A further client takes the place of the oldest.
    client_s: float  # the time allowed for a request and its answer
    # On loopback, refuse a Host header that names neither this host nor the machine itself.
    own_host: str | None = None

    @property
    def checks_host(self) -> bool:
        if self.own_host is None or self.listener.family == socket.AF_UNIX:
            return False
        return ipaddress.ip_address(self.listener.getsockname()[0]).is_loopback


def names_this_machine(host: str, own_name: str) -> bool:
    """Return whether a Host header is an IP address, localhost or `own_name`.

    Any other name could be a web site's own, which its name server has pointed at this machine so
    that the site can read the page (DNS rebinding).
    """
    try:
        name = (urlsplit(f"//{host}").hostname or "localhost").removesuffix(".")
        if name not in ("localhost", own_name.lower()) and not name.endswith(".localhost"):
            ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


async def _next_event(sock: socket.socket, http: h11.Connection) -> object:
    while (event := http.next_event()) is h11.NEED_DATA:
        http.receive_data(await asyncio.get_running_loop().sock_recv(sock, READ_BYTES))
    return event


async def get_over_unix_socket(address: str, path: str) -> Answer:
    """Request a path from a server on a Unix socket. Raise OSError if there is no answer."""
    loop, http, body = asyncio.get_running_loop(), h11.Connection(h11.CLIENT), b""
    request = h11.Request(method="GET", target=path, headers=[("Host", "localhost")])
    with socket.socket(socket.AF_UNIX) as sock, contextlib.suppress(h11.ProtocolError):
        sock.setblocking(False)
        await loop.sock_connect(sock, address)
        await loop.sock_sendall(sock, http.send(request) or b"")
        if isinstance(response := await _next_event(sock, http), h11.Response):
            while isinstance(event := await _next_event(sock, http), h11.Data):
                body += event.data
            kind = dict(response.headers)[b"content-type"].decode()
            return Answer(response.status_code, body, kind)
    raise ConnectionError("the answer was cut short")


class Server:
    """Serves the sites on its own thread, with one request for each connection."""

    def __init__(self, sites: list[Site]) -> None:
        self._sites = sites
        self._log = RateLimitedLog(log)
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._main, name="http", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join(PAUSE_S)

    def _main(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._run())

    async def _run(self) -> None:
        async with asyncio.TaskGroup() as tasks:  # An error in any task then ends the thread.
            accepting = [tasks.create_task(self._accept(site)) for site in self._sites]
            await self._closing.wait()
            for task in accepting:
                task.cancel()

    async def _accept(self, site: Site) -> None:
        site.listener.setblocking(False)
        clients: list[asyncio.Task[None]] = []
        while True:
            try:
                sock, _ = await self._loop.sock_accept(site.listener)
            except ConnectionError:
                continue
            except OSError as error:
                self._log.warning("cannot accept an HTTP connection: %s", error.strerror)
                await asyncio.sleep(PAUSE_S)
                continue
            if len(clients) >= site.max_clients:
                clients[0].cancel()
            clients.append(task := self._loop.create_task(self._serve(site, sock)))
            task.add_done_callback(clients.remove)
            await asyncio.sleep(PACE_S)

    async def _serve(self, site: Site, sock: socket.socket) -> None:
        http = h11.Connection(h11.SERVER, MAX_REQUEST_BYTES)
        with sock, contextlib.suppress(OSError):  # A client's timeout or reset needs no log line.
            async with asyncio.timeout(site.client_s):
                try:
                    request = await _next_event(sock, http)
                    if not isinstance(request, h11.Request):
                        return
                    answer, head = await self._answer(site, request), request.method == b"HEAD"
                except h11.RemoteProtocolError as error:
                    answer, head = Answer.refusal(error.error_status_hint, "bad request"), False
                await self._send(sock, http, answer, head)

    async def _answer(self, site: Site, request: h11.Request) -> Answer:
        headers = {name.decode(): value.decode("latin-1") for name, value in request.headers}
        if site.checks_host and not names_this_machine(
            headers.get("host", ""), site.own_host or ""
        ):
            return Answer.refusal(403, "this page is on loopback; open it as localhost")
        if request.method not in (b"GET", b"HEAD"):
            return Answer.refusal(405, "this server is read-only; use GET or HEAD")
        path = request.target.decode().partition("?")[0]
        try:
            return await site.route(Request(path, headers))
        except Exception as error:
            self._log.warning("cannot answer an HTTP request", error=error)
            return Answer.refusal(500, "the request failed; the node's log has the cause")

    async def _send(
        self, sock: socket.socket, http: h11.Connection, answer: Answer, head: bool
    ) -> None:
        content_headers = [("Content-Type", answer.kind), ("Content-Length", str(len(answer.body)))]
        headers = [*content_headers, ("Cache-Control", answer.cache), *HEADERS]
        reason = HTTPStatus(answer.status).phrase
        start = http.send(h11.Response(status_code=answer.status, headers=headers, reason=reason))
        await self._loop.sock_sendall(sock, (start or b"") + (b"" if head else answer.body))
        # Closing with some of the request unread would reset the connection, and lose the answer.
        sock.shutdown(socket.SHUT_WR)
        if answer.status != 200:
            await self._loop.sock_recv(sock, READ_BYTES)
