"""One consumer of messages on the network, with its own bounded buffer and count of losses."""

import asyncio
import logging
import socket
import time
from typing import cast

log = logging.getLogger(__name__)

HEARTBEAT_S = 60.0
SOCKET_BYTES = 128 << 10  # the system's own buffer, which would otherwise hold minutes


class Consumer(asyncio.Protocol, asyncio.DatagramProtocol):
    """What it sends, such as a Beast client's settings, is read and ignored."""

    def __init__(self, name: str, buffer_bytes: int) -> None:
        self.name, self._buffer_bytes = name, buffer_bytes
        self.lost = 0  # messages
        self.gone = asyncio.Event()
        self.transport: asyncio.WriteTransport | None = None
        self._written = time.monotonic()
        self._warned = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.WriteTransport, transport)
        self.gone.clear()
        end = transport.get_extra_info("socket")
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SOCKET_BYTES)
        end.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)

    def eof_received(self) -> bool:
        return True  # it has nothing more to say, but may still be listening

    def connection_lost(self, exc: Exception | None) -> None:
        self.transport = None
        self.gone.set()

    @property
    def buffered_bytes(self) -> int:
        return self.transport.get_write_buffer_size() if self.transport else 0

    def send(self, data: bytes, count: int) -> None:
        """All of it or none, so that a stream never holds half a message."""
        if self.transport is None or self.transport.is_closing():
            self.lost += count
        elif self.buffered_bytes and self.buffered_bytes + len(data) > self._buffer_bytes:
            self.lost += count
            if not self._warned:
                self._warned = True
                log.warning("%s reads too slowly, and is missing messages", self.name)
        else:
            self._write(self.transport, data)
            self._written = time.monotonic()

    def _write(self, transport: asyncio.WriteTransport, data: bytes) -> None:
        transport.write(data)

    def beat(self, heartbeat: bytes) -> None:
        if heartbeat and time.monotonic() - self._written >= HEARTBEAT_S:
            self.send(heartbeat, 0)


class UdpConsumer(Consumer):
    def _write(self, transport: asyncio.WriteTransport, data: bytes) -> None:
        cast(asyncio.DatagramTransport, transport).sendto(data)

    def error_received(self, exc: Exception) -> None:
        self.lost += 1  # a datagram holds one message
