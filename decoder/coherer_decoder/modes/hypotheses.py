"""Decode one frame from its samples, by trying each hypothesis of its length and its coherence.

`shared` holds the pulse shape, the address cache and ln(known aircraft), and is only read here.
`local` holds one thread's workspaces.
"""

import math
from typing import NamedTuple

import numpy as np

from coherer_core.frames.header import SOFT_PER_NAT
from coherer_core.kernels import Array, Record, kernel
from coherer_decoder.modes import demodulation
from coherer_decoder.modes.bits import read_field
from coherer_decoder.modes.correction import correct, cost_of, fit_interrogator_code, hard_decisions
from coherer_decoder.modes.demodulation import RAD_PER_HZ
from coherer_decoder.modes.prediction import predict
from coherer_decoder.modes.results import store_outcome
from coherer_dsp.modes.formats import LONG_BITS, SHORT_BITS
from coherer_dsp.modes.waveform import PREAMBLE_CHIPS

SUFFICIENT_CERTAINTY = 0.999  # Below this, demodulation goes on in search of a surer DF11 code.
NON_COHERENT_LLR_SCALE = 0.7  # LLRs from magnitudes are larger than their errors bear out.
# A burst whose `coherence` is below the first value is demodulated only by magnitude. Above the
# second, a weak burst is demodulated only coherently, since magnitudes would lose too much. Real
# transponders' strong bursts can fit the coherent model badly even so.
MIN_COHERENCE, SURE_COHERENCE, WEAK_SNR_DB = 0.6, 0.85, 8.0
# Hard decisions that cost more than this for each bit, in nats, are abandoned. Better timing would
# lower their cost, so the second limit holds until the burst is timed.
HOPELESS_COST, HOPELESS_UNTIMED_COST = 0.2, 0.25


class Effort(NamedTuple):
    """The work that the decoder may spend on each frame."""

    max_candidates: int  # the words that one Chase search may test
    iterations: int  # the most updates of the soft bits and the timing, for each hypothesis
    timed_chips: float  # A burst is not filtered again for a smaller error of timing.
    early_cost: float  # Bits that cost under this each are corrected before the last iteration.
    both_lengths_below: float  # The other length is tried if the first bit's LLR is below this.
    cancellations: int  # tries with more overlapping messages subtracted
    retries: int  # tries after the cache has learnt more of the burst's likely sender
    extra_nats: float  # added to the budgets for a known aircraft's squitter and for prediction


@kernel
def load_soft(stored: Array, llr: Array) -> None:
    """Convert a frame's stored soft bits to LLRs in nats."""
    for b in range(len(llr)):
        llr[b] = np.float32(stored[b]) * np.float32(1 / SOFT_PER_NAT)


@kernel
def find_message(
    llr: Array, now_ns: int, effort: Effort, shared: Record, local: Record, result: Record
) -> bool:
    """Correct or predict a message, after `hard_decisions`. Return whether there is one."""
    cache, log_known, search = shared.cache, shared.log_known, local.search
    found = correct(llr, cache, now_ns, log_known, effort.max_candidates, search) or predict(
        llr, cache, now_ns, log_known, effort.max_candidates, search, local.prediction
    )
    if found and math.isnan(search.carrier_hz) and read_field(search.bits, 0, 5) == 11:
        fit_interrogator_code(search.bits[:SHORT_BITS], NON_COHERENT_LLR_SCALE, cache, search)
    store_outcome(found, len(llr), search, result)
    return found


@kernel
def try_hypothesis(
    frame: Record, start: float, carrier_rad: float, effort: Effort, shared: Record, local: Record,
    llr: Array, result: Record,
) -> bool:  # fmt: skip
    """Demodulate a burst whose levels are measured, as a message of the length of `llr`.

    `carrier_rad` is NaN if the levels are magnitudes. The soft bits and the timing are improved in
    turn, and corrected. Fill in `result`, and return whether a message was found.
    """
    shape, search, work = shared.shape, local.search, local.work
    chips, coherent = PREAMBLE_CHIPS + 2 * len(llr), not math.isnan(carrier_rad)
    search.carrier_hz, search.extra_nats = carrier_rad / RAD_PER_HZ, effort.extra_nats
    moved, decoded = start, False
    for iteration in range(effort.iterations):
        level = demodulation.demodulate(coherent, work, llr)
        if not level > 0:
            break
        shift = demodulation.timing_error(level, chips, work)
        hard_decisions(llr, search)
        cost, timed = (
            cost_of(search.hard, search, 0, len(llr)) / len(llr),
            abs(shift) < effort.timed_chips,
        )
        if cost > (HOPELESS_COST if timed else HOPELESS_UNTIMED_COST):
            break
        last = iteration == effort.iterations - 1 or (timed and iteration >= effort.iterations - 2)
        if (last or cost < effort.early_cost) and find_message(
            llr, frame.captured_ns, effort, shared, local, result
        ):
            result.shift, result.level = moved + shift * shape.chip_samples - start, level
            decoded |= not search.is_hint
            last |= result.certainty >= SUFFICIENT_CERTAINTY
        if last:
            break
        if not timed:
            moved += shift * shape.chip_samples
            demodulation.filter_chips(moved, chips, work.filtered_rad, shape, work)
            if coherent:
                demodulation.measure_in_phase(level, chips, carrier_rad, work)
            else:
                demodulation.measure_magnitudes(chips, work)
    return decoded


@kernel
def try_length(
    frame: Record, start: float, soft: Array, effort: Effort, shared: Record, local: Record,
    llr: Array, result: Record,
) -> bool:  # fmt: skip
    """Demodulate a burst as a message of the length of `llr`: coherently, by magnitude, or both.

    `soft` has the DSP stage's soft bits, or is empty if the burst must be sliced again.
    """
    shape, work, chips = shared.shape, local.work, PREAMBLE_CHIPS + 2 * len(llr)
    carrier_rad, level, coherence = RAD_PER_HZ * frame.offset_hz, 1.0 * frame.level, 1.0
    first_tuning = demodulation.filter_tuning(carrier_rad)
    for coherent in (True, False):
        demodulation.filter_chips(start, chips, first_tuning, shape, work)
        if len(soft):
            load_soft(soft, llr)
        else:
            level = demodulation.rough_soft_bits(shape, work, llr)
        demodulation.set_first_estimate(level, work, llr)
        if not coherent:
            carrier_rad = math.nan
            demodulation.measure_magnitudes(chips, work)
        else:
            carrier_rad = demodulation.find_carrier(level, chips, work)
            demodulation.measure_in_phase(level, chips, carrier_rad, work)
            if not frame.offset_hz:  # A burst that was found by its carrier is coherent.
                coherence = demodulation.coherence(level, chips, work)
                if coherence < MIN_COHERENCE:
                    continue
                if demodulation.filter_tuning(carrier_rad) != 0:
                    demodulation.filter_chips(start, chips, carrier_rad, shape, work)
                    demodulation.measure_in_phase(level, chips, carrier_rad, work)
        if try_hypothesis(frame, start, carrier_rad, effort, shared, local, llr, result):
            return True
        if frame.offset_hz or (coherence > SURE_COHERENCE and frame.snr_db < WEAK_SNR_DB):
            break
    return False


@kernel
def try_lengths(
    frame: Record, start: float, soft: Array, effort: Effort, shared: Record, local: Record,
    result: Record,
) -> bool:  # fmt: skip
    """Demodulate a burst at its likelier length, and at the other if its first bit stays unsure."""
    llr = local.llr[:]
    if len(soft):
        load_soft(soft, llr[:1])
    else:
        demodulation.filter_chips(start, PREAMBLE_CHIPS + 2, 0.0, shared.shape, local.work)
        demodulation.rough_soft_bits(shared.shape, local.work, llr[:1])
    is_long = llr[0] > 0
    for _ in range(2):
        bits = llr[: LONG_BITS if is_long else SHORT_BITS]
        if try_length(frame, start, soft, effort, shared, local, bits, result):
            return True
        if (bits[0] if is_long else -bits[0]) >= effort.both_lengths_below:
            break
        is_long = not is_long
    return False
