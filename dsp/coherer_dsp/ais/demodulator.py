"""Turn blocks of samples into AIS frames."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coherer_core.frames.batch import Batch
from coherer_core.frames.header import CLEAN, FRAME
from coherer_core.frames.signal import SampleFormat, Signal
from coherer_core.kernels import Array, Record, kernel
from coherer_dsp.ais import BIT, RATE_HZ, SLOT, burst_detector, classifier
from coherer_dsp.ais.burst_detector import (
    AFTER,
    BEFORE,
    CELL,
    MAX_SLOTS,
    MIN_SPACING,
    POWER_CELLS,
    Thresholds,
)
from coherer_dsp.ais.carrier_removal import CarrierRemover
from coherer_dsp.ais.channeliser import NOISE_BANDWIDTH_HZ, Channeliser
from coherer_dsp.ais.image_rejection import SEGMENT, leakage_state, reject_images
from coherer_dsp.blocks import Block

MARGIN = 40 * BIT  # samples kept on each side of a burst's slots
BODY_CELLS = 3 * SLOT // 4 // CELL  # cells that even a short burst fills
PREAMBLE_CORRELATION = 0.75  # noise hardly ever correlates this well with the preamble
EFFORTS = {
    "fast": Thresholds(power_ratio=1.7, tone=0.4, slots_before=0),
    "balanced": Thresholds(power_ratio=1.5, tone=0.25, slots_before=0),
    "max": Thresholds(power_ratio=1.4, tone=0.2, slots_before=1),
}


class Workspace(NamedTuple):
    filtered: Array
    frequency: Array
    mmsi_masks: Array


@kernel
def message_probability(snr_db: float, correlation: float, overlapped: bool) -> float:
    """The probability that a frame holds a message: a curve fitted to simulated traffic.

    A frame with no preamble that starts in a busy channel is nearly always the rest of a burst.
    """
    ceiling = 0.9 if correlation > PREAMBLE_CORRELATION else 0.07 if overlapped else 0.55
    return float(ceiling / (1 + np.exp((5.5 - snr_db) / 0.9)))


@kernel
def make_frame(
    samples: Array, power: Array, tones: Array, c: int, noise: float, thresholds: Thresholds,
    work: Workspace, frame: Record,
) -> None:  # fmt: skip
    """Fill in the frame for cell `c`. `sample` and `span_at` are left as indices of `samples`."""
    audio, body = len(tones) > 0, burst_detector.mean(power, c + 1, BODY_CELLS)
    if audio:  # its power says nothing of a burst's length
        start, slots, slots_before, overlapped = c * CELL, MAX_SLOTS, 0, False
        signal, ratio = body, tones[c] / max(1 - tones[c], 1e-3)
    else:
        start, slots = (c + 1) * CELL, burst_detector.busy_slots(power, c, noise)
        before = burst_detector.mean(power, c - POWER_CELLS, POWER_CELLS)
        overlapped = before > burst_detector.BUSY_RATIO * noise
        signal = max(body - noise, 0.01 * noise)
        slots_before = thresholds.slots_before * overlapped
        ratio = signal / noise
    frame.sample, frame.span_lead = start, MARGIN + slots_before * SLOT
    frame.span_at = start - frame.span_lead
    frame.span_count = frame.span_lead + slots * SLOT + MARGIN
    frame.level = np.sqrt(signal)
    frame.snr_db = min(10 * np.log10(ratio * NOISE_BANDWIDTH_HZ / 9600), 99)

    frequency = work.frequency[: slots * SLOT + MARGIN]
    filtered = work.filtered[: len(frequency) + BIT]
    classifier.discriminate(samples[start - classifier.LEAD :], audio, filtered, frequency)
    correlation = classifier.classify(frequency, audio, work.mmsi_masks, frame)
    chance = message_probability(frame.snr_db, correlation, overlapped)
    frame.chance = 1.0 if frame.flags & CLEAN else chance


@kernel
def scan(
    samples: Array, power: Array, tones: Array, first_cell: int, thresholds: Thresholds,
    state: Record, work: Workspace, frames: Array,
) -> int:  # fmt: skip
    """Test each cell of one channel that has its context. Returns the number of frames made."""
    found = 0
    burst_detector.cell_powers(samples, power)
    burst_detector.tone_fractions(samples, tones)
    for c in range(BEFORE, len(power) - AFTER):
        noise = burst_detector.track_noise_floor(
            power, c + AFTER - POWER_CELLS, first_cell + c, state
        )
        has_samples = power[c + 1] > 0
        if has_samples and burst_detector.starts_frame(
            power, tones, c, first_cell + c, noise, thresholds, state
        ):
            make_frame(samples, power, tones, c, noise, thresholds, work, frames[found])
            found += 1
    return found


class Demodulator:
    """Frames come 0.15 s after their start, since a burst may be five slots long."""

    longest_tone_s = math.inf  # it removes carriers itself, from each channel

    @staticmethod
    def frame_signal(signal: Signal) -> Signal:
        return Signal(signal.protocol, SampleFormat.CF32, RATE_HZ, audio=signal.audio)

    def __init__(self, signal: Signal, effort: str) -> None:
        self.signal, self.effort = self.frame_signal(signal), effort
        # Where the channels mirror each other, a burst gives a far better estimate than noise does.
        self.rejects_images = signal.offset_hz == 0
        self._channeliser = Channeliser(signal)
        self.geometry = self._channeliser.geometry
        longest = MAX_SLOTS * SLOT + 2 * MARGIN
        self._work = Workspace(
            np.zeros(longest, np.complex64),
            np.zeros(longest, np.float32),
            np.zeros(2 * classifier.HEADER_BITS, np.uint32),
        )
        self._states = [burst_detector.channel_state() for _ in "AB"]
        for state in self._states:
            state.last_frame_cell = state.frame_cells = -2 * SLOT
        self._history: Array | None = None  # the samples that the next cells need, by channel
        self._first = 0  # the index of the first of them
        self._carriers = CarrierRemover(signal)
        self._carrier_free = 0  # the index of the first sample that may still hold a carrier
        self._cleaned = 0  # the index of the first sample that may still hold an image
        self._leakage = leakage_state()

    def demodulate(self, block: Block) -> Iterator[Batch]:
        first, end = map(
            self._channeliser.index, (block.first_sample, block.first_sample + block.count)
        )
        if self._history is None:
            self._first = (first // CELL - BEFORE - AFTER) * CELL
            self._history = np.zeros((2, first - self._first), np.complex64)
            self._carrier_free, self._cleaned = first, first // SEGMENT * SEGMENT
            self._carriers.resume()
        samples = self._extended(self._history, end - first)
        self._channeliser.fill(block, samples[:, first - self._first :])
        yield self._frames_in(samples, self._clean(samples, samples.shape[1], False))

    def flush(self) -> Iterator[Batch]:
        if self._history is not None:
            samples = self._extended(self._history, AFTER * CELL)
            self._clean(samples, self._history.shape[1], True)  # which leaves only padding
            yield self._frames_in(samples, samples.shape[1])
            self._history = None

    @staticmethod
    def _extended(history: Array, count: int) -> Array:
        samples = np.zeros((2, history.shape[1] + count), np.complex64)
        samples[:, : history.shape[1]] = history
        return samples

    def _clean(self, samples: Array, end: int, is_last: bool) -> int:
        """Remove carriers and images up to `end`. Returns how many of all the samples are ready."""
        if self.signal.audio:
            return samples.shape[1]
        new = samples[:, self._carrier_free - self._first : end]
        self._carrier_free += self._carriers.remove(new, is_last)
        ready = None if is_last else self._carrier_free - self._first
        a, b = samples[:, self._cleaned - self._first : ready]
        self._cleaned += reject_images(a, b, self._leakage)
        return self._cleaned - self._first

    def _frames_in(self, samples: Array, ready: int) -> Batch:
        cells = ready // CELL
        power = np.empty(cells, np.float32)
        tones = np.empty(cells if self.signal.audio else 0, np.float32)
        candidates, found = np.zeros(2 * (cells // MIN_SPACING + 1), FRAME), 0
        for channel, state in enumerate(self._states):
            new = candidates[found:]
            count = scan(
                samples[channel], power, tones, self._first // CELL, EFFORTS[self.effort], state,
                self._work, new,
            )  # fmt: skip
            new["channel"][:count] = channel
            new["span_at"][:count] += channel * samples.shape[1]
            found += count
        frames = candidates.take(np.argsort(candidates["sample"][:found], kind="stable"))
        frames["sample"] += self._first
        for frame in frames[: np.searchsorted(frames["sample"], 0)]:  # at the very start
            frame["span_lead"] -= frame["sample"]
            frame["sample"] = 0
        done = max(cells - BEFORE - AFTER, 0) * CELL
        self._history, self._first = samples[:, done:], self._first + done
        return Batch(self.signal, frames, np.zeros(0, np.int8), samples.reshape(-1).view(np.uint8))
