"""Decode two bursts of similar strength together, when neither can be decoded alone."""

import numpy as np

from coherer_core.kernels import Array, Record, kernel, record
from coherer_decoder.ais import collisions, framing, joint_viterbi
from coherer_decoder.ais.bursts import BURST
from coherer_decoder.ais.collisions import SHARED_FROM, SHARED_TO
from coherer_decoder.ais.gmsk import derotate
from coherer_decoder.ais.synchronisation import coarse_carrier_offset
from coherer_dsp.ais import BIT_SAMPLES, SLOT_BITS
from coherer_dsp.hdlc import FLAG_BITS

# If the weaker burst has less of the stronger one's power than this, the stronger decodes alone.
MIN_WEAKER_SHARE = 0.03
MIN_WEAKER_TO_NOISE = 0.5  # an Eb/N0 of 3 dB
# A lower threshold for the square's spectral lines spends more time on noise.
MIN_LINE_TO_MEAN = 3.4
# Pairs of carriers to try, by rank of strength, with the likeliest pair first.
PAIRS = np.array([(0, 1), (0, 2), (0, 0), (0, 3)])
MAX_PASSES = 5  # more passes of detection rescue a few more pairs, and make each failure dearer
REFINEMENTS = 2  # times that each burst's estimates are refined between two passes
# The gains of the per-survivor loops. Larger gains correct a poor estimate faster, and add noise.
# The first pass starts from rough estimates, so only it tracks the amplitude.
FIRST_PHASE_GAIN, PHASE_GAIN, AMPLITUDE_GAIN = 0.18, 0.1, 0.08
# The starting amplitudes are pushed apart, since the detector cannot separate two equal bursts.
STRONGER_BIAS, WEAKER_BIAS = 1.05, 0.95
SKIPPED_SYMBOLS = SHARED_FROM // BIT_SAMPLES  # training symbols before the first that is detected
DETECTED_SYMBOLS = SLOT_BITS - SKIPPED_SYMBOLS
SHARED_SYMBOLS = (SHARED_TO - SHARED_FROM) // BIT_SAMPLES

Pair = Record


def new_pair() -> Pair:
    """Make the record that holds the results and the scratch arrays of `decode_pair`."""
    return record(
        bursts=(BURST, 2),
        symbols=("i1", (2, SLOT_BITS)),
        samples=(
            "c8",
            (DETECTED_SYMBOLS + 3) * BIT_SAMPLES,
        ),  # with the coarse carrier offset removed
        spectrum=collisions.new_spectrum().dtype,
        carriers=(collisions.CARRIER, PAIRS.max() + 1),
        trellis=joint_viterbi.new_trellis().dtype,
    )


@kernel
def start_trellis(stronger: Record, weaker: Record, trellis: Record) -> int:
    """Start the trellis from two carriers. Return the sample at which its first bit begins."""
    symbols_apart = np.rint((weaker.timing - stronger.timing) / BIT_SAMPLES)
    middle = (stronger.timing + weaker.timing - BIT_SAMPLES * symbols_apart) / 2
    first = int(middle + BIT_SAMPLES - (BIT_SAMPLES - 1) / 2 + 0.5)
    for u in range(2):
        carrier, symbols_later = weaker if u else stronger, 1 - u * symbols_apart
        trellis.carrier_offset[u] = carrier.carrier_offset
        trellis.timing[u] = carrier.timing + BIT_SAMPLES * symbols_later - first
        phase = carrier.phase + carrier.carrier_offset * first + np.pi / 2 * symbols_later
        trellis.gains[u, :] = carrier.amplitude * np.exp(1j * phase)
        rotation, step = 1 + 0j, np.exp(1j * (BIT_SAMPLES * carrier.carrier_offset + np.pi / 2))
        for k in range(DETECTED_SYMBOLS):
            trellis.rotations[u, k], rotation = rotation, rotation * step
    return first


@kernel
def read_burst(u: int, origin: int, coarse_offset: float, pair: Pair) -> bool:
    """Deframe burst `u` of the trellis, and return whether it is a message.

    The trellis's first bit begins at sample `origin` of the frame.
    """
    burst, symbols, trellis = pair.bursts[u], pair.symbols[u], pair.trellis
    if burst.payload_bytes:
        return True
    symbols[:SKIPPED_SYMBOLS] = 1
    for k in range(DETECTED_SYMBOLS):
        symbols[SKIPPED_SYMBOLS + k] = trellis.symbols[u, k + 1]
    burst.data_start = framing.find_data(symbols)
    # Many detections are tried, so noise could pass the CRC. Both flags must be intact too.
    if not (
        framing.is_flag(symbols, burst.data_start - FLAG_BITS)
        and framing.deframe(symbols, burst)
        and framing.is_standard(burst)
        and (
            framing.is_flag(symbols, burst.data_end) or framing.is_flag(symbols, burst.data_end + 1)
        )
    ):
        burst.payload_bytes = 0
        return False
    burst.start, burst.symbol_count = origin + trellis.timing[u] - SHARED_FROM, SLOT_BITS
    burst.carrier_offset = coarse_offset + trellis.carrier_offset[u]
    burst.amplitude = abs(trellis.gains[u, SHARED_SYMBOLS // 2])
    burst.deviation_error = burst.corrected_bits = 0
    return True


@kernel
def decode_pair(samples: Array, at: int, noise: float, tries: int, pair: Pair) -> bool:
    """Fill `pair.bursts` from the slot at sample `at`. Return whether either is a message."""
    pair.bursts[0].payload_bytes = pair.bursts[1].payload_bytes = 0
    slot, shared = samples[at + SHARED_FROM :], samples[at + SHARED_FROM : at + SHARED_TO]
    if len(slot) < len(pair.samples):
        return False
    stronger, weaker = collisions.burst_powers(shared, noise)
    if not weaker > max(MIN_WEAKER_SHARE * stronger, MIN_WEAKER_TO_NOISE * noise):
        return False
    coarse_offset, carriers, trellis = coarse_carrier_offset(shared), pair.carriers, pair.trellis
    derotate(slot[: len(pair.samples)], coarse_offset, pair.samples)
    collisions.measure_lines(pair.samples, pair.spectrum)
    if not collisions.strongest_carriers(pair.spectrum, carriers) > MIN_LINE_TO_MEAN:
        return False

    for n in range(tries):
        a, b = carriers[PAIRS[n, 0]], carriers[PAIRS[n, 1]]
        a.amplitude, b.amplitude = STRONGER_BIAS * np.sqrt(stronger), WEAKER_BIAS * np.sqrt(weaker)
        first = start_trellis(a, b, trellis)
        derotated = pair.samples[first : first + DETECTED_SYMBOLS * BIT_SAMPLES]
        for passes_done in range(MAX_PASSES):
            if passes_done:
                for u in range(2 * REFINEMENTS):
                    joint_viterbi.refine_estimates(derotated, SHARED_SYMBOLS, u % 2, trellis)
            is_first = passes_done == 0
            joint_viterbi.detect(
                derotated, FIRST_PHASE_GAIN if is_first else PHASE_GAIN, AMPLITUDE_GAIN * is_first,
                joint_viterbi.FIRST_SPREAD * is_first, trellis,
            )  # fmt: skip
            messages = 0
            for u in range(2):
                messages += read_burst(u, at + SHARED_FROM + first, coarse_offset, pair)
            if messages == 2:
                break
        if messages:
            return True
    return False
