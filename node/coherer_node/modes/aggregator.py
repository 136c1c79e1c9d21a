"""What readsb, as an aggregator's server, and a feeder say to each other besides messages.

1A E4, 36 characters   the feeder's UUID
1A "WO"                the feeder asks for pings
1A "P", 3 bytes        a ping: the server's time in milliseconds
1A "P", 3 bytes        the answer, before each write: that time, plus the time since it came
1A "WS"                the server asks for fewer messages, as the answers come late
"""

import re

from coherer_node.modes.beast import ESCAPE

_COMMAND = re.compile(rb"\x1aP((?:[^\x1a]|\x1a\x1a){3})|\x1aWS")
LONGEST_COMMAND = 8
_ONE, _TWO = bytes([ESCAPE]), bytes([ESCAPE, ESCAPE])


class Dialogue:
    """The feeder's side of one connection. Times are seconds on any steady clock."""

    def __init__(self, uuid: str | None) -> None:
        self.identity = b"\x1a\xe4" + uuid.encode() if uuid else b""
        self.greeting = self.identity + b"\x1aWO"
        self._unread = b""
        self._server_ahead_ms: float | None = None

    def hear(self, data: bytes, now_s: float) -> bool:
        """Returns whether the server asks for fewer messages."""
        data, end, too_many = self._unread + data, 0, False
        for match in _COMMAND.finditer(data):
            end = match.end()
            if match[1]:
                self._server_ahead_ms = int.from_bytes(match[1].replace(_TWO, _ONE)) - now_s * 1e3
            else:
                too_many = True
        self._unread = data[end:][-LONGEST_COMMAND:]
        return too_many

    def answer(self, now_s: float) -> bytes:
        if self._server_ahead_ms is None:
            return b""
        server_ms = round(self._server_ahead_ms + now_s * 1e3) % (1 << 24)
        return b"\x1aP" + server_ms.to_bytes(3).replace(_ONE, _TWO)
