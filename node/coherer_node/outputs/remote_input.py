"""Take other receivers' messages, and hand on those that are sound and new."""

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

HOLD_S = 0.4  # for our own copy of a message, which has the clock, to come first
GATHER_S = 0.1  # between reads of one sender, and between deliveries
BYTES_PER_S = 250_000  # from all senders together, which is over ten thousand messages
STRAY_BYTES = 100  # with no frame among them, before a warning. A feeder's greeting is shorter.


@dataclass
class Inlet:
    """A port with its senders, or an address with its one."""

    name: str
    senders: int = 0
    merged: int = 0  # messages, as are the rest
    duplicates: int = 0
    rejected: int = 0

    def report(self) -> Feed:
        received = Received(self.merged, self.duplicates, self.rejected)
        return Feed(self.name, self.senders, 0, received)


class Held(NamedTuple):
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
        self.senders: set[Sender] = set()  # that are connected
        self.log, self.numbers = RateLimitedLog(log), itertools.count(1)
        self._held: deque[Held] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._busy_until_s = 0.0

    def pause_s(self, read_bytes: int) -> float:
        """For a sender that has just been read, so that all together keep within the rate."""
        now_s = time.monotonic()
        self._busy_until_s = max(self._busy_until_s, now_s) + read_bytes / BYTES_PER_S
        return max(self._busy_until_s - now_s, GATHER_S)

    def hold(self, sender: "Sender", messages: Array) -> None:
        self._held.append(Held(time.monotonic() + HOLD_S, sender, messages))
        self._timer = self._timer or asyncio.get_running_loop().call_later(HOLD_S, self._release)

    def close(self) -> None:
        """Deliver what is held, and take no more."""
        for sender in list(self.senders):
            sender.on_close.clear()  # the last report counts those that stayed to the end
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
    """Another receiver. `results` takes the data in its stream that only the map shows."""

    def __init__(
        self, name: str, inlet: Inlet, remote: RemoteInput, results: MapReader | None
    ) -> None:
        super().__init__()
        self.inlet, self.number = inlet, next(remote.numbers)
        self._name, self._remote, self._results = name, remote, results
        self._unread, self._stray_bytes = b"", 0
        self.on_close.append(self._left)

    def open(self, end: socket.socket, socket_bytes: int = SOCKET_BYTES) -> None:
        super().open(end, socket_bytes)
        self.idle_since, self._unread, self._stray_bytes = time.monotonic(), b"", 0
        self.inlet.senders += 1
        self._remote.senders.add(self)

    def _left(self) -> None:
        self.inlet.senders -= 1
        self._remote.senders.discard(self)

    def _received(self, data: bytes) -> None:
        if not data:
            self.close("it closed the connection")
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
