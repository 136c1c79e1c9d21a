"""Detect Mode A/C replies, and read their codes from magnitudes.

A reply has a slot every 1.45 µs, which holds a pulse of 0.45 µs or none. The two framing pulses
are always sent, X never is, and SPI is sent when the pilot presses "ident".

    slot   0  1  2  3  4  5  6  7  8  9  10 11 12 13 14 15 16 17
           F1 C1 A1 C2 A2 C4 A4 X  B1 D1 B2 D2 B4 D4 F2 .  .  SPI

There is no parity. So a reply is taken only if each slot is clearly full or empty, and the air is
quiet between the slots and on both sides. That rejects Mode S bursts and garbled replies.
"""

import numpy as np

from coherer_core.frames.header import SOFT_PER_NAT
from coherer_core.kernels import Array, Number, Record, kernel, record
from coherer_dsp.modes import preamble
from coherer_dsp.modes.formats import MODE_AC_BITS
from coherer_dsp.modes.slicer import MAX_SOFT
from coherer_dsp.modes.waveform import PHASES, Waveform

SLOT_CHIPS = 2.9
PULSE_CHIPS = 0.9
X, F2, SPI = 7, 14, 17  # slots
# Three empty slots come first, since C2 and SPI lie as far apart as the framing pulses.
SLOTS_BEFORE = 3
SLOTS = SLOTS_BEFORE + SPI + 2
# The slot of each bit of the code: four octal digits, a nibble each, with SPI above the third.
CODE_SLOTS = np.array([X, 6, 4, 2, X, 12, 10, 8, SPI, 5, 3, 1, X, 13, 11, 9])
# Masks of the slots that must hold a pulse, and of those that may.
FRAMING = 1 | 1 << F2
ALLOWED = FRAMING | (1 << F2) - 1 - (1 << X) | 1 << SPI
# The times, in slots, at which the first test expects no pulse.
QUIET_SLOTS = (-2.0, -1.0, -0.5, 6.5, 7.0, 14.5, 15.0, 16.0)

FLOOR_BIAS = 1.17  # the noise's mean magnitude, over that of its quietest segment
# Each framing pulse must exceed the noise and the quiet times by these ratios. A lower ratio to the
# noise costs CPU, and finds no more replies that can be read.
BRACKET_TO_NOISE = 2.0
BRACKET_TO_QUIET = 1.7
TIMING_STEP_SAMPLES = 0.4  # wide enough to bracket the first test's error, and still on the peak
NOISE_VARIANCE = 0.27  # of a slot's level, over the square of the noise's mean magnitude
PULSE_SPREAD = 0.08  # the standard deviation of one reply's pulses, over their level
# A slot or a gap holds another signal if its level is off by more than this share of a pulse, plus
# this many standard deviations of the noise.
MAX_MISFIT, MISFIT_DEVIATIONS = 0.3, 2.5
GARBLING_LEVEL = 0.6  # Another reply's pulses could pass for this reply's from this share up.
MAX_ERROR_PROBABILITY = 0.01  # A higher limit gives more replies, and more wrong codes among them.
SPI_RARITY = 100.0  # An SPI pulse is often another signal's, so its reply must be this much surer.
MIN_NOISE = 1e-3  # times the amplitude. It limits the SNR to 60 dB.
ZERO = np.float32(0)

Reply = Record


def new_reply(wave: Waveform) -> Reply:
    """Make the tables for one sample rate, and the workspace for reading one reply."""
    reply = record(
        slot_samples="f8",  # the length of a slot
        quiet_at=("i8", len(QUIET_SLOTS)),  # in samples, from the first of the empty slots
        gap_gain="f4",  # the filter's response to a pulse that is half a slot away
        level=("f4", SLOTS),  # the filter's output, by slot from the first of the empty slots
        gain=("f4", SLOTS),  # the filter's response to a pulse in that slot
        llr=("f4", SLOTS),
        pulses="i8",  # a mask of the slots that hold a pulse, with F1 as bit 0
        centre="f8",  # of F1, in samples
        amplitude="f4",
        snr_db="f4",
        error_probability="f4",
    )
    reply.slot_samples = slot = SLOT_CHIPS * wave.chip_samples
    reply.quiet_at = np.round(np.array(QUIET_SLOTS) * slot + 0.5) + int(SLOTS_BEFORE * slot)
    gains = np.column_stack([wave.filters["own_gain"], wave.filters["isi_gain"]])
    own_gain, isi_gain = gains.mean(axis=0)
    # The response is extrapolated from 0 and 1 chip as a Gaussian.
    reply.gap_gain = own_gain * (isi_gain / own_gain) ** (SLOT_CHIPS / 2) ** 2
    return reply


@kernel
def threshold_brackets(
    f1: Array, f2: Array, quiet: Array, noise: float, score: Array, candidates: Array
) -> None:
    """Mark the samples at which both framing pulses stand out, each as a sum of two magnitudes."""
    min_level, ratio = np.float32(2 * BRACKET_TO_NOISE * noise), np.float32(2 * BRACKET_TO_QUIET)
    for n in range(len(score)):
        first, second = f1[n] + f1[n + 1], f2[n] + f2[n + 1]
        weaker = first if first < second else second
        score[n] = first + second
        candidates[n] = (weaker > min_level) & (weaker > ratio * quiet[n])


@kernel
def filter_pulse(magnitude: Array, centre: float, wave: Waveform) -> tuple[Number, Number]:
    """Return the matched filter's output at `centre`, and its response to a pulse there."""
    position = np.uint64((centre - 0.5) * PHASES)
    n, chip_filter = position // np.uint64(PHASES), wave.filters[position % np.uint64(PHASES)]
    level = (
        chip_filter.taps[0] * magnitude[n]
        + chip_filter.taps[1] * magnitude[n + np.uint64(1)]
        + chip_filter.taps[2] * magnitude[n + np.uint64(2)]
    )
    return level, chip_filter.own_gain


@kernel
def correlation(magnitude: Array, centre: float, wave: Waveform, reply: Reply) -> float:
    """Return how well the reply's pulses fit, if F1 lies at `centre`."""
    total = ZERO
    for slot in range(SPI + 1):
        if reply.pulses >> slot & 1:
            level, gain = filter_pulse(magnitude, centre + slot * reply.slot_samples, wave)
            total += level * np.sqrt(gain) / gain
    return float(total)


@kernel
def refine_centre(magnitude: Array, wave: Waveform, reply: Reply) -> None:
    """Improve the reply's timing, by parabolic interpolation of three correlations."""
    early = correlation(magnitude, reply.centre - TIMING_STEP_SAMPLES, wave, reply)
    centre = correlation(magnitude, reply.centre, wave, reply)
    late = correlation(magnitude, reply.centre + TIMING_STEP_SAMPLES, wave, reply)
    shift = (late - early) / max(2 * (2 * centre - early - late), 1e-12)
    reply.centre += TIMING_STEP_SAMPLES * min(max(shift, -1.0), 1.0)


@kernel
def slice_slots(magnitude: Array, noise: float, wave: Waveform, reply: Reply) -> bool:
    """Measure the amplitude by the pulses found so far, and decide each slot again.

    Return whether the pulses then make a valid reply.
    """
    level, gain = reply.level, reply.gain
    total = gains = ZERO
    for k in range(SLOTS):
        centre = reply.centre + (k - SLOTS_BEFORE) * reply.slot_samples
        level[k], gain[k] = filter_pulse(magnitude, centre, wave)
        if reply.pulses << SLOTS_BEFORE >> k & 1:
            total, gains = total + level[k], gains + gain[k]
    reply.amplitude, pulses = total / gains, 0
    for k in range(SLOTS):
        pulses |= (2 * level[k] > reply.amplitude * gain[k] + noise) << k
    reply.pulses = pulses >> SLOTS_BEFORE
    framed = reply.pulses & FRAMING == FRAMING
    return bool(framed and pulses & ~(ALLOWED << SLOTS_BEFORE) == 0)


@kernel
def is_clear(magnitude: Array, noise: float, wave: Waveform, reply: Reply) -> bool:
    """Return whether no other signal disturbs the reply, and its code is almost surely right."""
    pulses, pulse_level = reply.pulses << SLOTS_BEFORE, reply.amplitude * preamble.mean(reply.gain)
    allowed = MAX_MISFIT * pulse_level + MISFIT_DEVIATIONS * np.sqrt(NOISE_VARIANCE) * noise

    # 1. The gaps between the slots must be empty. They also measure the local noise.
    gaps = 0.0
    for k in range(SLOTS - 1):
        centre = reply.centre + (k + 0.5 - SLOTS_BEFORE) * reply.slot_samples
        leak = reply.amplitude * reply.gap_gain * ((pulses >> k & 1) + (pulses >> k + 1 & 1))
        gap = filter_pulse(magnitude, centre, wave)[0] - leak
        if gap - noise > allowed:
            return False
        gaps += gap / (SLOTS - 1)
    noise = max(noise, gaps)

    # 2. Each slot's level must fit the noise's or the pulse's. An echo widens their spread.
    spread = 0.0
    for k in range(SLOTS):
        misfit = reply.level[k] - (reply.amplitude * reply.gain[k] if pulses >> k & 1 else noise)
        if abs(misfit) > allowed:
            return False
        spread += misfit * misfit / SLOTS
    variance = max(NOISE_VARIANCE * noise * noise, spread) + (PULSE_SPREAD * pulse_level) ** 2

    # 3. Add up the odds against each decision, taking the levels to be Gaussian.
    error_probability = 0.0
    for k in range(SLOTS):
        level, full = reply.level[k], reply.amplitude * reply.gain[k]
        reply.llr[k] = (full - noise) * (level - (full + noise) / 2) / variance
        if ALLOWED << SLOTS_BEFORE >> k & 1:
            error_probability += np.exp(-reply.llr[k] if pulses >> k & 1 else reply.llr[k])
    if reply.pulses >> SPI & 1:
        error_probability *= SPI_RARITY
    reply.error_probability = error_probability
    reply.snr_db = 20 * np.log10(reply.amplitude / (noise + MIN_NOISE * reply.amplitude))
    return error_probability < MAX_ERROR_PROBABILITY


@kernel
def is_garbled(magnitude: Array, noise: float, wave: Waveform, reply: Reply) -> bool:
    """Return whether a pulse may frame a second reply, whose slots line up with this reply's."""
    for slot in range(F2 + 1):
        for other in (slot - F2, slot + F2):
            if reply.pulses >> slot & 1 and not 0 <= other <= SPI:
                level, gain = filter_pulse(
                    magnitude, reply.centre + other * reply.slot_samples, wave
                )
                if level - noise > GARBLING_LEVEL * (reply.amplitude * gain - noise):
                    return True
    return False


@kernel
def read_reply(magnitude: Array, centre: float, noise: float, wave: Waveform, reply: Reply) -> bool:
    """Return whether a clear reply has its F1 near `centre`. If so, `reply` describes it."""
    reply.centre, reply.pulses = centre, FRAMING
    for _ in range(2):  # The first pass knows only the framing pulses.
        refine_centre(magnitude, wave, reply)
        if not slice_slots(magnitude, noise, wave, reply):
            return False
    return is_clear(magnitude, noise, wave, reply) and not is_garbled(magnitude, noise, wave, reply)


@kernel
def soft_code(reply: Reply, soft: Array) -> None:
    """Fill `soft` with the soft bits of the reply's code."""
    for b in range(MODE_AC_BITS):
        slot = CODE_SLOTS[b]
        abs_llr = min(abs(reply.llr[SLOTS_BEFORE + slot]) * SOFT_PER_NAT, MAX_SOFT - 1) + 1
        soft[b] = np.int8(abs_llr if reply.pulses >> slot & 1 else -abs_llr)
