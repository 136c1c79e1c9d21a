"""Turn blocks of samples into the frames of each downlink."""

import functools
import math
import os
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np

from coherer_dsp.blocks import Block, Geometry
from coherer_dsp.channeliser.overlap_save import Channeliser
from coherer_dsp.satellite import CELL
from coherer_dsp.satellite.attribution import Attribution, reach_hz
from coherer_dsp.satellite.burst_detector import QUIET, BurstDetector
from coherer_dsp.satellite.channel import Channel, Found
from coherer_dsp.satellite.cutting import Cut
from coherer_dsp.satellite.spectrogram import OVERHANG, cell_spectra
from coherer_dsp.satellite.survey import Period, Survey
from coherer_dsp.satellite.tracking import Tracker
from coherer_queues.frames.batch import Batch
from coherer_queues.frames.downlink import RATE_HZ, Band, Downlink
from coherer_queues.frames.header import ASSIGNED, ERROR_MASKS, new_frames
from coherer_queues.frames.signal import SampleFormat, Signal
from coherer_queues.kernels import Array
from coherer_queues.ledger.targets import target_key
from coherer_queues.wire import MAX_NAMES

MIN_RADIO_RATE_HZ = 200e3  # samples at less were filtered by a program, and have no images
THREADED_RATE_HZ = 5e6  # of all the samples in and out, from which threads repay their hand-overs
FLAT_SHARE = 0.65  # of a stream's band, that its filters leave flat
GROUP_CELLS = 32  # of all channels, that are read in one call and stay in the processor's cache
EDGE = 128  # samples at a stream's ends, where a carrier's sudden start or stop would look wide


@functools.cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "dsp")


def _centre_hz(signal: Signal, band: Band, downlink: Downlink) -> float:
    if signal.audio:
        return 0.0
    is_placed = downlink.frequency_hz and band.frequency_hz
    return signal.offset_hz + (downlink.frequency_hz - band.frequency_hz if is_placed else 0)


class Demodulator:
    """In IQ it finds bursts. Of audio it passes on all but digital silence."""

    longest_tone_s = math.inf  # AFSK has a carrier, for as long as its downlink is on
    geometry = Geometry(1, 0, 0)

    @staticmethod
    def frame_signal(signal: Signal) -> Signal:
        return Signal(signal.protocol, SampleFormat.CF32, RATE_HZ, audio=signal.audio)

    def __init__(self, signal: Signal, effort: str, settings: Band | None = None) -> None:
        self._band = band = settings or Band()
        self.signal, self.effort = self.frame_signal(signal), effort
        # BPSK at 0 Hz is its own mirror image, and in a narrow band would pass for imbalance.
        self.rejects_images = signal.rate_hz < MIN_RADIO_RATE_HZ
        is_threaded = signal.rate_hz + RATE_HZ * len(band.downlinks) >= THREADED_RATE_HZ
        self._executor = _threads() if is_threaded else None
        centres_hz = [_centre_hz(signal, band, downlink) for downlink in band.downlinks]
        self._channeliser = Channeliser(signal, centres_hz, RATE_HZ, self._executor)
        self._detector = BurstDetector(FLAT_SHARE * min(signal.rate_hz, RATE_HZ))
        self._attribution = Attribution(band)
        self._survey = Survey(signal) if band.survey else None
        self._tracker = Tracker(band.downlinks[0])
        self._channels: list[Channel] = []
        self._unread = np.zeros((0, 0), np.complex64)  # from the next overhang
        self._cell = 0  # the next to be read
        self._end: int | None = None  # of the samples so far, or None after a flush
        for downlink in band.downlinks:
            self._open(downlink)
        self._share_out()
        if not signal.audio:  # which loads the kernels
            self._detector.read(cell_spectra(np.zeros((1, 2 * OVERHANG), "c8")), slice(1))

    def demodulate(self, block: Block) -> Iterator[Batch]:
        periods = self._survey.push(block) if self._survey else [Period(block, [])]
        return self._batches(self._receive(periods))

    def flush(self) -> Iterator[Batch]:
        found = self._receive(self._survey.flush() if self._survey else ())
        if self._end is not None:
            found += self._take(self._channeliser.flush(), EDGE)
            for channel in self._channels:
                found += self._finish(channel)
            self._end = None
        return self._batches(found)

    def _receive(self, periods: Iterable[Period]) -> list[Found]:
        found = []
        for block, offsets_hz in periods:
            if self._end is None:
                self._resume(self._channeliser.index(block.first_sample))
            found += self._follow(offsets_hz)
            found += self._take(self._channeliser.push(block), 0)
        return found

    def _open(self, downlink: Downlink) -> None:
        channel = Channel(len(self._channels), downlink, self.signal.audio)
        channel.cutter.resume(self._cell)
        self._channels.append(channel)
        self._detector.add(channel.modes)
        self._unread = np.pad(self._unread, ((0, 1), (0, 0)))

    def _share_out(self) -> None:
        downlinks = [channel.downlink for channel in self._channels]
        for channel in self._channels:
            channel.reach_hz = reach_hz(channel.downlink, downlinks)

    def _follow(self, offsets_hz: list[float]) -> list[Found]:
        """Open and tune channels for the survey's signals. Returns the frames that this ends."""
        found, tracks, changed = [], self._tracker.tracks, False
        for offset_hz in offsets_hz:
            is_busy = [channel.cutter.is_open for channel in self._channels]
            number = self._tracker.hear(offset_hz, self._cell * CELL / RATE_HZ, is_busy)
            if number == len(self._channels):
                self._open(tracks[number].downlink)
            elif number is not None:
                found += self._finish(channel := self._channels[number])
                channel.cutter.resume(self._cell)
                channel.downlink = tracks[number].downlink
                self._detector.forget(number)
            changed |= number is not None
        if changed:
            self._channeliser.tune([track.offset_hz for track in tracks])
            self._share_out()
        return found

    def _resume(self, first: int) -> None:
        self._end, self._unread = first, self._unread[:, :0]
        self._cell = -(-(first + EDGE + OVERHANG) // CELL)
        self._detector.resume()
        for channel in self._channels:
            channel.cutter.resume(first // CELL)

    def _finish(self, channel: Channel) -> list[Found]:
        found = self._frames(channel, channel.cutter.finish(self._cell))
        channel.forget(math.inf)
        return found

    def _take(self, samples: Array, spare: int) -> list[Found]:
        """Read each cell that the samples complete, but for the last `spare` of them."""
        assert self._end is not None
        if samples.size:
            for channel, row in zip(self._channels, samples, strict=True):
                channel.samples.add(self._end, row.copy() if len(samples) > 1 else row)
        skipped = max(self._cell * CELL - OVERHANG - self._end, 0)
        self._end += samples.shape[1]
        unread = np.concatenate([self._unread, samples[:, skipped:]], axis=1)
        cells = max(unread.shape[1] - 2 * OVERHANG - spare, 0) // CELL
        found = []
        for n in range(0, cells, GROUP_CELLS):
            end = min(n + GROUP_CELLS, cells) * CELL + 2 * OVERHANG
            found += self._read(unread[:, n * CELL : end])
        self._unread = unread[:, cells * CELL :]
        return found

    def _read(self, samples: Array) -> list[Found]:
        """Of whole cells with their overhangs."""
        count, found = samples.shape[1] // CELL, []
        if self.signal.audio:
            sound = samples.real[:, OVERHANG:-OVERHANG].reshape(len(samples), count, CELL)
            ages = np.where((sound != sound[..., :1]).any(axis=2), 1, QUIET).tolist()
        else:
            ages = self._detect(samples, GROUP_CELLS // count)
        for channel, own in zip(self._channels, ages, strict=True):
            found += self._frames(channel, channel.cutter.take(self._cell, own))
            channel.forget(channel.cutter.needed_from(self._cell + count))
        self._cell += count
        return found

    def _detect(self, samples: Array, together: int) -> list[list[int]]:
        def read(first: int) -> Array:
            chosen = slice(first, first + together)
            return self._detector.read(cell_spectra(samples[chosen]), chosen)

        each = self._executor.map if self._executor else map
        rows = [row for part in each(read, range(0, len(samples), together)) for row in part]
        for channel, row in zip(self._channels, rows, strict=True):
            channel.readings.add(self._cell, row.copy())
        return [row["age"].tolist() for row in rows]

    def _frames(self, channel: Channel, cuts: list[Cut]) -> list[Found]:
        found = []
        for cut in cuts:
            middle = (cut.start + cut.end) / 2 * CELL
            if self._band.start_ns is None:
                at_s = time.time() - ((self._end or 0) - middle) / RATE_HZ
            else:
                at_s = self._band.start_ns / 1e9 + middle / RATE_HZ
            found += channel.frames(cut, self._attribution, at_s)
        return found

    def _batches(self, found: list[Found]) -> Iterator[Batch]:
        found.sort(key=lambda each: (each.cut.decided, each.channel))
        for first in range(0, len(found), MAX_NAMES):
            yield self._batch(found[first : first + MAX_NAMES])

    def _batch(self, found: list[Found]) -> Batch:
        frames, soft, span_at = new_frames(len(found)), bytearray(), 0
        frames["flags"] = ASSIGNED
        for frame, (cut, number, span, (look, downlink, names)) in zip(frames, found, strict=True):
            text, target = msgspec.json.encode(downlink), target_key(downlink.name)
            frame["sample"], frame["span_lead"] = cut.start * CELL, (cut.start - cut.first) * CELL
            frame["span_at"], frame["span_count"] = span_at, len(span)
            frame["soft_at"], frame["soft_count"] = len(soft), len(text)
            frame["channel"], frame["target"] = number, target
            for n, name in enumerate(names[:ERROR_MASKS]):  # so that a watch on any of them holds
                frame["error_masks"][n] = target ^ target_key(name)
            for name, value in look._asdict().items():
                frame[name] = value
            soft += text
            span_at += len(span)
        raw = np.concatenate([each.span for each in found]).view(np.uint8)
        names = tuple(dict.fromkeys(each.claim.downlink.name for each in found))
        return Batch(self.signal, frames, np.frombuffer(soft, np.int8), raw, names)
