"""Turn blocks of samples into the frames of each downlink."""

import logging
import math
from collections.abc import Iterable, Iterator

from coherer_core.frames.batch import Batch
from coherer_core.frames.signal import SampleFormat, Signal
from coherer_dsp.blocks import Block, Geometry
from coherer_dsp.satellite.attribution import Attributor
from coherer_dsp.satellite.bank import GROUP_CELLS, PIECE_BYTES, Bank
from coherer_dsp.satellite.batching import Batcher
from coherer_dsp.satellite.downlink import MAX_DOWNLINKS, RATE_HZ, WIDE, Band, Downlink
from coherer_dsp.satellite.shedding import channels_to_keep
from coherer_dsp.satellite.survey import Period, Survey
from coherer_dsp.satellite.tracking import Tracker
from coherer_dsp.satellite.wide_signals import PLATEAU_HZ

log = logging.getLogger(__name__)

MIN_RADIO_RATE_HZ = 200e3  # Samples at a lower rate were filtered by a program, and have no images.
# From this rate, samples are searched for wide signals. It gives 38,400 baud two samples a symbol.
MIN_WIDE_RATE_HZ = 76e3
# A wide signal belongs to a channel whose centre is this near: Doppler, and the survey's error.
WIDE_REACH_HZ = 18e3
WIDE_EXPIRY_S = 300.0  # The wide channels that were found are closed after this long unused.


def _centre_hz(signal: Signal, band: Band, downlink: Downlink) -> float:
    """Return a downlink's offset from the samples' centre."""
    if signal.audio:
        return 0.0
    is_placed = downlink.frequency_hz and band.frequency_hz
    return signal.offset_hz + (downlink.frequency_hz - band.frequency_hz if is_placed else 0)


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
        self.buffer_bytes = PIECE_BYTES if signal.rate_hz >= MIN_RADIO_RATE_HZ else 0
        self._input, self.attributor = signal, Attributor(band)
        self._batcher, self._has_shed = Batcher(self.signal, band.layouts), False
        self._tracker = Tracker(band.downlinks[0])
        # Each downlink has an ordinary channel. If it needs a wide one too, that has its number.
        self._bank, self._wide_bank = self._new_bank(1), self._new_bank(WIDE)
        self._wide_until_s = 0.0
        may_be_wide = signal.rate_hz >= MIN_WIDE_RATE_HZ
        for number, downlink in enumerate(band.downlinks):
            centre_hz = _centre_hz(signal, band, downlink)
            self._bank.tune(number, downlink, centre_hz)
            # An FM receiver's audio has no spectrum that would show a wide signal.
            if downlink.has_wide_mode or (signal.audio and may_be_wide and not downlink.modes):
                self._wide_bank.tune(number, downlink, centre_hz)
                self._wide_until_s = math.inf
        seeks_wide = may_be_wide and not signal.audio
        seeks_wide &= any(not d.modes or (band.survey and d.has_wide_mode) for d in band.downlinks)
        self._survey = (
            Survey(signal, band.survey, seeks_wide) if band.survey or seeks_wide else None
        )
        self._bank.prepare()
        if not signal.audio:
            self._bank.load_kernels()

    def demodulate(self, block: Block) -> Iterator[Batch]:
        yield from self._receive(self._survey.push(block) if self._survey else [Period(block)])
        yield from self._batcher.drain()

    def flush(self) -> Iterator[Batch]:
        yield from self._receive(self._survey.flush() if self._survey else ())
        yield from self._bank.flush()
        yield from self._wide_bank.flush()
        yield from self._batcher.drain()

    def _new_bank(self, oversampling: int) -> Bank:
        parts = self._band, self.attributor, self._batcher, self._share_memory
        return Bank(self._input, oversampling, *parts)

    def _receive(self, periods: Iterable[Period]) -> Iterator[Batch]:
        for block, offsets_hz, wide_hz in periods:
            at_s = block.first_sample / self._input.rate_hz
            if self._band.survey:
                # The ripples on a wide signal are not signals of their own.
                apart = [hz for hz in offsets_hz if all(abs(hz - w) > PLATEAU_HZ for w in wide_hz)]
                self._tune_channels([*wide_hz, *apart], at_s)
            self._tune_wide_channels(wide_hz, at_s)
            if self._wide_bank.channels and at_s > self._wide_until_s:
                yield from self._wide_bank.flush()
                self._wide_bank = self._new_bank(WIDE)
            yield from self._bank.push(block)
            yield from self._wide_bank.push(block)

    def _tune_channels(self, offsets_hz: list[float], at_s: float) -> None:
        """Open or retune a channel for each signal that the survey has found."""
        tracks, channels, humps = self._tracker.tracks, self._bank.channels, []
        if len(tracks) == MAX_DOWNLINKS:
            humps = [n for n, channel in channels.items() if n and channel.holds_only_noise]
        for offset_hz in offsets_hz:
            is_busy = [channel.cutter.is_open for channel in channels.values()]
            if (number := self._tracker.assign(offset_hz, at_s, is_busy, humps)) is not None:
                self._bank.tune(number, tracks[number].downlink, tracks[number].offset_hz)

    def _tune_wide_channels(self, offsets_hz: Iterable[float], at_s: float) -> None:
        """Give the downlink nearest to each wide signal a wide channel, if it may be the sender."""
        centres_hz, wide = self._bank.centres_hz, self._wide_bank
        for offset_hz in offsets_hz:
            away_hz, number = min((abs(hz - offset_hz), n) for n, hz in centres_hz.items())
            downlink = self._bank.channels[number].whole_downlink
            if away_hz <= WIDE_REACH_HZ and (downlink.has_wide_mode or not downlink.modes):
                self._wide_until_s = max(self._wide_until_s, at_s + WIDE_EXPIRY_S)
                if wide.centres_hz.get(number) != centres_hz[number]:
                    wide.tune(number, downlink, centres_hz[number])

    def _share_memory(self, reading: Bank) -> None:
        """Decide which of a bank's channels keep their samples through its next group of cells."""
        channels, needs_bytes, max_bytes = [], [], self._band.max_bytes
        for bank in reading, self._wide_bank if reading is self._bank else self._bank:
            for channel in bank.channels.values():
                channels.append(channel)
                needs_bytes.append(channel.needed_bytes(bank.cell, bank.cell + GROUP_CELLS))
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
        for channel, kept in zip(reading.channels.values(), is_kept, strict=False):
            channel.set_kept(kept, reading.cell)
