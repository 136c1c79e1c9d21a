"""A connection on which another program sends data that only the map shows."""

import socket
import time
from collections.abc import Callable

from coherer_node.outputs.sockets import SOCKET_BYTES, Connection
from coherer_node.system.logs import RateLimitedLog

BYTES_PER_S = 200_000  # from one client. This allows over ten thousand short records a second.
QUIET_S = 120.0  # the silence after which a client that has sent data may be replaced

MapReader = Callable[[bytes], str]  # takes a client's next bytes, and returns any warning


class MapSender(Connection):
    """One client of the protocol's `MapInput`."""

    def __init__(self, read: MapReader, log: RateLimitedLog) -> None:
        super().__init__()
        self._read_into_map, self._log = read, log

    def open(self, sock: socket.socket, socket_bytes: int = SOCKET_BYTES) -> None:
        super().open(sock, socket_bytes)
        self.idle_since = time.monotonic()

    def _received(self, data: bytes) -> None:
        if not data:
            self.close("the peer closed the connection")
            return
        self.idle_since = time.monotonic() + QUIET_S
        self._pause_reading()
        self._loop.call_later(len(data) / BYTES_PER_S, self._resume_reading)
        if warning := self._read_into_map(data):
            self._log.warning("%s", warning)
