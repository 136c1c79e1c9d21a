"""The framings of GomSpace's radios, each byte high bit first.

    AX100 ASM+Golay     [930b51de][Golay: length][randomised: data, parity]
    AX100 Reed-Solomon  [930b51de][length + 1][data, parity], all scrambled by G3RUH
    U482C               [c3aa6655][Golay: flags, length][data, coded as the flags say]

No checksum covers the length, so the likeliest few are tried, and the Reed-Solomon code decides.
"""

from typing import NamedTuple

import numpy as np

from coherer_decoder.coding import convolutional, golay, scramblers
from coherer_decoder.coding.reed_solomon import LENGTH, PARITY
from coherer_decoder.coding.soft_reed_solomon import Events
from coherer_decoder.satellite.framings import codeblocks, sync_words
from coherer_decoder.satellite.framings.sync_words import Sync, bits_of
from coherer_decoder.satellite.symbols import Packet, Symbols
from coherer_queues.frames.downlink import SYNC_BITS, Mode
from coherer_queues.kernels import Array

AX100_SYNC, U482C_SYNC = bits_of(bytes.fromhex("930b51de")), bits_of(bytes.fromhex("c3aa6655"))
CONVOLUTIONAL, RANDOMISED, REED_SOLOMON = 0x100, 0x200, 0x400  # U482C's flags
U482C_CONVENTION = "NASA-DSN uninverted"

# Headers tried for each sync word. Each costs a decoding, and the first is nearly always right.
HEADERS = {"fast": 2, "balanced": 3, "max": 6}
# A header is not tried if its cost is over the best one's by this many times the mean |LLR|.
MAX_HEADER_COST = 1.5
# A U482C frame may have no parity. It is then kept only if it should have fewer errors than this.
MAX_UNCHECKED_ERRORS = 1e-4

_WORDS = np.arange(4096)
_LENGTH_BYTES = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.float32)


class _Heard(NamedTuple):
    """From a sync word on, in its polarity."""

    first: int  # symbol
    marker: Array
    header: Array
    body: Array
    events: Events  # of the body


def _likeliest(costs: Array, allowed: Array, header: Array, effort: str) -> list[int]:
    limit = costs.min() + MAX_HEADER_COST * np.abs(header).mean()
    near = np.flatnonzero(allowed & (costs <= limit))
    return [int(n) for n in near[np.argsort(costs[near], kind="stable")][: HEADERS[effort]]]


def _true_length(word: Array, body: Array, randomised: bool, length_costs: Array) -> int:
    """A codeword with zeros appended is a codeword, so too great a length decodes as well."""
    shortest = max(len(np.trim_zeros(word, "b")), PARITY + 1)
    if shortest == len(word):
        return shortest
    soft = (scramblers.derandomise(body) if randomised else body)[8 * shortest : 8 * len(word)]
    against_zeros = (np.logaddexp(0, soft) - np.log(2)).reshape(-1, 8).sum(axis=1)
    costs = length_costs[shortest : len(word) + 1] + np.append(0, np.cumsum(against_zeros))
    return shortest + int(np.argmin(costs))


def _read_word(
    body: Array, events: Events | None, randomised: bool, length_costs: Array, effort: str
) -> Array | None:
    word = codeblocks.decode_word(body, randomised, effort, events and events.between(0, len(body)))
    return None if word is None else word[: _true_length(word, body, randomised, length_costs)]


def _packet(data: Array, sent: list[Array], heard: _Heard, mode: Mode) -> Packet:
    bits = np.concatenate(sent)
    wrong = bits != (np.concatenate([heard.marker, heard.header, heard.body])[: len(bits)] > 0)
    if mode.framing == "ax100-rs":  # the descrambler makes three errors of each
        padded = np.append(wrong, np.ones(17, bool))
        corrected = max((wrong & padded[12:-5] & padded[17:]).sum(), wrong.any())
    else:
        corrected = wrong.sum()
    return Packet(data.tobytes(), heard.first, heard.first + len(bits), int(corrected), mode)


def _read_ax100(heard: _Heard, mode: Mode, effort: str) -> Packet | None:
    if mode.framing == "ax100-rs":
        headers, randomised = _LENGTH_BYTES[1:], False
        costs = -headers @ heard.header
    else:
        by_flags = golay.costs(heard.header).reshape(16, 256)  # radios differ in their flags
        headers = golay.codewords()[256 * by_flags.argmin(axis=0) + _WORDS[:256]]
        costs, randomised = by_flags.min(axis=0), mode.randomised
    lengths = _WORDS[: len(costs)]
    allowed = (lengths > PARITY) & (8 * lengths <= len(heard.body))
    for length in _likeliest(costs, allowed, heard.header, effort):
        word = _read_word(heard.body[: 8 * length], heard.events, randomised, costs, effort)
        if word is not None:
            sent = [AX100_SYNC, headers[len(word)], bits_of(codeblocks.randomise(word, randomised))]
            return _packet(word[:-PARITY], sent, heard, mode)
    return None


def _u482c_bytes(header: Array | int) -> Array:
    """How many there are without the convolutional code, which has a tail of one byte."""
    return np.where(header & CONVOLUTIONAL, (header & 0xFF) // 2 - 1, header & 0xFF)


def _undo_convolution(body: Array, length: int) -> Array:
    """The register starts and ends at zero."""
    memory = convolutional.MEMORY
    llr = np.append(np.zeros(2 * memory), body[: 16 * (length + 1)])
    priors = np.pad(np.zeros(8 * length), (memory, 8), constant_values=-convolutional.KNOWN)
    return convolutional.decode(llr, priors, U482C_CONVENTION)[memory:-8]


def _read_unchecked(body: Array, randomised: bool) -> Array | None:
    sent, expected_errors = np.packbits(body > 0), np.exp(-np.minimum(np.abs(body), 30)).sum()
    if expected_errors > MAX_UNCHECKED_ERRORS or codeblocks.is_idle(sent):
        return None
    return codeblocks.randomise(sent, randomised)


def _read_u482c(heard: _Heard, mode: Mode, effort: str) -> Packet | None:
    costs, sizes = golay.costs(heard.header), _u482c_bytes(_WORDS)
    is_clean = np.array_equal(heard.marker > 0, U482C_SYNC) & (costs < 1e-3)
    allowed = np.where(_WORDS & REED_SOLOMON, sizes > PARITY, is_clean & (sizes > 0))
    allowed &= 8 * (_WORDS & 0xFF) <= len(heard.body)
    for guess in _likeliest(costs, allowed, heard.header, effort):
        flags, size, randomised = guess & ~0xFF, int(sizes[guess]), guess & RANDOMISED > 0
        if flags & CONVOLUTIONAL:
            headers, body, events = (
                flags + 2 * _WORDS[1:128],
                _undo_convolution(heard.body, size),
                None,
            )
        else:
            headers, body, events = flags + _WORDS[:256], heard.body[: 8 * size], heard.events
        if flags & REED_SOLOMON:
            word = _read_word(body, events, randomised, costs[headers], effort)
        else:
            word = _read_unchecked(body, randomised)
        if word is None:
            continue
        bits = bits_of(codeblocks.randomise(word, randomised))
        if flags & CONVOLUTIONAL:
            bits = convolutional.encode(np.pad(bits, (convolutional.MEMORY, 8)), U482C_CONVENTION)
        sent = [U482C_SYNC, golay.codewords()[headers[len(word)]], bits]
        return _packet(word[:-PARITY] if flags & REED_SOLOMON else word, sent, heard, mode)
    return None


def _descrambled(events: Events) -> Events:
    """Each now ends 17 bits later."""
    masks, reach = events.masks.astype(np.uint64), max(scramblers.G3RUH)
    spread = np.bitwise_xor.reduce([masks << np.uint64(reach - d) for d in scramblers.G3RUH])
    return Events(np.pad(events.costs, (reach, 0)), np.pad(spread, (reach, 0)))


def deframe(symbols: Symbols, mode: Mode, effort: str, margin: float = 0.0) -> list[Packet]:
    """A sync word must score `margin` more than is usually needed."""
    llr, events = symbols.llr, Events(symbols.error_costs, symbols.error_masks)
    pattern, reader = (
        (U482C_SYNC, _read_u482c) if mode.framing == "u482c" else (AX100_SYNC, _read_ax100)
    )
    body_at = SYNC_BITS + golay.BITS
    if mode.framing == "ax100-rs":
        llr, events = scramblers.descramble(llr, scramblers.G3RUH), _descrambled(events)
        body_at = SYNC_BITS + 8

    def read(sync: Sync) -> Packet | None:
        first, end = sync.first, sync.first + body_at + 8 * LENGTH
        marker, header, body = np.split(sync.sign * llr[first:end], [SYNC_BITS, body_at])
        heard = _Heard(first, marker, header, body, events.between(first + body_at, end))
        return reader(heard, mode, sync.worth(effort)) if len(body) else None

    syncs = sync_words.find(llr, pattern, sync_words.MIN_SCORE + margin)
    return sync_words.read_each(syncs, len(llr), read)
