"""Find the samples that damage has removed from an Ogg file (RFC 3533).

libsndfile skips a damaged page, so all later samples would come early. But pages are numbered, and
each one's *granule position* says how many samples have been coded by its end.
"""

import io
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from coherer_core.errors import InputError

CAPTURE = b"OggS"
HEADER = struct.Struct("<4sBBqIIIB")
CRC_AT = slice(22, 26)
MAX_PAGE_BYTES = HEADER.size + 255 + 255 * 255
READ_BYTES = 1 << 20
OPUS_RATE_HZ = 48_000  # Opus counts granules at this rate, whatever the rate of its samples.
PRE_SKIP_AT = slice(38, 40)  # In Opus's first page, this counts the granules that give no samples.
MAX_GAPS = 1000  # No more are measured, since each one costs the decoding of a few pages.
MAX_HELD_BYTES = 16 << 20  # for the headers, which may hold a picture, and a few pages
# Granules are believed up to this many frames for each byte of the file. Noise has about 8. A
# higher limit lets a wrong granule add more silence, and a lower one decodes more files twice.
MAX_FRAMES_PER_BYTE = 50
# libsndfile reads outside its buffer if Opus's granules go back by a few times this, or six hours.
MAX_OPUS_STEP_BACK = 1 << 30
_MIRRORED = bytes(int(f"{n:08b}"[::-1], 2) for n in range(256))


class Page(NamedTuple):
    granule: int  # 0 for the codec's headers, and -1 if no packet ends on the page
    serial: int
    number: int
    at: int  # its place in the file
    data: bytes


def _is_intact(page: bytes) -> bool:
    """Check a page's CRC, which is zlib's with the bits mirrored, and with no inversions."""
    blanked = page[: CRC_AT.start] + bytes(4) + page[CRC_AT.stop :]
    crc = zlib.crc32(blanked.translate(_MIRRORED), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return crc.to_bytes(4, "big").translate(_MIRRORED) == page[CRC_AT]


def _pages(file: io.RawIOBase) -> Iterator[Page]:
    """Yield the intact pages, in constant memory."""
    held, at, offset = b"", 0, 0
    while True:
        if len(held) - at < MAX_PAGE_BYTES:
            file.seek(offset)
            more = file.read(READ_BYTES) or b""
            held, at, offset = held[at:] + more, 0, offset + len(more)
        if len(held) - at < HEADER.size:
            return
        capture, _, _, granule, serial, number, _, segments = HEADER.unpack_from(held, at)
        body = at + HEADER.size + segments
        page = held[at : body + sum(held[body - segments : body])]
        if capture == CAPTURE and _is_intact(page):
            yield Page(granule, serial, number, offset - len(held) + at, page)
            at += len(page)
        else:
            found = held.find(CAPTURE, at + 1)
            at = found if found >= 0 else len(held) - len(CAPTURE)


class _Run(NamedTuple):
    """Pages of one stream, of which only the last has a granule position of samples."""

    data: bytes
    granule: int
    is_after_gap: bool


def _runs(file: io.RawIOBase, is_opus: bool) -> Iterator[_Run]:
    """Yield the first stream's runs. The first run includes the codec's headers."""
    held, is_after_gap, last, is_first = bytearray(), False, None, True
    highest = 0
    for page in _pages(file):
        if last and page.serial != last.serial:
            continue
        if is_opus and page.granule != -1:
            highest = max(highest, granule := page.granule % 2**64)
            if highest - granule > MAX_OPUS_STEP_BACK:
                raise InputError("the times in the Opus file go back by hours; convert it to WAV")
        if last and (lost := page.number - last.number - 1):
            # A recording that joined a broadcast skips numbers after its headers, but no bytes.
            skipped_bytes = page.at - last.at - len(last.data)
            is_after_gap |= not is_first or 0 < lost * HEADER.size <= skipped_bytes
        held += page.data
        last = page
        if len(held) > MAX_HELD_BYTES:
            return
        if page.granule > 0:
            yield _Run(bytes(held), page.granule, is_after_gap)
            held, is_after_gap, is_first = bytearray(), False, False


def find_gaps(
    file: io.RawIOBase, subtype: str, measure: Callable[[bytes], tuple[int, int]]
) -> list[range]:
    """Return the ranges of frames that are missing, in order, as the whole file numbered them.

    `measure` decodes an Ogg file's bytes, and returns the frames that it gives and their rate. The
    granules do not show how much of the page after a gap a decoder can use, so that is measured.
    """
    runs, gaps = _runs(file, subtype == "OPUS"), list[range]()
    if not (first := next(runs, None)):
        return gaps
    first_frames, rate_hz = measure(first.data)
    per_granule = rate_hz / OPUS_RATE_HZ if subtype == "OPUS" else 1
    if first.is_after_gap:
        pre_skip = int.from_bytes(first.data[PRE_SKIP_AT], "little") if subtype == "OPUS" else 0
        gaps.append(range(round((first.granule - pre_skip) * per_granule) - first_frames))
    before = first_end = first_frames + (max(gaps[0].stop, 0) if gaps else 0)
    for run in runs:
        end = first_end + round((run.granule - first.granule) * per_granule)
        if run.is_after_gap and len(gaps) < MAX_GAPS:
            usable = max(measure(first.data + run.data)[0] - first_frames, 0)
            gaps.append(range(before, end - usable))
        before = max(before, end)
    believed, spare = [], MAX_FRAMES_PER_BYTE * file.seek(0, io.SEEK_END)
    for gap in gaps:
        if 0 < gap.stop - gap.start <= spare:
            believed.append(gap)
            spare -= len(gap)
    return believed
