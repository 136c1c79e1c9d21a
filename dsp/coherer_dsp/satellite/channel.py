"""Keep one channel's recent samples and readings, and make frames of them."""

import math
from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array
from coherer_dsp.satellite import CELL_SAMPLES
from coherer_dsp.satellite.attribution import Attribution, Attributor
from coherer_dsp.satellite.burst_detector import READING
from coherer_dsp.satellite.burst_estimate import (
    NOISE_NATS,
    BurstEstimate,
    audio_decimation,
    estimate_from_audio,
    estimate_from_spectra,
    snr_margin,
)
from coherer_dsp.satellite.burst_sums import BurstSums
from coherer_dsp.satellite.cutting import TAIL_CELLS, Cut, Cutter
from coherer_dsp.satellite.downlink import (
    FAST_BAUD,
    MAX_OFFSET_HZ,
    SLOW_BAUD,
    TAIL_SAMPLES,
    Downlink,
)
from coherer_dsp.satellite.history import History
from coherer_dsp.satellite.keyed_lines import SIDEBAND_CELLS
from coherer_dsp.satellite.notch import notch
from coherer_dsp.satellite.occupancy import occupancies
from coherer_dsp.satellite.shedding import HYSTERESIS, burst_priority

CELL_BYTES = CELL_SAMPLES * np.dtype(np.complex64).itemsize
# With less evidence of modulation than this, a channel may be given to another signal. That loses
# more than a low chance does, so it needs twice the evidence of noise.
ONLY_NOISE_NATS = 2 * NOISE_NATS


class PendingFrame(NamedTuple):
    """A frame whose span has not been copied out of its channel's samples yet."""

    cut: Cut
    channel: int
    attribution: Attribution
    samples: History | None  # It is None if the channel was shed.
    readings: Array  # The last cell's reading lists the carriers to notch. Audio has none.
    oversampling: int

    @property
    def completed_at(self) -> float:
        """The time at which the frame was complete, in the cells of an ordinary channel."""
        return self.cut.completed_at / self.oversampling

    @property
    def span_count(self) -> int:
        return (self.cut.end - self.cut.first) * CELL_SAMPLES + TAIL_SAMPLES if self.samples else 0

    def write_span(self, zeros: Array) -> None:
        """Copy the frame's samples into an array of zeros, and notch the carriers out."""
        if self.samples:
            self.samples.read_into(self.cut.first * CELL_SAMPLES, zeros)
            for reading in self.readings:
                notch(zeros, reading)


class Channel:
    """`downlink` has those of `whole_downlink`'s modes that suit the channel's width."""

    def __init__(self, number: int, downlink: Downlink, audio: bool, oversampling: int = 1) -> None:
        self._number, self._audio, self._oversampling = number, audio, oversampling
        self.tune(downlink)
        self.is_used = bool(self.downlink.modes) or not downlink.modes
        self._slowed_modes = tuple(mode.slowed(oversampling) for mode in self.downlink.modes)
        self.modes = occupancies(Downlink(downlink.name, modes=self._slowed_modes))
        if oversampling > 1:
            self.modes = [each for each in self.modes if each.baud * oversampling > FAST_BAUD]
        self.cutter = Cutter(self._slowed_modes)
        self.search_range_hz = -MAX_OFFSET_HZ, MAX_OFFSET_HZ
        self.samples, self.readings = History(np.complex64), History(READING)
        # The sums of the open frame, and those of the frame before it.
        self._sums, self._last_sums = BurstSums(), BurstSums()
        self._summed_to = self._needed_from = 0
        self._kept_from = -math.inf  # No sample has been shed since this cell.

    def tune(self, downlink: Downlink) -> None:
        self.whole_downlink, self.downlink = downlink, downlink.with_width(self._oversampling > 1)

    def resume(self, cell: int) -> None:
        """Continue from within `cell`, after a break in the samples or a change of frequency."""
        self.cutter.resume(cell)
        self._last_sums = BurstSums()
        self._needed_from = self.cutter.needed_from(cell, 0)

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

    def _estimate(self, low_hz: float, high_hz: float) -> BurstEstimate:
        scale = self._oversampling
        found = estimate_from_spectra(self._last_sums, self.modes, low_hz / scale, high_hz / scale)
        return found._replace(offset_hz=scale * found.offset_hz)

    def frames(self, cut: Cut, attributor: Attributor, at_s: float) -> list[PendingFrame]:
        """Return a frame for each signal in a cut. `at_s` is the cut's Unix time."""
        if self._audio:
            owned = self.samples.read(cut.start * CELL_SAMPLES, cut.end * CELL_SAMPLES).real
            estimate = estimate_from_audio(owned, audio_decimation(self._slowed_modes))
            attributions = [Attribution(estimate, self.downlink, self.downlink.mode_satellites)]
            last_reading = np.zeros(0, READING)
        else:
            end = min(cut.end, cut.completed_at)
            self._sum_readings(cut.start, end)
            self._last_sums, self._sums = self._sums, BurstSums()
            last_reading = self.readings.read(end - (end > cut.start), end)
            attributions = attributor.attribute(
                self.downlink, self._estimate, self.search_range_hz, at_s
            )
        samples = self.samples.copy() if cut.first >= self._kept_from else None
        return [
            PendingFrame(cut, self._number, attribution, samples, last_reading, self._oversampling)
            for attribution in attributions
        ]
