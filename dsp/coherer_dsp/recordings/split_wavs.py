"""Join the WAV files into which a recorder has split one recording.

HDSDR and SDRuno name the next file in each header, and SDR Console names the previous file. Files
with no such link stay apart, since their times are too coarse to show that no sample is missing.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from coherer_dsp.recordings import wav
from coherer_dsp.recordings.recording import Recording
from coherer_dsp.recordings.runs import whole_capture

# The `fmt` chunks of plain I and Q: a type of value and two channels, and then the bits.
PLAIN_IQ = {(b"\1\0\2\0", b"\x08\0"), (b"\1\0\2\0", b"\x10\0"), (b"\3\0\2\0", b"\x20\0")}


def find_chains(paths: Sequence[Path]) -> Iterator[list[Path]]:
    """Yield the files of each split recording in order, from the files of one folder."""
    headers: dict[Path, wav.WavChunks] = {}
    for path in paths:
        with contextlib.suppress(OSError):
            if path.suffix.lower() in (".wav", ".rf64") and path.is_file():
                chunks = wav.read_chunks(path, path.stat().st_size)
                if chunks.byte_range and (chunks.encoding[:4], chunks.encoding[14:]) in PLAIN_IQ:
                    headers[path] = chunks
    by_name = {path.name.lower(): path for path in headers}
    links = [(path, by_name.get(chunks.next_name)) for path, chunks in headers.items()]
    following: dict[Path, Path] = {}
    continued: set[Path] = set()
    for a, b in [*links, *((by_name.get(c.previous_name), path) for path, c in headers.items())]:
        is_free = a != b and a not in following and b not in continued
        if a and b and is_free and headers[a].encoding == headers[b].encoding:
            following[a] = b
            continued.add(b)
    for first in following.keys() - continued:
        chain = [first]
        while chain[-1] in following:
            chain.append(following[chain[-1]])
        yield chain


def join(recordings: Sequence[Recording]) -> Recording:
    """Describe a split recording's files as one recording, timed by the count of samples."""
    first, sample_format = recordings[0], recordings[0].sample_format
    captures = tuple(
        replace(whole_capture(recording, sample_format), start_ns=None) for recording in recordings
    )
    size = sum(capture.samples for capture in captures) * sample_format.sample_bytes
    return replace(first, size=size, captures=captures, stored_dtype=sample_format.dtype)
