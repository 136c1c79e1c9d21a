"""Join the AX.25 packets that are too long for any one frame to hold.

    frames    [──────────────]
                        [──────────────]
                                  [──────────────]
    pieces         ~▒▒▒▒▒▒▒▒▒▒
                        ▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒
                                  ▒▒▒▒▒▒▒▒▒▒~

HDLC's data never has six ones in a row, and noise has them once in 126 bits. A long run without
them, at either end of a frame, is therefore a *piece* of a packet. Only the pieces' soft symbols
are kept, so a frame need not reach back by the longest packet. Frames may come in any order.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from coherer_core.kernels import Array
from coherer_decoder.satellite.framings import ax25
from coherer_decoder.satellite.framings.deframing import bounded, deframe
from coherer_decoder.satellite.symbols import Quality, Reception, Symbols
from coherer_dsp.satellite.downlink import Mode

# A piece has at least this many symbols, or lasts this long. Frames overlap by more, and packets of
# the usual 256 bytes are shorter, so they cost nothing here.
MIN_SYMBOLS, MIN_DURATION_S = 2400, 2.0
EDGE_SYMBOLS = 256  # A demodulator may make errors this near to a frame's end.
MARGIN_SYMBOLS = 128  # These are kept on each side of a run, for its flags and the descrambler.
COMPARED_SYMBOLS = 64  # Two pieces must agree on twice this many symbols around their joint.
MIN_AGREEMENT = 0.9
MEASURED_SYMBOLS = 1024  # A piece's quality is measured on this many symbols.
MAX_KEPT_SYMBOLS = 400_000  # This takes 8 MB, and holds a dozen of the longest packets.
SAME_BAUD_TOLERANCE = 0.05
DOUBT_WEIGHT = 8  # At this weight, a symbol of noise loses what three clean symbols gain.


class Piece(NamedTuple):
    mode: Mode
    llr: Array
    error_costs: Array
    error_masks: Array
    positions: Array
    quality: Quality

    def arrays(self, part: slice) -> tuple[Array, Array, Array, Array]:
        return self.llr[part], self.error_costs[part], self.error_masks[part], self.positions[part]

    def overlaps(self, other: "Piece") -> bool:
        """Return whether the two pieces were received in the same mode, at the same time."""
        a, b = self.mode, other.mode
        return bool(
            (a.modulation, a.framing) == (b.modulation, b.framing)
            and abs(a.baud / b.baud - 1) < SAME_BAUD_TOLERANCE
            and self.positions[0] < other.positions[-1]
            and other.positions[0] < self.positions[-1]
        )

    def merit(self) -> float:
        """Return a score by which long and clean pieces are the best."""
        return float((1 - DOUBT_WEIGHT * np.log1p(np.exp(-self.error_costs))).sum())


def _runs(levels: Array, delays: tuple[int, ...]) -> Array:
    """Return the bounds of the runs of data bits in which there are never six ones in a row."""
    is_zero = levels.copy()
    for delay in delays[1:]:
        is_zero[delay:] ^= levels[:-delay]
    pairs = is_zero[1:] | is_zero[:-1]
    breaks = np.flatnonzero(~(pairs[4:] | pairs[2:-2] | pairs[:-4]))
    return np.concatenate([[0], breaks, [len(levels)]])


def find_pieces(symbols: Symbols, waveform: Mode) -> Iterator[Piece]:
    """Yield the pieces in one attempt at a frame, in each of AX.25's framings."""
    count, least = len(symbols.llr), min(MIN_SYMBOLS, MIN_DURATION_S * waveform.baud)
    if count < least:
        return
    for framing, delays in ax25.DELAYS.items():
        bounds = _runs(symbols.llr > 0, delays)
        for n in np.flatnonzero(np.diff(bounds) >= least):
            first, end = int(bounds[n]), int(bounds[n + 1])
            if first < EDGE_SYMBOLS or end > count - EDGE_SYMBOLS:
                part = slice(max(first - MARGIN_SYMBOLS, 0), end + MARGIN_SYMBOLS)
                quality = symbols.measure(first, min(first + MEASURED_SYMBOLS, end))
                whole = Piece(
                    replace(waveform.waveform, framing=framing), *bounded(symbols)[:4], quality
                )
                llr, costs, masks, positions = map(np.copy, whole.arrays(part))
                yield Piece(whole.mode, llr, costs, masks, positions, quality)


def _joined(early: Piece, late: Piece) -> Piece | None:
    """Join two pieces in the middle of their overlap. Return None if they disagree there."""
    if not (early.positions[0] < late.positions[0] and early.positions[-1] < late.positions[-1]):
        return None
    a = int(np.searchsorted(early.positions, (late.positions[0] + early.positions[-1]) / 2))
    b = int(np.abs(late.positions - early.positions[a]).argmin())
    reach = COMPARED_SYMBOLS
    if min(a, b, len(early.llr) - a, len(late.llr) - b) < reach:
        return None
    agreement = np.sign(early.llr[a - reach : a + reach] * late.llr[b - reach : b + reach]).mean()
    if abs(agreement) < MIN_AGREEMENT:
        return None
    late = late._replace(llr=late.llr if agreement > 0 else -late.llr)
    parts = zip(early.arrays(slice(a)), late.arrays(slice(b, None)), strict=True)
    llr, costs, masks, positions = map(np.concatenate, parts)
    return Piece(early.mode, llr, costs, masks, positions, early.quality)


def _best(pieces: Iterable[Piece]) -> list[Piece]:
    """Return the best of the attempts at each piece."""
    kept: list[Piece] = []
    for piece in sorted(pieces, key=Piece.merit, reverse=True):
        if not any(piece.overlaps(other) for other in kept):
            kept.append(piece)
    return kept


class Joiner:
    """Keeps the pieces of all channels until the rest of their packets arrive."""

    def __init__(self) -> None:
        # Each has its channel, and positions from the stream's start. The newest is last.
        self._kept: list[tuple[int, Piece]] = []
        self._open_modes: dict[int, tuple[Mode, ...]] = {}

    def open_modes(self, channel: int) -> tuple[Mode, ...]:
        """Return the modes of the packets that a channel's latest frame left unfinished."""
        return self._open_modes.get(channel, ())

    def add(
        self, channel: int, first_sample: int, pieces: Iterable[Piece], effort: str
    ) -> list[Reception]:
        """Take the pieces of a span that starts at `first_sample`. Return the packets completed.

        The packets' places count from the span's start, and may lie outside the span.
        """
        found: list[Reception] = []
        self._open_modes[channel] = ()
        for piece in _best(pieces):
            whole = self._extend(channel, piece._replace(positions=piece.positions + first_sample))
            if len(whole.llr) > len(piece.llr):
                receptions = self._deframe(whole, first_sample, effort)
                found += receptions
                if receptions or len(whole.llr) > ax25.MAX_BITS + 2 * MARGIN_SYMBOLS:
                    continue
            self._kept.append((channel, whole))
            self._open_modes[channel] = tuple(
                dict.fromkeys([*self.open_modes(channel), whole.mode])
            )
        while sum(len(piece.llr) for _, piece in self._kept) > MAX_KEPT_SYMBOLS:
            del self._kept[0]
        return found

    def _extend(self, channel: int, piece: Piece) -> Piece:
        """Return a piece joined to its neighbours, which are then no longer kept."""
        for n in reversed(range(len(self._kept))):
            other_channel, other = self._kept[n]
            if (
                other_channel == channel
                and piece.overlaps(other)
                and (longer := _joined(other, piece) or _joined(piece, other))
            ):
                piece = longer
                del self._kept[n]
        return piece

    @staticmethod
    def _deframe(piece: Piece, first_sample: int, effort: str) -> list[Reception]:
        llr, costs, masks, positions = piece.arrays(slice(None))
        symbols = Symbols(llr, costs, masks, positions - first_sample, lambda *_: piece.quality)
        packets = deframe(symbols, piece.mode, effort)
        return [Reception.of(packet, symbols)._replace(is_joined=True) for packet in packets]
