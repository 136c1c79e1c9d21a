"""Join the pieces that `--record` writes into one recording for each run."""

import contextlib
import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from coherer_core.errors import InputError
from coherer_core.frames.signal import SampleFormat
from coherer_dsp.recordings import sigmf
from coherer_dsp.recordings.captures import Capture
from coherer_dsp.recordings.file_names import beside, parse_file_name
from coherer_dsp.recordings.recording import Recording, size_of

log = logging.getLogger(__name__)

PIECE_NAME = re.compile(r"coherer-(\d{8})-\d{8}_\d{6}z\.sigmf-(meta|data)", re.IGNORECASE)
MAX_BREAK_S = 3600  # a longer break between two pieces starts a new recording
# A live stream's times follow the wall clock, so they drift from the count of samples. A step in
# time within these limits is drift, and not a break.
MAX_DRIFT, ROUNDING_S = 1e-3, 1e-3
NAME_ROUNDING_S = 1  # the time in a piece's name is rounded down to this


class Piece(NamedTuple):
    """One file of a run."""

    path: Path
    number: int
    recording: Recording
    has_metadata: bool = True

    @property
    def samples(self) -> int:
        return (self.recording.size or 0) // self.recording.sample_format.sample_bytes

    @property
    def seconds(self) -> float:
        return self.samples / (self.recording.rate_hz or 1)


def is_piece(path: Path) -> bool:
    return bool(PIECE_NAME.fullmatch(path.name))


def _read_piece(path: Path, before: Piece | None) -> Piece | None:
    """Describe a piece, or return None if it cannot be part of a run.

    A power cut can leave the last piece without metadata. That piece is read as the one before it.
    """
    number = int(path.name.split("-")[1])
    try:
        recording = sigmf.read_pair(path, None)
    except InputError:
        data, meta = beside(path, sigmf.DATA), beside(path, sigmf.META)
        with contextlib.suppress(InputError, OSError):
            is_torn = not meta.exists() or not meta.read_bytes().rstrip().endswith(b"}")
            if is_torn and before and before.number + 1 == number:
                recording = replace(
                    before.recording, path=str(data), size=size_of(data), global_index=None,
                    start_ns=parse_file_name(path).start_ns,
                )  # fmt: skip
                return Piece(path, number, recording, has_metadata=False)
        return None
    is_plain = recording.rate_hz and recording.size is not None and not recording.captures
    return Piece(path, number, recording) if is_plain else None


def _step_s(before: Piece, piece: Piece) -> float:
    """Return the time from the end of one piece to the start of the next."""
    return (piece.recording.start_ns - before.recording.start_ns) * 1e-9 - before.seconds


def _lost(before: Piece, piece: Piece) -> int | None:
    """Return how many samples are missing between two pieces, if the recorder counted them."""
    earlier, later = before.recording.global_index, piece.recording.global_index
    return None if earlier is None or later is None else later - earlier - before.samples


def _is_drift(before: Piece, piece: Piece) -> bool:
    allowed_s = ROUNDING_S if piece.has_metadata and before.has_metadata else NAME_ROUNDING_S
    return abs(_step_s(before, piece)) <= allowed_s + MAX_DRIFT * before.seconds


def _is_seamless(before: Piece, piece: Piece, full_samples: int) -> bool:
    """Return whether a piece begins with the sample that follows the previous piece.

    Without a count, only a full piece can be continued, since a loss also ends a piece. A replay
    that was faster than real time has pieces that seem to overlap.
    """
    if (lost := _lost(before, piece)) is not None:
        return lost == 0
    follows = before.number + 1 == piece.number
    if follows and abs(_step_s(before, piece)) <= ROUNDING_S:
        return True
    overlaps = -before.seconds < _step_s(before, piece) < 0
    return follows and before.samples >= full_samples and (_is_drift(before, piece) or overlaps)


def _is_same_run(before: Piece, piece: Piece) -> bool:
    a, b, lost = before.recording, piece.recording, _lost(before, piece)
    if any(
        getattr(a, name) != getattr(b, name)
        for name in ("sample_format", "rate_hz", "centre_hz", "settings")
    ):
        return False
    if lost is not None and lost <= 0:
        return lost == 0
    return -before.seconds - NAME_ROUNDING_S < _step_s(before, piece) < MAX_BREAK_S


def group_pieces(paths: Sequence[Path]) -> Iterator[tuple[Path, list[Piece]]]:
    """Yield the first path and the pieces of each run, from one folder's pieces.

    A piece that cannot be joined comes with an empty list. A piece with no samples is left out,
    unless no other piece has any.
    """
    run: list[Piece] = []
    empty: list[Path] = []
    for path in sorted(paths, key=lambda path: path.name.lower()):
        piece = _read_piece(path, run[-1] if run else None)
        if piece is None:
            yield path, []
        elif not piece.samples:
            empty.append(path)
        elif run and not _is_same_run(run[-1], piece):
            yield run[0].path, run
            run = [piece]
        else:
            run.append(piece)
    if run or empty:
        yield run[0].path if run else empty[0], run


def whole_capture(recording: Recording, sample_format: SampleFormat) -> Capture:
    """Return the capture that holds all the samples of a plain file."""
    return Capture(
        recording.byte_range[0] if recording.byte_range else 0,
        (recording.size or 0) // sample_format.sample_bytes,
        recording.centre_hz, recording.start_ns or None, path=recording.path,
    )  # fmt: skip


def join(pieces: Sequence[Piece], given: SampleFormat | None) -> Recording:
    """Describe a run as one recording, with a capture for each piece.

    `given` is the format that the user gave.
    """
    first = pieces[0].recording
    sample_format = first.sample_format if given is None else given
    for piece in pieces:
        if not piece.has_metadata:
            log.warning("%s has lost its metadata, so it is read as the piece before", piece.path)
        if (piece.recording.size or 0) % sample_format.sample_bytes:
            log.warning(
                "%s ends in the middle of a sample, which is left out", piece.recording.path
            )
    full_samples = max(piece.samples for piece in pieces)
    captures = [whole_capture(piece.recording, sample_format) for piece in pieces]
    for n, (before, piece) in enumerate(itertools.pairwise(pieces), 1):
        seamless = _is_seamless(before, piece, full_samples)
        captures[n] = replace(captures[n], lost=_lost(before, piece), seamless=seamless)
        overlaps = _step_s(before, piece) < 0 and not _is_drift(before, piece)
        if seamless and (overlaps or not piece.has_metadata):  # the count gives a better time
            captures[n] = replace(captures[n], start_ns=None)
    size = sum(capture.samples for capture in captures) * sample_format.sample_bytes
    return replace(
        first, sample_format=sample_format, size=size, captures=tuple(captures),
        stored_dtype=sample_format.dtype,
    )  # fmt: skip
