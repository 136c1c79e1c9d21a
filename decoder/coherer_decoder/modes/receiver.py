"""The Mode S receiver: a hard-decision check, then coherent demodulation where that fails.

Only the sequential passes write to the address cache. Demodulation only reads it, so threads can
run it in parallel, and the messages are the same for any number of threads.

The kernels that Python calls take their records in arrays of one, which Numba unboxes much faster.
"""

import math
from typing import NamedTuple

import numpy as np

from coherer_core.frames.header import CLEAN, LEAST_EFFORT_SHIFT, SOFT_PER_NAT
from coherer_core.kernels import Array, Record, kernel
from coherer_decoder.modes import address_cache
from coherer_decoder.modes.address_cache import NONE, AddressCache
from coherer_decoder.modes.bits import LONG_BITS, SHORT_BITS, read_field
from coherer_decoder.modes.coherent import (
    begin,
    demodulate,
    initial_soft_bits,
    load_span,
    retime,
)
from coherer_decoder.modes.correction import correct, cost_of, fit_interrogator_code
from coherer_decoder.modes.interferers import cancel
from coherer_decoder.modes.prediction import predict
from coherer_dsp.modes.address import NON_ICAO, announced_target
from coherer_dsp.modes.crc import crc24_syndrome

RESULT = np.dtype(
    [
        ("shift", "f4"),  # samples from the frame's start to the message's
        ("level", "f4"),
        ("hard_cost", "f4"),  # the lowest cost of any attempt's hard decisions, in nats
        ("certainty", "f4"),  # the probability of a DF11's interrogator code, or 1 in other formats
        ("target", "u4"),  # with no message: the address that those bits point to
        ("length", "u1"),  # bits, or 0 for no message
        ("corrected", "u1"),
        ("least_effort", "u1"),  # that detects the frame, and each that was subtracted from it
        ("cached", "?"),
        ("bits", "u1", LONG_BITS),
    ],
    align=True,
)
MAX_HARD_COST = 100.0
HARD_DECISION_SNR_DB = 9.0  # below this, magnitudes time a burst too roughly, if there are samples
# No parity covers a DF11's interrogator code. A DF11 whose code is less probable than this makes
# its aircraft known and is subtracted from other bursts, but is not given as a message.
MIN_CERTAINTY = 0.995  # about 1 message in 3,000 then has a wrong code, and 0.99 doubles that
HARD_DECISION_CERTAINTY = 0.999  # below this, the samples are demodulated for a surer code
NON_COHERENT_TRUST = 0.5  # LLRs from magnitudes are twice as large as their errors bear out
MIN_KNOWN_AIRCRAFT = 4  # known aircraft that a budget always allows for


class Effort(NamedTuple):
    max_candidates: int  # words that one Chase search may test
    iterations: int  # of carrier, timing and bit estimation
    other_length_below: float  # try both lengths if the first bit's |LLR| is below this
    cancellations: int  # rounds of subtracting decoded messages from the frames that they overlap
    prediction: bool  # try what each aircraft last sent, where correction fails
    early_exit_snr_db: float  # from this SNR up, try the bits before the timing is refined


@kernel
def log_known_aircraft(cache: AddressCache, now_ns: int) -> float:
    """ln(known aircraft), which budgets subtract, since noise may match any known address."""
    return math.log(max(address_cache.count_known(cache, now_ns), MIN_KNOWN_AIRCRAFT))


@kernel
def load_soft(stored: Array, llr: Array) -> None:
    for b in range(len(llr)):
        llr[b] = np.float32(stored[b]) * np.float32(1 / SOFT_PER_NAT)


@kernel
def is_exact(result: Record) -> bool:
    """Whether the result is a message all of whose bits can be trusted."""
    return bool(result.length and result.certainty >= MIN_CERTAINTY)


@kernel
def store_outcome(found: bool, length: int, search: Record, result: Record) -> None:
    """Store the message that the search has found, or else what the hard decisions point to."""
    if result.length and not found:
        return
    hard = search.hard[:length]
    hard_cost = cost_of(hard, search, 0, length)
    bits = search.bits[:length] if found else hard
    df = read_field(bits, 0, 5)
    if found or (
        hard_cost < result.hard_cost
        and df in (0, 4, 5, 16, 20, 21)
        and (df >= 16) == (length == LONG_BITS)
    ):
        result.hard_cost = hard_cost
        result.target = announced_target(bits) if df in (11, 17, 18) else crc24_syndrome(bits)
    if found:
        corrected = 0
        for b in range(length):
            result.bits[b] = bits[b]
            corrected += bits[b] != hard[b]
        result.length, result.corrected = length, corrected
        result.certainty = search.code_probability if df == 11 else 1


@kernel
def cache_message(cache: AddressCache, result: Record, now_ns: int) -> None:
    """Add a message to the cache. A new DF17 is corrected only at odds of 100,000 to 1."""
    bits = result.bits[: result.length]
    df = read_field(bits, 0, 5)
    evidence = 2 if df == 17 else 0
    if df == 11:
        code = crc24_syndrome(bits)
        if result.corrected == 0:
            evidence = 2 if code == 0 and is_exact(result) else 1
        if result.hard_cost < 0.1:
            address_cache.count_interrogator(cache, code)
    if df != 18:  # its sender has no transponder, and its address may not be an aircraft's
        address_cache.add(cache, result.target, bits, evidence, now_ns)
    result.cached = True


@kernel
def overhear(frames: Array, shared: Array) -> None:
    """Note the addresses of clean frames. A header does not tell a DF17 from the weaker DF11."""
    for frame in frames:
        if frame.flags & CLEAN and frame.target < NON_ICAO:
            address_cache.note_address(shared[0].cache, frame.target, 1, frame.captured_ns)


@kernel
def list_undecoded(frames: Array, results: Array, chosen: Array) -> int:
    """List in `chosen` the frames with samples and no exact message. Returns their number."""
    count = 0
    for n in range(len(frames)):
        frame = frames[n]
        usable = frame.span_count > 0 and frame.soft_count == LONG_BITS and frame.level > 0
        if usable and not is_exact(results[n]):
            chosen[count], count = n, count + 1
    return count


@kernel
def hard_decision_check(
    frames: Array, soft: Array, shared: Array, own: Array, results: Array
) -> None:
    """Accept frames whose hard decisions pass the CRC. Correct those that have no samples."""
    cache, search, llr = shared[0].cache, own[0].search, own[0].llr
    log_known = log_known_aircraft(cache, frames[0].captured_ns)
    for n in range(len(frames)):
        frame, result = frames[n], results[n]
        result.hard_cost, result.level = MAX_HARD_COST, frame.level
        result.least_effort = frame.flags >> LEAST_EFFORT_SHIFT
        if frame.soft_count != LONG_BITS or (
            frame.span_count and frame.snr_db < HARD_DECISION_SNR_DB
        ):
            continue
        bits = llr[: LONG_BITS if soft[frame.soft_at] > 0 else SHORT_BITS]
        load_soft(soft[frame.soft_at :], bits)
        most = 1 if frame.span_count else 1000
        found = correct(bits, cache, frame.captured_ns, log_known, most, search)
        store_outcome(found, len(bits), search, result)
        doubtful = result.corrected or result.certainty < HARD_DECISION_CERTAINTY
        if found and doubtful and frame.span_count:
            result.length = 0
        elif found:
            cache_message(cache, result, frame.captured_ns)


@kernel
def drop_echoes(frames: Array, results: Array, max_distance: float) -> None:
    """No transponder overlaps itself, so of two such messages only the stronger stands."""
    for n in range(len(frames)):
        other = n - 1
        while other >= 0 and abs(frames[n].sample - frames[other].sample) < max_distance:
            late, early = results[n], results[other]
            if late.length and early.length and late.target == early.target:
                results[other if early.level < late.level else n].length = 0
            other -= 1


@kernel
def try_hypothesis(
    frame: Record, start: float, level: float, coherent: bool, effort: Effort, log_known: float,
    shared: Record, own: Record, llr: Array, result: Record,
) -> bool:  # fmt: skip
    """Improve the soft bits `llr` and the timing in turn, and correct them. Fills in `result`."""
    shape, cache, search, work = shared.shape, shared.cache, own.search, own.work
    now_ns, most, last_step = frame.captured_ns, effort.max_candidates, 2 * effort.iterations - 1
    begin(level, work, llr)
    moved, decoded = start, False
    for step in range(last_step + 1):
        if step % 2 == 0:
            level = demodulate(moved, level, coherent, shape, work, llr)
        else:
            moved, level = retime(moved, level, coherent, shape, work, llr)
        if not level > 0:
            break
        if step < last_step and frame.snr_db < effort.early_exit_snr_db:
            continue
        found = correct(llr, cache, now_ns, log_known, most, search) or (
            effort.prediction
            and predict(llr, cache, now_ns, log_known, most, search, own.prediction)
        )
        if found and not coherent and read_field(search.bits, 0, 5) == 11:
            fit_interrogator_code(search.bits[:SHORT_BITS], NON_COHERENT_TRUST, cache, search)
        store_outcome(found, len(llr), search, result)
        if found:
            result.shift, result.level, decoded = moved - start, level, True
            if result.certainty >= HARD_DECISION_CERTAINTY:
                break
    return decoded


@kernel
def decode_from_samples(
    chosen: Array, interferers: Array, frames: Array, soft: Array, raw: Array, sample_format: int,
    effort: Effort, shared: Array, own: Array, results: Array,
) -> None:  # fmt: skip
    """Demodulate the `chosen` frames coherently, or failing that by magnitude, and correct them.

    `interferers` is empty, or a copy of earlier results, whose messages are subtracted first.
    """
    shape, work, llr, cancels = shared[0].shape, own[0].work, own[0].llr, len(interferers) > 0
    log_known = log_known_aircraft(shared[0].cache, frames[0].captured_ns)
    for n in chosen:
        frame = frames[n]
        start = load_span(frame, raw, sample_format, shape, work)
        needed_effort = cancel(n, start, frames, interferers, shape, work) if cancels else 0
        if needed_effort == NONE:
            continue
        # One that was found by its carrier has one, and was sliced with the others subtracted.
        has_carrier = frame.offset_hz != 0
        garbled = cancels and not has_carrier
        first_bit, level = soft[frame.soft_at] / SOFT_PER_NAT, 1.0 * frame.level
        if garbled:
            initial_soft_bits(start, shape, work, llr[:1])
            first_bit = 2 * llr[0]
        hypotheses = 4 if abs(first_bit) < effort.other_length_below else 2
        for hypothesis in range(0, hypotheses, 1 + has_carrier):
            coherent, other_length = hypothesis % 2 == 0, hypothesis >= 2
            bits = llr[: LONG_BITS if (first_bit > 0) != other_length else SHORT_BITS]
            if garbled:
                level = initial_soft_bits(start, shape, work, bits)
            else:
                load_soft(soft[frame.soft_at :], bits)
            if try_hypothesis(
                frame, start, level, coherent, effort, log_known, shared[0], own[0], bits,
                results[n],
            ):  # fmt: skip
                results[n].least_effort = max(results[n].least_effort, needed_effort)
                break


@kernel
def correct_parted(
    frames: Array, soft: Array, most: int, shared: Array, own: Array, results: Array
) -> None:
    """Correct the soft bits of undecoded frames that lack a neighbour, which may have overlapped.

    The DSP stage sliced each that it found by its carrier with the bursts over it subtracted.
    """
    cache, search = shared[0].cache, own[0].search
    log_known = log_known_aircraft(cache, frames[0].captured_ns)
    for n in range(len(frames)):
        frame = frames[n]
        parted = not (2 <= n < len(frames) - 2 and frames[n + 2].seq - frames[n - 2].seq == 4)
        if parted and frame.offset_hz and frame.soft_count == LONG_BITS and not results[n].length:
            bits = own[0].llr[: LONG_BITS if soft[frame.soft_at] > 0 else SHORT_BITS]
            load_soft(soft[frame.soft_at :], bits)
            if correct(bits, cache, frame.captured_ns, log_known, most, search):
                store_outcome(True, len(bits), search, results[n])
                cache_message(cache, results[n], frame.captured_ns)


@kernel
def cache_messages(frames: Array, shared: Array, results: Array, chosen: Array) -> int:
    """Add new messages to the cache.

    Undecoded frames whose address that makes known are listed in `chosen`. Returns their number.
    """
    cache, unknown, count = shared[0].cache, 0, 0
    for n in chosen[: list_undecoded(frames, results, chosen)]:
        if address_cache.known_entry(cache, results[n].target, frames[n].captured_ns) == NONE:
            chosen[unknown], unknown = n, unknown + 1
    for n in range(len(frames)):
        if results[n].length and not results[n].cached:
            cache_message(cache, results[n], frames[n].captured_ns)
    for n in chosen[:unknown]:
        if address_cache.known_entry(cache, results[n].target, frames[n].captured_ns) != NONE:
            chosen[count], count = n, count + 1
    return count
