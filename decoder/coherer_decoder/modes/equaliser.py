"""From the levels of a burst's chips to soft bits, allowing for leakage and for interference.

With amplitude A, noise variance v and bits a = ±1, the log-likelihood of a message is

    sum(lean[b] * a[b]) + sum(bond[b] * a[b] * a[b + 1])

where a bit leans by A / 2v times the difference of its two chips, and the bond comes from the
overlap of neighbouring pulses. A pass in each direction solves that chain exactly.
"""

import numpy as np

from coherer_decoder.modes.pulses import PREAMBLE_CHIPS, PREAMBLE_PULSES
from coherer_queues.kernels import Array, Number, kernel

ZERO, HALF, UNIT = np.float32(0), np.float32(0.5), np.float32(1)
NEARBY = 6  # chips on each side that tell whether another burst lies over this one
OWN_SHARE = np.float32(0.12)  # of a chip's own misfit in its variance: guards against lone pulses
MODEL_ERROR = 0.004  # variance over A², which even a strong burst keeps


@kernel
def expected_pulses(llr: Array, pulses: Array) -> None:
    """The chance that each chip holds a pulse."""
    pulses[:PREAMBLE_CHIPS] = 0
    for k in PREAMBLE_PULSES:
        pulses[k] = 1
    data = pulses[PREAMBLE_CHIPS:]
    for b in range(len(llr)):
        swing = HALF * llr[b] / np.sqrt(np.float32(3) + llr[b] * llr[b])  # near tanh(llr / 2) / 2
        data[2 * b], data[2 * b + 1] = HALF + swing, HALF - swing


@kernel
def expected_levels(pulses: Array, overlaps: Array, model: Array) -> None:
    """What the filter gives for each chip, at amplitude 1."""
    own, first, second = overlaps[0], overlaps[1], overlaps[2]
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
    """Fit level = floor + amplitude * model. Returns both, and the share that they explain."""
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
def weigh_chips(misfit: Array, amplitude: float, running: Array, weight: Array) -> None:
    """Each chip's weight, 1 / variance, from its squared `misfit` and that of the chips nearby."""
    count = len(misfit)
    typical = ZERO
    for k in range(count):
        typical += misfit[k]
    typical /= np.float32(count)
    for _ in range(3):  # the mean, with outliers capped, closes in on the noise alone
        cap, typical = np.float32(2) * typical, ZERO
        for k in range(count):
            typical += misfit[k] if misfit[k] < cap else cap
        typical /= np.float32(0.85 * count)
    typical += np.float32(MODEL_ERROR * amplitude * amplitude)

    running[:NEARBY] = typical
    running[NEARBY + count : 2 * NEARBY + count] = typical
    cap = np.float32(4 * amplitude * amplitude) + np.float32(6) * typical
    for k in range(count):
        running[NEARBY + k] = misfit[k] if misfit[k] < cap else cap
    for k in range(count):
        nearby = ZERO
        for other in range(2 * NEARBY + 1):
            nearby += running[k + other]
        nearby *= np.float32(0.75 / (2 * NEARBY + 1))
        around = nearby if nearby > typical else typical
        weight[k] = UNIT / ((UNIT - OWN_SHARE) * around + OWN_SHARE * misfit[k])


@kernel
def solve_chain(lean: Array, bond: Array, ahead: Array, llr: Array) -> None:
    """Max-log marginals of the chain. `bond[b]` joins bit b - 1 to bit b."""
    count = len(llr)
    forward, backward = bond[0], -bond[count]  # silence lies on both sides of the data
    for b in range(count):
        back = np.uint64(count - 1 - b)
        ahead[b], llr[back] = forward, backward
        limit, back_limit = bond[b + 1], bond[back]
        forward, backward = forward + lean[b], backward + lean[back]
        forward = forward if forward < limit else limit
        forward = forward if forward > -limit else -limit
        backward = backward if backward < back_limit else back_limit
        backward = backward if backward > -back_limit else -back_limit
    for b in range(count):
        llr[b] = np.float32(2) * (lean[b] + ahead[b] + llr[b])


@kernel
def soft_bits(
    level: Array,
    floor: float,
    amplitude: float,
    weight: Array,
    overlaps: Array,
    work: Array,
    llr: Array,
) -> None:
    """Log-likelihood ratios of the bits, given each chip's level and weight."""
    lean, bond, ahead, evidence = work[0], work[1], work[2], work[3]
    half, base = np.float32(amplitude / 2), np.float32(floor)
    whole = overlaps[3]
    for k in range(len(level)):
        evidence[k] = half * weight[k] * (level[k] - base - half * whole[k])
    data = evidence[PREAMBLE_CHIPS:]
    first, second = overlaps[1, PREAMBLE_CHIPS - 2 :], overlaps[2, PREAMBLE_CHIPS - 2 :]
    weights = weight[PREAMBLE_CHIPS - 2 :]
    for b in range(len(llr)):
        lean[b] = data[2 * b] - data[2 * b + 1]
    for b in range(len(llr)):
        overlap = first[2 * b + 1] - second[2 * b] - second[2 * b + 1]
        a, c = weights[2 * b + 1], weights[2 * b + 2]
        bond[b] = half * half * abs(overlap) * (a if a < c else c)
    bond[len(llr)] = bond[len(llr) - 1]
    solve_chain(lean, bond, ahead, llr)
