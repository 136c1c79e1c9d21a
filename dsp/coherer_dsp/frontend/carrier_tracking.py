"""Track carriers with one Kalman filter, from a measurement of each in each segment of samples.

A track's state is its carrier's complex amplitude in the middle of a segment, and the amplitude's
slope from one segment to the next. The part of the slope that rotates the amplitude is moved into
the frequency. The measurement noise grows with a burst's power, so the filter coasts through
bursts. One segment cannot tell close carriers apart, so each is in the others' measurements, and
the filter keeps the covariance between the tracks.

A track has a stage. Its carrier is subtracted from the output only once the track is confirmed.

    tentative ── steady for longer than the protocol's own tones ──► confirmed
        └─────────► deleted ◄── absent, too weak, or unlocked for that long ─┘
"""

import math

import numpy as np

from coherer_core.kernels import Array, Record, kernel
from coherer_dsp.frontend.oscillator import phasor

DELETED, TENTATIVE, CONFIRMED = range(3)
MAX_CARRIERS = 12  # each carrier costs CPU on every sample
# The covariance matrix has ROWS rows and columns for each track. ERROR's are scratch.
AMPLITUDE, SLOPE, ERROR, ROWS = range(4)
TRACK = np.dtype(
    [
        ("stage", "i8"),
        ("step_rad", "f8"),  # the frequency, as the phase change from one sample to the next
        ("drift_rad", "f8"),  # the change of `step_rad` from one segment to the next
        ("amplitude", "c16"),
        ("slope", "c16"),
        ("bandwidth", "f8"),  # the loop's bandwidth while there is only noise, in radians a segment
        ("coupling", "f8", MAX_CARRIERS),  # each track's gain in this track's measurement
        ("is_resolved", "?"),  # whether a survey found the carrier among close neighbours
        ("is_reported", "?"),  # whether the track's confirmation has been acted on
        ("is_evident", "?"),  # whether this segment would show the carrier's absence
        ("is_measured", "?"),  # whether this segment's measurement is used
        ("error", "c16"),  # this segment's innovation: the measurement minus the prediction
        ("misfit", "f8"),  # the innovation's mean power in quiet segments
        ("last_error", "c16"),  # the previous innovation, in standard deviations
        # The remaining fields count segments.
        ("age", "i8"),
        ("confirmations", "i8"),
        ("outliers", "i8"),  # the total while tentative, and then those since the last confirmation
        ("jumps", "i8"),  # outliers as large as the carrier, after the loop had locked
        ("absences", "i8"),  # consecutive segments without the carrier
        ("doubts", "i8"),  # consecutive quiet segments in which the amplitude was not known
    ],
    align=True,
)

# A burst is narrower than the noise, so its power counts this many times as measurement noise.
BURST_DENSITY = 8.0
BURST_RATIO = 1.1  # power beyond this many times the noise floor is attributed to a burst
QUIET_RATIO = 1.5  # a segment under this many times the noise floor holds no burst that matters
OUTLIER_RATIO = 12.0  # noise gives an error of this many times the variance once in 160,000
PHASE_NOISE_SHARE = 0.02  # a carrier's own phase noise may cause errors of this share of its power
MIN_BANDWIDTH, MAX_BANDWIDTH = 0.01, 0.7  # a wider loop follows faster, and adds more noise
WEAK_BANDWIDTH = 0.07  # the widest loop for a carrier that is as strong as the measurement noise
RESOLVED_BANDWIDTH = 0.05  # the first bandwidth of a track that starts locked
COUPLED_RAD = 8 * np.pi  # carriers that are more radians a segment apart are tracked separately
# Close tracks' measurements have nearly the same noise. This share of it counts as independent,
# which keeps the filter from relying on their tiny differences.
INDEPENDENT_SHARE = 0.1
ROUNDING_SHARE = 1e-10  # of the carriers' power. It is the least noise that the arithmetic allows.
# The drift follows the frequency's corrections with DRIFT_GAIN times the loop's bandwidth, up to a
# limit. The limit is low for a lone carrier, since a fast drift overshoots one that wanders.
DRIFT_GAIN, MAX_LONE_DRIFT_GAIN, MAX_RESOLVED_DRIFT_GAIN = 0.1, 0.0008, 0.005
MAX_BANDWIDTH_PER_SPACING = 25.0  # a wider loop cannot tell its carrier from the neighbour
ADAPTATION_RATE = 0.06  # a higher rate adapts the bandwidth sooner, and makes it jitter more
# The bandwidth adapts until consecutive errors have this correlation. A loop that lags a little
# removes less of a wanted signal.
TARGET_CORRELATION = 0.2
MISFIT_GAIN = 0.02  # a lower gain averages over a longer beat, and reacts later
MIN_CONFIRMATIONS = 16  # quiet segments that must agree with the prediction, to confirm a track
SETTLING_SEGMENTS = 8  # a new loop has this long to lock before it is judged
# A tentative track is deleted after this many outliers, plus this share of its segments.
SPARE_OUTLIERS, MAX_OUTLIER_SHARE = 2, 0.1
# A keyed signal jumps at each change of symbol, by more than JUMP_SHARE of its power. A tentative
# track is deleted after more than MAX_JUMPS such segments, however slow the keying.
JUMP_SHARE, MAX_JUMPS = 0.5, 2
MAX_ABSENCES = 3  # more ride out a longer fade, and subtract a vanished carrier for longer
MAX_DOUBTS = 64  # a track that is this long unsure of its amplitude shares another's carrier
# A track may stay tentative for this many times the shortest trial, since a busy channel may have
# few quiet segments.
MAX_TRIAL_FACTOR = 8
KNOWN_RATIO = 10.0  # an amplitude's phase is trusted once its power is this many times its variance
TWO_SIGMA = 4  # a variance times this is the square of two standard deviations


@kernel
def power_of(value: complex) -> float:
    return value.real * value.real + value.imag * value.imag


@kernel
def couple(tracks: Array, length: int) -> None:
    """Set the tracks' couplings, which are the correlations of their oscillators over a segment."""
    for k in range(len(tracks)):
        tracks[k].coupling[k] = 1.0
        for j in range(k):
            half_rad = (tracks[k].step_rad - tracks[j].step_rad) / 2 + 1e-12
            sine, gain = math.sin(half_rad), 0.0
            if 2 * length * abs(sine) < COUPLED_RAD:
                gain = math.sin(length * half_rad) / (length * sine)
            tracks[k].coupling[j] = tracks[j].coupling[k] = gain


@kernel
def expect_errors(tracks: Array, covariance: Array, noise: float) -> None:
    """Fill in the covariances of the innovations, given each measurement's noise variance."""
    for k in range(len(tracks)):
        row, coupling = ROWS * k + ERROR, tracks[k].coupling
        for n in range(len(covariance)):
            total = 0j
            for j in range(len(tracks)):
                if coupling[j] != 0:
                    total += coupling[j] * covariance[ROWS * j + AMPLITUDE, n]
            covariance[row, n], covariance[n, row] = total, total.conjugate()
        for other in range(k + 1):
            share = 1.0 if other == k else (1 - INDEPENDENT_SHARE) * coupling[other]
            total = complex(share * noise)
            for j in range(len(tracks)):
                total += tracks[other].coupling[j] * covariance[row, ROWS * j + AMPLITUDE]
            covariance[row, ROWS * other + ERROR] = total
            covariance[ROWS * other + ERROR, row] = total.conjugate()


@kernel
def update(tracks: Array, covariance: Array, k: int) -> None:
    """Run the Kalman update with track `k`'s innovation, which also explains part of the others."""
    pivot, error = ROWS * k + ERROR, tracks[k].error
    share = 1 / covariance[pivot, pivot].real
    for j in range(len(tracks)):
        track = tracks[j]
        track.amplitude += covariance[ROWS * j + AMPLITUDE, pivot] * share * error
        track.slope += covariance[ROWS * j + SLOPE, pivot] * share * error
        track.error -= covariance[ROWS * j + ERROR, pivot] * share * error
    for m in range(len(covariance)):
        gain = covariance[m, pivot] * share
        if m != pivot and power_of(gain) != 0:
            for n in range(len(covariance)):
                covariance[m, n] -= gain * covariance[pivot, n]


@kernel
def predict(track: Record, covariance: Array, k: int, quiet_noise: float, length: int) -> None:
    """Run the Kalman prediction, which advances track `k` by a segment of `length` samples."""
    power, a, s = power_of(track.amplitude), ROWS * k + AMPLITUDE, ROWS * k + SLOPE
    if power > KNOWN_RATIO * covariance[a, a].real:
        turn_rad = (track.slope * track.amplitude.conjugate()).imag / power
        track.step_rad += turn_rad / length
        track.slope -= 1j * turn_rad * track.amplitude
        if track.age > SETTLING_SEGMENTS + MIN_CONFIRMATIONS:  # the first frequency error is gone
            limit = MAX_RESOLVED_DRIFT_GAIN if track.is_resolved else MAX_LONE_DRIFT_GAIN
            track.drift_rad += min(DRIFT_GAIN * track.bandwidth, limit) * turn_rad / length
    turn = phasor((track.step_rad + track.drift_rad / 2) * length)
    track.step_rad += track.drift_rad
    track.amplitude, track.slope = (track.amplitude + track.slope) * turn, track.slope * turn
    track.last_error *= turn
    process_noise = track.bandwidth**2 * quiet_noise
    cross, slope_variance = covariance[a, s], covariance[s, s].real
    variance = covariance[a, a].real + 2 * cross.real + slope_variance + process_noise
    for n in range(len(covariance)):
        with_amplitude = (covariance[a, n] + covariance[s, n]) * turn
        with_slope = covariance[s, n] * turn
        covariance[a, n], covariance[n, a] = with_amplitude, with_amplitude.conjugate()
        covariance[s, n], covariance[n, s] = with_slope, with_slope.conjugate()
    covariance[a, a] = variance
    covariance[a, s], covariance[s, a] = cross + slope_variance, cross.conjugate() + slope_variance
    covariance[s, s] = slope_variance + track.bandwidth**2 * process_noise / 4


@kernel
def adapt_bandwidth(track: Record, variance: float) -> None:
    """Widen the loop while consecutive errors correlate, and narrow it while they alternate."""
    error = track.error * max(variance, power_of(track.error) / OUTLIER_RATIO) ** -0.5
    correlation = (error * track.last_error.conjugate()).real
    track.bandwidth *= 1 + ADAPTATION_RATE * (correlation - TARGET_CORRELATION)
    track.last_error = error


@kernel
def judge_error(tracks: Array, k: int, variance: float, is_quiet: bool) -> None:
    """Count track `k`'s innovation for or against the track, and decide whether to use it."""
    track, expected, carrier_power = tracks[k], 0j, 0.0
    for j in range(len(tracks)):
        part = track.coupling[j] * tracks[j].amplitude
        expected, carrier_power = expected + part, carrier_power + power_of(part)
    error_power = power_of(track.error)
    limit = OUTLIER_RATIO * variance + PHASE_NOISE_SHARE * carrier_power
    track.age += 1
    track.is_measured = True
    # An empty band would also agree with close tracks that cancel each other, or with a track that
    # has coasted for long. Such a segment proves nothing.
    track.is_evident = is_quiet and power_of(expected) > max(
        carrier_power / 4, TWO_SIGMA * variance
    )
    if track.age <= SETTLING_SEGMENTS:
        track.bandwidth = MAX_BANDWIDTH
        return
    track.misfit += is_quiet * MISFIT_GAIN * (error_power - track.misfit)
    if error_power < limit:
        track.absences = 0
        track.confirmations += track.is_evident
        if is_quiet and track.stage == CONFIRMED:
            track.outliers = 0
    else:  # a signal on the carrier's frequency, or a change in the carrier
        track.outliers += 1
        # Under half its amplitude.
        is_absent = 4 * power_of(expected + track.error) < power_of(expected)
        track.absences = track.absences + 1 if is_absent else 0
        track.error *= (limit / error_power) ** 0.5  # Huber's clipping, for a loop that is locking
        track.is_measured = track.stage != CONFIRMED
        is_jump = is_quiet and error_power > JUMP_SHARE * carrier_power
        track.jumps += is_jump and track.confirmations >= MIN_CONFIRMATIONS
    if is_quiet and track.is_measured:
        adapt_bandwidth(track, variance)


@kernel
def advance_tracks(
    tracks: Array, covariance: Array, power: float, floor: float, length: int
) -> None:
    """Advance the tracks by one segment, whose innovations are in their `error`.

    `power` is the segment's power without the carriers, and `floor` is the noise floor.
    """
    couple(tracks, length)
    quiet_noise = floor / length
    for k in range(len(tracks)):
        sharers = 0.0  # the number of tracks that have measured this same error
        for j in range(len(tracks)):
            sharers += tracks[k].coupling[j] ** 2
        power -= power_of(tracks[k].error) / sharers
        quiet_noise += ROUNDING_SHARE * power_of(tracks[k].amplitude + tracks[k].error)
    is_quiet = power < QUIET_RATIO * floor
    noise = quiet_noise + BURST_DENSITY * max(power - BURST_RATIO * floor, 0.0) / length
    expect_errors(tracks, covariance, noise)
    for k in range(len(tracks)):
        track, row = tracks[k], ROWS * k + ERROR
        judge_error(tracks, k, covariance[row, row].real, is_quiet)
        # A weak carrier's wander is lost in the noise, so a wide loop could only follow signals.
        useful = WEAK_BANDWIDTH * ((power_of(track.amplitude) / quiet_noise) ** 0.5) ** 0.5
        track.bandwidth = max(min(track.bandwidth, useful, MAX_BANDWIDTH), MIN_BANDWIDTH)
    for k in range(len(tracks)):
        if tracks[k].is_measured:
            update(tracks, covariance, k)
    for k in range(len(tracks)):
        track, row = tracks[k], ROWS * k + AMPLITUDE
        predict(track, covariance, k, quiet_noise, length)
        is_known = power_of(track.amplitude) > TWO_SIGMA * covariance[row, row].real
        for j in range(len(tracks)):
            if power_of(tracks[j].amplitude) > power_of(track.amplitude):
                spacing_rad = 2 * length * abs(math.sin((tracks[j].step_rad - track.step_rad) / 2))
                is_known &= track.bandwidth < MAX_BANDWIDTH_PER_SPACING * spacing_rad
        track.doubts = 0 if is_known else track.doubts + is_quiet


@kernel
def next_stage(track: Record, variance: float, min_power: float, longest_tone: float) -> int:
    """Return a track's new stage, given the `variance` of its amplitude.

    `longest_tone` is the protocol's longest tone, in segments. A track is confirmed above
    `min_power` and deleted only well below, so that its stage does not flicker.
    """
    power = power_of(track.amplitude)
    is_weak = not power + TWO_SIGMA * variance > min_power / 2
    if is_weak or track.absences >= MAX_ABSENCES or track.doubts > MAX_DOUBTS:
        return DELETED
    if track.stage == CONFIRMED:
        is_lost = track.outliers > longest_tone or power < min_power / 4
        return DELETED if is_lost else CONFIRMED
    trial_segments = track.age - SETTLING_SEGMENTS
    is_unsteady = track.outliers > SPARE_OUTLIERS + MAX_OUTLIER_SHARE * trial_segments
    is_overdue = trial_segments > MAX_TRIAL_FACTOR * max(longest_tone, MIN_CONFIRMATIONS)
    if is_unsteady or is_overdue or track.jumps > MAX_JUMPS:
        return DELETED
    is_proven = trial_segments > longest_tone and track.confirmations >= MIN_CONFIRMATIONS
    is_clear = power > max(min_power, KNOWN_RATIO * variance)
    is_present = track.is_evident and not track.absences
    return CONFIRMED if is_proven and is_clear and is_present else TENTATIVE


def distance_rad(steps_rad: Array, step_rad: Array | float) -> Array:
    """Return the distances between frequencies, around the unit circle."""
    distance: Array = abs((steps_rad - step_rad + np.pi) % (2 * np.pi) - np.pi)
    return distance


class Tracks:
    """Holds the tracks' `records`, and the `covariance` matrix of their states."""

    def __init__(self) -> None:
        self.records, self.covariance = np.zeros(0, TRACK), np.zeros((0, 0), complex)

    def add(self, variance: float, slope_variance: float, **fields: complex) -> None:
        """Add a track with the given `fields`, unless there are already `MAX_CARRIERS`."""
        if len(self.records) < MAX_CARRIERS:
            track = np.zeros(1, TRACK)
            for name, value in fields.items():
                track[name] = value
            self.records = np.concatenate([self.records, track], dtype=TRACK)
            covariance = np.zeros((ROWS * len(self.records),) * 2, complex)
            covariance[:-ROWS, :-ROWS] = self.covariance
            covariance[-ROWS:, -ROWS:] = np.diag([variance, slope_variance, 0])
            self.covariance = covariance

    def keep(self, kept: Array) -> None:
        """Keep only the tracks that the mask `kept` selects."""
        rows = kept.repeat(ROWS)
        self.records = self.records[kept]
        self.covariance = np.ascontiguousarray(self.covariance[rows][:, rows])

    def merge_duplicates(self, length: int) -> None:
        """Give each track that was deleted for its doubts to the nearest one, if that is close."""
        tracks = self.records
        for duplicate in tracks[tracks["doubts"] > MAX_DOUBTS]:
            spacings_rad = length * distance_rad(tracks["step_rad"], duplicate["step_rad"])
            spacings_rad[tracks["stage"] == DELETED] = np.inf
            if spacings_rad.min() < duplicate["bandwidth"]:
                for name in ("amplitude", "slope"):
                    tracks[name][spacings_rad.argmin()] += duplicate[name]

    def forget_phases(self) -> None:
        rows = ROWS * np.arange(len(self.records)) + AMPLITUDE
        self.covariance[rows, rows] += TWO_SIGMA * abs(self.records["amplitude"]) ** 2
