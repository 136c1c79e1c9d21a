"""Keep one channel's recent samples and readings, and make frames of them."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array
from coherer_dsp.satellite import CELL_SAMPLES
from coherer_dsp.satellite.attribution import SAME_BURST_HZ, Attribution, Attributor
from coherer_dsp.satellite.burst_detector import READING, shifted_readings
from coherer_dsp.satellite.burst_estimate import (
    NOISE_NATS,
    BurstEstimate,
    audio_decimation,
    estimate_from_audio,
    estimate_from_spectra,
    snr_margin,
)
from coherer_dsp.satellite.burst_sums import BurstSums
from coherer_dsp.satellite.cutting import MIN_CUT_S, TAIL_CELLS, Cut, Cutter, joins_bursts
from coherer_dsp.satellite.downlink import (
    FAST_BAUD,
    MAX_OFFSET_HZ,
    RATE_HZ,
    SLOW_BAUD,
    TAIL_SAMPLES,
    Downlink,
)
from coherer_dsp.satellite.history import History
from coherer_dsp.satellite.interference import Cleaning, Found, find_signals
from coherer_dsp.satellite.keyed_lines import SIDEBAND_CELLS
from coherer_dsp.satellite.occupancy import occupancies
from coherer_dsp.satellite.shedding import HYSTERESIS, burst_priority

CELL_BYTES = CELL_SAMPLES * np.dtype(np.complex64).itemsize
# With less evidence of modulation than this, a channel may be given to another signal. That loses
# more than a low chance does, so it needs twice the evidence of noise.
ONLY_NOISE_NATS = 2 * NOISE_NATS
# A signal beside another gets a frame above this chance. A lower value makes more frames of noise.
MIN_SEPARATE_CHANCE = 0.005
SAME_LEVEL_SHARE = 0.9  # With less of the whole cut's amplitude, a part may be half of a signal.


def _holds(part: BurstEstimate, other: BurstEstimate) -> bool:
    """Return whether a separated signal has the place and the power of another estimate."""
    is_near = abs(part.offset_hz - other.offset_hz) < SAME_BURST_HZ
    return is_near and part.level >= SAME_LEVEL_SHARE * other.level


class PendingFrame(NamedTuple):
    """A frame whose span has not been copied out of its channel's samples yet."""

    cut: Cut
    channel: int
    attribution: Attribution
    samples: History | None  # It is None if the channel was shed.
    cleaning: Cleaning
    oversampling: int

    @property
    def completed_at(self) -> float:
        """The time at which the frame was complete, in the cells of an ordinary channel."""
        return self.cut.completed_at / self.oversampling

    @property
    def span_count(self) -> int:
        return (self.cut.end - self.cut.first) * CELL_SAMPLES + TAIL_SAMPLES if self.samples else 0

    def write_span(self, zeros: Array) -> None:
        """Copy the frame's samples into an array of zeros, without their interference."""
        if self.samples:
            self.samples.read_into(self.cut.first * CELL_SAMPLES, zeros)
            self.cleaning.apply(zeros)


class Channel:
    """`downlink` has those of `whole_downlink`'s modes that suit the channel's width."""

    def __init__(self, number: int, downlink: Downlink, audio: bool, oversampling: int = 1) -> None:
        self._number, self._audio, self._oversampling = number, audio, oversampling
        self.tune(downlink)
        self.is_used = bool(self.downlink.modes) or not downlink.modes
        self._slowed_modes = tuple(mode.slowed(oversampling) for mode in self.downlink.modes)
        self.modes = occupancies(Downlink(downlink.name, modes=self._slowed_modes))
        if oversampling > 1 and not self._slowed_modes:
            self.modes = [each for each in self.modes if each.baud * oversampling > FAST_BAUD]
        self.cutter = Cutter(self._slowed_modes)
        self._search_range_hz = -MAX_OFFSET_HZ, MAX_OFFSET_HZ
        # Each earlier search range, as the cell until which it held and its two frequencies.
        self._earlier_ranges: list[tuple[int, float, float]] = []
        self.samples, self.readings = History(np.complex64), History(READING)
        # The sums of the open frame, and those of the frame before it.
        self._sums, self._last_sums = BurstSums(), BurstSums()
        self._summed_to = self._needed_from = self._resumed = 0
        self._kept_from = -math.inf  # No sample has been shed since this cell.

    def tune(self, downlink: Downlink) -> None:
        self.whole_downlink, is_wide = downlink, self._oversampling > 1
        self.downlink = downlink.with_modes(lambda mode: mode.is_wide == is_wide)

    def resume(self, cell: int) -> None:
        """Continue from within `cell`, after a break in the samples or a change of frequency."""
        self.cutter.resume(cell)
        self._last_sums, self._resumed, self._earlier_ranges = BurstSums(), cell, []
        self._needed_from = self.cutter.needed_from(cell, 0)

    def shift(self, mixed: Callable[[int, Array], Array], bins: int) -> None:
        """Follow a retuning by a few bins. `mixed` moves the samples held to the new centre."""
        self.samples.replace(mixed)
        self.readings.replace(lambda _, readings: shifted_readings(readings, bins))
        self._sums.shift(bins)
        self._last_sums.shift(bins)

    def set_search_range(self, range_hz: tuple[float, float], cell: int) -> None:
        """Search between other offsets from `cell` on."""
        if range_hz != self._search_range_hz and cell > self._resumed:
            needed = [each for each in self._earlier_ranges if each[0] >= self._needed_from]
            self._earlier_ranges = [*needed, (cell, *self._search_range_hz)]
        self._search_range_hz = range_hz

    def _cut_range_hz(self, cut: Cut) -> tuple[float, float]:
        """Return all the offsets that were searched during a cut.

        A neighbour that has just been opened lacks the earlier samples of the signal that it takes.
        """
        earlier = [(low, high) for until, low, high in self._earlier_ranges if until >= cut.first]
        lows, highs = zip(self._search_range_hz, *earlier, strict=True)
        return min(lows), max(highs)

    def forget(self, cell: int, rise_cells: int) -> None:
        """Drop the samples and readings that no frame can need. `cell` is the next to be read."""
        self._needed_from = self.cutter.needed_from(cell, rise_cells)
        self.samples.forget(max(self._needed_from, min(self._kept_from, cell)) * CELL_SAMPLES)
        if self.cutter.is_open:
            self._sum_readings(self.cutter.owned_to, cell - TAIL_CELLS)
        self.readings.forget(cell - TAIL_CELLS)

    def slow_samples(self, cell: int) -> Array | None:
        """Return the samples just before a cell, if they are held and may be of a slow mode."""
        first, modes = cell - SIDEBAND_CELLS, self.downlink.modes
        is_fast = self._oversampling > 1 or (modes and min(m.baud for m in modes) >= SLOW_BAUD)
        if is_fast or first < max(self._needed_from, self._kept_from):
            return None
        return self.samples.read(first * CELL_SAMPLES, cell * CELL_SAMPLES)

    def clear(self) -> None:
        self.samples.forget(math.inf)
        self.readings.forget(math.inf)

    def needed_bytes(self, cell: int, until: int) -> int:
        """Return the most bytes that the samples can take, if kept from `cell` to cell `until`."""
        return int(until - max(self._needed_from, min(self._kept_from, cell))) * CELL_BYTES

    def set_kept(self, is_kept: bool, cell: int) -> None:
        """Keep the channel's samples from `cell` on, or shed them."""
        self._kept_from = min(self._kept_from, cell) if is_kept else math.inf
        if not is_kept:
            self.samples.forget(cell * CELL_SAMPLES)

    @property
    def priority(self) -> float:
        """The channel's claim to memory. An idle channel's is high, since it needs little."""
        sums = max(self._burst_sums(), key=lambda sums: sums.cells)
        priority = 1.0
        if self.cutter.is_open and sums.cells:
            priority = burst_priority(snr_margin(sums, self.modes), self._modulation_nats())
        return priority * (HYSTERESIS if self._kept_from <= self._needed_from else 1)

    @property
    def holds_only_noise(self) -> bool:
        """Whether the channel is busy with a signal whose envelope is clearly that of noise."""
        return self.cutter.is_open and self._modulation_nats() < ONLY_NOISE_NATS

    def _burst_sums(self) -> list[BurstSums]:
        """Return the sums that cover the latest burst."""
        return [self._sums, self._last_sums] if self.cutter.was_cut else [self._sums]

    def _modulation_nats(self) -> float:
        """Return the evidence that the burst is modulated. Good evidence in one frame suffices."""
        nats = [sums.modulation_nats for sums in self._burst_sums()]
        return max(nats) if max(nats) >= -NOISE_NATS else sum(nats)

    def _sum_readings(self, start: int, end: int) -> None:
        for readings in self.readings.parts(max(start, self._summed_to), end):
            self._sums.add(readings)
        self._summed_to = max(self._summed_to, end)

    def _estimate(self, sums: BurstSums, low_hz: float, high_hz: float) -> BurstEstimate:
        scale = self._oversampling
        found = estimate_from_spectra(sums, self.modes, low_hz / scale, high_hz / scale)
        return found._replace(offset_hz=scale * found.offset_hz)

    def _signals(self, cut: Cut, samples: History | None) -> list[Found]:
        """Close a cut's sums, and return the signals in it."""
        end = min(cut.end, cut.completed_at)
        self._sum_readings(cut.start, end)
        self._last_sums, self._sums = self._sums, BurstSums()
        if samples is None or not self._last_sums.cells:
            return [Found(self._last_sums)]
        first, last = cut.first * CELL_SAMPLES, cut.end * CELL_SAMPLES + TAIL_SAMPLES
        is_long = (cut.end - cut.start) * CELL_SAMPLES >= MIN_CUT_S * RATE_HZ
        return find_signals(
            lambda: samples.read(first, last), self._last_sums, self.readings.read(end - 1, end)[0],
            self.modes, cut.start - cut.first,
            is_unbroken=is_long or cut.first < cut.start or cut.first <= self._resumed,
        )  # fmt: skip

    def frames(self, cut: Cut, attributor: Attributor, at_s: float) -> list[PendingFrame]:
        """Return a frame for each signal in a cut. `at_s` is the cut's Unix time."""
        samples = self.samples.copy() if cut.first >= self._kept_from else None

        def frame(attribution: Attribution, cleaning: Cleaning) -> PendingFrame:
            return PendingFrame(
                cut, self._number, attribution, samples, cleaning, self._oversampling
            )

        if self._audio:
            owned = self.samples.read(cut.start * CELL_SAMPLES, cut.end * CELL_SAMPLES).real
            estimate = estimate_from_audio(owned, audio_decimation(self._slowed_modes))
            names = self.downlink.mode_satellites
            return [frame(Attribution(estimate, self.downlink, names), Cleaning())]
        frames: list[PendingFrame] = []
        for sums, cleaning in self._signals(cut, samples):
            estimator = functools.partial(self._estimate, sums)
            # Filters can spoil bursts that follow each other, which the decoder parts by time.
            is_needed = cleaning.gains is None and any(map(joins_bursts, self._slowed_modes))
            taken = [] if is_needed else [each.attribution.estimate for each in frames]
            frames += [
                frame(each, cleaning)
                for each in attributor.attribute(
                    self.downlink, estimator, self._cut_range_hz(cut), at_s
                )
                if (cleaning.gains is None or each.estimate.chance > MIN_SEPARATE_CHANCE)
                and not any(_holds(part, each.estimate) for part in taken)
            ]
        return frames
