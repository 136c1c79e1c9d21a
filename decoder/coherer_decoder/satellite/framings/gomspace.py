"""Deframe the framings of GomSpace's radios, which send each byte's high bit first.

    AX100 ASM+Golay     [930b51de][Golay: length][randomised: data, parity]
    AX100 Reed-Solomon  [930b51de][length + 1][data, parity], all scrambled by G3RUH
    FORESAIL-1          the same as AX100 ASM+Golay, with the sync word 1acffc1d
    U482C               [c3aa6655][Golay: flags, length][data, coded as the flags say]

The Reed-Solomon code does not cover the header. The few likeliest headers are therefore tried, and
the right one is the header with which the code decodes.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from coherer_core.kernels import Array
from coherer_decoder.coding import convolutional, golay, scramblers, soft_reed_solomon
from coherer_decoder.coding.convolutional import KNOWN, MEMORY
from coherer_decoder.coding.reed_solomon import LENGTH, PARITY
from coherer_decoder.coding.soft_reed_solomon import Events
from coherer_decoder.satellite.framings import codeblocks, slips, sync_words
from coherer_decoder.satellite.framings.sync_words import SYNC_MARGIN, Sync, bits_of
from coherer_decoder.satellite.symbols import Deframer, Packet, Symbols
from coherer_dsp.satellite.downlink import Mode
from coherer_dsp.satellite.framings import SYNC_BITS

AX100_SYNC, U482C_SYNC, FORESAIL_SYNC = (
    bits_of(bytes.fromhex(word)) for word in ("930b51de", "c3aa6655", "1acffc1d")
)
CONVOLUTIONAL, RANDOMISED, REED_SOLOMON = 0x100, 0x200, 0x400  # U482C's flags
U482C_CONVENTION = "NASA-DSN uninverted"

# The headers tried for each sync word. Each costs a decoding, and the first is nearly always right.
MAX_HEADERS = {"fast": 2, "balanced": 2, "max": 4}
# A header is not tried if its cost exceeds the best one's by this many times the mean |LLR|.
MAX_HEADER_COST = 1.2
# The most symbols that a packet may have lost or gained. Each costs about 0.5 ms if decoding fails.
MAX_SLIP = {"fast": 0, "balanced": 1, "max": 16}
# A U482C packet may have no parity. It is then kept only if its header needs no correction, to
# within this cost, and if the LLRs predict fewer than this many errors in its data.
MAX_UNCHECKED_HEADER_COST, MAX_UNCHECKED_ERRORS = 1e-2, 1e-4

_WORDS = np.arange(4096)  # all values of a Golay header
_LENGTH_BYTES = np.unpackbits(np.arange(1, 256, dtype=np.uint8)[:, None], axis=1).astype(np.float32)


class _Layout(NamedTuple):
    """The length and the coding that a header announces."""

    length: int  # in bytes, with the parity and without the convolutional code
    flags: int
    headers: Array  # for each length, the bits of the header that announces it with these flags
    costs: Array  # the cost of each of those headers


class _Variant(NamedTuple):
    """What sets one of these framings apart from the others."""

    sync: Array
    header_bits: int
    # It takes the sync word's and the header's LLRs, the bytes left, the mode and the effort.
    layouts: Callable[[Array, Array, int, Mode, str], Iterator[_Layout]]
    is_scrambled: bool = False  # by G3RUH's scrambler


def _likeliest(costs: Array, allowed: Array, header: Array, effort: str) -> list[int]:
    """Return the few allowed headers that have the lowest costs, the likeliest first."""
    limit = costs.min() + MAX_HEADER_COST * np.abs(header).mean()
    near = np.flatnonzero(allowed & (costs <= limit))
    return [int(n) for n in near[np.argsort(costs[near], kind="stable")][: MAX_HEADERS[effort]]]


def _byte_layouts(
    marker: Array, header: Array, max_bytes: int, mode: Mode, effort: str
) -> Iterator[_Layout]:
    return _by_length(
        header, max_bytes, effort, REED_SOLOMON, _LENGTH_BYTES, -_LENGTH_BYTES @ header
    )


def _golay_layouts(
    marker: Array, header: Array, max_bytes: int, mode: Mode, effort: str
) -> Iterator[_Layout]:
    by_flags = golay.costs(header).reshape(16, 256)  # An AX100's flags mean nothing.
    headers = golay.codewords()[256 * by_flags.argmin(axis=0) + _WORDS[:256]]
    flags = REED_SOLOMON | RANDOMISED * mode.randomised
    return _by_length(header, max_bytes, effort, flags, headers, by_flags.min(axis=0))


def _by_length(
    header: Array, max_bytes: int, effort: str, flags: int, headers: Array, costs: Array
) -> Iterator[_Layout]:
    lengths = _WORDS[: len(costs)]
    for length in _likeliest(costs, (lengths > PARITY) & (lengths <= max_bytes), header, effort):
        yield _Layout(length, flags, headers, costs)


def _u482c_layouts(
    marker: Array, header: Array, max_bytes: int, mode: Mode, effort: str
) -> Iterator[_Layout]:
    costs, on_air = golay.costs(header), _WORDS & 0xFF
    # The convolutional code adds a byte of tail.
    lengths = np.where(_WORDS & CONVOLUTIONAL, on_air // 2 - 1, on_air)
    is_certain = np.array_equal(marker > 0, U482C_SYNC) & (costs < MAX_UNCHECKED_HEADER_COST)
    allowed = np.where(_WORDS & REED_SOLOMON, lengths > PARITY, is_certain)
    for word in _likeliest(costs, allowed & (lengths > 0) & (on_air <= max_bytes), header, effort):
        flags = word & ~0xFF
        words = flags + (2 * _WORDS[1:128] if flags & CONVOLUTIONAL else _WORDS[:256])
        yield _Layout(int(lengths[word]), flags, golay.codewords()[words], costs[words])


def _undo_convolution(body: Array, length: int) -> Array:
    """Return the LLRs of `length` bytes, from a code whose register starts and ends at zero."""
    llr = np.append(np.zeros(2 * MEMORY), body[: 16 * (length + 1)])
    priors = np.pad(np.zeros(8 * length), (MEMORY, 8), constant_values=-KNOWN)
    return convolutional.decode(llr, priors, U482C_CONVENTION)[MEMORY:-8]


def _true_length(word: Array, soft: Array, length_costs: Array) -> int:
    """Return a codeword's likeliest length.

    A codeword with zeros appended is also a codeword, so a length that is too great decodes too.
    """
    shortest = max(len(np.trim_zeros(word, "b")), PARITY + 1)
    against_zeros = (np.logaddexp(0, soft[8 * shortest :]) - np.log(2)).reshape(-1, 8).sum(axis=1)
    costs = length_costs[shortest : len(word) + 1] + np.append(0, np.cumsum(against_zeros))
    return shortest + int(np.argmin(costs))


def _decode(body: Array, events: Events | None, layout: _Layout, effort: str) -> Array | None:
    """Return the packet's data and any parity, or None if it does not decode."""
    if layout.flags & CONVOLUTIONAL:
        body, events = _undo_convolution(body, layout.length), None
    soft = body[: 8 * layout.length]
    if layout.flags & RANDOMISED:
        soft = scramblers.derandomise(soft)
    if not layout.flags & REED_SOLOMON:
        expected_errors = np.exp(-np.minimum(np.abs(soft), 30)).sum()
        return np.packbits(soft > 0) if expected_errors < MAX_UNCHECKED_ERRORS else None
    word = soft_reed_solomon.decode(soft, False, effort, events and events.between(0, len(soft)))
    return None if word is None else word[: _true_length(word, soft, layout.costs)]


def _repair_slip(body: Array, layout: _Layout, effort: str) -> Array | None:
    """Return the body with a slip of timing undone, or None if none is found."""
    if layout.flags & (CONVOLUTIONAL | REED_SOLOMON) != REED_SOLOMON or not MAX_SLIP[effort]:
        return None

    def word_of(llr: Array) -> Array:
        sent = np.packbits(llr[: 8 * layout.length] > 0)
        return codeblocks.randomise(sent, layout.flags & RANDOMISED > 0)

    return slips.repair(
        body, slips.shifted(body, MAX_SLIP[effort]), word_of, range(0, len(body), 8)
    )


def _corrected_bits(wrong: Array, variant: _Variant) -> int:
    if not variant.is_scrambled:
        return int(wrong.sum())
    # The descrambler turns each error into three.
    padded = np.append(wrong, np.ones(17, bool))
    return int(max((wrong & padded[12:-5] & padded[17:]).sum(), wrong.any()))


def _read(
    variant: _Variant, llr: Array, events: Events, mode: Mode, effort: str, sync: Sync
) -> Packet | None:
    """Return the packet at a sync word, or None if no likely header decodes."""
    body_at = SYNC_BITS + variant.header_bits
    end, effort = sync.first + body_at + 8 * LENGTH, sync.effort_for(effort)
    marker, header, body = np.split(sync.sign * llr[sync.first : end], [SYNC_BITS, body_at])
    if len(body) == 0:
        return None
    layouts = variant.layouts(marker, header, len(body) // 8, mode, effort)
    for rank, layout in enumerate(layouts):
        received, word = (
            body,
            _decode(body, events.between(sync.first + body_at, end), layout, effort),
        )
        may_have_slipped = word is None and rank == 0 and sync.score >= sync_words.SURE_SCORE
        if may_have_slipped and (repaired := _repair_slip(body, layout, effort)) is not None:
            received, word = repaired, _decode(repaired, None, layout, effort)
        if word is None:
            continue
        sent = codeblocks.randomise(word, layout.flags & RANDOMISED > 0)
        if codeblocks.is_idle(sent):
            return None
        bits = bits_of(sent)
        if layout.flags & CONVOLUTIONAL:
            bits = convolutional.encode(np.pad(bits, (MEMORY, 8)), U482C_CONVENTION)
        bits = np.concatenate([variant.sync, layout.headers[len(word)], bits])
        wrong = bits != (np.concatenate([marker, header, received])[: len(bits)] > 0)
        data = (word[:-PARITY] if layout.flags & REED_SOLOMON else word).tobytes()
        return Packet(
            data, sync.first, sync.first + len(bits), _corrected_bits(wrong, variant), mode
        )
    return None


def _descrambled(events: Events) -> Events:
    """Return the error events as they are after the descrambler, which ends each 17 bits later."""
    masks, reach = events.masks.astype(np.uint64), max(scramblers.G3RUH)
    spread = np.bitwise_xor.reduce([masks << np.uint64(reach - d) for d in scramblers.G3RUH])
    return Events(np.pad(events.costs, (reach, 0)), np.pad(spread, (reach, 0)))


def _deframe(
    variant: _Variant, symbols: Symbols, mode: Mode, effort: str, margin: float = 0.0
) -> list[Packet]:
    """Return the packets whose sync words score `margin` more than the usual threshold."""
    llr, events = symbols.llr, Events(symbols.error_costs, symbols.error_masks)
    if variant.is_scrambled:
        llr, events = scramblers.descramble(llr, scramblers.G3RUH), _descrambled(events)
    syncs = sync_words.find(llr, variant.sync, sync_words.MIN_SCORE + margin)
    return sync_words.read_each(
        syncs, len(llr), lambda sync: _read(variant, llr, events, mode, effort, sync)
    )


def _recognise_randomiser(symbols: Symbols, mode: Mode, effort: str) -> list[Packet]:
    packets, recognise = [], _deframer(_AX100_GOLAY).recognise
    for packet in recognise(symbols, mode, effort):
        data = np.frombuffer(packet.data, np.uint8)
        if len(data) < LENGTH - PARITY or not codeblocks.seems_unrandomised(data):
            packets.append(packet)
    return packets or recognise(symbols, replace(mode, randomised=False), effort)


def _warm_up() -> None:
    _undo_convolution(np.zeros(32, np.float32), 1)
    soft_reed_solomon.warm_up()


def _deframer(variant: _Variant) -> Deframer:
    deframe = functools.partial(_deframe, variant)
    chance = MAX_HEADERS["max"] * codeblocks.FALSE_PACKET_CHANCE
    return Deframer(deframe, functools.partial(deframe, margin=SYNC_MARGIN), chance, _warm_up)


_AX100_GOLAY = _Variant(AX100_SYNC, golay.BITS, _golay_layouts)
AX100_GOLAY = _deframer(_AX100_GOLAY)._replace(recognise=_recognise_randomiser)
AX100_RS = _deframer(_Variant(AX100_SYNC, 8, _byte_layouts, is_scrambled=True))
FORESAIL = _deframer(_AX100_GOLAY._replace(sync=FORESAIL_SYNC))
U482C = _deframer(_Variant(U482C_SYNC, golay.BITS, _u482c_layouts))._replace(
    false_packet_chance=MAX_UNCHECKED_ERRORS
)
