"""Receive other receivers' messages, and pass on those that are valid and not duplicates."""

import asyncio
import itertools
import logging
import socket
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from coherer_core.kernels import Array
from coherer_core.uplink.status import Feed, Received
from coherer_decoder.messages import joined
from coherer_node.outputs.map_input import QUIET_S, MapReader
from coherer_node.outputs.sockets import SOCKET_BYTES, Connection
from coherer_node.protocols.declaration import Protocol
from coherer_node.system.logs import RateLimitedLog

log = logging.getLogger(__name__)

# Remote messages wait this long, so that the node's own copy, which has a usable clock, can go out
# first. A longer wait catches more of those copies, but delays every remote message.
HOLD_S = 0.4
GATHER_S = 0.1  # the least time between reads of one sender, and between deliveries
BYTES_PER_S = 250_000  # for all senders together. It allows over ten thousand messages a second.
# More bytes than this with no frame cause a warning. A feeder's greeting is shorter.
STRAY_BYTES = 100


@dataclass
class Inlet:
    """An input port with its senders, or an outgoing connection with its one sender."""

    name: str
    senders: int = 0
    merged: int = 0  # This count and the next two are of messages.
    duplicates: int = 0
    rejected: int = 0

    def report(self) -> Feed:
        received = Received(self.merged, self.duplicates, self.rejected)
        return Feed(self.name, self.senders, 0, received)


class Held(NamedTuple):
    """One sender's messages, which wait until `due_s` to be merged."""

    due_s: float
    sender: "Sender"
    messages: Array


class RemoteInput:
    """Merges the messages of all senders with the node's own.

    `deliver` is given the new messages for the map, and the subset that also goes to the feeds.
    """

    def __init__(self, protocol: Protocol, deliver: Callable[[Array, Array], None]) -> None:
        assert protocol.merger_input
        self.merger, self._deliver = protocol.load("merger")(), deliver
        self.format_title = protocol.merger_input.format_title
        self.results_title = protocol.map_input.content if protocol.map_input else "results"
        self.inlets: list[Inlet] = []
        self.senders: set[Sender] = set()  # the connected senders
        self.log, self.numbers = RateLimitedLog(log), itertools.count(1)
        self._held: deque[Held] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._busy_until_s = 0.0

    def pause_s(self, read_bytes: int) -> float:
        """Return the pause before a sender's next read that keeps all senders within the rate."""
        now_s = time.monotonic()
        self._busy_until_s = max(self._busy_until_s, now_s) + read_bytes / BYTES_PER_S
        return max(self._busy_until_s - now_s, GATHER_S)

    def hold(self, sender: "Sender", messages: Array) -> None:
        self._held.append(Held(time.monotonic() + HOLD_S, sender, messages))
        self._timer = self._timer or asyncio.get_running_loop().call_later(HOLD_S, self._release)

    def close(self) -> None:
        """Close every sender's connection, and deliver the messages that are held."""
        for sender in list(self.senders):
            sender.on_close.clear()  # The last report counts the senders connected at the stop.
            sender.close("the node stopped")
        if self._timer:
            self._timer.cancel()
        self._merge(list(self._held))
        self._held.clear()

    def _release(self) -> None:
        now_s, due, self._timer = time.monotonic(), [], None
        while self._held and self._held[0].due_s <= now_s:
            due.append(self._held.popleft())
        if self._held:
            wait_s = max(self._held[0].due_s - now_s, GATHER_S)
            self._timer = asyncio.get_running_loop().call_later(wait_s, self._release)
        self._merge(due)

    def _merge(self, due: list[Held]) -> None:
        shown, forwarded = [], []
        for _, sender, messages in due:
            merged = self.merger.merge(messages, sender.number, time.monotonic_ns())
            sender.inlet.merged += len(merged.shown)
            sender.inlet.duplicates += merged.duplicates
            sender.inlet.rejected += merged.rejected
            shown.append(merged.shown)
            forwarded.append(merged.forwarded)
        if any(map(len, shown)):
            self._deliver(joined(shown), joined(forwarded))


class Sender(Connection):
    """A connection from another receiver. `results` takes the data that only the map shows."""

    def __init__(
        self, name: str, inlet: Inlet, remote: RemoteInput, results: MapReader | None
    ) -> None:
        super().__init__()
        self.inlet, self.number = inlet, next(remote.numbers)
        self._name, self._remote, self._results = name, remote, results
        self._unread, self._stray_bytes = b"", 0
        self.on_close.append(self._on_closed)

    def open(self, sock: socket.socket, socket_bytes: int = SOCKET_BYTES) -> None:
        super().open(sock, socket_bytes)
        self.idle_since, self._unread, self._stray_bytes = time.monotonic(), b"", 0
        self.inlet.senders += 1
        self._remote.senders.add(self)

    def _on_closed(self) -> None:
        self.inlet.senders -= 1
        self._remote.senders.discard(self)

    def _received(self, data: bytes) -> None:
        if not data:
            self.close("the peer closed the connection")
            return
        remote = self._remote
        self._pause_reading()
        self._loop.call_later(remote.pause_s(len(data)), self._resume_reading)
        read = remote.merger.read(self._unread + data, time.time_ns())
        self._unread = read.rest
        self._stray_bytes = 0 if read.frames else self._stray_bytes + len(data)
        if read.frames:
            self.idle_since = time.monotonic() + QUIET_S
        elif self._stray_bytes > STRAY_BYTES:
            remote.log.warning(
                "ignoring data that is not %s from %s", remote.format_title, self._name
            )
        if len(read.messages):
            remote.hold(self, read.messages)
        if read.results and self._results:
            self._results(read.results)
        elif read.results:
            remote.log.warning(
                "ignoring %s from %s: they only go to the map, so give output.map",
                remote.results_title, self._name,
            )  # fmt: skip
