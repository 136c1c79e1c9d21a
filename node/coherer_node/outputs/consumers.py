"""One consumer of messages on the network, with its own bounded backlog and count of losses."""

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

log = RateLimitedLog(logging.getLogger(__name__))  # a crowd of consumers would flood it

HEARTBEAT_S = 60.0
WRITE_BYTES = 64 << 10  # the most that is copied for one write, and more than a datagram holds
REFUSAL_S = 2.0  # a datagram not refused in this time was taken. Linux refuses one a second.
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
    routine: re.Pattern[bytes]  # what they may send back without a warning
    dialogue: Callable[[], Any] | None  # makes the format's, for each connection
    slow_down: Callable[[], object]
    attend: Callable[[], object]  # to be called when `check_at_s` may have come forward


class Consumer(Connection):
    def __init__(self, name: str, settings: ConsumerSettings) -> None:
        super().__init__()
        self.name, self._settings = name, settings
        self.lost = 0  # messages
        self._backlog = Backlog(settings.budget, settings.format)
        self._dialogue: Any = None
        self._written = time.monotonic()
        self._blocked = self._warned = False

    @property
    def check_at_s(self) -> float:
        """From when `check` has something to do."""
        if self.end is None and not self.owed_bytes:
            return math.inf
        if self.owed_bytes or self._in_doubt:
            return 0.0
        return self._written + HEARTBEAT_S if self._settings.heartbeat else math.inf

    @property
    @abstractmethod
    def _in_doubt(self) -> bool:
        """Whether only `check` can learn if the peer is there."""

    @property
    def _accepts_messages(self) -> bool:
        return self.end is not None

    @property
    def owed_bytes(self) -> int:
        """What it is not yet known to have."""
        return self._backlog.unsent_bytes + self._backlog.unconfirmed_bytes

    def open(self, end: socket.socket, socket_bytes: int = SOCKET_BYTES) -> None:
        super().open(end, socket_bytes)
        if self._settings.dialogue:
            self._dialogue = self._settings.dialogue()
            self.send(Chunk(self._dialogue.greeting, 0))
        self._settings.attend()

    def close(self, cause: str) -> None:
        self.give_up()
        self._blocked = False
        super().close(cause)

    def give_up(self) -> None:
        """Count all that it is owed as lost. The connection must be closed next."""
        self.lost += self._backlog.clear()

    def finish(self) -> None:
        """At a stop, count what it will not get. The connection must be closed next."""
        self.give_up()

    def send(self, chunk: Chunk) -> None:
        """All of it or none, so that a stream never holds half a message."""
        waiting = self._backlog.unsent_bytes
        if not self._accepts_messages:
            self.lost += chunk.messages
        elif waiting and waiting + len(chunk.data) > self._settings.buffer_bytes:
            self._miss(chunk.messages)
        elif chunk.data:
            self._written = time.monotonic()
            if self._dialogue and (answer := self._dialogue.answer(self._written)):
                chunk = Chunk(answer + chunk.data, chunk.messages)
            self._backlog.add(chunk)
            if not self._blocked:
                self._flush()

    def heartbeat(self) -> None:
        if time.monotonic() - self._written >= HEARTBEAT_S:
            self.send(Chunk(self._settings.heartbeat, 0))

    def shed(self) -> None:
        self._miss(self._backlog.shed())

    @abstractmethod
    def check(self) -> None:
        """Learn what has become of the peer and of what was sent."""

    @abstractmethod
    def _write(self, end: socket.socket, data: bytes) -> None:
        """Advance the backlog by what the system takes."""

    def _miss(self, messages: int) -> None:
        self.lost += messages
        if messages and not self._warned:
            self._warned = True
            log.warning("%s reads too slowly, and is missing messages", self.name)

    def _flush(self) -> None:
        try:
            while self.end and self._backlog.unsent_bytes:
                self._write(self.end, self._backlog.peek(WRITE_BYTES))
                self.idle_since = math.inf
        except BlockingIOError:
            self.idle_since = min(self.idle_since, time.monotonic())
        except OSError as error:
            self._failed(error)
        if self.end and self._blocked != bool(self._backlog.unsent_bytes):
            self._blocked = not self._blocked
            if self._blocked:
                self._loop.add_writer(self.end, self._flush)
            else:
                self._loop.remove_writer(self.end)

    def _received(self, data: bytes) -> None:
        if self._dialogue and self._dialogue.hear(data, time.monotonic()):
            self._settings.slow_down()
        if not self._settings.routine.fullmatch(data):
            log.warning("ignoring the data that comes back on %s: a feed only sends", self.name)


class TcpConsumer(Consumer):
    """It has a message once its system has acknowledged the last byte."""

    _half_closed = False

    @property
    def _in_doubt(self) -> bool:
        return self._half_closed

    def open(self, end: socket.socket, socket_bytes: int = SOCKET_BYTES) -> None:
        self._half_closed = False
        super().open(end, socket_bytes)

    def give_up(self) -> None:
        self._confirm()
        if self.owed_bytes:
            self._reset_on_close()  # or what is counted as lost might still arrive
        super().give_up()

    def finish(self) -> None:
        """The system goes on sending its buffer to a peer that answers, after the node has gone."""
        self._collect_error()
        if self.end and not bytes_in_flight(self.end):
            self._backlog.confirm(0)
            super().give_up()
        else:
            self.give_up()

    def check(self) -> None:
        self._confirm()
        if self._half_closed:  # it is no longer read, so nothing else would find a reset
            self._collect_error()

    def _confirm(self) -> None:
        if self.end and self._backlog.unconfirmed_bytes:
            self._backlog.confirm(unacknowledged_bytes(self.end))

    def _write(self, end: socket.socket, data: bytes) -> None:
        self._backlog.advance(end.send(data))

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
        if self.end:
            self.idle_since = idle_since
        self._settings.attend()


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
        return self.end is not None or time.monotonic() < self._resend_until_s

    def open(self, end: socket.socket, socket_bytes: int = SOCKET_BYTES) -> None:
        self._backlog_follows_fin, self._resend_until_s = False, -math.inf
        super().open(end, socket_bytes)
        self._flush()

    def send(self, chunk: Chunk) -> None:
        if self._half_closed and not self._backlog_follows_fin:
            self._confirm()
            self._backlog_follows_fin = not self.owed_bytes
        super().send(chunk)

    def check(self) -> None:
        super().check()
        if not self._accepts_messages:
            self.give_up()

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
    """It has a message unless the datagram cannot be sent, or the network refuses it (ICMP)."""

    _refused = False
    _unrefused_since = math.inf  # when the first datagram after the last refusal was sent
    _last_messages = 0  # in the last datagram, until that is refused

    @property
    def connected(self) -> bool:
        return self.end is not None and not self._refused

    @property
    def _in_doubt(self) -> bool:
        return self._refused and self._unrefused_since < math.inf

    def check(self) -> None:
        if time.monotonic() - self._unrefused_since >= REFUSAL_S:
            self._refused = False

    def give_up(self) -> None:
        self._collect_error()
        super().give_up()

    def _write(self, end: socket.socket, data: bytes) -> None:
        try:
            end.send(data)
        except BlockingIOError:
            raise
        except OSError as error:  # it may be the refusal of the one before, so try once more
            self._failed(error)
            try:
                end.send(data)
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


def keep_within(budget: Budget, consumers: Iterable[Consumer], now_s: float) -> None:
    """Free memory at the cost of those that have taken nothing for longest.

    Stalled consumers lose their backlogs, and then their connections, before any other loses.
    """
    if not budget.exceeded:
        return
    waiting = sorted(
        (c for c in consumers if c.owed_bytes), key=lambda c: (c.idle_since, -c.owed_bytes)
    )
    stalled = [consumer for consumer in waiting if now_s - consumer.idle_since >= STALL_S]
    for group in (stalled, waiting[len(stalled) :]):
        for consumer in group:
            consumer.shed()
        for consumer in group:
            if budget.exceeded:
                consumer.abort("it read too slowly, and the buffers were full")
