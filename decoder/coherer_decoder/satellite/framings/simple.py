"""Deframe any framing that a `Layout` describes: a sync word, a length, a scrambler and a check.

A wrong length byte spoils the whole packet, so the few likeliest lengths are tried. A packet that
fails its CRC is corrected by a list search, or by its Reed-Solomon code if it has one.
"""

import functools
import math
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.coding import scramblers, soft_reed_solomon
from coherer_decoder.coding.crc import Checker
from coherer_decoder.satellite.framings import codeblocks, crc_search, sync_words
from coherer_decoder.satellite.framings.sync_words import SEARCH_SCORE, SURE_SCORE, Sync, bits_of
from coherer_decoder.satellite.symbols import Deframer, Packet, Symbols
from coherer_dsp.satellite.downlink import Mode
from coherer_dsp.satellite.framings import SYNC_BITS
from coherer_dsp.satellite.layouts import MAX_LAYOUTS, Layout

# The lengths that are tried at a sync word, and the greatest cost of one, in nats.
MAX_LENGTHS, MAX_LENGTH_COST = 3, 6.0
# The odds that a sync word starts at any one symbol, before the symbols are seen.
SYNC_ODDS = 1e-4
# A symbol is wrong at least this often whatever its LLR says, as after a click.
MIN_ERROR_CHANCE = 0.01
# With no mode given, a sync word has this probability of belonging to the framing that is tried.
# Several framings share one.
UNKNOWN_MODE_PRIOR = 0.03
_BYTE_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.float32)


def _delays(layout: Layout) -> tuple[int, ...]:
    """Return the delays of the channel symbols whose sum is a bit."""
    delays = set(scramblers.G3RUH if layout.scrambler == "g3ruh" else [0])
    if layout.precoding != "none":
        delays ^= {delay + 1 for delay in delays}
    return tuple(sorted(delays))


def _patterns(layout: Layout) -> list[Array]:
    """Return the bits to look for, which end with the sync word.

    Noise matches a short sync word too often, so it is extended by the preamble, in both phases.
    """
    word = bits_of(bytes.fromhex(layout.sync))
    lead = np.arange(max(SYNC_BITS - len(word), 0), dtype=np.uint8) % 2
    return [np.append(lead, word), np.append(1 - lead, word)] if len(lead) else [word]


def _sync_chance(received: Array, pattern: Array) -> float:
    """Return the probability that the symbols are the pattern, and not random bits."""
    agreement = np.tanh(received * (2.0 * pattern - 1) / 2) * (1 - 2 * MIN_ERROR_CHANCE)
    odds = SYNC_ODDS * math.exp(np.log1p(agreement).sum())
    return odds / (1 + odds)


class Reader:
    """Reads one layout's packets. `sizes` may replace the layout's own `block_sizes`."""

    def __init__(self, layout: Layout, sizes: Sequence[int] = ()) -> None:
        self._layout, self._sizes = layout, np.array(sizes or layout.block_sizes)
        self._delays, self._patterns = _delays(layout), _patterns(layout)
        bits = 8 * int(self._sizes.max())
        # Bit k of the block, with each byte's high bit first, is sent in place `_places[k]`.
        self._places = np.arange(bits) ^ (7 if layout.lsb_first else 0)
        self._signs = 1 - 2 * self._whitening(bits).astype(np.float32)
        if layout.crc:
            self._crc = Checker(*msgspec.structs.astuple(layout.crc))
            stored = (
                int.from_bytes(row.tobytes(), layout.crc_byte_order)
                for row in np.packbits(np.eye(layout.crc.width, dtype=np.uint8), axis=1)
            )
            self._effects = np.append(self._crc.bit_effects(bits // 8), list(stored))

    def _whitening(self, bits: int) -> Array:
        """Return the sequence that was added to the block, with each byte's high bit first."""
        scrambler = self._layout.scrambler
        if scrambler == "ccsds":
            return scramblers.ccsds_sequence(bits)[self._places]
        if scrambler not in ("pn9", "pn9-serial"):
            return np.zeros(bits)
        sequence = scramblers.pn9_sequence(bits, self._layout.pn9_seed)
        return sequence[np.arange(bits) ^ 7 if scrambler == "pn9" else self._places]

    def _likely_sizes(self, soft: Array) -> Iterator[int]:
        """Yield the block's likeliest sizes that fit within its soft bits."""
        fits = (self._sizes > 0) & (8 * self._sizes <= len(soft))
        if len(self._sizes) == 1 or not fits.any():
            yield from self._sizes[fits].tolist()
            return
        costs = -_BYTE_BITS @ soft[8 * self._layout.header :][:8]
        likeliest = np.argsort(costs, kind="stable")
        likeliest = likeliest[(fits & (costs <= costs.min() + MAX_LENGTH_COST))[likeliest]]
        yield from dict.fromkeys(self._sizes[likeliest[:MAX_LENGTHS]].tolist())

    def _syndrome(self, block: Array) -> int:
        layout = self._layout
        if layout.crc is None:
            return 0
        data = block[layout.crc_skip : len(block) - layout.parity_bytes].tobytes()
        stored = int.from_bytes(data[-layout.crc_bytes :], layout.crc_byte_order)
        return self._crc.compute(data[: -layout.crc_bytes]) ^ stored

    def _is_valid(self, block: Array) -> bool:
        size = self._sizes[block[self._layout.header] if len(self._sizes) > 1 else 0]
        sent = np.packbits(bits_of(block) ^ (self._signs[: 8 * len(block)] < 0))
        return size == len(block) and not self._syndrome(block) and not codeblocks.is_idle(sent)

    def _search(
        self, symbols: Symbols, start: int, hard: Array, prior: float, tries: int
    ) -> tuple[Array | None, int, int]:
        """Return the corrected block or None, the symbols changed, and the number of tries."""
        bits, reach = 8 * len(hard), max(self._delays)
        effects = self._effects[-bits:] * (np.arange(bits) >= 8 * self._layout.crc_skip)
        # A symbol changes each bit that follows it by one of the delays.
        sent = np.pad(effects[self._places[:bits]], reach)
        by_symbol = np.bitwise_xor.reduce([sent[d : d + bits + reach] for d in self._delays])
        flipped, tried = crc_search.search(
            symbols, start - reach, by_symbol, self._syndrome(hard), 8 * self._layout.crc_bytes,
            prior, tries,
        )  # fmt: skip
        if flipped is None:
            return None, 0, tried
        reached = (flipped[:, None] - start + self._delays).ravel()
        errors = np.bincount(reached[reached >= 0], minlength=bits)[self._places[:bits]] & 1
        return hard ^ np.packbits(errors), len(flipped), tried

    def _candidates(
        self, symbols: Symbols, start: int, soft: Array, prior: float, effort: str
    ) -> Iterator[tuple[Array | None, int]]:
        """Yield the blocks that may have been sent, each with the number of symbols changed."""
        layout = self._layout
        blocks = [np.packbits(soft[: 8 * size] > 0) for size in self._likely_sizes(soft)]
        if layout.parity_bytes:
            for hard in blocks:
                word = soft_reed_solomon.decode(soft[: 8 * len(hard)], False, effort)
                if word is not None:  # A descrambler turns each wrong symbol into several bits.
                    yield word, -(-int(np.bitwise_count(word ^ hard).sum()) // len(self._delays))
            return
        yield from ((hard, 0) for hard in blocks)
        tries = crc_search.max_tries(8 * layout.crc_bytes, effort) - len(blocks)
        for n, hard in enumerate(blocks):
            share = tries // (len(blocks) - n)  # A wrong length must leave tries for the right one.
            block, changed, tried = self._search(symbols, start, hard, prior, share)
            tries -= tried
            yield block, changed

    def _read(
        self, symbols: Symbols, llr: Array, mode: Mode, effort: str, prior: float, sync: Sync
    ) -> Packet | None:
        layout, start = self._layout, sync.first + len(self._patterns[0])
        marker = sync.sign * llr[sync.first : start]
        prior *= max(_sync_chance(marker, pattern) for pattern in self._patterns)
        received = llr[start:][: len(self._places)]
        bits = len(received) // 8 * 8
        soft = sync.sign * received[self._places[:bits]] * self._signs[:bits]
        for block, changed in self._candidates(symbols, start, soft, prior, effort):
            # Digital silence has LLRs of 0, and a CRC that starts at 0 would pass it.
            if block is not None and self._is_valid(block) and soft[: 8 * len(block)].any():
                first = 0 if layout.keep_header else layout.header_bytes
                data = block[first : len(block) - layout.crc_bytes - layout.parity_bytes].tobytes()
                word_at = start - 4 * len(layout.sync)
                return Packet(data, word_at, start + 8 * len(block), changed, mode)
        return None

    def read(self, symbols: Symbols, mode: Mode, effort: str, is_known: bool) -> list[Packet]:
        """Return the packets. If the mode is not known, each needs more evidence."""
        llr = symbols.llr
        if len(self._delays) > 1:
            llr = scramblers.descramble(llr, self._delays)
        score, prior = (SEARCH_SCORE, 1.0) if is_known else (SURE_SCORE, UNKNOWN_MODE_PRIOR)
        found = {s.first: s for p in self._patterns for s in sync_words.find(llr, p, score)}
        syncs = sorted(found.values(), key=lambda sync: -sync.score)
        read = functools.partial(self._read, symbols, llr, mode, effort, prior)
        return sync_words.read_each(syncs, len(llr), read)


# The cache has room for the built-in layouts, and for several times as many as a user may describe.
_reader = functools.lru_cache(8 * MAX_LAYOUTS)(Reader)


def deframe(symbols: Symbols, mode: Mode, effort: str, is_known: bool = True) -> list[Packet]:
    layout = mode.layout
    assert layout is not None
    return _reader(layout).read(symbols, mode, effort, is_known)


DEFRAMER = Deframer(
    deframe,
    functools.partial(deframe, is_known=False),
    crc_search.max_tries(16, "max") * crc_search.false_pass_chance(16),
    soft_reed_solomon.warm_up,
)
