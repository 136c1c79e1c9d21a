"""Turn blocks of samples into the frames of each downlink."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from coherer_dsp.blocks import Block, Geometry
from coherer_dsp.channeliser.overlap_save import Channeliser
from coherer_dsp.satellite import CELL
from coherer_dsp.satellite.burst_detector import QUIET, READING, BurstDetector
from coherer_dsp.satellite.cutting import Cut, Cutter
from coherer_dsp.satellite.first_look import Look, look_at_sound, look_at_spectra, sound_decimation
from coherer_dsp.satellite.history import History
from coherer_dsp.satellite.occupancy import occupancies
from coherer_dsp.satellite.spectrogram import OVERHANG, cell_spectra
from coherer_queues.frames.batch import Batch
from coherer_queues.frames.downlink import RATE_HZ, TAIL, Band, Downlink
from coherer_queues.frames.header import ASSIGNED, new_frames
from coherer_queues.frames.signal import SampleFormat, Signal
from coherer_queues.kernels import Array
from coherer_queues.ledger.targets import target_key

MIN_RADIO_RATE_HZ = 200e3  # samples at less were filtered by a program, and have no images
FLAT_SHARE = 0.65  # of a stream's band, that its filters leave flat
GROUP_CELLS = 32  # of all channels, that are read in one call and stay in the processor's cache
EDGE = 128  # samples at a stream's ends, where a carrier's sudden start or stop would look wide


class Found(NamedTuple):
    cut: Cut
    channel: int
    span: Array
    look: Look


class Channel:
    """What is kept for one downlink."""

    def __init__(self, downlink: Downlink) -> None:
        self.target, self.soft = target_key(downlink.name), msgspec.json.encode(downlink)
        self.modes, self.cutter = occupancies(downlink), Cutter(downlink.modes)
        self.decimation = sound_decimation(downlink.modes)
        self.samples, self.readings = History(np.complex64), History(READING)

    def forget(self, before_cell: float) -> None:
        self.samples.forget(before_cell * CELL)
        self.readings.forget(before_cell)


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
        band = settings or Band()
        self.signal, self.effort = self.frame_signal(signal), effort
        # BPSK at 0 Hz is its own mirror image, and in a narrow band would pass for imbalance.
        self.rejects_images = signal.rate_hz < MIN_RADIO_RATE_HZ
        self._names = tuple(dict.fromkeys(downlink.name for downlink in band.downlinks))
        self._channels = [Channel(downlink) for downlink in band.downlinks]
        centres_hz = [_centre_hz(signal, band, downlink) for downlink in band.downlinks]
        self._channeliser = Channeliser(signal, centres_hz, RATE_HZ)
        flat_hz = FLAT_SHARE * min(signal.rate_hz, RATE_HZ)
        self._detector = BurstDetector([channel.modes for channel in self._channels], flat_hz)
        self._unread = np.zeros((len(self._channels), 0), np.complex64)  # from the next overhang
        self._cell = 0  # the next to be read
        self._end: int | None = None  # of the samples so far, or None after a flush
        if not signal.audio:
            self._detector.read(cell_spectra(np.zeros((len(centres_hz), 2 * OVERHANG), "c8")))

    def demodulate(self, block: Block) -> Iterator[Batch]:
        if self._end is None:
            self._resume(self._channeliser.index(block.first_sample))
        if found := self._take(self._channeliser.push(block), 0):
            yield self._batch(found)

    def flush(self) -> Iterator[Batch]:
        if self._end is None:
            return
        found = self._take(self._channeliser.flush(), EDGE)
        for number, channel in enumerate(self._channels):
            found += [self._found(cut, number) for cut in channel.cutter.finish(self._cell)]
            channel.forget(math.inf)
        self._end = None
        if found:
            yield self._batch(found)

    def _resume(self, first: int) -> None:
        self._end, self._unread = first, self._unread[:, :0]
        self._cell = -(-(first + EDGE + OVERHANG) // CELL)
        self._detector.resume()
        for channel in self._channels:
            channel.cutter.resume(first // CELL)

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
        found, group = [], max(GROUP_CELLS // max(len(self._channels), 1), 4)
        for n in range(0, cells, group):
            found += self._read(unread[:, n * CELL : min(n + group, cells) * CELL + 2 * OVERHANG])
        self._unread = unread[:, cells * CELL :]
        return found

    def _read(self, samples: Array) -> list[Found]:
        """Of whole cells with their overhangs."""
        count = samples.shape[1] // CELL
        if self.signal.audio:
            sound = samples.real[:, OVERHANG:-OVERHANG].reshape(len(samples), count, CELL)
            ages = np.where((sound != sound[..., :1]).any(axis=2), 1, QUIET)
        else:
            readings = self._detector.read(cell_spectra(samples))
            ages = readings["age"]
        found = []
        for number, (channel, own) in enumerate(zip(self._channels, ages.tolist(), strict=True)):
            if not self.signal.audio:
                channel.readings.add(self._cell, readings[number].copy())
            found += [self._found(cut, number) for cut in channel.cutter.take(self._cell, own)]
            channel.forget(channel.cutter.needed_from(self._cell + count))
        self._cell += count
        return found

    def _found(self, cut: Cut, number: int) -> Found:
        channel = self._channels[number]
        span = channel.samples.read(cut.first * CELL, cut.end * CELL + TAIL)
        if self.signal.audio:
            owned = span.real[(cut.start - cut.first) * CELL : -TAIL]
            look = look_at_sound(owned, channel.decimation)
        else:
            look = look_at_spectra(channel.readings.read(cut.start, cut.end), channel.modes)
        return Found(cut, number, span, look)

    def _batch(self, found: list[Found]) -> Batch:
        found.sort(key=lambda each: (each.cut.decided, each.channel))
        frames, soft, span_at = new_frames(len(found)), bytearray(), 0
        frames["flags"] = ASSIGNED
        for frame, (cut, number, span, look) in zip(frames, found, strict=True):
            channel = self._channels[number]
            frame["sample"], frame["span_lead"] = cut.start * CELL, (cut.start - cut.first) * CELL
            frame["span_at"], frame["span_count"] = span_at, len(span)
            frame["soft_at"], frame["soft_count"] = len(soft), len(channel.soft)
            frame["channel"], frame["target"] = number, channel.target
            for name, value in look._asdict().items():
                frame[name] = value
            soft += channel.soft
            span_at += len(span)
        raw = np.concatenate([each.span for each in found]).view(np.uint8)
        return Batch(self.signal, frames, np.frombuffer(soft, np.int8), raw, self._names)
