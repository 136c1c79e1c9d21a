"""Estimate a frame's MMSI and class with an FM discriminator, so that the queue can rank it."""

import numpy as np

from coherer_core.frames.header import CLEAN, ERROR_MASKS, IDENTIFIES, FrameClass
from coherer_core.kernels import Array, Record, kernel
from coherer_dsp import hdlc
from coherer_dsp.ais import BIT_SAMPLES, SLOT_SAMPLES
from coherer_dsp.ais.message_types import (
    BEACON_ACTIVE,
    BEACONS,
    POSITION_TYPES,
    SAFETY_TYPES,
    STATUS_TYPES,
)

EVENT, POSITION, OTHER = (int(c) for c in (FrameClass.EVENT, FrameClass.POSITION, FrameClass.OTHER))
BEACON_PREFIXES = tuple(BEACONS)  # a kernel cannot read a dict

# The NRZI levels of the last training bits and the start flag. The polarity is unknown.
SKIPPED_TRAINING_BITS, TRAINING_BITS = 8, 16
PREAMBLE = hdlc.nrzi_encode([0, 1] * (TRAINING_BITS // 2) + hdlc.FLAG_SEQUENCE)
PREAMBLE = (PREAMBLE - PREAMBLE.mean()).astype(np.float32)
SEARCH_RADIUS = 16 * BIT_SAMPLES  # how far from its frame's start a burst is looked for
# `discriminate` starts this far before the frame's start.
LEAD_SAMPLES = SEARCH_RADIUS + 2 * BIT_SAMPLES
# The training bits repeat, so the flag may end this many bits before or after the correlation peak.
FLAG_EARLY_BITS, FLAG_LATE_BITS = 5, 12
LOW_PASS = np.hanning(9)[1:-1].astype(np.float32)
BASELINE_GAIN = 0.3  # a larger gain follows faster baseline wander, and lets more noise in

# The header is a message's first bits. Each shift brings one of its fields to the lowest bits.
HEADER_BITS = 48
TYPE_SHIFT = 42
MMSI_SHIFT, MMSI_MASK = 10, 0x3FFFFFFF
STATUS_SHIFT, TYPE_27_STATUS_SHIFT = 6, 4
PART_SHIFT, PART_B = 8, 1  # of type 24


@kernel
def discriminate(samples: Array, audio: bool, filtered: Array, out: Array) -> None:
    """Fill `out` with the phase change over each bit, after a filter around the carrier."""
    if audio:  # the receiver has already filtered and demodulated the signal
        for n in range(len(out)):
            out[n] = samples[n + BIT_SAMPLES].real + samples[n + BIT_SAMPLES + 1].real
        return
    carrier = 0j
    for n in range(LEAD_SAMPLES, LEAD_SAMPLES + 3 * SLOT_SAMPLES // 4, 2):
        carrier += samples[n + 2] * samples[n].conjugate()
    carrier_offset = np.angle(carrier) / 2
    filtered[:] = 0
    for k in range(len(LOW_PASS)):
        tap, shifted = np.complex64(LOW_PASS[k] * np.exp(-1j * carrier_offset * k)), samples[k:]
        for n in range(len(out) + BIT_SAMPLES):
            filtered[n] += tap * shifted[n]
    derotation = np.complex64(np.exp(-1j * carrier_offset * BIT_SAMPLES))
    later = filtered[BIT_SAMPLES:]
    for n in range(len(out)):
        out[n] = (later[n] * filtered[n].conjugate() * derotation).imag


@kernel
def find_preamble(frequency: Array) -> tuple[int, float]:
    """Return the position of the flag's last bit, and the normalised correlation, from 0 to 1."""
    best, best_at, first = np.float32(0), 0, SKIPPED_TRAINING_BITS * BIT_SAMPLES
    for at in range(first, first + 2 * SEARCH_RADIUS):
        correlation = np.float32(0)
        for k in range(len(PREAMBLE)):
            correlation += PREAMBLE[k] * frequency[at + k * BIT_SAMPLES]
        if abs(correlation) > best:
            best, best_at = abs(correlation), at
    total = squares = 0.0
    for k in range(len(PREAMBLE)):
        value = np.float64(frequency[best_at + k * BIT_SAMPLES])
        total, squares = total + value, squares + value * value
    variance = len(PREAMBLE) * squares - total * total
    last_bit_at = best_at + (len(PREAMBLE) - 1) * BIT_SAMPLES
    return last_bit_at, best / np.sqrt(variance) if variance > 0 else 0.0


@kernel
def flag_end(frequency: Array, near: int) -> int:
    """Return the position of the flag's last bit, near the correlation peak at `near`.

    The peak alone is not enough, since the training sequence may start with either bit.
    """
    best, best_at = -1.0, near
    first, end = near - FLAG_EARLY_BITS * BIT_SAMPLES, near + FLAG_LATE_BITS * BIT_SAMPLES
    for at in range(first, end, BIT_SAMPLES):
        correlation = -frequency[at] - frequency[at - 8 * BIT_SAMPLES]
        for k in range(1, 8):
            correlation += frequency[at - k * BIT_SAMPLES]
        if abs(correlation) > best:
            best, best_at = abs(correlation), at
    return best_at


@kernel
def remove_baseline_wander(levels: Array) -> None:
    """Restore audio's DC level by decision feedback. `levels` starts with the training bits."""
    baseline = amplitude = 0.0
    for level in levels[:TRAINING_BITS]:
        baseline += level / TRAINING_BITS
    for level in levels[:TRAINING_BITS]:
        amplitude += abs(level - baseline) / TRAINING_BITS
    for k in range(len(levels)):
        levels[k] -= baseline
        baseline += BASELINE_GAIN * (levels[k] - np.copysign(amplitude, levels[k]))


@kernel
def read_header(levels: Array, mmsi_masks: Array) -> tuple[int, bool]:
    """Return the message's first HEADER_BITS, and whether its CRC passes.

    This also sets `mmsi_masks[k]` to the bit of the MMSI that ends with level k, or to 0.
    """
    header, state = 0, hdlc.START
    mmsi_masks[:] = 0
    for k in range(1, len(levels)):
        bit, count = hdlc.nrzi_decode(levels[k - 1] > 0, levels[k] > 0), state.bits
        state = hdlc.receive(state, bit)
        if state.closed:
            return header, count > HEADER_BITS and hdlc.is_valid(state)
        if count < state.bits <= HEADER_BITS:
            mask = 1 << (HEADER_BITS - 1 - (count ^ 7))  # each byte is sent low bit first
            header, mmsi_masks[k] = header | mask * bit, mask >> MMSI_SHIFT & MMSI_MASK
    return header, False


@kernel
def set_error_masks(levels: Array, mmsi_masks: Array, frame: Record) -> None:
    """Store which bits of the MMSI would flip if each of the least reliable levels were wrong.

    Each level decides two bits.
    """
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
    """Set the frame's target, class and flags, and return the preamble's correlation."""
    at, correlation = find_preamble(frequency)
    if audio:
        remove_baseline_wander(frequency[at - (len(PREAMBLE) - 1) * BIT_SAMPLES :: BIT_SAMPLES])
    levels = frequency[flag_end(frequency, at) :: BIT_SAMPLES]
    header, clean = read_header(levels, mmsi_masks)
    message_type, mmsi = header >> TYPE_SHIFT, header >> MMSI_SHIFT & MMSI_MASK
    status = header >> (TYPE_27_STATUS_SHIFT if message_type == 27 else STATUS_SHIFT) & 15
    frame.target, frame.flags = mmsi, CLEAN if clean else 0
    if not clean:
        set_error_masks(levels, mmsi_masks, frame)
    if message_type == 5 or (message_type == 24 and header >> PART_SHIFT & 3 == PART_B):
        frame.error_masks[ERROR_MASKS - 1] = IDENTIFIES  # the message carries a call sign
    frame.frame_class = POSITION if message_type in POSITION_TYPES else OTHER
    if (
        message_type in SAFETY_TYPES
        or mmsi // 10**6 in BEACON_PREFIXES
        or (message_type in STATUS_TYPES and status == BEACON_ACTIVE)
    ):
        frame.frame_class = EVENT
    return correlation
