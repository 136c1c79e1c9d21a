"""Standard output, which a slow reader cannot make the node wait for."""

import logging
import os
import select
import stat
import sys
import threading
from collections import deque
from collections.abc import Iterator

from coherer_core.kernels import Array
from coherer_core.records.gaps import Gap
from coherer_node.config.plan import Plan
from coherer_node.outputs.backlog import Backlog, Budget, Chunk
from coherer_node.outputs.boundaries import carried
from coherer_node.outputs.formats import ARRIVALS, Formatter, room_for
from coherer_node.outputs.sockets import unread_bytes
from coherer_node.system.logs import RateLimitedLog

log = logging.getLogger(__name__)

BUFFER_MESSAGES = 200_000  # about 11 MB, or two minutes of a busy sky
UNCONFIRMED_BYTES = 128 << 10  # that are kept before a pipe is asked how much it still holds


def _write_in_parts(descriptor: int, data: bytes) -> Iterator[int]:
    """Write whole lines, few enough at once that a pipe takes all or none, even in a crash."""
    at, is_text = 0, data.endswith(b"\n")
    while at < len(data):
        end = at + select.PIPE_BUF
        if is_text:
            end = data.rfind(b"\n", at, end) + 1 or data.index(b"\n", at) + 1
        try:
            written = os.write(descriptor, data[at:end])
        except BlockingIOError:
            select.select([], [descriptor], [])
        else:
            at += written
            yield written


def write_all(descriptor: int, data: bytes) -> None:
    for _ in _write_in_parts(descriptor, data):
        pass


def _messages(item: Array | list[Gap]) -> int:
    return 0 if isinstance(item, list) else len(item)


class BufferedOutput:
    """Formats and writes on its own thread. What its buffer cannot hold is counted, and lost."""

    def __init__(self, plan: Plan, descriptor: int) -> None:
        self.closed = False  # by its reader
        self._name = ARRIVALS if plan.load else plan.settings.output.format
        self._descriptor = descriptor
        # Late messages get a tracker of their own, so that they cannot drag live tracks back.
        self._formatters = Formatter(plan), Formatter(plan, late=True)
        self._items: deque[tuple[Array | list[Gap], bool]] = deque()
        self._changed = threading.Condition()
        self._buffered = self._lost = 0
        self._backlog = Backlog(Budget(sys.maxsize), self._name)  # what is formatted
        self._writing = False  # whether the backlog now accounts for the first item
        self._given_up = False
        mode = os.fstat(descriptor).st_mode
        self._can_leave = self._name != "none" and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))
        # A pipe does not say whose bytes it holds, and several streams share one.
        self._own_pipe = stat.S_ISFIFO(mode) and not plan.stream
        self._warned, self._log = False, RateLimitedLog(log)
        threading.Thread(target=self._write, name="output", daemon=True).start()

    @property
    def idle(self) -> bool:
        return not self._items

    def put(self, item: Array | list[Gap], late: bool = False) -> None:
        wanted = self._name == "jsonl" if isinstance(item, list) else self._name != "none"
        if len(item) == 0 or not wanted:
            return
        with self._changed:
            if self._buffered + room_for(item) > BUFFER_MESSAGES:
                self._lose(_messages(item), "its reader is too slow")
                return
            self._items.append((item, late))
            self._buffered += room_for(item)
            self._changed.notify()

    def wait(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.idle, seconds)

    def take_lost(self, giving_up: bool = False) -> int:
        """The messages lost since the last call, and with `giving_up` those still buffered.

        It also looks for a reader that has left while there was nothing to write.
        """
        with self._changed:
            if self.idle or giving_up:
                self._check_reader()
            if giving_up and not self._given_up:
                self._given_up = True
                self._backlog.confirm(0)  # a pipe keeps what it holds for its reader
                waiting = sum(_messages(item) for item, _ in list(self._items)[self._writing :])
                cause = "its reader did not take the last of them"
                self._lose(waiting + self._backlog.clear(), cause)
            lost, self._lost = self._lost, 0
        return lost

    def _lose(self, messages: int, cause: str) -> None:
        self._lost += messages
        if messages and not (self._warned or self.closed):
            self._warned = True
            log.warning("messages are missing from standard output: %s", cause)

    def _confirm(self) -> None:
        self._backlog.confirm(unread_bytes(self._descriptor) if self._own_pipe else 0)

    def _fail(self, cause: str) -> None:
        self._confirm()
        self._lose(self._backlog.clear(), cause)

    def _check_reader(self) -> None:
        if self._can_leave and not self.closed:
            poller = select.poll()
            poller.register(self._descriptor, 0)  # errors and hang-ups are always reported
            if any(events & (select.POLLERR | select.POLLHUP) for _, events in poller.poll(0)):
                self.closed = True
                self._fail("its reader left")

    def _write(self) -> None:
        while self._items or not self._given_up:
            with self._changed:
                self._changed.wait_for(lambda: self._items)
                item, late = self._items[0]
            self._write_item(item, self._formatters[late])
            with self._changed:
                self._items.popleft()
                self._buffered -= room_for(item)
                self._writing = False
                if self._backlog.unconfirmed_bytes > UNCONFIRMED_BYTES:
                    self._confirm()
                self._changed.notify()

    def _write_item(self, item: Array | list[Gap], formatter: Formatter) -> None:
        try:
            data = (
                formatter.gaps(item)
                if isinstance(item, list)
                else formatter.messages(self._name, item)
            )
        except Exception as error:
            self._log.warning("cannot format messages for standard output", error=error)
            with self._changed:
                self._writing = True
                self._lose(_messages(item), "some could not be formatted")
            return
        with self._changed:
            self._writing = True
            if self._given_up or not data:
                return
            self._backlog.add(Chunk(data, carried(self._name, data, _messages(item))))
        try:
            for written in _write_in_parts(self._descriptor, data):
                with self._changed:
                    if self._given_up:
                        return
                    self._backlog.advance(written)
        except OSError as error:
            with self._changed:
                self.closed |= isinstance(error, ConnectionError)
                self._fail(str(error.strerror))
