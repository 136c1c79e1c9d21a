"""The socket between the supervisor and a stage.

Each message is one line of JSON. When either process dies, the other reads the end of the socket.
"""

import contextlib
import socket
from typing import Any, Literal

import msgspec

Kind = Literal[
    # From a stage to the supervisor:
    "heartbeat",
    "compiled",  # The stage has compiled kernels, and waits for a restart or for "proceed".
    "ready",
    "closed",  # The reader of standard output has left.
    "done",  # The value is the ledger's totals.
    # From the supervisor to a stage:
    "proceed",  # Go on after "compiled", with no restart.
    "stop",  # The value is the seconds within which the stage must stop.
    "finish",  # The DSP stage has ended. The value is whether it ended by failing too often.
    "down",  # The value is whether the DSP stage has died, and its successor is not ready.
    "starting",  # The value is whether the DSP stage is still starting for the first time.
]


class Channel:
    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        self._unread = b""

    def send(self, kind: Kind, value: Any = None) -> None:
        with contextlib.suppress(OSError):  # `receive` reports the peer's death.
            self.socket.sendall(msgspec.json.encode((kind, value)) + b"\n")

    def receive(self) -> list[tuple[Kind, Any]] | None:
        """Block until data comes, and return its whole messages, or None if the peer has gone."""
        try:
            data = self.socket.recv(1 << 16)
        except OSError:
            return None
        *lines, self._unread = (self._unread + data).split(b"\n")
        return (
            [msgspec.json.decode(line, type=tuple[Kind, Any]) for line in lines] if data else None
        )
