"""Queue uploads, and store them in groups on one thread, each group in one transaction."""

import asyncio
import contextlib
import itertools
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import sqlalchemy as sa

from coherer_central.ingest import pacing
from coherer_central.ingest.costs import BUDGET_ROWS
from coherer_central.ingest.rows import Retention
from coherer_central.ingest.uploads import Arrival, store
from coherer_central.storage.database import Database
from coherer_core.buckets import SECOND_NS
from coherer_core.uplink.exchange import Ack

# An upload with more rows is heavy, as one with a backlog is. Light and heavy uploads take turns,
# so a node that is up to date waits for at most one transaction of heavy ones.
LIGHT_ROWS = BUDGET_ROWS // 4
# The time for which paced nodes' uploads gather. A transaction costs as much as ten of them, so a
# longer time saves CPU, and delays an event or a command's result by as much.
GATHER_S = 0.2
PACE_KEPT_NS = 10 * SECOND_NS  # before the fleet is counted again

Outcome = Ack | Exception | None  # None if the token is not valid, or cannot have the stream


class _Waiting(NamedTuple):
    arrival: Arrival
    rows: int
    outcome: asyncio.Future[Outcome]


def _take_group(queue: deque[_Waiting]) -> list[_Waiting]:
    """Remove and return the oldest upload, with as many of the next as fit the budget."""
    group = [queue.popleft()]
    rows = group[0].rows
    while queue and (rows := rows + queue[0].rows) <= BUDGET_ROWS:
        group.append(queue.popleft())
    return group


class Writer:
    """Stores uploads in the order of their arrival, except that light ones pass heavy ones."""

    def __init__(self, database: Database, retention: Retention, clock: Callable[[], int]) -> None:
        self._database, self._retention, self._clock = database, retention, clock
        self._thread = ThreadPoolExecutor(1, "writer")
        self._light, self._heavy = deque[_Waiting](), deque[_Waiting]()
        self._writing: asyncio.Task[None] | None = None
        self._hurried = asyncio.Event()
        self._pace_s: float | None = None
        self._paced_ns: int | None = None

    async def write(self, arrival: Arrival, rows: int) -> Outcome:
        """Store an upload that costs `rows`, and return the outcome once that is durable."""
        waiting = _Waiting(arrival, rows, asyncio.get_running_loop().create_future())
        (self._light if rows <= LIGHT_ROWS else self._heavy).append(waiting)
        if self._writing is None or self._writing.done():
            self._writing, self._hurried = asyncio.create_task(self._write_all()), asyncio.Event()
        if rows > LIGHT_ROWS or not (self._pace_s and arrival.upload.longest_pace_s):
            self._hurried.set()
        return await waiting.outcome

    async def _write_all(self) -> None:
        while self._light or self._heavy:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(GATHER_S):
                    await self._hurried.wait()
            self._hurried.clear()
            for queue in (self._light, self._heavy):
                if queue:
                    await self._write_group(_take_group(queue))
            if self._heavy or self._fills_a_group():
                self._hurried.set()

    def _fills_a_group(self) -> bool:
        so_far = itertools.accumulate(waiting.rows for waiting in self._light)
        return any(rows >= LIGHT_ROWS for rows in so_far)

    async def _write_group(self, group: list[_Waiting]) -> None:
        arrivals = [waiting.arrival for waiting in group]
        loop = asyncio.get_running_loop()
        outcomes = await loop.run_in_executor(self._thread, self._store, arrivals)
        for waiting, outcome in zip(group, outcomes, strict=True):
            if not waiting.outcome.done():
                waiting.outcome.set_result(outcome)

    def _store(self, arrivals: list[Arrival]) -> list[Outcome]:
        """Store a group. If that fails, store each half, so that one cannot fail the rest."""
        try:
            now_ns = self._clock()
            if self._paced_ns is None or not 0 <= now_ns - self._paced_ns < PACE_KEPT_NS:
                with self._database.reading() as db:
                    self._pace_s, self._paced_ns = pacing.fleet_pace(db), now_ns
            return [*store(self._database, arrivals, self._retention, now_ns, self._pace_s)]
        except Exception as error:  # each upload gets an answer, whatever happened
            if len(arrivals) == 1 or isinstance(error, sa.exc.OperationalError):
                return [error] * len(arrivals)
            half = len(arrivals) // 2
            return self._store(arrivals[:half]) + self._store(arrivals[half:])
