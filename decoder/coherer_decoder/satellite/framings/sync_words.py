"""Find sync words in soft symbols, whatever their scale and polarity."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.satellite.symbols import Packet

# In standard deviations of the correlation with noise, which passes it in about 3 places of
# 100,000. Each costs a failed decoding. A sync word of n clean symbols scores √n.
MIN_SCORE = 3.8
SEARCH_SCORE = 4.3  # which earns a costly search, and which noise passes 30 times less often
SURE_SCORE = 4.9  # which noise passes in under one place of 10 million
MAX_HARD_ERRORS = 0.3  # of a sync word's symbols, beyond which it is not worth scoring
# A span's failed decodings are limited to this many, and one for each so many symbols.
SPARE_FAILURES, SYMBOLS_PER_FAILURE = 3, 1000
# Where one packet may overlap the next, in symbols: a convolutional code's memory.
_SLACK = 16


class Sync(NamedTuple):
    first: int  # symbol
    sign: int  # by which to multiply the symbols
    score: float

    def worth(self, effort: str) -> str:
        """The effort to spend on it."""
        return effort if self.score >= SEARCH_SCORE else "fast"


def bits_of(data: bytes | Array) -> Array:
    return np.unpackbits(np.frombuffer(data, np.uint8))


def find(llr: Array, pattern: Array, min_score: float = MIN_SCORE, skipped: int = 0) -> list[Sync]:
    """The best first. The pattern is the word's bits, less the `skipped` that start it."""
    llr, width = llr[skipped:], len(pattern)
    if len(llr) < width:
        return []
    word = np.packbits(np.pad(pattern, (64 - width, 0))).view(">u8")
    errors = np.bitwise_count(_windows(llr > 0, width) ^ word)
    most = int(MAX_HARD_ERRORS * width)
    places = np.flatnonzero((errors <= most) | (errors >= width - most))
    heard = llr[places[:, None] + np.arange(width)]
    # Square roots keep a few large LLRs from deciding the score.
    sums = np.copysign(np.sqrt(np.abs(heard)), heard) @ (2.0 * pattern - 1)
    scores = sums / np.sqrt(np.abs(heard).sum(axis=1) + 1e-20)
    good = np.flatnonzero(np.abs(scores) > min_score)
    syncs = [Sync(int(places[n]), int(np.sign(scores[n])), abs(float(scores[n]))) for n in good]
    return sorted(syncs, key=lambda sync: -sync.score)


def _windows(bits: Array, width: int) -> Array:
    """Each run of `width` bits, up to 56, as a number."""
    packed = np.packbits(bits).tobytes()
    words = np.ndarray(len(packed), ">u8", packed + bytes(8), strides=1).astype(np.uint64)
    windows = words[:, None] << np.arange(8, dtype=np.uint64) >> np.uint64(64 - width)
    return windows.ravel()[: len(bits) - width + 1]


def read_each(
    syncs: Iterable[Sync], symbols: int, read: Callable[[Sync], Packet | None]
) -> list[Packet]:
    """The packets at those sync words that lie in no better one's packet."""
    packets: list[Packet] = []
    failures_left = SPARE_FAILURES + symbols // SYMBOLS_PER_FAILURE
    for sync in syncs:
        if any(p.first <= sync.first < p.end - _SLACK for p in packets):
            continue
        packet = read(sync)
        if packet and not any(packet.first < p.first < packet.end - _SLACK for p in packets):
            packets.append(packet)
        elif (failures_left := failures_left - 1) == 0:
            break
    return sorted(packets, key=lambda packet: packet.first)
