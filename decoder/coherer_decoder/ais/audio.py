"""Decode a burst from an FM discriminator's audio, which gives the frequency but no phase.

A receiver's filters cause intersymbol interference (ISI), and a sound card's AC coupling causes
baseline wander. The amount of each is unknown, so a Viterbi detector tries a few channel models in
turn.
"""

import numpy as np

from coherer_core.kernels import Array, Record, kernel, record
from coherer_decoder.ais import (
    MAX_SAMPLES,
    MAX_SYMBOLS,
    PREAMBLE_BITS,
    PREAMBLE_LEVELS,
    TRAINING_BITS,
    framing,
)
from coherer_decoder.ais.efforts import Effort
from coherer_decoder.ais.gmsk import parabolic_peak
from coherer_decoder.ais.receiver import load_samples
from coherer_decoder.ais.single_detection import MIN_SYMBOLS
from coherer_decoder.ais.viterbi import STATES, trace_back
from coherer_dsp.ais import BIT_SAMPLES

SEARCH_RADIUS = 20 * BIT_SAMPLES  # how far from a frame's start its burst may start
MIN_CORRELATION = 0.6  # a lower threshold for the preamble only spends time on noise
TEMPLATE = (PREAMBLE_LEVELS - PREAMBLE_LEVELS.mean()) / PREAMBLE_LEVELS.std()
SETTLING_BITS = 8  # training bits that are too close to the power ramp to measure levels on

CHANNEL_MODEL = np.dtype(
    [
        ("isi", "f8"),  # the weight of each adjacent bit in a bit's value
        ("whitening", "f8"),  # the coefficient of the noise-whitening filter
        ("droop", "f8"),  # the fraction of a value by which the baseline sinks in one bit
        ("loop_gain", "f8"),  # the gain of the baseline tracker
        ("delay", "f8"),  # samples
    ],
    align=True,
)
# The models are tried in this order. Most were chosen on the one real recording at hand.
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
    ],
    CHANNEL_MODEL,
)
SURVIVOR = np.dtype([("cost", "f8"), ("baseline", "f8"), ("error", "f8")], align=True)


def new_workspace() -> Record:
    """Make one thread's scratch arrays, since a kernel may not allocate."""
    return record(
        samples=("c8", MAX_SAMPLES),
        audio=("f8", MAX_SAMPLES),  # the samples, averaged over a bit
        values=("f8", MAX_SYMBOLS),  # the normalised audio at each bit
        survivors=(SURVIVOR, (2, STATES)),
        decisions=("u1", (MAX_SYMBOLS, STATES)),
        symbols=("i1", MAX_SYMBOLS),
    )


@kernel
def integrate(samples: Array, out: Array) -> None:
    """Fill `out` with the mean of the audio over one bit around each sample."""
    out[:2] = out[len(samples) - 2 :] = 0
    for n in range(2, len(samples) - 2):
        inner = samples[n - 1] + samples[n] + samples[n + 1]
        out[n] = (inner + 0.5 * (samples[n - 2] + samples[n + 2])).real / BIT_SAMPLES


@kernel
def preamble_correlation(audio: Array, at: int) -> float:
    """Return the normalised correlation with a preamble of either polarity, from 0 to 1."""
    product = total = squares = 0.0
    for k in range(PREAMBLE_BITS):
        value = audio[at + k * BIT_SAMPLES]
        product = product + value * TEMPLATE[k]
        total = total + value
        squares = squares + value * value
    variance = PREAMBLE_BITS * squares - total * total
    return abs(product) / np.sqrt(variance) if variance > 1e-9 else 0.0


@kernel
def find_preamble(audio: Array, around: int, burst: Record) -> float:
    """Set the burst's `start` to the correlation peak, and return the peak's height."""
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
    """Sample the audio at each bit, and scale it by the training bits' baseline and amplitude."""
    first = int(start)
    for k in range(len(values)):
        here, after = audio[first + k * BIT_SAMPLES], audio[first + k * BIT_SAMPLES + 1]
        values[k] = here + (start - first) * (after - here)
    baseline = amplitude = 0.0
    measured_bits = TRAINING_BITS - SETTLING_BITS
    for k in range(SETTLING_BITS, TRAINING_BITS):
        baseline += values[k] / measured_bits
    for k in range(SETTLING_BITS, TRAINING_BITS):
        amplitude += abs(values[k] - baseline) / measured_bits
    for k in range(len(values)):
        values[k] = (values[k] - baseline) * (1 - 2 * isi) / max(amplitude, 1e-9)


@kernel
def detect(
    values: Array, model: Record, survivors: Array, decisions: Array, symbols: Array
) -> None:
    """Fill `symbols` by the Viterbi algorithm, with per-survivor tracking of the baseline.

    A state is two consecutive NRZI levels.
    """
    isi, whitening, droop, loop_gain = model.isi, model.whitening, model.droop, model.loop_gain
    old, new = survivors[0], survivors[1]
    for path in old:
        path.cost = path.baseline = path.error = 0
    for k in range(len(values)):
        for state in range(STATES):  # bit 1 is level k + 1, and bit 0 is level k
            after, here, path = (state & 2) - 1, 2 * (state & 1) - 1, new[state]
            for predecessor in range(2):
                source = old[2 * (state & 1) + predecessor]
                expected = here * (1 - 2 * isi) + isi * (after + 2 * predecessor - 1)
                residual = values[k] - source.baseline - expected
                error = residual + whitening * source.error
                if predecessor == 0 or source.cost + error * error < path.cost:
                    path.cost, path.error = source.cost + error * error, error
                    path.baseline = source.baseline + loop_gain * residual - droop * values[k]
                    decisions[k, state] = predecessor
        old, new = new, old
    trace_back(decisions, int(np.argmin(old.cost)), symbols)
    for k in range(1, len(values)):  # turn the levels into symbols
        symbols[k] *= symbols[k - 1]


@kernel
def decode_burst(audio: Array, at: int, effort: Effort, work: Record, burst: Record) -> bool:
    """Decode the burst near sample `at`, and return whether it gave a message."""
    if at < SEARCH_RADIUS + BIT_SAMPLES or at + SEARCH_RADIUS + (
        MIN_SYMBOLS + 2
    ) * BIT_SAMPLES > len(audio):
        return False
    if find_preamble(audio, at, burst) < MIN_CORRELATION:
        return False
    count = (len(audio) - int(burst.start)) // BIT_SAMPLES - 1
    values, symbols = work.values[:count], work.symbols[:count]
    for n in range(effort.audio_models):
        model = MODELS[n]
        normalise(audio, burst.start + model.delay, model.isi, values)
        detect(values, model, work.survivors, work.decisions, symbols)
        burst.data_start = framing.find_data(symbols)
        # Each further model gives noise another chance at the CRC, so it gets a further check.
        if framing.deframe(symbols, burst) and (n == 0 or framing.is_standard(burst)):
            burst.amplitude, burst.carrier_offset, burst.corrected_bits = 1, 0, 0
            return True
    return False


@kernel
def decode_audio(frames: Array, raw: Array, effort: Effort, box: Array, bursts: Array) -> None:
    """Decode at most one burst from each frame. The arguments are those of `receiver.decode_iq`."""
    work = box[0].workspace
    for n in range(len(frames)):
        count = load_samples(frames[n], raw, work.samples[:])
        audio = work.audio[:count]
        integrate(work.samples[:count], audio)
        if not decode_burst(audio, int(np.int64(frames[n].span_lead)), effort, work, bursts[n, 0]):
            bursts[n, 0].payload_bytes = 0
