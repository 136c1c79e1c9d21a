"""The front end: a radio's blocks in, and blocks without its DC, carriers and imbalance out."""

import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from coherer_core.frames.signal import Signal
from coherer_dsp.blocks import Block, Geometry
from coherer_dsp.frontend.correction import Corrector

log = logging.getLogger(__name__)

LONGEST_TONE_S = 0.5  # for a demodulator that gives none: longer than a sensor's burst
MAX_NOTICES = 16  # in a run, so that a carrier that wanders cannot flood the log


class Notices:
    """Says once what is being removed."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def say(self, text: str, details: str = "") -> None:
        if text not in self._said and len(self._said) < MAX_NOTICES:
            self._said.add(text)
            log.info("%s%s", text, details)


class FrontEnd:
    """Gives blocks of a demodulator's `geometry`, from blocks of its own."""

    def __init__(
        self, signal: Signal, geometry: Geometry, longest_tone_s: float, balances: bool = True
    ) -> None:
        self._signal, self._notices = signal, Notices()
        self._corrector = Corrector(
            signal.sample_format, signal.rate_hz, longest_tone_s, self._on_carrier,
            self._on_imbalance if balances else None,
        )  # fmt: skip
        # Only whole segments are corrected, so a block must reach to the end of its last one.
        self._is_bypassed = signal.audio or (longest_tone_s == math.inf and not balances)
        self._extra = 0 if self._is_bypassed else self._corrector.segment
        self.geometry = replace(geometry, after=geometry.after + self._extra)

    def correct(self, blocks: Iterable[Block]) -> Iterator[tuple[Block, Block]]:
        """Yield each block with its corrected twin, from one discontinuity to the next."""
        if self._is_bypassed:
            yield from ((block, block) for block in blocks)
            return
        size, before = self._signal.sample_format.sample_bytes, self.geometry.before
        done = before  # samples of the block that the corrector has had
        overlap = None  # those samples, if it changed any
        self._corrector.resume()
        for block in blocks:
            end = len(block.raw) // size - block.padding
            if not block.padding:
                end -= (end - done) % self._corrector.segment
            raw = block.raw if overlap is None else block.raw.copy()
            if overlap is not None:
                raw[: len(overlap)] = overlap
            raw = self._corrector.correct(raw, done, end, in_place=overlap is not None)
            overlap, shared = None, slice(block.count * size, end * size)
            if raw is not block.raw and raw[shared].tobytes() != block.raw[shared].tobytes():
                overlap = raw[shared].copy()
            done = end - block.count
            padding = max(block.padding - self._extra, 0)
            yield block, Block(raw[: -self._extra * size], block.first_sample, block.count, padding)

    def _on_carrier(self, frequency_hz: float) -> None:
        khz = frequency_hz / (-1e3 if self._signal.mirrored else 1e3)
        what = f"a carrier at {khz:+.{int(abs(khz) < 10)}f} kHz" if khz else "a DC offset"
        self._notices.say(f"removing {what}")

    def _on_imbalance(self, leakage: complex) -> None:
        rejection_db = -20 * math.log10(abs(leakage))
        self._notices.say("correcting IQ imbalance", f" (images {rejection_db:.0f} dB down)")
