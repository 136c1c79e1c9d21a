"""The commands that a feeder exchanges with an aggregator's readsb, between Beast messages.

1A E4, 36 characters   the feeder's UUID
1A "WO"                the feeder asks for pings
1A "P", 3 bytes        a ping: the server's time in milliseconds
1A "P", 3 bytes        the answer, before each write: that time, plus the time since the ping
1A "WS"                the server asks for fewer messages, because the answers come late
"""

import re

from coherer_node.modes.beast import ESCAPE

_COMMAND = re.compile(rb"\x1aP((?:[^\x1a]|\x1a\x1a){3})|\x1aWS")
LONGEST_COMMAND = 8  # bytes: a ping whose three bytes are all escaped
_ESCAPE, _DOUBLED = bytes([ESCAPE]), bytes([ESCAPE, ESCAPE])


class Dialogue:
    """The feeder's side of one connection. Times are seconds on any steady clock."""

    def __init__(self, uuid: str | None) -> None:
        self.greeting = (b"\x1a\xe4" + uuid.encode() if uuid else b"") + b"\x1aWO"
        self._unread = b""
        self._server_ahead_ms: float | None = None

    def hear(self, data: bytes, now_s: float) -> bool:
        """Read bytes from the server, and return whether it asks for fewer messages."""
        data, end, wants_fewer = self._unread + data, 0, False
        for match in _COMMAND.finditer(data):
            end = match.end()
            if match[1]:
                self._server_ahead_ms = (
                    int.from_bytes(match[1].replace(_DOUBLED, _ESCAPE)) - now_s * 1e3
                )
            else:
                wants_fewer = True
        self._unread = data[end:][-LONGEST_COMMAND:]
        return wants_fewer

    def answer(self, now_s: float) -> bytes:
        """Return the answer to the last ping, or no bytes if there has been no ping."""
        if self._server_ahead_ms is None:
            return b""
        server_ms = round(self._server_ahead_ms + now_s * 1e3) % (1 << 24)
        return b"\x1aP" + server_ms.to_bytes(3).replace(_ESCAPE, _DOUBLED)
