"""A max-log-MAP equaliser: soft bits from chip levels, with intersymbol interference (ISI).

With amplitude A, noise variance v and bits a = ±1, the log-likelihood of a message is

    sum(metric[b] * a[b]) + sum(coupling[b] * a[b] * a[b + 1])

where a bit's metric is A / 2v times the difference of its two chips, and the coupling comes from
the overlap of adjacent pulses. The forward-backward algorithm solves that chain exactly.
"""

import numpy as np

from coherer_core.kernels import Array, Number, kernel
from coherer_dsp.modes.matched_filter import PREAMBLE_CHIPS

ZERO, UNIT = np.float32(0), np.float32(1)
HALF_WINDOW = 6  # chips on each side that show whether another burst overlaps this one
OWN_WEIGHT = np.float32(0.12)  # of a chip's own error in its variance: guards against lone pulses
MODEL_ERROR = 0.004  # variance over A², which even a strong burst keeps


@kernel
def expected_levels(pulses: Array, isi: Array, model: Array) -> None:
    """What the filter gives for each chip, at amplitude 1."""
    own, first, second = isi[0], isi[1], isi[2]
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
    """Weighted least squares for level = floor + amplitude * model. Returns both, and R²."""
    total = y_sum = m_sum = yy = ym = mm = ZERO
    for k in range(len(level)):
        y, m, w = level[k], model[k], weight[k]
        total, y_sum, m_sum = total + w, y_sum + w * y, m_sum + w * m
        yy, ym, mm = yy + w * y * y, ym + w * y * m, mm + w * m * m
    covariance = ym - y_sum * m_sum / total
    amplitude = covariance / (mm - m_sum * m_sum / total)
    explained = amplitude * covariance / (yy - y_sum * y_sum / total)
    return (y_sum - amplitude * m_sum) / total, amplitude, explained


@kernel
def weigh_chips(squared_error: Array, amplitude: float, running: Array, weight: Array) -> None:
    """Each chip's weight, 1 / variance, from its `squared_error` and that of the chips nearby."""
    count = len(squared_error)
    noise_variance = ZERO
    for k in range(count):
        noise_variance += squared_error[k]
    noise_variance /= np.float32(count)
    for _ in range(3):  # a winsorised mean converges on the noise alone
        cap, noise_variance = np.float32(2) * noise_variance, ZERO
        for k in range(count):
            noise_variance += squared_error[k] if squared_error[k] < cap else cap
        noise_variance /= np.float32(0.85 * count)
    noise_variance += np.float32(MODEL_ERROR * amplitude * amplitude)

    running[:HALF_WINDOW] = noise_variance
    running[HALF_WINDOW + count : 2 * HALF_WINDOW + count] = noise_variance
    cap = np.float32(4 * amplitude * amplitude) + np.float32(6) * noise_variance
    for k in range(count):
        running[HALF_WINDOW + k] = squared_error[k] if squared_error[k] < cap else cap
    for k in range(count):
        nearby = ZERO
        for other in range(2 * HALF_WINDOW + 1):
            nearby += running[k + other]
        nearby *= np.float32(0.75 / (2 * HALF_WINDOW + 1))
        around = nearby if nearby > noise_variance else noise_variance
        weight[k] = UNIT / ((UNIT - OWN_WEIGHT) * around + OWN_WEIGHT * squared_error[k])


@kernel
def forward_backward(metric: Array, coupling: Array, forward_metric: Array, llr: Array) -> None:
    """Max-log marginals of the chain. `coupling[b]` joins bit b - 1 to bit b."""
    count = len(llr)
    forward, backward = coupling[0], -coupling[count]  # silence lies on both sides of the data
    for b in range(count):
        back = np.uint64(count - 1 - b)
        forward_metric[b], llr[back] = forward, backward
        limit, back_limit = coupling[b + 1], coupling[back]
        forward, backward = forward + metric[b], backward + metric[back]
        forward = forward if forward < limit else limit
        forward = forward if forward > -limit else -limit
        backward = backward if backward < back_limit else back_limit
        backward = backward if backward > -back_limit else -back_limit
    for b in range(count):
        llr[b] = np.float32(2) * (metric[b] + forward_metric[b] + llr[b])


@kernel
def soft_bits(
    level: Array,
    floor: float,
    amplitude: float,
    weight: Array,
    isi: Array,
    work: Array,
    llr: Array,
) -> None:
    """Log-likelihood ratios of the bits, given each chip's level and weight."""
    metric, coupling, forward_metric, evidence = work[0], work[1], work[2], work[3]
    half, base = np.float32(amplitude / 2), np.float32(floor)
    whole = isi[3]
    for k in range(len(level)):
        evidence[k] = half * weight[k] * (level[k] - base - half * whole[k])
    data = evidence[PREAMBLE_CHIPS:]
    first, second = isi[1, PREAMBLE_CHIPS - 2 :], isi[2, PREAMBLE_CHIPS - 2 :]
    weights = weight[PREAMBLE_CHIPS - 2 :]
    for b in range(len(llr)):
        metric[b] = data[2 * b] - data[2 * b + 1]
    for b in range(len(llr)):
        overlap = first[2 * b + 1] - second[2 * b] - second[2 * b + 1]
        a, c = weights[2 * b + 1], weights[2 * b + 2]
        coupling[b] = half * half * abs(overlap) * (a if a < c else c)
    coupling[len(llr)] = coupling[len(llr) - 1]
    forward_backward(metric, coupling, forward_metric, llr)
