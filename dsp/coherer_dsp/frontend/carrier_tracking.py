"""Track a carrier with a Kalman filter, from one measurement in each segment of samples.

The state is the carrier's complex amplitude in the middle of a segment, and the amplitude's slope
from one segment to the next. The part of the slope that rotates the amplitude is moved into the
frequency. The measurement noise grows with a burst's power, so the filter coasts through bursts.

A track has a stage. Its carrier is subtracted from the output only once the track is confirmed.

    tentative ── steady for longer than the protocol's own tones ──► confirmed
        └─────────► deleted ◄── absent, too weak, or unlocked for that long ─┘
"""

import numpy as np

from coherer_core.kernels import Array, Record, kernel
from coherer_dsp.frontend.oscillator import phasor

DELETED, TENTATIVE, CONFIRMED = range(3)
TRACK = np.dtype(
    [
        ("stage", "i8"),
        ("step_rad", "f8"),  # the frequency, as the phase change from one sample to the next
        ("amplitude", "c16"),
        ("slope", "c16"),
        ("amplitude_variance", "f8"),
        ("covariance", "f8"),
        ("slope_variance", "f8"),
        ("bandwidth", "f8"),  # the loop's bandwidth while there is only noise, in radians a segment
        ("max_bandwidth", "f8"),  # keeps the loop from following the nearest other carrier
        ("error", "c16"),  # this segment's innovation: the measurement minus the prediction
        ("last_error", "c16"),  # the previous innovation, in standard deviations
        # The remaining fields count segments.
        ("age", "i8"),
        ("settled_at", "i8"),  # the age at which the loop was taken to be locked
        ("confirmations", "i8"),
        ("outliers", "i8"),  # the total while tentative, and then those since the last confirmation
        ("absences", "i8"),  # consecutive segments without the carrier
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
BANDWIDTH_PER_SPACING = 0.25  # the widest loop, as a share of the distance to the nearest carrier
ADAPTATION_RATE = 0.06  # a higher rate adapts the bandwidth sooner, and makes it jitter more
# The bandwidth adapts until consecutive errors have this correlation. A loop that lags a little
# removes less of a wanted signal.
TARGET_CORRELATION = 0.2
MIN_CONFIRMATIONS = 16  # quiet segments that must agree with the prediction, to confirm a track
SETTLING_RAD = 6.0  # a new loop has SETTLING_RAD / bandwidth segments to lock before it is judged
# A tentative track is deleted after this many outliers, plus this share of its segments.
SPARE_OUTLIERS, MAX_OUTLIER_SHARE = 2, 0.1
MAX_ABSENCES = 3  # more ride out a longer fade, and subtract a vanished carrier for longer
# A track may stay tentative for this many times the shortest trial, since a busy channel may have
# few quiet segments.
MAX_TRIAL_FACTOR = 8
KNOWN_RATIO = 10.0  # an amplitude's phase is trusted once its power is this many times its variance
TWO_SIGMA = 4  # a variance times this is the square of two standard deviations


@kernel
def power_of(value: complex) -> float:
    return value.real * value.real + value.imag * value.imag


@kernel
def update(track: Record, noise: float) -> None:
    """Run the Kalman update with the innovation `track.error`, whose noise variance is `noise`."""
    share = 1 / (track.amplitude_variance + noise)
    gain, slope_gain = track.amplitude_variance * share, track.covariance * share
    track.amplitude += gain * track.error
    track.slope += slope_gain * track.error
    track.slope_variance -= slope_gain * track.covariance
    track.amplitude_variance, track.covariance = gain * noise, slope_gain * noise


@kernel
def predict(track: Record, quiet_noise: float, length: int) -> None:
    """Run the Kalman prediction, which advances the state by a segment of `length` samples."""
    power = power_of(track.amplitude)
    if power > KNOWN_RATIO * track.amplitude_variance:
        turn_rad = (track.slope * track.amplitude.conjugate()).imag / power
        track.step_rad += turn_rad / length
        track.slope -= 1j * turn_rad * track.amplitude
    turn = phasor(track.step_rad * length)
    track.amplitude, track.slope = (track.amplitude + track.slope) * turn, track.slope * turn
    track.last_error *= turn
    process_noise = track.bandwidth**2 * quiet_noise
    track.amplitude_variance += 2 * track.covariance + track.slope_variance + process_noise
    track.covariance += track.slope_variance
    track.slope_variance += track.bandwidth**2 * process_noise / 4


@kernel
def adapt_bandwidth(track: Record, variance: float) -> None:
    """Widen the loop while consecutive errors correlate, and narrow it while they alternate."""
    error = track.error * max(variance, power_of(track.error) / OUTLIER_RATIO) ** -0.5
    correlation = (error * track.last_error.conjugate()).real
    track.bandwidth *= 1 + ADAPTATION_RATE * (correlation - TARGET_CORRELATION)
    track.last_error = error


@kernel
def advance_track(track: Record, power: float, floor: float, length: int) -> None:
    """Advance a track by one segment, whose innovation is in `track.error`.

    `power` is the segment's power without the carriers, and `floor` is the noise floor.
    """
    quiet_noise, is_quiet = floor / length, power < QUIET_RATIO * floor
    noise = quiet_noise + BURST_DENSITY * max(power - BURST_RATIO * floor, 0.0) / length
    variance, error_power = track.amplitude_variance + noise, power_of(track.error)
    carrier_power = power_of(track.amplitude)
    limit = OUTLIER_RATIO * variance + PHASE_NOISE_SHARE * carrier_power
    track.age += 1
    if track.stage == TENTATIVE and track.age < SETTLING_RAD / track.max_bandwidth:
        track.settled_at = track.age
        if track.max_bandwidth < MAX_BANDWIDTH:  # a fast lock would chase the beat of a neighbour
            track.amplitude_variance = track.max_bandwidth * quiet_noise
            track.covariance = track.slope_variance = 0
    elif error_power < limit:
        track.absences = 0
        track.confirmations += is_quiet
        if is_quiet and track.stage == CONFIRMED:
            track.outliers = 0
    else:  # a signal on the carrier's frequency, or a change in the carrier
        track.outliers += 1
        # Under half its amplitude.
        is_absent = 4 * power_of(track.amplitude + track.error) < carrier_power
        track.absences = track.absences + 1 if is_absent else 0
        track.error *= (limit / error_power) ** 0.5  # Huber's clipping, for a loop that is locking
        if track.stage == CONFIRMED:
            predict(track, quiet_noise, length)
            return
    if track.age == track.settled_at:
        track.bandwidth = track.max_bandwidth
    elif is_quiet:
        adapt_bandwidth(track, variance)
    # A weak carrier's wander is lost in the noise, so a wide loop could only follow signals.
    useful_bandwidth = WEAK_BANDWIDTH * ((carrier_power / quiet_noise) ** 0.5) ** 0.5
    track.bandwidth = max(
        min(track.bandwidth, useful_bandwidth, track.max_bandwidth), MIN_BANDWIDTH
    )
    update(track, noise)
    predict(track, quiet_noise, length)


@kernel
def next_stage(track: Record, min_power: float, longest_tone: float) -> int:
    """Return a track's new stage. `longest_tone` is the protocol's longest tone, in segments.

    A track is confirmed above `min_power` and deleted only well below, so that its stage does not
    flicker.
    """
    power = power_of(track.amplitude)
    if (
        track.absences >= MAX_ABSENCES
        or not power + TWO_SIGMA * track.amplitude_variance > min_power / 2
    ):
        return DELETED
    if track.stage == CONFIRMED:
        is_lost = track.outliers > longest_tone or power < min_power / 4
        return DELETED if is_lost else CONFIRMED
    trial_segments = track.age - track.settled_at
    is_unsteady = track.outliers > SPARE_OUTLIERS + MAX_OUTLIER_SHARE * trial_segments
    if is_unsteady or trial_segments > MAX_TRIAL_FACTOR * max(longest_tone, MIN_CONFIRMATIONS):
        return DELETED
    is_proven = trial_segments > longest_tone and track.confirmations >= MIN_CONFIRMATIONS
    is_clear = power > max(min_power, KNOWN_RATIO * track.amplitude_variance)
    return CONFIRMED if is_proven and is_clear and not track.absences else TENTATIVE


def distance_rad(steps_rad: Array, step_rad: Array | float) -> Array:
    """Return the distances between frequencies, around the unit circle."""
    distance: Array = abs((steps_rad - step_rad + np.pi) % (2 * np.pi) - np.pi)
    return distance


def new_track(power: float, step_rad: float, uncertainty_rad: float) -> Array:
    """Make a tentative track. `uncertainty_rad` is the frequency's error, in radians a segment."""
    track = np.zeros(1, TRACK)
    track["stage"], track["step_rad"] = TENTATIVE, step_rad
    track["amplitude_variance"] = TWO_SIGMA * power
    track["slope_variance"] = power * uncertainty_rad**2
    return track


def limit_bandwidths(tracks: Array, length: int) -> None:
    """Set each track's `max_bandwidth` from its distance to the nearest other track."""
    distances_rad = length * distance_rad(tracks["step_rad"][:, None], tracks["step_rad"])
    np.fill_diagonal(distances_rad, np.inf)
    tracks["max_bandwidth"] = (distances_rad * BANDWIDTH_PER_SPACING).min(
        axis=1, initial=MAX_BANDWIDTH
    )
