"""Find a burst's carrier as a spectral line, which is strong since pulses fill half the time."""

import math

import numpy as np

from coherer_core.kernels import Array, Record, kernel, record

MAX_POINTS = 512
MAX_STAGES = 9

TWIDDLES = np.dtype([("cos", "f4", MAX_POINTS // 2), ("sin", "f4", MAX_POINTS // 2)])
BUFFER = np.dtype([("i", "f4", MAX_POINTS), ("q", "f4", MAX_POINTS)])

Transform = Record


def new_transform(samples: int) -> Transform:
    """Make a fast Fourier transform's tables, with about two points for each of `samples`."""
    stages = min(round(math.log2(2 * samples)), MAX_STAGES)
    points = 1 << stages
    transform = record(
        points="i8",
        stages="i8",
        twiddles=(TWIDDLES, MAX_STAGES),
        bit_reversed=("i8", MAX_POINTS),
        buffers=(BUFFER, 2),  # Each stage reads one buffer, and writes the other.
    )
    transform.points, transform.stages = points, stages
    for stage in range(stages):
        angle = -2 * np.pi / points * (np.arange(points // 2) >> stage << stage)
        transform.twiddles["cos"][stage, : points // 2] = np.cos(angle)
        transform.twiddles["sin"][stage, : points // 2] = np.sin(angle)
    transform.bit_reversed[:points] = [int(f"{n:0{stages}b}"[::-1], 2) for n in range(points)]
    return transform


@kernel
def butterflies(source: Record, twiddles: Record, half: int, target: Record) -> None:
    """Run one stage of Pease's transform, whose stages have one shape and so all vectorise."""
    a, b, c, d = source.i, source.q, source.i[half:], source.q[half:]
    cos, sin, real, imag = twiddles.cos, twiddles.sin, target.i, target.q
    for k in range(half):
        x, y = a[k] - c[k], b[k] - d[k]
        real[2 * k], real[2 * k + 1] = a[k] + c[k], x * cos[k] - y * sin[k]
    for k in range(half):
        x, y = a[k] - c[k], b[k] - d[k]
        imag[2 * k], imag[2 * k + 1] = b[k] + d[k], x * sin[k] + y * cos[k]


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
def strongest_line(i: Array, q: Array, transform: Transform) -> tuple[float, float]:
    """Return the strongest line's frequency in radians a sample, and its power over the mean."""
    buffers, points = transform.buffers, transform.points
    real, imag, energy = buffers[0].i, buffers[0].q, np.float32(1e-30)
    real[len(i) : points], imag[len(i) : points] = 0, 0
    for n in range(len(i)):
        real[n], imag[n], energy = i[n], q[n], energy + i[n] * i[n] + q[n] * q[n]
    for stage in range(transform.stages):
        butterflies(buffers[stage & 1], transform.twiddles[stage], points // 2, buffers[~stage & 1])

    last = transform.stages & 1
    real, imag, power = buffers[last].i, buffers[last].q, buffers[1 - last].i[:points]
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
