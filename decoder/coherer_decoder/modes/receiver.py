"""The kernels that decode a batch: a hard-decision check, then rounds of demodulation.

Only the sequential passes write to the address cache. Demodulation only reads it, so threads can
run it in parallel, and the messages are the same for any number of threads.

Kernels that Python calls take `shared` and `local` as arrays of one record, which Numba unboxes
much faster.
"""

import math

from coherer_core.frames.header import CLEAN, JOINED, LEAST_EFFORT_SHIFT
from coherer_core.kernels import Array, Record, kernel
from coherer_decoder.modes import address_cache, demodulation
from coherer_decoder.modes.address_cache import NONE, WEAK_PROOF, AddressCache
from coherer_decoder.modes.bits import read_field
from coherer_decoder.modes.correction import correct, hard_decisions
from coherer_decoder.modes.hypotheses import Effort, load_soft, try_lengths
from coherer_decoder.modes.interferers import find_overlaps, subtract_overlapping
from coherer_decoder.modes.results import MAX_HARD_COST, cache_message, is_exact, store_outcome
from coherer_dsp.modes.address import NON_ICAO
from coherer_dsp.modes.formats import LONG_BITS, MODE_AC_BITS, SHORT_BITS

# Magnitudes time a weaker burst too roughly, so its samples are demodulated even if its CRC passes.
HARD_DECISION_SNR_DB = 9.0
# The DSP stage's soft bits do not discount interference. So a DF11's code is taken from them only
# if it is this probable, and if no other frame overlaps it.
HARD_DECISION_CERTAINTY = 0.99999
MIN_KNOWN_AIRCRAFT = 4  # Budgets allow for at least this many, so a quiet sky cannot inflate them.
# A frame with no samples has no later chance, so its soft bits get a Chase search of this size.
CANDIDATES_WITHOUT_SAMPLES = 1000
# A frame is isolated unless this many frames on each side of it are in its batch.
EXPECTED_NEIGHBOURS = 2


@kernel
def log_known_aircraft(cache: AddressCache, now_ns: int) -> float:
    """Return ln(known aircraft). Budgets subtract it, since noise may match any known address."""
    return math.log(max(address_cache.count_known(cache, now_ns), MIN_KNOWN_AIRCRAFT))


@kernel
def note_clean_addresses(frames: Array, shared: Array) -> None:
    """Note the addresses of clean frames, as weak proofs: a header may be a DF11's or a DF17's."""
    for frame in frames:
        if frame.flags & CLEAN and frame.target < NON_ICAO:
            address_cache.note_address(shared[0].cache, frame.target, WEAK_PROOF, frame.captured_ns)


@kernel
def has_samples(frame: Record) -> bool:
    """Return whether the frame is a Mode S burst that can be demodulated."""
    return bool(frame.span_count > 0 and frame.soft_count == LONG_BITS and frame.level > 0)


@kernel
def correct_sliced(
    frame: Record, soft: Array, max_candidates: int, shared: Record, local: Record, result: Record
) -> bool:
    """Return whether the DSP stage's own soft bits hold a message, and fill in `result`."""
    search, bits = local.search, local.llr[: LONG_BITS if soft[frame.soft_at] > 0 else SHORT_BITS]
    search.carrier_hz, search.extra_nats = math.nan, 0
    load_soft(soft[frame.soft_at :], bits)
    hard_decisions(bits, search)
    found = correct(bits, shared.cache, frame.captured_ns, shared.log_known, max_candidates, search)
    store_outcome(found, len(bits), search, result)
    return found


@kernel
def hard_decision_check(
    frames: Array, soft: Array, shared: Array, local: Array, results: Array
) -> None:
    """Accept frames whose hard decisions pass the CRC, and correct frames that have no samples."""
    cache = shared[0].cache
    shared[0].log_known = log_known_aircraft(cache, frames[0].captured_ns)
    for n in range(len(frames)):
        frame, result = frames[n], results[n]
        result.hard_cost, result.level, result.carrier_hz = MAX_HARD_COST, frame.level, math.nan
        result.least_effort, result.tried = (
            frame.flags >> LEAST_EFFORT_SHIFT,
            not has_samples(frame),
        )
        if frame.soft_count != LONG_BITS or (
            frame.span_count and frame.snr_db < HARD_DECISION_SNR_DB
        ):
            continue
        for max_candidates in (1, CANDIDATES_WITHOUT_SAMPLES):
            found = correct_sliced(frame, soft, max_candidates, shared[0], local[0], result)
            if frame.span_count or is_exact(result):
                break
        if not found:
            continue
        doubtful = result.corrected > 0 or result.certainty < HARD_DECISION_CERTAINTY
        if read_field(result.bits, 0, 5) == 11:
            doubtful |= (frame.flags | frames[min(n + 1, len(frames) - 1)].flags) & JOINED > 0
        if doubtful and frame.span_count:
            result.length = 0
        else:
            cache_message(cache, result, frame.captured_ns)


@kernel
def plan_round(
    frames: Array, effort: Effort, shared: Array, results: Array, interferers: Array, pending: Array
) -> int:
    """Add the new messages to the cache, and list in `pending` the frames to demodulate next.

    A frame waits for the first try of a stronger frame that overlaps it. It is tried again if there
    are more messages to subtract from it, or if the cache has news of its likely sender.
    `interferers` gets a copy of each message, which no thread changes. Return the number listed.
    """
    cache, chip_samples, count = shared[0].cache, shared[0].shape.chip_samples, 0
    for n in range(len(frames)):
        if results[n].length and not results[n].cached:
            cache_message(cache, results[n], frames[n].captured_ns)
        if results[n].length and not interferers[n].length:
            interferers[n] = results[n]
    for n in range(len(frames)):
        frame, result = frames[n], results[n]
        if is_exact(result) or not has_samples(frame):
            continue
        overlaps, waits = 0, False
        if result.cancellations < effort.cancellations:
            overlaps, waits = find_overlaps(n, frames, results, chip_samples)
        if waits:
            continue
        if overlaps & ~result.overlaps:
            result.overlaps, result.cancellations = overlaps, result.cancellations + 1
        elif result.tried:
            may_retry = result.retries < effort.retries and (result.is_hint or not result.length)
            since, result.news = result.news, cache.news
            if not (
                may_retry and address_cache.has_news(cache, since, result.target, result.carrier_hz)
            ):
                continue
            result.retries += 1
        pending[count], count = n, count + 1
    for n in pending[:count]:
        results[n].tried, results[n].news = True, cache.news
    shared[0].log_known = log_known_aircraft(cache, frames[0].captured_ns)
    return count


@kernel
def decode_from_samples(
    pending: Array, interferers: Array, frames: Array, soft: Array, raw: Array, sample_format: int,
    effort: Effort, shared: Array, local: Array, results: Array,
) -> None:  # fmt: skip
    """Demodulate and correct the `pending` frames, after subtracting their `overlaps`."""
    shape, work = shared[0].shape, local[0].work
    for n in pending:
        frame, result = frames[n], results[n]
        start = demodulation.load_span(frame, raw, sample_format, shape, work)
        needed_effort = subtract_overlapping(
            n, result.overlaps, start, frames, interferers, shape, work
        )
        # A burst that the DSP stage found by its carrier was sliced with the overlapping bursts
        # subtracted. Any other overlapped burst must be sliced again.
        garbled = needed_effort != NONE and not frame.offset_hz
        sliced = soft[frame.soft_at :][: 0 if garbled else LONG_BITS]
        if try_lengths(frame, start, sliced, effort, shared[0], local[0], result):
            result.least_effort = max(result.least_effort, needed_effort)


@kernel
def correct_isolated(
    frames: Array, soft: Array, max_candidates: int, shared: Array, local: Array, results: Array
) -> None:
    """Correct the DSP stage's soft bits of the undecoded frames that have lost a neighbour.

    The queue may have dropped the burst that overlaps such a frame, so the decoder cannot subtract
    it. But if the DSP stage found the frame by its carrier, it sliced the bits after subtracting.
    """
    for n in range(len(frames)):
        frame, first, last = frames[n], n - EXPECTED_NEIGHBOURS, n + EXPECTED_NEIGHBOURS
        isolated = (
            first < 0 or last >= len(frames) or frames[last].seq - frames[first].seq != last - first
        )
        wanted = frame.offset_hz != 0 and frame.soft_count == LONG_BITS and not results[n].length
        if (
            isolated
            and wanted
            and correct_sliced(frame, soft, max_candidates, shared[0], local[0], results[n])
        ):
            cache_message(shared[0].cache, results[n], frame.captured_ns)


@kernel
def drop_echoes(frames: Array, results: Array, max_apart_samples: float) -> None:
    """Drop the weaker of two overlapping messages from one aircraft, since it must be an echo."""
    for n in range(len(frames)):
        other = n - 1
        while other >= 0 and abs(frames[n].sample - frames[other].sample) < max_apart_samples:
            late, early = results[n], results[other]
            if late.length and early.length and late.target == early.target:
                results[other if early.level < late.level else n].length = 0
            other -= 1


@kernel
def accept_mode_ac(frames: Array, soft: Array, results: Array) -> None:
    """Accept each Mode A/C frame as the DSP stage sliced it, since it has no parity to check."""
    for n in range(len(frames)):
        frame, result = frames[n], results[n]
        if frame.soft_count == MODE_AC_BITS:
            for b in range(MODE_AC_BITS):
                result.bits[b] = soft[frame.soft_at + b] > 0
            result.length, result.certainty = MODE_AC_BITS, 1
