"""Remove steady carriers and IQ imbalance from a stream of samples.

    samples ─► subtract carriers ─► balance I and Q ─► requantise ─┬─►
                     ▲                    ▲                        │ a snapshot, now and then
                  tracking ◄── search ◄───┴─────── spectrum ◄──────┘

While nothing is wrong, only the snapshots are read. Segments and snapshots are placed by counting
samples, and an estimate acts only on the samples after it. So the result is the same however the
stream is cut.
"""

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np

from coherer_core.frames.samples import unpack_samples
from coherer_core.frames.signal import SampleFormat
from coherer_core.kernels import Array, Record, kernel, record
from coherer_dsp.frontend.carrier_search import CarrierSearch, Tone
from coherer_dsp.frontend.carrier_tracking import (
    GONE,
    ON_TRIAL,
    REMOVED,
    TRACK,
    apart_rad,
    follow,
    limit_bandwidths,
    new_track,
    next_stage,
    power_of,
)
from coherer_dsp.frontend.iq_imbalance import ImbalanceEstimator, balance
from coherer_dsp.frontend.oscillator import correlate, oscillate, subtract
from coherer_dsp.frontend.requantisation import STEP, pack_samples

SEGMENT_S, MIN_SEGMENT = 200e-6, 64  # shorter fits between more bursts, and costs more CPU
MIN_SNAPSHOT = 1024  # samples, in which a carrier shows from 16 dB under the noise
# A tone that fails its trial may be two carriers that beat, so longer snapshots are tried in turn.
FINE_SEGMENTS, MAX_SNAPSHOT = (32, 128), 1 << 18
# Between searches, once all is calm. Less finds a new carrier sooner, and costs CPU all the time.
PAUSE_S, MIN_PAUSE_SNAPSHOTS = 0.125, 16
PAUSE_GROWTH = 1.3  # from one search to the next, after the start or a change
MAX_CARRIERS = 12
SEPARATION_BINS = 1.5  # a tone any nearer to a track is that track's carrier
# A carrier is worth removing if it has this much of the noise's power, or of the noise in one
# segment's bandwidth, and is larger than what requantising would leave in its place.
MIN_NOISE_SHARE, MIN_SEGMENT_SNR, MIN_STEPS = 1 / 64, 8.0, 0.75
FLOOR_RISE = 0.02  # in a segment: slow enough to stay under a long burst
DITHER_SEGMENTS = 16


@functools.cache
def _dither(segment: int) -> Array:
    """A row for each segment in turn, and a last one that rounds to the nearest."""
    levels = np.tile(
        (np.arange(segment, dtype=np.float32) + 0.5) / segment, (DITHER_SEGMENTS, 2, 1)
    )
    rows = np.random.default_rng(0).permuted(levels, axis=2).reshape(DITHER_SEGMENTS, -1)
    return np.vstack([rows, np.full(2 * segment, 0.5, np.float32)])


@kernel
def subtract_carriers(tracks: Array, stage: int, oscillators: Array, i: Array, q: Array) -> None:
    for k in range(len(tracks)):
        track, cosine, sine = tracks[k], oscillators[k, 0], oscillators[k, 1]
        if track.stage == stage:
            oscillate(-track.step_rad * (len(cosine) - 1) / 2, track.step_rad, cosine, sine)
            subtract(track.amplitude, cosine, sine, i, q)


@kernel
def track_carriers(tracks: Array, state: Record, oscillators: Array, i: Array, q: Array) -> bool:
    """Learn from a segment that is less all the carriers. Returns whether a stage changed."""
    power = unexplained = correlate(i, q, i, q).real + 1e-30
    for k in range(len(tracks)):
        tracks[k].error = correlate(oscillators[k, 0], oscillators[k, 1], i, q)
        unexplained -= power_of(tracks[k].error)
    if state.floor == 0 or 1.5 * power < state.floor:
        state.floor = max(power, state.floor / 4)
    state.floor += FLOOR_RISE * (min(power, 1.5 * state.floor) - state.floor)
    worth = max(state.floor * min(MIN_NOISE_SHARE, MIN_SEGMENT_SNR / len(i)), state.min_power)
    changed = False
    for k in range(len(tracks)):
        track = tracks[k]
        follow(track, unexplained, state.floor, len(i))
        stage = next_stage(track, worth, state.longest_tone)
        changed |= stage != track.stage
        track.stage = stage
    return changed


@kernel
def correct_segments(
    raw: Array, sample_format: int, first: int, end: int, leakage: complex, tracks: Array,
    state: Record, work: Array, dither: Array,
) -> tuple[int, bool]:  # fmt: skip
    """Correct samples in place, up to `end` or to a change in a track's stage.

    Returns the sample at which to go on, and whether there was such a change.
    """
    segment, oscillators, changed = work.shape[2], work[2:], False
    while first < end and not changed:
        count = min(segment, end - first)
        i, q = work[0, 0, :count], work[0, 1, :count]
        unpack_samples(raw, sample_format, first, i, q)
        subtract_carriers(tracks, REMOVED, oscillators, i, q)
        if state.corrects:
            out_i, out_q = i, q
            if leakage != 0:
                out_i, out_q = work[1, 0, :count], work[1, 1, :count]
                balance(leakage, i, q, out_i, out_q)
            row = (state.position // segment) % DITHER_SEGMENTS if state.dithers else -1
            pack_samples(out_i, out_q, dither[row], sample_format, first, raw)
        if len(tracks) and count == segment:
            subtract_carriers(tracks, ON_TRIAL, oscillators, i, q)
            changed = track_carriers(tracks, state, oscillators, i, q)
        first += count
        state.position += count
    return first, changed


class Corrector:
    """`longest_tone_s` is how long a wanted signal may pass for a carrier. Infinity removes none.

    `on_carrier` is told the frequency of each carrier as its removal starts, which is 0 for a DC
    offset. `on_imbalance` is told the leakage likewise. Without it, imbalance is left as it is.
    """

    def __init__(
        self,
        sample_format: SampleFormat,
        rate_hz: float,
        longest_tone_s: float,
        on_carrier: Callable[[float], None],
        on_imbalance: Callable[[complex], None] | None = None,
    ) -> None:
        self.segment = segment = max(2 ** round(math.log2(SEGMENT_S * rate_hz)), MIN_SEGMENT)
        self._format, self._rate_hz = sample_format, rate_hz
        self._on_carrier, self._on_imbalance = on_carrier, on_imbalance
        length = max(2 * segment, MIN_SNAPSHOT)
        self._longest_pause = max(PAUSE_S * rate_hz, MIN_PAUSE_SNAPSHOTS * length)
        self._state = state = record(
            position="i8", floor="f8", min_power="f8", longest_tone="f8", corrects="?", dithers="?"
        )
        state.min_power = min_power = (MIN_STEPS * STEP[sample_format]) ** 2
        state.longest_tone = longest_tone_s * rate_hz / segment
        self._removes_carriers = longest_tone_s < math.inf
        self._search_of = functools.cache(
            lambda size: CarrierSearch(size, sample_format, min_power)
        )
        self._search = self._search_of(length)
        self._length = length
        self._fine_lengths = itertools.cycle(min(n * segment, MAX_SNAPSHOT) for n in FINE_SEGMENTS)
        self._trial_failed = False
        self._imbalance = ImbalanceEstimator()
        self._tracks = np.zeros(0, TRACK)
        self._work = np.zeros((2 + MAX_CARRIERS, 2, segment), np.float32)
        self._position = 0  # samples so far
        self._corrects = self._is_active = False
        # So that no kernel compiles when the first fault comes.
        self._correct_segments(self._search.snapshot, 0, 0)
        spectrum = self._search.spectrum()
        self._search.add(spectrum)
        ImbalanceEstimator().add(spectrum)
        self._hurry()

    def resume(self) -> None:
        """Go on after a discontinuity, which leaves each carrier's frequency but not its phase."""
        tracks = self._tracks
        tracks["amplitude_variance"] += 4 * abs(tracks["amplitude"]) ** 2
        self._hurry()

    def correct(self, raw: Array, first: int, end: int, in_place: bool = False) -> Array:
        """Take the stream's next samples, which are whole segments except before a discontinuity.

        They are those from `first` to `end` of the bytes `raw`. Returns `raw` itself if it is
        right as it is or may be changed, and otherwise a corrected copy.
        """
        size = self._format.sample_bytes
        while first < end:
            taken = self._position - self._snapshot_at  # negative until the snapshot starts
            stop, changed = min(end, first + self._search.length - taken), False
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
            if self._position == self._snapshot_at + self._search.length:
                self._examine_snapshot()
            first = stop
        return raw

    def _correct_segments(self, raw: Array, first: int, end: int) -> tuple[int, bool]:
        return correct_segments(
            raw, int(self._format), first, end, self._imbalance.leakage, self._tracks, self._state,
            self._work, _dither(self.segment),
        )  # fmt: skip

    def _hurry(self) -> None:
        """Search at once, and often for a while."""
        self._snapshot_at, self._pause = self._position, float(self._length)
        self._search.restart()
        self._removed = self._tracks["stage"] == REMOVED

    def _examine_snapshot(self) -> None:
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
            self._snapshot_at += int(self._pause) // self.segment * self.segment
            self._pause = min(self._pause * PAUSE_GROWTH, self._longest_pause)
            length = next(self._fine_lengths) if self._trial_failed else self._length
            self._search, self._trial_failed = self._search_of(length), False
        if tones or bool(leakage) != bool(self._imbalance.leakage):
            self._choose_work()

    def _start_track(self, tone: Tone) -> None:
        bin_rad, tracks = self._search.bin_rad, self._tracks
        is_known = (apart_rad(tracks["step_rad"], tone.step_rad) < SEPARATION_BINS * bin_rad).any()
        if not is_known and len(tracks) < MAX_CARRIERS:
            track = new_track(tone.power, tone.step_rad, bin_rad / 4 * self.segment)
            self._tracks = np.concatenate([tracks, track], dtype=TRACK)
            self._removed = np.append(self._removed, False)

    def _review_tracks(self) -> None:
        stages = self._tracks["stage"]
        changed = (stages == REMOVED) != self._removed
        for step_rad in self._tracks["step_rad"][changed & (stages == REMOVED)]:
            self._on_carrier(self._frequency_hz(step_rad))
        self._trial_failed |= bool((~self._removed & (stages == GONE)).any())
        self._tracks, self._removed = self._tracks[stages != GONE], self._removed[stages != GONE]
        if changed.any():  # a strong carrier may have hidden others, and a lost one may be back
            self._hurry()
        if len(self._tracks) == 0:
            self._state.floor = 0
        self._choose_work()

    def _frequency_hz(self, step_rad: float) -> float:
        cycles = math.remainder(step_rad / (2 * math.pi), 1)
        return cycles * self._rate_hz if abs(cycles) * self._length > 0.1 else 0.0

    def _choose_work(self) -> None:
        limit_bandwidths(self._tracks, self.segment)
        removed = self._tracks[self._removed]
        self._state.corrects = self._corrects = bool(len(removed) or self._imbalance.leakage)
        self._is_active = self._corrects or len(self._tracks) > 0
        # A carrier of a step or more spreads the rounding errors itself, with half dither's noise.
        self._state.dithers = not any(
            abs(track["amplitude"]) > STEP[self._format] and self._frequency_hz(track["step_rad"])
            for track in removed
        )
