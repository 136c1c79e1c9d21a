"""What is tried on a frame, and in which order."""

from typing import NamedTuple

import numpy as np

from coherer_decoder.ais import (
    BIT,
    FLAG_BITS,
    MOST_BYTES,
    MOST_SAMPLES,
    OPENING_BITS,
    SLOT_BITS,
    framing,
    opening,
    second_look,
)
from coherer_decoder.ais.cancellation import cancel
from coherer_decoder.ais.pulses import MATCHED, match, pick
from coherer_decoder.ais.sequence import STATES, detect
from coherer_queues.kernels import Array, Record, kernel

SLOT = SLOT_BITS * BIT
FEWEST_SYMBOLS = OPENING_BITS + 96
LEAST_FIT = 0.4  # of an opening. Noise fits this well about once in ten frames
SKEWS = (0.0, 0.1, -0.1)  # radians a bit: the deviation right, 6% high and 6% low
PER_FRAME = 3  # messages

BURST = np.dtype(
    [
        ("start", "f8"),  # the sample of the first symbol
        ("turn", "f8"),  # the carrier, in radians a sample
        ("skew", "f8"),
        ("level", "f8"),
        ("data_at", "i8"),
        ("end_at", "i8"),
        ("count", "i8"),  # symbols
        ("length", "i8"),
        ("corrected", "i8"),
        ("payload", "u1", MOST_BYTES + 2),
    ],
    align=True,
)


class Effort(NamedTuple):
    openings: int  # the best so many are tried
    skews: int
    least_chance: float  # of a correction that is tried; 1 is no second look
    layers: int  # bursts decoded from one frame
    neighbours: bool  # take off bursts that start a slot before or after
    audio_models: int


class Room(NamedTuple):
    """One thread's workspace."""

    samples: Array
    matched: Array
    values: Array
    rows: Array
    reals: Array
    sums: Array
    powers: Array
    paths: Array
    choices: Array
    symbols: Array
    weakest: Array
    spare: Array


def room() -> Room:
    size, symbols = MOST_SAMPLES + len(MATCHED), MOST_SAMPLES // BIT
    return Room(
        np.zeros(size, np.complex64),
        np.zeros(size, np.complex64),
        np.zeros(symbols, np.complex64),
        np.zeros((4, size), np.complex64),
        np.zeros((3, size)),
        np.zeros((8, opening.SEARCHED), np.float32),
        np.zeros((len(opening.TURNS), opening.PLACES), np.float32),
        np.zeros((2, STATES, 4)),
        np.zeros((symbols, STATES), np.uint8),
        np.zeros(symbols, np.int8),
        np.zeros(second_look.FLIPPED, np.int64),
        np.zeros(1, BURST),
    )


@kernel
def look_again(effort: Effort, room: Room, burst: Record) -> bool:
    symbols = room.symbols[: burst.count]
    for _ in range(2):
        count = min(framing.likely_end(burst, burst.count) + FLAG_BITS // 2, burst.count)
        values, odds = room.values[:count], room.reals[0, :count]
        second_look.refine(room.matched, symbols[:count], values, burst)
        pick(room.matched, burst.start, values)
        second_look.weigh(values, symbols[:count], burst.skew, room.rows, odds)
        burst.data_at = framing.find_data(symbols)
        if framing.unframe(symbols, burst):
            return framing.is_usual(burst)
    return second_look.mend(symbols, odds, effort.least_chance, room.weakest, burst)


@kernel
def read(samples: Array, skew: float, effort: Effort, room: Room, burst: Record) -> bool:
    """Decode the burst at `start` and `turn`. Most fill one slot, so that much is tried first."""
    most = (len(samples) - int(burst.start)) // BIT - 3  # which leaves `refine` room to move
    if most < FEWEST_SYMBOLS:
        return False
    burst.skew, burst.corrected = skew, 0
    for count in (min(SLOT_BITS, most), most):
        values, symbols, burst.count = room.values[:count], room.symbols[:count], count
        match(
            samples[: int(burst.start) + (count + 3) * BIT], burst.turn, room.rows[0], room.matched
        )
        pick(room.matched, burst.start, values)
        gain = opening.first_gain(values)
        detect(values, gain, skew, room.paths, room.choices, symbols)
        burst.level, burst.data_at = abs(gain), framing.find_data(symbols)
        if framing.unframe(symbols, burst):
            return True
        if count == most or framing.likely_end(burst, most) < count:
            break
    return effort.least_chance < 1 and look_again(effort, room, burst)


@kernel
def hear(samples: Array, at: int, effort: Effort, room: Room, burst: Record) -> bool:
    """Decode the strongest burst that starts within the opening's reach of sample `at`."""
    first, margin = at - opening.REACH, 2 * BIT
    if first < margin or at + SLOT // 2 > len(samples):
        return False
    turn = opening.mean_turn(samples[at : at + 3 * SLOT // 4])
    searched = room.rows[1]
    for n in range(effort.openings):
        match(
            samples[first - margin : first + opening.SEARCHED + margin],
            turn,
            room.rows[0],
            searched,
        )
        if n == 0:
            opening.correlate(searched[margin:], room.sums, room.powers)
        if opening.take_best(searched[margin:], room.powers, burst) < LEAST_FIT:
            continue
        start, burst.turn = first + burst.start, turn + burst.turn
        for k in range(effort.skews):
            burst.start = start
            if read(samples, SKEWS[k], effort, room, burst):
                return abs(burst.start + (burst.data_at - OPENING_BITS) * BIT - at) < 30 * BIT
    return False


@kernel
def is_new(bursts: Array, count: int) -> bool:
    """Whether burst `count` is more than what cancellation left of one before it."""
    for other in bursts[:count]:
        same = other.length == bursts[count].length
        for n in range(other.length):
            same &= other.payload[n] == bursts[count].payload[n]
        if same:
            return False
    return True


@kernel
def peel(samples: Array, at: int, effort: Effort, room: Room, bursts: Array) -> int:
    """Decode a frame's bursts, the strongest first, and say how many. This changes `samples`."""
    found, neighbours = 0, 2 * effort.neighbours
    while found < effort.layers:
        burst = bursts[found]
        if hear(samples, at, effort, room, burst) and is_new(bursts, found):
            found += 1
        else:
            burst, heard = room.spare[0], False
            while neighbours and not heard:
                neighbours -= 1
                heard = hear(samples, at + (SLOT, -SLOT)[neighbours], effort, room, burst)
            if not heard:
                break
        if found < effort.layers:
            cancel(samples, room.symbols[: burst.count], burst, room.reals, room.rows)
    return found


@kernel
def load(frame: Record, raw: Array, samples: Array) -> int:
    """Copy the frame's samples, scaled to a mean power of 1. Returns how many there are."""
    count = min(int(np.int64(frame.span_count)), MOST_SAMPLES)
    source = raw[8 * np.int64(frame.span_at) :][: 8 * count].view(np.float32)
    target, scale = samples.view(np.float32), np.float32(1 / max(frame.level, 1e-20))
    for n in range(2 * count):
        value = source[n] * scale
        target[n] = value if abs(value) < 1e6 else np.float32(0)
    return count


@kernel
def decode_iq(frames: Array, raw: Array, effort: Effort, room: Room, bursts: Array) -> None:
    """Fill a row of `bursts` for each frame. A length of 0 is no message."""
    for n in range(len(frames)):
        samples = room.samples[: load(frames[n], raw, room.samples)]
        found = peel(samples, int(np.int64(frames[n].span_lead)), effort, room, bursts[n])
        for burst in bursts[n, found:]:
            burst.length = 0
