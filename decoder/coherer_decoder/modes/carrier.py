"""Find a burst's carrier, and take it out."""

import math

import numpy as np

from coherer_queues.kernels import Array, Number, kernel

LAG_STEP = 3  # each lag refines the last one's estimate. A larger step would risk a whole turn.
STRETCH = 16  # chips that share a phase. Each also leans on its neighbours.
ZERO = np.float32(0)


@kernel
def pulse_phasors(
    real: Array, imag: Array, pulses: Array, amplitude: float, out_real: Array, out_imag: Array
) -> None:
    """Keep the chips that hold a pulse, and play down those too strong to be this burst's alone."""
    expected = np.float32(1.5 * amplitude * amplitude)
    for k in range(len(real)):
        power = real[k] * real[k] + imag[k] * imag[k]
        weight = pulses[k] * expected / (power if power > expected else expected)
        out_real[k], out_imag[k] = real[k] * weight, imag[k] * weight


@kernel
def turn_between(real: Array, imag: Array, lag: int) -> tuple[Number, Number]:
    """The sum of z[k + lag] * conj(z[k])."""
    later_real, later_imag = real[lag:], imag[lag:]
    x = y = ZERO
    for k in range(len(later_real)):
        x += later_real[k] * real[k] + later_imag[k] * imag[k]
        y += later_imag[k] * real[k] - later_real[k] * imag[k]
    return x, y


@kernel
def frequency(real: Array, imag: Array) -> float:
    """The carrier's offset in radians a step, from the phasors of the pulses."""
    turn, lag = 0.0, 2
    while 2 * lag < len(real):
        x, y = turn_between(real, imag, lag)
        error = math.atan2(y, x) - turn * lag
        turn += (error - 2 * math.pi * np.rint(error / (2 * math.pi))) / lag
        lag *= LAG_STEP
    # Even lags cannot tell offsets half a turn apart. An odd one can.
    x, y = turn_between(real, imag, 3)
    if x * math.cos(3 * turn) + y * math.sin(3 * turn) < 0:
        turn -= math.copysign(math.pi, turn)
    return turn


@kernel
def oscillator(turn: float, real: Array, imag: Array) -> None:
    """Fill in exp(j * turn * n), doubling the part that is done at each step."""
    x, y = math.cos(turn), math.sin(turn)
    real[0], imag[0] = 1, 0
    done = 1
    while done < len(real):
        next_real, next_imag = real[done : 2 * done], imag[done : 2 * done]
        c, s = np.float32(x), np.float32(y)
        for n in range(len(next_real)):
            next_real[n] = real[n] * c - imag[n] * s
            next_imag[n] = real[n] * s + imag[n] * c
        x, y, done = x * x - y * y, 2 * x * y, 2 * done


@kernel
def derotate(
    i: Array, q: Array, by_real: Array, by_imag: Array, out_i: Array, out_q: Array
) -> None:
    for n in range(len(i)):
        out_i[n] = i[n] * by_real[n] + q[n] * by_imag[n]
    for n in range(len(i)):
        out_q[n] = q[n] * by_real[n] - i[n] * by_imag[n]


@kernel
def follow_phase(real: Array, imag: Array, sums: Array, out_real: Array, out_imag: Array) -> None:
    """A unit phasor for each chip, that follows the slow drift of the pulses' phasors."""
    stretches = len(real) // STRETCH
    for s in range(stretches):
        x = y = ZERO
        part_real, part_imag = real[s * STRETCH :], imag[s * STRETCH :]
        for k in range(STRETCH):
            x, y = x + part_real[k], y + part_imag[k]
        sums[2 * s], sums[2 * s + 1] = x, y
    for s in range(stretches):
        x = y = ZERO
        for other in range(max(s - 3, 0), min(s + 4, stretches)):
            weight = np.float32(4 - abs(other - s))
            x, y = x + weight * sums[2 * other], y + weight * sums[2 * other + 1]
        scale = np.float32(1) / (np.sqrt(x * x + y * y) + np.float32(1e-20))
        out_real[s * STRETCH : (s + 1) * STRETCH] = x * scale
        out_imag[s * STRETCH : (s + 1) * STRETCH] = y * scale
