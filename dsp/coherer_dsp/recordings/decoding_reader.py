"""The base class of the readers that decode a file, a chunk at a time."""

import io
from typing import Any

from coherer_dsp.recordings.file_view import FileView


class DecodingReader(FileView):
    """Gives `size` bytes from chunks that lie on a fixed grid, so no seek or read changes them."""

    def __init__(self, file: io.RawIOBase, size: int, chunk_bytes: int) -> None:
        super().__init__(file)
        self._size, self._chunk_bytes, self._at = size, chunk_bytes, 0
        self._number, self._chunk = -1, b""  # the chunk that was decoded last

    def _rewind(self) -> None:
        """Start to decode from the file's beginning."""
        raise NotImplementedError

    def _decode_next(self) -> bytes:
        """Return the next chunk, which is short or empty only at the file's end."""
        raise NotImplementedError

    def _decode(self, number: int) -> bytes:
        """Return any chunk, by decoding all the chunks before it."""
        reached, chunk = self._number, b""
        if not 0 <= reached < number:
            self._rewind()
            reached = -1
        for _ in range(number - reached):
            chunk = self._decode_next()
        return chunk

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def readinto(self, buffer: Any, /) -> int:
        if self._at >= self._size:
            return 0
        number, inside = divmod(self._at, self._chunk_bytes)
        if number != self._number:
            self._chunk, self._number = self._decode(number), number
        data = memoryview(self._chunk)[inside : inside + min(len(buffer), self._size - self._at)]
        memoryview(buffer)[: len(data)] = data
        self._at += len(data)
        return len(data)
