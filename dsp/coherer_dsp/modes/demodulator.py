"""Turn a block of samples into Mode S frames."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from coherer_dsp.blocks import Block, Geometry
from coherer_dsp.frontend.frequency_shift import FrequencyShifter
from coherer_dsp.modes import preamble
from coherer_dsp.modes.classifier import classify
from coherer_dsp.modes.mode_ac_search import ReplySearch
from coherer_dsp.modes.preamble import CHUNK, EARLY, MARGIN, Workspace
from coherer_dsp.modes.slicer import SHORT_MESSAGE_LLR, head_snr_db, refine_start, soft_slice
from coherer_dsp.modes.waveform import (
    LONG_BITS,
    LONG_CHIPS,
    PREAMBLE_CHIPS,
    SHORT_BITS,
    SHORT_CHIPS,
    Waveform,
    waveform,
)
from coherer_queues.frames.batch import Batch
from coherer_queues.frames.header import CLEAN, FRAME
from coherer_queues.frames.samples import unpack_samples
from coherer_queues.frames.signal import Signal
from coherer_queues.kernels import Array, kernel

# Frames lie further apart than this, and the decoder moves one by much less than half of it.
# So no two frames can give the same message, even if one is decoded an hour after the other.
SPACING_CHIPS = 2.4
SPAN_LEAD_CHIPS = 4  # samples kept on each side of a burst, for the decoder's filter


NEGLIGIBLE_HZ = 100e3  # off centre: transponders are further off than this themselves


class Thresholds(NamedTuple):
    """Detection thresholds. Lower values detect more bursts, and give more false alarms."""

    pulse_to_noise: float  # preamble pulses over the noise floor
    pulse_to_quiet: float  # preamble pulses over the quiet chips between them
    data_to_noise: float  # the data's mean magnitude over the noise floor
    head_snr_db: float  # of the preamble and the first 8 bits
    snr_db: float
    overlapped_snr_db: float  # a head SNR this high is enough: another burst may overlap the rest


EFFORTS = {
    "fast": Thresholds(2.3, 1.9, 1.6, 8.0, 8.0, math.inf),
    "balanced": Thresholds(1.8, 1.5, 1.35, 4.5, 4.0, math.inf),
    "max": Thresholds(1.7, 1.4, 1.3, 4.0, 0.0, 7.0),
}
# In a decimated stream the filter takes most of the CPU, so `fast` can afford weaker frames.
DECIMATED_EFFORTS = EFFORTS | {"fast": EFFORTS["fast"]._replace(head_snr_db=7.0, snr_db=7.0)}


@kernel
def message_probability(snr_db: float) -> float:
    """The probability that a frame holds a message: a curve fitted to simulated traffic."""
    return float(0.98 / (1 + np.exp((8.8 - snr_db) / 0.9)) + 0.01 / (1 + np.exp(3 - snr_db)))


@kernel
def scan_chunk(
    count: int, wave: Waveform, thresholds: Thresholds, work: Workspace, frames: Array, soft: Array
) -> int:
    """Find the bursts that start in the chunk's first `count` magnitudes, and say how many.

    A frame's `fraction` is left as its start, in magnitudes.
    """
    magnitude, searched = work.rows[0], count + 2 * MARGIN
    whole, half = work.rows[1, :searched], work.rows[2, :searched]
    quiet, score = work.rows[3, :searched], work.rows[4, :searched]
    noise = preamble.noise_floor(magnitude[MARGIN : MARGIN + count])
    if count < CHUNK:  # the stream's end, which one burst may fill
        noise = min(noise, work.last_noise[0])
    work.last_noise[0] = noise
    preamble.pulse_level(magnitude, wave.pulse_at[0], wave.pulse_weights[0], whole)
    preamble.pulse_level(magnitude, wave.pulse_at[1], wave.pulse_weights[1], half)
    preamble.quiet_level(magnitude, wave.quiet_at, quiet)
    min_level = thresholds.pulse_to_noise * noise
    preamble.threshold_preambles(
        whole, half, quiet, min_level, thresholds.pulse_to_quiet, score, work.candidates
    )

    found, radius = 0, math.ceil(SPACING_CHIPS * wave.chip)
    body_from, body_count = int(PREAMBLE_CHIPS * wave.chip), int(2 * SHORT_BITS * wave.chip)
    eights = work.candidates.view(np.uint64)  # most are 0, so skip them eight at a time
    for eight in range(MARGIN // 8, (MARGIN + count + 7) // 8):
        if eights[eight] == 0:
            continue
        for at in range(8 * eight, min(8 * eight + 8, MARGIN + count)):
            if not (work.candidates[at] and preamble.is_peak(score, at, radius)):
                continue
            body = preamble.mean(magnitude[at + body_from : at + body_from + body_count])
            if body < thresholds.data_to_noise * noise or body < 0.3 * score[at]:
                continue
            start = at + (0.5 if half[at] > whole[at] else 0.0)
            head_db = head_snr_db(magnitude, start, wave, work.chips)
            if head_db < thresholds.head_snr_db:
                continue
            start = refine_start(magnitude, start, wave, work.chips)
            amplitude, snr_db = soft_slice(magnitude, start, wave, work.chips, soft[found])
            if snr_db >= thresholds.snr_db or (
                head_db >= thresholds.overlapped_snr_db and amplitude > 0
            ):
                frame = frames[found]
                frame.fraction, frame.level, frame.snr_db = start, amplitude, snr_db
                known_format = classify(soft[found], work.chips[0], frame)
                frame.chance = (
                    1.0
                    if frame.flags & CLEAN
                    else message_probability(snr_db - 2 * (not known_format))
                )
                found += 1
    return found


@kernel
def scan(
    raw: Array,
    sample_format: int,
    first: int,
    end: int,
    offset: int,
    waves: Array,
    thresholds: Thresholds,
    work: Workspace,
    frames: Array,
    soft: Array,
) -> tuple[int, int]:
    """Scan chunks from sample `first` of `raw` towards `end`, while there is room for their frames.

    Sample n of `raw` is sample n + `offset` of the stream. Returns the number of frames, and the
    sample at which to go on.
    """
    wave = waves[0]  # Numba unboxes an array much faster than a record
    found, step = 0, wave.decimation
    lead = math.ceil(SPAN_LEAD_CHIPS * wave.chip * step)
    while first < end and found + CHUNK // 4 <= len(frames):
        origin = first - (MARGIN + EARLY) * step
        unpack_samples(raw, sample_format, origin, work.i, work.q)
        preamble.magnitudes(work.i, work.q, wave, work.rows[0])
        count = min(CHUNK, (end - first + step - 1) // step)
        for _ in range(scan_chunk(count, wave, thresholds, work, frames[found:], soft[found:])):
            frame = frames[found]
            start = frame.fraction * step + (wave.summed - 1) / 2
            frame.sample, frame.fraction = origin + int(start), min(start - int(start), 0.999)
            frame.soft_at, frame.soft_count = found * LONG_BITS, LONG_BITS
            frame.span_at, frame.span_lead = frame.sample - lead, lead
            chips = SHORT_CHIPS if soft[found, 0] < SHORT_MESSAGE_LLR else LONG_CHIPS
            crc_passed = frame.flags & CLEAN and soft[found, 0] > 0  # all 24 bits of the CRC agree
            frame.span_count = 0 if crc_passed else math.ceil(chips * wave.chip * step) + 2 * lead
            frame.sample += offset
            if frame.sample < 0:  # timing can put a burst a little before the first sample
                frame.span_lead -= frame.sample
                frame.sample = frame.fraction = 0
            found += 1
        first += CHUNK * step
    return found, first


class Demodulator:
    """Finds the same frames in a stream wherever its blocks are cut."""

    longest_tone_s = 0.004  # many replies long, so that a run of them does not pass for a carrier

    @staticmethod
    def frame_signal(signal: Signal) -> Signal:
        return Signal(signal.protocol, signal.sample_format, signal.rate_hz)

    def __init__(self, signal: Signal, effort: str, settings: Any = None) -> None:
        self.signal = self.frame_signal(signal)
        self._shifter = FrequencyShifter(signal) if abs(signal.offset_hz) > NEGLIGIBLE_HZ else None
        self.effort = effort
        wave = waveform(signal.rate_hz)
        self._waves = np.array([wave], wave.dtype)
        self._efforts = DECIMATED_EFFORTS if wave.decimation > 1 else EFFORTS
        magnitudes = CHUNK + 2 * MARGIN + math.ceil((LONG_CHIPS + SPAN_LEAD_CHIPS) * wave.chip)
        samples = magnitudes * wave.decimation + wave.summed
        stride, before = CHUNK * int(wave.decimation), (MARGIN + EARLY) * int(wave.decimation)
        self.geometry = Geometry(stride, before, after=samples - stride - before)
        self._work = Workspace(
            np.zeros(samples, np.float32),
            np.zeros(samples, np.float32),
            np.zeros((5, magnitudes), np.float32),
            np.zeros(CHUNK + 2 * MARGIN, np.uint8),
            np.zeros((5, LONG_CHIPS), np.float32),
            np.zeros(1, np.float32),
        )
        self._frames = np.zeros(CHUNK, FRAME)
        self._soft = np.zeros((CHUNK, LONG_BITS), np.int8)
        self._replies = ReplySearch(wave, self._work) if settings and settings.mode_ac else None
        self.unsent: dict[int, Array] | None = None

    def _keep_unsent(self, batch: Batch, unsent: dict[int, Array]) -> None:
        """A frame whose CRC has passed is a long one, and goes without its samples."""
        wave, frames = self._waves[0], batch.frames[batch.frames["span_count"] == 0]
        chip = wave["chip"] * wave["decimation"]
        frames["span_count"] = math.ceil(LONG_CHIPS * chip) + 2 * math.ceil(SPAN_LEAD_CHIPS * chip)
        whole = Batch(self.signal, frames, batch.soft, batch.raw)
        unsent.update(
            (at, whole.samples(n).copy()) for n, at in enumerate(frames["sample"].tolist())
        )

    def demodulate(self, block: Block) -> Iterator[Batch]:
        raw = self._shifter.shift(block) if self._shifter else block.raw
        first = self.geometry.before
        end, offset = first + block.count, block.first_sample - first
        if self._replies:
            self._replies.search(raw, int(self.signal.sample_format), first, end, offset)
        while first < end:
            found, first = scan(
                raw,
                int(self.signal.sample_format),
                first,
                end,
                offset,
                self._waves,
                self._efforts[self.effort],
                self._work,
                self._frames,
                self._soft,
            )
            batch = Batch(self.signal, self._frames[:found], self._soft[:found].reshape(-1), raw)
            if self.unsent is not None:
                self._keep_unsent(batch, self.unsent)
            yield self._replies.merge(batch, first + offset) if self._replies else batch

    def flush(self) -> Iterator[Batch]:
        """A block holds the whole of each Mode S burst that starts in it, so none is left over."""
        if self._replies and len(last := self._replies.merge(Batch.empty(self.signal), math.inf)):
            yield last
