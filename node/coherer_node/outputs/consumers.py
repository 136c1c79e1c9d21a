"""The consumers of messages on the network. Each has a bounded backlog and a count of losses.

The count cannot include messages that a consumer's system acknowledged but its program never read,
or datagrams that vanish with no refusal, as a broadcast's do.
"""

import errno
import logging
import math
import re
import socket
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from coherer_node.outputs.backlog import Backlog, Budget, Chunk
from coherer_node.outputs.connections import STALL_S
from coherer_node.outputs.sockets import (
    SOCKET_BYTES,
    Connection,
    bytes_in_flight,
    unacknowledged_bytes,
)
from coherer_node.system.logs import RateLimitedLog

log = RateLimitedLog(logging.getLogger(__name__))  # Many consumers could flood the log.

HEARTBEAT_S = 60.0  # the idle time after which a heartbeat is sent
WRITE_BYTES = 64 << 10  # the most bytes copied for one write, which must exceed any datagram
# A datagram that is not refused within this time counts as received. Linux may send only one ICMP
# error a second.
REFUSAL_S = 2.0
# The time for which messages wait for a server that has closed its connection. A longer wait
# outlasts a slower restart, but delivers staler messages.
RESEND_S = 30.0
ICMP_ERRORS = errno.ECONNREFUSED, errno.EHOSTUNREACH


@dataclass(frozen=True)
class ConsumerSettings:
    """The settings that the consumers of one port or address share."""

    format: str
    buffer_bytes: int
    budget: Budget
    heartbeat: bytes
    routine: re.Pattern[bytes]  # matches the data that a consumer may send without a warning
    dialogue: Callable[[], Any] | None  # makes the format's dialogue for each connection
    slow_down: Callable[[], object]  # called when a consumer asks for fewer messages
    schedule_check: Callable[[], object]  # called when `check_at_s` may have become earlier


class Consumer(Connection):
    """A connection to which messages are written without blocking."""

    def __init__(self, name: str, settings: ConsumerSettings) -> None:
        super().__init__()
        self.name, self._settings = name, settings
        self.lost = 0  # messages
        self._backlog = Backlog(settings.budget, settings.format)
        self._dialogue: Any = None
        self._written_s = time.monotonic()
        self._blocked = self._warned = False

    @property
    def check_at_s(self) -> float:
        """The time on the monotonic clock from which `check` or `heartbeat` has work to do."""
        if self.sock is None and not self.undelivered_bytes:
            return math.inf
        if self.undelivered_bytes or self._needs_polling:
            return 0.0
        return self._written_s + HEARTBEAT_S if self._settings.heartbeat else math.inf

    @property
    @abstractmethod
    def _needs_polling(self) -> bool:
        """Whether `check` must be called to learn if the peer is still there."""

    @property
    def _accepts_messages(self) -> bool:
        return self.sock is not None

    @property
    def undelivered_bytes(self) -> int:
        """The bytes that the consumer is not yet known to have received."""
        return self._backlog.unsent_bytes + self._backlog.unconfirmed_bytes

    def open(self, sock: socket.socket, socket_bytes: int = SOCKET_BYTES) -> None:
        super().open(sock, socket_bytes)
        if self._settings.dialogue:
            self._dialogue = self._settings.dialogue()
            self.send(Chunk(self._dialogue.greeting, 0))
        self._settings.schedule_check()

    def close(self, cause: str) -> None:
        self.discard_backlog()
        self._blocked = False
        super().close(cause)

    def discard_backlog(self) -> None:
        """Count the whole backlog as lost. Any open connection must be closed next."""
        self.lost += self._backlog.clear()

    def finish(self) -> None:
        """At a stop, count the messages that will not arrive. The caller must then call `close`."""
        self.discard_backlog()

    def send(self, chunk: Chunk) -> None:
        """Queue the whole chunk or count it as lost, so that no message is ever sent in part."""
        waiting = self._backlog.unsent_bytes
        if not self._accepts_messages:
            self.lost += chunk.messages
        elif waiting and waiting + len(chunk.data) > self._settings.buffer_bytes:
            self._count_overflow(chunk.messages)
        elif chunk.data:
            self._written_s = time.monotonic()
            if self._dialogue and (answer := self._dialogue.answer(self._written_s)):
                chunk = Chunk(answer + chunk.data, chunk.messages)
            self._backlog.add(chunk)
            if not self._blocked:
                self._flush()

    def heartbeat(self) -> None:
        """Send the format's heartbeat if the connection has been idle for `HEARTBEAT_S`."""
        if time.monotonic() - self._written_s >= HEARTBEAT_S:
            self.send(Chunk(self._settings.heartbeat, 0))

    def shed(self) -> None:
        self._count_overflow(self._backlog.shed())

    @abstractmethod
    def check(self) -> None:
        """Update the state of the peer, and of the data that was sent to it."""

    @abstractmethod
    def _write(self, sock: socket.socket, data: bytes) -> None:
        """Write to the socket, and advance the backlog by the bytes that the system takes."""

    def _count_overflow(self, messages: int) -> None:
        self.lost += messages
        if messages and not self._warned:
            self._warned = True
            log.warning("%s reads too slowly, and is missing messages", self.name)

    def _flush(self) -> None:
        """Write as much of the backlog as the socket takes, and arrange to write the rest later."""
        try:
            while self.sock and self._backlog.unsent_bytes:
                self._write(self.sock, self._backlog.peek(WRITE_BYTES))
                self.idle_since = math.inf
        except BlockingIOError:
            self.idle_since = min(self.idle_since, time.monotonic())
        except OSError as error:
            self._failed(error)
        if self.sock and self._blocked != bool(self._backlog.unsent_bytes):
            self._blocked = not self._blocked
            if self._blocked:
                self._loop.add_writer(self.sock, self._flush)
            else:
                self._loop.remove_writer(self.sock)

    def _received(self, data: bytes) -> None:
        if self._dialogue and self._dialogue.hear(data, time.monotonic()):
            self._settings.slow_down()
        if not self._settings.routine.fullmatch(data):
            log.warning("ignoring the data that comes back on %s: a feed only sends", self.name)


class TcpConsumer(Consumer):
    """A consumer over TCP. A message counts as received once its last byte is acknowledged."""

    _half_closed = False

    @property
    def _needs_polling(self) -> bool:
        return self._half_closed

    def open(self, sock: socket.socket, socket_bytes: int = SOCKET_BYTES) -> None:
        self._half_closed = False
        super().open(sock, socket_bytes)

    def discard_backlog(self) -> None:
        self._confirm()
        if self.undelivered_bytes:
            self._reset_on_close()  # Otherwise messages counted as lost might still arrive.
        super().discard_backlog()

    def finish(self) -> None:
        """Count the send buffer as delivered, if the peer is still acknowledging data.

        The operating system goes on sending that buffer after the node has exited.
        """
        self._collect_error()
        if self.sock and not bytes_in_flight(self.sock):
            self._backlog.confirm(0)
            super().discard_backlog()
        else:
            self.discard_backlog()

    def check(self) -> None:
        self._confirm()
        if self._half_closed:  # The socket is not being read, so nothing else would see a reset.
            self._collect_error()

    def _confirm(self) -> None:
        if self.sock and self._backlog.unconfirmed_bytes:
            self._backlog.confirm(unacknowledged_bytes(self.sock))

    def _write(self, sock: socket.socket, data: bytes) -> None:
        self._backlog.advance(sock.send(data))

    def _received(self, data: bytes) -> None:
        """Keep a peer that has stopped sending, since it may have shut only its sending side.

        If the peer has closed, it answers the next write or keepalive probe with a reset.
        """
        if data:
            super()._received(data)
            return
        self._pause_reading()
        self._half_closed = True
        idle_since = min(self.idle_since, time.monotonic())
        self.send(Chunk(self._settings.heartbeat, 0))
        if self.sock:
            self.idle_since = idle_since
        self._settings.schedule_check()


class ResendingConsumer(TcpConsumer):
    """An outgoing TCP connection in a format that has no heartbeat.

    After the server's FIN, only the next message can show whether the server has closed or has
    only shut its sending side. If the server answers with a reset, the unacknowledged messages,
    and any that follow within `RESEND_S`, are sent on the next connection.
    """

    _backlog_follows_fin = False  # whether all of the backlog was written after the server's FIN
    _resend_until_s = -math.inf

    @property
    def _accepts_messages(self) -> bool:
        return self.sock is not None or time.monotonic() < self._resend_until_s

    def open(self, sock: socket.socket, socket_bytes: int = SOCKET_BYTES) -> None:
        self._backlog_follows_fin, self._resend_until_s = False, -math.inf
        super().open(sock, socket_bytes)
        self._flush()

    def send(self, chunk: Chunk) -> None:
        if self._half_closed and not self._backlog_follows_fin:
            self._confirm()
            self._backlog_follows_fin = not self.undelivered_bytes
        super().send(chunk)

    def check(self) -> None:
        super().check()
        if not self._accepts_messages:
            self.discard_backlog()

    def _failed(self, error: OSError) -> None:
        if not (self._backlog_follows_fin and isinstance(error, ConnectionError)):
            super()._failed(error)
            return
        self._confirm()
        unacknowledged = self._backlog.take_back()
        super()._failed(error)
        self._resend_until_s = time.monotonic() + RESEND_S
        for chunk in unacknowledged:
            self._backlog.add(chunk)


class UdpConsumer(Consumer):
    """A consumer over UDP. A message is lost if its send fails, or an ICMP error comes back."""

    _refused = False
    _unrefused_since = math.inf  # when the first datagram after the last refusal was sent
    _last_messages = 0  # the messages in the last datagram, which are lost if it is refused

    @property
    def connected(self) -> bool:
        return self.sock is not None and not self._refused

    @property
    def _needs_polling(self) -> bool:
        return self._refused and self._unrefused_since < math.inf

    def check(self) -> None:
        if time.monotonic() - self._unrefused_since >= REFUSAL_S:
            self._refused = False

    def discard_backlog(self) -> None:
        self._collect_error()
        super().discard_backlog()

    def _write(self, sock: socket.socket, data: bytes) -> None:
        try:
            sock.send(data)
        except BlockingIOError:
            raise
        except OSError as error:  # The error may be about the previous datagram, so try again.
            self._failed(error)
            try:
                sock.send(data)
            except OSError:
                self.lost += self._backlog.drop_first()
                return
        self._last_messages = self._backlog.drop_first()
        self._unrefused_since = min(self._unrefused_since, time.monotonic())

    def _failed(self, error: OSError) -> None:
        if not self._refused:
            log.warning("cannot send %s: %s; trying again", self.name, error.strerror)
        self._refused, self._unrefused_since = True, math.inf
        if error.errno in ICMP_ERRORS:
            self.lost += self._last_messages
        self._last_messages = 0


def enforce_budget(budget: Budget, consumers: Iterable[Consumer], now_s: float) -> None:
    """Free memory until the budget is met, starting with the consumers that are idle longest.

    Stalled consumers lose their backlogs, and then their connections, before any other consumer
    loses a message.
    """
    if not budget.exceeded:
        return
    waiting = sorted(
        (c for c in consumers if c.undelivered_bytes),
        key=lambda c: (c.idle_since, -c.undelivered_bytes),
    )
    stalled = [consumer for consumer in waiting if now_s - consumer.idle_since >= STALL_S]
    for group in (stalled, waiting[len(stalled) :]):
        for consumer in group:
            consumer.shed()
        for consumer in group:
            if budget.exceeded:
                consumer.abort("the consumer read too slowly, and the buffers were full")
