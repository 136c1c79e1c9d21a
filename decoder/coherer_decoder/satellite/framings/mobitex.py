"""Deframe Mobitex and Mobitex-NX, as the CMX909 and CMX990 modems send them.

    on the air: [sync word: 16 bits][header][1 to 32 blocks of 240 bits, scrambled]
    a packet:   [control: 2 bytes][callsign, CRC][18 bytes a block][aa][failed blocks: 4 bytes][bb]

A block has 18 bytes and their CRC. Each byte is a word of a (12, 8) code, and the 20 words are
interleaved bit by bit. Not every layout has the callsign.

A frame with one good block gives a packet. A block that fails its CRC stays in the packet, and has
its bit set in the little-endian mask near the end. All of its symbols count as corrected.

BEESAT-9 has Mobitex-NX's header, but sends 32 blocks whatever that header counts. Each frame of
either framing is read as the one that its blocks show, since the other would give wrong bytes.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from coherer_core.kernels import Array
from coherer_decoder.coding import crc, short_codes, surprisal
from coherer_decoder.satellite.framings import mobitex_header as header
from coherer_decoder.satellite.framings import sync_words
from coherer_decoder.satellite.framings.mobitex_header import (
    CALLSIGN_BITS,
    CODEWORDS,
    CONTROL_BITS,
)
from coherer_decoder.satellite.framings.sync_words import Sync, bits_of
from coherer_decoder.satellite.symbols import Deframer, Packet, Symbols
from coherer_dsp.satellite.downlink import Mode

SYNC_BITS, WORDS, WORD_BITS, DATA_BYTES, CRC_BITS, MAX_BLOCKS = 16, 20, 12, 18, 16, 32
BLOCK_BITS = WORDS * WORD_BITS

# The sync word is so short that noise reaches the first score in 1 place of 100. With no mode
# given the second applies, which noise reaches in 1 place of 1,500.
MIN_SCORE, MIN_SCORE_TO_RECOGNISE = 2.5, 3.2
# A sync word is followed up only if the parity checks of one of its first blocks score this, in
# standard deviations of noise. A clean block scores 8.9.
MIN_BLOCK_SCORE, SCORED_BLOCKS = 4.0, 4
# A frame needs one block that random bits would imitate with under this chance, at each of these
# mean sizes of the LLRs.
FALSE_BLOCK_CHANCE, MEAN_SIZES = 1e-10, (3.0, 5.0, 8.0, 14.0)
_MAX_SURPRISAL = surprisal.limit(BLOCK_BITS - 8 * DATA_BYTES, FALSE_BLOCK_CHANCE)
# That leaves the errors in a true frame, of which wrong control bytes are the likeliest.
FALSE_PACKET_CHANCE = header.MAX_DOUBT


def _scrambler_signs() -> Array:
    bits = [1] * 9
    while len(bits) < MAX_BLOCKS * BLOCK_BITS:
        bits.append(bits[-9] ^ bits[-5])  # x^9 + x^5 + 1
    return 1 - 2 * np.array(bits, np.float32)


_SIGNS = _scrambler_signs()
# The six bits of a word that each parity check sums.
_CHECKED_BITS = np.hstack([header.CHECKS, np.eye(4)]).nonzero()[1].reshape(4, -1)
_CRC = crc.Checker(CRC_BITS, 0x1021, 0xFFFF, 0xFFFF, reflected=True)  # that of HDLC


class Blocks(NamedTuple):
    data: bytes
    failed: int  # Bit n is set if block n failed its CRC.
    corrected_bits: int
    llr_factor: float  # This makes the LLRs fit the errors in the blocks.


class Layout(NamedTuple):
    has_callsign: bool
    blocks: Callable[[bytes], int]  # It takes the control bytes.

    @property
    def header_bits(self) -> int:
        return SYNC_BITS + CONTROL_BITS + CALLSIGN_BITS * self.has_callsign


CLASSIC = Layout(False, lambda control: control[1])
NX = Layout(True, lambda control: control[0] % MAX_BLOCKS + 1)
BEESAT_9, BEESAT_9_CALLSIGN = NX._replace(blocks=lambda _: MAX_BLOCKS), b"DP0BEM"
CLASSIC_SYNC, NX_SYNC = bits_of(b"\x57\x65"), bits_of(b"\x0e\xf0")
# Each framing's sync word and layouts.
FRAMINGS = {
    "mobitex": (CLASSIC_SYNC, (CLASSIC, NX)),
    "mobitex-nx": (NX_SYNC, (NX,)),
    "beesat-1": (NX_SYNC, (NX._replace(has_callsign=False),)),
    "beesat-9": (NX_SYNC, (BEESAT_9,)),
}


def _words(llr: Array) -> Array:
    """Descramble whole blocks along the last axis, and index them by block, word and bit."""
    plain = llr * _SIGNS[: llr.shape[-1]]
    return np.asarray(plain.reshape(*llr.shape[:-1], -1, WORD_BITS, WORDS).swapaxes(-1, -2))


def _block_scores(soft: Array) -> Array:
    """Score each whole block's parity checks, from the tanh of half of each LLR."""
    checks = _words(soft)[..., _CHECKED_BITS].prod(axis=-1)
    sums, powers = checks.sum(axis=(-2, -1)), np.square(checks).sum(axis=(-2, -1))
    return np.asarray(sums / np.sqrt(powers + 1e-20))


def _with_blocks(llr: Array, syncs: list[Sync], layout: Layout) -> list[Sync]:
    """Return the sync words that a block seems to follow, with its score, the best first."""
    if not syncs:
        return []
    starts = np.array([sync.first + layout.header_bits for sync in syncs])
    places = starts[:, None] + np.arange(SCORED_BLOCKS * BLOCK_BITS)
    soft = np.tanh(llr.take(places, mode="clip") / 2) * (places < len(llr))
    scores = _block_scores(soft).max(axis=1)
    best = np.argsort(-scores)[: np.count_nonzero(scores > MIN_BLOCK_SCORE)]
    return [syncs[n]._replace(score=float(scores[n])) for n in best]


def _passes(block: list[int]) -> bool:
    return _CRC.compute(bytes(block[:DATA_BYTES])) == block[-2] << 8 | block[-1]


def _read_blocks(llr: Array, effort: str) -> Blocks | None:
    """Decode whole blocks. Return None unless one of them is beyond what noise could give."""
    words, blocks, failed = _words(llr), [], []
    factor = short_codes.calibration(words, CODEWORDS)
    for costs in short_codes.word_costs(short_codes.limited(factor * words), CODEWORDS):
        block = short_codes.search(costs, _passes, CRC_BITS, effort)
        blocks.append(block or costs.argmin(axis=1))
        failed.append(block is None)
    good = np.logical_not(failed)
    wrong = (CODEWORDS[np.array(blocks)] != (words > 0))[good].reshape(-1, BLOCK_BITS)
    sizes = np.abs(words[good]).reshape(-1, BLOCK_BITS)
    if not any(
        surprisal.least(*block, MEAN_SIZES) < _MAX_SURPRISAL
        for block in zip(sizes, wrong, strict=True)
    ):
        return None
    return Blocks(
        np.array(blocks, np.uint8)[:, :DATA_BYTES].tobytes(),
        sum(bit << n for n, bit in enumerate(failed)),
        int(wrong.sum()) + BLOCK_BITS * sum(failed),
        factor,
    )


def _is_followed(llr: Array, count: int) -> bool:
    """Return whether any good block of the same frame follows the first `count` blocks."""
    llr = llr[: min(len(llr) // BLOCK_BITS, MAX_BLOCKS) * BLOCK_BITS]
    if len(llr) <= count * BLOCK_BITS:
        return False
    is_tried = _block_scores(np.tanh(llr / 2))[count:] > MIN_BLOCK_SCORE
    is_tried[0] = True
    return any(
        short_codes.search(costs, _passes, CRC_BITS, "fast") is not None
        for costs in short_codes.word_costs(_words(llr)[count:][is_tried], CODEWORDS)
    )


def _read(symbols: Symbols, layout: Layout, mode: Mode, effort: str, sync: Sync) -> Packet | None:
    first, start = sync.first + SYNC_BITS, sync.first + layout.header_bits
    if (control := header.read_control(header.Received.of(symbols, first, sync.sign))) is None:
        return None
    count = layout.blocks(control)
    end = start + count * BLOCK_BITS
    if not 0 < count <= MAX_BLOCKS or end > len(symbols.llr):
        return None
    if (blocks := _read_blocks(sync.sign * symbols.llr[start:end], effort)) is None:
        return None
    # The blocks' errors show how far the LLRs can be trusted, so the control bytes are read again.
    received = header.Received.of(symbols, first, sync.sign, blocks.llr_factor)
    callsign = header.read_callsign(received) if layout.has_callsign else b""
    if callsign is None or header.read_control(received) != control:
        return None
    was_repaired = (bits_of(control) != (received.llr[:CONTROL_BITS] > 0)).any()
    if was_repaired and _is_followed(sync.sign * symbols.llr[start:], count):
        return None  # The repair cut the number of blocks.
    sent = np.append(FRAMINGS[mode.framing][0], bits_of(control + callsign))
    corrected = int(np.count_nonzero(sent != (sync.sign * symbols.llr[sync.first : start] > 0)))
    trailer = b"\xaa" + blocks.failed.to_bytes(4, "little") + b"\xbb"
    data = control[:2] + callsign + blocks.data + trailer
    return Packet(data, sync.first, end, corrected + blocks.corrected_bits, mode, not blocks.failed)


def _read_nx(symbols: Symbols, _: Layout, mode: Mode, effort: str, sync: Sync) -> Packet | None:
    """Read a frame as Mobitex-NX or as BEESAT-9. Where nothing shows which, `mode` decides."""
    nx, beesat_9 = (replace(mode, framing=name) for name in ("mobitex-nx", "beesat-9"))
    counted = _read(symbols, NX, nx, effort, sync)
    if counted is None:
        is_asked = mode == beesat_9
        return _read(symbols, BEESAT_9, mode, effort, sync) if is_asked else None
    if (count := NX.blocks(counted.data)) == MAX_BLOCKS:
        return counted._replace(mode=mode)
    if (
        counted.data[2:8] == BEESAT_9_CALLSIGN
        or (mode == beesat_9 and not counted.is_whole)
        or _is_followed(sync.sign * symbols.llr[sync.first + NX.header_bits :], count)
    ):
        return _read(symbols, BEESAT_9, beesat_9, effort, sync)
    return counted


def deframe(
    symbols: Symbols, mode: Mode, effort: str, min_score: float = MIN_SCORE
) -> list[Packet]:
    llr, (word, layouts) = symbols.llr, FRAMINGS[mode.framing]
    syncs, packets = sync_words.find(llr, word, min_score), []
    read = _read_nx if mode.framing in ("mobitex-nx", "beesat-9") else _read
    for layout in layouts:
        reader = functools.partial(read, symbols, layout, mode, effort)
        packets += sync_words.read_each(_with_blocks(llr, syncs, layout), len(llr), reader)
    return sorted(packets, key=lambda packet: packet.first)


def _recognise(symbols: Symbols, mode: Mode, effort: str) -> list[Packet]:
    return deframe(symbols, mode, effort, MIN_SCORE_TO_RECOGNISE)


def _recognise_nx(symbols: Symbols, mode: Mode, effort: str) -> list[Packet]:
    """Return the packets. If a header counts 32 blocks, only its callsign shows the framing."""
    beesat_9 = replace(mode, framing="beesat-9")
    return [
        packet._replace(mode=beesat_9) if packet.data[2:8] == BEESAT_9_CALLSIGN else packet
        for packet in _recognise(symbols, mode, effort)
    ]


DEFRAMER = Deframer(deframe, _recognise, FALSE_PACKET_CHANCE)
NX_DEFRAMER = DEFRAMER._replace(recognise=_recognise_nx)
# With no mode given, `NX_DEFRAMER` finds this framing.
BEESAT_9_DEFRAMER = DEFRAMER._replace(recognise=lambda *_: [])
