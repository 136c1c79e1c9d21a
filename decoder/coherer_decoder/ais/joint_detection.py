"""Decode two bursts of similar strength together, when neither can be decoded alone."""

import numpy as np

from coherer_core.kernels import Array, Record, kernel, record
from coherer_decoder.ais import chase, collisions, forward_backward, framing, joint_viterbi
from coherer_decoder.ais.collisions import MIN_POWER_TO_NOISE, SHARED_FROM, SHARED_TO
from coherer_dsp.ais import BIT_SAMPLES, SLOT_BITS
from coherer_dsp.hdlc import FLAG_BITS

# If the weaker burst has less of the stronger one's power than this, the stronger decodes alone.
MIN_WEAKER_SHARE = 0.03
# Pairs of carriers to try, by rank of strength, with the likeliest pair first.
PAIRS = np.array([(0, 1), (0, 2), (0, 0), (0, 3), (1, 2)])
# The first passes track the carriers, and the later ones give reliabilities. More of either rescue
# a few more pairs, and make each failure dearer.
TRACKING_PASSES, SOFT_PASSES = 2, 2
MIN_PROBABILITY = 0.05  # of a test pattern in the Chase search. A lower one is left to a hint.
REFINEMENTS = 2  # times that each burst's estimates are refined between two passes
# The gains of the per-survivor loops. Larger gains correct a poor estimate faster, and add noise.
# The first pass starts from rough estimates, so only it tracks the amplitude.
FIRST_PHASE_GAIN, PHASE_GAIN, AMPLITUDE_GAIN = 0.18, 0.1, 0.08
# The starting amplitudes are pushed apart, since the detector cannot separate two equal bursts.
STRONGER_BIAS, WEAKER_BIAS = 1.05, 0.95
SKIPPED_SYMBOLS = SHARED_FROM // BIT_SAMPLES  # training symbols before the first that is detected
DETECTED_SYMBOLS = SLOT_BITS - SKIPPED_SYMBOLS
SHARED_SYMBOLS = (SHARED_TO - SHARED_FROM) // BIT_SAMPLES
# A hint is a burst that is too uncertain to be a message, but is worth cancelling to see whether
# the other burst then decodes. A wrong hint costs only time.
HINT = -1
MIN_HINT_PROBABILITY = 1e-5  # of a test pattern that passes the CRC
MAX_PARTNER_NATS = 4.0  # the surprisal of a longer burst's symbols, if the hint has no CRC

Pair = Record


def new_pair() -> Pair:
    """Make the scratch arrays of `decode_pair`."""
    return record(
        trellis=joint_viterbi.new_trellis().dtype,
        metrics=forward_backward.new_metrics().dtype,
        llrs=("f4", (2, SLOT_BITS + 2)),  # as the trellis's symbols are indexed
        abs_llr=("f8", SLOT_BITS),  # one burst's, as its replica's symbols are indexed
        start="i8",  # the sample at which the bit of the replicas' first symbol begins
        nats=("f8", 2),  # each burst's surprisal
        has_flag=("i1", 2),  # whether its start flag is in this slot
        is_longer=("i1", 2),  # whether it seems to reach into another slot
        least_reliable=(chase.TEST_POSITION, chase.TEST_POSITIONS),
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
        trellis.symbols[u, 0] = 0
        trellis.gains[u, :] = carrier.amplitude * np.exp(1j * phase)
        rotation, step = 1 + 0j, np.exp(1j * (BIT_SAMPLES * carrier.carrier_offset + np.pi / 2))
        for k in range(DETECTED_SYMBOLS):
            trellis.rotations[u, k], rotation = rotation, rotation * step
    return first


@kernel
def detect(samples: Array, noise: float, passes_done: int, pair: Pair) -> None:
    """Run one pass of detection, after refining the estimates by the previous pass's symbols."""
    trellis, is_first, scatter = pair.trellis, passes_done == 0, 0.0
    for u in range(0 if is_first else 2 * REFINEMENTS):
        scatter = joint_viterbi.refine_estimates(samples, SHARED_SYMBOLS, u % 2, trellis)
    if passes_done < TRACKING_PASSES:
        joint_viterbi.detect(
            samples, FIRST_PHASE_GAIN if is_first else PHASE_GAIN, AMPLITUDE_GAIN * is_first,
            joint_viterbi.FIRST_SPREAD * is_first, trellis,
        )  # fmt: skip
    else:
        forward_backward.detect(samples, max(noise, scatter), trellis, pair.metrics, pair.llrs[:])


@kernel
def read_burst(u: int, slot: Record, min_probability: float, pair: Pair, replica: Record) -> bool:
    """Copy burst `u` of the trellis into the replica, and return whether it passes its CRC."""
    burst, symbols, trellis = replica.burst, replica.symbols[:SLOT_BITS], pair.trellis
    symbols[:SKIPPED_SYMBOLS], pair.abs_llr[:SKIPPED_SYMBOLS] = 1, 0
    for k in range(DETECTED_SYMBOLS):
        symbols[SKIPPED_SYMBOLS + k] = 1 if pair.llrs[u, k + 1] > 0 else -1
        pair.abs_llr[SKIPPED_SYMBOLS + k] = abs(pair.llrs[u, k + 1])
    burst.start, burst.symbol_count = pair.start + trellis.timing[u], SLOT_BITS
    burst.carrier_offset = slot.coarse_offset + trellis.carrier_offset[u]
    burst.amplitude = abs(trellis.gains[u, SHARED_SYMBOLS // 2])
    burst.deviation_error = 0
    pair.has_flag[u] = framing.restore_preamble(symbols, pair.abs_llr, burst)
    framing.deframe(symbols, burst)
    end = framing.likely_end(burst, SLOT_BITS)
    pair.nats[u] = chase.surprisal(pair.abs_llr[burst.data_start : SHARED_TO // BIT_SAMPLES])
    pair.is_longer[u] = end == SLOT_BITS or not pair.has_flag[u]
    if not pair.is_longer[u] and chase.search(
        symbols, pair.abs_llr, min_probability, pair.least_reliable, burst
    ):
        return True
    burst.data_end = min(end, SLOT_BITS - FLAG_BITS)
    return False


@kernel
def find_hint(slot: Record, pair: Pair, replica: Record) -> bool:
    """Fill the replica with a hint, and return whether there is one.

    A burst that is longer than the slot has no CRC in the trellis. If its symbols are reliable,
    the other burst is a hint, whether or not that passes its own CRC.
    """
    for u in range(2):
        if read_burst(u, slot, MIN_HINT_PROBABILITY, pair, replica):
            return True
        if pair.has_flag[u] and pair.is_longer[1 - u] and pair.nats[1 - u] < MAX_PARTNER_NATS:
            return True
    return False


@kernel
def has_pair(samples: Array, at: int, noise: float, slot: Record) -> bool:
    """Fill in the `slot` at sample `at`, and return whether it is worth joint detection."""
    stronger, weaker = collisions.burst_powers(samples[at + SHARED_FROM : at + SHARED_TO], noise)
    is_shared = weaker > max(MIN_WEAKER_SHARE * stronger, MIN_POWER_TO_NOISE * noise)
    return is_shared and collisions.find_carriers(samples, at, noise, slot)


@kernel
def decode_pair(
    at: int, noise: float, which: int, slot: Record, pair: Pair, replicas: Array
) -> int:
    """Decode the `slot` at sample `at` into the first `replicas`, and return how many.

    `which` is an index of PAIRS. If the result is HINT, the first replica holds a hint.
    """
    a, b = slot.carriers[PAIRS[which, 0]], slot.carriers[PAIRS[which, 1]]
    a.amplitude = STRONGER_BIAS * np.sqrt(slot.stronger)
    b.amplitude = WEAKER_BIAS * np.sqrt(slot.weaker)
    first = start_trellis(a, b, pair.trellis)
    derotated = slot.samples[first : first + DETECTED_SYMBOLS * BIT_SAMPLES]
    pair.start = at + first
    for passes_done in range(TRACKING_PASSES + SOFT_PASSES):
        detect(derotated, noise, passes_done, pair)
        messages = 0
        for u in range(0 if passes_done < TRACKING_PASSES else 2):
            messages += read_burst(u, slot, MIN_PROBABILITY, pair, replicas[messages])
        if messages:
            return messages
    return HINT if find_hint(slot, pair, replicas[0]) else 0
