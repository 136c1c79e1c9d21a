"""One client of a multilateration port, whose results only the map shows."""

import re
import socket
import time
from typing import Any

from coherer_node.modes.declaration import BEAST, BEAST_BYTE
from coherer_node.outputs.sockets import SOCKET_BYTES, Connection
from coherer_node.system.logs import RateLimitedLog

RESULT_BYTES_PER_S = 200_000  # from one client, which is over ten thousand results
QUIET_S = 120.0  # between results, before their client counts as idle

RESULT = b"\x1a3\xff\x00MLAT"  # the start of a long Beast message whose clock marks it as one
_EXPECTED = re.compile(rb"(?:%b%b{15}|%b)*+" % (RESULT, BEAST_BYTE, BEAST.heartbeat))
_UNFINISHED = re.compile(rb"%b%b{0,14}\x1a?" % (RESULT, BEAST_BYTE))
_ORDINARY = re.compile(rb"\x1a[123]")


class MlatInput(Connection):
    def __init__(self, client: str, picture: Any, log: RateLimitedLog) -> None:
        super().__init__()
        self._client, self._picture, self._log = client, picture, log
        self._unread = self._unchecked = b""

    def open(self, end: socket.socket, socket_bytes: int = SOCKET_BYTES) -> None:
        super().open(end, socket_bytes)
        self.idle_since = time.monotonic()

    def _received(self, data: bytes) -> None:
        if not data:
            self.close("it closed the connection")
            return
        self.idle_since = time.monotonic() + QUIET_S
        self._pause_reading()
        self._loop.call_later(len(data) / RESULT_BYTES_PER_S, self._resume_reading)
        self._warn_of_other_data(self._unchecked + data)
        self.add(data)

    def add(self, data: bytes) -> None:
        self._unread = self._picture.add_mlat_results(self._unread + data, time.monotonic())

    def _warn_of_other_data(self, data: bytes) -> None:
        self._unchecked = rest = _EXPECTED.sub(b"", data, count=1)
        begun = RESULT.startswith(rest) or BEAST.heartbeat.startswith(rest)
        if begun or _UNFINISHED.fullmatch(rest):
            return
        self._unchecked = b""
        self._log.warning(
            "ignoring %s from %s: the multilateration port takes only results, in Beast; "
            "another receiver's messages go to a port of output.beast_in_ports",
            "ordinary Beast messages" if _ORDINARY.match(rest) else "data that is not Beast",
            self._client,
        )
