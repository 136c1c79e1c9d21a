"""Find sync words in soft symbols, whatever their scale and polarity."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from coherer_decoder.satellite.symbols import Packet
from coherer_queues.kernels import Array

# In standard deviations of the correlation with noise, which passes it in about 3 places of
# 100,000. Each costs a failed decoding. A sync word of n clean symbols scores √n.
MIN_SCORE = 3.8
# A span's failed decodings are limited to this many, and one for each so many symbols.
SPARE_FAILURES, SYMBOLS_PER_FAILURE = 3, 1000
# Where one packet may overlap the next, in symbols: a convolutional code's memory.
_SLACK = 16


class Sync(NamedTuple):
    first: int  # symbol
    sign: int  # by which to multiply the symbols
    score: float


def bits_of(data: bytes | Array) -> Array:
    return np.unpackbits(np.frombuffer(data, np.uint8))


def find(llr: Array, pattern: Array, min_score: float = MIN_SCORE, skipped: int = 0) -> list[Sync]:
    """The best first. The pattern is the word's bits, less the `skipped` that start it."""
    llr = llr[skipped:]
    if len(llr) < len(pattern):
        return []
    signs = 2 * pattern.astype(np.float32) - 1
    sums, energies = _correlate(llr, signs), _correlate(llr * llr, np.abs(signs))
    places = np.flatnonzero(sums * sums > min_score**2 * energies + 1e-20)
    scores = sums[places] / np.sqrt(energies[places] + 1e-20)
    return [
        Sync(int(places[n]), 1 if scores[n] > 0 else -1, abs(float(scores[n])))
        for n in np.argsort(-np.abs(scores), kind="stable")
    ]


def _correlate(values: Array, taps: Array) -> Array:
    """NumPy is several times faster with 8 taps at a time than with all of them."""
    count = len(values) - len(taps) + 1
    total = np.zeros(count, np.float32)
    for n in range(0, len(taps), 8):
        total += np.correlate(values[n:], taps[n : n + 8])[:count]
    return total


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
