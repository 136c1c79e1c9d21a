"""The kernels that decode a batch: a hard-decision check, then demodulation where that fails.

Only the sequential passes write to the address cache. Demodulation only reads it, so threads can
run it in parallel, and the messages are the same for any number of threads.

`shared` holds the pulse shape and the address cache, and `local` holds one thread's workspaces.
Kernels that Python calls take each as an array of one record, which Numba unboxes much faster.
"""

import math
from typing import NamedTuple

import numpy as np

from coherer_core.frames.header import CLEAN, LEAST_EFFORT_SHIFT, SOFT_PER_NAT
from coherer_core.kernels import Array, Record, kernel
from coherer_decoder.modes import address_cache, demodulation
from coherer_decoder.modes.address_cache import NO_PROOF, NONE, SURE_PROOF, WEAK_PROOF, AddressCache
from coherer_decoder.modes.bits import read_field
from coherer_decoder.modes.correction import correct, cost_of, fit_interrogator_code
from coherer_decoder.modes.interferers import subtract_overlapping
from coherer_decoder.modes.prediction import predict
from coherer_dsp.modes.address import NON_ICAO, announced_target
from coherer_dsp.modes.crc import crc24_syndrome
from coherer_dsp.modes.formats import LONG_BITS, MODE_AC_BITS, SHORT_BITS

# The outcome so far of decoding one frame.
RESULT = np.dtype(
    [
        ("shift", "f4"),  # samples from the frame's start to the message's
        ("level", "f4"),
        ("hard_cost", "f4"),  # the cost in nats of the hard decisions that `target` came from
        ("certainty", "f4"),  # the probability of a DF11's interrogator code, or 1 in other formats
        ("target", "u4"),  # with no message, the address that the best hard decisions point to
        ("length", "u1"),  # in bits, or 0 if there is no message
        ("corrected", "u1"),  # the number of bits that differ from the hard decisions
        ("least_effort", "u1"),  # that detects this frame and all that were subtracted from it
        ("cached", "?"),
        ("bits", "u1", LONG_BITS),
    ],
    align=True,
)
MAX_HARD_COST = 100.0  # No hard decisions cost this much, since each costs at most ln 2.
# Magnitudes time a weaker burst too roughly, so its samples are demodulated even if its CRC passes.
HARD_DECISION_SNR_DB = 9.0
# No parity covers a DF11's interrogator code. A DF11 whose code is less probable than this makes
# its aircraft known and is subtracted from other bursts, but is not output as a message.
MIN_CERTAINTY = 0.995  # About 1 message in 3,000 then has a wrong code, and 0.99 doubles that.
SUFFICIENT_CERTAINTY = 0.999  # Below this, demodulation goes on in search of a surer code.
# A DF11's code is counted only if its hard decisions cost under this many nats, so that wrong codes
# do not raise their own prior.
MAX_COUNTED_COST = 0.1
NON_COHERENT_LLR_SCALE = 0.5  # LLRs from magnitudes are twice as large as their errors bear out.
# The LLR of a rough first bit is scaled up, so that fewer frames are tried at both lengths.
ROUGH_LLR_SCALE = 2
MIN_KNOWN_AIRCRAFT = 4  # Budgets allow for at least this many, so a quiet sky cannot inflate them.
# A frame with no samples has no later chance, so its soft bits get a Chase search of this size.
CANDIDATES_WITHOUT_SAMPLES = 1000
# A frame is isolated unless this many frames on each side of it are in its batch.
EXPECTED_NEIGHBOURS = 2


class Effort(NamedTuple):
    """The work that the decoder may spend on each frame."""

    max_candidates: int  # the words that one Chase search may test
    iterations: int  # of carrier, timing and bit estimation
    both_lengths_below: float  # Both lengths are tried if the first bit's |LLR| is below this.
    cancellations: int  # rounds of subtracting decoded messages from the frames that they overlap
    prediction: bool  # whether to try what each aircraft last sent, where correction fails
    early_exit_snr_db: float  # From this SNR up, the bits are tried before the timing is refined.


@kernel
def log_known_aircraft(cache: AddressCache, now_ns: int) -> float:
    """Return ln(known aircraft). Budgets subtract it, since noise may match any known address."""
    return math.log(max(address_cache.count_known(cache, now_ns), MIN_KNOWN_AIRCRAFT))


@kernel
def load_soft(stored: Array, llr: Array) -> None:
    """Convert a frame's stored soft bits to LLRs in nats."""
    for b in range(len(llr)):
        llr[b] = np.float32(stored[b]) * np.float32(1 / SOFT_PER_NAT)


@kernel
def is_exact(result: Record) -> bool:
    """Return whether the result is a message all of whose bits can be trusted."""
    return bool(result.length and result.certainty >= MIN_CERTAINTY)


@kernel
def store_outcome(found: bool, length: int, search: Record, result: Record) -> None:
    """Store the message that the search found, or else the address that its hard decisions give."""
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
    """Add a message to the address cache.

    Even a corrected DF17 proves its address, since a new aircraft's needs odds of 100,000 to 1.
    """
    bits = result.bits[: result.length]
    df = read_field(bits, 0, 5)
    proof = SURE_PROOF if df == 17 else NO_PROOF
    if df == 11:
        code = crc24_syndrome(bits)
        if result.corrected == 0:
            proof = SURE_PROOF if code == 0 and is_exact(result) else WEAK_PROOF
        if result.hard_cost < MAX_COUNTED_COST:
            address_cache.count_interrogator(cache, code)
    if df != 18:  # A DF18's sender has no transponder, and its address may not be an aircraft's.
        address_cache.add(cache, result.target, bits, proof, now_ns)
    result.cached = True


@kernel
def note_clean_addresses(frames: Array, shared: Array) -> None:
    """Note the addresses of clean frames, as weak proofs: a header may be a DF11's or a DF17's."""
    for frame in frames:
        if frame.flags & CLEAN and frame.target < NON_ICAO:
            address_cache.note_address(shared[0].cache, frame.target, WEAK_PROOF, frame.captured_ns)


@kernel
def list_undecoded(frames: Array, results: Array, pending: Array) -> int:
    """List in `pending` the frames that have samples and no exact message. Return their number."""
    count = 0
    for n in range(len(frames)):
        frame = frames[n]
        usable = frame.span_count > 0 and frame.soft_count == LONG_BITS and frame.level > 0
        if usable and not is_exact(results[n]):
            pending[count], count = n, count + 1
    return count


@kernel
def hard_decision_check(
    frames: Array, soft: Array, shared: Array, local: Array, results: Array
) -> None:
    """Accept frames whose hard decisions pass the CRC, and correct frames that have no samples."""
    cache, search, llr = shared[0].cache, local[0].search, local[0].llr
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
        max_candidates = 1 if frame.span_count else CANDIDATES_WITHOUT_SAMPLES
        found = correct(bits, cache, frame.captured_ns, log_known, max_candidates, search)
        store_outcome(found, len(bits), search, result)
        doubtful = result.corrected or result.certainty < SUFFICIENT_CERTAINTY
        if found and doubtful and frame.span_count:
            result.length = 0
        elif found:
            cache_message(cache, result, frame.captured_ns)


@kernel
def try_hypothesis(
    frame: Record, start: float, level: float, coherent: bool, effort: Effort, log_known: float,
    shared: Record, local: Record, llr: Array, result: Record,
) -> bool:  # fmt: skip
    """Demodulate a burst as coherent or not, and as a message of the length of `llr`.

    The soft bits and the timing are improved in turn, and corrected. Fill in `result`, and return
    whether a message was found.
    """
    shape, cache, search, work = shared.shape, shared.cache, local.search, local.work
    now_ns, max_candidates = frame.captured_ns, effort.max_candidates
    last_step = 2 * effort.iterations - 1
    demodulation.set_first_estimate(level, work, llr)
    moved, decoded = start, False
    for step in range(last_step + 1):
        if step % 2 == 0:
            level = demodulation.demodulate(moved, level, coherent, shape, work, llr)
        else:
            moved, level = demodulation.refine_timing(moved, level, coherent, shape, work, llr)
        if not level > 0:
            break
        if step < last_step and frame.snr_db < effort.early_exit_snr_db:
            continue
        found = correct(llr, cache, now_ns, log_known, max_candidates, search) or (
            effort.prediction
            and predict(llr, cache, now_ns, log_known, max_candidates, search, local.prediction)
        )
        if found and not coherent and read_field(search.bits, 0, 5) == 11:
            fit_interrogator_code(search.bits[:SHORT_BITS], NON_COHERENT_LLR_SCALE, cache, search)
        store_outcome(found, len(llr), search, result)
        if found:
            result.shift, result.level, decoded = moved - start, level, True
            if result.certainty >= SUFFICIENT_CERTAINTY:
                break
    return decoded


@kernel
def decode_from_samples(
    pending: Array, interferers: Array, frames: Array, soft: Array, raw: Array, sample_format: int,
    effort: Effort, shared: Array, local: Array, results: Array,
) -> None:  # fmt: skip
    """Demodulate the `pending` frames coherently, or failing that by magnitude, and correct them.

    `interferers` is empty, or is a copy of earlier results, whose messages are subtracted first.
    """
    shape, work, llr, cancels = shared[0].shape, local[0].work, local[0].llr, len(interferers) > 0
    log_known = log_known_aircraft(shared[0].cache, frames[0].captured_ns)
    for n in pending:
        frame = frames[n]
        start = demodulation.load_span(frame, raw, sample_format, shape, work)
        needed_effort = 0
        if cancels:
            needed_effort = subtract_overlapping(n, start, frames, interferers, shape, work)
        if needed_effort == NONE:  # Nothing was subtracted, so a second try would fail too.
            continue
        # A burst that the DSP stage found by its carrier is coherent, and was sliced with the
        # overlapping bursts subtracted. Any other overlapped burst must be sliced again.
        has_carrier = frame.offset_hz != 0
        garbled = cancels and not has_carrier
        first_bit, level = soft[frame.soft_at] / SOFT_PER_NAT, 1.0 * frame.level
        if garbled:
            demodulation.rough_soft_bits(start, shape, work, llr[:1])
            first_bit = ROUGH_LLR_SCALE * llr[0]
        # The hypotheses are coherent and non-coherent at the likelier length, then at the other.
        hypotheses = 4 if abs(first_bit) < effort.both_lengths_below else 2
        for hypothesis in range(0, hypotheses, 1 + has_carrier):
            coherent, other_length = hypothesis % 2 == 0, hypothesis >= 2
            bits = llr[: LONG_BITS if (first_bit > 0) != other_length else SHORT_BITS]
            if garbled:
                level = demodulation.rough_soft_bits(start, shape, work, bits)
            else:
                load_soft(soft[frame.soft_at :], bits)
            if try_hypothesis(
                frame, start, level, coherent, effort, log_known, shared[0], local[0], bits,
                results[n],
            ):  # fmt: skip
                results[n].least_effort = max(results[n].least_effort, needed_effort)
                break


@kernel
def cache_messages(frames: Array, shared: Array, results: Array, pending: Array) -> int:
    """Add the new messages to the cache, and return the number of frames that deserve a retry.

    Those are the undecoded frames whose address has just become known. `pending` lists them.
    """
    cache, unknown, count = shared[0].cache, 0, 0
    for n in pending[: list_undecoded(frames, results, pending)]:
        if address_cache.known_entry(cache, results[n].target, frames[n].captured_ns) == NONE:
            pending[unknown], unknown = n, unknown + 1
    for n in range(len(frames)):
        if results[n].length and not results[n].cached:
            cache_message(cache, results[n], frames[n].captured_ns)
    for n in pending[:unknown]:
        if address_cache.known_entry(cache, results[n].target, frames[n].captured_ns) != NONE:
            pending[count], count = n, count + 1
    return count


@kernel
def correct_isolated(
    frames: Array, soft: Array, max_candidates: int, shared: Array, local: Array, results: Array
) -> None:
    """Correct the DSP stage's soft bits of the undecoded frames that have lost a neighbour.

    The queue may have dropped the burst that overlaps such a frame, so the decoder cannot subtract
    it. But if the DSP stage found the frame by its carrier, it sliced the bits after subtracting.
    """
    cache, search = shared[0].cache, local[0].search
    log_known = log_known_aircraft(cache, frames[0].captured_ns)
    for n in range(len(frames)):
        frame, first, last = frames[n], n - EXPECTED_NEIGHBOURS, n + EXPECTED_NEIGHBOURS
        isolated = (
            first < 0 or last >= len(frames) or frames[last].seq - frames[first].seq != last - first
        )
        if isolated and frame.offset_hz and frame.soft_count == LONG_BITS and not results[n].length:
            bits = local[0].llr[: LONG_BITS if soft[frame.soft_at] > 0 else SHORT_BITS]
            load_soft(soft[frame.soft_at :], bits)
            if correct(bits, cache, frame.captured_ns, log_known, max_candidates, search):
                store_outcome(True, len(bits), search, results[n])
                cache_message(cache, results[n], frame.captured_ns)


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
