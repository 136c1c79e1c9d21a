"""Guess a frame's ship and class with a plain FM receiver, for the queue to rank it by."""

import numpy as np

from coherer_dsp.ais import BIT, SLOT
from coherer_queues.frames import CLEAN, DOUBTS, FrameClass
from coherer_queues.kernels import Array, Record, kernel

EVENT, POSITION, OTHER = (int(c) for c in (FrameClass.EVENT, FrameClass.POSITION, FrameClass.OTHER))
POSITION_TYPES = (1, 2, 3, 9, 18, 19, 27)
SAFETY_TYPES = (12, 14)
BEACONS = (970, 972, 974)  # the first digits of a rescue transmitter, man overboard and EPIRB
BEACON_ACTIVE = 14  # as a navigational status
GOOD_CRC = 0xF0B8  # what is left after a message and its CRC

# The frequency of the last 16 training bits and the flag, or its opposite.
OPENING = 1 - 2 * (np.cumsum(np.array([0, 1] * 8 + [0, 1, 1, 1, 1, 1, 1, 0]) == 0) % 2)
OPENING = (OPENING - OPENING.mean()).astype(np.float32)
REACH = 16 * BIT  # how far from its frame's start a burst is looked for
LEAD = REACH + 2 * BIT  # samples before the frame's start that `frequencies` is given
SMOOTHING = np.hanning(9)[1:-1].astype(np.float32)
FOLLOW = 0.3  # more keeps up with a steeper sag, and lets more noise in
HEAD_BITS = 48  # the type, the MMSI and the status


@kernel
def frequencies(samples: Array, audio: bool, narrow: Array, out: Array) -> None:
    """The turn over each bit, less the carrier's, after a filter around the carrier."""
    if audio:  # which its receiver has filtered enough
        for n in range(len(out)):
            out[n] = samples[n + BIT].real + samples[n + BIT + 1].real
        return
    carrier = 0j
    for n in range(LEAD, LEAD + 3 * SLOT // 4, 2):
        carrier += samples[n + 2] * samples[n].conjugate()
    step = np.angle(carrier) / 2
    narrow[:] = 0
    for k in range(len(SMOOTHING)):
        tap, shifted = np.complex64(SMOOTHING[k] * np.exp(-1j * step * k)), samples[k:]
        for n in range(len(out) + BIT):
            narrow[n] += tap * shifted[n]
    back, later = np.complex64(np.exp(-1j * step * BIT)), narrow[BIT:]
    for n in range(len(out)):
        out[n] = (later[n] * narrow[n].conjugate() * back).imag


@kernel
def find_opening(frequency: Array) -> tuple[int, float]:
    """Where the flag's last bit is, and how well the opening fits, from 0 to 1."""
    best, best_at = np.float32(0), 0
    for at in range(8 * BIT, 8 * BIT + 2 * REACH):
        match = np.float32(0)
        for k in range(len(OPENING)):
            match += OPENING[k] * frequency[at + k * BIT]
        if abs(match) > best:
            best, best_at = abs(match), at
    total = squares = 0.0
    for k in range(len(OPENING)):
        value = np.float64(frequency[best_at + k * BIT])
        total, squares = total + value, squares + value * value
    swing = len(OPENING) * squares - total * total
    return best_at + (len(OPENING) - 1) * BIT, best / np.sqrt(swing) if swing > 0 else 0.0


@kernel
def flag_end(frequency: Array, near: int) -> int:
    """Transmitters start the training with either bit, so the best fit can be some bits off."""
    best, best_at = -1.0, near
    for at in range(near - 5 * BIT, near + 12 * BIT, BIT):
        match = -frequency[at] - frequency[at - 8 * BIT]
        for k in range(1, 8):
            match += frequency[at - k * BIT]
        if abs(match) > best:
            best, best_at = abs(match), at
    return best_at


@kernel
def straighten(levels: Array) -> None:
    """Take out audio's baseline, which sags. The first 16 levels are training bits."""
    baseline = swing = 0.0
    for level in levels[:16]:
        baseline += level / 16
    for level in levels[:16]:
        swing += abs(level - baseline) / 16
    for k in range(len(levels)):
        levels[k] -= baseline
        baseline += FOLLOW * (levels[k] - np.copysign(swing, levels[k]))


@kernel
def read_bits(levels: Array, effects: Array) -> tuple[int, bool]:
    """The message's first bits, and whether its CRC fits. Notes what each does to the MMSI."""
    head = count = ones = 0
    crc, fitted_at = 0xFFFF, -1
    effects[:] = 0
    for k in range(1, len(levels)):
        bit = int((levels[k] > 0) == (levels[k - 1] > 0))
        if ones == 5:
            if bit:  # the closing flag, of which 6 bits have been taken for data
                return head, count > HEAD_BITS and fitted_at == count - 6
            ones = 0
            continue
        ones = ones + 1 if bit else 0
        if count < HEAD_BITS:
            mask = 1 << (HEAD_BITS - 1 - (count ^ 7))  # each byte is sent low bit first
            head, effects[k] = head | mask * bit, mask >> 10 & 0x3FFFFFFF
        crc, count = crc >> 1 ^ (0x8408 if (crc ^ bit) & 1 else 0), count + 1
        if crc == GOOD_CRC and count % 8 == 0:
            fitted_at = count
    return head, False


@kernel
def note_doubts(levels: Array, effects: Array, frame: Record) -> None:
    """A wrong frequency spoils two bits. Note what the least sure would change in the MMSI."""
    passed = -1.0
    for n in range(DOUBTS):
        least, frame.doubts[n] = np.inf, 0
        for k in range(len(effects) - 1):
            effect, sureness = effects[k] ^ effects[k + 1], abs(levels[k])
            if effect and passed < sureness < least:
                least, frame.doubts[n] = sureness, effect
        passed = least


@kernel
def guess(frequency: Array, audio: bool, effects: Array, frame: Record) -> float:
    """Set the frame's target, class and flags. Returns how well its opening fits."""
    at, fit = find_opening(frequency)
    if audio:
        straighten(frequency[at - 23 * BIT :: BIT])
    levels = frequency[flag_end(frequency, at) :: BIT]
    head, clean = read_bits(levels, effects)
    kind, mmsi, status = head >> 42, head >> 10 & 0x3FFFFFFF, head >> 6 & 15
    frame.target, frame.flags = mmsi, CLEAN if clean else 0
    if not clean:
        note_doubts(levels, effects, frame)
    frame.frame_class = POSITION if kind in POSITION_TYPES else OTHER
    if kind in SAFETY_TYPES or mmsi // 10**6 in BEACONS or (kind <= 3 and status == BEACON_ACTIVE):
        frame.frame_class = EVENT
    return fit
