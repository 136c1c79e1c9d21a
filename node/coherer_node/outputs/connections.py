"""Accept connections on a stream's ports, within the limit on open files."""

import asyncio
import logging
import resource
import socket
import time
from collections.abc import Callable
from functools import partial

from coherer_node.outputs.sockets import SOCKET_BYTES, Connection
from coherer_node.system.logs import RateLimitedLog

log = logging.getLogger(__name__)

WANTED_FILES = 2048  # enough for every port to be full
RESERVED_FILES = 192  # for the ledger, the spill, the link, the uplink, metrics and `--connect`
STALL_S = 2.0  # A connection that has been idle this long may be replaced by a new one.
ACCEPT_RETRY_S = 1.0  # the wait after `accept` fails, as when the process has no file left
MAX_ACCEPTS = 256  # the most connections accepted before the consumers get a turn
CROWDED_SOCKET_BYTES = 16 << 10  # a smaller send buffer, to limit the system's memory
CROWDED_CONNECTIONS = 32  # When this many connections are open, a new one gets the smaller buffer.

ConnectionFactory = Callable[[str], Connection]  # makes a connection, given the client's address


def most_connections() -> int:
    """Raise the soft limit on open files if allowed, and return how many connections fit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = WANTED_FILES if hard == resource.RLIM_INFINITY else min(WANTED_FILES, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        except (OSError, ValueError):
            wanted = soft
    return max(wanted - RESERVED_FILES, wanted // 4)


class Acceptor:
    """Accepts connections on the feeds' ports.

    When a port or the whole process is at its limit, a new connection replaces a stalled one. If
    none is stalled, the new connection is refused.
    """

    def __init__(self, limit: int) -> None:
        self._limit, self._loop = limit, asyncio.get_running_loop()
        self._ports: dict[socket.socket, set[Connection]] = {}
        self._log = RateLimitedLog(log)
        self._closed = False

    def serve(self, listener: socket.socket, make: ConnectionFactory, limit: int) -> None:
        """Start accepting on a port, which may have up to `limit` connections."""
        if not self._closed:
            listener.setblocking(False)
            self._ports.setdefault(listener, set())
            self._loop.add_reader(listener, self._accept, listener, make, limit)

    def close(self) -> None:
        self._closed = True
        for listener in self._ports:
            self._loop.remove_reader(listener)

    def _accept(self, listener: socket.socket, make: ConnectionFactory, limit: int) -> None:
        on_port, port = self._ports[listener], listener.getsockname()[1]
        for _ in range(MAX_ACCEPTS):
            try:
                sock, (host, client_port, *_) = listener.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError as error:
                self._log.warning("port %d cannot accept a connection: %s", port, error.strerror)
                self._loop.remove_reader(listener)
                self._loop.call_later(ACCEPT_RETRY_S, self.serve, listener, make, limit)
                return
            count = sum(map(len, self._ports.values()))
            full = len(on_port) >= limit or count >= self._limit
            if full and not self._evict(
                [on_port] if len(on_port) >= limit else [*self._ports.values()]
            ):
                self._log.warning("port %d is refusing connections: too many are open", port)
                sock.close()
                continue
            on_port.add(connection := make(f"{host}:{client_port}"))
            connection.on_close.append(partial(on_port.discard, connection))
            connection.open(
                sock, CROWDED_SOCKET_BYTES if count >= CROWDED_CONNECTIONS else SOCKET_BYTES
            )

    def _evict(self, ports: list[set[Connection]]) -> bool:
        """Close the connection that has been stalled longest, and return whether there was one."""
        connections = (connection for port in ports for connection in port)
        idlest = min(connections, key=lambda connection: connection.idle_since)
        if time.monotonic() - idlest.idle_since < STALL_S:
            return False
        idlest.abort("the peer had stalled, and a new connection took its place")
        return True
