"""The data that waits for consumers. Consumers share each chunk, so it is stored only once."""

from collections import deque
from dataclasses import dataclass

from coherer_node.outputs.boundaries import whole_messages

CHUNK_OVERHEAD_BYTES = 120  # Python's memory for a chunk, besides its data
REFERENCE_BYTES = 9  # Python's memory for one backlog's reference to a chunk


@dataclass(slots=True)
class Chunk:
    """The formatted bytes of one or more whole messages."""

    data: bytes
    messages: int
    holders: int = 0  # the number of backlogs that hold the chunk


@dataclass
class Budget:
    """The limit on the memory of all backlogs together, and the memory in use."""

    max_bytes: int
    used_bytes: int = 0

    @property
    def exceeded(self) -> bool:
        return self.used_bytes > self.max_bytes

    def hold(self, chunk: Chunk) -> None:
        self.used_bytes += REFERENCE_BYTES + (
            0 if chunk.holders else CHUNK_OVERHEAD_BYTES + len(chunk.data)
        )
        chunk.holders += 1

    def release(self, chunk: Chunk) -> None:
        chunk.holders -= 1
        self.used_bytes -= REFERENCE_BYTES + (
            0 if chunk.holders else CHUNK_OVERHEAD_BYTES + len(chunk.data)
        )


class Backlog:
    """One consumer's chunks. Each is kept until the consumer is known to have all of its bytes.

             _sent                    _pending
    [     chunk     ][ chunk ]   [    chunk    ][ chunk ]
     confirmed |    in the system's buffer |   unsent
    """

    def __init__(self, budget: Budget, format_name: str = "") -> None:
        self._budget, self._format = budget, format_name
        self._sent: deque[Chunk] = deque()
        self._pending: deque[Chunk] = deque()
        self._sent_bytes = 0  # sent so far, of the first chunk in `_pending`
        self._confirmed_bytes = 0  # confirmed so far, of the oldest chunk
        self.unsent_bytes = self.unconfirmed_bytes = 0

    def add(self, chunk: Chunk) -> None:
        self._pending.append(chunk)
        self._budget.hold(chunk)
        self.unsent_bytes += len(chunk.data)

    def peek(self, max_bytes: int) -> bytes:
        """Return the next unsent bytes, from one chunk, without removing them."""
        return self._pending[0].data[self._sent_bytes : self._sent_bytes + max_bytes]

    def advance(self, sent_bytes: int) -> None:
        """Note that the operating system has taken this many of the bytes that `peek` returned."""
        self._sent_bytes += sent_bytes
        self.unsent_bytes -= sent_bytes
        self.unconfirmed_bytes += sent_bytes
        if self._sent_bytes == len(self._pending[0].data):
            self._sent_bytes = 0
            self._sent.append(self._pending.popleft())

    def drop_first(self) -> int:
        """Remove the first chunk, and return its number of messages.

        This is for datagrams, which are sent whole and are never acknowledged.
        """
        return self._release_unsent(self._pending.popleft())

    def _release_unsent(self, chunk: Chunk) -> int:
        self._budget.release(chunk)
        self.unsent_bytes -= len(chunk.data)
        return chunk.messages

    def confirm(self, queued_bytes: int) -> None:
        """Note that all sent bytes have arrived, except `queued_bytes` in the system's buffer."""
        arrived_bytes = max(self.unconfirmed_bytes - queued_bytes, 0)
        self.unconfirmed_bytes -= arrived_bytes
        self._confirmed_bytes += arrived_bytes
        while self._sent and self._confirmed_bytes >= len(self._sent[0].data):
            self._confirmed_bytes -= len(self._sent[0].data)
            self._budget.release(self._sent.popleft())

    def shed(self) -> int:
        """Drop the newest chunks while the budget is exceeded, and return the messages lost.

        The first chunk may be partly sent, so it stays. A stream thus never holds half a message.
        """
        lost = 0
        while self._budget.exceeded and len(self._pending) > 1:
            lost += self._release_unsent(self._pending.pop())
        return lost

    def take_back(self) -> list[Chunk]:
        """Remove and return all the chunks, so that they can be sent on another connection.

        If the consumer has part of the first chunk, nothing is removed, since it would get some
        messages twice.
        """
        if self._confirmed_bytes:
            return []
        chunks = [*self._sent, *self._pending]
        self.clear()
        return chunks

    def clear(self) -> int:
        """Empty the backlog, and return the number of messages not confirmed in full."""
        chunks = [*self._sent, *self._pending]
        lost = sum(chunk.messages for chunk in chunks)
        if self._confirmed_bytes:
            first = chunks[0]
            lost -= whole_messages(self._format, first.data, first.messages, self._confirmed_bytes)
        for chunk in chunks:
            self._budget.release(chunk)
        self._sent.clear()
        self._pending.clear()
        self._sent_bytes = self._confirmed_bytes = self.unsent_bytes = self.unconfirmed_bytes = 0
        return lost
