"""A frame is one detected burst: a header, soft bits and perhaps a span of samples.

    the stream's samples   ··········[────────── span_count ──────────]··········
                                     [─ span_lead ─]▲
                                                    sample + fraction: the burst starts

`soft_at` and `span_at` say where the body lies in the arrays of the batch that holds the frame.
"""

from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from coherer_core.buckets import BUCKET_NS
from coherer_core.kernels import Array

ERROR_MASKS = 6

FRAME = np.dtype(
    [
        ("seq", "<i8"),
        ("sample", "<i8"),
        ("captured_ns", "<i8"),
        ("fraction", "<f4"),
        ("snr_db", "<f4"),  # signal over the noise and interference inside the burst itself
        ("level", "<f4"),  # amplitude, where full scale is 1
        ("chance", "<f4"),  # that the frame holds a message, judged by its SNR
        ("target", "<u4"),  # a guess, unless the frame is CLEAN
        (
            "error_masks",
            "<u4",
            ERROR_MASKS,
        ),  # the target may be the guess xor any of these, or several
        ("soft_at", "<u4"),
        ("span_at", "<u4"),
        ("span_count", "<u4"),
        ("soft_count", "<u4"),
        ("span_lead", "<u4"),
        ("offset_hz", "<f4"),  # of the burst, above its protocol's frequency
        ("frame_class", "u1"),  # a guess, unless the frame is CLEAN
        ("flags", "u1"),
        ("channel", "u1"),
        ("mission", "u1"),  # set by the decoder as it takes the frame in: see journal.Missions
    ],
    align=True,
)

CLEAN = 1  # flag: the bits pass their check as they are
GIVEN_UP = 2  # flag: the DSP stage has dropped it, and sends its header for the estimate of loss
ANONYMOUS = 4  # flag: its message names no target, so it is worth less than any other frame
ASSIGNED = 8  # flag: its target is its channel's, even if it is noise, so its chance is not raised
JOINED = 16  # flag: it overlaps the frame before it, and either may need the other to be decoded
SAMPLED = 32  # flag: the queue keeps it whatever its value, to measure the loss
# The flags' top two bits are the least effort that detects the frame, as an index into EFFORTS.
LEAST_EFFORT_SHIFT = 6

SOFT_PER_NAT = 4  # a soft bit is an int8: 4 * ln(P(1) / P(0))


class FrameClass(IntEnum):
    """How much a frame matters, most first. The numbers are part of the batch format."""

    WATCHED = 0
    EVENT = 1
    POSITION = 2
    OTHER = 3

    @property
    def label(self) -> str:
        return self.name.lower()


def new_frames(count: int) -> Array:
    """Of the class OTHER, with every other field 0."""
    frames = np.zeros(count, FRAME)
    frames["frame_class"] = FrameClass.OTHER
    return frames


def by_bucket(frames: Array) -> Iterator[tuple[int, int, Array | slice]]:
    """Each bucket's start and mission that some of the frames have, and an index for those."""
    if len(frames) == 0:
        return
    keys = frames["captured_ns"] // BUCKET_NS << 8 | frames["mission"]
    distinct = [int(keys[0])] if (keys == keys[0]).all() else np.unique(keys).tolist()
    for key in distinct:
        yield (key >> 8) * BUCKET_NS, key & 255, slice(None) if len(distinct) == 1 else keys == key
