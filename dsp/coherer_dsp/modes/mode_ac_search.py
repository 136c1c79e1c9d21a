"""Search blocks for Mode A/C replies, and put their frames in order among the Mode S frames."""

import numpy as np

from coherer_core.frames.batch import Batch
from coherer_core.frames.header import ANONYMOUS, new_frames
from coherer_core.frames.samples import unpack_samples
from coherer_core.kernels import Array, kernel
from coherer_dsp.modes import mode_ac, preamble
from coherer_dsp.modes.mode_ac import CODE_BITS, F2, PULSE_CHIPS, SLOTS_BEFORE, Reply
from coherer_dsp.modes.preamble import CHUNK, EARLY, MARGIN, Workspace
from coherer_dsp.modes.waveform import Waveform

PEAK_RADIUS = 2  # magnitudes
FIRST_SEARCHED = 112  # magnitudes: at any rate, room to look a whole reply further back
MIN_SPACING = 32  # magnitudes: less than a reply and its empty slots take at any rate


@kernel
def scan_chunk(
    count: int, wave: Waveform, work: Workspace, reply: Reply, frames: Array, soft: Array
) -> int:
    """Find the replies whose F1 is among `count` magnitudes, and say how many.

    A frame's `fraction` is left as its start, in magnitudes.
    """
    magnitude, searched = work.rows[0], count + 2 * PEAK_RADIUS
    quiet, score = work.rows[3, :searched], work.rows[4, :searched]
    first = FIRST_SEARCHED - PEAK_RADIUS
    noise = mode_ac.FLOOR_BIAS * preamble.noise_floor(magnitude[MARGIN : MARGIN + count])
    preamble.quiet_level(magnitude[first - int(SLOTS_BEFORE * reply.slot) :], reply.quiet_at, quiet)
    f1, f2 = magnitude[first:], magnitude[first + round(F2 * reply.slot) :]
    mode_ac.threshold_brackets(f1, f2, quiet, noise, score, work.candidates)

    found, eights = 0, work.candidates.view(np.uint64)
    for eight in range((PEAK_RADIUS + count + 7) // 8):
        if eights[eight] == 0:
            continue
        for at in range(max(8 * eight, PEAK_RADIUS), min(8 * eight + 8, PEAK_RADIUS + count)):
            if not (work.candidates[at] and preamble.is_peak(score, at, PEAK_RADIUS)):
                continue
            if found < len(frames) and mode_ac.read_reply(
                magnitude, first + at + 0.5, noise, wave, reply
            ):
                frame = frames[found]
                frame.fraction = reply.centre - PULSE_CHIPS / 2 * wave.chip
                frame.level, frame.snr_db = reply.amplitude, reply.snr_db
                frame.chance = 1 - reply.error_probability
                mode_ac.soft_code(reply, soft[found])
                found += 1
    return found


@kernel
def scan(
    raw: Array, sample_format: int, first: int, end: int, wave: Waveform, work: Workspace,
    reply: Reply, frames: Array, soft: Array,
) -> int:  # fmt: skip
    """Scan the chunks from sample `first` of `raw` to `end`. Returns the number of frames."""
    found, step = 0, wave.decimation
    for chunk in range(first, end, CHUNK * step):
        origin = chunk - (MARGIN + EARLY) * step
        unpack_samples(raw, sample_format, origin, work.i, work.q)
        preamble.magnitudes(work.i, work.q, wave, work.rows[0])
        count = min(CHUNK, (end - chunk + step - 1) // step)
        room = frames[found : found + CHUNK // MIN_SPACING]
        for _ in range(scan_chunk(count, wave, work, reply, room, soft[found:])):
            frame = frames[found]
            start = frame.fraction * step + (wave.summed - 1) / 2
            frame.sample, frame.fraction = origin + int(start), min(start - int(start), 0.999)
            found += 1
    return found


class ReplySearch:
    """It searches a little past the Mode S search, and holds what it finds until due.

    So frames are in order across the edge of a block too.
    """

    def __init__(self, wave: Waveform, work: Workspace) -> None:
        self._wave, self._work, self._reply = wave, work, mode_ac.new_reply(wave)
        self._blank = new_frames(0)
        self._held, self._held_soft = new_frames(0), np.zeros((0, CODE_BITS), np.int8)

    def search(self, raw: Array, sample_format: int, first: int, end: int, offset: int) -> None:
        """Sample n of `raw` is sample n + `offset` of the stream."""
        chunks = -((first - end) // (CHUNK * int(self._wave.decimation)))
        if len(self._blank) < (room := chunks * CHUNK // MIN_SPACING):
            self._blank = new_frames(room)
            self._blank["soft_count"] = CODE_BITS
            self._blank["flags"] = ANONYMOUS
        frames, soft = self._blank, np.empty((room, CODE_BITS), np.int8)
        found = scan(
            raw, sample_format, first, end, self._wave, self._work, self._reply, frames, soft
        )
        frames["sample"][:found] += offset
        self._held = _joined(self._held, frames[:found])
        self._held_soft = np.concatenate([self._held_soft, soft[:found]])

    def merge(self, batch: Batch, reached: float) -> Batch:
        """Add the replies that are due, given that Mode S was searched up to sample `reached`."""
        # Timing can put a Mode S frame this far before its chunk.
        due = reached - (EARLY + 2) * int(self._wave.decimation)
        if len(batch):
            due = max(due, batch.frames["sample"][-1] + 1)
        count = np.count_nonzero(self._held["sample"] < due)
        replies, self._held = self._held[:count], self._held[count:]
        soft, self._held_soft = self._held_soft[:count], self._held_soft[count:]
        replies["soft_at"] = len(batch.soft) + CODE_BITS * np.arange(count)
        frames = _joined(batch.frames, replies)
        order = np.lexsort((frames["fraction"], frames["sample"]))
        return Batch(batch.signal, frames.take(order), np.append(batch.soft, soft), batch.raw)


def _joined(first: Array, second: Array) -> Array:
    """As bytes, since NumPy is slow to join records field by field."""
    return np.concatenate([first.view(np.uint8), second.view(np.uint8)]).view(first.dtype)
