"""CCSDS 131.0-B's Reed-Solomon and concatenated framings.

    [1acffc1d][randomised: data, parity of `interleaving` codewords, byte by byte]

All of that may then be coded differentially, and then by the convolutional code.
"""

import functools

import numpy as np

from coherer_decoder.coding import convolutional, reed_solomon, scramblers, soft_reed_solomon
from coherer_decoder.coding.convolutional import KNOWN, MEMORY
from coherer_decoder.coding.reed_solomon import FROM_DUAL, LENGTH, PARITY
from coherer_decoder.satellite.framings import codeblocks, sync_words
from coherer_decoder.satellite.framings.sync_words import Sync, bits_of
from coherer_decoder.satellite.symbols import Packet
from coherer_queues.frames.downlink import SYNC_BITS, Mode
from coherer_queues.kernels import Array

SYNC = bits_of(bytes.fromhex("1acffc1d"))
FLUSH_BITS = 32  # decoded beyond a frame, so that its last bits are as reliable as the rest
# The coded sync word is longer and noisier than a plain one. Noise passes in 3 places of 100,000.
MIN_CODED_SCORE = 4.0
# Chance gives this score in under one place of 10 million. See `_is_misread`.
SURE_SCORE = 4.9
# A slip of polarity is looked for at every so many bytes, and must leave no more errors than this.
SLIP_STEP, MAX_SLIP_ERRORS = 2, 15
_POLARITY_BLOCK = 64  # symbols, over which a count of corrections takes the polarity as steady


def symbols_per_bit(mode: Mode) -> int:
    return 2 if mode.framing == "ccsds-concatenated" else 1


def _channel_bits(bits: Array, mode: Mode) -> Array:
    """Of the convolutional code's, the first 12 are left out: they depend on earlier bits."""
    if mode.differential:
        bits = np.cumsum(bits, dtype=np.int64) % 2
    return convolutional.encode(bits, mode.convolutional) if symbols_per_bit(mode) == 2 else bits


def find_syncs(llr: Array, mode: Mode, margin: float = 0.0) -> list[Sync]:
    """Those that score `margin` more than is usually needed."""
    pattern = _channel_bits(SYNC, mode)
    if symbols_per_bit(mode) == 1:
        return sync_words.find(llr, pattern, sync_words.MIN_SCORE + margin)
    return sync_words.find(llr, pattern, MIN_CODED_SCORE + margin, 2 * MEMORY)


def soft_bits(llr: Array, sync: Sync, mode: Mode, priors: Array) -> Array:
    """As many after the sync word as there are `priors`, with zeros beyond the symbols' end."""
    count = SYNC_BITS + len(priors) + FLUSH_BITS
    soft = np.zeros(count * symbols_per_bit(mode), np.float32)
    heard = llr[sync.first : sync.first + len(soft)]
    soft[: len(heard)] = sync.sign * heard
    if symbols_per_bit(mode) == 2:
        priors = np.concatenate([KNOWN * (2.0 * SYNC - 1), priors, np.zeros(FLUSH_BITS)])
        soft = convolutional.decode(soft, priors, mode.convolutional, mode.differential)
    elif mode.differential:
        soft = scramblers.descramble(soft, scramblers.DIFFERENTIAL)
    return soft[SYNC_BITS:-FLUSH_BITS]


def _decode_block(llr: Array, sync: Sync, mode: Mode, effort: str) -> tuple[Array, Array] | None:
    """The codeblock's bytes on the air, and their first hard decisions.

    Each codeword that decodes pins its bits in the trellis, which helps those between them.
    """
    depth = mode.interleaving
    length = mode.frame_size // depth + PARITY
    sequence = codeblocks.randomise(np.zeros(length * depth, np.uint8), mode.randomised)
    signs = (1 - 2 * bits_of(sequence).astype(np.float32)).reshape(length, depth, 8)
    block, priors = np.zeros((length, depth), np.uint8), np.zeros_like(signs)
    soft = soft_bits(llr, sync, mode, priors.ravel())
    hard, waiting = np.packbits(soft > 0), list(range(depth))
    while True:
        words, failed = soft.reshape(signs.shape) * signs, []
        for n in waiting:
            word = soft_reed_solomon.decode(words[:, n].ravel(), mode.dual_basis, effort)
            if word is None:
                failed.append(n)
            else:
                block[:, n] = word
                priors[:, n] = KNOWN * (2.0 * bits_of(word).reshape(-1, 8) - 1) * signs[:, n]
        if not failed:
            return block.ravel() ^ sequence, hard
        if failed == waiting or symbols_per_bit(mode) == 1:
            return None
        soft, waiting = soft_bits(llr, sync, mode, priors.ravel()), failed


def _find_slip(llr: Array, sync: Sync, mode: Mode) -> int | None:
    """The symbol from which a carrier's slip of half a turn has inverted the frame."""
    block_bits = 8 * (mode.frame_size + mode.interleaving * PARITY)
    sent = np.packbits(soft_bits(llr, sync, mode, np.zeros(block_bits)) > 0)
    word = codeblocks.randomise(sent, mode.randomised)[:: mode.interleaving]
    head, tail = (FROM_DUAL[part] if mode.dual_basis else part for part in (word, ~word))
    places = np.arange(1, len(word), SLIP_STEP)
    errors = reed_solomon.errors_by_splice(head, tail, places)
    if errors.min() > MAX_SLIP_ERRORS:
        return None
    bit = SYNC_BITS + 8 * mode.interleaving * int(places[errors.argmin()])
    return sync.first + bit * symbols_per_bit(mode)


def _is_misread(errors: Array, after: Array, sync: Sync, mode: Mode) -> bool:
    """At full length, a codeword stays one if it is rotated by bytes or inverted.

    So a false sync word near a true one decodes, with errors at one end. So does a frame whose
    polarity slips at its start, with its first bytes inverted, or else the next sync word.
    """
    if len(errors) < (LENGTH - PARITY // 2) * mode.interleaving:
        return False
    if sync.score < SURE_SCORE and (errors[0] or errors[-1]):
        return True
    is_next_inverted = any(s.first == 0 and s.sign != sync.sign for s in find_syncs(after, mode))
    return not mode.differential and (errors[0] == 0xFF or is_next_inverted)


def _corrected_bits(llr: Array, end: int, sent: Array, mode: Mode) -> int:
    bits = _channel_bits(np.concatenate([SYNC, bits_of(sent)]), mode)
    wrong = bits != (llr[end - len(bits) : end] > 0)
    blocks = np.arange(0, len(wrong) - _POLARITY_BLOCK // 2, _POLARITY_BLOCK)
    counts, sizes = np.add.reduceat(wrong, blocks, dtype=int), np.diff(blocks, append=len(wrong))
    return int(np.minimum(counts, sizes - counts).sum())


def _read_steady(llr: Array, sync: Sync, end: int, mode: Mode, effort: str) -> Array | None:
    if (decoded := _decode_block(llr, sync, mode, effort)) is None:
        return None
    (sent, hard), after = decoded, llr[end : end + SYNC_BITS * symbols_per_bit(mode)]
    return None if codeblocks.is_idle(sent) or _is_misread(sent ^ hard, after, sync, mode) else sent


def _read(llr: Array, mode: Mode, effort: str, sync: Sync) -> Packet | None:
    block_bits = 8 * (mode.frame_size + mode.interleaving * PARITY)
    end = sync.first + (SYNC_BITS + block_bits) * symbols_per_bit(mode)
    if end > len(llr):
        return None
    # Ordered statistics gain nothing on the bursts of errors that the trellis leaves.
    effort = sync.worth(effort) if symbols_per_bit(mode) == 1 else "fast"
    sent = _read_steady(llr, sync, end, mode, effort)
    may_have_slipped = sent is None and sync.score >= SURE_SCORE and not mode.differential
    if may_have_slipped and (slip := _find_slip(llr, sync, mode)):
        sent = _read_steady(np.append(llr[:slip], -llr[slip:]), sync, end, mode, effort)
    if sent is None:
        return None
    data = codeblocks.randomise(sent, mode.randomised)[: mode.frame_size].tobytes()
    return Packet(data, sync.first, end, _corrected_bits(llr, end, sent, mode), mode)


def deframe(llr: Array, mode: Mode, effort: str) -> list[Packet]:
    data_bytes, left_over = divmod(mode.frame_size, mode.interleaving)
    if left_over or data_bytes > LENGTH - PARITY:
        return []
    reader = functools.partial(_read, llr, mode, effort)
    return sync_words.read_each(find_syncs(llr, mode), len(llr), reader)
