"""CCSDS 131.0-B's Reed-Solomon and concatenated framings.

    [1acffc1d][randomised: data, parity of `interleaving` codewords, byte by byte]

All of that may then be coded differentially, and then by the convolutional code.
"""

import functools

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.coding import convolutional, scramblers, soft_reed_solomon
from coherer_decoder.coding.convolutional import KNOWN, MEMORY
from coherer_decoder.coding.reed_solomon import FROM_DUAL, LENGTH, PARITY
from coherer_decoder.satellite.framings import codeblocks, slips, sync_words
from coherer_decoder.satellite.framings.sync_words import SURE_SCORE, Sync, bits_of
from coherer_decoder.satellite.symbols import Packet
from coherer_dsp.satellite.downlink import SYNC_BITS, Mode

SYNC = bits_of(bytes.fromhex("1acffc1d"))
FLUSH_BITS = 32  # decoded beyond a frame, so that its last bits are as reliable as the rest
# The coded sync word is longer and noisier than a plain one. Noise passes in 3 places of 100,000.
MIN_CODED_SCORE = 4.0
# The most symbols that a frame may have lost or gained. Each costs two passes of the trellis.
MAX_SLIP = {"fast": 0, "balanced": 0, "max": 1}
_POLARITY_BLOCK = 64  # symbols, over which a count of corrections takes the polarity as steady


def symbols_per_bit(mode: Mode) -> int:
    return 2 if mode.framing == "ccsds-concatenated" else 1


def _block_bytes(mode: Mode) -> int:
    return mode.frame_size + mode.interleaving * PARITY


def _frame_symbols(mode: Mode) -> int:
    return (SYNC_BITS + 8 * _block_bytes(mode)) * symbols_per_bit(mode)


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


def soft_bits(heard: Array, mode: Mode, priors: Array) -> Array:
    """As many as there are `priors`, after the sync word that starts the symbols."""
    count = (SYNC_BITS + len(priors) + FLUSH_BITS) * symbols_per_bit(mode)
    soft = np.zeros(count, np.float32)
    soft[: len(heard)] = heard[:count]
    if symbols_per_bit(mode) == 2:
        priors = np.concatenate([KNOWN * (2.0 * SYNC - 1), priors, np.zeros(FLUSH_BITS)])
        soft = convolutional.decode(soft, priors, mode.convolutional, mode.differential)
    elif mode.differential:
        soft = scramblers.descramble(soft, scramblers.DIFFERENTIAL)
    return soft[SYNC_BITS:-FLUSH_BITS]


def _decode_block(heard: Array, mode: Mode, effort: str) -> tuple[Array, Array] | None:
    """The codeblock's bytes on the air, and their first hard decisions.

    Each codeword that decodes pins its bits in the trellis, which helps those between them.
    """
    depth = mode.interleaving
    length = mode.frame_size // depth + PARITY
    sequence = codeblocks.randomise(np.zeros(length * depth, np.uint8), mode.randomised)
    signs = (1 - 2 * bits_of(sequence).astype(np.float32)).reshape(length, depth, 8)
    block, priors = np.zeros((length, depth), np.uint8), np.zeros_like(signs)
    soft = soft_bits(heard, mode, priors.ravel())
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
        soft, waiting = soft_bits(heard, mode, priors.ravel()), failed


def _mend(heard: Array, mode: Mode, effort: str) -> Array | None:
    priors = np.zeros(8 * _block_bytes(mode))

    def first_word(llr: Array) -> Array:
        sent = np.packbits(soft_bits(llr, mode, priors) > 0)
        word = codeblocks.randomise(sent, mode.randomised)[:: mode.interleaving]
        return FROM_DUAL[word] if mode.dual_basis else word

    readings = [*slips.shifted(heard, MAX_SLIP[effort]), *([] if mode.differential else [-heard])]
    per_bit = symbols_per_bit(mode)
    byte_starts = range(SYNC_BITS * per_bit, len(heard), 8 * mode.interleaving * per_bit)
    return slips.mend(heard, readings, first_word, byte_starts) if readings else None


def _is_misread(errors: Array, after: Array, sync: Sync, mode: Mode) -> bool:
    """At full length, a codeword stays one if it is rotated by bytes or inverted.

    So a false sync word near a true one decodes, with errors at one end. So does a frame whose
    polarity slips at its start, with its first bytes inverted, or else the next sync word.
    """
    if len(errors) < (LENGTH - PARITY // 2) * mode.interleaving:
        return False
    if sync.score < SURE_SCORE and (errors[0] or errors[-1]):
        return True
    is_next_inverted = any(s.first == 0 and s.sign < 0 for s in find_syncs(after, mode))
    return not mode.differential and (errors[0] == 0xFF or is_next_inverted)


def _corrected_bits(heard: Array, sent: Array, mode: Mode) -> int:
    bits = _channel_bits(np.concatenate([SYNC, bits_of(sent)]), mode)
    wrong = bits != (heard[: _frame_symbols(mode)][-len(bits) :] > 0)
    blocks = np.arange(0, len(wrong) - _POLARITY_BLOCK // 2, _POLARITY_BLOCK)
    counts, sizes = np.add.reduceat(wrong, blocks, dtype=int), np.diff(blocks, append=len(wrong))
    return int(np.minimum(counts, sizes - counts).sum())


def _read_steady(heard: Array, sync: Sync, mode: Mode, effort: str) -> Packet | None:
    # Ordered statistics gain nothing on the bursts of errors that the trellis leaves.
    effort = sync.worth(effort) if symbols_per_bit(mode) == 1 else "fast"
    if (decoded := _decode_block(heard, mode, effort)) is None:
        return None
    (sent, hard), length = decoded, _frame_symbols(mode)
    if codeblocks.is_idle(sent) or _is_misread(sent ^ hard, heard[length:], sync, mode):
        return None
    data = codeblocks.randomise(sent, mode.randomised)[: mode.frame_size].tobytes()
    return Packet(data, sync.first, sync.first + length, _corrected_bits(heard, sent, mode), mode)


def _read(llr: Array, mode: Mode, effort: str, sync: Sync) -> Packet | None:
    length = _frame_symbols(mode)
    if sync.first + length > len(llr):
        return None
    heard = sync.sign * llr[sync.first :][: length + SYNC_BITS * symbols_per_bit(mode)]
    packet = _read_steady(heard, sync, mode, effort)
    if packet or sync.score < SURE_SCORE or (mended := _mend(heard, mode, effort)) is None:
        return packet
    return _read_steady(mended, sync, mode, effort)


def deframe(llr: Array, mode: Mode, effort: str) -> list[Packet]:
    data_bytes, left_over = divmod(mode.frame_size, mode.interleaving)
    if left_over or data_bytes > LENGTH - PARITY:
        return []
    reader = functools.partial(_read, llr, mode, effort)
    return sync_words.read_each(find_syncs(llr, mode), len(llr), reader)
