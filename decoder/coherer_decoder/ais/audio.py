"""Decode a burst from a discriminator's audio, which has the frequency and no phase.

A receiver's filters smear each bit into its neighbours, and a sound card's coupling lets the
baseline sag. Neither is known, so Viterbi's algorithm tries a few models of them in turn.
"""

import numpy as np

from coherer_decoder.ais import BIT, OPENING_BITS, OPENING_LEVELS, framing
from coherer_decoder.ais.attempts import FEWEST_SYMBOLS, Effort, Room, load
from coherer_decoder.ais.pulses import vertex
from coherer_decoder.ais.sequence import STATES, trace_back
from coherer_queues.kernels import Array, Record, kernel

REACH = 20 * BIT  # how far from a frame's start its burst may start
LEAST_FIT = 0.6  # of an opening: less only spends tries on noise
PATTERN = (OPENING_LEVELS - OPENING_LEVELS.mean()) / OPENING_LEVELS.std()
COST, BASELINE, ERROR = range(3)

# smear: a neighbour's share in a bit.  colour: how much of one bit's noise the next takes back.
# sag: of the baseline, in a bit.  follow: the gain of the baseline's loop.  delay: in samples.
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
def opening_fit(audio: Array, at: int) -> float:
    """From 0 to 1, with either polarity."""
    match = total = squares = 0.0
    for k in range(OPENING_BITS):
        value = audio[at + k * BIT]
        match, total, squares = match + value * PATTERN[k], total + value, squares + value * value
    swing = OPENING_BITS * squares - total * total
    return abs(match) / np.sqrt(swing) if swing > 1e-9 else 0.0


@kernel
def find_opening(audio: Array, around: int, burst: Record) -> float:
    """Set the burst's `start`. Returns how well its opening fits."""
    best, at = 0.0, around
    for place in range(around - REACH, around + REACH):
        fit = opening_fit(audio, place)
        if fit > best:
            best, at = fit, place
    before, after = opening_fit(audio, at - 1), opening_fit(audio, at + 1)
    burst.start = at + vertex(before, best, after)
    return best


@kernel
def normalise(audio: Array, start: float, smear: float, values: Array) -> None:
    """The audio at each bit, so that the last training bits lie around 0 with a level of 1."""
    first = int(start)
    for k in range(len(values)):
        here, after = audio[first + k * BIT], audio[first + k * BIT + 1]
        values[k] = here + (start - first) * (after - here)
    baseline = swing = 0.0
    for k in range(8, 24):
        baseline += values[k] / 16
    for k in range(8, 24):
        swing += abs(values[k] - baseline) / 16
    for k in range(len(values)):
        values[k] = (values[k] - baseline) * (1 - 2 * smear) / max(swing, 1e-9)


@kernel
def detect(values: Array, model: Array, paths: Array, choices: Array, symbols: Array) -> None:
    """Fill `symbols`. A state is two levels, and each survivor has a baseline of its own."""
    smear, colour, sag, follow = model[0], model[1], model[2], model[3]
    old, new = paths[0], paths[1]
    old[:] = 0
    for k in range(len(values)):
        for state in range(STATES):  # bit 1 is level k + 1, and bit 0 is level k
            after, here, path = (state & 2) - 1, 2 * (state & 1) - 1, new[state]
            for came in range(2):
                source = old[2 * (state & 1) + came]
                expected = here * (1 - 2 * smear) + smear * (after + 2 * came - 1)
                rest = values[k] - source[BASELINE] - expected
                error = rest + colour * source[ERROR]
                if came == 0 or source[COST] + error * error < path[COST]:
                    path[COST], path[ERROR] = source[COST] + error * error, error
                    path[BASELINE] = source[BASELINE] + follow * rest - sag * values[k]
                    choices[k, state] = came
        old, new = new, old
    trace_back(choices, int(np.argmin(old[:, COST])), symbols)
    for k in range(1, len(values)):  # from levels
        symbols[k] *= symbols[k - 1]


@kernel
def hear(audio: Array, at: int, effort: Effort, room: Room, burst: Record) -> bool:
    if at < REACH + BIT or at + REACH + (FEWEST_SYMBOLS + 2) * BIT > len(audio):
        return False
    if find_opening(audio, at, burst) < LEAST_FIT:
        return False
    count = (len(audio) - int(burst.start)) // BIT - 1
    values, symbols = room.reals[1, :count], room.symbols[:count]
    for n in range(effort.audio_models):
        normalise(audio, burst.start + MODELS[n, 4], MODELS[n, 0], values)
        detect(values, MODELS[n], room.paths, room.choices, symbols)
        burst.data_at = framing.find_data(symbols)
        if framing.unframe(symbols, burst) and (n == 0 or framing.is_usual(burst)):
            burst.level, burst.turn, burst.corrected = 1, 0, 0
            return True
    return False


@kernel
def decode_audio(frames: Array, raw: Array, effort: Effort, room: Room, bursts: Array) -> None:
    """As `attempts.decode_iq`."""
    for n in range(len(frames)):
        count = load(frames[n], raw, room.samples)
        audio = room.reals[0, :count]
        integrate(room.samples[:count], audio)
        if not hear(audio, int(np.int64(frames[n].span_lead)), effort, room, bursts[n, 0]):
            bursts[n, 0].length = 0
