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
from coherer_dsp.modes.waveform import PHASES, Waveform

SLOT_CHIPS = 2.9
PULSE_CHIPS = 0.9
F2, SPI = 14, 17
# Three empty slots come first, since C2 and SPI lie as far apart as the framing pulses.
SLOTS_BEFORE = 3
SLOTS = SLOTS_BEFORE + SPI + 2
X = 7
# The slot of each bit of the code: four octal digits, a nibble each, with SPI above the third.
CODE_SLOTS = np.array([X, 6, 4, 2, X, 12, 10, 8, SPI, 5, 3, 1, X, 13, 11, 9])
CODE_BITS = len(CODE_SLOTS)
FRAMING = 1 | 1 << F2  # this and the next are masks of slots
ALLOWED = FRAMING | (1 << F2) - 1 - (1 << X) | 1 << SPI
QUIET_SLOTS = (-2.0, -1.0, -0.5, 6.5, 7.0, 14.5, 15.0, 16.0)  # for the first, rough test

FLOOR_BIAS = 1.17  # the noise's mean magnitude, over that of its quietest segment
BRACKET_TO_NOISE = 2.0  # lower finds no more replies that can be read, and costs CPU
BRACKET_TO_QUIET = 1.7
TIMING_STEP = 0.4  # magnitudes
NOISE_VARIANCE = 0.27  # of a slot's level, over the square of the noise's mean magnitude
PULSE_SPREAD = 0.08  # how much the pulses of one reply differ in level
MAX_MISFIT = 0.3  # of a pulse: a slot or a gap that is further off holds another signal
MISFIT_DEVIATIONS = 2.5  # of the noise, which are allowed on top of that
GARBLING_LEVEL = 0.6  # of a pulse: a weaker reply's pulses would not pass for this one's
MAX_ERROR_PROBABILITY = 0.01  # more gives more replies, and more wrong codes among them
SPI_RARITY = 100.0  # a pulse there is often another signal's, so such a reply must be surer
ZERO = np.float32(0)

Reply = Record


def new_reply(wave: Waveform) -> Reply:
    """The tables for one sample rate, and the workspace for reading one reply."""
    reply = record(
        slot="f8",  # magnitudes per slot
        quiet_at=("i8", len(QUIET_SLOTS)),  # from SLOTS_BEFORE slots before F1
        gap_gain="f4",  # the filter's response to a pulse that is half a slot away
        level=("f4", SLOTS),  # from SLOTS_BEFORE slots before F1
        gain=("f4", SLOTS),  # the filter's response to a pulse in that slot
        llr=("f4", SLOTS),
        pulses="i8",  # a mask of the slots that hold one, with F1 as bit 0
        centre="f8",  # of F1, in magnitudes
        amplitude="f4",
        snr_db="f4",
        error_probability="f4",
    )
    reply.slot = slot = SLOT_CHIPS * wave.chip
    reply.quiet_at = np.round(np.array(QUIET_SLOTS) * slot + 0.5) + int(SLOTS_BEFORE * slot)
    own_gain, isi_gain = wave.filters[:, 3:].mean(axis=0)
    reply.gap_gain = own_gain * (isi_gain / own_gain) ** (SLOT_CHIPS / 2) ** 2  # as if Gaussian
    return reply


@kernel
def threshold_brackets(
    f1: Array, f2: Array, quiet: Array, noise: float, score: Array, candidates: Array
) -> None:
    """Mark where both framing pulses stand out. Each is the sum of two magnitudes."""
    min_level, ratio = np.float32(2 * BRACKET_TO_NOISE * noise), np.float32(2 * BRACKET_TO_QUIET)
    for n in range(len(score)):
        first, second = f1[n] + f1[n + 1], f2[n] + f2[n + 1]
        weaker = first if first < second else second
        score[n] = first + second
        candidates[n] = (weaker > min_level) & (weaker > ratio * quiet[n])


@kernel
def filter_pulse(magnitude: Array, centre: float, wave: Waveform) -> tuple[Number, Number]:
    """The matched filter's output at `centre`, and its response to a pulse there."""
    position = np.uint64((centre - 0.5) * PHASES)
    n, phase, filters = position // np.uint64(PHASES), position % np.uint64(PHASES), wave.filters
    level = (
        filters[phase, 0] * magnitude[n]
        + filters[phase, 1] * magnitude[n + np.uint64(1)]
        + filters[phase, 2] * magnitude[n + np.uint64(2)]
    )
    return level, filters[phase, 3]


@kernel
def correlation(magnitude: Array, centre: float, wave: Waveform, reply: Reply) -> float:
    """How well the reply's pulses fit, if F1 lies at `centre`."""
    total = ZERO
    for slot in range(SPI + 1):
        if reply.pulses >> slot & 1:
            level, gain = filter_pulse(magnitude, centre + slot * reply.slot, wave)
            total += level * np.sqrt(gain) / gain
    return float(total)


@kernel
def refine_centre(magnitude: Array, wave: Waveform, reply: Reply) -> None:
    """Timing recovery: parabolic interpolation of the correlation at three timings."""
    early = correlation(magnitude, reply.centre - TIMING_STEP, wave, reply)
    centre = correlation(magnitude, reply.centre, wave, reply)
    late = correlation(magnitude, reply.centre + TIMING_STEP, wave, reply)
    shift = (late - early) / max(2 * (2 * centre - early - late), 1e-12)
    reply.centre += TIMING_STEP * min(max(shift, -1.0), 1.0)


@kernel
def slice_slots(magnitude: Array, noise: float, wave: Waveform, reply: Reply) -> bool:
    """Measure the amplitude by the pulses found so far, and decide each slot again.

    Returns whether the pulses then make a reply.
    """
    level, gain = reply.level, reply.gain
    total = gains = ZERO
    for k in range(SLOTS):
        centre = reply.centre + (k - SLOTS_BEFORE) * reply.slot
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
    """Whether no other signal disturbs the reply, and its code is all but sure."""
    pulses, pulse_level = reply.pulses << SLOTS_BEFORE, reply.amplitude * preamble.mean(reply.gain)
    allowed = MAX_MISFIT * pulse_level + MISFIT_DEVIATIONS * np.sqrt(NOISE_VARIANCE) * noise

    # 1. The gaps between the slots must be empty. They also show any noise that is only here.
    gaps = 0.0
    for k in range(SLOTS - 1):
        centre = reply.centre + (k + 0.5 - SLOTS_BEFORE) * reply.slot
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

    # 3. The odds of each decision, if the levels are Gaussian.
    error_probability = 0.0
    for k in range(SLOTS):
        level, full = reply.level[k], reply.amplitude * reply.gain[k]
        reply.llr[k] = (full - noise) * (level - (full + noise) / 2) / variance
        if ALLOWED << SLOTS_BEFORE >> k & 1:
            error_probability += np.exp(-reply.llr[k] if pulses >> k & 1 else reply.llr[k])
    if reply.pulses >> SPI & 1:
        error_probability *= SPI_RARITY
    reply.error_probability = error_probability
    reply.snr_db = 20 * np.log10(reply.amplitude / (noise + 1e-3 * reply.amplitude))
    return error_probability < MAX_ERROR_PROBABILITY


@kernel
def is_garbled(magnitude: Array, noise: float, wave: Waveform, reply: Reply) -> bool:
    """Whether a pulse may frame another reply, whose slots happen to line up with this one's."""
    for slot in range(F2 + 1):
        for other in (slot - F2, slot + F2):
            if reply.pulses >> slot & 1 and not 0 <= other <= SPI:
                level, gain = filter_pulse(magnitude, reply.centre + other * reply.slot, wave)
                if level - noise > GARBLING_LEVEL * (reply.amplitude * gain - noise):
                    return True
    return False


@kernel
def read_reply(magnitude: Array, centre: float, noise: float, wave: Waveform, reply: Reply) -> bool:
    """Read the reply whose F1 is near `centre`, if there is one."""
    reply.centre, reply.pulses = centre, FRAMING
    for _ in range(2):  # by the framing pulses, and then by all
        refine_centre(magnitude, wave, reply)
        if not slice_slots(magnitude, noise, wave, reply):
            return False
    return is_clear(magnitude, noise, wave, reply) and not is_garbled(magnitude, noise, wave, reply)


@kernel
def soft_code(reply: Reply, soft: Array) -> None:
    for b in range(CODE_BITS):
        slot = CODE_SLOTS[b]
        abs_llr = min(abs(reply.llr[SLOTS_BEFORE + slot]) * SOFT_PER_NAT, 126) + 1
        soft[b] = np.int8(abs_llr if reply.pulses >> slot & 1 else -abs_llr)
