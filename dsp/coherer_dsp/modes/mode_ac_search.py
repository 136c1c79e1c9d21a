"""Search blocks for Mode A/C replies, and put their frames in order among the Mode S frames."""

import numpy as np

from coherer_core.frames.batch import Batch
from coherer_core.frames.header import ANONYMOUS, new_frames
from coherer_core.kernels import Array, kernel
from coherer_dsp.modes import mode_ac, preamble, segments
from coherer_dsp.modes.formats import MODE_AC_BITS
from coherer_dsp.modes.mode_ac import F2, PULSE_CHIPS, SLOTS_BEFORE, Reply
from coherer_dsp.modes.preamble import CHUNK, EARLY, MARGIN, Workspace
from coherer_dsp.modes.waveform import Waveform

# These count samples of the magnitude.
PEAK_RADIUS = 2  # A candidate must have the highest score within this distance.
FIRST_SEARCHED = 112  # This leaves room to look a whole reply further back, at any rate.
MIN_SPACING = 32  # A reply and its empty slots take more than this, at any rate.


@kernel
def scan_chunk(
    count: int, noise: float, wave: Waveform, work: Workspace, reply: Reply, frames: Array,
    soft: Array,
) -> int:  # fmt: skip
    """Make a frame of each reply whose F1 is among `count` samples. Return their number.

    A frame's `fraction` is left as its start among the chunk's magnitudes.
    """
    magnitude, searched = work.magnitude, count + 2 * PEAK_RADIUS
    quiet, score = work.quiet[:searched], work.score[:searched]
    first = FIRST_SEARCHED - PEAK_RADIUS
    preamble.quiet_level(
        magnitude[first - int(SLOTS_BEFORE * reply.slot_samples) :], reply.quiet_at, quiet
    )
    f1, f2 = magnitude[first:], magnitude[first + round(F2 * reply.slot_samples) :]
    mode_ac.threshold_brackets(f1, f2, quiet, noise, score, work.candidates)

    found = 0
    for at in work.peaks[
        : preamble.list_peaks(work, PEAK_RADIUS, PEAK_RADIUS + count, PEAK_RADIUS)
    ]:
        if found < len(frames) and mode_ac.read_reply(
            magnitude, first + at + 0.5, noise, wave, reply
        ):
            frame = frames[found]
            frame.fraction = reply.centre - PULSE_CHIPS / 2 * wave.chip_samples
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
    """Scan the chunks from sample `first` of `raw` to `end`. Return the number of frames."""
    found, step = 0, wave.decimation
    for chunk in range(first, end, CHUNK * step):
        origin = chunk - (MARGIN + EARLY) * step
        count = min(CHUNK, (end - chunk + step - 1) // step)
        opened = preamble.open_chunk(raw, sample_format, origin, count, wave, work)
        preamble.load_samples(opened, opened.loaded, len(work.magnitude), wave, work)
        noise = mode_ac.FLOOR_BIAS * segments.noise_floor(work.levels, count)
        room = frames[found : found + CHUNK // MIN_SPACING]
        for _ in range(scan_chunk(count, noise, wave, work, reply, room, soft[found:])):
            preamble.locate_frame(frames[found], origin, wave)
            found += 1
    return found


class ReplySearch:
    """The search for Mode A/C replies, which runs a little ahead of the Mode S search."""

    def __init__(self, wave: Waveform, work: Workspace) -> None:
        self._wave, self._work, self._reply = wave, work, mode_ac.new_reply(wave)
        self._found = new_frames(0)

    def search(
        self, raw: Array, sample_format: int, first: int, end: int, offset: int
    ) -> tuple[Array, Array]:
        """Return the frames and soft bits of the replies from sample `first` of `raw` to `end`.

        Sample n of `raw` is sample n + `offset` of the stream. The next call reuses the frames.
        """
        chunks = -((first - end) // (CHUNK * int(self._wave.decimation)))
        if len(self._found) < (room := chunks * CHUNK // MIN_SPACING):
            self._found = new_frames(room)
            self._found["soft_count"] = MODE_AC_BITS
            self._found["flags"] = ANONYMOUS
        frames, soft = self._found, np.empty((room, MODE_AC_BITS), np.int8)
        found = scan(
            raw, sample_format, first, end, self._wave, self._work, self._reply, frames, soft
        )
        frames["sample"][:found] += offset
        return frames[:found], soft[:found]


class HeldReplies:
    """Holds each reply until the Mode S search has passed it.

    Frames thus stay in order across the edge of a block.
    """

    def __init__(self, wave: Waveform) -> None:
        self._wave = wave
        self._held, self._held_soft = new_frames(0), np.zeros((0, MODE_AC_BITS), np.int8)

    def add(self, frames: Array, soft: Array) -> None:
        self._held = _concatenate(self._held, frames)
        self._held_soft = np.concatenate([self._held_soft, soft])

    def merge(self, batch: Batch, reached: float) -> Batch:
        """Return the batch with the replies that the Mode S search, at `reached`, has passed."""
        # Timing recovery can put a Mode S frame this far before its chunk.
        due = reached - (EARLY + 2) * int(self._wave.decimation)
        if len(batch):
            due = max(due, batch.frames["sample"][-1] + 1)
        count = np.count_nonzero(self._held["sample"] < due)
        replies, self._held = self._held[:count], self._held[count:]
        soft, self._held_soft = self._held_soft[:count], self._held_soft[count:]
        replies["soft_at"] = len(batch.soft) + MODE_AC_BITS * np.arange(count)
        frames = _concatenate(batch.frames, replies)
        order = np.lexsort((frames["fraction"], frames["sample"]))
        return Batch(batch.signal, frames.take(order), np.append(batch.soft, soft), batch.raw)


def _concatenate(first: Array, second: Array) -> Array:
    """Concatenate two arrays of records as bytes, since NumPy copies field by field, slowly."""
    return np.concatenate([first.view(np.uint8), second.view(np.uint8)]).view(first.dtype)
