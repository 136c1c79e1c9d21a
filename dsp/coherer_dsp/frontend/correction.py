"""Remove steady carriers and IQ imbalance from a stream of samples.

    samples ─► subtract carriers ─► balance I and Q ─► requantise ─┬─►
                     ▲                    ▲                        │ occasional snapshots
                  tracking ◄── search ◄───┴─────── spectrum ◄──────┘

Close carriers beat, and strain or break the one track that the search starts for them. A survey of
the uncorrected samples then resolves them, and gives each its own track.

While the stream has no fault, only the snapshots are read. Segments and snapshots are placed by
counting samples, and an estimate affects only later samples. So the result is the same however the
stream is cut into blocks.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from coherer_core.frames.samples import complex_samples, unpack_samples
from coherer_core.frames.signal import SampleFormat
from coherer_core.kernels import Array, Record, kernel, record
from coherer_dsp.frontend.carrier_search import CarrierSearch, Tone
from coherer_dsp.frontend.carrier_survey import SPAN_RAD, CarrierSurvey, Lines
from coherer_dsp.frontend.carrier_tracking import (
    AMPLITUDE,
    CONFIRMED,
    DELETED,
    MAX_CARRIERS,
    RESOLVED_BANDWIDTH,
    ROWS,
    SETTLING_SEGMENTS,
    TENTATIVE,
    TWO_SIGMA,
    Tracks,
    advance_tracks,
    distance_rad,
    next_stage,
)
from coherer_dsp.frontend.iq_imbalance import ImbalanceEstimator, balance
from coherer_dsp.frontend.oscillator import correlate, oscillate, subtract
from coherer_dsp.frontend.requantisation import QUANTISATION_STEP, pack_samples

# Tracking takes one measurement in each segment. Shorter segments fit between more bursts, and cost
# more CPU.
SEGMENT_S, MIN_SEGMENT_SAMPLES = 200e-6, 64
MIN_SNAPSHOT_SAMPLES = 1024  # enough to show a carrier that is 16 dB under the noise
# A loop may be following a beat if it stays wider than STRAINED_BANDWIDTH, and its errors exceed
# STRAINED_SHARE of the noise's power plus STRAINED_SNR in one segment's bandwidth.
STRAINED_BANDWIDTH, STRAINED_SHARE, STRAINED_SNR = 0.1, 0.03, 6.0
# The errors of a surveyed line: a share of its power, and radians over the whole survey.
LINE_ERROR_SHARE, LINE_ERROR_RAD = 0.01, 0.3
# The pause between searches in a steady stream. A shorter pause finds a new carrier sooner, and
# costs CPU all the time.
PAUSE_S, MIN_PAUSE_SNAPSHOTS = 0.125, 16
PAUSE_GROWTH = 1.3  # after the start or a change, the pause grows by this factor with each search
SEPARATION_BINS = 1.5  # a tone that is nearer than this to a track is that track's carrier
FREQUENCY_ERROR_BINS = 0.25  # the uncertainty of a tone's interpolated frequency
DC_BINS = 0.1  # a carrier that is nearer than this to 0 Hz is a DC offset
# A carrier is worth removing if it has MIN_NOISE_SHARE of the noise's power, or MIN_SEGMENT_SNR in
# one segment's bandwidth. Its amplitude must also exceed MIN_STEPS quantisation steps, or
# requantising would leave as much in its place.
MIN_NOISE_SHARE, MIN_SEGMENT_SNR, MIN_STEPS = 1 / 64, 8.0, 0.75
# The noise floor follows the power with this gain in each segment, which is slow enough to stay
# under a long burst. Power counts for at most FLOOR_RATIO times the floor. When the power is that
# far under the floor, the floor drops at once, by at most MAX_FLOOR_DROP.
FLOOR_GAIN, FLOOR_RATIO, MAX_FLOOR_DROP = 0.02, 1.5, 4
DITHER_SEGMENTS = 16  # the dither repeats after this many segments; more use more of the cache


@functools.cache
def _dither(segment: int) -> Array:
    """Return DITHER_SEGMENTS rows of dither, and a last row that rounds to the nearest value."""
    levels = np.tile(
        (np.arange(segment, dtype=np.float32) + 0.5) / segment, (DITHER_SEGMENTS, 2, 1)
    )
    rows = np.random.default_rng(0).permuted(levels, axis=2).reshape(DITHER_SEGMENTS, -1)
    return np.vstack([rows, np.full(2 * segment, 0.5, np.float32)])


@kernel
def subtract_carriers(
    tracks: Array, stage: int, cosines: Array, sines: Array, i: Array, q: Array
) -> None:
    """Subtract the carrier of each track in `stage`, and keep its oscillator for tracking."""
    for k in range(len(tracks)):
        track, cosine, sine = tracks[k], cosines[k], sines[k]
        if track.stage == stage:
            oscillate(-track.step_rad * (len(cosine) - 1) / 2, track.step_rad, cosine, sine)
            subtract(track.amplitude, cosine, sine, i, q)


@kernel
def track_carriers(
    tracks: Array, covariance: Array, state: Record, cosines: Array, sines: Array, i: Array,
    q: Array,
) -> bool:  # fmt: skip
    """Update all tracks from a segment without their carriers. Return whether a stage changed."""
    power = correlate(i, q, i, q).real + 1e-30
    for k in range(len(tracks)):
        tracks[k].error = correlate(cosines[k], sines[k], i, q)
    if state.floor == 0 or FLOOR_RATIO * power < state.floor:
        state.floor = max(power, state.floor / MAX_FLOOR_DROP)
    state.floor += FLOOR_GAIN * (min(power, FLOOR_RATIO * state.floor) - state.floor)
    share = min(MIN_NOISE_SHARE, MIN_SEGMENT_SNR / len(i))
    state.worthwhile_power = max(state.floor * share, state.min_power)
    advance_tracks(tracks, covariance, power, state.floor, len(i))
    changed = False
    for k in range(len(tracks)):
        track, variance = tracks[k], covariance[ROWS * k + AMPLITUDE, ROWS * k + AMPLITUDE].real
        stage = next_stage(track, variance, state.worthwhile_power, state.longest_tone)
        changed |= stage != track.stage
        track.stage = stage
        if stage == DELETED:  # a track that shared this one's carrier may now take it over
            break
    return changed


@kernel
def correct_segments(
    raw: Array, sample_format: int, first: int, end: int, leakage: complex, tracks: Array,
    covariance: Array, state: Record, iq: Array, balanced_iq: Array, cosines: Array, sines: Array,
    dither: Array,
) -> tuple[int, bool]:  # fmt: skip
    """Correct samples in place, up to `end` or up to a change in a track's stage.

    Return the next sample to correct, and whether a stage changed. `iq` and `balanced_iq` are
    scratch for one segment. `cosines` and `sines` are scratch for each track's oscillator.
    """
    segment, changed = iq.shape[1], False
    while first < end and not changed:
        count = min(segment, end - first)
        i, q = iq[0, :count], iq[1, :count]
        unpack_samples(raw, sample_format, first, i, q)
        subtract_carriers(tracks, CONFIRMED, cosines, sines, i, q)
        if state.corrects:
            out_i, out_q = i, q
            if leakage != 0:
                out_i, out_q = balanced_iq[0, :count], balanced_iq[1, :count]
                balance(leakage, i, q, out_i, out_q)
            row = (state.position // segment) % DITHER_SEGMENTS if state.dithers else -1
            pack_samples(out_i, out_q, dither[row], sample_format, first, raw)
        if len(tracks) and count == segment:
            subtract_carriers(tracks, TENTATIVE, cosines, sines, i, q)
            changed = track_carriers(tracks, covariance, state, cosines, sines, i, q)
        first += count
        state.position += count
    return first, changed


class Corrector:
    """Finds and removes the carriers and the IQ imbalance in one stream.

    `longest_tone_s` is how long a wanted signal may look like a carrier. With infinity, no carrier
    is removed. `on_carrier` is called with each carrier's frequency when its removal starts, and
    with 0 for a DC offset. `on_imbalance` is called with the leakage when its correction starts.
    Without `on_imbalance`, IQ imbalance is not corrected.
    """

    def __init__(
        self,
        sample_format: SampleFormat,
        rate_hz: float,
        longest_tone_s: float,
        on_carrier: Callable[[float], None],
        on_imbalance: Callable[[complex], None] | None = None,
    ) -> None:
        self.segment_samples = segment = max(
            2 ** round(math.log2(SEGMENT_S * rate_hz)), MIN_SEGMENT_SAMPLES
        )
        self._format, self._rate_hz = sample_format, rate_hz
        self._on_carrier, self._on_imbalance = on_carrier, on_imbalance
        length = max(2 * segment, MIN_SNAPSHOT_SAMPLES)
        self._longest_pause = max(PAUSE_S * rate_hz, MIN_PAUSE_SNAPSHOTS * length)
        self._state = state = record(
            position="i8", floor="f8", min_power="f8", worthwhile_power="f8", longest_tone="f8",
            corrects="?", dithers="?",
        )  # fmt: skip
        state.min_power = (MIN_STEPS * QUANTISATION_STEP[sample_format]) ** 2
        state.longest_tone = longest_tone_s * rate_hz / segment
        self._removes_carriers = longest_tone_s < math.inf
        self._search = CarrierSearch(length, sample_format, state.min_power)
        self._survey = CarrierSurvey(segment, sample_format, rate_hz)
        self._imbalance = ImbalanceEstimator()
        self._tracks = Tracks()
        self._iq, self._balanced_iq = np.zeros((2, 2, segment), np.float32)
        self._cosines, self._sines = np.zeros((2, MAX_CARRIERS, segment), np.float32)
        self._position = 0  # the number of samples so far
        self._corrects = self._is_active = False
        # Call each kernel once, so that none has to compile when the first fault appears.
        self._correct_segments(self._search.snapshot, 0, 0)
        spectrum = self._search.spectrum()
        self._search.add(spectrum)
        ImbalanceEstimator().add(spectrum)
        complex_samples(self._search.snapshot, sample_format)
        self._search_now()

    def resume(self) -> None:
        """Continue after a discontinuity, across which a carrier's phase is unknown."""
        self._tracks.forget_phases()
        self._survey.cancel()
        self._search_now()

    def correct(self, raw: Array, first: int, end: int, in_place: bool = False) -> Array:
        """Correct the stream's next samples, which lie from `first` to `end` in the bytes `raw`.

        The samples must be whole segments, except before a discontinuity. Return `raw` itself if it
        needs no correction or `in_place` is true, and otherwise a corrected copy.
        """
        size = self._format.sample_bytes
        while first < end:
            taken = self._position - self._snapshot_at  # negative until the snapshot starts
            stop, changed = min(end, first + self._search.length - taken), False
            if self._survey.centres_rad:
                stop = min(stop, first + self._survey.end - self._position)
                self._survey.collect(raw[first * size : stop * size], self._position)
            if self._is_active:
                if self._corrects and not in_place:
                    raw, in_place = raw.copy(), True
                stop, changed = self._correct_segments(raw, first, stop)
            self._position += stop - first
            if (filled := taken + stop - first) > 0:
                begin = max(taken, 0)
                part = raw[(stop - filled + begin) * size : stop * size]
                self._search.snapshot[begin * size : filled * size] = part
            if changed:
                self._review_tracks()
            if self._survey.centres_rad and self._position == self._survey.end:
                self._survey.examine(self._state.worthwhile_power, self._start_lines)
            if self._position == self._snapshot_at + self._search.length:
                self._examine_snapshot()
            first = stop
        return raw

    def _correct_segments(self, raw: Array, first: int, end: int) -> tuple[int, bool]:
        return correct_segments(
            raw, int(self._format), first, end, self._imbalance.leakage, self._tracks.records,
            self._tracks.covariance, self._state, self._iq, self._balanced_iq, self._cosines,
            self._sines, _dither(self.segment_samples),
        )  # fmt: skip

    def _search_now(self) -> None:
        """Take a snapshot at once, and restart the pauses between searches from their shortest."""
        self._snapshot_at, self._pause = self._position, float(self._search.length)
        self._search.restart()

    def _examine_snapshot(self) -> None:
        """Estimate the imbalance and look for tones in a full snapshot, and schedule the next."""
        spectrum, leakage = self._search.spectrum(), self._imbalance.leakage
        if self._on_imbalance:
            self._imbalance.add(spectrum)
            if self._imbalance.leakage and not leakage:
                self._on_imbalance(self._imbalance.leakage)
        tones = self._search.add(spectrum) if self._removes_carriers else []
        self._snapshot_at = self._position
        if tones is not None:
            for tone in tones:
                self._start_track(tone)
            self._snapshot_at += int(self._pause) // self.segment_samples * self.segment_samples
            self._pause = min(self._pause * PAUSE_GROWTH, self._longest_pause)
            self._suspect_strained_tracks()
        if tones or bool(leakage) != bool(self._imbalance.leakage):
            self._configure()

    def _start_track(self, tone: Tone) -> None:
        bin_rad, tracks = self._search.bin_rad, self._tracks.records
        known = tracks[distance_rad(tracks["step_rad"], tone.step_rad) < SEPARATION_BINS * bin_rad]
        if len(known) == 0:
            error_rad = bin_rad * FREQUENCY_ERROR_BINS * self.segment_samples
            self._tracks.add(
                TWO_SIGMA * tone.power, tone.power * error_rad**2, stage=TENTATIVE,
                step_rad=tone.step_rad,
            )  # fmt: skip
        elif known["is_reported"].all():  # the removal has left a tone behind
            self._survey.suspect(tone.step_rad, self._position)

    def _review_tracks(self) -> None:
        """Report the carriers that have been confirmed, and drop the tracks that were deleted."""
        tracks = self._tracks.records
        confirmed, deleted = tracks["stage"] == CONFIRMED, tracks["stage"] == DELETED
        changed, tracks["is_reported"] = confirmed != tracks["is_reported"], confirmed
        for step_rad in tracks["step_rad"][changed & confirmed]:
            self._on_carrier(self._frequency_hz(step_rad))
        for step_rad in tracks["step_rad"][deleted]:
            self._survey.suspect(step_rad, self._position)
        self._tracks.merge_duplicates(self.segment_samples)
        self._tracks.keep(~deleted)
        if changed.any():  # a strong carrier may have hidden others, and a lost carrier may be back
            self._search_now()
        if deleted.all():
            self._state.floor = 0
        self._configure()

    def _suspect_strained_tracks(self) -> None:
        for track in self._tracks.records:
            limit = self._state.floor * (STRAINED_SHARE + STRAINED_SNR / self.segment_samples)
            is_wide = track["is_reported"] and track["bandwidth"] > STRAINED_BANDWIDTH
            if is_wide and track["misfit"] > limit:
                self._survey.suspect(track["step_rad"], self._position)

    def _start_lines(self, centre_rad: float, lines: Lines) -> bool:
        """Replace a band's tracks with its lines, if those are more.

        The new tracks start locked, and continue a removal that is under way. Return whether the
        band already had a track for each line, which ends its survey.
        """
        tracks, count = self._tracks.records, len(lines.steps_rad)
        inside = distance_rad(tracks["step_rad"], centre_rad) < SPAN_RAD / self.segment_samples
        replaced = tracks[inside & tracks["is_reported"]]
        if count <= max(inside.sum(), 1) or (lines.wanders and len(replaced)):
            return bool(count <= inside.sum())
        confirmed = np.full(count, len(replaced) > 0 and lines.segments > self._state.longest_tone)
        for step_rad in replaced["step_rad"]:
            confirmed[distance_rad(lines.steps_rad, step_rad).argmin()] = True
        self._tracks.keep(~inside)
        for n in np.argsort(-abs(lines.amplitudes)):
            power = abs(lines.amplitudes[n]) ** 2
            self._tracks.add(
                LINE_ERROR_SHARE * power, power * (LINE_ERROR_RAD / lines.segments) ** 2,
                stage=CONFIRMED if confirmed[n] else TENTATIVE, is_reported=confirmed[n],
                step_rad=lines.steps_rad[n], drift_rad=lines.drift_rad,
                amplitude=lines.amplitudes[n], age=SETTLING_SEGMENTS, is_resolved=True,
                bandwidth=replaced["bandwidth"].max(initial=RESOLVED_BANDWIDTH),
            )  # fmt: skip
        self._configure()
        return False

    def _frequency_hz(self, step_rad: float) -> float:
        cycles = math.remainder(step_rad / (2 * math.pi), 1)
        return cycles * self._rate_hz if abs(cycles) * self._search.length > DC_BINS else 0.0

    def _configure(self) -> None:
        """Decide whether to track, correct and dither, after the tracks or the leakage changed."""
        tracks = self._tracks.records
        confirmed = tracks[tracks["is_reported"]]
        self._state.corrects = self._corrects = bool(len(confirmed) or self._imbalance.leakage)
        self._is_active = self._corrects or len(tracks) > 0
        # Removing a carrier of one step or more randomises the rounding errors by itself, with half
        # as much noise as dither adds.
        self._state.dithers = not any(
            abs(track["amplitude"]) > QUANTISATION_STEP[self._format]
            and self._frequency_hz(track["step_rad"])
            for track in confirmed
        )
