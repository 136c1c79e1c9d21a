"""The front end, which removes DC, steady carriers and IQ imbalance from a radio's blocks."""

import logging
import math
from dataclasses import replace

from coherer_core.frames.signal import Signal
from coherer_core.kernels import Array
from coherer_dsp.blocks import Block, Geometry
from coherer_dsp.frontend.correction import Corrector

log = logging.getLogger(__name__)

LONGEST_TONE_S = 0.5  # the default for a demodulator, which is longer than a sensor's burst
MAX_LOG_LINES = 16  # keeps a wandering carrier from flooding the log


class OnceLog:
    """Logs each distinct text only once."""

    def __init__(self) -> None:
        self._logged: set[str] = set()

    def info(self, text: str, details: str = "") -> None:
        if text not in self._logged and len(self._logged) < MAX_LOG_LINES:
            self._logged.add(text)
            log.info("%s%s", text, details)


class FrontEnd:
    """Corrects blocks for a demodulator that needs the given `geometry`.

    The input blocks must have the front end's own `geometry`, whose overlap may be longer.
    """

    def __init__(
        self,
        signal: Signal,
        geometry: Geometry,
        longest_tone_s: float,
        corrects_imbalance: bool = True,
    ) -> None:
        self._signal, self._log = signal, OnceLog()
        self._corrector = Corrector(
            signal.sample_format, signal.rate_hz, longest_tone_s, self._on_carrier,
            self._on_imbalance if corrects_imbalance else None,
        )  # fmt: skip
        self._is_bypassed = signal.audio or (longest_tone_s == math.inf and not corrects_imbalance)
        # Only whole segments are corrected, so a block must reach the end of its last segment.
        self._extra = 0 if self._is_bypassed else self._corrector.segment_samples
        self.geometry = replace(geometry, after=geometry.after + self._extra)
        # The corrector saw this many of the next block's first samples in the previous block.
        self._seen = geometry.before
        self._overlap: Array | None = None  # those samples' corrected bytes, if any were changed

    def resume(self) -> None:
        """Prepare for the stream's first block, or for the first block after a discontinuity."""
        self._seen, self._overlap = self.geometry.before, None
        self._corrector.resume()

    def correct(self, block: Block) -> Block:
        """Return the corrected version of the stream's next block."""
        if self._is_bypassed:
            return block
        size, seen, overlap = self._signal.sample_format.sample_bytes, self._seen, self._overlap
        end = len(block.raw) // size - block.padding
        if not block.padding:
            end -= (end - seen) % self._corrector.segment_samples
        raw = block.raw if overlap is None else block.raw.copy()
        if overlap is not None:
            raw[: len(overlap)] = overlap
        raw = self._corrector.correct(raw, seen, end, in_place=overlap is not None)
        self._overlap, shared = None, slice(block.count * size, end * size)
        if raw is not block.raw and raw[shared].tobytes() != block.raw[shared].tobytes():
            self._overlap = raw[shared].copy()
        self._seen = end - block.count
        padding = max(block.padding - self._extra, 0)
        return Block(raw[: -self._extra * size], block.first_sample, block.count, padding)

    def _on_carrier(self, frequency_hz: float) -> None:
        khz = frequency_hz / (-1e3 if self._signal.mirrored else 1e3)
        fault = f"a carrier at {khz:+.{int(abs(khz) < 10)}f} kHz" if khz else "a DC offset"
        self._log.info(f"removing {fault}")

    def _on_imbalance(self, leakage: complex) -> None:
        rejection_db = -20 * math.log10(abs(leakage))
        self._log.info("correcting IQ imbalance", f" (images {rejection_db:.0f} dB down)")
