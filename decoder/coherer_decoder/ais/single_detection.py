"""Decode the strongest burst of a slot, as if anything under it were noise.

The result goes into the workspace's *next replica*, which is the first after the decoded bursts'.
"""

import numpy as np

from coherer_core.kernels import Array, Record, kernel
from coherer_decoder.ais import (
    PREAMBLE_BITS,
    cancellation,
    chase,
    collisions,
    framing,
    refinement,
    synchronisation,
    viterbi,
)
from coherer_decoder.ais.collisions import SHARED_FROM
from coherer_decoder.ais.efforts import Effort
from coherer_decoder.ais.gmsk import matched_filter, sample_symbols
from coherer_decoder.ais.workspace import Workspace
from coherer_dsp.ais import BIT_SAMPLES, SLOT_BITS, SLOT_SAMPLES
from coherer_dsp.hdlc import FLAG_BITS

MIN_SYMBOLS = PREAMBLE_BITS + framing.MIN_DATA_BITS + FLAG_BITS
MIN_CORRELATION = 0.4  # noise correlates this well with the preamble in about one frame in ten
DEVIATION_ERRORS = (0.0, 0.1, -0.1)  # radians a bit: the nominal deviation, 6% high and 6% low
# The least probability of a test pattern in the Chase search. At 0.004, about 0.5% more messages
# are decoded, and twice as many false ones.
MIN_PROBABILITY = 0.01
REFINEMENT_PASSES = 2  # a second pass gains from the symbols that the first has corrected
SPARE_SYMBOLS = 3  # are left at the end of the samples, so that refinement can move the timing
# A burst may start before its frame. So without a preamble, detection starts this much earlier.
BLIND_LEAD = 4 * BIT_SAMPLES
MIN_LEAD = synchronisation.SEARCH_RADIUS + 2 * BIT_SAMPLES  # the samples needed before a slot


@kernel
def refine_and_correct(work: Workspace, symbols: Array, burst: Record) -> bool:
    """Refine the estimates and the symbols, and then run a Chase search if the CRC still fails."""
    for _ in range(REFINEMENT_PASSES):
        count = min(framing.likely_end(burst, burst.symbol_count) + FLAG_BITS, burst.symbol_count)
        values, abs_llr = work.values[:count], work.abs_llr[:count]
        refinement.refine(work.matched, symbols[:count], values, burst)
        sample_symbols(work.matched, burst.start, values)
        refinement.symbol_llrs(
            values, symbols[:count], burst.deviation_error, work.refinement, abs_llr
        )
        has_preamble = framing.restore_preamble(symbols, abs_llr, burst)
        if framing.deframe(symbols, burst):
            break
    for replica in work.replicas[: work.decoded]:
        cancellation.doubt_ramps(replica, burst, abs_llr)
    return has_preamble and chase.search(
        symbols, abs_llr, MIN_PROBABILITY, work.least_reliable, burst
    )


@kernel
def demodulate(samples: Array, gain: complex, work: Workspace) -> bool:
    """Demodulate the next replica's burst from its estimates. Return whether it gave a message.

    `gain` is the channel's gain at the first symbol, or 0 to measure that on the preamble. Most
    bursts fill one slot, so that length is tried first.
    """
    burst, all_symbols = work.replicas[work.decoded].burst, work.replicas[work.decoded].symbols
    available = (len(samples) - int(burst.start)) // BIT_SAMPLES - SPARE_SYMBOLS
    burst.symbol_count = burst.corrected_bits = 0
    if available < MIN_SYMBOLS:
        return False
    for count in (min(SLOT_BITS, available), available):
        values, symbols, burst.symbol_count = work.values[:count], all_symbols[:count], count
        end = int(burst.start) + (count + SPARE_SYMBOLS) * BIT_SAMPLES
        matched_filter(samples[:end], burst.carrier_offset, work.derotated, work.matched)
        sample_symbols(work.matched, burst.start, values)
        gain = gain if gain != 0 else synchronisation.preamble_gain(values)
        viterbi.detect(values, gain, burst.deviation_error, work.survivors, work.decisions, symbols)
        burst.amplitude, burst.data_start = abs(gain), framing.find_data(symbols)
        if framing.deframe(symbols, burst):
            # These decisions have no reliabilities to vouch for them, so both flags must be intact.
            if framing.is_flag(symbols, burst.data_start - FLAG_BITS) and framing.is_flag(
                symbols, framing.closing_flag_at(symbols, burst)
            ):
                return True
            break
        # With no closing flag in sight, the message may be longer than its type's usual length.
        ended = max(framing.likely_end(burst, available), burst.data_end + FLAG_BITS) < count
        if count == available or ended:
            break
    return refine_and_correct(work, symbols, burst)


@kernel
def decode_from_preamble(samples: Array, at: int, effort: Effort, work: Workspace) -> bool:
    """Decode the burst whose preamble is the strongest within the search radius of sample `at`."""
    first, margin = at - synchronisation.SEARCH_RADIUS, 2 * BIT_SAMPLES
    carrier_offset = synchronisation.coarse_carrier_offset(samples[at : at + 3 * SLOT_SAMPLES // 4])
    searched, burst = work.searched, work.replicas[work.decoded].burst
    matched_filter(
        samples[first - margin : first + synchronisation.SEARCH_SAMPLES + margin],
        carrier_offset, work.derotated, searched,
    )  # fmt: skip
    correlations = work.correlations[:]
    synchronisation.correlate(
        searched[margin:], effort.skipped_offsets, work.synchronisation, correlations
    )
    for _ in range(effort.sync_peaks):
        if synchronisation.take_peak(searched[margin:], correlations, burst) < MIN_CORRELATION:
            continue
        start, burst.carrier_offset = first + burst.start, carrier_offset + burst.carrier_offset
        for k in range(effort.deviations):
            burst.start, burst.deviation_error = start, DEVIATION_ERRORS[k]
            if demodulate(samples, 0j, work):
                return True
    return False


@kernel
def decode_blindly(samples: Array, at: int, work: Workspace) -> bool:
    """Decode the slot's strongest burst, from the spectral lines of its square.

    The lines gather the whole slot's energy, and they outlast a preamble that was cancelled along
    with a stronger burst's. If there are none, the next replica is left with no symbols.
    """
    slot, burst = work.slot, work.replicas[work.decoded].burst
    burst.symbol_count = 0
    if not collisions.find_carriers(samples, at, work.noise, slot):
        return False
    carrier = slot.carriers[0]
    symbols_earlier = (SHARED_FROM + BLIND_LEAD) // BIT_SAMPLES
    burst.start, burst.deviation_error = at - BLIND_LEAD + carrier.timing, 0
    burst.carrier_offset = slot.coarse_offset + carrier.carrier_offset
    phase = carrier.phase - burst.carrier_offset * (at + SHARED_FROM) - np.pi / 2 * symbols_earlier
    return demodulate(samples, np.sqrt(slot.stronger) * np.exp(1j * phase), work)


@kernel
def cancel_again(samples: Array, work: Workspace) -> None:
    """Cancel each decoded burst anew, while the burst that has just failed is subtracted.

    A replica absorbs a few percent of a burst that lies under it. This gives that part back.
    """
    failed = work.replicas[work.decoded]
    failed.burst.data_end = framing.likely_end(failed.burst, failed.burst.symbol_count)
    cancellation.cancel(samples, failed, work.cancellation)
    for replica in work.replicas[: work.decoded]:
        if replica.first < failed.end and failed.first < replica.end:
            cancellation.restore(samples, replica)
            cancellation.cancel(samples, replica, work.cancellation)
    cancellation.restore(samples, failed)


@kernel
def decode_single(samples: Array, at: int, effort: Effort, work: Workspace) -> bool:
    """Decode the strongest burst that starts near sample `at`. Return whether it is a message.

    Between the tries without a preamble, any stronger bursts are cancelled more exactly.
    """
    if decode_from_preamble(samples, at, effort, work):
        return True
    for n in range(effort.blind_tries):
        if n:
            if not (work.decoded and work.replicas[work.decoded].burst.symbol_count):
                break
            cancel_again(samples, work)
        if decode_blindly(samples, at, work):
            return True
    return False
