"""Find a burst's carrier as a spectral line, which is strong since pulses fill half the time."""

import math

import numpy as np

from coherer_core.kernels import Array, Record, kernel, record

MAX_POINTS = 512
MAX_STAGES = 9
TINY = np.float32(1e-30)

TWIDDLES = np.dtype([("cos", "f4", MAX_POINTS // 2), ("sin", "f4", MAX_POINTS // 2)])

Transform = Record
# The workspace, of at least MAX_POINTS values each. These are separate arrays, since the compiler
# does not vectorise a stage that reads and writes the fields of one record.
Spare = tuple[Array, Array, Array, Array]


def new_transform(samples: int) -> Transform:
    """Make a fast Fourier transform's tables, with about two points for each of `samples`."""
    stages = min(round(math.log2(2 * samples)), MAX_STAGES)
    points = 1 << stages
    transform = record(
        points="i8",
        stages="i8",
        twiddles=(TWIDDLES, MAX_STAGES),
        bit_reversed=("i8", MAX_POINTS),
    )
    transform.points, transform.stages = points, stages
    for stage in range(stages):
        angle = -2 * np.pi / points * (np.arange(points // 2) >> stage << stage)
        transform.twiddles["cos"][stage, : points // 2] = np.cos(angle)
        transform.twiddles["sin"][stage, : points // 2] = np.sin(angle)
    transform.bit_reversed[:points] = [int(f"{n:0{stages}b}"[::-1], 2) for n in range(points)]
    return transform


@kernel
def butterflies(i: Array, q: Array, twiddles: Record, half: int, real: Array, imag: Array) -> None:
    """Run one stage of Pease's transform, whose stages have one shape and so all vectorise."""
    later_i, later_q = i[half:], q[half:]
    for k in range(half):
        a, b, c, d, cos, sin = i[k], q[k], later_i[k], later_q[k], twiddles.cos[k], twiddles.sin[k]
        real[2 * k], real[2 * k + 1] = a + c, (a - c) * cos - (b - d) * sin
        imag[2 * k], imag[2 * k + 1] = b + d, (a - c) * sin + (b - d) * cos


@kernel
def highest(values: Array) -> int:
    """Return the index of the highest of up to MAX_POINTS `values`, none of which is negative.

    Such floats sort as their bits do. With the index in the low bits, one maximum vectorises.
    """
    bits, best = values.view(np.int32), np.int32(0)
    for n in range(len(values)):
        best = max(best, np.int32(bits[n] & -MAX_POINTS | n))
    return int(best & MAX_POINTS - 1)


@kernel
def strongest_line(i: Array, q: Array, transform: Transform, spare: Spare) -> tuple[float, float]:
    """Return the strongest line's frequency in radians a sample, and its power over the mean."""
    real, imag, other_real, other_imag = spare
    points, energy = transform.points, TINY
    real[len(i) : points], imag[len(i) : points] = 0, 0
    for n in range(len(i)):
        real[n], imag[n], energy = i[n], q[n], energy + i[n] * i[n] + q[n] * q[n]
    for stage in range(transform.stages):
        twiddles = transform.twiddles[stage]
        if stage % 2:
            butterflies(other_real, other_imag, twiddles, points // 2, real, imag)
        else:
            butterflies(real, imag, twiddles, points // 2, other_real, other_imag)

    power = other_real[:points]
    if transform.stages % 2:
        real, imag, power = other_real, other_imag, real[:points]
    for n in range(points):
        power[n] = real[n] * real[n] + imag[n] * imag[n]
    # Interpolate a parabola through the peak's magnitude and its neighbours'.
    order = transform.bit_reversed
    peak = order[highest(power)]
    here = math.sqrt(power[order[peak]])
    before = math.sqrt(power[order[(peak - 1) % points]])
    after = math.sqrt(power[order[(peak + 1) % points]])
    cycles = (peak + (after - before) / max(2 * (2 * here - before - after), 1e-30)) / points
    return 2 * math.pi * (cycles - (cycles > 0.5)), float(here * here / energy)
