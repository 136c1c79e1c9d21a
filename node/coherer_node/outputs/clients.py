"""Maintain an outgoing connection to a consumer in `output.connect`, or to another receiver."""

import asyncio
import logging
import socket
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from coherer_core.backoff import Backoff
from coherer_core.errors import in_words
from coherer_node.outputs.destinations import Destination
from coherer_node.outputs.sockets import Connection
from coherer_node.system.logs import RateLimitedLog

log = logging.getLogger(__name__)

CONNECT_TIMEOUT_S = 10.0  # the timeout for a look-up, and for connecting to each address
STEADY_S = 2.0  # A connection that lasts this long resets the backoff.
RESOLVE_S = 60.0  # the interval between look-ups of a UDP destination
REFUSED_RESOLVE_S = 5.0  # the shorter interval that applies while datagrams are refused

Address = tuple[Any, ...]  # one result of `socket.getaddrinfo`
Resolver = Callable[[str, int, int, int], Sequence[Address]]  # the type of `socket.getaddrinfo`


class Client:
    """Opens a `Connection` to a destination, and reopens it with a backoff whenever it closes."""

    def __init__(
        self, destination: Destination, connection: Connection, resolver: Resolver
    ) -> None:
        self._destination, self._connection, self._resolver = destination, connection, resolver
        self._lookup: asyncio.Future[Sequence[Address]] | None = None
        self._address: Address = ()  # the address of the latest connected socket
        self._backoff, self._log = Backoff(jitter=0.5), RateLimitedLog(log)
        self._closed = asyncio.Event()
        connection.on_close.append(self._closed.set)
        if destination.ignored:
            log.warning("%s", destination.ignored)

    async def run(self) -> None:
        """Connect and reconnect until cancelled. Only the first failure in a row is logged."""
        while True:
            try:
                await (self._run_udp() if self._destination.udp else self._run_tcp())
                cause = self._connection.closed_because
            except (OSError, UnicodeError) as error:
                cause = in_words(error)
            except Exception as error:
                cause = f"an internal error, {error!r}"
                self._log.warning("cannot connect %s", self._destination.name, error=error)
            if not self._backoff.failures:
                verb = "take" if self._destination.incoming else "send"
                text = f"cannot {verb} %s: %s; trying again"
                if self._connection.sock:
                    text = "cannot renew the address of %s: %s; keeping the last address"
                self._log.warning(text, self._destination.name, cause)
            await asyncio.sleep(self._backoff.next_wait_s())

    async def _run_tcp(self) -> None:
        """Make one TCP connection, and return when it has closed."""
        sock = await self._connect(await self._resolve())
        began_s = time.monotonic()
        self._closed.clear()
        self._connection.open(sock)  # This closes it again if a greeting cannot be sent.
        await self._closed.wait()
        if time.monotonic() - began_s >= STEADY_S:
            self._backoff.reset()

    async def _run_udp(self) -> None:
        """Keep a UDP socket connected, and look the host's name up again from time to time.

        The socket keeps its address for as long as that is among the name's addresses.
        """
        while True:
            addresses = await self._resolve()
            moved = self._address not in addresses
            # This machine's own address may have changed too.
            if moved or not self._connection.connected:
                sock = await self._connect(addresses if moved else [self._address])
                self._connection.close("its socket was renewed")
                self._connection.open(sock)
            self._backoff.reset()
            due_s = time.monotonic() + RESOLVE_S
            await asyncio.sleep(REFUSED_RESOLVE_S)
            while self._connection.connected and time.monotonic() < due_s:
                await asyncio.sleep(REFUSED_RESOLVE_S)

    async def _resolve(self) -> Sequence[Address]:
        """Look up the host's addresses on a new thread.

        A thread pool would fill with look-ups that hang, and would delay the exit. If a look-up
        outlasts the timeout, the next attempt waits for the same look-up.
        """
        if self._lookup is None:
            answer: Future[Sequence[Address]] = Future()
            self._lookup = asyncio.wrap_future(answer)
            threading.Thread(
                target=self._look_up, args=[answer], name="resolver", daemon=True
            ).start()
        await asyncio.wait([self._lookup], timeout=CONNECT_TIMEOUT_S)
        if not self._lookup.done():
            raise TimeoutError("no answer from the name server")
        lookup, self._lookup = self._lookup, None
        return lookup.result()

    def _look_up(self, answer: Future[Sequence[Address]]) -> None:
        destination = self._destination
        kind = socket.SOCK_DGRAM if destination.udp else socket.SOCK_STREAM
        try:
            answer.set_result(
                self._resolver(destination.host, destination.port, socket.AF_UNSPEC, kind)
            )
        except Exception as error:
            answer.set_exception(error)

    async def _connect(self, addresses: Sequence[Address]) -> socket.socket:
        """Return a socket that is connected to the first address that answers."""
        failure = OSError("the name has no address")
        for address in addresses:
            try:
                sock = await _connected_socket(address)
            except OSError as error:
                failure = error
            else:
                self._address = address
                return sock
        raise failure


async def _connected_socket(address: Address) -> socket.socket:
    family, kind, protocol, _, endpoint = address
    sock = socket.socket(family, kind, protocol)
    try:
        sock.setblocking(False)
        if kind == socket.SOCK_DGRAM:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        async with asyncio.timeout(CONNECT_TIMEOUT_S):
            await asyncio.get_running_loop().sock_connect(sock, endpoint)
    except BaseException:
        sock.close()
        raise
    return sock
