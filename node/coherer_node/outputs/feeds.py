"""Send live messages to the network and the map, on a thread that the decoder never waits for.

The thread wakes for each `put` and for events on its sockets. For all other work it wakes at most
once in `CHECK_S`.
"""

import asyncio
import contextlib
import logging
import math
import re
import socket
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from coherer_core.kernels import Array
from coherer_core.records.gaps import Gap
from coherer_core.uplink.status import Feed
from coherer_decoder.messages import Observation, joined
from coherer_node.config.plan import Plan
from coherer_node.outputs.backlog import Budget, Chunk
from coherer_node.outputs.clients import Client, Resolver
from coherer_node.outputs.connections import Acceptor, most_connections
from coherer_node.outputs.consumers import (
    Consumer,
    ConsumerSettings,
    ResendingConsumer,
    TcpConsumer,
    UdpConsumer,
    enforce_budget,
)
from coherer_node.outputs.destinations import Destination, fetched_receivers
from coherer_node.outputs.formats import Formatter, Notes, buffer_places
from coherer_node.outputs.map_files import MapFiles
from coherer_node.outputs.map_input import MapSender
from coherer_node.outputs.outlets import Outlet
from coherer_node.outputs.remote_input import Inlet, RemoteInput, Sender
from coherer_node.system.logs import RateLimitedLog

log = logging.getLogger(__name__)

CHECK_S = 1.0  # the interval between checks of the consumers' acknowledgements, and of the map
DRAIN_S = 0.02  # the interval between those checks at a stop
BUFFER_MESSAGES = 20_000  # between the threads. More outlasts a longer stall, but takes memory.
BUDGET_BYTES = 16_000_000  # for all backlogs together, unless `output.buffer_bytes` is larger
MAX_CONSUMERS = 256  # on each output port
MAX_SENDERS = 32  # on each input port
MAX_REPORTED_FEEDS = 100  # the most feeds that a status snapshot holds


class Item(NamedTuple):
    """Messages or notes on their way from the decoder's thread to the feeds' thread."""

    content: Array | Notes
    places: int  # the places that the content takes in the buffer
    late: bool


class Feeds:
    """A stream's ports, outgoing connections and map. Its public methods are for other threads."""

    def __init__(
        self,
        plan: Plan,
        listeners: list[tuple[str, socket.socket]],
        resolver: Resolver = socket.getaddrinfo,
        map_files: MapFiles | None = None,
    ) -> None:
        self._resolver = resolver
        self._plan, self._listeners, self._output = plan, listeners, plan.settings.output
        self._formatter, self._late_formatter = Formatter(plan), Formatter(plan, late=True)
        self._map = map_files
        self._remote: RemoteInput | None = None
        source = plan.protocol.merger_input
        if source and (plan.fetched_urls or source.name in dict(listeners)):
            self._remote = RemoteInput(plan.protocol, self._deliver_remote)
        self._outlets: list[Outlet] = []
        self._budget = Budget(max(BUDGET_BYTES, self._output.buffer_bytes))
        self._log, self._map_input_log = RateLimitedLog(log), RateLimitedLog(log)
        self._map_lost = 0  # messages
        self._items: deque[Item] = deque()
        # The counts need no lock, because each has one writer. The decoder's thread writes the
        # first two, and the feeds' thread writes the others.
        self._put = self._refused = self._taken = self._refused_counted = 0
        self._always_wanted = bool(self._map or self._remote or self._output.connect)
        self._woken = True  # `put` need not wake the thread before it has made its outlets.
        self._timer: asyncio.TimerHandle | None = None
        self._closing, self._deadline = asyncio.Event(), math.inf
        self._last_report: list[Feed] | None = None
        self._thread = threading.Thread(target=self._main, name="feeds", daemon=True)
        if listeners or self._always_wanted:
            self._loop = asyncio.new_event_loop()
            self._thread.start()

    def put(self, item: Array | Notes, late: bool = False) -> None:
        """Hand messages or notes to the feeds' thread. Overflow is counted as lost."""
        if len(item) == 0 or not (self._always_wanted or self._consumers()):
            return
        if self._put - self._taken < BUFFER_MESSAGES:
            self._put += (places := buffer_places(item))
            self._items.append(Item(item, places, late))
        elif not isinstance(item, list):
            self._refused += len(item)
        if not self._woken:
            self._woken = True
            with contextlib.suppress(RuntimeError):  # The loop may have closed.
                self._loop.call_soon_threadsafe(self._deliver_own)

    def report(self) -> list[Feed]:
        """Return each feed's consumers and losses. After `close`, return those at the stop."""
        if self._last_report is not None:
            return self._last_report
        reports = [list(outlet.report()) for outlet in list(self._outlets)]
        rest = [inlet.report() for inlet in self._remote.inlets] if self._remote else []
        rest += [Feed("the map", 1, self._map_lost)] if self._map_lost else []
        crowded = sum(map(len, reports)) + len(rest) > MAX_REPORTED_FEEDS
        return [feed for feeds in reports for feed in (feeds[:1] if crowded else feeds)] + rest

    def close(self, seconds: float) -> None:
        """Stop the feeds, after giving the consumers up to `seconds` to take their backlogs."""
        self._deadline = time.monotonic() + seconds
        if self._thread.is_alive():
            with contextlib.suppress(RuntimeError):  # The loop may have closed.
                self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join(seconds + 1)

    def _main(self) -> None:
        # asyncio.run is not used, since at its end it would wait for a hung disk or name server.
        self._loop.set_exception_handler(self._callback_failed)
        self._loop.run_until_complete(self._run())
        self._loop.close()

    def _callback_failed(self, _: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        self._log.warning(
            "an error in the feeds: %s", context["message"], error=context.get("exception")
        )

    def _consumers(self) -> list[Consumer]:
        return [consumer for outlet in self._outlets for consumer in outlet.consumers]

    async def _run(self) -> None:
        async with asyncio.TaskGroup() as tasks:  # An error in any task then ends the thread.
            acceptor = Acceptor(most_connections())
            for name, listener in self._listeners:
                self._serve(acceptor, name, listener)
            clients = [tasks.create_task(client.run()) for client in self._clients()]
            self._update_map(None)
            self._deliver_own()
            await self._closing.wait()
            acceptor.close()
            for client in clients:
                client.cancel()
        self._deliver_own()
        if self._remote:
            self._remote.close()
        await self._drain()
        for consumer in self._consumers():
            consumer.finish()
        self._last_report = self.report()
        for consumer in self._consumers():
            consumer.close("the node stopped")
        if self._map:
            self._map.close()

    async def _drain(self) -> None:
        """Wait until every backlog is delivered, or the deadline has passed."""
        while True:
            await asyncio.sleep(DRAIN_S)
            for consumer in self._consumers():
                consumer.check()
            waiting = any(consumer.undelivered_bytes for consumer in self._consumers())
            if not waiting or time.monotonic() > self._deadline:
                return

    def _consumer_settings(self, name: str, server: Destination | None = None) -> ConsumerSettings:
        protocol = self._plan.protocol
        return ConsumerSettings(
            name,
            self._output.buffer_bytes,
            self._budget,
            protocol.formats[name].heartbeat if name in protocol.formats else b"",
            re.compile(b"(?:%b)*+" % protocol.routine, re.DOTALL),
            self._formatter.dialogue(name, server.uuid) if server else None,
            self._formatter.slow_down,
            self._schedule_check,
        )

    def _serve(self, acceptor: Acceptor, name: str, listener: socket.socket) -> None:
        """Accept connections on a port, as the map's input, a receivers' input or a feed."""
        title = f"{name} on port {listener.getsockname()[1]}"
        map_input = self._plan.protocol.map_input
        if map_input and name == map_input.name:
            acceptor.serve(listener, self._new_map_sender, MAX_SENDERS)
        elif self._remote and name in self._plan.protocol.input_names:
            self._remote.inlets.append(inlet := Inlet(title))
            acceptor.serve(listener, partial(self._new_sender, inlet), MAX_SENDERS)
        else:
            self._outlets.append(outlet := Outlet(title, name, is_port=True))
            acceptor.serve(
                listener,
                partial(self._new_consumer, outlet, self._consumer_settings(name)),
                MAX_CONSUMERS,
            )

    def _new_consumer(self, outlet: Outlet, settings: ConsumerSettings, client: str) -> Consumer:
        outlet.consumers.append(consumer := TcpConsumer(f"{outlet.format} to {client}", settings))
        consumer.on_close.append(partial(outlet.remove, consumer))
        return consumer

    def _new_sender(self, inlet: Inlet, client: str) -> Sender:
        assert self._remote
        results = self._map.reader(client) if self._map and self._plan.protocol.map_input else None
        return Sender(client, inlet, self._remote, results)

    def _new_map_sender(self, client: str) -> MapSender:
        assert self._map
        return MapSender(self._map.reader(client), self._map_input_log)

    def _clients(self) -> Iterator[Client]:
        """Yield a client for each address to which the stream sends, or from which it fetches.

        Messages that come while a consumer has no connection would be stale by the next one, so
        they are counted as lost. `ResendingConsumer` is the one exception.
        """
        for destination in map(Destination.of, self._output.connect):
            settings = self._consumer_settings(destination.format, destination)
            # A heartbeat finds a close at once, and a dialogue cannot move to another connection.
            tcp = TcpConsumer if settings.heartbeat or settings.dialogue else ResendingConsumer
            consumer = (UdpConsumer if destination.udp else tcp)(destination.name, settings)
            self._outlets.append(
                Outlet(destination.name, destination.format, [consumer], datagrams=destination.udp)
            )
            yield Client(destination, consumer, self._resolver)
        for destination in fetched_receivers(self._plan):
            assert self._remote
            self._remote.inlets.append(inlet := Inlet(destination.name))
            yield Client(
                destination,
                self._new_sender(inlet, f"{destination.host}:{destination.port}"),
                self._resolver,
            )

    def _schedule_check(self) -> None:
        """Set the timer for the next `_check`, or leave it off if nothing needs checking."""
        soonest_s = time.monotonic() + CHECK_S
        if self._timer and self._timer.when() <= soonest_s:
            return
        due_s = min((consumer.check_at_s for consumer in self._consumers()), default=math.inf)
        if self._timer:
            self._timer.cancel()
        due_s = soonest_s if self._map else max(due_s, soonest_s)
        self._timer = self._loop.call_at(due_s, self._check) if due_s < math.inf else None

    def _check(self) -> None:
        self._timer = None
        for consumer in self._consumers():
            consumer.check()
            consumer.heartbeat()
        self._update_map(None)
        self._schedule_check()

    def _deliver_own(self) -> None:
        """Send the items that the decoder's thread has put to the consumers and the map."""
        self._woken = False
        taken = [self._items.popleft() for _ in range(len(self._items))]
        self._taken += sum(item.places for item in taken)
        refused, self._refused_counted = (now := self._refused) - self._refused_counted, now
        arrays = [item for item, _, late in taken if not (late or isinstance(item, list))]
        notes = [note for item, _, _ in taken if isinstance(item, list) for note in item]
        messages = None
        try:
            messages = joined(arrays) if arrays else None
            if self._remote and messages is not None:
                self._remote.merger.note(messages, time.monotonic_ns())
        except Exception as error:
            self._log.warning("cannot gather messages for the feeds", error=error)
            refused, messages = refused + sum(map(len, arrays)), None
        if refused:
            self._map_lost += refused if self._map else 0
            for consumer in self._consumers():
                consumer.lost += refused
        self._send(messages, notes)
        if messages is not None:
            self._update_map(messages)
        for item, _, late in taken:
            if late and not isinstance(item, list):
                self._send(item, [], late=True)

    def _deliver_remote(self, shown: Array, forwarded: Array) -> None:
        if len(forwarded):
            self._send(forwarded, [], remote=True)
        self._update_map(shown, remote=True)

    def _update_map(self, messages: Array | None, remote: bool = False) -> None:
        try:
            if self._map:
                self._map.update(messages, remote)
        except Exception as error:
            self._log.warning("cannot update the map", error=error)
            self._map_lost += 0 if messages is None else len(messages)

    def _send(
        self,
        messages: Array | None,
        notes: Sequence[Gap | Observation],
        remote: bool = False,
        late: bool = False,
    ) -> None:
        """Send messages and notes to every consumer, formatting them once for each format."""
        formatted: dict[tuple[str, bool], tuple[list[Chunk], int]] = {}
        for outlet in (outlet for outlet in self._outlets if outlet.consumers):
            if (kind := (outlet.format, outlet.datagrams)) not in formatted:
                formatted[kind] = self._format(outlet, messages, notes, remote, late)
            chunks, lost = formatted[kind]
            for consumer in list(outlet.consumers):  # A failed write removes its consumer.
                consumer.lost += lost
                for chunk in chunks:
                    consumer.send(chunk)
        if self._budget.exceeded:
            for consumer in self._consumers():
                consumer.check()  # This frees the data that the consumer has acknowledged.
            enforce_budget(self._budget, self._consumers(), time.monotonic())
        self._schedule_check()

    def _format(
        self,
        outlet: Outlet,
        messages: Array | None,
        notes: Sequence[Gap | Observation],
        remote: bool,
        late: bool,
    ) -> tuple[list[Chunk], int]:
        """Return an outlet's chunks, and the number of messages that could not be formatted."""
        chunks, lost, formatter = [], 0, self._late_formatter if late else self._formatter
        try:
            if messages is not None:
                chunks = formatter.chunks(outlet.format, messages, outlet.datagrams, remote)
        except Exception as error:
            self._log.warning("cannot format messages for %s", outlet.name, error=error)
            lost = 0 if messages is None else len(messages)
        try:
            if outlet.format == "jsonl":
                chunks += [Chunk(self._formatter.notes([note]), 0) for note in notes]
        except Exception as error:
            self._log.warning("cannot format notes for %s", outlet.name, error=error)
        return chunks, lost
