"""Let libsndfile read the whole of an MP3 that does not state its length.

libsndfile estimates that length from the file's size and the first frame's bit rate, and reads no
further. The estimate is too low if the bit rate then falls.
"""

import io
from typing import Any

from coherer_dsp.recordings.file_view import Slice

BIT_RATE_RANGE = 20  # the highest bit rate is at most this many times the lowest
ID3V1_BYTES, ID3V2_HEADER_BYTES = 128, 10
TAG_REACH_BYTES = 64  # a tag that states the length begins this near to the first frame's start


def states_length(file: io.RawIOBase) -> bool:
    """Return whether an MP3's first frame has a tag that counts the frames."""
    file.seek(0)
    header, first_frame = file.read(ID3V2_HEADER_BYTES) or b"", 0
    if header.startswith(b"ID3"):  # its size has seven bits in each byte
        size = sum(byte << 7 * n for n, byte in enumerate(reversed(header[6:])))
        first_frame = ID3V2_HEADER_BYTES + size
    file.seek(first_frame)
    frame = file.read(TAG_REACH_BYTES) or b""
    file.seek(0)
    return b"Xing" in frame or b"Info" in frame


class Overstated(Slice):
    """Reads an MP3, and gives it a size for which no estimate of the length is too low."""

    def __init__(self, file: io.RawIOBase) -> None:
        super().__init__(file, 0, BIT_RATE_RANGE * file.seek(0, io.SEEK_END))

    def readinto(self, buffer: Any, /) -> int:
        if self._at == self._size - ID3V1_BYTES:  # the decoder must be able to look for a tag here
            buffer[:] = bytes(len(buffer))
            return len(buffer)
        return super().readinto(buffer)
