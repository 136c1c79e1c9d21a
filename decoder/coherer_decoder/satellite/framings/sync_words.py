"""Find sync words in soft symbols, whatever their scale and polarity."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.satellite.symbols import Packet

# A score is in standard deviations of the correlation with noise, and a sync word of n clean
# symbols scores √n. Noise passes this in about 3 places of 100,000, and each costs a decoding.
MIN_SCORE = 3.8
SEARCH_SCORE = 4.3  # This earns a costly search. Noise passes it 30 times less often.
SURE_SCORE = 4.9  # Noise passes this in under one place of 10 million.
# With no mode given, this is added to a threshold. Noise then passes in one place of 10 million.
SYNC_MARGIN = 0.7
MAX_HARD_ERRORS = 0.3  # With a larger share of its symbols wrong, a sync word is not worth scoring.
# A span may have this many failed decodings, plus one for each so many symbols. This limits CPU.
SPARE_FAILURES, SYMBOLS_PER_FAILURE = 3, 1000
# One packet may overlap the next by this many symbols, which covers a convolutional code's memory.
_OVERLAP_SYMBOLS = 16


class Sync(NamedTuple):
    first: int  # its first symbol
    sign: int  # the polarity, by which to multiply the symbols
    score: float

    def effort_for(self, effort: str) -> str:
        """Return the effort to spend here, which is `fast` if the score is low."""
        return effort if self.score >= SEARCH_SCORE else "fast"


def bits_of(data: bytes | Array) -> Array:
    return np.unpackbits(np.frombuffer(data, np.uint8))


def find(llr: Array, pattern: Array, min_score: float = MIN_SCORE, skipped: int = 0) -> list[Sync]:
    """Return a sync word's places, the best first. `pattern` lacks its first `skipped` bits."""
    llr, width = llr[skipped:], len(pattern)
    if len(llr) < width:
        return []
    word = np.packbits(np.pad(pattern, (64 - width, 0))).view(">u8")
    errors = np.bitwise_count(_windows(llr > 0, width) ^ word)
    max_errors = int(MAX_HARD_ERRORS * width)
    places = np.flatnonzero((errors <= max_errors) | (errors >= width - max_errors))
    received = llr[places[:, None] + np.arange(width)]
    # Square roots keep a few large LLRs from deciding the score.
    sums = np.copysign(np.sqrt(np.abs(received)), received) @ (2.0 * pattern - 1)
    return ranked(places, sums / np.sqrt(np.abs(received).sum(axis=1) + 1e-20), min_score)


def ranked(places: Array, scores: Array, min_score: float) -> list[Sync]:
    """Return the places whose signed scores are large enough, the best first."""
    good = np.flatnonzero(np.abs(scores) > min_score)
    syncs = [Sync(int(places[n]), int(np.sign(scores[n])), abs(float(scores[n]))) for n in good]
    return sorted(syncs, key=lambda sync: -sync.score)


def _windows(bits: Array, width: int) -> Array:
    """Return each run of `width` bits as a number. The width may be up to 56."""
    packed = np.packbits(bits).tobytes()
    words = np.ndarray(len(packed), ">u8", packed + bytes(8), strides=1).astype(np.uint64)
    windows = words[:, None] << np.arange(8, dtype=np.uint64) >> np.uint64(64 - width)
    return windows.ravel()[: len(bits) - width + 1]


def read_each(
    syncs: Iterable[Sync], symbols: int, read: Callable[[Sync], Packet | None]
) -> list[Packet]:
    """Return the packets at the sync words, skipping any word inside a better one's packet."""
    packets: list[Packet] = []
    failures_left = SPARE_FAILURES + symbols // SYMBOLS_PER_FAILURE
    for sync in syncs:
        if any(p.first <= sync.first < p.end - _OVERLAP_SYMBOLS for p in packets):
            continue
        packet = read(sync)
        if packet and not any(
            packet.first < p.first < packet.end - _OVERLAP_SYMBOLS for p in packets
        ):
            packets.append(packet)
        elif (failures_left := failures_left - 1) == 0:
            break
    return sorted(packets, key=lambda packet: packet.first)
