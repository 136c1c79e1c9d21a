"""Turn a block of samples into Mode S frames."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from coherer_core.frames.batch import Batch
from coherer_core.frames.header import CLEAN, FRAME
from coherer_core.frames.samples import unpack_samples
from coherer_core.frames.signal import Signal
from coherer_core.kernels import Array, boxed, kernel
from coherer_dsp.blocks import Block, Geometry
from coherer_dsp.frontend.frequency_shift import FrequencyShifter
from coherer_dsp.modes import coherent_detector, magnitude_detector, preamble
from coherer_dsp.modes.mode_ac_search import ReplySearch
from coherer_dsp.modes.overlaps import join_overlapping
from coherer_dsp.modes.preamble import CHUNK, EARLY, MARGIN, Workspace
from coherer_dsp.modes.slicer import SHORT_MESSAGE_LLR
from coherer_dsp.modes.thresholds import EFFORTS, ladder
from coherer_dsp.modes.waveform import LONG_BITS, LONG_CHIPS, SHORT_CHIPS, waveform

SPAN_LEAD_CHIPS = 4  # samples kept on each side of a burst, for the decoder's filter
NEGLIGIBLE_HZ = 100e3  # off centre: transponders are further off than this themselves
CHUNK_FRAMES = CHUNK // 4 + coherent_detector.MAX_BURSTS + 2  # the room that one chunk may need


@kernel
def scan(
    raw: Array, sample_format: int, first: int, end: int, offset: int, shared: Array,
    effort: int, work: Workspace, frames: Array, soft: Array,
) -> tuple[int, int]:  # fmt: skip
    """Scan chunks from sample `first` of `raw` towards `end`, while there is room for their frames.

    Sample n of `raw` is sample n + `offset` of the stream. Returns the number of frames, and the
    sample at which to go on.
    """
    wave, detector, magnitude = shared[0].wave, shared[0].detector, work.rows[0]
    rungs = shared[0].ladder[: effort + 1]
    found, rows_used, step = 0, 0, wave.decimation
    lead = math.ceil(SPAN_LEAD_CHIPS * wave.chip * step)
    while first < end and rows_used + CHUNK_FRAMES <= len(frames):
        origin = first - (MARGIN + EARLY) * step
        unpack_samples(raw, sample_format, origin, work.i, work.q)
        preamble.magnitudes(work.i, work.q, wave, magnitude)
        count = min(CHUNK, (end - first + step - 1) // step)
        noise = preamble.noise_floor(magnitude[MARGIN : MARGIN + count])
        if count < CHUNK:  # the stream's end, which one burst may fill
            noise = min(noise, work.last_noise[0])
        work.last_noise[0] = noise

        new, rows = frames[found:], soft[rows_used:]
        bursts = magnitude_detector.detect(count, noise, wave, rungs, work, new, rows)
        if rungs[-1].power_to_noise < math.inf:
            follows = detector.next_chunk == first + offset
            coherent_detector.load(
                work.i[: len(magnitude)], work.q[: len(magnitude)], follows, detector
            )
            detector.next_chunk = first + offset + CHUNK * step
            bursts = coherent_detector.detect(
                count, noise, wave, rungs, work, detector, new, rows, bursts
            )
        first_row = rows_used
        for frame in new[:bursts]:
            start, row = frame.fraction * step + (wave.summed - 1) / 2, first_row + frame.soft_at
            frame.sample, frame.fraction = origin + int(start), min(start - int(start), 0.999)
            frame.soft_at, frame.soft_count = row * LONG_BITS, LONG_BITS
            frame.span_at, frame.span_lead = frame.sample - lead, lead
            chips = SHORT_CHIPS if soft[row, 0] < SHORT_MESSAGE_LLR else LONG_CHIPS
            crc_passed = frame.flags & CLEAN and soft[row, 0] > 0  # all 24 bits of the CRC agree
            frame.span_count = 0 if crc_passed else math.ceil(chips * wave.chip * step) + 2 * lead
            frame.sample += offset
            if frame.sample < 0:  # timing can put a burst a little before the first sample
                frame.span_lead -= frame.sample
                frame.sample = frame.fraction = 0
            rows_used = max(rows_used, row + 1)
        found, first = found + bursts, first + CHUNK * step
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
        self._span_chip = wave.chip * wave.decimation
        magnitudes = CHUNK + 2 * MARGIN + math.ceil((LONG_CHIPS + SPAN_LEAD_CHIPS) * wave.chip)
        samples = magnitudes * wave.decimation + wave.summed
        stride, before = CHUNK * int(wave.decimation), (MARGIN + EARLY) * int(wave.decimation)
        self.geometry = Geometry(stride, before, after=samples - stride - before)
        self._shared = boxed(
            wave=wave,
            detector=coherent_detector.new_detector(wave),
            ladder=ladder(wave.decimation > 1),
        )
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
        chip, frames = self._span_chip, batch.frames[batch.frames["span_count"] == 0]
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
                self._shared,
                list(EFFORTS).index(self.effort),
                self._work,
                self._frames,
                self._soft,
            )
            frames = self._frames[:found]
            soft = self._soft.reshape(-1)[: frames["soft_at"].max(initial=0) + LONG_BITS]
            batch = Batch(self.signal, frames, soft, raw)
            if self.unsent is not None:
                self._keep_unsent(batch, self.unsent)
            if self._replies:
                batch = self._replies.merge(batch, first + offset)
            join_overlapping(batch.frames, batch.soft, self._span_chip)
            yield batch

    def flush(self) -> Iterator[Batch]:
        """A block holds the whole of each Mode S burst that starts in it, so none is left over."""
        if self._replies and len(last := self._replies.merge(Batch.empty(self.signal), math.inf)):
            yield last
