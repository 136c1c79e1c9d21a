"""A MAP equaliser: soft bits from chip levels, with intersymbol interference (ISI).

With amplitude A, noise variance v and bits a = ±1, the log-likelihood of a message is

    sum(metric[b] * a[b]) + sum(coupling[b] * a[b] * a[b + 1])

where a bit's metric is A / 2v times the difference of its two chips, and the coupling comes from
the overlap of adjacent pulses. The forward-backward algorithm solves that chain.
"""

import numpy as np

from coherer_core.kernels import Array, Number, Record, kernel, record
from coherer_dsp.modes.waveform import LONG_CHIPS, PREAMBLE_CHIPS

ZERO, UNIT = np.float32(0), np.float32(1)
SILENCE = np.float32(1e3)  # the belief in a bit that is certain, which exceeds any coupling
MAX_CHIPS = LONG_CHIPS + 16  # a long burst, and room for the window's padding
# The noise's variance is a winsorised mean: errors are capped at NOISE_CAP times the last estimate,
# so that interference counts for little. The cap lowers the mean, and CAPPED_SHARE makes up for it.
NOISE_ITERATIONS, NOISE_CAP, CAPPED_SHARE = 3, 2, 0.85
# The chips on each side whose errors show whether another burst overlaps a chip. A wider window is
# steadier, and blurs the ends of the overlap.
HALF_WINDOW = 6
# One chip adds no more error to a window than these multiples of A² and of the noise's variance.
WINDOW_CAP_SIGNAL, WINDOW_CAP_NOISE = 4, 6
WINDOW_DISCOUNT = 0.75  # A window's mean is scaled by this, so noise alone seldom lowers a weight.
# A chip's variance has these shares of the window's error, of its own and of each neighbour's. The
# last two discount a lone interfering pulse.
WINDOW_SHARE, OWN_SHARE, BESIDE_SHARE = np.float32(0.84), np.float32(0.08), np.float32(0.06)
MODEL_ERROR = 0.004  # the variance over A² that remains even in a strong burst

Workspace = Record


def new_workspace() -> Workspace:
    values = ("f4", MAX_CHIPS)
    return record(
        padded_errors=values,  # by chip, with HALF_WINDOW more on each side
        evidence=values,  # by chip: half of the LLR of a pulse
        metric=values,  # The rest are by bit.
        coupling=values,
        before=values,  # the belief in the bit before, from the bits up to that one
        after=values,
    )


@kernel
def expected_levels(pulses: Array, gains: Record, model: Array) -> None:
    """Fill `model` with the matched filter's output at each chip, for pulses of amplitude 1."""
    own, first, second = gains.own, gains.next, gains.after_next
    count = len(model)
    for k in range(count - 4):
        model[k + 2] = (
            second[k] * pulses[k]
            + first[k + 1] * pulses[k + 1]
            + own[k + 2] * pulses[k + 2]
            + first[k + 2] * pulses[k + 3]
            + second[k + 2] * pulses[k + 4]
        )
    for k, beside in ((0, 1), (1, 0), (count - 2, count - 1), (count - 1, count - 2)):
        model[k] = own[k] * pulses[k] + first[min(k, beside)] * pulses[beside]


@kernel
def fit_levels(level: Array, model: Array, weight: Array) -> tuple[Number, Number, Number]:
    """Fit level = floor + amplitude * model by weighted least squares. Return both, and R²."""
    total = y_sum = m_sum = yy = ym = mm = ZERO
    for k in range(len(level)):
        y, m, w = level[k], model[k], weight[k]
        total, y_sum, m_sum = total + w, y_sum + w * y, m_sum + w * m
        yy, ym, mm = yy + w * y * y, ym + w * y * m, mm + w * m * m
    covariance = ym - y_sum * m_sum / total
    amplitude = covariance / (mm - m_sum * m_sum / total)
    r_squared = amplitude * covariance / (yy - y_sum * y_sum / total)
    return (y_sum - amplitude * m_sum) / total, amplitude, r_squared


@kernel
def weight_chips(squared_error: Array, amplitude: float, work: Workspace, weight: Array) -> None:
    """Fill in each chip's weight, 1 / variance, from its squared error and that of chips nearby."""
    count, padded = len(squared_error), work.padded_errors
    noise_variance = ZERO
    for k in range(count):
        noise_variance += squared_error[k]
    noise_variance /= np.float32(count)
    for _ in range(NOISE_ITERATIONS):
        cap, noise_variance = np.float32(NOISE_CAP) * noise_variance, ZERO
        for k in range(count):
            noise_variance += squared_error[k] if squared_error[k] < cap else cap
        noise_variance /= np.float32(CAPPED_SHARE * count)
    noise_variance += np.float32(MODEL_ERROR * amplitude * amplitude)

    padded[:HALF_WINDOW] = noise_variance
    padded[HALF_WINDOW + count : 2 * HALF_WINDOW + count] = noise_variance
    signal_cap = np.float32(WINDOW_CAP_SIGNAL * amplitude * amplitude)
    cap = signal_cap + np.float32(WINDOW_CAP_NOISE) * noise_variance
    for k in range(count):
        padded[HALF_WINDOW + k] = squared_error[k] if squared_error[k] < cap else cap
    for k in range(count):
        nearby = ZERO
        for other in range(2 * HALF_WINDOW + 1):
            nearby += padded[k + other]
        nearby *= np.float32(WINDOW_DISCOUNT / (2 * HALF_WINDOW + 1))
        around = nearby if nearby > noise_variance else noise_variance
        beside = padded[k + HALF_WINDOW - 1] + padded[k + HALF_WINDOW + 1]
        weight[k] = UNIT / (
            WINDOW_SHARE * around + OWN_SHARE * squared_error[k] + BESIDE_SHARE * beside
        )


@kernel
def pass_on(belief: Number, coupling: Number) -> Number:
    """Return the part of a bit's belief that reaches the next bit, which the coupling limits.

    This is atanh(tanh(belief) * tanh(coupling)), with ln(2 cosh(x)) taken as sqrt(x² + 1/2).
    """
    more, less, half = np.float32(belief + coupling), np.float32(belief - coupling), np.float32(0.5)
    return half * (np.sqrt(more * more + half) - np.sqrt(less * less + half))


@kernel
def forward_backward(metric: Array, coupling: Array, work: Workspace, llr: Array) -> None:
    """Fill `llr` with the chain's marginals. `coupling[b]` joins bit b - 1 to bit b.

    The recursions are max-log, which is quick. Only the last step to each bit is smooth.
    """
    count, before, after = len(llr), work.before, work.after
    before[0], after[count - 1] = SILENCE, -SILENCE  # Silence lies on both sides of the data.
    forward, backward = coupling[0], -coupling[count]
    for b in range(count - 1):
        back = np.uint64(count - 2 - b)
        limit, back_limit = coupling[b + 1], coupling[back + np.uint64(1)]
        forward, backward = forward + metric[b], backward + metric[back + np.uint64(1)]
        before[b + 1], after[back] = forward, backward
        forward = forward if forward < limit else limit
        forward = forward if forward > -limit else -limit
        backward = backward if backward < back_limit else back_limit
        backward = backward if backward > -back_limit else -back_limit
    for b in range(count):
        beside = pass_on(before[b], coupling[b]) + pass_on(after[b], coupling[b + 1])
        llr[b] = np.float32(2) * (metric[b] + beside)


@kernel
def soft_bits(
    level: Array,
    floor: float,
    amplitude: float,
    weight: Array,
    gains: Record,
    work: Workspace,
    llr: Array,
) -> None:
    """Fill `llr` with the bits' log-likelihood ratios, given each chip's level and weight."""
    metric, coupling, evidence = work.metric, work.coupling, work.evidence
    half, base = np.float32(amplitude / 2), np.float32(floor)
    for k in range(len(level)):
        evidence[k] = half * weight[k] * (level[k] - base - half * gains.steady[k])
    data = evidence[PREAMBLE_CHIPS:]
    first, second = gains.next[PREAMBLE_CHIPS - 2 :], gains.after_next[PREAMBLE_CHIPS - 2 :]
    weights = weight[PREAMBLE_CHIPS - 2 :]
    for b in range(len(llr)):
        metric[b] = data[2 * b] - data[2 * b + 1]
    for b in range(len(llr)):
        overlap = first[2 * b + 1] - second[2 * b] - second[2 * b + 1]
        a, c = weights[2 * b + 1], weights[2 * b + 2]
        coupling[b] = half * half * abs(overlap) * (a if a < c else c)
    coupling[len(llr)] = coupling[len(llr) - 1]
    forward_backward(metric, coupling, work, llr)
