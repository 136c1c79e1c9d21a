"""A receiver's audio with no header: one channel of 16-bit samples, which becomes cs16."""

import io
from typing import Any

SAMPLE_BYTES = 2


class Widener:
    """Each sample becomes I, with Q zero. Half a sample waits for its other half."""

    def __init__(self) -> None:
        self._rest = b""

    def widen(self, data: bytes) -> bytearray:
        data = self._rest + data
        whole = len(data) - len(data) % SAMPLE_BYTES
        self._rest, pairs = data[whole:], bytearray(2 * whole)
        pairs[0::4], pairs[1::4] = data[0:whole:2], data[1:whole:2]
        return pairs


class MonoPipe(io.RawIOBase):
    def __init__(self, file: io.RawIOBase) -> None:
        self._file, self._widener, self._ready = file, Widener(), bytearray()

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._file.fileno()

    def readinto(self, buffer: Any, /) -> int:
        while not self._ready and (data := self._file.read(max(len(buffer) // 2, 1))):
            self._ready = self._widener.widen(data)
        count = min(len(buffer), len(self._ready))
        buffer[:count], self._ready = self._ready[:count], self._ready[count:]
        return count

    def close(self) -> None:
        self._file.close()
        super().close()
