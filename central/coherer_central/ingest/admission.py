"""Make requests wait, still compressed, until the writer has room for them.

A request that waits costs nothing, and keeps its node from sending another. So an overloaded
central spends its time on storing, and not on parsing or refusing the same uploads many times.
"""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator

from coherer_core.uplink.exchange import MAX_PLAIN_BYTES

# For each size of JSON, the uploads up to that size that may be parsed and in memory at once. Each
# size has its own line, so backlogs do not hold up the nodes that are up to date.
PLACES = {32 << 10: 500, 256 << 10: 32, MAX_PLAIN_BYTES: 4}
LONGEST_WAIT_S = 20  # which leaves time to store an upload before its node gives up, after 30 s
# The bodies that may wait in memory. Past half of this, only those of the smallest size are taken.
WAITING_BYTES = 128 << 20


class BusyError(Exception):
    """Central has no room for an upload, which the node should send again later."""


class Admission:
    """Lets uploads in, in the order of their arrival, and one of each token at a time."""

    def __init__(self) -> None:
        self._lines = {size: asyncio.Semaphore(places) for size, places in PLACES.items()}
        self._turns = weakref.WeakValueDictionary[str, asyncio.Lock]()  # by token
        self._waiting_bytes = 0

    @contextlib.asynccontextmanager
    async def place(self, token_hash: str, sent_bytes: int, json_bytes: int) -> AsyncIterator[None]:
        """Wait for a place, and hold it until the block ends. Raise BusyError if none comes."""
        size = min((size for size in PLACES if size >= json_bytes), default=max(PLACES))
        if self._waiting_bytes > WAITING_BYTES // (1 if size == min(PLACES) else 2):
            raise BusyError
        self._waiting_bytes += sent_bytes
        try:
            async with contextlib.AsyncExitStack() as held:
                try:
                    async with asyncio.timeout(LONGEST_WAIT_S):
                        turn = self._turns.setdefault(token_hash, asyncio.Lock())
                        await held.enter_async_context(turn)
                        await held.enter_async_context(self._lines[size])
                except TimeoutError:
                    raise BusyError from None
                yield
        finally:
            self._waiting_bytes -= sent_bytes
