"""Turn blocks of samples into the frames of each downlink."""

import functools
import logging
import math
import os
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from coherer_core.frames.batch import Batch
from coherer_core.frames.signal import SampleFormat, Signal
from coherer_core.kernels import Array
from coherer_dsp.blocks import Block, Geometry
from coherer_dsp.channeliser.overlap_save import Channeliser
from coherer_dsp.satellite import CELL_SAMPLES
from coherer_dsp.satellite.attribution import Attributor, search_range_hz
from coherer_dsp.satellite.batching import Batcher
from coherer_dsp.satellite.burst_detector import QUIET, READING, BurstDetector
from coherer_dsp.satellite.burst_sums import BurstSums
from coherer_dsp.satellite.channel import Channel
from coherer_dsp.satellite.cutting import Cut
from coherer_dsp.satellite.downlink import MAX_DOWNLINKS, RATE_HZ, Band, Downlink
from coherer_dsp.satellite.envelope import TEST_INTERVAL_CELLS, modulation_nats
from coherer_dsp.satellite.noise_floor import GROUPS
from coherer_dsp.satellite.shedding import channels_to_keep
from coherer_dsp.satellite.spectrogram import OVERHANG_SAMPLES, cell_spectra
from coherer_dsp.satellite.survey import Period, Survey
from coherer_dsp.satellite.tracking import Tracker

log = logging.getLogger(__name__)

MIN_RADIO_RATE_HZ = 200e3  # Samples at a lower rate were filtered by a program, and have no images.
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


@functools.cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "coherer-dsp")


os.register_at_fork(after_in_child=_threads.cache_clear)  # A forked process has no such threads.


def _centre_hz(signal: Signal, band: Band, downlink: Downlink) -> float:
    """Return a downlink's offset from the samples' centre."""
    if signal.audio:
        return 0.0
    is_placed = downlink.frequency_hz and band.frequency_hz
    return signal.offset_hz + (downlink.frequency_hz - band.frequency_hz if is_placed else 0)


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


class Demodulator:
    """Makes a frame of each burst in IQ samples, and of all audio that is not digital silence."""

    longest_tone_s = math.inf  # AFSK has a carrier for as long as its downlink is on.
    geometry = Geometry(1, 0, 0)

    @staticmethod
    def frame_signal(signal: Signal) -> Signal:
        return Signal(signal.protocol, SampleFormat.CF32, RATE_HZ, audio=signal.audio)

    def __init__(self, signal: Signal, effort: str, settings: Band | None = None) -> None:
        self._band = band = settings or Band()
        self.signal, self.effort = self.frame_signal(signal), effort
        # BPSK at 0 Hz is its own mirror image, so in a narrow band it looks like IQ imbalance.
        self.rejects_images = signal.rate_hz < MIN_RADIO_RATE_HZ
        is_threaded = signal.rate_hz + RATE_HZ * len(band.downlinks) >= THREADED_RATE_HZ
        self._executor = _threads() if is_threaded else None
        self.buffer_bytes = PIECE_BYTES if signal.rate_hz >= MIN_RADIO_RATE_HZ else 0
        centres_hz = [_centre_hz(signal, band, downlink) for downlink in band.downlinks]
        self._channeliser = Channeliser(signal, centres_hz, RATE_HZ, self._executor)
        self._detector = BurstDetector(FLAT_SHARE * min(signal.rate_hz, RATE_HZ))
        self.attributor = Attributor(band)
        self._survey = Survey(signal) if band.survey else None
        self._tracker = Tracker(band.downlinks[0])
        self._channels: list[Channel] = []
        self._batcher, self._has_shed = Batcher(self.signal), False
        self._input = signal
        # Each row starts with the next cell's overhang.
        self._unread = np.zeros((0, 0), np.complex64)
        self._cell = 0  # the next cell to be read
        # The index after the last sample, or None after a flush.
        self._end: int | None = None
        for downlink in band.downlinks:
            self._open_channel(downlink)
        self._divide_band()
        if not signal.audio:  # Load the kernels.
            self._detector.read(cell_spectra(np.zeros((1, 2 * OVERHANG_SAMPLES), "c8")), slice(1))
            modulation_nats(np.zeros((1, CELL_SAMPLES), "c8"), np.ones((1, GROUPS), "f4"))
            BurstSums().add(np.zeros(1, READING))

    def demodulate(self, block: Block) -> Iterator[Batch]:
        yield from self._receive(self._survey.push(block) if self._survey else [Period(block, [])])
        yield from self._batcher.drain()

    def flush(self) -> Iterator[Batch]:
        yield from self._receive(self._survey.flush() if self._survey else ())
        if self._end is not None:
            yield from self._add_samples(self._channeliser.flush(), EDGE_SAMPLES)
            for channel in self._channels:
                self._finish(channel)
            self._end = None
        yield from self._batcher.drain()

    def _receive(self, periods: Iterable[Period]) -> Iterator[Batch]:
        for block, offsets_hz in periods:
            if self._end is None:
                self._resume(self._channeliser.index(block.first_sample))
            self._tune_channels(offsets_hz)
            for piece in self._pieces(block):
                yield from self._add_samples(self._channeliser.push(piece), 0)

    def _pieces(self, block: Block) -> Iterator[Block]:
        """Split a block into pieces of about PIECE_SAMPLES."""
        growth = max(len(self._channels) * RATE_HZ / self._input.rate_hz, 1)
        pieces = math.ceil(block.count * growth / PIECE_SAMPLES)
        size = self._input.sample_format.sample_bytes
        for n in range(pieces):
            first, end = n * block.count // pieces, (n + 1) * block.count // pieces
            yield Block(
                block.raw[first * size : end * size], block.first_sample + first, end - first
            )

    def _open_channel(self, downlink: Downlink) -> None:
        channel = Channel(len(self._channels), downlink, self.signal.audio)
        channel.resume(self._cell)
        self._channels.append(channel)
        self._detector.add(channel.modes)
        self._unread = np.pad(self._unread, ((0, 1), (0, 0)))

    def _divide_band(self) -> None:
        """Divide the frequencies between neighbouring channels."""
        downlinks = [channel.downlink for channel in self._channels]
        for channel in self._channels:
            channel.search_range_hz = search_range_hz(channel.downlink, downlinks)

    def _tune_channels(self, offsets_hz: list[float]) -> None:
        """Open or retune a channel for each signal that the survey has found."""
        tracks, changed, humps = self._tracker.tracks, False, []
        if len(tracks) == MAX_DOWNLINKS:
            humps = [
                n for n, channel in enumerate(self._channels) if n and channel.holds_only_noise
            ]
        for offset_hz in offsets_hz:
            is_busy = [channel.cutter.is_open for channel in self._channels]
            number = self._tracker.assign(
                offset_hz, self._cell * CELL_SAMPLES / RATE_HZ, is_busy, humps
            )
            if number == len(self._channels):
                self._open_channel(tracks[number].downlink)
            elif number is not None:
                self._finish(channel := self._channels[number])
                channel.resume(self._cell)
                channel.downlink = tracks[number].downlink
                self._detector.reset(number)
            changed |= number is not None
        if changed:
            self._channeliser.tune([track.offset_hz for track in tracks])
            self._divide_band()

    def _resume(self, first: int) -> None:
        """Start reading at the channels' sample `first`, at the stream's start or after a break."""
        self._end, self._unread = first, self._unread[:, :0]
        self._cell = -(-(first + EDGE_SAMPLES + OVERHANG_SAMPLES) // CELL_SAMPLES)
        self._detector.resume()
        for channel in self._channels:
            channel.resume(first // CELL_SAMPLES)

    def _finish(self, channel: Channel) -> None:
        self._emit(channel, channel.cutter.finish(self._cell))
        channel.clear()

    def _add_samples(self, samples: Array, spare: int) -> Iterator[Batch]:
        """Store the channels' new samples, and read each cell that they complete.

        The last `spare` samples are not read.
        """
        assert self._end is not None
        if samples.size:
            for channel, row in zip(self._channels, samples, strict=True):
                channel.samples.add(self._end, row.copy() if len(samples) > 1 else row)
        skipped = max(self._cell * CELL_SAMPLES - OVERHANG_SAMPLES - self._end, 0)
        self._end += samples.shape[1]
        unread = np.concatenate([self._unread, samples[:, skipped:]], axis=1)
        while cells := max(unread.shape[1] - 2 * OVERHANG_SAMPLES - spare, 0) // CELL_SAMPLES:
            if self._cell % GROUP_CELLS == 0:
                self._share_memory()
            cells = min(cells, GROUP_CELLS - self._cell % GROUP_CELLS)
            self._read(unread[:, : cells * CELL_SAMPLES + 2 * OVERHANG_SAMPLES])
            unread = unread[:, cells * CELL_SAMPLES :]
            if self._batcher.is_full:
                yield from self._batcher.drain()
        self._unread = unread.copy()

    def _share_memory(self) -> None:
        """Decide which channels keep their samples through the next group of cells."""
        channels, max_bytes = self._channels, self._band.max_bytes
        needs_bytes = [
            channel.needed_bytes(self._cell, self._cell + GROUP_CELLS) for channel in channels
        ]
        is_kept = [True] * len(channels)
        if sum(needs_bytes) > max_bytes:
            weights = self._band.weights
            priorities = [weights.get(each.downlink.name, 1) * each.priority for each in channels]
            is_kept = channels_to_keep(needs_bytes, priorities, max_bytes)
            if not self._has_shed:
                log.warning(
                    "%d channels need over %g MB, so the weakest and the noisiest are shed; "
                    "raise satellite.max_channel_bytes to keep more",
                    len(channels), max_bytes / 1e6,
                )  # fmt: skip
            self._has_shed = True
        for channel, kept in zip(channels, is_kept, strict=True):
            channel.set_kept(kept, self._cell)

    def _read(self, samples: Array) -> None:
        """Detect bursts and cut frames in whole cells, which come with their overhangs."""
        count = samples.shape[1] // CELL_SAMPLES
        if self.signal.audio:
            audio = samples.real[:, OVERHANG_SAMPLES:-OVERHANG_SAMPLES].reshape(
                len(samples), count, CELL_SAMPLES
            )
            detections = np.where((audio != audio[..., :1]).any(axis=2), 1, QUIET).tolist()
        else:
            detections = self._detect(samples, GROUP_CELLS // count)
        rises = self._detector.rise_cells()
        for channel, channel_detections, rise_cells in zip(
            self._channels, detections, rises, strict=True
        ):
            self._emit(channel, channel.cutter.take(self._cell, channel_detections))
            channel.forget(self._cell + count, rise_cells)
        self._cell += count

    def _detect(self, samples: Array, together: int) -> list[list[int]]:
        """Return each channel's `burst_cells` for each cell, reading channels `together` a call."""

        def read(first: int) -> Array:
            chosen = slice(first, first + together)
            readings = self._detector.read(cell_spectra(samples[chosen]), chosen)
            _test_envelopes(samples[chosen], readings, self._cell)
            return readings

        each = self._executor.map if self._executor else map
        rows = [row for part in each(read, range(0, len(samples), together)) for row in part]
        for channel, row in zip(self._channels, rows, strict=True):
            channel.readings.add(self._cell, row.copy())
        return [row["burst_cells"].tolist() for row in rows]

    def _emit(self, channel: Channel, cuts: list[Cut]) -> None:
        """Pass the frames of some cuts to the batcher."""
        for cut in cuts:
            middle = (cut.start + cut.end) / 2 * CELL_SAMPLES
            if self._band.start_ns is None:
                at_s = time.time() - ((self._end or 0) - middle) / RATE_HZ
            else:
                at_s = self._band.start_ns / 1e9 + middle / RATE_HZ
            self._batcher.add(channel.frames(cut, self.attributor, at_s))
