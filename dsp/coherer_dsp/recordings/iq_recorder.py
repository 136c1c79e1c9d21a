"""Record a live stream's latest samples as SigMF recordings, within a size limit."""

import logging
import queue
import threading
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

import numpy as np

from coherer_core.frames.signal import Signal
from coherer_dsp.recordings import sigmf, sigmf_metadata

log = logging.getLogger(__name__)

PARTS = 4  # the limit is shared by this many recordings, so deleting one keeps three quarters
META_BYTES = 4096  # the allowance for a metadata file, which is one block of the disk
BUFFERED_BLOCKS = 100  # about two seconds of samples may wait for the disk
RETRY_S = 30.0  # recording pauses for this long after a failed write
CLOSE_TIMEOUT_S = 2.0  # how long a stop waits for the last blocks to be written
PREFIX = "coherer-"


def with_i_first(data: bytes, signal: Signal) -> bytes:
    """Return the signal's samples with I before Q, as SigMF has them."""
    if not signal.mirrored:
        return data
    part_bytes = signal.sample_format.sample_bytes // 2
    return np.frombuffer(data, f"u{part_bytes}").reshape(-1, 2)[:, ::-1].tobytes()


class IqRecorder:
    """Writes samples on its own thread. Any missing samples start a new recording.

    `settings` are tables for each recording's metadata.
    """

    def __init__(
        self, folder: Path, max_bytes: int, signal: Signal, centre_hz: float,
        settings: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:  # fmt: skip
        self._folder, self._max_bytes, self._settings = folder, max_bytes, settings
        self._signal, self._centre_hz = signal, centre_hz
        size = signal.sample_format.sample_bytes
        self._part_bytes = (max_bytes // PARTS - META_BYTES) // size * size
        self._blocks: queue.Queue[tuple[int, int, bytes] | None] = queue.Queue(BUFFERED_BLOCKS)
        self._file: IO[bytes] | None = None
        self._next_sample = -1
        self._warned: set[str] = set()
        self._thread = threading.Thread(target=self._run, name="iq-recorder", daemon=True)
        self._thread.start()

    def put(self, first_sample: int, start_ns: int, data: bytes) -> None:
        """Queue a block for writing, or drop the block if the disk has fallen behind."""
        try:
            self._blocks.put_nowait((first_sample, start_ns, data))
        except queue.Full:
            self._warn("the disk is too slow; record to a faster disk, or at a lower rate")

    def close(self) -> None:
        if not self._blocks.full():
            self._blocks.put(None)
            self._thread.join(CLOSE_TIMEOUT_S)

    def _warn(self, cause: str) -> None:
        if cause not in self._warned:
            self._warned.add(cause)
            log.warning("samples are missing from the recordings in %s: %s", self._folder, cause)

    def _run(self) -> None:
        paused_until = 0.0
        while block := self._blocks.get():
            try:
                if time.monotonic() >= paused_until:
                    self._write(*block)
            except OSError as error:
                self._warn(f"{error.strerror}; check the folder and the disk")
                paused_until = time.monotonic() + RETRY_S
            except Exception:  # a fault in recording must not restart the radio
                log.exception("cannot record in %s", self._folder)
                paused_until = time.monotonic() + RETRY_S

    def _write(self, sample: int, start_ns: int, data: bytes) -> None:
        size = self._signal.sample_format.sample_bytes
        data = with_i_first(data, self._signal)
        while data:
            if not self._file or sample != self._next_sample or self._free_bytes(self._file) <= 0:
                self._file = self._start_recording(start_ns)
            written = self._file.write(data[: self._free_bytes(self._file)])
            data, sample = data[written:], sample + written // size
            start_ns += round(written // size * 1e9 / self._signal.rate_hz)
            self._next_sample = sample

    def _free_bytes(self, file: IO[bytes]) -> int:
        return self._part_bytes - file.tell()

    def _start_recording(self, start_ns: int) -> IO[bytes]:
        """Delete the oldest recordings to make room, and open a new recording."""
        if self._file:
            self._file.close()
            self._file = None
        self._folder.mkdir(parents=True, exist_ok=True)
        # Recordings are ordered by a number in their names, since the wall clock can jump back.
        newest_first = sorted(
            self._folder.glob(f"{PREFIX}{'[0-9]' * 8}-*Z{sigmf.DATA}"), reverse=True
        )
        used_bytes = self._part_bytes + META_BYTES
        for old in newest_first:
            used_bytes += old.stat().st_size + META_BYTES
            if used_bytes > self._max_bytes:
                old.with_suffix(sigmf.META).unlink(missing_ok=True)
                old.unlink()
        number = int(newest_first[0].name.split("-")[1]) + 1 if newest_first else 1
        when = datetime.fromtimestamp(start_ns // 10**9, UTC)
        path = self._folder / f"{PREFIX}{number:08d}-{when:%Y%m%d_%H%M%S}Z{sigmf.DATA}"
        file, signal = path.open("wb", buffering=0), self._signal
        path.with_suffix(sigmf.META).write_bytes(
            sigmf_metadata.write(
                signal.sample_format,
                signal.rate_hz,
                self._centre_hz,
                start_ns,
                settings=self._settings,
            )
        )
        return file
