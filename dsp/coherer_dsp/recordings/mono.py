"""Convert a receiver's raw audio, which is one channel of 16-bit samples, to cs16."""

import io
from typing import Any

SAMPLE_BYTES = 2


class MonoToIq:
    """Makes each audio sample I, with a Q of zero. An odd byte is kept for the next call."""

    def __init__(self) -> None:
        self._rest = b""

    def convert(self, data: bytes) -> bytearray:
        data = self._rest + data
        whole = len(data) - len(data) % SAMPLE_BYTES
        self._rest, pairs = data[whole:], bytearray(2 * whole)
        pairs[0::4], pairs[1::4] = data[0:whole:2], data[1:whole:2]
        return pairs


class MonoPipe(io.RawIOBase):
    """Reads a pipe of raw audio as cs16."""

    def __init__(self, file: io.RawIOBase) -> None:
        self._file, self._mono_to_iq, self._ready = file, MonoToIq(), bytearray()

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._file.fileno()

    def readinto(self, buffer: Any, /) -> int:
        while not self._ready and (data := self._file.read(max(len(buffer) // 2, 1))):
            self._ready = self._mono_to_iq.convert(data)
        count = min(len(buffer), len(self._ready))
        buffer[:count], self._ready = self._ready[:count], self._ready[count:]
        return count

    def close(self) -> None:
        self._file.close()
        super().close()
