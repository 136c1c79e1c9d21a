"""A frame is one detected burst: a header, soft bits and perhaps a span of samples.

    the stream's samples   ··········[────────── span_count ──────────]··········
                                     [─ span_lead ─]▲
                                                    sample + fraction: the burst starts

`soft_at` and `span_at` say where the body lies in the arrays of the batch that holds the frame.
"""

from enum import IntEnum

import numpy as np

from coherer_core.kernels import Array

# A header has an error mask for this many of the frame's least reliable bits. Each one more doubles
# the targets that a frame is matched against, and so the false matches. It is part of the format.
ERROR_MASKS = 6

FRAME = np.dtype(
    [
        ("seq", "<i8"),  # the frame's number among all that its DSP process has produced
        ("sample", "<i8"),
        ("captured_ns", "<i8"),
        ("fraction", "<f4"),
        ("snr_db", "<f4"),  # signal over the noise and interference inside the burst itself
        ("level", "<f4"),  # amplitude, where full scale is 1
        ("chance", "<f4"),  # the probability that the frame holds a message, judged by its SNR
        ("target", "<u4"),  # a guess, unless the frame is CLEAN
        ("error_masks", "<u4", ERROR_MASKS),  # The true target may be the guess xor any of these.
        ("soft_at", "<u4"),
        ("span_at", "<u4"),
        ("span_count", "<u4"),
        ("soft_count", "<u4"),
        ("span_lead", "<u4"),
        ("offset_hz", "<f4"),  # the burst's frequency, above its protocol's
        ("frame_class", "u1"),  # a guess, unless the frame is CLEAN
        ("flags", "u1"),
        ("channel", "u1"),
        ("mission", "u1"),  # The decoder stage sets this on arrival: see `journal.Missions`.
    ],
    align=True,
)

# These are the bits of `flags`.
CLEAN = 1  # The frame's bits pass their check without correction.
GIVEN_UP = 2  # The DSP stage dropped the frame, and sends only its header, for the loss estimate.
ANONYMOUS = 4  # The frame's message names no target, so it is worth less than any other frame.
ASSIGNED = 8  # The target comes from the channel, even for noise, so a match is not evidence.
JOINED = 16  # The frame overlaps the one before it, and decoding either may need the other.
PROBE = 32  # The queue keeps the frame whatever its value, to measure the loss.
# The top two bits are the least effort that detects the frame, as an index into EFFORTS.
LEAST_EFFORT_SHIFT = 6

# A group is a frame and the JOINED frames that follow it, which are best decoded together. A
# longer chain of overlaps is cut, which bounds the size of a job.
MAX_GROUP_FRAMES = 16
# This value in place of the last error mask marks a frame that seems to hold its target's callsign.
# Targets have fewer than 32 bits, so a reader that takes it for a mask matches no target with it.
IDENTIFIES = 1 << 31
# This value in the same place marks a frame whose span has OVERSAMPLING times the signal's rate.
# Its `span_count` and `span_lead` count its own samples, and its `sample` counts the signal's.
OVERSAMPLED, OVERSAMPLING = IDENTIFIES + 1, 4

SOFT_PER_NAT = 4  # A soft bit is an int8 that holds 4 ln(P(1) / P(0)).


class FrameClass(IntEnum):
    """The classes of frames, most important first. The numbers are part of the batch format."""

    WATCHED = 0
    EVENT = 1
    POSITION = 2
    OTHER = 3

    @property
    def label(self) -> str:
        return self.name.lower()


def new_frames(count: int) -> Array:
    """Return `count` frames of the class OTHER, with every other field 0."""
    frames = np.zeros(count, FRAME)
    frames["frame_class"] = FrameClass.OTHER
    return frames


def oversampling(frames: Array) -> Array:
    """Return the sample rate of each frame's span, as a multiple of the signal's rate."""
    return np.where(frames["error_masks"][:, -1] == OVERSAMPLED, OVERSAMPLING, 1)


def burst_samples(frames: Array) -> Array:
    """Return each span's length after its frame's `sample`, in the signal's samples.

    A GIVEN_UP frame has no span, and has that length in its `span_lead`.
    """
    return abs(frames["span_count"].astype(np.int64) - frames["span_lead"]) // oversampling(frames)


def are_assigned(frames: Array) -> bool:
    """Return whether the frames are ASSIGNED. Either all of a protocol's frames are, or none."""
    return bool(len(frames) and frames["flags"][0] & ASSIGNED)
