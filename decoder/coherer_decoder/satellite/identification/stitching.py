"""Stitch the soft symbols of neighbouring frames, for packets that no one frame holds.

    packet       ▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒      ▒▒▒▒▒▒▒▒▒
    frames    [──────────────]            fade [─────────]
                        [─────────────────]

With no mode given, frames are cut for the usual packets, and a fade ends a burst. The packets of a
`stitched` framing are longer, and survive fades. The symbols of recent frames are therefore kept,
and joined by their times, with unknown symbols in each gap. Frames may come in any order.
At a low enough baud rate, the packets of any framing are that long.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.satellite.demodulators import baseband as bb
from coherer_decoder.satellite.framings.deframing import bounded, sought_modes
from coherer_decoder.satellite.identification.search import recognised
from coherer_decoder.satellite.receiver import overlap
from coherer_decoder.satellite.symbols import MIN_SYMBOLS, Quality, Reception, Symbols
from coherer_dsp.satellite.cutting import ASSUMED_MODE, needs_stitching
from coherer_dsp.satellite.downlink import RATE_HZ, Mode

# A packet reaches at most this many chips from a frame. AO-40 FEC with Manchester coding does.
REACH_CHIPS = 10_400
MAX_KEPT_CHIPS = 500_000  # This takes 6 MB, and holds a packet for each of 48 channels.
BAUD_TOLERANCE = 0.02  # Two frames' estimates of one baud rate differ by less than this.
SURE_LLR = 2.0  # An attempt with few larger LLRs holds only noise, and is not kept.
MEASURED_CHIPS = 1024  # A patch's quality is measured on its best run of this many chips.


def _sureness(llr: Array) -> Array:
    return np.asarray(np.tanh(np.nan_to_num(llr) / 2) ** 2)


def _same_waveform(a: Mode, b: Mode) -> bool:
    return a.modulation == b.modulation and abs(a.baud / b.baud - 1) < BAUD_TOLERANCE


class Patch(NamedTuple):
    """One attempt's symbols, before any line code is undone."""

    waveform: Mode
    llr: Array
    positions: Array
    quality: Quality
    certainty: float  # roughly, the number of symbols that are certain

    @classmethod
    def of(cls, chips: Symbols, waveform: Mode) -> "Patch":
        llr = bounded(chips).llr
        sure = _sureness(llr)
        first = max(int(bb.moving_mean(sure, MEASURED_CHIPS).argmax()) - MEASURED_CHIPS // 2, 0)
        quality = chips.measure(first, min(first + MEASURED_CHIPS, len(llr)))
        return cls(waveform, llr, chips.positions, quality, float(sure.sum()))

    def between(self, first_sample: float, end_sample: float) -> "Patch":
        part = slice(*np.searchsorted(self.positions, [first_sample, end_sample]))
        return self._replace(llr=self.llr[part], positions=self.positions[part])


def best_patches(attempts: Iterable[tuple[Symbols, Mode]]) -> list[Patch]:
    """Return a frame's best attempt at each waveform in which packets may need stitching."""
    best: list[tuple[float, Symbols, Mode]] = []
    for chips, waveform in attempts:
        is_sought = any(map(needs_stitching, sought_modes(waveform)))
        if is_sought and np.count_nonzero(np.abs(chips.llr) > SURE_LLR) >= MIN_SYMBOLS:
            rivals = [each for each in best if _same_waveform(each[2], waveform)]
            best = [each for each in best if not _same_waveform(each[2], waveform)]
            new = float(_sureness(chips.llr).sum()), chips, waveform
            best.append(max(new, *rivals, key=lambda each: each[0]) if rivals else new)
    return [Patch.of(chips, waveform) for _, chips, waveform in best]


def _joined(early: Patch, late: Patch) -> Patch:
    """Join two patches in the middle of their overlap, or across their gap."""
    if late.positions[-1] <= early.positions[-1]:
        return early
    period = RATE_HZ / early.waveform.baud
    # Each frame of BPSK has a polarity of its own.
    if np.interp(late.positions, early.positions, early.llr, 0, 0) @ late.llr < 0:
        late = late._replace(llr=-late.llr)
    early = early.between(-np.inf, (early.positions[-1] + late.positions[0] + period) / 2)
    late = late.between(early.positions[-1] + period / 2, np.inf)
    if len(late.llr) == 0:
        return early
    gap = np.arange(early.positions[-1] + period, late.positions[0] - period / 2, period)
    return max(early, late, key=lambda patch: patch.certainty)._replace(
        llr=np.concatenate([early.llr, np.zeros(len(gap), np.float32), late.llr]),
        positions=np.concatenate([early.positions, gap, late.positions]),
    )


def _is_unowned(reception: Reception) -> bool:
    """Return whether the frame in which a packet ends, if there is one, may not give it."""
    seconds = (reception.end_sample - reception.first_sample) / RATE_HZ
    return reception.packet.mode.declaration.stitched or seconds > ASSUMED_MODE.longest_packet_s


class Stitcher:
    """Keeps the recent patches of all channels."""

    def __init__(self) -> None:
        # Each has its channel, and positions from the stream's start. The newest is last.
        self._kept: list[tuple[int, Patch]] = []

    def add(
        self, channel: int, first_sample: int, patches: Sequence[Patch], found: list[Reception],
        known: Sequence[Mode], effort: str,
    ) -> list[Reception]:  # fmt: skip
        """Take the patches of a span that starts at `first_sample`, and the packets found in it.

        Return those packets, and the others that the patches complete. Places count from the span's
        start. A packet that ends in a fade ends in no frame, so any frame may deliver it.
        """
        known = [*(reception.packet.mode for reception in found), *known]
        for patch in patches:
            more = self._add(channel, first_sample, patch, known, effort)
            found = found + [r for r in more if not any(overlap(r, other) for other in found)]
        return [r._replace(is_joined=True) if _is_unowned(r) else r for r in found]

    def _add(
        self, channel: int, first_sample: int, patch: Patch, known: Sequence[Mode], effort: str
    ) -> list[Reception]:
        """Keep a patch, and return the packets in its symbols and those of its neighbours."""
        patch = patch._replace(positions=patch.positions + first_sample)
        reach = REACH_CHIPS * RATE_HZ / patch.waveform.baud
        near = [
            other.between(patch.positions[0] - reach, patch.positions[-1] + reach)
            for other_channel, other in self._kept
            if other_channel == channel and _same_waveform(other.waveform, patch.waveform)
        ]
        near = sorted((p for p in [patch, *near] if len(p.llr)), key=lambda p: p.positions[0])
        self._kept.append((channel, patch))
        while sum(len(kept.llr) for _, kept in self._kept) > MAX_KEPT_CHIPS:
            del self._kept[0]
        if len(near) < 2:
            return []
        whole = functools.reduce(_joined, near)
        llr, positions = whole.llr, whole.positions - first_sample
        masks = np.ones(len(llr), np.uint32)
        chips = Symbols(llr, np.abs(llr), masks, positions, lambda *_: whole.quality)
        return recognised(chips, patch.waveform, known, effort, only_stitched=True)
