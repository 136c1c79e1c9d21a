"""Estimate a frame's MMSI and class with an FM discriminator, for the queue to rank it by."""

import numpy as np

from coherer_core.frames.header import CLEAN, ERROR_MASKS, FrameClass
from coherer_core.frames.identity import IDENTIFIES
from coherer_core.kernels import Array, Record, kernel
from coherer_dsp import hdlc
from coherer_dsp.ais import BIT, SLOT

EVENT, POSITION, OTHER = (int(c) for c in (FrameClass.EVENT, FrameClass.POSITION, FrameClass.OTHER))
POSITION_TYPES = (1, 2, 3, 9, 18, 19, 27)
SAFETY_TYPES = (12, 14)
STATUS_TYPES = (1, 2, 3, 27)  # which have a navigational status
BEACONS = (970, 972, 974)  # the first digits of a rescue transmitter, man overboard and EPIRB
BEACON_ACTIVE = 14  # as a navigational status

# The frequency of the last 16 training bits and the flag, or its opposite.
PREAMBLE = hdlc.nrzi_encode([0, 1] * 8 + hdlc.FLAG_SEQUENCE)
PREAMBLE = (PREAMBLE - PREAMBLE.mean()).astype(np.float32)
SEARCH_RADIUS = 16 * BIT  # how far from its frame's start a burst is looked for
LEAD = SEARCH_RADIUS + 2 * BIT  # samples before the frame's start that `discriminate` is given
LOW_PASS = np.hanning(9)[1:-1].astype(np.float32)
BASELINE_GAIN = 0.3  # more follows faster wander, and lets more noise in
HEADER_BITS = 48  # the type, the MMSI and the status


@kernel
def discriminate(samples: Array, audio: bool, filtered: Array, out: Array) -> None:
    """FM discriminator: the phase change over each bit, after a filter around the carrier."""
    if audio:  # which its receiver has filtered enough
        for n in range(len(out)):
            out[n] = samples[n + BIT].real + samples[n + BIT + 1].real
        return
    carrier = 0j
    for n in range(LEAD, LEAD + 3 * SLOT // 4, 2):
        carrier += samples[n + 2] * samples[n].conjugate()
    carrier_offset = np.angle(carrier) / 2
    filtered[:] = 0
    for k in range(len(LOW_PASS)):
        tap, shifted = np.complex64(LOW_PASS[k] * np.exp(-1j * carrier_offset * k)), samples[k:]
        for n in range(len(out) + BIT):
            filtered[n] += tap * shifted[n]
    derotation, later = np.complex64(np.exp(-1j * carrier_offset * BIT)), filtered[BIT:]
    for n in range(len(out)):
        out[n] = (later[n] * filtered[n].conjugate() * derotation).imag


@kernel
def find_preamble(frequency: Array) -> tuple[int, float]:
    """Return the position of the flag's last bit, and the normalised correlation, from 0 to 1."""
    best, best_at = np.float32(0), 0
    for at in range(8 * BIT, 8 * BIT + 2 * SEARCH_RADIUS):
        correlation = np.float32(0)
        for k in range(len(PREAMBLE)):
            correlation += PREAMBLE[k] * frequency[at + k * BIT]
        if abs(correlation) > best:
            best, best_at = abs(correlation), at
    total = squares = 0.0
    for k in range(len(PREAMBLE)):
        value = np.float64(frequency[best_at + k * BIT])
        total, squares = total + value, squares + value * value
    variance = len(PREAMBLE) * squares - total * total
    return best_at + (len(PREAMBLE) - 1) * BIT, best / np.sqrt(variance) if variance > 0 else 0.0


@kernel
def flag_end(frequency: Array, near: int) -> int:
    """Locate the flag near the correlation peak. Training may start with either bit."""
    best, best_at = -1.0, near
    for at in range(near - 5 * BIT, near + 12 * BIT, BIT):
        correlation = -frequency[at] - frequency[at - 8 * BIT]
        for k in range(1, 8):
            correlation += frequency[at - k * BIT]
        if abs(correlation) > best:
            best, best_at = abs(correlation), at
    return best_at


@kernel
def remove_baseline_wander(levels: Array) -> None:
    """Decision-directed DC restoration of audio. The first 16 levels are training bits."""
    baseline = amplitude = 0.0
    for level in levels[:16]:
        baseline += level / 16
    for level in levels[:16]:
        amplitude += abs(level - baseline) / 16
    for k in range(len(levels)):
        levels[k] -= baseline
        baseline += BASELINE_GAIN * (levels[k] - np.copysign(amplitude, levels[k]))


@kernel
def read_header(levels: Array, mmsi_masks: Array) -> tuple[int, bool]:
    """Return the first bits and whether the CRC passes. Note the MMSI bit of each level."""
    header, state = 0, hdlc.START
    mmsi_masks[:] = 0
    for k in range(1, len(levels)):
        bit, count = hdlc.nrzi_decode(levels[k - 1] > 0, levels[k] > 0), state.bits
        state = hdlc.receive(state, bit)
        if state.closed:
            return header, count > HEADER_BITS and hdlc.is_valid(state)
        if count < state.bits <= HEADER_BITS:
            mask = 1 << (HEADER_BITS - 1 - (count ^ 7))  # each byte is sent low bit first
            header, mmsi_masks[k] = header | mask * bit, mask >> 10 & 0x3FFFFFFF
    return header, False


@kernel
def set_error_masks(levels: Array, mmsi_masks: Array, frame: Record) -> None:
    """Store the MMSI's error masks for the least reliable levels. Each level decides two bits."""
    previous = -1.0
    for n in range(ERROR_MASKS):
        minimum, frame.error_masks[n] = np.inf, 0
        for k in range(len(mmsi_masks) - 1):
            mask, reliability = mmsi_masks[k] ^ mmsi_masks[k + 1], abs(levels[k])
            if mask and previous < reliability < minimum:
                minimum, frame.error_masks[n] = reliability, mask
        previous = minimum


@kernel
def classify(frequency: Array, audio: bool, mmsi_masks: Array, frame: Record) -> float:
    """Set the frame's target, class and flags. Returns the preamble's correlation."""
    at, correlation = find_preamble(frequency)
    if audio:
        remove_baseline_wander(frequency[at - 23 * BIT :: BIT])
    levels = frequency[flag_end(frequency, at) :: BIT]
    header, clean = read_header(levels, mmsi_masks)
    message_type, mmsi = header >> 42, header >> 10 & 0x3FFFFFFF
    status = header >> (4 if message_type == 27 else 6) & 15
    frame.target, frame.flags = mmsi, CLEAN if clean else 0
    if not clean:
        set_error_masks(levels, mmsi_masks, frame)
    if message_type == 5 or (message_type == 24 and header >> 8 & 3 == 1):  # 24 is then part B
        frame.error_masks[ERROR_MASKS - 1] = IDENTIFIES
    frame.frame_class = POSITION if message_type in POSITION_TYPES else OTHER
    if (
        message_type in SAFETY_TYPES
        or mmsi // 10**6 in BEACONS
        or (message_type in STATUS_TYPES and status == BEACON_ACTIVE)
    ):
        frame.frame_class = EVENT
    return correlation
