"""Deframe AO-40 FEC, which the FUNcube satellites, QO-100, SMOG and ATL-1 send.

    256 bytes → two Reed-Solomon (160, 128) codewords, byte by byte → CCSDS randomiser
              → convolutional code → 65 lines of 80 symbols, filled by columns and sent by lines

The first column is the sync word, so its bits are 80 symbols apart, and a fade is spread evenly
over the code. The short form has one codeword, in 52 lines of 51 symbols. SMOG-1 ends the data with
a CRC, which stays in the packet.

Over DBPSK, the differential code and the convolutional code are decoded in turns, as a turbo code.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.coding import convolutional, differential, soft_reed_solomon
from coherer_decoder.coding.convolutional import KNOWN, MEMORY
from coherer_decoder.coding.crc import Checker
from coherer_decoder.coding.reed_solomon import PARITY
from coherer_decoder.satellite.framings import codeblocks, steady_clock, sync_words
from coherer_decoder.satellite.framings.sync_words import SYNC_MARGIN, Sync, bits_of
from coherer_decoder.satellite.symbols import Deframer, Packet, Symbols
from coherer_dsp.satellite.downlink import Mode
from coherer_dsp.satellite.layouts import CRCS

SYNC = np.array([*map(int, "11111110000111011110010110010010000001000100110001011101011011000")])
DATA_BYTES = 128  # in each codeword
MIN_SCORE = 4.0  # Noise reaches this in 3 places of 100,000, and each costs a decoding.
MAX_MISSING_SHARE = 0.3  # With more of a packet outside the symbols, the rest cannot be decoded.
# The most passes through the convolutional code. More decode a little weaker DBPSK.
MAX_PASSES = {"fast": 3, "balanced": 8, "max": 16}
EXTRINSIC_SCALE = 0.75  # Max-log-MAP overrates its own output, which this makes up for.
_CRC = Checker(*msgspec.structs.astuple(CRCS["arc"]))


class Shape(NamedTuple):
    """The size of a form's interleaver."""

    lines: int
    line_symbols: int
    skipped: int  # the symbols before the code's first, by columns
    codewords: int

    @property
    def symbols(self) -> int:
        return self.lines * self.line_symbols

    @property
    def code_places(self) -> Array:
        """The place in a packet of each symbol of the convolutional code."""
        by_columns = np.arange(self.symbols).reshape(self.lines, -1).T.ravel()
        bits = 8 * self.codewords * (DATA_BYTES + PARITY) + MEMORY
        return by_columns[self.skipped :][: 2 * bits]


LONG_SHAPE, SHORT_SHAPE = Shape(65, 80, 65, 2), Shape(52, 51, 80, 1)


class Reading(NamedTuple):
    """Symbols, with room for a packet to reach beyond both ends."""

    llr: Array
    phase_llr: Array | None
    places: Array  # of each of the demodulator's symbols

    @classmethod
    def of(cls, symbols: Symbols, numbers: Array, shape: Shape) -> "Reading":
        room = int(MAX_MISSING_SHARE * shape.symbols)

        def placed(llr: Array) -> Array:
            spread = np.zeros(numbers.max() + 1 + 2 * room, np.float32)
            spread[numbers + room] = llr
            return spread

        phase_llr = None if symbols.phase_llr is None else placed(symbols.phase_llr)
        return cls(placed(symbols.llr), phase_llr, numbers + room)

    def symbol_at(self, place: int) -> int:
        """Return the demodulator's index of a place, which may lie beyond its symbols."""
        nearest = min(int(np.searchsorted(self.places, place)), len(self.places) - 1)
        is_inside = self.places[0] <= place <= self.places[-1]
        return nearest if is_inside else nearest + place - int(self.places[nearest])


def _readings(symbols: Symbols, shape: Shape) -> Iterator[Reading]:
    """Yield the symbols as they came, and then with any slips of the clock undone."""
    yield Reading.of(symbols, np.arange(len(symbols.llr)), shape)
    if not steady_clock.has_fade(symbols.llr):
        return
    numbers = steady_clock.numbers(symbols.llr, symbols.positions)
    if (np.diff(numbers) != 1).any():
        yield Reading.of(symbols, numbers, shape)


def _find_syncs(llr: Array, shape: Shape, min_score: float) -> list[Sync]:
    """Return the sync word's places, the best first, with the scores of `sync_words.find`."""
    count, sizes = len(llr) - shape.symbols + 1, np.abs(llr)
    roots = np.copysign(np.sqrt(sizes), llr)
    sums = np.zeros(count, np.float32)
    for bit, at in zip(SYNC, range(0, shape.symbols, shape.line_symbols), strict=False):
        (np.add if bit else np.subtract)(sums, roots[at : at + count], out=sums)
    # A running sum down each column gives the sizes' total at every place.
    step = shape.line_symbols
    running = np.pad(sizes, (step, -len(sizes) % step)).reshape(-1, step).cumsum(0, float).ravel()
    totals = running[shape.symbols :][:count] - running[:count] + 1e-20
    return sync_words.ranked(np.arange(count), sums / np.sqrt(totals), min_score)


def _decode_block(reading: Reading, sync: Sync, shape: Shape, passes: int) -> Array | None:
    """Return the codewords' bytes as they were sent.

    A codeword that decodes fixes its bits in the trellis, which helps the other.
    """
    # The packet is taken with the symbol before it, which is DBPSK's first reference.
    taken = np.arange(sync.first - 1, sync.first + shape.symbols)
    llr, places = sync.sign * reading.llr[taken], shape.code_places + 1
    block = np.zeros((DATA_BYTES + PARITY, shape.codewords), np.uint8)
    sequence = codeblocks.randomise(block.ravel(), True)
    signs = (1 - 2 * bits_of(sequence).astype(np.float32)).reshape(*block.shape, 8)
    # The encoder starts and ends with a register of zeros.
    priors = np.pad(np.zeros(signs.size), MEMORY, constant_values=-KNOWN)
    known, undecoded = priors[MEMORY:-MEMORY].reshape(signs.shape), set(range(shape.codewords))
    fed_back = np.zeros(len(llr), np.float32)
    fed_back[1 :: shape.line_symbols] = KNOWN * (2 * SYNC[: shape.lines] - 1)
    for _ in range(passes):
        coded, was_undecoded = np.pad(llr[places], (2 * MEMORY, 0)), len(undecoded)
        bits = convolutional.decode(coded, priors, "CCSDS")[MEMORY:-MEMORY].reshape(signs.shape)
        for n in sorted(undecoded):
            word = soft_reed_solomon.decode((bits * signs)[:, n].ravel(), False, "fast")
            if word is not None:
                undecoded.remove(n)
                block[:, n] = word
                known[:, n] = KNOWN * (2.0 * bits_of(word).reshape(-1, 8) - 1) * signs[:, n]
        if not undecoded:
            return np.asarray(block.ravel() ^ sequence)
        if reading.phase_llr is not None:
            learnt = convolutional.extrinsic(coded, priors, "CCSDS")[2 * MEMORY :]
            fed_back[places] = EXTRINSIC_SCALE * learnt
            llr = sync.sign * differential.extrinsic(reading.phase_llr[taken], sync.sign * fed_back)
        elif len(undecoded) == was_undecoded:
            break
    return None


def _read(reading: Reading, shape: Shape, mode: Mode, effort: str, sync: Sync) -> Packet | None:
    sent = _decode_block(reading, sync, shape, MAX_PASSES[sync.effort_for(effort)])
    if sent is None or codeblocks.is_idle(sent):
        return None
    data = codeblocks.randomise(sent, True)[: shape.codewords * DATA_BYTES].tobytes()
    coded = convolutional.encode(np.pad(bits_of(sent), MEMORY), "CCSDS")
    wrong = (2 * coded - 1) * sync.sign * reading.llr[sync.first + shape.code_places] < 0
    return Packet(data, sync.first, sync.first + shape.symbols, int(wrong.sum()), mode)


def _deframe(
    shape: Shape, min_score: float, symbols: Symbols, mode: Mode, effort: str
) -> list[Packet]:
    if len(symbols.llr) < (1 - MAX_MISSING_SHARE) * shape.symbols:
        return []
    packets: list[Packet] = []
    for reading in _readings(symbols, shape):
        syncs = [
            sync
            for sync in _find_syncs(reading.llr, shape, min_score)
            if not any(p.first <= reading.symbol_at(sync.first + shape.symbols // 2) < p.end
                       for p in packets)
        ]  # fmt: skip
        read = functools.partial(_read, reading, shape, mode, effort)
        packets += [
            p._replace(first=reading.symbol_at(p.first), end=reading.symbol_at(p.end))
            for p in sync_words.read_each(syncs, len(reading.llr), read)
        ]
    return sorted(packets, key=lambda packet: packet.first)


def _warm_up() -> None:
    convolutional.extrinsic(np.zeros(2), np.zeros(1), "CCSDS")
    differential.extrinsic(np.zeros(2), np.zeros(2))
    soft_reed_solomon.warm_up()


def _deframer(shape: Shape) -> Deframer:
    return Deframer(
        functools.partial(_deframe, shape, MIN_SCORE),
        functools.partial(_deframe, shape, MIN_SCORE + SYNC_MARGIN),
        MAX_PASSES["max"] * codeblocks.FALSE_PACKET_CHANCE,
        _warm_up,
    )


def _with_crc(plain: Deframer) -> Deframer:
    """Return the form with a CRC. With no mode given, the plain form gives the same bytes."""

    def deframe(symbols: Symbols, mode: Mode, effort: str) -> list[Packet]:
        return [p for p in plain.deframe(symbols, mode, effort) if _CRC.compute(p.data) == 0]

    return plain._replace(deframe=deframe)


LONG, SHORT = _deframer(LONG_SHAPE), _deframer(SHORT_SHAPE)
LONG_WITH_CRC, SHORT_WITH_CRC = _with_crc(LONG), _with_crc(SHORT)
