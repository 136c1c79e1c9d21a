"""Readers that present a file, or a range of its bytes, as plain samples."""

import io
from typing import Any


class FileView(io.RawIOBase):
    """A seekable reader that owns `file`, and closes it."""

    def __init__(self, file: io.RawIOBase) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._file.close()
        super().close()


class Slice(FileView):
    """Reads a range of another reader's bytes."""

    def __init__(self, file: io.RawIOBase, offset: int, size: int) -> None:
        self._offset, self._size, self._at = offset, size, 0
        super().__init__(file)

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def readinto(self, buffer: Any, /) -> int:
        if not 0 <= self._at < self._size:
            return 0
        self._file.seek(self._offset + self._at)
        got = self._file.readinto(memoryview(buffer)[: self._size - self._at]) or 0
        self._at += got
        return got
