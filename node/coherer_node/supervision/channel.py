"""The socket between the supervisor and a stage: one JSON line at a time, and a lifeline."""

import contextlib
import socket
from typing import Any, Literal

import msgspec

# From a stage: heartbeat, compiled (it waits to be started again), ready, closed (its output's
# reader left), done (with the totals).
# To a stage: plan, proceed (without a new start), stop (hurry, within so many seconds), finish (the
# DSP stage has ended), starting (whether the DSP stage is still on its first start).
Kind = Literal[
    "heartbeat", "compiled", "ready", "closed", "done",
    "plan", "proceed", "stop", "finish", "starting",
]  # fmt: skip


class Channel:
    def __init__(self, end: socket.socket) -> None:
        self.socket = end
        self._unread = b""

    def send(self, kind: Kind, value: Any = None) -> None:
        with contextlib.suppress(OSError):  # the other end's death shows when we read
            self.socket.sendall(msgspec.json.encode((kind, value)) + b"\n")

    def receive(self) -> list[tuple[Kind, Any]] | None:
        """Block until something comes. None once the other end is gone."""
        try:
            data = self.socket.recv(1 << 16)
        except OSError:
            return None
        *lines, self._unread = (self._unread + data).split(b"\n")
        return (
            [msgspec.json.decode(line, type=tuple[Kind, Any]) for line in lines] if data else None
        )
