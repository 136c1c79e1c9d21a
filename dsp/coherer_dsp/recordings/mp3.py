"""Let libsndfile read the whole of an MP3, with each sample at its time.

libsndfile skips damaged frames or stops at them, and a frame has no time stamp. So it is given
silent frames in their place. Their number comes from the count of frames in the file's first frame,
or else from the size of the damage.

If the file has no such count, libsndfile estimates its length from its size and the first frame's
bit rate, and reads no further. The estimate is too low if the bit rate then falls.
"""

import bisect
import functools
import io
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from coherer_dsp.recordings.file_view import Slice

BIT_RATE_RANGE = 20  # the highest bit rate is at most this many times the lowest
ID3V1_BYTES, ID3V2_HEADER_BYTES, HEADER_BYTES = 128, 10, 4
TAG_REACH_BYTES = 64  # a tag that states the length begins this near to the first frame's start
COUNT_TAG = re.compile(rb"(?:Xing|Info)...(.)(....)", re.DOTALL)  # its flags, and its count
TEXT_TAGS = b"ID3", b"TAG", b"APET"  # These may lie between the frames of files that were joined.
MPEG_1, LAYER_II, LAYER_III, NO_CRC = 3, 2, 1, 1  # as a header's second byte codes them
RATES_HZ = {MPEG_1: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}
MPEG_1_KBPS = {
    LAYER_II: (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    LAYER_III: (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
}
MPEG_2_KBPS = 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160
CHAIN_FRAMES = 3  # Damage ends where this many headers follow each other. Noise imitates fewer.
SEARCH_BYTES = 4096  # are read at a time in the search for that place
MAX_DAMAGES = 10_000  # No more are mended, which bounds the memory.
# A stated count is believed if it is at most this times the frames that are there. A higher limit
# lets a wrong count add more silence.
MAX_COUNT_RATIO = 4


@functools.lru_cache(1024)
def _parsed(header: bytes) -> tuple[tuple[int, ...], int]:
    """Return the fields of a header that stay the same in a file, and its frame's size or 0."""
    if len(header) < HEADER_BYTES or header[0] != 0xFF or header[1] < 0xE0:
        return (), 0
    version, layer = header[1] >> 3 & 3, header[1] >> 1 & 3
    bit_rate, rate, padding = (header[2] >> 4) - 1, header[2] >> 2 & 3, header[2] >> 1 & 1
    if not (version in RATES_HZ and layer in MPEG_1_KBPS and 0 <= bit_rate < 14 and rate < 3):
        return (), 0
    kbps = (MPEG_1_KBPS[layer] if version == MPEG_1 else MPEG_2_KBPS)[bit_rate]
    samples = 576 if version != MPEG_1 and layer == LAYER_III else 1152
    size = samples // 8 * 1000 * kbps // RATES_HZ[version][rate] + padding
    return (version, layer, rate, header[3] >> 6 == 3), size


def _read(file: io.RawIOBase, at: int, count: int) -> bytes:
    file.seek(at)
    return file.read(count) or b""


def _first_frame(file: io.RawIOBase) -> int:
    header = _read(file, 0, ID3V2_HEADER_BYTES)
    size = sum(byte << 7 * n for n, byte in enumerate(reversed(header[6:])))  # seven bits a byte
    return ID3V2_HEADER_BYTES + size if header.startswith(b"ID3") else 0


def stated_frames(file: io.RawIOBase) -> int | None:
    """Return the count in an MP3's first frame, of the frames after it, or None if it has none."""
    tag = COUNT_TAG.search(_read(file, _first_frame(file), TAG_REACH_BYTES))
    file.seek(0)
    return int.from_bytes(tag[2], "big") if tag and tag[1][0] & 1 else None


class _Damage(NamedTuple):
    """The bytes from the start of the frame that no header follows, up to the next intact frame."""

    start: int
    end: int
    header: bytes  # of that frame


class _Survey:
    """Follows the chain of an MP3's headers, and notes where it breaks."""

    def __init__(self, file: io.RawIOBase) -> None:
        self._file, self._end = file, file.seek(0, io.SEEK_END)
        self.damages: list[_Damage] = []
        self.frames = self.nbytes = 0  # of the intact frames
        self.is_cut = True  # whether the last frame is incomplete or damaged
        at: int | None = _first_frame(file)
        self._kind = _parsed(self._header(at or 0))[0]
        while self._kind and at is not None and len(self.damages) < MAX_DAMAGES:
            for start, end in self._chain(at):
                self.frames, self.nbytes = self.frames + 1, self.nbytes + end - start
            is_whole = end == self._end or self._header(end).startswith(TEXT_TAGS)
            at = self._next_chain(end if is_whole else start + 1)
            self.is_cut = not is_whole
            if at is not None and not is_whole:
                self.frames, self.nbytes = self.frames - 1, self.nbytes - (end - start)
                self.damages.append(_Damage(start, at, self._header(start)))

    def _header(self, at: int) -> bytes:
        return _read(self._file, at, HEADER_BYTES)

    def _chain(self, at: int) -> Iterator[tuple[int, int]]:
        """Yield the start and the end of each frame from `at`, for as long as headers follow."""
        while (parsed := _parsed(self._header(at)))[0] == self._kind:
            yield at, (at := at + parsed[1])

    def _next_chain(self, first: int) -> int | None:
        for offset in range(first, self._end, SEARCH_BYTES):
            data = _read(self._file, offset, SEARCH_BYTES + 1)
            for sync in re.finditer(rb"\xff(?=[\xe2-\xfd])", data):
                chain = list(itertools.islice(self._chain(offset + sync.start()), CHAIN_FRAMES))
                if len(chain) == CHAIN_FRAMES:
                    return chain[0][0]
        return None

    def lost_frames(self, stated: int | None) -> list[int]:
        """Return the number of frames that each damage has replaced."""
        sizes = [damage.end - damage.start for damage in self.damages]
        # The frame that holds the count is not counted itself.
        if stated and not self.is_cut and self.frames <= stated < MAX_COUNT_RATIO * self.frames:
            missing, total = stated + 1 - self.frames, sum(sizes)
            ends = [round(missing * end / total) for end in itertools.accumulate(sizes)]
            return [end - start for start, end in itertools.pairwise([0, *ends])]
        return [round(size * self.frames / max(self.nbytes, 1)) for size in sizes]


class _Piece(NamedTuple):
    """A part of a mended file. It repeats a silent frame, or else has the file's own bytes."""

    at: int  # in the mended file
    source: int = 0  # in the file itself
    silence: bytes = b""


class Mended(Slice):
    """Reads an MP3 with silent frames in place of its damage.

    A file that does not state its length is given a size for which no estimate is too low.
    """

    def __init__(self, file: io.RawIOBase) -> None:
        stated, survey = stated_frames(file), _Survey(file)
        self._pieces, gained = [_Piece(0)], 0
        for damage, lost in zip(survey.damages, survey.lost_frames(stated), strict=True):
            header = bytes([0xFF, damage.header[1] | NO_CRC]) + damage.header[2:]
            silence = header.ljust(_parsed(header)[1], b"\0")
            self._pieces.append(_Piece(damage.start + gained, silence=silence))
            gained += lost * len(silence) - (damage.end - damage.start)
            self._pieces.append(_Piece(damage.end + gained, damage.end))
        self.is_damaged, self._is_overstated = bool(survey.damages), stated is None
        size = file.seek(0, io.SEEK_END) + gained
        super().__init__(file, 0, size * (BIT_RATE_RANGE if self._is_overstated else 1))

    def _read_piece(self, count: int) -> bytes:
        """Return up to `count` bytes from the present place, all of them from one piece."""
        number = bisect.bisect(self._pieces, self._at, key=lambda piece: piece.at)
        (at, source, silence), *later = self._pieces[number - 1 : number + 1]
        count = min(count, (later[0].at if later else self._size) - self._at)
        if silence:
            return silence[(self._at - at) % len(silence) :][:count]
        return _read(self._file, source + self._at - at, count)

    def readinto(self, buffer: Any, /) -> int:
        view, got = memoryview(buffer), 0
        if self._is_overstated and self._at == self._size - ID3V1_BYTES:
            view[:] = bytes(len(view))  # The decoder must be able to look for a tag here.
            return len(view)
        while 0 <= self._at < self._size and (data := self._read_piece(len(view) - got)):
            view[got : got + len(data)] = data
            got, self._at = got + len(data), self._at + len(data)
        return got
