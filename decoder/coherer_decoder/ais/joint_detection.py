"""Decode two bursts of like strength together, where neither can be decoded and subtracted."""

import numpy as np

from coherer_core.kernels import Array, Record, kernel, record
from coherer_decoder.ais import BIT, SLOT_BITS, collisions, framing, joint_viterbi
from coherer_decoder.ais.bursts import BURST
from coherer_decoder.ais.collisions import SHARED_FROM, SHARED_TO
from coherer_decoder.ais.gmsk import derotate
from coherer_decoder.ais.synchronisation import coarse_carrier_offset
from coherer_dsp.hdlc import FLAG_BITS

MIN_WEAKER_SHARE = 0.03  # of the stronger's power. Under it, the stronger decodes by itself.
MIN_WEAKER_TO_NOISE = 0.5  # an Eb/N0 of 3 dB
MIN_LINE = 3.4  # the square's strongest lines, over the mean
PAIRS = np.array([(0, 1), (0, 2), (0, 0), (0, 3)])  # of the strongest carriers, the likeliest first
PASSES = 5  # of detection, with the estimates refined between them
# The loops' gains: for the phase in the first pass and in later ones, and for the amplitude.
FIRST_PHASE_GAIN, PHASE_GAIN, AMPLITUDE_GAIN = 0.18, 0.1, 0.08
SKIPPED = SHARED_FROM // BIT  # symbols of training before those that are detected
SYMBOLS = SLOT_BITS - SKIPPED
SHARED = (SHARED_TO - SHARED_FROM) // BIT

Pair = Record


def new_pair() -> Pair:
    return record(
        bursts=(BURST, 2),  # a length of 0 is no message
        symbols=("i1", (2, SLOT_BITS)),
        samples=("c8", (SYMBOLS + 3) * BIT),  # without the coarse carrier offset
        sums=("f4", (2, len(collisions.CARRIER_OFFSETS))),
        lines=("c8", (2, len(collisions.CARRIER_OFFSETS))),
        carriers=(collisions.CARRIER, PAIRS.max() + 1),
        trellis=joint_viterbi.new_trellis().dtype,
    )


@kernel
def begin(stronger: Record, weaker: Record, trellis: Record) -> int:
    """Set the trellis to two carriers. Returns the sample at which its first bit begins."""
    symbols_apart = np.rint((weaker.timing - stronger.timing) / BIT)
    middle = (stronger.timing + weaker.timing - BIT * symbols_apart) / 2
    first = int(middle + BIT - (BIT - 1) / 2 + 0.5)
    for u in range(2):
        carrier, later = weaker if u else stronger, 1 - u * symbols_apart
        trellis.offset[u], trellis.timing[u] = carrier.offset, carrier.timing + BIT * later - first
        phase = carrier.phase + carrier.offset * first + np.pi / 2 * later
        trellis.gains[u, :] = carrier.amplitude * np.exp(1j * phase)
        turn, step = 1 + 0j, np.exp(1j * (BIT * carrier.offset + np.pi / 2))
        for k in range(SYMBOLS):
            trellis.turns[u, k], turn = turn, turn * step
    return first


@kernel
def read_burst(u: int, origin: int, coarse_offset: float, pair: Pair) -> bool:
    """Deframe burst `u` of the trellis, whose first bit begins at sample `origin`."""
    burst, symbols, trellis = pair.bursts[u], pair.symbols[u], pair.trellis
    if burst.length:
        return True
    symbols[:SKIPPED] = 1
    for k in range(SYMBOLS):
        symbols[SKIPPED + k] = trellis.signs[u, k + 1]
    burst.data_at = framing.find_data(symbols)
    # Many readings are tried, so both flags must be whole too, or noise would pass the CRC.
    if not (
        framing.is_flag(symbols, burst.data_at - FLAG_BITS)
        and framing.deframe(symbols, burst)
        and framing.is_standard(burst)
        and (framing.is_flag(symbols, burst.end_at) or framing.is_flag(symbols, burst.end_at + 1))
    ):
        burst.length = 0
        return False
    burst.start, burst.count = origin + trellis.timing[u] - SHARED_FROM, SLOT_BITS
    burst.carrier_offset = coarse_offset + trellis.offset[u]
    burst.level = abs(trellis.gains[u, SHARED // 2])
    burst.deviation_error = burst.corrected = 0
    return True


@kernel
def decode_pair(samples: Array, at: int, noise: float, tries: int, pair: Pair) -> bool:
    """Fill `pair.bursts` from the slot at sample `at`. Returns whether either is a message."""
    pair.bursts[0].length = pair.bursts[1].length = 0
    slot, shared = samples[at + SHARED_FROM :], samples[at + SHARED_FROM : at + SHARED_TO]
    if len(slot) < len(pair.samples):
        return False
    stronger, weaker = collisions.two_powers(shared, noise)
    if not weaker > max(MIN_WEAKER_SHARE * stronger, MIN_WEAKER_TO_NOISE * noise):
        return False
    coarse_offset, carriers, trellis = coarse_carrier_offset(shared), pair.carriers, pair.trellis
    derotate(slot[: len(pair.samples)], coarse_offset, pair.samples)
    collisions.square_lines(pair.samples, pair.sums, pair.lines)
    if not collisions.strongest_carriers(pair.lines, pair.sums[0], carriers) > MIN_LINE:
        return False

    for n in range(tries):
        a, b = carriers[PAIRS[n, 0]], carriers[PAIRS[n, 1]]
        a.amplitude, b.amplitude = 1.05 * np.sqrt(stronger), 0.95 * np.sqrt(weaker)
        first = begin(a, b, trellis)
        derotated = pair.samples[first : first + SYMBOLS * BIT]
        for done in range(PASSES):
            if done:
                for u in range(4):
                    joint_viterbi.estimate(derotated, SHARED, u % 2, trellis)
            is_first = done == 0
            joint_viterbi.detect(
                derotated, FIRST_PHASE_GAIN if is_first else PHASE_GAIN, AMPLITUDE_GAIN * is_first,
                joint_viterbi.FIRST_SPREAD * is_first, trellis,
            )  # fmt: skip
            read = 0
            for u in range(2):
                read += read_burst(u, at + SHARED_FROM + first, coarse_offset, pair)
            if read == 2:
                break
        if read:
            return True
    return False
