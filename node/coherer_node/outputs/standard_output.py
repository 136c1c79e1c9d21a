"""Write messages to standard output, without ever making the node wait for a slow reader."""

import io
import logging
import os
import select
import stat
import sys
import threading
from collections import deque
from collections.abc import Iterator
from typing import Any

from coherer_core.kernels import Array
from coherer_node.config.plan import Plan
from coherer_node.outputs.backlog import Backlog, Budget, Chunk
from coherer_node.outputs.boundaries import count_messages
from coherer_node.outputs.formats import ARRIVALS, Formatter, Notes, buffer_places
from coherer_node.outputs.sockets import unread_bytes
from coherer_node.system.logs import RateLimitedLog

log = logging.getLogger(__name__)

BUFFER_MESSAGES = 200_000  # about 11 MB, or two minutes of a busy sky
UNCONFIRMED_BYTES = 128 << 10  # Above this, the pipe is asked how much of the backlog was read.


def _write_in_parts(descriptor: int, data: bytes) -> Iterator[int]:
    """Write the data in parts, and yield the number of bytes in each.

    Text is cut only between lines, into parts that a pipe takes atomically. A crash thus leaves no
    partial line.
    """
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


class WaitingOutput(io.RawIOBase):
    """Standard output as a binary file, for a writer that may wait for the reader."""

    def __init__(self) -> None:
        self._descriptor = sys.stdout.fileno()
        self._is_file = stat.S_ISREG(os.fstat(self._descriptor).st_mode)

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        written = os.write(self._descriptor, data) if self._is_file else 0
        return written + sum(_write_in_parts(self._descriptor, bytes(data[written:])))


def _message_count(item: Array | Notes) -> int:
    return 0 if isinstance(item, list) else len(item)


class BufferedOutput:
    """Formats and writes messages on its own thread. Overflow is counted as lost."""

    def __init__(self, plan: Plan, descriptor: int) -> None:
        self.closed = False  # whether the reader has closed its end
        self._name = ARRIVALS if plan.load else plan.settings.output.format
        self._descriptor = descriptor
        # Late messages get a tracker of their own, so that they cannot drag live tracks back.
        self._formatters = Formatter(plan), Formatter(plan, late=True)
        self._items: deque[tuple[Array | Notes, bool]] = deque()
        self._changed = threading.Condition()
        self._buffered = self._lost = 0
        self._backlog = Backlog(Budget(sys.maxsize), self._name)  # the formatted data
        self._writing = False  # whether the first item is already in the backlog or counted as lost
        self._given_up = False
        mode = os.fstat(descriptor).st_mode
        self._reader_can_leave = self._name != "none" and (
            stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
        )
        # If several streams share a pipe, its unread bytes cannot be assigned to one of them.
        self._own_pipe = stat.S_ISFIFO(mode) and not plan.stream
        self._warned, self._log = False, RateLimitedLog(log)
        threading.Thread(target=self._write, name="output", daemon=True).start()

    @property
    def idle(self) -> bool:
        return not self._items

    def put(self, item: Array | Notes, late: bool = False) -> None:
        wanted = self._name == "jsonl" if isinstance(item, list) else self._name != "none"
        if len(item) == 0 or not wanted:
            return
        with self._changed:
            if self._buffered + buffer_places(item) > BUFFER_MESSAGES:
                self._lose(_message_count(item), "the reader is too slow")
                return
            self._items.append((item, late))
            self._buffered += buffer_places(item)
            self._changed.notify()

    def wait(self, seconds: float) -> None:
        """Wait for up to `seconds` until the buffer is empty."""
        with self._changed:
            self._changed.wait_for(lambda: self.idle, seconds)

    def take_lost(self, giving_up: bool = False) -> int:
        """Return the number of messages lost since the last call.

        With `giving_up`, writing stops and the messages that are still buffered count as lost. This
        method also detects a reader that left while there was nothing to write.
        """
        with self._changed:
            if self.idle or giving_up:
                self._check_reader()
            if giving_up and not self._given_up:
                self._given_up = True
                self._backlog.confirm(0)  # The reader can still read the data in the pipe.
                waiting = sum(
                    _message_count(item) for item, _ in list(self._items)[self._writing :]
                )
                cause = "the reader had not taken them when the node stopped"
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
        """Detect a pipe or socket whose reader has left, and count its unread messages as lost."""
        if self._reader_can_leave and not self.closed:
            poller = select.poll()
            poller.register(self._descriptor, 0)  # Errors and hang-ups are always reported.
            if any(events & (select.POLLERR | select.POLLHUP) for _, events in poller.poll(0)):
                self.closed = True
                self._fail("the reader closed it")

    def _write(self) -> None:
        while self._items or not self._given_up:
            with self._changed:
                self._changed.wait_for(lambda: self._items)
                item, late = self._items[0]
            self._write_item(item, self._formatters[late])
            with self._changed:
                self._items.popleft()
                self._buffered -= buffer_places(item)
                self._writing = False
                if self._backlog.unconfirmed_bytes > UNCONFIRMED_BYTES:
                    self._confirm()
                self._changed.notify()

    def _write_item(self, item: Array | Notes, formatter: Formatter) -> None:
        try:
            data = (
                formatter.notes(item)
                if isinstance(item, list)
                else formatter.messages(self._name, item)
            )
        except Exception as error:
            self._log.warning("cannot format messages for standard output", error=error)
            with self._changed:
                self._writing = True
                self._lose(_message_count(item), "some could not be formatted")
            return
        with self._changed:
            self._writing = True
            if self._given_up or not data:
                return
            self._backlog.add(Chunk(data, count_messages(self._name, data, _message_count(item))))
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
