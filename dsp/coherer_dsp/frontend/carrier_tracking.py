"""Track a carrier with a Kalman filter, from one measurement in each segment of samples.

The state is the carrier's complex amplitude in the middle of a segment, and its slope from one
segment to the next. The part of the slope that turns the amplitude is moved into the frequency.
The measurement's noise grows with a burst's power, so the filter coasts through bursts.

    on trial ── steady for longer than the protocol's own tones ──► removed
        └─────────► gone ◄── absent, too weak, or astray for that long ─┘
"""

import numpy as np

from coherer_core.kernels import Array, Record, kernel
from coherer_dsp.frontend.oscillator import phasor

GONE, ON_TRIAL, REMOVED = range(3)
TRACK = np.dtype(
    [
        ("stage", "i8"),
        ("step_rad", "f8"),  # from one sample to the next
        ("amplitude", "c16"),
        ("slope", "c16"),
        ("amplitude_variance", "f8"),
        ("covariance", "f8"),
        ("slope_variance", "f8"),
        ("bandwidth", "f8"),  # of the loop while there is only noise, in radians a segment
        ("max_bandwidth", "f8"),  # which keeps the loop off the nearest other carrier
        ("error", "c16"),  # this segment's innovation: the measurement less the prediction
        ("last_error", "c16"),  # the one before, in standard deviations
        # These count segments.
        ("age", "i8"),
        ("settled_at", "i8"),
        ("confirmations", "i8"),
        ("outliers", "i8"),  # in all while on trial, and then since the last confirmation
        ("absences", "i8"),  # in a row
    ],
    align=True,
)

BURST_DENSITY = 8.0  # a burst is narrower than the noise, so its power counts this many times
QUIET_RATIO = 1.5  # over the noise floor: a segment with less power holds no burst that matters
OUTLIER_RATIO = 12.0  # of an error's power to its variance. Noise passes it once in 160,000
PHASE_NOISE_SHARE = 0.02  # of a carrier's power: an error that it may make itself
MIN_BANDWIDTH, MAX_BANDWIDTH = 0.01, 0.7  # a wider loop follows faster, and adds more noise
WEAK_BANDWIDTH = 0.07  # the most for a carrier that is as strong as the noise of a measurement
ADAPTATION = 0.06  # of the bandwidth in one segment
AGREEMENT = 0.2  # of errors in a row, to aim at: a loop that lags a little takes less of a signal
MIN_CONFIRMATIONS = 16  # quiet segments that agree with the prediction
SETTLING_RAD = 6.0  # over the bandwidth: the segments in which a new loop locks, and is not judged
SPARE_OUTLIERS, MAX_OUTLIER_SHARE = 2, 0.1  # on trial
MAX_ABSENCES = 3
MAX_TRIAL = 8  # times the shortest: a busy channel may leave few quiet segments
KNOWN_RATIO = 10.0  # of an amplitude's power to its variance, for its phase to mean something


@kernel
def power_of(value: complex) -> float:
    return value.real * value.real + value.imag * value.imag


@kernel
def update(track: Record, noise: float) -> None:
    """Correct the state by `track.error`, a measurement whose variance is `noise`."""
    share = 1 / (track.amplitude_variance + noise)
    gain, slope_gain = track.amplitude_variance * share, track.covariance * share
    track.amplitude += gain * track.error
    track.slope += slope_gain * track.error
    track.slope_variance -= slope_gain * track.covariance
    track.amplitude_variance, track.covariance = gain * noise, slope_gain * noise


@kernel
def predict(track: Record, quiet_noise: float, length: int) -> None:
    """Move the state on by a segment of `length` samples."""
    power = power_of(track.amplitude)
    if power > KNOWN_RATIO * track.amplitude_variance:
        turn_rad = (track.slope * track.amplitude.conjugate()).imag / power
        track.step_rad += turn_rad / length
        track.slope -= 1j * turn_rad * track.amplitude
    turn = phasor(track.step_rad * length)
    track.amplitude, track.slope = (track.amplitude + track.slope) * turn, track.slope * turn
    track.last_error *= turn
    wander = track.bandwidth**2 * quiet_noise
    track.amplitude_variance += 2 * track.covariance + track.slope_variance + wander
    track.covariance += track.slope_variance
    track.slope_variance += track.bandwidth**2 * wander / 4


@kernel
def adapt(track: Record, variance: float) -> None:
    """Widen the loop while errors in a row agree, and narrow it while they alternate."""
    error = track.error * max(variance, power_of(track.error) / OUTLIER_RATIO) ** -0.5
    agreement = (error * track.last_error.conjugate()).real
    track.bandwidth *= 1 + ADAPTATION * (agreement - AGREEMENT)
    track.last_error = error


@kernel
def follow(track: Record, power: float, floor: float, length: int) -> None:
    """Take in a segment's error. `power` is what no carrier explains, and `floor` its least."""
    quiet_noise, is_quiet = floor / length, power < QUIET_RATIO * floor
    noise = quiet_noise + BURST_DENSITY * max(power - 1.1 * floor, 0.0) / length
    variance, error_power = track.amplitude_variance + noise, power_of(track.error)
    carrier_power = power_of(track.amplitude)
    limit = OUTLIER_RATIO * variance + PHASE_NOISE_SHARE * carrier_power
    track.age += 1
    if track.stage == ON_TRIAL and track.age < SETTLING_RAD / track.max_bandwidth:
        track.settled_at = track.age
        if track.max_bandwidth < MAX_BANDWIDTH:  # a fast lock would chase the beat of a neighbour
            track.amplitude_variance = track.max_bandwidth * quiet_noise
            track.covariance = track.slope_variance = 0
    elif error_power < limit:
        track.absences = 0
        track.confirmations += is_quiet
        if is_quiet and track.stage == REMOVED:
            track.outliers = 0
    else:  # a signal on the carrier's frequency, or a change in the carrier
        track.outliers += 1
        is_absent = 4 * power_of(track.amplitude + track.error) < carrier_power
        track.absences = track.absences + 1 if is_absent else 0
        track.error *= (limit / error_power) ** 0.5  # Huber's limit, for a loop that is locking
        if track.stage == REMOVED:
            predict(track, quiet_noise, length)
            return
    if track.age == track.settled_at:
        track.bandwidth = track.max_bandwidth
    elif is_quiet:
        adapt(track, variance)
    # A weak carrier's wander is lost in the noise, so a wide loop could only follow signals.
    useful = WEAK_BANDWIDTH * ((carrier_power / quiet_noise) ** 0.5) ** 0.5
    track.bandwidth = max(min(track.bandwidth, useful, track.max_bandwidth), MIN_BANDWIDTH)
    update(track, noise)
    predict(track, quiet_noise, length)


@kernel
def next_stage(track: Record, min_power: float, longest_tone: float) -> int:
    """`longest_tone` is that of the protocol's own signals, in segments."""
    power = power_of(track.amplitude)
    if track.absences >= MAX_ABSENCES or not power + 4 * track.amplitude_variance > min_power / 2:
        return GONE
    if track.stage == REMOVED:
        is_lost = track.outliers > longest_tone or power < min_power / 4
        return GONE if is_lost else REMOVED
    tried = track.age - track.settled_at
    is_unsteady = track.outliers > SPARE_OUTLIERS + MAX_OUTLIER_SHARE * tried
    if is_unsteady or tried > MAX_TRIAL * max(longest_tone, MIN_CONFIRMATIONS):
        return GONE
    is_proven = tried > longest_tone and track.confirmations >= MIN_CONFIRMATIONS
    is_clear = power > max(min_power, KNOWN_RATIO * track.amplitude_variance)
    return REMOVED if is_proven and is_clear and not track.absences else ON_TRIAL


def apart_rad(steps_rad: Array, step_rad: Array | float) -> Array:
    distance: Array = abs((steps_rad - step_rad + np.pi) % (2 * np.pi) - np.pi)
    return distance


def new_track(power: float, step_rad: float, doubt_rad: float) -> Array:
    """`doubt_rad` is how far the phase may stray in a segment, since the frequency is rough."""
    track = np.zeros(1, TRACK)
    track["stage"], track["step_rad"] = ON_TRIAL, step_rad
    track["amplitude_variance"], track["slope_variance"] = 4 * power, power * doubt_rad**2
    return track


def limit_bandwidths(tracks: Array, length: int) -> None:
    distances_rad = length * apart_rad(tracks["step_rad"][:, None], tracks["step_rad"])
    np.fill_diagonal(distances_rad, np.inf)
    tracks["max_bandwidth"] = (distances_rad / 4).min(axis=1, initial=MAX_BANDWIDTH)
