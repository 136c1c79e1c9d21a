"""The AIS receiver for IQ: synchronise, detect, correct, and cancel to reach weaker bursts."""

from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array, Record, boxed, kernel
from coherer_decoder.ais import (
    BIT,
    MAX_SAMPLES,
    PREAMBLE_BITS,
    SLOT_BITS,
    chase,
    framing,
    refinement,
    synchronisation,
)
from coherer_decoder.ais.bursts import BURST
from coherer_decoder.ais.cancellation import cancel
from coherer_decoder.ais.collisions import SHARED_FROM, SHARED_TO, two_powers
from coherer_decoder.ais.gmsk import MATCHED_TAPS, matched_filter, sample_symbols
from coherer_decoder.ais.joint_detection import decode_pair, new_pair
from coherer_decoder.ais.viterbi import STATES, detect
from coherer_dsp.hdlc import FLAG_BITS

SLOT = SLOT_BITS * BIT
MIN_SYMBOLS = PREAMBLE_BITS + 96
MIN_CORRELATION = 0.4  # with the preamble. Noise reaches it about once in ten frames
DEVIATION_ERRORS = (0.0, 0.1, -0.1)  # radians a bit: the deviation right, 6% high and 6% low
NOISE_BITS = 35e3 / 9600  # the bandwidth of a frame's noise, over the bit rate
MAX_BURSTS = 3  # from one frame


class Effort(NamedTuple):
    offsets_left_out: int  # of the preamble search's carrier offsets, on each side
    sync_peaks: int  # preamble correlation peaks that are tried
    deviations: int  # of DEVIATION_ERRORS that are tried
    min_probability: float  # of a Chase test pattern
    max_bursts: int  # bursts decoded from one frame
    adjacent_slots: bool  # cancel bursts that start a slot before or after
    joint_tries: int  # pairs of carriers with which two bursts are detected together
    min_weaker_to_noise: float  # the power that must seem to lie under a burst, to subtract it
    audio_models: int


class Workspace(NamedTuple):
    """One thread's scratch arrays, since a kernel may not allocate."""

    samples: Array
    matched: Array
    values: Array
    rows: Array
    reals: Array
    sums: Array
    powers: Array
    paths: Array
    decisions: Array
    symbols: Array
    least_reliable: Array
    adjacent: Array
    pair: Array


def new_workspace() -> Workspace:
    size, symbols = MAX_SAMPLES + len(MATCHED_TAPS), MAX_SAMPLES // BIT
    return Workspace(
        np.zeros(size, np.complex64),
        np.zeros(size, np.complex64),
        np.zeros(symbols, np.complex64),
        np.zeros((4, size), np.complex64),
        np.zeros((3, size)),
        np.zeros((8, synchronisation.SEARCH_SAMPLES), np.float32),
        np.zeros((len(synchronisation.CARRIER_OFFSETS), synchronisation.LAGS), np.float32),
        np.zeros((2, STATES, 4)),
        np.zeros((symbols, STATES), np.uint8),
        np.zeros(symbols, np.int8),
        np.zeros(chase.TEST_POSITIONS, np.int64),
        np.zeros(1, BURST),
        boxed(pair=new_pair()),
    )


@kernel
def refine_and_correct(effort: Effort, work: Workspace, burst: Record) -> bool:
    """Refine the estimates and the symbols. If the CRC still fails, run a Chase search."""
    symbols = work.symbols[: burst.count]
    for _ in range(2):
        count = min(framing.likely_end(burst, burst.count) + FLAG_BITS // 2, burst.count)
        values, abs_llr = work.values[:count], work.reals[0, :count]
        refinement.refine(work.matched, symbols[:count], values, burst)
        sample_symbols(work.matched, burst.start, values)
        refinement.symbol_llrs(values, symbols[:count], burst.deviation_error, work.rows, abs_llr)
        burst.data_at = framing.find_data(symbols)
        if framing.deframe(symbols, burst):
            return framing.is_standard(burst)
    return chase.search(symbols, abs_llr, effort.min_probability, work.least_reliable, burst)


@kernel
def demodulate(
    samples: Array, deviation_error: float, effort: Effort, work: Workspace, burst: Record
) -> bool:
    """Demodulate a synchronised burst. Most fill one slot, so that length is tried first."""
    available = (len(samples) - int(burst.start)) // BIT - 3  # which leaves `refine` room to move
    if available < MIN_SYMBOLS:
        return False
    burst.deviation_error, burst.corrected = deviation_error, 0
    for count in (min(SLOT_BITS, available), available):
        values, symbols, burst.count = work.values[:count], work.symbols[:count], count
        matched_filter(
            samples[: int(burst.start) + (count + 3) * BIT],
            burst.carrier_offset,
            work.rows[0],
            work.matched,
        )
        sample_symbols(work.matched, burst.start, values)
        gain = synchronisation.preamble_gain(values)
        detect(values, gain, deviation_error, work.paths, work.decisions, symbols)
        burst.level, burst.data_at = abs(gain), framing.find_data(symbols)
        if framing.deframe(symbols, burst):
            return True
        if count == available or framing.likely_end(burst, available) < count:
            break
    return refine_and_correct(effort, work, burst)


@kernel
def starts_near(burst: Record, at: int) -> bool:
    """Whether the burst is that of a frame at sample `at`, and so of no other frame."""
    return bool(abs(burst.start + (burst.data_at - PREAMBLE_BITS) * BIT - at) < 30 * BIT)


@kernel
def decode_burst(samples: Array, at: int, effort: Effort, work: Workspace, burst: Record) -> bool:
    """Decode the strongest burst that starts within the search radius of sample `at`."""
    first, margin = at - synchronisation.SEARCH_RADIUS, 2 * BIT
    if first < margin or at + SLOT // 2 > len(samples):
        return False
    carrier_offset = synchronisation.coarse_carrier_offset(samples[at : at + 3 * SLOT // 4])
    searched = work.rows[1]
    for n in range(effort.sync_peaks):
        matched_filter(
            samples[first - margin : first + synchronisation.SEARCH_SAMPLES + margin],
            carrier_offset,
            work.rows[0],
            searched,
        )
        if n == 0:
            synchronisation.correlate(
                searched[margin:], effort.offsets_left_out, work.sums, work.powers
            )
        if synchronisation.take_peak(searched[margin:], work.powers, burst) < MIN_CORRELATION:
            continue
        start, burst.carrier_offset = first + burst.start, carrier_offset + burst.carrier_offset
        for k in range(effort.deviations):
            burst.start = start
            if demodulate(samples, DEVIATION_ERRORS[k], effort, work, burst):
                return starts_near(burst, at)
    return False


@kernel
def is_new(bursts: Array, count: int) -> bool:
    """Whether burst `count` differs from those before it, and so is no cancellation residue."""
    for other in bursts[:count]:
        same = other.length == bursts[count].length
        for n in range(other.length):
            same &= other.payload[n] == bursts[count].payload[n]
        if same:
            return False
    return True


@kernel
def decode_with_cancellation(
    samples: Array, at: int, noise: float, effort: Effort, work: Workspace, bursts: Array
) -> int:
    """Successive interference cancellation: decode a frame's bursts, the strongest first.

    Where that fails, a burst in an adjacent slot, or a pair, is sought and subtracted. Returns the
    number of the frame's bursts. This changes `samples`.
    """
    found, joint_tried, pair = 0, 0, work.pair[0].pair
    adjacent_slots, joint_slots = (
        2 * effort.adjacent_slots,
        (effort.joint_tries > 0) + effort.adjacent_slots,
    )
    while found < effort.max_bursts:
        stronger, weaker = two_powers(samples[at + SHARED_FROM : at + SHARED_TO], noise)
        if found and stronger < effort.min_weaker_to_noise * noise:
            break
        burst = bursts[found]
        decoded = decode_burst(samples, at, effort, work, burst) and is_new(bursts, found)
        found += decoded
        if decoded and (found == effort.max_bursts or weaker < effort.min_weaker_to_noise * noise):
            break
        while adjacent_slots and not decoded:
            burst, adjacent_slots = work.adjacent[0], adjacent_slots - 1
            decoded = decode_burst(samples, at + (SLOT, -SLOT)[adjacent_slots], effort, work, burst)
        if decoded:
            cancel(samples, work.symbols[: burst.count], burst, work.reals, work.rows)
            continue
        while joint_tried < joint_slots and not decoded:
            decoded = decode_pair(samples, at + SLOT * joint_tried, noise, effort.joint_tries, pair)
            joint_tried += 1
        if not decoded:
            break
        for u in range(2):
            burst = pair.bursts[u]
            if burst.length and found < effort.max_bursts:
                cancel(samples, pair.symbols[u], burst, work.reals, work.rows)
                bursts[found] = burst
                found += starts_near(burst, at) and is_new(bursts, found)
    return found


@kernel
def load_samples(frame: Record, raw: Array, samples: Array) -> int:
    """Copy the frame's samples, scaled to a mean power of 1. Returns how many there are."""
    count = min(int(np.int64(frame.span_count)), MAX_SAMPLES)
    source = raw[8 * np.int64(frame.span_at) :][: 8 * count].view(np.float32)
    target, scale = samples.view(np.float32), np.float32(1 / max(frame.level, 1e-20))
    for n in range(2 * count):
        value = source[n] * scale
        target[n] = value if abs(value) < 1e6 else np.float32(0)
    return count


@kernel
def decode_iq(frames: Array, raw: Array, effort: Effort, work: Workspace, bursts: Array) -> None:
    """Fill a row of `bursts` for each frame. A length of 0 is no message."""
    for n in range(len(frames)):
        samples = work.samples[: load_samples(frames[n], raw, work.samples)]
        at, noise = int(np.int64(frames[n].span_lead)), NOISE_BITS * 10 ** (-frames[n].snr_db / 10)
        found = decode_with_cancellation(samples, at, noise, effort, work, bursts[n])
        for burst in bursts[n, found:]:
            burst.length = 0
