"""Turn blocks of samples into AIS frames."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coherer_dsp.ais import BIT, RATE_HZ, SLOT, bursts, guess
from coherer_dsp.ais.bursts import AFTER, BEFORE, CELL, LONG, MOST_SLOTS, SPACING, Boldness
from coherer_dsp.ais.channels import NOISE_HZ, Channels
from coherer_dsp.blocks import Block
from coherer_queues.batch import Batch, Signal
from coherer_queues.frames import CLEAN, FRAME
from coherer_queues.kernels import Array, Record, kernel
from coherer_queues.samples import SampleFormat

MARGIN = 40 * BIT  # samples kept on each side of a burst's slots
BODY = 3 * SLOT // 4 // CELL  # cells that even a short burst fills
OPENS = 0.75  # an opening that fits this well is hardly ever chance
EFFORTS = {
    "fast": Boldness(rise=1.7, tone=0.4, slots_before=0),
    "balanced": Boldness(rise=1.5, tone=0.25, slots_before=0),
    "max": Boldness(rise=1.4, tone=0.2, slots_before=1),
}


class Work(NamedTuple):
    narrow: Array
    frequency: Array
    effects: Array


@kernel
def chance(snr_db: float, fit: float) -> float:
    """That a frame holds a message: a curve fitted to simulated harbours."""
    return float((0.9 if fit > OPENS else 0.3) / (1 + np.exp((5.5 - snr_db) / 0.9)))


@kernel
def make_frame(
    samples: Array, power: Array, tones: Array, c: int, floor: float, bold: Boldness, work: Work,
    frame: Record,
) -> None:  # fmt: skip
    """`sample` and `span_at` are left as indices of `samples`."""
    audio, body = len(tones) > 0, bursts.mean(power, c + 1, BODY)
    if audio:  # its power says nothing of a burst's length
        start, slots, slots_before = c * CELL, MOST_SLOTS, 0
        signal, ratio = body, tones[c] / max(1 - tones[c], 1e-3)
    else:
        start, slots = (c + 1) * CELL, bursts.busy_slots(power, c, floor)
        covered = bursts.mean(power, c - LONG, LONG) > bursts.BUSY * floor
        signal, slots_before = max(body - floor, 0.01 * floor), bold.slots_before * covered
        ratio = signal / floor
    frame.sample, frame.span_lead = start, MARGIN + slots_before * SLOT
    frame.span_at = start - frame.span_lead
    frame.span_count = frame.span_lead + slots * SLOT + MARGIN
    frame.level, frame.snr_db = np.sqrt(signal), min(10 * np.log10(ratio * NOISE_HZ / 9600), 99)

    frequency = work.frequency[: slots * SLOT + MARGIN]
    narrow = work.narrow[: len(frequency) + BIT]
    guess.frequencies(samples[start - guess.LEAD :], audio, narrow, frequency)
    fit = guess.guess(frequency, audio, work.effects, frame)
    frame.chance = 1.0 if frame.flags & CLEAN else chance(frame.snr_db, fit)


@kernel
def scan(
    samples: Array, power: Array, tones: Array, first_cell: int, bold: Boldness, state: Record,
    work: Work, frames: Array,
) -> int:  # fmt: skip
    """Judge each cell of one channel that has its surroundings at hand. Returns the frames made."""
    found = 0
    bursts.cell_powers(samples, power)
    bursts.tone_shares(samples, tones)
    for c in range(BEFORE, len(power) - AFTER):
        floor = bursts.track_floor(power, c + AFTER - LONG, first_cell + c, state)
        heard = power[c + 1] > 0
        if heard and bursts.starts_frame(power, tones, c, first_cell + c, floor, bold, state):
            make_frame(samples, power, tones, c, floor, bold, work, frames[found])
            found += 1
    return found


class Demodulator:
    """Frames come five slots (0.14 s) after their start, since a burst may be that long."""

    @staticmethod
    def carried(signal: Signal) -> Signal:
        return Signal(signal.protocol, SampleFormat.CF32, RATE_HZ, audio=signal.audio)

    def __init__(self, signal: Signal, effort: str) -> None:
        self.signal, self.effort = self.carried(signal), effort
        self._channels = Channels(signal)
        self.geometry = self._channels.geometry
        longest = MOST_SLOTS * SLOT + 2 * MARGIN
        self._work = Work(
            np.zeros(longest, np.complex64),
            np.zeros(longest, np.float32),
            np.zeros(2 * guess.HEAD_BITS, np.uint32),
        )
        self._states = [bursts.channel_state() for _ in "AB"]
        for state in self._states:
            state.last_framed = state.framed = -2 * SLOT
        self._held: Array | None = None  # the samples that the next cells need, by channel
        self._first = 0  # the index of the first of them

    def demodulate(self, block: Block) -> Iterator[Batch]:
        first, end = map(
            self._channels.index, (block.first_sample, block.first_sample + block.count)
        )
        if self._held is None:
            self._first = (first // CELL - BEFORE - AFTER) * CELL
            self._held = np.zeros((2, first - self._first), np.complex64)
        samples = self._extended(self._held, end - first)
        self._channels.fill(block, samples[:, first - self._first :])
        yield self._frames_in(samples)

    def flush(self) -> Iterator[Batch]:
        if self._held is not None:
            yield self._frames_in(self._extended(self._held, AFTER * CELL))
            self._held = None

    @staticmethod
    def _extended(held: Array, count: int) -> Array:
        samples = np.zeros((2, held.shape[1] + count), np.complex64)
        samples[:, : held.shape[1]] = held
        return samples

    def _frames_in(self, samples: Array) -> Batch:
        cells = samples.shape[1] // CELL
        power = np.empty(cells, np.float32)
        tones = np.empty(cells if self.signal.audio else 0, np.float32)
        room, found = np.zeros(2 * (cells // SPACING + 1), FRAME), 0
        for channel, state in enumerate(self._states):
            new = room[found:]
            count = scan(
                samples[channel], power, tones, self._first // CELL, EFFORTS[self.effort], state,
                self._work, new,
            )  # fmt: skip
            new["channel"][:count] = channel
            new["span_at"][:count] += channel * samples.shape[1]
            found += count
        frames = room.take(np.argsort(room["sample"][:found], kind="stable"))
        frames["sample"] += self._first
        for frame in frames[: np.searchsorted(frames["sample"], 0)]:  # at the very start
            frame["span_lead"] -= frame["sample"]
            frame["sample"] = 0
        done = (cells - BEFORE - AFTER) * CELL
        self._held, self._first = samples[:, done:], self._first + done
        return Batch(self.signal, frames, np.zeros(0, np.int8), samples.reshape(-1).view(np.uint8))
