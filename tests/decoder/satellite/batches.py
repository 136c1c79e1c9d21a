"""Bursts on the air, and the frames that a DSP stage would cut from them."""

import msgspec
import numpy as np

from coherer_bench.satellite.encoding import encode
from coherer_bench.satellite.modulation import modulate
from coherer_core.frames.batch import Batch
from coherer_core.frames.header import new_frames
from coherer_core.frames.signal import SampleFormat, Signal
from coherer_dsp.satellite.downlink import RATE_HZ, TAIL_SAMPLES, Downlink

START_NS = 1_700_000_000 * 10**9
LEAD_BITS = 256


def beacon(number=0, size=60):
    addresses = bytes(c << 1 for c in b"CQ    0N0CALL0")
    head = addresses[:-1] + b"\x61\x03\xf0"
    return head + np.random.default_rng(number).bytes(size - len(head))


def burst(data, mode, snr_db=20, seed=0, **transmitter):
    rng = np.random.default_rng(seed)
    bits = encode(data, mode, LEAD_BITS, rng)
    return modulate(bits, mode, rng, snr_db, lead=3000, tail=3000, **transmitter)


def framed(samples, modes=(), cuts=(), lead=0, name="SAT-1"):
    """Return a batch whose frames together own all the samples. Real samples are audio."""
    text = msgspec.json.encode(Downlink(name, 436.5e6, tuple(modes)))
    starts, ends = np.array([0, *cuts]), np.array([*cuts, len(samples)])
    frames = new_frames(len(starts))
    frames["sample"], frames["span_lead"] = starts, np.minimum(starts, lead)
    frames["captured_ns"] = START_NS + np.rint(starts * 1e9 / RATE_HZ).astype(np.int64)
    frames["span_at"] = starts - frames["span_lead"]
    frames["span_count"] = ends + TAIL_SAMPLES - frames["span_at"]
    frames["soft_count"], frames["level"] = len(text), 0.5
    signal = Signal("satellite", SampleFormat.CF32, RATE_HZ, audio=samples.dtype.kind == "f")
    raw = np.pad(samples, (0, TAIL_SAMPLES)).astype(np.complex64).view(np.uint8)
    return Batch(signal, frames, np.frombuffer(text, np.int8), raw)


def one_each(bursts, **options):
    """Return a batch with a frame for each burst."""
    return framed(np.concatenate(bursts), cuts=np.cumsum(list(map(len, bursts)))[:-1], **options)
