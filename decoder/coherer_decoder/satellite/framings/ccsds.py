"""Deframe the Reed-Solomon and concatenated framings of CCSDS 131.0-B.

    [1acffc1d][randomised: data, parity of `interleaving` codewords, byte by byte]

The whole of that may then be coded differentially, and after that by the convolutional code.

With no mode given, the sync word's form on the air gives the convolutional convention and the
precoding. The Reed-Solomon code gives the other options, since only the right layout is near a
codeword.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import get_args

import numpy as np
from msgspec.structs import replace

from coherer_core.kernels import Array
from coherer_decoder.coding import convolutional, reed_solomon, scramblers, soft_reed_solomon
from coherer_decoder.coding.convolutional import KNOWN, MEMORY
from coherer_decoder.coding.reed_solomon import FROM_DUAL, LENGTH, PARITY
from coherer_decoder.satellite.framings import codeblocks, slips, sync_words
from coherer_decoder.satellite.framings.sync_words import SURE_SCORE, SYNC_MARGIN, Sync, bits_of
from coherer_decoder.satellite.symbols import Deframer, Packet, Symbols
from coherer_dsp.satellite.downlink import Convolutional, Mode
from coherer_dsp.satellite.framings import SYNC_BITS

SYNC = bits_of(bytes.fromhex("1acffc1d"))
# Decoding these bits beyond a packet makes its last bits as reliable as the rest.
FLUSH_BITS = 32
# The coded sync word is longer and noisier than a plain one. Noise reaches this score in 3 places
# of 100,000.
MIN_CODED_SCORE = 4.0
# The most symbols that a packet may have lost or gained. Each costs two passes of the trellis.
MAX_SLIP = {"fast": 0, "balanced": 0, "max": 1}
# In counting corrections, the polarity is taken as steady over this many symbols.
_POLARITY_SYMBOLS = 64

DEPTHS = (1, 5, 4, 2, 3, 8)  # the interleaving depths that CCSDS allows, the commonest first
# The sync words that are tried for each form of CCSDS. Each costs a search of all the layouts.
MAX_SYNCS = {"fast": 1, "balanced": 2, "max": 4}
# The most errors in a codeword of unknown length. A wrong length shows so few once in 2^32 times.
MAX_ERRORS = 14
# Lengths are first tried this far apart. Each byte too many or too few counts as an error.
LENGTH_STEP = {"fast": 8, "balanced": 4, "max": 2}


def symbols_per_bit(mode: Mode) -> int:
    return 2 if mode.framing == "ccsds-concatenated" else 1


def _block_bytes(mode: Mode) -> int:
    return mode.frame_size + mode.interleaving * PARITY


def _frame_symbols(mode: Mode) -> int:
    return (SYNC_BITS + 8 * _block_bytes(mode)) * symbols_per_bit(mode)


def channel_bits(bits: Array, mode: Mode) -> Array:
    """Encode bits for the channel.

    The convolutional code's first 12 symbols are left out, since they depend on earlier bits.
    """
    if mode.differential:
        bits = np.cumsum(bits, dtype=np.int64) % 2
    return convolutional.encode(bits, mode.convolutional) if symbols_per_bit(mode) == 2 else bits


def find_syncs(llr: Array, mode: Mode, margin: float = 0.0) -> list[Sync]:
    """Return the sync words that score `margin` more than the usual threshold."""
    pattern = channel_bits(SYNC, mode)
    if symbols_per_bit(mode) == 1:
        return sync_words.find(llr, pattern, sync_words.MIN_SCORE + margin)
    return sync_words.find(llr, pattern, MIN_CODED_SCORE + margin, 2 * MEMORY)


def soft_bits(received: Array, mode: Mode, priors: Array) -> Array:
    """Return a data bit's LLR for each of the `priors`, from symbols that start at a sync word."""
    count = (SYNC_BITS + len(priors) + FLUSH_BITS) * symbols_per_bit(mode)
    soft = np.zeros(count, np.float32)
    soft[: len(received)] = received[:count]
    if symbols_per_bit(mode) == 2:
        priors = np.concatenate([KNOWN * (2.0 * SYNC - 1), priors, np.zeros(FLUSH_BITS)])
        soft = convolutional.decode(soft, priors, mode.convolutional, mode.differential)
    elif mode.differential:
        soft = scramblers.descramble(soft, scramblers.DIFFERENTIAL)
    return soft[SYNC_BITS:-FLUSH_BITS]


def _decode_block(received: Array, mode: Mode, effort: str) -> tuple[Array, Array] | None:
    """Return the codeblock's corrected bytes as they were sent, and its first hard decisions.

    Each codeword that decodes fixes its bits in the trellis, which helps the codewords that are
    interleaved with it.
    """
    depth = mode.interleaving
    length = mode.frame_size // depth + PARITY
    sequence = codeblocks.randomise(np.zeros(length * depth, np.uint8), mode.randomised)
    signs = (1 - 2 * bits_of(sequence).astype(np.float32)).reshape(length, depth, 8)
    block, priors = np.zeros((length, depth), np.uint8), np.zeros_like(signs)
    soft = soft_bits(received, mode, priors.ravel())
    hard, undecoded = np.packbits(soft > 0), list(range(depth))
    while True:
        words, failed = soft.reshape(signs.shape) * signs, []
        for n in undecoded:
            word = soft_reed_solomon.decode(words[:, n].ravel(), mode.dual_basis, effort)
            if word is None:
                failed.append(n)
            else:
                block[:, n] = word
                priors[:, n] = KNOWN * (2.0 * bits_of(word).reshape(-1, 8) - 1) * signs[:, n]
        if not failed:
            return block.ravel() ^ sequence, hard
        if failed == undecoded or symbols_per_bit(mode) == 1:
            return None
        soft, undecoded = soft_bits(received, mode, priors.ravel()), failed


def _repair_slip(received: Array, mode: Mode, effort: str) -> Array | None:
    """Return the symbols with a slip of timing or polarity undone, or None if none is found."""
    priors = np.zeros(8 * _block_bytes(mode))

    def first_word(llr: Array) -> Array:
        sent = np.packbits(soft_bits(llr, mode, priors) > 0)
        word = codeblocks.randomise(sent, mode.randomised)[:: mode.interleaving]
        return FROM_DUAL[word] if mode.dual_basis else word

    readings = [
        *slips.shifted(received, MAX_SLIP[effort]),
        *([] if mode.differential else [-received]),
    ]
    per_bit = symbols_per_bit(mode)
    byte_starts = range(SYNC_BITS * per_bit, len(received), 8 * mode.interleaving * per_bit)
    return slips.repair(received, readings, first_word, byte_starts) if readings else None


def _is_misread(errors: Array, after: Array, sync: Sync, mode: Mode) -> bool:
    """Return whether a codeblock may have decoded in a wrong position or polarity.

    A codeword of full length is still a codeword if it is rotated by bytes, or inverted. A false
    sync word near a true one therefore decodes, with errors at one end. A packet whose polarity
    slips at its start also decodes, and then either its first bytes or the next sync word are
    inverted.
    """
    if len(errors) < (LENGTH - PARITY // 2) * mode.interleaving:
        return False
    if sync.score < SURE_SCORE and (errors[0] or errors[-1]):
        return True
    is_next_inverted = any(s.first == 0 and s.sign < 0 for s in find_syncs(after, mode))
    return not mode.differential and (errors[0] == 0xFF or is_next_inverted)


def _corrected_bits(received: Array, sent: Array, mode: Mode) -> int:
    bits = channel_bits(np.concatenate([SYNC, bits_of(sent)]), mode)
    wrong = bits != (received[: _frame_symbols(mode)][-len(bits) :] > 0)
    blocks = np.arange(0, len(wrong) - _POLARITY_SYMBOLS // 2, _POLARITY_SYMBOLS)
    counts, sizes = np.add.reduceat(wrong, blocks, dtype=int), np.diff(blocks, append=len(wrong))
    return int(np.minimum(counts, sizes - counts).sum())


def _read_without_slip(received: Array, sync: Sync, mode: Mode, effort: str) -> Packet | None:
    """Return the packet at a sync word, assuming that no symbol has slipped."""
    # Ordered-statistics decoding gains nothing on the bursts of errors that the trellis leaves.
    effort = sync.effort_for(effort) if symbols_per_bit(mode) == 1 else "fast"
    if (decoded := _decode_block(received, mode, effort)) is None:
        return None
    (sent, hard), length = decoded, _frame_symbols(mode)
    if codeblocks.is_idle(sent) or _is_misread(sent ^ hard, received[length:], sync, mode):
        return None
    data = codeblocks.randomise(sent, mode.randomised)[: mode.frame_size].tobytes()
    return Packet(
        data, sync.first, sync.first + length, _corrected_bits(received, sent, mode), mode
    )


def _read(llr: Array, mode: Mode, effort: str, sync: Sync) -> Packet | None:
    length = _frame_symbols(mode)
    if sync.first + length > len(llr):
        return None
    received = sync.sign * llr[sync.first :][: length + SYNC_BITS * symbols_per_bit(mode)]
    packet = _read_without_slip(received, sync, mode, effort)
    if (
        packet
        or sync.score < SURE_SCORE
        or (repaired := _repair_slip(received, mode, effort)) is None
    ):
        return packet
    return _read_without_slip(repaired, sync, mode, effort)


def deframe(symbols: Symbols, mode: Mode, effort: str) -> list[Packet]:
    llr = symbols.llr
    data_bytes, left_over = divmod(mode.frame_size, mode.interleaving)
    if left_over or data_bytes > LENGTH - PARITY:
        return []
    reader = functools.partial(_read, llr, mode, effort)
    return sync_words.read_each(find_syncs(llr, mode), len(llr), reader)


def _codeword_length(stream: Array, effort: str) -> int | None:
    """Return the length of the codeword that starts the stream, or None if that is in doubt."""
    step = LENGTH_STEP[effort]
    # A run of any one byte is near a codeword, so it is no evidence.
    changes = np.cumsum(np.diff(stream, prepend=0) != 0)
    lengths = np.arange(len(stream), PARITY, -step)
    lengths = lengths[changes[lengths - 1] > 2 * MAX_ERRORS + 1]
    if (
        len(lengths) == 0
        or (errors := reed_solomon.errors_by_length(stream, lengths)).min() > MAX_ERRORS
    ):
        return None
    word = np.pad(stream[: lengths[errors.argmin()]], (0, LENGTH - lengths[errors.argmin()]))
    found = reed_solomon.error_patterns(reed_solomon.syndromes(word), np.arange(LENGTH), range(1))
    length = max((len(np.trim_zeros(word ^ pattern, "b")) for pattern, *_ in found), default=0)
    # A zero after the codeword may be its last parity byte. A run of zeros is taken for idle fill.
    after = stream[length : length + 2].tolist()
    if after[:1] == [0] and after != [0, 0]:
        return LENGTH if length == LENGTH - 1 else None
    return length if length > PARITY else None


def _layouts(sent: Array, mode: Mode, effort: str) -> Iterator[Mode]:
    """Yield the CCSDS modes in which the bytes after a sync word start with a codeword."""
    plain = codeblocks.randomise(sent, True)
    for depth, randomised, dual_basis in itertools.product(DEPTHS, (True, False), (True, False)):
        stream = (plain if randomised else sent)[::depth][:LENGTH]
        if length := _codeword_length(FROM_DUAL[stream] if dual_basis else stream, effort):
            size = depth * (length - PARITY)
            if length == LENGTH and randomised and codeblocks.seems_unrandomised(plain[:size]):
                continue
            layout = replace(mode, frame_size=size, interleaving=depth, dual_basis=dual_basis)
            yield replace(layout, randomised=randomised)


def _recognise_layout(symbols: Symbols, mode: Mode, effort: str) -> list[Packet]:
    llr = symbols.llr
    for sync in find_syncs(llr, mode, SYNC_MARGIN)[: MAX_SYNCS[effort]]:
        bits_left = (len(llr) - sync.first) // symbols_per_bit(mode) - SYNC_BITS
        count = min(bits_left // 8, max(DEPTHS) * LENGTH)
        sent = np.packbits(soft_bits(sync.sign * llr[sync.first :], mode, np.zeros(8 * count)) > 0)
        for layout in _layouts(sent, mode, effort):
            if packets := deframe(symbols, layout, effort):
                return packets
    return []


def _recognise(
    conventions: tuple[str, ...], symbols: Symbols, mode: Mode, effort: str
) -> list[Packet]:
    """Return the packets in each form that the sync word can have on the air."""
    forms = (
        replace(mode, differential=differential, convolutional=convention)
        for differential, convention in itertools.product((False, True), conventions)
    )
    return [packet for form in forms for packet in _recognise_layout(symbols, form, effort)]


def _warm_up() -> None:
    convolutional.decode(np.zeros(2), np.zeros(1), "CCSDS")
    soft_reed_solomon.warm_up()


REED_SOLOMON = Deframer(
    deframe, functools.partial(_recognise, ("CCSDS",)), codeblocks.FALSE_PACKET_CHANCE, _warm_up
)
CONCATENATED = REED_SOLOMON._replace(
    recognise=functools.partial(_recognise, get_args(Convolutional))
)
