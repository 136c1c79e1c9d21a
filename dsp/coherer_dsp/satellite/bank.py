"""Run a bank of channels of one width, from the band's samples to their frames.

A wide bank has `oversampling` times the usual rate. Its detector and its cutter count in samples
and cells as an ordinary bank's do, so to them each signal is that many times slower and narrower.
"""

import functools
import math
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np

from coherer_core.frames.batch import Batch
from coherer_core.frames.signal import Signal
from coherer_core.kernels import Array
from coherer_dsp.blocks import Block
from coherer_dsp.channeliser.overlap_save import Channeliser
from coherer_dsp.satellite import BINS, CELL_SAMPLES
from coherer_dsp.satellite.attribution import Attributor, search_range_hz
from coherer_dsp.satellite.batching import Batcher
from coherer_dsp.satellite.burst_detector import QUIET, READING, BurstDetector
from coherer_dsp.satellite.burst_estimate import FREQUENCIES_HZ
from coherer_dsp.satellite.burst_sums import BurstSums
from coherer_dsp.satellite.carriers import STEADY_CELLS
from coherer_dsp.satellite.channel import Channel
from coherer_dsp.satellite.cutting import Cut
from coherer_dsp.satellite.downlink import RATE_HZ, Band, Downlink
from coherer_dsp.satellite.envelope import TEST_INTERVAL_CELLS, modulation_nats
from coherer_dsp.satellite.keyed_lines import keyed_lines
from coherer_dsp.satellite.noise_floor import GROUPS
from coherer_dsp.satellite.spectrogram import OVERHANG_SAMPLES, cell_spectra

# Threads repay their hand-overs from this rate, counting the input and all the channels together.
THREADED_RATE_HZ = 5e6
FLAT_SHARE = 0.65  # A stream's filters are taken to leave this share of its band flat.
# One call reads this many cells, over all channels, so that they stay in the processor's cache.
# Memory is shared out at each multiple of it, so shedding does not depend on where blocks are cut.
GROUP_CELLS = 32
# The most samples that are channelised at once, in the band or in all the channels together.
# Several copies of them are held, so larger pieces take more memory, and make fewer calls.
PIECE_SAMPLES = 1 << 20
PIECE_BYTES = 16 * PIECE_SAMPLES  # a piece as complex floats, with room for the samples held over
# The detector skips these samples at a stream's ends, where a carrier's sudden start or stop would
# look like a wide signal.
EDGE_SAMPLES = 128
LINE_TESTS = 3  # A line is tested for slow data in this many groups before it counts as a carrier.
# A channel that is retuned by more than this share of its rate starts again, since its samples do
# not hold the signal.
MAX_SHIFT_SHARE = 0.375


@functools.cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "coherer-dsp")


os.register_at_fork(after_in_child=_threads.cache_clear)  # A forked process has no such threads.


def _test_envelopes(samples: Array, readings: Array, first_cell: int) -> None:
    """Run the envelope test on every few busy cells, and put its evidence in their readings."""
    tested = slice(-first_cell % TEST_INTERVAL_CELLS, None, TEST_INTERVAL_CELLS)
    readings = readings[:, tested]
    if (is_busy := readings["burst_cells"] != QUIET).any():
        cells = samples[:, OVERHANG_SAMPLES:-OVERHANG_SAMPLES].reshape(
            len(samples), -1, CELL_SAMPLES
        )[:, tested]
        readings["modulation_nats"][is_busy] = modulation_nats(
            cells[is_busy], readings["floor"][is_busy]
        )


class Bank:
    """`channels` has the channels by their numbers, in the order of the channeliser's rows.

    `share_memory` is called before each group of cells is read.
    """

    def __init__(
        self,
        signal: Signal,
        oversampling: int,
        band: Band,
        attributor: Attributor,
        batcher: Batcher,
        share_memory: Callable[["Bank"], None],
    ) -> None:
        self._input, self._band, self._oversampling = signal, band, oversampling
        self._attributor, self._batcher, self._share_memory = attributor, batcher, share_memory
        self._rate_hz = oversampling * RATE_HZ
        is_threaded = signal.rate_hz + RATE_HZ * len(band.downlinks) >= THREADED_RATE_HZ
        self._executor = _threads() if is_threaded else None
        self._channeliser: Channeliser | None = None  # A bank with no channel costs nothing.
        self._detector = BurstDetector(FLAT_SHARE * min(signal.rate_hz / oversampling, RATE_HZ))
        self.channels: dict[int, Channel] = {}
        self.centres_hz: dict[int, float] = {}  # each channel's offset from the samples' centre
        self._is_tuned = True
        # Each row starts with the next cell's overhang.
        self._unread = np.zeros((0, 0), np.complex64)
        self.cell = 0  # the next cell to be read
        # The index after the last sample, or None after a flush.
        self._end: int | None = None

    def load_kernels(self) -> None:
        self._detector.read(cell_spectra(np.zeros((1, 2 * OVERHANG_SAMPLES), "c8")), slice(1))
        modulation_nats(np.zeros((1, CELL_SAMPLES), "c8"), np.ones((1, GROUPS), "f4"))
        BurstSums().add(np.zeros(1, READING))

    def tune(self, number: int, downlink: Downlink, centre_hz: float) -> None:
        """Open a channel, or retune one that is open. A small step does not interrupt it."""
        self._is_tuned = False
        step_hz, self.centres_hz[number] = (
            centre_hz - self.centres_hz.get(number, math.inf),
            centre_hz,
        )
        if abs(step_hz) <= MAX_SHIFT_SHARE * self._rate_hz:
            self.channels[number].tune(downlink)
            self._shift(number, step_hz / self._rate_hz)
            return
        if channel := self.channels.get(number):
            self._finish(channel)
            channel.tune(downlink)
            self._detector.reset(list(self.channels).index(number))
        else:
            channel = Channel(number, downlink, self._input.audio, self._oversampling)
            self.channels[number] = channel
            self._detector.add(channel.modes)
            self._unread = np.pad(self._unread, ((0, 1), (0, 0)))
        channel.resume(self.cell)

    def _shift(self, number: int, turns: float) -> None:
        """Mix a channel's samples down by `turns` a sample, as if it had always been tuned there.

        The channeliser's phases count from the stream's start, so its next samples join these.
        """

        def mixed(first: int, samples: Array) -> Array:
            start = float(first * Fraction(turns).limit_denominator(int(self._rate_hz)) % 1)
            phasors = np.exp(-2j * np.pi * (start + turns * np.arange(len(samples))))
            return np.asarray(samples * phasors, np.complex64)

        row, bins = list(self.channels).index(number), round(turns * BINS)
        self._unread[row] = mixed((self._end or 0) - self._unread.shape[1], self._unread[row])
        self.channels[number].shift(mixed, bins)
        self._detector.shift(row, bins)

    def push(self, block: Block) -> Iterator[Batch]:
        if not self.channels:
            return
        channeliser = self.prepare()
        if self._end is None:
            self._resume(channeliser.index(block.first_sample))
        for piece in self._pieces(block):
            yield from self._add_samples(channeliser.push(piece), 0)

    def flush(self) -> Iterator[Batch]:
        if self._channeliser and self._end is not None:
            yield from self._add_samples(self._channeliser.flush(), EDGE_SAMPLES)
            for channel in self.channels.values():
                self._finish(channel)
            self._end = None

    def prepare(self) -> Channeliser:
        """Tune the channeliser to the channels, and divide the frequencies between neighbours."""
        centres_hz = list(self.centres_hz.values())
        if self._channeliser is None:
            self._channeliser = Channeliser(self._input, centres_hz, self._rate_hz, self._executor)
        elif not self._is_tuned:
            self._channeliser.tune(centres_hz)
        if not self._is_tuned:
            used = [channel for channel in self.channels.values() if channel.is_used]
            downlinks = [channel.downlink for channel in used]
            for channel in used:
                channel.set_search_range(search_range_hz(channel.downlink, downlinks), self.cell)
        self._is_tuned = True
        return self._channeliser

    def _pieces(self, block: Block) -> Iterator[Block]:
        """Split a block into pieces of about PIECE_SAMPLES."""
        growth = max(len(self.channels) * self._rate_hz / self._input.rate_hz, 1)
        pieces = math.ceil(block.count * growth / PIECE_SAMPLES)
        size = self._input.sample_format.sample_bytes
        for n in range(pieces):
            first, end = n * block.count // pieces, (n + 1) * block.count // pieces
            yield Block(
                block.raw[first * size : end * size], block.first_sample + first, end - first
            )

    def _resume(self, first: int) -> None:
        """Start reading at the channels' sample `first`, at the stream's start or after a break."""
        self._end, self._unread = first, self._unread[:, :0]
        self.cell = -(-(first + EDGE_SAMPLES + OVERHANG_SAMPLES) // CELL_SAMPLES)
        self._detector.resume()
        for channel in self.channels.values():
            channel.resume(first // CELL_SAMPLES)

    def _finish(self, channel: Channel) -> None:
        self._emit(channel, channel.cutter.finish(self.cell))
        channel.clear()

    def _add_samples(self, samples: Array, spare: int) -> Iterator[Batch]:
        """Store the channels' new samples, and read each cell that they complete.

        The last `spare` samples are not read.
        """
        assert self._end is not None
        if samples.size:
            for channel, row in zip(self.channels.values(), samples, strict=True):
                channel.samples.add(self._end, row.copy() if len(samples) > 1 else row)
        skipped = max(self.cell * CELL_SAMPLES - OVERHANG_SAMPLES - self._end, 0)
        self._end += samples.shape[1]
        unread = np.concatenate([self._unread, samples[:, skipped:]], axis=1)
        while cells := max(unread.shape[1] - 2 * OVERHANG_SAMPLES - spare, 0) // CELL_SAMPLES:
            if self.cell % GROUP_CELLS == 0:
                self._share_memory(self)
                self._spare_slow_signals()
            cells = min(cells, GROUP_CELLS - self.cell % GROUP_CELLS)
            self._read(unread[:, : cells * CELL_SAMPLES + 2 * OVERHANG_SAMPLES])
            unread = unread[:, cells * CELL_SAMPLES :]
            if self._batcher.is_full:
                yield from self._batcher.drain()
        self._unread = unread.copy()

    def _spare_slow_signals(self) -> None:
        """Keep the lines that are slow data from growing old enough to be blanked as carriers."""
        ages, channels = self._detector.line_ages(), list(self.channels.values())
        is_old = ages >= STEADY_CELLS - LINE_TESTS * GROUP_CELLS
        for row in np.flatnonzero(is_old.any(axis=1)):
            if (samples := channels[row].slow_samples(self.cell)) is not None:
                bins = np.flatnonzero(is_old[row])
                ages[row, bins[keyed_lines(samples, FREQUENCIES_HZ[bins])]] = 0

    def _read(self, samples: Array) -> None:
        """Detect bursts and cut frames in whole cells, which come with their overhangs."""
        count = samples.shape[1] // CELL_SAMPLES
        if self._input.audio:
            audio = samples.real[:, OVERHANG_SAMPLES:-OVERHANG_SAMPLES].reshape(
                len(samples), count, CELL_SAMPLES
            )
            detections = np.where((audio != audio[..., :1]).any(axis=2), 1, QUIET).tolist()
        else:
            detections = self._detect(samples, GROUP_CELLS // count)
        rises = self._detector.rise_cells()
        for channel, channel_detections, rise_cells in zip(
            self.channels.values(), detections, rises, strict=True
        ):
            if channel.is_used:
                self._emit(channel, channel.cutter.take(self.cell, channel_detections))
            channel.forget(self.cell + count, rise_cells)
        self.cell += count

    def _detect(self, samples: Array, together: int) -> list[list[int]]:
        """Return each channel's `burst_cells` for each cell, reading channels `together` a call."""

        def read(first: int) -> Array:
            chosen = slice(first, first + together)
            readings = self._detector.read(cell_spectra(samples[chosen]), chosen)
            _test_envelopes(samples[chosen], readings, self.cell)
            return readings

        each = self._executor.map if self._executor else map
        rows = [row for part in each(read, range(0, len(samples), together)) for row in part]
        for channel, row in zip(self.channels.values(), rows, strict=True):
            channel.readings.add(self.cell, row.copy())
        return [row["burst_cells"].tolist() for row in rows]

    def _emit(self, channel: Channel, cuts: list[Cut]) -> None:
        """Pass the frames of some cuts to the batcher."""
        for cut in cuts:
            middle = (cut.start + cut.end) / 2 * CELL_SAMPLES
            if self._band.start_ns is None:
                at_s = time.time() - ((self._end or 0) - middle) / self._rate_hz
            else:
                at_s = self._band.start_ns / 1e9 + middle / self._rate_hz
            self._batcher.add(channel.frames(cut, self._attributor, at_s))
