"""Turn a block of samples into Mode S frames."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coherer_dsp.blocks import Block, Geometry
from coherer_dsp.centring import Centring
from coherer_dsp.modes import preamble
from coherer_dsp.modes.guess import guess
from coherer_dsp.modes.slicer import first_look, head_snr_db, refine_start
from coherer_dsp.modes.waveform import (
    LONG_BITS,
    LONG_CHIPS,
    PREAMBLE_CHIPS,
    SHORT_BITS,
    SHORT_CHIPS,
    Waveform,
    waveform,
)
from coherer_queues.batch import Batch, Signal
from coherer_queues.frames import CLEAN, FRAME, SOFT_PER_NAT
from coherer_queues.kernels import Array, kernel
from coherer_queues.samples import unpack_samples

PAGE = 4096  # magnitudes that share a noise floor, and stay in the processor's cache together
MARGIN = 16  # magnitudes before and after a page, in which a rival preamble is looked for
EARLY = 2  # magnitudes by which pages lead, since a burst at sample 0 may peak before it
# Frames lie further apart than this, and the decoder moves one by much less than half of it.
# So no two frames can give the same message, even if one is decoded an hour after the other.
SPACING_CHIPS = 2.4
SPAN_LEAD_CHIPS = 4  # samples kept on each side of a burst, for the decoder's filter
SURELY_SHORT = -8 * SOFT_PER_NAT  # a first soft bit below this needs no samples for 112 bits


NEGLIGIBLE_HZ = 100e3  # off centre: transponders are further off than this themselves


class Boldness(NamedTuple):
    """What a burst needs to become a frame. Lower values hear more, and send more noise on."""

    over_floor: float  # preamble pulses over the noise floor
    over_quiet: float  # preamble pulses over the gaps between them
    body_over_floor: float  # the data's mean magnitude over the noise floor
    head_snr_db: float
    snr_db: float
    covered_db: float  # a head this good is enough: another burst may be lying on the rest


EFFORTS = {
    "fast": Boldness(2.3, 1.9, 1.6, 8.0, 8.0, math.inf),
    "balanced": Boldness(1.8, 1.5, 1.35, 4.5, 4.0, math.inf),
    "max": Boldness(1.7, 1.4, 1.3, 4.0, 0.0, 7.0),
}
# In a decimated stream the filter takes most of the CPU, so `fast` can afford weaker frames.
DECIMATED_EFFORTS = EFFORTS | {"fast": EFFORTS["fast"]._replace(head_snr_db=7.0, snr_db=7.0)}


class Work(NamedTuple):
    i: Array
    q: Array
    page: Array  # rows: magnitudes, pulses at each of two phases, quiet level, score
    marks: Array
    chips: Array
    last_floor: Array


@kernel
def chance(snr_db: float) -> float:
    """That a frame holds a message: a curve fitted to simulated skies."""
    return float(0.98 / (1 + np.exp((8.8 - snr_db) / 0.9)) + 0.01 / (1 + np.exp(3 - snr_db)))


@kernel
def scan_page(
    count: int, wave: Waveform, bold: Boldness, work: Work, frames: Array, soft: Array
) -> int:
    """Find the bursts that start in the page's first `count` magnitudes, and say how many.

    A frame's `fraction` is left as its start, in magnitudes.
    """
    magnitude, searched = work.page[0], count + 2 * MARGIN
    whole, half = work.page[1, :searched], work.page[2, :searched]
    quiet, score = work.page[3, :searched], work.page[4, :searched]
    floor = preamble.noise_floor(magnitude[MARGIN : MARGIN + count])
    if count < PAGE:  # the stream's end, which one burst may fill
        floor = min(floor, work.last_floor[0])
    work.last_floor[0] = floor
    preamble.pulse_level(magnitude, wave.pulse_at[0], wave.pulse_weights[0], whole)
    preamble.pulse_level(magnitude, wave.pulse_at[1], wave.pulse_weights[1], half)
    preamble.quiet_level(magnitude, wave.quiet_at, quiet)
    least = bold.over_floor * floor
    preamble.mark_preambles(whole, half, quiet, least, bold.over_quiet, score, work.marks)

    found, reach = 0, math.ceil(SPACING_CHIPS * wave.chip)
    body_from, body_count = int(PREAMBLE_CHIPS * wave.chip), int(2 * SHORT_BITS * wave.chip)
    eights = work.marks.view(np.uint64)  # most marks are 0, so skip them eight at a time
    for eight in range(MARGIN // 8, (MARGIN + count + 7) // 8):
        if eights[eight] == 0:
            continue
        for at in range(8 * eight, min(8 * eight + 8, MARGIN + count)):
            if not (work.marks[at] and preamble.is_peak(score, at, reach)):
                continue
            body = preamble.mean(magnitude[at + body_from : at + body_from + body_count])
            if body < bold.body_over_floor * floor or body < 0.3 * score[at]:
                continue
            start = at + (0.5 if half[at] > whole[at] else 0.0)
            head_db = head_snr_db(magnitude, start, wave, work.chips)
            if head_db < bold.head_snr_db:
                continue
            start = refine_start(magnitude, start, wave, work.chips)
            amplitude, snr_db = first_look(magnitude, start, wave, work.chips, soft[found])
            if snr_db >= bold.snr_db or (head_db >= bold.covered_db and amplitude > 0):
                frame = frames[found]
                frame.fraction, frame.level, frame.snr_db = start, amplitude, snr_db
                known_format = guess(soft[found], work.chips[0], frame)
                frame.chance = (
                    1.0 if frame.flags & CLEAN else chance(snr_db - 2 * (not known_format))
                )
                found += 1
    return found


@kernel
def scan(
    raw: Array,
    sample_format: int,
    first: int,
    end: int,
    wave: Waveform,
    bold: Boldness,
    work: Work,
    frames: Array,
    soft: Array,
) -> tuple[int, int]:
    """Scan pages from sample `first` of `raw` towards `end`, while there is room for their frames.

    Returns the number of frames, and the sample at which to go on.
    """
    found, step = 0, wave.decimation
    lead = math.ceil(SPAN_LEAD_CHIPS * wave.chip * step)
    while first < end and found + PAGE // 4 <= len(frames):
        origin = first - (MARGIN + EARLY) * step
        unpack_samples(raw, sample_format, origin, work.i, work.q)
        preamble.magnitudes(work.i, work.q, wave, work.page[0])
        count = min(PAGE, (end - first + step - 1) // step)
        for _ in range(scan_page(count, wave, bold, work, frames[found:], soft[found:])):
            frame = frames[found]
            start = frame.fraction * step + (wave.summed - 1) / 2
            frame.sample, frame.fraction = origin + int(start), min(start - int(start), 0.999)
            frame.soft_at, frame.soft_count = found * LONG_BITS, LONG_BITS
            frame.span_at, frame.span_lead = frame.sample - lead, lead
            chips = SHORT_CHIPS if soft[found, 0] < SURELY_SHORT else LONG_CHIPS
            settled = frame.flags & CLEAN and soft[found, 0] > 0  # all 24 bits of the CRC agree
            frame.span_count = 0 if settled else math.ceil(chips * wave.chip * step) + 2 * lead
            found += 1
        first += PAGE * step
    return found, first


class Demodulator:
    """Finds the same frames in a stream wherever its blocks are cut."""

    @staticmethod
    def carried(signal: Signal) -> Signal:
        return Signal(signal.protocol, signal.sample_format, signal.rate_hz)

    def __init__(self, signal: Signal, effort: str) -> None:
        self.signal = self.carried(signal)
        self._centring = Centring(signal) if abs(signal.offset_hz) > NEGLIGIBLE_HZ else None
        self.effort = effort
        self._wave = wave = waveform(signal.rate_hz)
        magnitudes = PAGE + 2 * MARGIN + math.ceil((LONG_CHIPS + SPAN_LEAD_CHIPS) * wave.chip)
        samples = magnitudes * wave.decimation + wave.summed
        stride, before = PAGE * wave.decimation, (MARGIN + EARLY) * wave.decimation
        self.geometry = Geometry(stride, before, after=samples - stride - before)
        self._work = Work(
            np.zeros(samples, np.float32),
            np.zeros(samples, np.float32),
            np.zeros((5, magnitudes), np.float32),
            np.zeros(PAGE + 2 * MARGIN, np.uint8),
            np.zeros((5, LONG_CHIPS), np.float32),
            np.zeros(1, np.float32),
        )
        self._frames = np.zeros(PAGE, FRAME)
        self._soft = np.zeros((PAGE, LONG_BITS), np.int8)

    def demodulate(self, block: Block) -> Iterator[Batch]:
        raw = self._centring.centred(block) if self._centring else block.raw
        first = self.geometry.before
        end = first + block.count
        while first < end:
            found, first = scan(
                raw,
                int(self.signal.sample_format),
                first,
                end,
                self._wave,
                (DECIMATED_EFFORTS if self._wave.decimation > 1 else EFFORTS)[self.effort],
                self._work,
                self._frames,
                self._soft,
            )
            frames = self._frames[:found]
            frames["sample"] += block.first_sample - self.geometry.before
            # Timing can put a burst at the very start a little before the first sample.
            for frame in frames[: np.searchsorted(frames["sample"], 0)]:
                frame["span_lead"] -= frame["sample"]
                frame["sample"] = frame["fraction"] = 0
            yield Batch(self.signal, frames, self._soft.reshape(-1), raw)

    def flush(self) -> Iterator[Batch]:
        """Nothing is left over, since a block holds the whole of each burst that starts in it."""
        return iter(())
