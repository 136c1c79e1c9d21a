"""Turn a block of samples into Mode S frames."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from coherer_core.frames.batch import Batch
from coherer_core.frames.header import CLEAN, FRAME
from coherer_core.frames.signal import SampleFormat, Signal
from coherer_core.kernels import Array, boxed, kernel
from coherer_dsp.blocks import Block, Geometry
from coherer_dsp.frontend.decimation import Decimator
from coherer_dsp.frontend.frequency_shift import FrequencyShifter
from coherer_dsp.modes import coherent_detector, magnitude_detector, preamble, segments, slicer
from coherer_dsp.modes.formats import LONG_BITS
from coherer_dsp.modes.mode_ac_search import HeldReplies, ReplySearch
from coherer_dsp.modes.overlaps import join_overlapping
from coherer_dsp.modes.preamble import CHUNK, EARLY, MARGIN, Workspace
from coherer_dsp.modes.slicer import SHORT_MESSAGE_LLR
from coherer_dsp.modes.thresholds import EFFORTS, threshold_table
from coherer_dsp.modes.waveform import LONG_CHIPS, SHORT_CHIPS, waveform

SPAN_LEAD_CHIPS = 4  # A frame keeps this much on each side of its burst, for the decoder's filter.
# A smaller tuning offset is not removed, since transponders are further off frequency themselves.
NEGLIGIBLE_OFFSET_HZ = 100e3
# A stream above the first rate is decimated, to the second rate or a little more. That rate holds a
# transponder's whole band, and gives the most messages.
MAX_FRAME_RATE_HZ, DECIMATED_RATE_HZ = 20e6, 8e6
# Correlation peaks lie at least 4 samples apart, and inserting a frame needs two spare places.
MAX_CHUNK_FRAMES = CHUNK // 4 + coherent_detector.MAX_BURSTS + 2
# A scanner that starts in mid-stream first scans this many chunks of the previous block. The last
# chunk leaves its subtractions, and a short last chunk takes the noise floor of the one before.
RUN_IN_CHUNKS = 2


@kernel
def scan(
    raw: Array, sample_format: int, first: int, end: int, offset: int, boxed_state: Array,
    effort: int, work: Workspace, chips: slicer.Workspace, frames: Array, soft: Array,
) -> tuple[int, int, int]:  # fmt: skip
    """Scan chunks from sample `first` of `raw` towards `end`, while there is room for their frames.

    Sample n of `raw` is sample n + `offset` of the stream. Return the number of frames, the rows
    of `soft` that were used, and the sample at which to resume.
    """
    state = boxed_state[0]
    wave, detector, efforts = state.wave, state.detector, state.efforts[: effort + 1]
    found, rows_used, step = 0, 0, wave.decimation
    lead = math.ceil(SPAN_LEAD_CHIPS * wave.chip_samples * step)
    while first < end and rows_used + MAX_CHUNK_FRAMES <= len(frames):
        # 1. Measure the chunk's levels and its noise floor.
        origin = first - (MARGIN + EARLY) * step
        count = min(CHUNK, (end - first + step - 1) // step)
        chunk = preamble.open_chunk(raw, sample_format, origin, count, wave, work)
        noise = segments.noise_floor(work.levels, count)
        if count < CHUNK:  # The stream's last chunk is short, and one burst may fill it.
            noise = min(noise, work.last_noise[0])
        work.last_noise[0] = noise

        # 2. Detect bursts by magnitude, and then coherently if the effort allows.
        new, rows = frames[found:], soft[rows_used:]
        bursts = magnitude_detector.detect(chunk, noise, wave, efforts, work, chips, new, rows)
        if efforts[-1].power_to_noise < math.inf:
            follows = detector.next_chunk == first + offset
            coherent_detector.load_residual(chunk, follows, work, detector)
            detector.next_chunk = first + offset + CHUNK * step
            bursts = coherent_detector.detect(
                count, noise, wave, efforts, chips, work, detector, new, rows, bursts
            )

        # 3. Give each frame its place in the stream, its soft bits and its span of samples.
        first_row = rows_used
        for frame in new[:bursts]:
            preamble.locate_frame(frame, origin, wave)
            row = first_row + frame.soft_at
            frame.soft_at, frame.soft_count = row * LONG_BITS, LONG_BITS
            frame.span_at, frame.span_lead = frame.sample - lead, lead
            length_chips = SHORT_CHIPS if soft[row, 0] < SHORT_MESSAGE_LLR else LONG_CHIPS
            # A clean long message has passed all 24 bits of the CRC, and needs no samples.
            crc_passed = frame.flags & CLEAN and soft[row, 0] > 0
            frame.span_count = (
                0 if crc_passed else math.ceil(length_chips * wave.chip_samples * step) + 2 * lead
            )
            frame.sample += offset
            if frame.sample < 0:  # Timing recovery can put a burst just before the first sample.
                frame.span_lead -= frame.sample
                frame.sample = frame.fraction = 0
            rows_used = max(rows_used, row + 1)
        found, first = found + bursts, first + CHUNK * step
    return found, rows_used, first


def _copy(frames: Array) -> Array:
    """Copy frames as bytes, since NumPy copies records field by field, slowly."""
    return frames.view(np.uint8).copy().view(FRAME)


class Scan(NamedTuple):
    """The bursts in one block."""

    replies: tuple[Array, Array] | None  # the frames and soft bits of Mode A/C, if it is decoded
    batches: Iterable[tuple[Batch, int]]  # of Mode S, each with the sample that the search reached


class Scanner:
    """Scans consecutive blocks on one thread, with its own workspaces."""

    def __init__(self, signal: Signal, mode_ac: bool) -> None:
        self._signal = Demodulator.frame_signal(signal)
        factor = round(signal.rate_hz / self._signal.rate_hz)
        off_centre = abs(signal.offset_hz) > NEGLIGIBLE_OFFSET_HZ
        self._shifter = FrequencyShifter(signal) if off_centre and factor == 1 else None
        self.wave = wave = waveform(self._signal.rate_hz)
        burst_samples = math.ceil((LONG_CHIPS + SPAN_LEAD_CHIPS) * wave.chip_samples)
        magnitude_samples = CHUNK + 2 * MARGIN + burst_samples
        step = int(wave.decimation)  # A NumPy integer would slow all arithmetic on blocks.
        input_samples = magnitude_samples * step + int(wave.summed)
        stride, before = CHUNK * step, (MARGIN + EARLY) * step
        geometry, self._before = Geometry(stride, before, input_samples - stride - before), before
        self._decimator = Decimator(signal, factor, geometry) if factor > 1 else None
        self.geometry = self._decimator.geometry if self._decimator else geometry
        self._state = boxed(
            wave=wave,
            detector=coherent_detector.new_detector(wave),
            efforts=threshold_table(filtered=wave.summed > 1),
        )
        self._work = preamble.new_workspace(input_samples, magnitude_samples)
        self._chips = slicer.new_workspace()
        self._frames = np.zeros(CHUNK, FRAME)
        self._soft = np.zeros((CHUNK, LONG_BITS), np.int8)
        self._replies = ReplySearch(wave, self._work) if mode_ac else None

    def carry(self) -> bytes:
        """Return all that the next block's frames depend on, besides that block's samples."""
        detector = self._state["detector"]
        residuals = (detector[name][0, CHUNK:] for name in ("residual_i", "residual_q"))
        parts = self._work.last_noise, detector["next_chunk"], *residuals
        return b"".join(part.tobytes() for part in parts)

    def scan(self, block: Block, effort: str) -> Scan:
        """Search a block. Its Mode S search proceeds as the result's batches are read."""
        block = self._decimator.decimate(block) if self._decimator else block
        raw = self._shifter.shift(block) if self._shifter else block.raw
        sample_format, start = int(self._signal.sample_format), self._before
        end, offset = start + block.count, block.first_sample - start

        def batches(first: int) -> Iterator[tuple[Batch, int]]:
            while first < end:
                found, rows, first = scan(
                    raw, sample_format, first, end, offset, self._state,
                    list(EFFORTS).index(effort), self._work, self._chips, self._frames, self._soft,
                )  # fmt: skip
                frames, soft = self._frames[:found], self._soft[:rows].reshape(-1)
                yield Batch(self._signal, frames, soft, raw), first + offset

        if self._replies is None:
            return Scan(None, batches(start))
        return Scan(self._replies.search(raw, sample_format, start, end, offset), batches(start))

    def scan_after(self, run_in: Block | None, block: Block, effort: str) -> tuple[bytes, Scan]:
        """Search a block in mid-stream. Return the carry that the run-in gave, and the bursts."""
        if run_in:
            list(self.scan(run_in, effort).batches)
        carry, (replies, batches) = self.carry(), self.scan(block, effort)
        copies = [
            (replace(batch, frames=_copy(batch.frames), soft=batch.soft.copy()), reached)
            for batch, reached in batches
        ]
        return carry, Scan(replies, copies)


class Demodulator:
    """The DSP stage for Mode S. It finds the same frames wherever a stream's blocks are cut."""

    longest_tone_s = 0.004  # many replies long, so that a run of them does not pass for a carrier

    @staticmethod
    def frame_signal(signal: Signal) -> Signal:
        if signal.rate_hz > MAX_FRAME_RATE_HZ:
            factor = signal.rate_hz // DECIMATED_RATE_HZ
            return Signal(signal.protocol, SampleFormat.CF32, signal.rate_hz / factor)
        return Signal(signal.protocol, signal.sample_format, signal.rate_hz)

    def __init__(self, signal: Signal, effort: str, settings: Any = None) -> None:
        self.signal, self.effort, self._input = self.frame_signal(signal), effort, signal
        mode_ac = bool(settings and settings.mode_ac)
        self._scanner = Scanner(signal, mode_ac)  # It has scanned the latest finished block.
        self._spare_scanners: list[Scanner] = []
        self._run_in: Block | None = None  # the end of the latest block that was begun
        wave, self.geometry = self._scanner.wave, self._scanner.geometry
        self._input_chip_samples = float(wave.chip_samples * wave.decimation)
        self._replies = HeldReplies(wave) if mode_ac else None
        self.unsent: dict[int, Array] | None = None

    def _keep_unsent(self, batch: Batch, unsent: dict[int, Array]) -> None:
        """Copy into `unsent` the samples of the clean long frames, which travel without them."""
        chip, frames = self._input_chip_samples, batch.frames[batch.frames["span_count"] == 0]
        frames["span_count"] = math.ceil(LONG_CHIPS * chip) + 2 * math.ceil(SPAN_LEAD_CHIPS * chip)
        whole = Batch(self.signal, frames, batch.soft, batch.raw)
        unsent.update(
            (at, whole.samples(n).copy()) for n, at in enumerate(frames["sample"].tolist())
        )

    def demodulate(self, block: Block) -> Iterator[Batch]:
        return self._merged(self._scanner.scan(block, self.effort))

    def begin(self, block: Block, executor: Executor) -> Callable[[], Iterator[Batch]]:
        """Scan a block on another thread, and return the function that yields its frames.

        The scan starts from a carry that a short run-in gives. If the true carry turns out to
        differ, the block is scanned again, so the frames are always those of `demodulate`.
        """
        spares, mode_ac = self._spare_scanners, self._replies is not None
        scanner = spares.pop() if spares else Scanner(self._input, mode_ac)
        scanning = executor.submit(scanner.scan_after, self._run_in, block, self.effort)
        stride, size = self.geometry.stride, self._input.sample_format.sample_bytes
        skipped = max(math.ceil(block.count / stride) - RUN_IN_CHUNKS, 0) * stride
        count = block.count - skipped
        end = (self.geometry.before + skipped + RUN_IN_CHUNKS * stride + self.geometry.after) * size
        self._run_in = Block(block.raw[skipped * size : end], block.first_sample + skipped, count)

        def finish() -> Iterator[Batch]:
            (carry, found), spare = scanning.result(), scanner
            if carry == self._scanner.carry():
                self._scanner, spare = scanner, self._scanner
                yield from self._merged(found)
            else:
                yield from self.demodulate(block)
            spares.append(spare)

        return finish

    def _merged(self, found: Scan) -> Iterator[Batch]:
        """Yield a block's batches, with the Mode A/C replies in order among their frames."""
        if self._replies and found.replies:
            self._replies.add(*found.replies)
        for batch, reached in found.batches:
            if self.unsent is not None:
                self._keep_unsent(batch, self.unsent)
            if self._replies:
                batch = self._replies.merge(batch, reached)
            join_overlapping(batch.frames, batch.soft, self._input_chip_samples)
            yield batch

    def flush(self) -> Iterator[Batch]:
        """Yield the Mode A/C replies that are still held. No Mode S frame outlasts its block."""
        if self._replies and len(last := self._replies.merge(Batch.empty(self.signal), math.inf)):
            yield last
