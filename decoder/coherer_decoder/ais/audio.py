"""Decode a burst from a discriminator's audio, which has the frequency and no phase.

A receiver's filters cause intersymbol interference (ISI), and a sound card's AC coupling causes
baseline wander. Neither is known, so a Viterbi detector tries a few channel models in turn.
"""

import numpy as np

from coherer_core.kernels import Array, Record, kernel
from coherer_decoder.ais import BIT, PREAMBLE_BITS, PREAMBLE_LEVELS, framing
from coherer_decoder.ais.gmsk import parabolic_peak
from coherer_decoder.ais.receiver import MIN_SYMBOLS, Effort, Workspace, load_samples
from coherer_decoder.ais.viterbi import STATES, trace_back

SEARCH_RADIUS = 20 * BIT  # how far from a frame's start its burst may start
MIN_CORRELATION = 0.6  # with the preamble: a lower one only spends time on noise
TEMPLATE = (PREAMBLE_LEVELS - PREAMBLE_LEVELS.mean()) / PREAMBLE_LEVELS.std()
COST, BASELINE, ERROR = range(3)

# The columns of a channel model:
#   isi        an adjacent bit's weight in a bit
#   whitening  the coefficient of the noise-whitening filter
#   droop      of the baseline, in a bit
#   loop_gain  of the baseline tracker
#   delay      in samples
# Most were chosen on the one real recording at hand.
MODELS = np.array(
    [
        (0.12, 0.0, 0.06, 0.15, 0.5),
        (0.12, 0.3, 0.04, 0.08, 0.0),
        (0.12, 0.0, 0.00, 0.02, 0.0),
        (0.08, 0.6, 0.02, 0.15, -0.5),
        (0.16, 0.0, 0.02, 0.15, 0.0),
        (0.16, 0.0, 0.04, 0.08, 0.0),
        (0.16, 0.6, 0.00, 0.05, 0.5),
        (0.08, 0.3, 0.08, 0.25, -0.5),
    ]
)


@kernel
def integrate(samples: Array, out: Array) -> None:
    """The mean over a bit around each sample."""
    out[:2] = out[len(samples) - 2 :] = 0
    for n in range(2, len(samples) - 2):
        inner = samples[n - 1] + samples[n] + samples[n + 1]
        out[n] = (inner + 0.5 * (samples[n - 2] + samples[n + 2])).real / BIT


@kernel
def preamble_correlation(audio: Array, at: int) -> float:
    """The normalised correlation, from 0 to 1, with either polarity."""
    product = total = squares = 0.0
    for k in range(PREAMBLE_BITS):
        value = audio[at + k * BIT]
        product = product + value * TEMPLATE[k]
        total = total + value
        squares = squares + value * value
    variance = PREAMBLE_BITS * squares - total * total
    return abs(product) / np.sqrt(variance) if variance > 1e-9 else 0.0


@kernel
def find_preamble(audio: Array, around: int, burst: Record) -> float:
    """Set the burst's `start`. Returns the preamble's correlation."""
    best, at = 0.0, around
    for lag in range(around - SEARCH_RADIUS, around + SEARCH_RADIUS):
        correlation = preamble_correlation(audio, lag)
        if correlation > best:
            best, at = correlation, lag
    before, after = preamble_correlation(audio, at - 1), preamble_correlation(audio, at + 1)
    burst.start = at + parabolic_peak(before, best, after)
    return best


@kernel
def normalise(audio: Array, start: float, isi: float, values: Array) -> None:
    """The audio at each bit, so that the last training bits lie around 0 with a level of 1."""
    first = int(start)
    for k in range(len(values)):
        here, after = audio[first + k * BIT], audio[first + k * BIT + 1]
        values[k] = here + (start - first) * (after - here)
    baseline = amplitude = 0.0
    for k in range(8, 24):
        baseline += values[k] / 16
    for k in range(8, 24):
        amplitude += abs(values[k] - baseline) / 16
    for k in range(len(values)):
        values[k] = (values[k] - baseline) * (1 - 2 * isi) / max(amplitude, 1e-9)


@kernel
def detect(values: Array, model: Array, paths: Array, decisions: Array, symbols: Array) -> None:
    """Fill `symbols`. A state is two levels, and each survivor has a baseline of its own."""
    isi, whitening, droop, loop_gain = model[0], model[1], model[2], model[3]
    old, new = paths[0], paths[1]
    old[:] = 0
    for k in range(len(values)):
        for state in range(STATES):  # bit 1 is level k + 1, and bit 0 is level k
            after, here, path = (state & 2) - 1, 2 * (state & 1) - 1, new[state]
            for predecessor in range(2):
                source = old[2 * (state & 1) + predecessor]
                expected = here * (1 - 2 * isi) + isi * (after + 2 * predecessor - 1)
                residual = values[k] - source[BASELINE] - expected
                error = residual + whitening * source[ERROR]
                if predecessor == 0 or source[COST] + error * error < path[COST]:
                    path[COST], path[ERROR] = source[COST] + error * error, error
                    path[BASELINE] = source[BASELINE] + loop_gain * residual - droop * values[k]
                    decisions[k, state] = predecessor
        old, new = new, old
    trace_back(decisions, int(np.argmin(old[:, COST])), symbols)
    for k in range(1, len(values)):  # from levels
        symbols[k] *= symbols[k - 1]


@kernel
def decode_burst(audio: Array, at: int, effort: Effort, work: Workspace, burst: Record) -> bool:
    if at < SEARCH_RADIUS + BIT or at + SEARCH_RADIUS + (MIN_SYMBOLS + 2) * BIT > len(audio):
        return False
    if find_preamble(audio, at, burst) < MIN_CORRELATION:
        return False
    count = (len(audio) - int(burst.start)) // BIT - 1
    values, symbols = work.reals[1, :count], work.symbols[:count]
    for n in range(effort.audio_models):
        normalise(audio, burst.start + MODELS[n, 4], MODELS[n, 0], values)
        detect(values, MODELS[n], work.paths, work.decisions, symbols)
        burst.data_at = framing.find_data(symbols)
        if framing.deframe(symbols, burst) and (n == 0 or framing.is_standard(burst)):
            burst.level, burst.carrier_offset, burst.corrected = 1, 0, 0
            return True
    return False


@kernel
def decode_audio(frames: Array, raw: Array, effort: Effort, work: Workspace, bursts: Array) -> None:
    """As `receiver.decode_iq`."""
    for n in range(len(frames)):
        count = load_samples(frames[n], raw, work.samples)
        audio = work.reals[0, :count]
        integrate(work.samples[:count], audio)
        if not decode_burst(audio, int(np.int64(frames[n].span_lead)), effort, work, bursts[n, 0]):
            bursts[n, 0].length = 0
