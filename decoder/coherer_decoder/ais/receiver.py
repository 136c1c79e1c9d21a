"""The AIS receiver for IQ samples: synchronise, detect, correct, and cancel stronger bursts."""

import numpy as np

from coherer_core.kernels import Array, Record, kernel, record
from coherer_decoder.ais import (
    MAX_SAMPLES,
    MAX_SYMBOLS,
    PREAMBLE_BITS,
    cancellation,
    chase,
    framing,
    refinement,
    synchronisation,
    viterbi,
)
from coherer_decoder.ais.bursts import BURST
from coherer_decoder.ais.collisions import SHARED_FROM, SHARED_TO, burst_powers
from coherer_decoder.ais.efforts import Effort
from coherer_decoder.ais.gmsk import MATCHED_TAPS, matched_filter, sample_symbols
from coherer_decoder.ais.joint_detection import decode_pair, new_pair
from coherer_dsp.ais import BAUD, BIT_SAMPLES, NOISE_BANDWIDTH_HZ, SLOT_BITS, SLOT_SAMPLES
from coherer_dsp.hdlc import FLAG_BITS

MIN_SYMBOLS = PREAMBLE_BITS + framing.MIN_DATA_BITS + FLAG_BITS
MIN_CORRELATION = 0.4  # noise correlates this well with the preamble in about one frame in ten
DEVIATION_ERRORS = (0.0, 0.1, -0.1)  # radians a bit: the nominal deviation, 6% high and 6% low
NOISE_BANDWIDTH_TO_BAUD = NOISE_BANDWIDTH_HZ / BAUD
REFINEMENT_PASSES = 2  # a second pass gains from the symbols that the first has corrected
SPARE_SYMBOLS = 3  # are left at the end of the samples, so that refinement can move the timing
# A burst belongs to the frame that starts within this many samples of it. Frames lie more than
# twice as far apart, so no two frames give the same message.
MAX_START_ERROR = 30 * BIT_SAMPLES
MAX_SAMPLE_VALUE = 1e6  # a larger value, or NaN, comes from a damaged frame and is read as 0

Workspace = Record


def new_workspace() -> Workspace:
    """Make one thread's scratch arrays, since a kernel may not allocate."""
    padded = MAX_SAMPLES + len(MATCHED_TAPS)
    return record(
        samples=("c8", padded),  # the frame's samples, minus the bursts that have been cancelled
        derotated=("c8", padded),  # the matched filter's input
        searched=("c8", padded),  # the filter's output, at the coarse carrier offset
        matched=("c8", padded),  # the filter's output, at the burst's carrier offset
        values=("c8", MAX_SYMBOLS),  # the filter's output at each symbol
        symbols=("i1", MAX_SYMBOLS),
        abs_llr=("f8", MAX_SYMBOLS),  # each symbol's reliability
        correlations=("f4", (len(synchronisation.CARRIER_OFFSETS), synchronisation.LAGS)),
        survivors=(viterbi.SURVIVOR, (2, viterbi.STATES)),
        decisions=("u1", (MAX_SYMBOLS, viterbi.STATES)),
        least_reliable=(chase.TEST_POSITION, chase.TEST_POSITIONS),
        adjacent=(BURST, 1),  # a burst of an adjacent slot, which is decoded only to be cancelled
        synchronisation=synchronisation.new_scratch().dtype,
        refinement=refinement.new_scratch().dtype,
        cancellation=cancellation.new_scratch().dtype,
        pair=new_pair().dtype,
    )


@kernel
def refine_and_correct(effort: Effort, work: Workspace, burst: Record) -> bool:
    """Refine the estimates and the symbols, and then run a Chase search if the CRC still fails."""
    symbols = work.symbols[: burst.symbol_count]
    for _ in range(REFINEMENT_PASSES):
        count = min(
            framing.likely_end(burst, burst.symbol_count) + FLAG_BITS // 2, burst.symbol_count
        )
        values, abs_llr = work.values[:count], work.abs_llr[:count]
        refinement.refine(work.matched, symbols[:count], values, burst)
        sample_symbols(work.matched, burst.start, values)
        refinement.symbol_llrs(
            values, symbols[:count], burst.deviation_error, work.refinement, abs_llr
        )
        burst.data_start = framing.find_data(symbols)
        if framing.deframe(symbols, burst):
            return framing.is_standard(burst)
    return chase.search(symbols, abs_llr, effort.min_probability, work.least_reliable, burst)


@kernel
def demodulate(
    samples: Array, deviation_error: float, effort: Effort, work: Workspace, burst: Record
) -> bool:
    """Demodulate a synchronised burst, and return whether it gave a message.

    Most bursts fill one slot, so that length is tried first.
    """
    available = (len(samples) - int(burst.start)) // BIT_SAMPLES - SPARE_SYMBOLS
    if available < MIN_SYMBOLS:
        return False
    burst.deviation_error, burst.corrected_bits = deviation_error, 0
    for count in (min(SLOT_BITS, available), available):
        values, symbols, burst.symbol_count = work.values[:count], work.symbols[:count], count
        end = int(burst.start) + (count + SPARE_SYMBOLS) * BIT_SAMPLES
        matched_filter(samples[:end], burst.carrier_offset, work.derotated, work.matched)
        sample_symbols(work.matched, burst.start, values)
        gain = synchronisation.preamble_gain(values)
        viterbi.detect(values, gain, deviation_error, work.survivors, work.decisions, symbols)
        burst.amplitude, burst.data_start = abs(gain), framing.find_data(symbols)
        if framing.deframe(symbols, burst):
            return True
        # With no closing flag in sight, the message may be longer than its type's usual length.
        ended = max(framing.likely_end(burst, available), burst.data_end + FLAG_BITS) < count
        if count == available or ended:
            break
    return refine_and_correct(effort, work, burst)


@kernel
def starts_near(burst: Record, at: int) -> bool:
    """Return whether the burst belongs to a frame that starts at sample `at`."""
    return bool(
        abs(burst.start + (burst.data_start - PREAMBLE_BITS) * BIT_SAMPLES - at) < MAX_START_ERROR
    )


@kernel
def decode_burst(samples: Array, at: int, effort: Effort, work: Workspace, burst: Record) -> bool:
    """Decode the strongest burst that starts within the search radius of sample `at`."""
    first, margin = at - synchronisation.SEARCH_RADIUS, 2 * BIT_SAMPLES
    if first < margin or at + SLOT_SAMPLES // 2 > len(samples):
        return False
    carrier_offset = synchronisation.coarse_carrier_offset(samples[at : at + 3 * SLOT_SAMPLES // 4])
    searched = work.searched
    for n in range(effort.sync_peaks):
        matched_filter(
            samples[first - margin : first + synchronisation.SEARCH_SAMPLES + margin],
            carrier_offset,
            work.derotated,
            searched,
        )
        if n == 0:
            synchronisation.correlate(
                searched[margin:],
                effort.skipped_offsets,
                work.synchronisation,
                work.correlations[:],
            )
        if (
            synchronisation.take_peak(searched[margin:], work.correlations[:], burst)
            < MIN_CORRELATION
        ):
            continue
        start, burst.carrier_offset = first + burst.start, carrier_offset + burst.carrier_offset
        for k in range(effort.deviations):
            burst.start = start
            if demodulate(samples, DEVIATION_ERRORS[k], effort, work, burst):
                return starts_near(burst, at)
    return False


@kernel
def is_new(bursts: Array, count: int) -> bool:
    """Return whether burst `count` differs from all earlier bursts, as a residue would not."""
    for other in bursts[:count]:
        same = other.payload_bytes == bursts[count].payload_bytes
        for n in range(other.payload_bytes):
            same &= other.payload[n] == bursts[count].payload[n]
        if same:
            return False
    return True


@kernel
def decode_with_cancellation(
    samples: Array, at: int, noise: float, effort: Effort, work: Workspace, bursts: Array
) -> int:
    """Decode a frame's bursts by successive interference cancellation, and return their number.

    The strongest burst is decoded and subtracted from `samples`, and the search repeats. When no
    burst decodes, a burst in an adjacent slot is tried, and then joint detection of two.
    """
    found, joint_tried, pair = 0, 0, work.pair
    adjacent_slots = 2 * effort.adjacent_slots  # how many are still to be tried
    joint_slots = (effort.joint_tries > 0) + effort.adjacent_slots  # this slot, and the next
    while found < effort.max_bursts:
        stronger, weaker = burst_powers(samples[at + SHARED_FROM : at + SHARED_TO], noise)
        if found and stronger < effort.min_weaker_to_noise * noise:
            break
        burst = bursts[found]
        decoded = decode_burst(samples, at, effort, work, burst) and is_new(bursts, found)
        found += decoded
        if decoded and (found == effort.max_bursts or weaker < effort.min_weaker_to_noise * noise):
            break
        while adjacent_slots and not decoded:
            burst, adjacent_slots = work.adjacent[0], adjacent_slots - 1
            decoded = decode_burst(
                samples, at + (SLOT_SAMPLES, -SLOT_SAMPLES)[adjacent_slots], effort, work, burst
            )
        if decoded:
            cancellation.cancel(
                samples, work.symbols[: burst.symbol_count], burst, work.cancellation
            )
            continue
        while joint_tried < joint_slots and not decoded:
            decoded = decode_pair(
                samples, at + SLOT_SAMPLES * joint_tried, noise, effort.joint_tries, pair
            )
            joint_tried += 1
        if not decoded:
            break
        for u in range(2):
            burst = pair.bursts[u]
            if burst.payload_bytes and found < effort.max_bursts:
                cancellation.cancel(samples, pair.symbols[u], burst, work.cancellation)
                bursts[found] = burst
                found += starts_near(burst, at) and is_new(bursts, found)
    return found


@kernel
def load_samples(frame: Record, raw: Array, samples: Array) -> int:
    """Copy the frame's samples, scaled to a signal power of 1, and return their number."""
    count = min(int(np.int64(frame.span_count)), MAX_SAMPLES)
    source = raw[8 * np.int64(frame.span_at) :][: 8 * count].view(np.float32)
    target, scale = samples.view(np.float32), np.float32(1 / max(frame.level, 1e-20))
    for n in range(2 * count):
        value = source[n] * scale
        target[n] = value if abs(value) < MAX_SAMPLE_VALUE else np.float32(0)
    return count


@kernel
def decode_iq(frames: Array, raw: Array, effort: Effort, box: Array, bursts: Array) -> None:
    """Fill one row of `bursts` for each frame. `box` is the boxed workspace.

    A burst whose `payload_bytes` is 0 holds no message.
    """
    work = box[0].workspace
    for n in range(len(frames)):
        samples = work.samples[: load_samples(frames[n], raw, work.samples[:])]
        at = int(np.int64(frames[n].span_lead))
        noise = NOISE_BANDWIDTH_TO_BAUD * 10 ** (-frames[n].snr_db / 10)
        found = decode_with_cancellation(samples, at, noise, effort, work, bursts[n])
        for burst in bursts[n, found:]:
            burst.payload_bytes = 0
