"""A connected socket on the feeds' event loop, and queries of the operating system's buffers.

asyncio's transports are not used, since they would hide how much data had reached the operating
system when a connection failed.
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

# The size of the send buffer. By default it could grow to hold minutes of stale messages. Linux
# allocates twice the size that is requested.
SOCKET_BYTES = 128 << 10
READ_BYTES = 64 << 10
KEEPALIVE_S = 10  # the silence before a keepalive probe, and the interval between probes
USER_TIMEOUT_S = 60  # A peer that answers no probe, or takes no data, for this long is dropped.
SIOCOUTQNSD = 0x894B  # from linux/sockios.h: the bytes that have not been sent at all


def _ioctl_integer(descriptor: int, request: int) -> int:
    """Return the integer that an ioctl gives, or 0 on any system but Linux."""
    if sys.platform != "linux":
        return 0
    return struct.unpack("i", fcntl.ioctl(descriptor, request, bytes(4)))[0]


def unacknowledged_bytes(sock: socket.socket) -> int:
    """Return how many bytes written to a TCP socket the peer has not acknowledged.

    Linux keeps the count after a reset or a timeout.
    """
    return _ioctl_integer(sock.fileno(), termios.TIOCOUTQ)


def bytes_in_flight(sock: socket.socket) -> int:
    """Return how many bytes have been transmitted but not acknowledged.

    A peer that is merely slow has none in flight, because it closes its window.
    """
    return unacknowledged_bytes(sock) - _ioctl_integer(sock.fileno(), SIOCOUTQNSD)


def unread_bytes(pipe: int) -> int:
    """Return how many bytes wait in a pipe."""
    return _ioctl_integer(pipe, termios.FIONREAD)


def _set_tcp_options(sock: socket.socket) -> None:
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if sys.platform == "linux":
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, KEEPALIVE_S)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, KEEPALIVE_S)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, USER_TIMEOUT_S * 1000)


class Connection(ABC):
    """A non-blocking socket that is read on the event loop. It can be reopened after a close."""

    def __init__(self) -> None:
        self.sock: socket.socket | None = None
        self.idle_since = math.inf  # the monotonic time from which the peer counts as idle
        self.closed_because = ""
        self.on_close: list[Callable[[], object]] = []
        self._loop = asyncio.get_running_loop()

    @property
    def connected(self) -> bool:
        return self.sock is not None

    def open(self, sock: socket.socket, socket_bytes: int = SOCKET_BYTES) -> None:
        self.sock = sock
        sock.setblocking(False)
        with contextlib.suppress(OSError):  # The peer may have reset the connection already.
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, socket_bytes)
            if sock.type == socket.SOCK_STREAM:
                _set_tcp_options(sock)
        self._resume_reading()

    def close(self, cause: str) -> None:
        if sock := self.sock:
            self._loop.remove_reader(sock)
            self._loop.remove_writer(sock)
            sock.close()
            self.sock, self.idle_since, self.closed_because = None, math.inf, cause
            for callback in self.on_close:
                callback()

    def abort(self, cause: str) -> None:
        """Close with a TCP reset, so that no buffered data is sent."""
        self._reset_on_close()
        self.close(cause)

    def _reset_on_close(self) -> None:
        """Make the next close send a reset, and discard the system's send buffer."""
        if self.sock:
            with contextlib.suppress(OSError):
                self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def _resume_reading(self) -> None:
        if self.sock:
            self._loop.add_reader(self.sock, self._read, self.sock)

    def _pause_reading(self) -> None:
        if self.sock:
            self._loop.remove_reader(self.sock)

    def _read(self, sock: socket.socket) -> None:
        try:
            data = sock.recv(READ_BYTES)
        except BlockingIOError:
            return
        except OSError as error:
            self._failed(error)
        else:
            self._received(data)

    def _collect_error(self) -> None:
        """Handle the socket's pending error, if there is one."""
        if self.sock and (number := self.sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)):
            self._failed(OSError(number, os.strerror(number)))

    @abstractmethod
    def _received(self, data: bytes) -> None:
        """Handle data from the peer. Over TCP, empty data means that the peer has sent its FIN."""

    def _failed(self, error: OSError) -> None:
        causes: dict[type, str] = {
            BrokenPipeError: "the peer closed the connection",
            ConnectionResetError: "the peer reset the connection",
            TimeoutError: f"the peer has not answered or taken data for {USER_TIMEOUT_S} s",
        }
        self.abort(causes.get(type(error)) or str(error.strerror))
