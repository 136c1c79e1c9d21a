"""What waits for consumers. They share each chunk, so it takes its memory once."""

from collections import deque
from dataclasses import dataclass

from coherer_node.outputs.boundaries import whole_messages

CHUNK_BYTES = 120  # that Python takes for a chunk, besides its data
PLACE_BYTES = 9  # and for its place in one backlog


@dataclass(slots=True)
class Chunk:
    """Whole messages, formatted."""

    data: bytes
    messages: int
    holders: int = 0


@dataclass
class Budget:
    """The memory of all backlogs together."""

    max_bytes: int
    used_bytes: int = 0

    @property
    def exceeded(self) -> bool:
        return self.used_bytes > self.max_bytes

    def hold(self, chunk: Chunk) -> None:
        self.used_bytes += PLACE_BYTES + (0 if chunk.holders else CHUNK_BYTES + len(chunk.data))
        chunk.holders += 1

    def release(self, chunk: Chunk) -> None:
        chunk.holders -= 1
        self.used_bytes -= PLACE_BYTES + (0 if chunk.holders else CHUNK_BYTES + len(chunk.data))


class Backlog:
    """One consumer's chunks, each kept until the consumer is known to have all of it.

          _sent                    _chunks
    [  chunk  ][ chunk ]   [    chunk    ][ chunk ]
      taken |    in the system's buffer |  unsent
    """

    def __init__(self, budget: Budget, format_name: str = "") -> None:
        self._budget, self._format = budget, format_name
        self._sent: deque[Chunk] = deque()
        self._chunks: deque[Chunk] = deque()
        self._sent_bytes = 0  # of the first of `_chunks`
        self._taken_bytes = 0  # of the first of all
        self.unsent_bytes = self.unconfirmed_bytes = 0

    def add(self, chunk: Chunk) -> None:
        self._chunks.append(chunk)
        self._budget.hold(chunk)
        self.unsent_bytes += len(chunk.data)

    def peek(self, most_bytes: int) -> bytes:
        return self._chunks[0].data[self._sent_bytes : self._sent_bytes + most_bytes]

    def advance(self, sent_bytes: int) -> None:
        self._sent_bytes += sent_bytes
        self.unsent_bytes -= sent_bytes
        self.unconfirmed_bytes += sent_bytes
        if self._sent_bytes == len(self._chunks[0].data):
            self._sent_bytes = 0
            self._sent.append(self._chunks.popleft())

    def drop_first(self) -> int:
        """For datagrams, which go whole and are not confirmed. Returns how many messages."""
        return self._release_unsent(self._chunks.popleft())

    def _release_unsent(self, chunk: Chunk) -> int:
        self._budget.release(chunk)
        self.unsent_bytes -= len(chunk.data)
        return chunk.messages

    def confirm(self, queued_bytes: int) -> None:
        """The consumer has all that was sent, but for what the system's buffer still holds."""
        taken_bytes = max(self.unconfirmed_bytes - queued_bytes, 0)
        self.unconfirmed_bytes -= taken_bytes
        self._taken_bytes += taken_bytes
        while self._sent and self._taken_bytes >= len(self._sent[0].data):
            self._taken_bytes -= len(self._sent[0].data)
            self._budget.release(self._sent.popleft())

    def shed(self) -> int:
        """Drop the newest chunks while the budget is exceeded. Returns how many messages.

        The first stays, so that a stream never holds half a message.
        """
        lost = 0
        while self._budget.exceeded and len(self._chunks) > 1:
            lost += self._release_unsent(self._chunks.pop())
        return lost

    def take_back(self) -> list[Chunk]:
        """Remove and return all the chunks, so that they can be sent on another connection.

        If the consumer has part of the first chunk, nothing is removed, since it would get some
        messages twice.
        """
        if self._taken_bytes:
            return []
        chunks = [*self._sent, *self._chunks]
        self.clear()
        return chunks

    def clear(self) -> int:
        """Returns how many messages the consumer is not known to have wholly."""
        chunks = [*self._sent, *self._chunks]
        lost = sum(chunk.messages for chunk in chunks)
        if self._taken_bytes:
            first = chunks[0]
            lost -= whole_messages(self._format, first.data, first.messages, self._taken_bytes)
        for chunk in chunks:
            self._budget.release(chunk)
        self._sent.clear()
        self._chunks.clear()
        self._sent_bytes = self._taken_bytes = self.unsent_bytes = self.unconfirmed_bytes = 0
        return lost
