"""Turn blocks of samples into AIS frames."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from coherer_core.frames.batch import Batch
from coherer_core.frames.header import CLEAN, FRAME
from coherer_core.frames.signal import SampleFormat, Signal
from coherer_core.kernels import Array, Record, kernel
from coherer_dsp.ais import (
    BAUD,
    BIT_SAMPLES,
    NOISE_BANDWIDTH_HZ,
    RATE_HZ,
    SLOT_SAMPLES,
    burst_detector,
    classifier,
)
from coherer_dsp.ais.burst_detector import (
    CELL_SAMPLES,
    CELLS_AFTER,
    CELLS_BEFORE,
    MAX_SLOTS,
    MIN_SPACING_CELLS,
    POWER_CELLS,
    Thresholds,
)
from coherer_dsp.ais.carrier_removal import CarrierRemover
from coherer_dsp.ais.channeliser import Channeliser
from coherer_dsp.ais.image_rejection import SEGMENT_SAMPLES, leakage_state, reject_images
from coherer_dsp.blocks import Block

MARGIN_SAMPLES = 40 * BIT_SAMPLES  # kept on each side of a burst's slots, for the decoder's search
# The signal's power is measured over these cells.
BODY_CELLS = 3 * SLOT_SAMPLES // 4 // CELL_SAMPLES
PREAMBLE_CORRELATION = 0.75  # noise hardly ever correlates this well with the preamble
# The probability that a frame holds a message is a logistic curve of its SNR, which was fitted to
# simulated traffic. The ceiling depends on the preamble. A frame that has no preamble and starts in
# a busy channel is nearly always the rest of an earlier burst.
HALF_CEILING_SNR_DB, SNR_SCALE_DB = 5.5, 0.9
CEILING_WITH_PREAMBLE, CEILING_WITHOUT_PREAMBLE, CEILING_OVERLAPPED = 0.9, 0.55, 0.07
MIN_SIGNAL_TO_NOISE, MAX_SNR_DB = 0.01, 99  # these limits keep a frame's SNR finite
EFFORTS = {
    "fast": Thresholds(power_ratio=1.7, tone=0.4, slots_before=0),
    "balanced": Thresholds(power_ratio=1.5, tone=0.25, slots_before=0),
    "max": Thresholds(power_ratio=1.4, tone=0.2, slots_before=1),
}


class Workspace(NamedTuple):
    """The classifier's scratch arrays, since a kernel may not allocate."""

    filtered: Array
    frequency: Array
    mmsi_masks: Array


@kernel
def message_probability(snr_db: float, correlation: float, overlapped: bool) -> float:
    """Return the probability that a frame holds a message."""
    if correlation > PREAMBLE_CORRELATION:
        ceiling = CEILING_WITH_PREAMBLE
    else:
        ceiling = CEILING_OVERLAPPED if overlapped else CEILING_WITHOUT_PREAMBLE
    return float(ceiling / (1 + np.exp((HALF_CEILING_SNR_DB - snr_db) / SNR_SCALE_DB)))


@kernel
def make_frame(
    samples: Array, power: Array, tones: Array, c: int, noise: float, thresholds: Thresholds,
    work: Workspace, frame: Record,
) -> None:  # fmt: skip
    """Fill in the frame for cell `c`. Its `sample` and `span_at` are indices into `samples`."""
    audio, body = len(tones) > 0, burst_detector.mean_power(power, c + 1, BODY_CELLS)
    if audio:  # the audio's power does not show how long a burst is
        start, slots, slots_before, overlapped = c * CELL_SAMPLES, MAX_SLOTS, 0, False
        signal, ratio = body, tones[c] / max(1 - tones[c], 1e-3)
    else:
        start, slots = (c + 1) * CELL_SAMPLES, burst_detector.busy_slots(power, c, noise)
        before = burst_detector.mean_power(power, c - POWER_CELLS, POWER_CELLS)
        overlapped = before > burst_detector.BUSY_RATIO * noise
        signal = max(body - noise, MIN_SIGNAL_TO_NOISE * noise)
        slots_before = thresholds.slots_before * overlapped
        ratio = signal / noise
    frame.sample, frame.span_lead = start, MARGIN_SAMPLES + slots_before * SLOT_SAMPLES
    frame.span_at = start - frame.span_lead
    frame.span_count = frame.span_lead + slots * SLOT_SAMPLES + MARGIN_SAMPLES
    frame.level = np.sqrt(signal)
    frame.snr_db = min(10 * np.log10(ratio * NOISE_BANDWIDTH_HZ / BAUD), MAX_SNR_DB)

    frequency = work.frequency[: slots * SLOT_SAMPLES + MARGIN_SAMPLES]
    filtered = work.filtered[: len(frequency) + BIT_SAMPLES]
    classifier.discriminate(samples[start - classifier.LEAD_SAMPLES :], audio, filtered, frequency)
    correlation = classifier.classify(frequency, audio, work.mmsi_masks, frame)
    chance = message_probability(frame.snr_db, correlation, overlapped)
    frame.chance = 1.0 if frame.flags & CLEAN else chance


@kernel
def scan(
    samples: Array, power: Array, tones: Array, first_cell: int, thresholds: Thresholds,
    state: Record, work: Workspace, frames: Array,
) -> int:  # fmt: skip
    """Test each cell of one channel that has enough context. Return the number of frames made."""
    found = 0
    burst_detector.cell_powers(samples, power)
    burst_detector.tone_fractions(samples, tones)
    for c in range(CELLS_BEFORE, len(power) - CELLS_AFTER):
        noise = burst_detector.track_noise_floor(
            power, c + CELLS_AFTER - POWER_CELLS, first_cell + c, state
        )
        has_samples = power[c + 1] > 0
        if has_samples and burst_detector.starts_frame(
            power, tones, c, first_cell + c, noise, thresholds, state
        ):
            make_frame(samples, power, tones, c, noise, thresholds, work, frames[found])
            found += 1
    return found


class Demodulator:
    """Detects AIS bursts. A frame comes 0.15 s after its start, as a burst may fill five slots."""

    longest_tone_s = math.inf  # `CarrierRemover` takes the place of the front end's carrier removal

    @staticmethod
    def frame_signal(signal: Signal) -> Signal:
        return Signal(signal.protocol, SampleFormat.CF32, RATE_HZ, audio=signal.audio)

    def __init__(self, signal: Signal, effort: str) -> None:
        self.signal, self.effort = self.frame_signal(signal), effort
        # When the channels mirror each other, a burst reveals the IQ imbalance far better than the
        # noise that the front end would use.
        self.rejects_images = signal.offset_hz == 0
        self._channeliser = Channeliser(signal)
        self.geometry = self._channeliser.geometry
        longest = MAX_SLOTS * SLOT_SAMPLES + 2 * MARGIN_SAMPLES
        self._work = Workspace(
            np.zeros(longest, np.complex64),
            np.zeros(longest, np.float32),
            np.zeros(2 * classifier.HEADER_BITS, np.uint32),
        )
        self._states = [burst_detector.channel_state() for _ in "AB"]
        self._history: Array | None = None  # the samples that the next cells need, by channel
        self._history_start = 0  # the stream index of the history's first sample
        self._carriers = CarrierRemover(signal)
        self._carrier_free = 0  # the index of the first sample that may still hold a carrier
        self._image_free = 0  # the index of the first sample that may still hold an image
        self._leakage = leakage_state()

    def demodulate(self, block: Block) -> Iterator[Batch]:
        return self._detect(block, self._channeliser.filter(block))

    def begin(self, block: Block, executor: Executor) -> Callable[[], Iterator[Batch]]:
        """Channelise a block on another thread, and return the function that yields its frames."""
        filtering = executor.submit(self._channeliser.filter, block)
        return lambda: self._detect(block, filtering.result())

    def _detect(self, block: Block, channels: Array) -> Iterator[Batch]:
        first = self._channeliser.index(block.first_sample)
        if self._history is None:
            self._history_start = (
                first // CELL_SAMPLES - CELLS_BEFORE - CELLS_AFTER
            ) * CELL_SAMPLES
            self._history = np.zeros((2, first - self._history_start), np.complex64)
            self._carrier_free, self._image_free = first, first // SEGMENT_SAMPLES * SEGMENT_SAMPLES
            self._carriers.resume()
        samples = np.concatenate([self._history, channels], axis=1)
        yield self._frames_in(samples, self._clean(samples, samples.shape[1], False))

    def flush(self) -> Iterator[Batch]:
        if self._history is not None:
            samples = np.pad(self._history, ((0, 0), (0, CELLS_AFTER * CELL_SAMPLES)))
            self._clean(samples, self._history.shape[1], True)  # only padding is left undone
            yield self._frames_in(samples, samples.shape[1])
            self._history = None

    def _clean(self, samples: Array, end: int, is_last: bool) -> int:
        """Remove carriers and images up to `end`, and return how many of `samples` are ready."""
        if self.signal.audio:
            return samples.shape[1]
        new = samples[:, self._carrier_free - self._history_start : end]
        self._carrier_free += self._carriers.remove(new, is_last)
        ready = None if is_last else self._carrier_free - self._history_start
        a, b = samples[:, self._image_free - self._history_start : ready]
        self._image_free += reject_images(a, b, self._leakage)
        return self._image_free - self._history_start

    def _frames_in(self, samples: Array, ready: int) -> Batch:
        """Detect the frames in the first `ready` samples, and keep what the next block needs."""
        cells = ready // CELL_SAMPLES
        power = np.empty(cells, np.float32)
        tones = np.empty(cells if self.signal.audio else 0, np.float32)
        candidates, found = np.zeros(2 * (cells // MIN_SPACING_CELLS + 1), FRAME), 0
        for channel, state in enumerate(self._states):
            new = candidates[found:]
            count = scan(
                samples[channel], power, tones, self._history_start // CELL_SAMPLES,
                EFFORTS[self.effort], state, self._work, new,
            )  # fmt: skip
            new["channel"][:count] = channel
            new["span_at"][:count] += channel * samples.shape[1]
            found += count
        frames = candidates.take(np.argsort(candidates["sample"][:found], kind="stable"))
        frames["sample"] += self._history_start
        for frame in frames[: np.searchsorted(frames["sample"], 0)]:  # frames before sample 0
            frame["span_lead"] -= frame["sample"]
            frame["sample"] = 0
        done = max(cells - CELLS_BEFORE - CELLS_AFTER, 0) * CELL_SAMPLES
        self._history, self._history_start = samples[:, done:], self._history_start + done
        return Batch(self.signal, frames, np.zeros(0, np.int8), samples.reshape(-1).view(np.uint8))
