"""Read samples that are compressed with Zstandard."""

import io
import logging

import zstandard

from coherer_dsp.recordings.decoding_reader import DecodingReader

log = logging.getLogger(__name__)

CHUNK_BYTES = 1 << 17
READ_BYTES = 2048  # compressed bytes can grow 32,768 times, so reading more would need more memory


class ZstdReader(DecodingReader):
    """Reads a stream up to its end, or up to any damage. The last frame need not be finished."""

    def __init__(self, file: io.RawIOBase, size: int) -> None:
        super().__init__(file, size, CHUNK_BYTES)
        self._rewind()

    def _rewind(self) -> None:
        self._file.seek(0)
        self._stream = zstandard.ZstdDecompressor().decompressobj(read_across_frames=True)
        self._ready, self._damage = bytearray(), ""

    def _decode_next(self) -> bytes:
        try:
            while len(self._ready) < CHUNK_BYTES and not self._damage:
                if not (data := self._file.read(READ_BYTES)):
                    break
                self._ready += self._stream.decompress(data)
        except zstandard.ZstdError as error:
            self._damage = str(error)
        chunk = bytes(self._ready[:CHUNK_BYTES])
        del self._ready[:CHUNK_BYTES]
        return chunk

    def count_bytes(self) -> int:
        """Decompress the stream, and return its length."""
        count = sum(map(len, iter(self._decode_next, b"")))
        if self._damage:
            log.warning("the rest of the recording is damaged, and is left out: %s", self._damage)
        return count
