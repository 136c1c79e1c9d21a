"""Made-up frames, each with a body that can be told from its sequence number."""

import numpy as np

from coherer_core.frames.batch import Batch
from coherer_core.frames.header import FRAME, FrameClass
from coherer_core.frames.signal import SampleFormat, Signal
from coherer_core.wire import Header

SIGNAL = Signal("modes", SampleFormat.CU8, 2.4e6)
SOFT = 8


def make_batch(first_seq, count, span=20, **columns):
    """Frames start 10 samples apart, so longer spans overlap."""
    frames = np.zeros(count, FRAME)
    frames["seq"] = first_seq + np.arange(count)
    frames["sample"] = frames["captured_ns"] = 10 * frames["seq"]
    frames["soft_at"], frames["soft_count"] = SOFT * np.arange(count), SOFT
    frames["span_at"], frames["span_count"] = 10 * np.arange(count), span
    frames["frame_class"], frames["chance"], frames["target"] = FrameClass.OTHER, 0.5, 1 << 24
    for name, values in columns.items():
        frames[name] = values
    soft = np.repeat(frames["seq"], SOFT).astype(np.int8)
    raw = (20 * first_seq + np.arange(2 * (10 * count + np.max(span)))).astype(np.uint8)
    return Batch(SIGNAL, frames, soft, raw)


def header_of(batch, run="run", **fields):
    seq = batch.frames["seq"]
    covered = {"first_seq": int(seq[0]), "produced": int(seq[-1]) + 1}
    return Header(signal=batch.signal, dsp_id=run, **covered | fields)


def bodies_are_whole(batch):
    for frame in batch.frames:
        soft = batch.soft[frame["soft_at"] :][:SOFT]
        span = batch.raw[2 * frame["span_at"] :][: 2 * frame["span_count"]]
        wanted = (20 * frame["seq"] + np.arange(2 * frame["span_count"])).astype(np.uint8)
        if not (np.array_equal(span, wanted) and (soft == frame["seq"].astype(np.int8)).all()):
            return False
    return True
