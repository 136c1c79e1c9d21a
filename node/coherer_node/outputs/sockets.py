"""A connected socket on the feeds' event loop, and what the system knows of its peer.

asyncio's transports would hide how much has reached the system when a connection fails.
"""

import asyncio
import contextlib
import fcntl
import math
import os
import socket
import struct
import sys
import termios
from abc import ABC, abstractmethod
from collections.abc import Callable

# The system's own buffer would otherwise hold minutes. Linux takes twice what it is asked for.
SOCKET_BYTES = 128 << 10
READ_BYTES = 64 << 10
KEEPALIVE_S = 10  # of silence before a probe, and between probes
USER_TIMEOUT_S = 60  # for which a peer may answer no probe, or take no data
SIOCOUTQNSD = 0x894B  # from linux/sockios.h: the bytes that have not been sent at all


def _ask(descriptor: int, request: int) -> int:
    if sys.platform != "linux":
        return 0
    return struct.unpack("i", fcntl.ioctl(descriptor, request, bytes(4)))[0]


def unacknowledged_bytes(end: socket.socket) -> int:
    """Of those written to a TCP socket. Linux keeps the count after a reset or a timeout."""
    return _ask(end.fileno(), termios.TIOCOUTQ)


def bytes_in_flight(end: socket.socket) -> int:
    """Sent and not acknowledged. A peer that is only slow has none: it closes its window."""
    return unacknowledged_bytes(end) - _ask(end.fileno(), SIOCOUTQNSD)


def unread_bytes(pipe: int) -> int:
    return _ask(pipe, termios.FIONREAD)


def _set_tcp_options(end: socket.socket) -> None:
    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    end.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if sys.platform == "linux":
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, KEEPALIVE_S)
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, KEEPALIVE_S)
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, USER_TIMEOUT_S * 1000)


class Connection(ABC):
    """It may be opened again after it has closed."""

    def __init__(self) -> None:
        self.end: socket.socket | None = None
        self.idle_since = math.inf  # since when it has held its place without using it
        self.closed_because = ""
        self.on_close: list[Callable[[], object]] = []
        self._loop = asyncio.get_running_loop()

    @property
    def connected(self) -> bool:
        return self.end is not None

    def open(self, end: socket.socket, socket_bytes: int = SOCKET_BYTES) -> None:
        self.end = end
        end.setblocking(False)
        with contextlib.suppress(OSError):  # it has been reset already
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, socket_bytes)
            if end.type == socket.SOCK_STREAM:
                _set_tcp_options(end)
        self._resume_reading()

    def close(self, cause: str) -> None:
        if end := self.end:
            self._loop.remove_reader(end)
            self._loop.remove_writer(end)
            end.close()
            self.end, self.idle_since, self.closed_because = None, math.inf, cause
            for callback in self.on_close:
                callback()

    def abort(self, cause: str) -> None:
        self._reset_on_close()
        self.close(cause)

    def _reset_on_close(self) -> None:
        """The system then discards what its buffer holds."""
        if self.end:
            with contextlib.suppress(OSError):
                self.end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def _resume_reading(self) -> None:
        if self.end:
            self._loop.add_reader(self.end, self._read, self.end)

    def _pause_reading(self) -> None:
        if self.end:
            self._loop.remove_reader(self.end)

    def _read(self, end: socket.socket) -> None:
        try:
            data = end.recv(READ_BYTES)
        except BlockingIOError:
            return
        except OSError as error:
            self._failed(error)
        else:
            self._received(data)

    def _collect_error(self) -> None:
        if self.end and (number := self.end.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)):
            self._failed(OSError(number, os.strerror(number)))

    @abstractmethod
    def _received(self, data: bytes) -> None:
        """Over TCP, no data means that the peer will send no more."""

    def _failed(self, error: OSError) -> None:
        causes: dict[type, str] = {
            BrokenPipeError: "it closed the connection",
            ConnectionResetError: "it reset the connection",
            TimeoutError: f"it has not answered, or has taken nothing, for {USER_TIMEOUT_S} s",
        }
        self.abort(causes.get(type(error)) or str(error.strerror))
