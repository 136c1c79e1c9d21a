"""Find sync words in soft symbols, whatever their scale and polarity."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array, kernel
from coherer_decoder.satellite.symbols import Packet

# A score is in standard deviations of the correlation with noise, and a sync word of n clean
# symbols scores √n. Noise passes this in about 3 places of 100,000, and each costs a decoding.
MIN_SCORE = 3.8
SEARCH_SCORE = 4.3  # This earns a costly search. Noise passes it 30 times less often.
SURE_SCORE = 4.9  # Noise passes this in under one place of 10 million.
# With no mode given, this is added to a threshold. Noise then passes in one place of 10 million.
SYNC_MARGIN = 0.7
MAX_HARD_ERRORS = 0.3  # With a larger share of its symbols wrong, a sync word is not worth scoring.
_MAX_HARD_BITS = 62  # Only so many of them fit a signed word.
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


@kernel
def _count_ones(word: int) -> int:
    """Return the number of ones in a word. The compiler makes one instruction of this loop."""
    count = 0
    while word:
        word &= word - 1
        count += 1
    return count


@kernel
def _score_places(
    llr: Array, pattern: Array, min_score: float, places: Array, scores: Array
) -> int:
    """List the places whose signed score is large enough, and return their number.

    Hard decisions on the pattern's last bits rule out most places, at a few instructions each.
    """
    width, word, window, count = len(pattern), 0, 0, 0
    compared = min(width, _MAX_HARD_BITS)
    mask, max_errors = (1 << compared) - 1, int(MAX_HARD_ERRORS * compared)
    for bit in pattern:
        word = (word << 1 | bit) & mask
    for last in range(len(llr)):
        window = (window << 1 | (llr[last] > 0)) & mask
        errors, first = _count_ones(window ^ word), last + 1 - width
        if max_errors < errors < compared - max_errors or first < 0:
            continue
        correlation, power = 0.0, 1e-20
        for n in range(width):
            # Square roots keep a few large LLRs from deciding the score.
            value = llr[first + n]
            correlation += math.copysign(math.sqrt(abs(value)), value) * (2 * pattern[n] - 1)
            power += abs(value)
        if abs(correlation) > min_score * math.sqrt(power):
            places[count], scores[count] = first, correlation / math.sqrt(power)
            count += 1
    return count


def find(llr: Array, pattern: Array, min_score: float = MIN_SCORE, skipped: int = 0) -> list[Sync]:
    """Return a sync word's places, the best first. `pattern` lacks its first `skipped` bits."""
    llr = np.require(llr[skipped:], np.float32, ["C", "W"])
    places, scores = np.empty(len(llr), np.int64), np.empty(len(llr))
    count = _score_places(llr, np.array(pattern, np.int64), min_score, places, scores)
    return ranked(places[:count], scores[:count], min_score) if count else []


def ranked(places: Array, scores: Array, min_score: float) -> list[Sync]:
    """Return the places whose signed scores are large enough, the best first."""
    good = np.flatnonzero(np.abs(scores) > min_score)
    syncs = [Sync(int(places[n]), int(np.sign(scores[n])), abs(float(scores[n]))) for n in good]
    return sorted(syncs, key=lambda sync: -sync.score)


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
