"""Resolve carriers that lie too close together for the search, which shows them as one tone.

A survey filters a narrow band out of a long snapshot, and fits it with spectral lines by nonlinear
least squares. The lines share one drift. The fit adds one line at a time, at the highest peak of
the residual's spectrum. It resolves lines that are a fraction of a bin apart.

The snapshot grows until the tracks agree with the lines, or the band proves to hold no line.

Time is in segments and ends at 0, in the middle of the segment that follows the snapshot.
Frequencies are in radians a segment from the band's centre.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from coherer_core.frames.samples import complex_samples
from coherer_core.frames.signal import SampleFormat
from coherer_core.kernels import Array
from coherer_dsp.frontend.carrier_tracking import BURST_DENSITY, QUIET_RATIO, distance_rad

# A band is fitted when the snapshot has these many segments, and twice as many each further time. A
# longer snapshot resolves finer, and needs steadier carriers.
MIN_SEGMENTS, MAX_SEGMENTS, MAX_SAMPLES = 32, 512, 1 << 18
# After fits of FREE_LINES lines in all, one more line may be fitted in each interval. This limits
# the CPU that is spent on a signal which no lines explain.
FREE_LINES, LINE_INTERVAL_S = 100, 0.3
# The filter is a Hann window of one segment. It halves a line at SPAN_RAD from the centre.
SPAN_RAD = 2 * np.pi
POINTS = 4  # the filter's outputs in each segment, which are enough to keep aliases out of the span
FLOOR_QUANTILE = 0.2  # at least this share of the snapshot is taken to hold no burst
MAX_LINES = 9  # a band that needs more lines holds a modulated signal
# A line's peak must exceed the residual's mean spectrum by this ratio, which filtered noise rarely
# does.
SIGNIFICANCE = 35.0
MIN_LINE_SHARE = 3e-4  # a line with less of the band's power may be the others' phase noise
MAX_RESIDUAL_SHARE = 0.02  # the lines may leave this share of their power, besides the noise
MIN_SPACING_BINS = 0.25  # closer lines imitate one carrier that fades
# Lines are one carrier that wanders if their frequencies spread by less than WANDER_RAD, and their
# sum's magnitude varies by less than WANDER_RIPPLE of the weaker lines' power. A beat gives half.
WANDER_RAD, WANDER_RIPPLE = 0.06, 0.15
PADDING = 4  # the residual's spectrum has this many points for each bin
MAX_ITERATIONS, MAX_STEP_BINS, SETTLED_BINS = 10, 0.3, 0.005  # of the Gauss-Newton method
RIDGE = 1e-9  # keeps the normal equations solvable when two lines coincide


class Lines(NamedTuple):
    amplitudes: Array  # in the middle of the segment that follows the snapshot
    steps_rad: Array  # the frequencies, as the phase change from one sample to the next
    drift_rad: float  # the change of those from one segment to the next
    segments: int  # the length of the snapshot
    wanders: bool  # whether the lines are more likely the slow wander of one carrier


def _energy(values: Array) -> float:
    return float(np.vdot(values, values).real)


def _solve(normal: Array, right: Array) -> Array:
    return np.linalg.solve(normal + np.diag(RIDGE * normal.diagonal() + 1e-300), right)


class _Fit:
    """Fits lines to the points `band` at the `times`. The `weights` add up to 1."""

    def __init__(self, band: Array, times: Array, weights: Array) -> None:
        self._times, self._scale = times, np.sqrt(weights)
        self._band = self.residual = band * self._scale
        self._bin_rad = 2 * np.pi * POINTS / len(band)
        self.frequencies, self.amplitudes, self.drift = np.zeros(0), np.zeros(0, complex), 0.0

    def explain(self, min_power: float) -> bool:
        """Add lines while the residual has a peak. Return whether the lines are distinct."""
        min_power = max(min_power, MIN_LINE_SHARE * _energy(self._band))
        while len(self.frequencies) < MAX_LINES:
            peak, frequency = self._highest_peak()
            if not peak > max(SIGNIFICANCE * _energy(self.residual * self._scale), min_power):
                break
            self._add_line(frequency)
            if (np.diff(np.sort(self.frequencies)) < MIN_SPACING_BINS * self._bin_rad).any():
                return False
        return True

    def wanders(self) -> bool:
        powers = abs(self.amplitudes) ** 2
        mean_rad = np.average(self.frequencies, weights=powers)
        spread_rad = np.average((self.frequencies - mean_rad) ** 2, weights=powers) ** 0.5
        ripple = np.var(abs((self._band - self.residual) / self._scale))
        return bool(spread_rad < WANDER_RAD and ripple < WANDER_RIPPLE * np.sort(powers)[:-1].sum())

    def _highest_peak(self) -> tuple[float, float]:
        """Return the power and the frequency of the strongest line in the residual."""
        steady = self.residual * self._scale * np.exp(-1j * self.drift * self._times**2)
        powers = abs(np.fft.fft(steady, PADDING * (len(steady) + POINTS - 1))) ** 2
        at = powers.argmax()
        return powers[at], 2 * np.pi * POINTS * np.fft.fftfreq(len(powers))[at]

    def _add_line(self, frequency: float) -> None:
        """Add a line, and refine all frequencies and the drift by the Gauss-Newton method."""
        self.frequencies, times = np.append(self.frequencies, frequency), self._times
        basis = self._project()
        for _ in range(MAX_ITERATIONS):
            lines = basis * self.amplitudes[:, None]
            slopes = 1j * np.vstack([lines * times, lines.sum(axis=0) * times**2])
            jacobian = np.vstack([slopes, basis, 1j * basis]).view(float)
            step = _solve(jacobian @ jacobian.T, jacobian @ self.residual.view(float))
            step = step[: len(slopes)]
            bins = max(abs(step[:-1]).max(), abs(step[-1] * times[0])) / self._bin_rad
            if bins < SETTLED_BINS:
                return
            step *= min(1, MAX_STEP_BINS / bins)
            self.frequencies, self.drift = self.frequencies + step[:-1], self.drift + step[-1]
            basis = self._project()

    def _project(self) -> Array:
        """Fit the amplitudes at the present frequencies, and return each line's unit waveform."""
        phases = (self.frequencies[:, None] + self.drift * self._times) * self._times
        basis: Array = np.exp(1j * phases) * self._scale
        self.amplitudes = _solve(basis.conj() @ basis.T, basis.conj() @ self._band)
        self.residual = self._band - self.amplitudes @ basis
        return basis


class CarrierSurvey:
    """Collects the stream's uncorrected samples while any band is suspected, and fits the bands."""

    def __init__(self, segment_samples: int, sample_format: SampleFormat, rate_hz: float) -> None:
        self.centres_rad: list[float] = []  # the suspected bands
        self.end = 0  # the position in the stream at which the bands are fitted next
        self._segment, self._format = segment_samples, sample_format
        self._start, self._snapshot = 0, bytearray()
        self._interval = LINE_INTERVAL_S * rate_hz
        self._paid_at = 0.0  # the position by which every fitted line has had its interval
        self._offsets = np.arange(segment_samples) - (segment_samples - 1) / 2
        self._window = np.cos(np.pi * self._offsets / segment_samples) ** 2 * 2 / segment_samples

    def suspect(self, step_rad: float, position: int) -> None:
        """Survey the band around a frequency, unless too many lines have been fitted lately."""
        if self._paid_at - position > FREE_LINES * self._interval:
            return
        if not self.centres_rad:
            self._start, self.end = position, position + MIN_SEGMENTS * self._segment
        distances_rad = self._segment * distance_rad(np.array(self.centres_rad), step_rad)
        if (distances_rad > SPAN_RAD / 2).all():
            self.centres_rad.append(step_rad)

    def collect(self, raw: Array, position: int) -> None:
        """Store the bytes `raw`, which start at `position`, in place of any stored from there."""
        self._snapshot[(position - self._start) * self._format.sample_bytes :] = raw.tobytes()

    def cancel(self) -> None:
        self.centres_rad, self._snapshot = [], bytearray()

    def examine(self, min_power: float, on_lines: Callable[[float, Lines], bool]) -> None:
        """Fit each band, and pass its centre and lines to `on_lines`, which says if it is done."""
        samples = complex_samples(np.frombuffer(self._snapshot, np.uint8).copy(), self._format)
        unresolved = []
        for centre_rad in self.centres_rad:
            count, lines = self._fit(samples, centre_rad, min_power)
            self._paid_at = max(self._paid_at, self.end) + count * self._interval
            if count and not (lines and on_lines(centre_rad, lines)):
                unresolved.append(centre_rad)
        self.centres_rad, self.end = unresolved, self.end + len(samples)
        if not unresolved or 2 * len(samples) > min(MAX_SEGMENTS * self._segment, MAX_SAMPLES):
            self.cancel()

    def _fit(self, samples: Array, centre_rad: float, min_power: float) -> tuple[int, Lines | None]:
        """Return the number of lines that were tried, and the lines if several explain the band."""
        if not np.isfinite(_energy(samples)):
            return 0, None
        band, times, variances = self._filter(samples, centre_rad)
        weights = 1 / variances / np.sum(1 / variances)
        fit = _Fit(band, times, weights)
        limit, is_distinct = MAX_RESIDUAL_SHARE * _energy(fit.residual), fit.explain(min_power)
        count = len(fit.frequencies)
        if count < MAX_LINES:  # no peak is left, so the residual may be noise
            limit += BURST_DENSITY * float(weights @ variances) / self._segment
        if not is_distinct or count < 2 or _energy(fit.residual) > limit:
            return count, None
        inside = abs(fit.frequencies) < SPAN_RAD
        steps_rad = fit.frequencies[inside] / self._segment
        gains = np.cos(steps_rad[:, None] * self._offsets) @ self._window
        return count, Lines(
            fit.amplitudes[inside] / gains, centre_rad + steps_rad, 2 * fit.drift / self._segment,
            len(samples) // self._segment, fit.wanders(),
        )  # fmt: skip

    def _filter(self, samples: Array, centre_rad: float) -> tuple[Array, Array, Array]:
        """Return the band's points, their times, and the power that disturbs each point."""
        hop = self._segment // POINTS
        rows = samples.reshape(-1, hop)
        count, mixer = len(rows) - POINTS + 1, np.exp(-1j * centre_rad * self._offsets)
        taps = np.vstack([(self._window * mixer).reshape(POINTS, hop), mixer[:hop] / hop])
        sums = np.vecdot(taps.conj().astype(np.complex64)[:, None], rows).astype(complex)
        times = (np.arange(count) - len(rows)) / POINTS
        band = sum(sums[n, n : n + count] for n in range(POINTS))
        # The power outside the band shows the bursts, and does not beat as the carriers do.
        outside = np.vecdot(rows, rows).real / hop - abs(sums[POINTS]) ** 2
        powers = np.convolve(outside, np.full(POINTS, 1 / POINTS), "valid").clip(1e-30)
        floor = np.sort(powers)[int(FLOOR_QUANTILE * count)]
        variances = floor + BURST_DENSITY * (powers - QUIET_RATIO * floor).clip(0)
        return band * np.exp(-1j * centre_rad * self._segment * times), times, variances
