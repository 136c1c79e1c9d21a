"""Present one channel of a receiver's audio as I, with a Q of zero."""

import io
from typing import Any

from coherer_core.frames.signal import SampleFormat
from coherer_dsp.recordings.file_view import FileView

SAMPLE_BYTES = 2  # of raw audio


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


class OneChannel(FileView):
    """Reads one channel of a stereo file. `channel` is 0 for the left, and 1 for the right."""

    def __init__(self, file: io.RawIOBase, sample_format: SampleFormat, channel: int) -> None:
        self._format, self._channel = sample_format, channel
        super().__init__(file)

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any, /) -> int:
        import numpy as np  # imported here, since a node with a radio plans its run without NumPy

        size = self._format.sample_bytes
        got = self._file.readinto(memoryview(buffer)[: len(buffer) // size * size]) or 0
        pairs = np.frombuffer(buffer, self._format.dtype, got // size * 2).reshape(-1, 2)
        pairs[:, 0] = pairs[:, self._channel]
        pairs[:, 1] = self._format.silent_byte
        return got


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
