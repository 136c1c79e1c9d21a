"""Keep a connection up to a consumer of `output.connect`, or to another receiver."""

import asyncio
import logging
import socket
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from coherer_core.backoff import Backoff
from coherer_node.outputs.destinations import Destination
from coherer_node.outputs.sockets import Connection
from coherer_node.system.logs import RateLimitedLog

log = logging.getLogger(__name__)

CONNECT_S = 10.0  # for the name, and for each of its addresses
STEADY_S = 2.0  # a connection that lasted this long is made again without a growing wait
RESOLVE_S = 60.0  # between look-ups of a name to which datagrams go
REFUSED_RESOLVE_S = 5.0  # the same, while they are refused

Address = tuple[Any, ...]  # as `socket.getaddrinfo` gives them
Resolver = Callable[[str, int, int, int], Sequence[Address]]  # and as that is called


class Client:
    def __init__(self, place: Destination, connection: Connection, resolver: Resolver) -> None:
        self._place, self._connection, self._resolver = place, connection, resolver
        self._lookup: asyncio.Future[Sequence[Address]] | None = None
        self._address: Address = ()  # the last to which a socket was connected
        self._backoff, self._log = Backoff(jitter=0.5), RateLimitedLog(log)
        self._closed = asyncio.Event()
        connection.on_close.append(self._closed.set)
        if place.ignored:
            log.warning("%s", place.ignored)

    async def keep_up(self) -> None:
        while True:
            try:
                await (self._send_datagrams() if self._place.udp else self._hold_stream())
                cause = self._connection.closed_because
            except (OSError, UnicodeError) as error:
                cause = str(error) or "no answer"
            except Exception as error:
                cause = repr(error)
                self._log.warning("cannot connect %s", self._place.name, error=error)
            if not self._backoff.failures:
                verb = "take" if self._place.incoming else "send"
                text = f"cannot {verb} %s: %s; trying again"
                if self._connection.end:
                    text = "cannot renew the address of %s: %s; keeping the last"
                self._log.warning(text, self._place.name, cause)
            await asyncio.sleep(self._backoff.failed())

    async def _hold_stream(self) -> None:
        """Returns when the connection has closed."""
        end = await self._connect(await self._resolve())
        began_s = time.monotonic()
        self._closed.clear()
        self._connection.open(end)  # which closes it again if a greeting cannot be sent
        await self._closed.wait()
        if time.monotonic() - began_s >= STEADY_S:
            self._backoff.reset()

    async def _send_datagrams(self) -> None:
        """An address is kept for as long as the name has it, among others or alone."""
        while True:
            addresses = await self._resolve()
            moved = self._address not in addresses
            if moved or not self._connection.connected:  # our own address may have changed too
                end = await self._connect(addresses if moved else [self._address])
                self._connection.close("its socket was renewed")
                self._connection.open(end)
            self._backoff.reset()
            due_s = time.monotonic() + RESOLVE_S
            await asyncio.sleep(REFUSED_RESOLVE_S)
            while self._connection.connected and time.monotonic() < due_s:
                await asyncio.sleep(REFUSED_RESOLVE_S)

    async def _resolve(self) -> Sequence[Address]:
        """On a thread of its own, as look-ups that hang would fill a pool, and delay the exit.

        One that outlasts the wait serves the next attempt.
        """
        if self._lookup is None:
            answer: Future[Sequence[Address]] = Future()
            self._lookup = asyncio.wrap_future(answer)
            threading.Thread(
                target=self._look_up, args=[answer], name="resolver", daemon=True
            ).start()
        await asyncio.wait([self._lookup], timeout=CONNECT_S)
        if not self._lookup.done():
            raise TimeoutError("no answer from the name server")
        lookup, self._lookup = self._lookup, None
        return lookup.result()

    def _look_up(self, answer: Future[Sequence[Address]]) -> None:
        place = self._place
        kind = socket.SOCK_DGRAM if place.udp else socket.SOCK_STREAM
        try:
            answer.set_result(self._resolver(place.host, place.port, socket.AF_UNSPEC, kind))
        except Exception as error:
            answer.set_exception(error)

    async def _connect(self, addresses: Sequence[Address]) -> socket.socket:
        """To the first that answers."""
        failure = OSError("the name has no address")
        for address in addresses:
            try:
                end = await _connected_socket(address)
            except OSError as error:
                failure = error
            else:
                self._address = address
                return end
        raise failure


async def _connected_socket(address: Address) -> socket.socket:
    family, kind, protocol, _, place = address
    end = socket.socket(family, kind, protocol)
    try:
        end.setblocking(False)
        if kind == socket.SOCK_DGRAM:
            end.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        async with asyncio.timeout(CONNECT_S):
            await asyncio.get_running_loop().sock_connect(end, place)
    except BaseException:
        end.close()
        raise
    return end
