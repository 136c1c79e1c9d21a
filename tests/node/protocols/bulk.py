"""A made-up protocol at every limit: 64 kB in a frame of seconds, named targets, and frequencies.

While a burst lasts, Q is 255 and each I is one byte. Its first 64 bytes name its target.
"""

import numpy as np

from coherer.parts import (
    Batch,
    Decoded,
    Geometry,
    common_fields,
    new_frames,
    new_messages,
    target_key,
)
from coherer.plugin import Format, Protocol

RATE_HZ, MOST_BYTES = 20_000, 1 << 16


def burst(name, data):
    """The message, and its samples with a pause after them."""
    message = name.encode().ljust(64) + data
    samples = np.stack([np.frombuffer(message, np.uint8), np.full(len(message), 255, np.uint8)], 1)
    return message, samples.tobytes() + bytes([127]) * 2000


def name_in(message):
    return bytes(message[:64]).decode().strip()


class Demodulator:
    geometry = Geometry(stride=1, before=1, after=MOST_BYTES + 1)
    longest_tone_s, rejects_images = np.inf, True  # so that the front end leaves its bytes alone

    @staticmethod
    def frame_signal(signal):
        return signal

    def __init__(self, signal, effort):
        self.signal, self.effort = signal, effort

    def demodulate(self, block):
        on = block.raw[1::2] == 255
        starts = 1 + np.flatnonzero((on[1:] & ~on[:-1])[: block.count])
        names = tuple(name_in(block.raw[2 * start :: 2]) for start in starts)
        frames = new_frames(len(starts))
        frames["sample"], frames["span_at"] = block.first_sample + starts - 1, starts
        frames["span_count"] = [on[start:].argmin() for start in starts]
        frames["offset_hz"] = -0.125 * frames["span_count"]
        frames["target"], frames["snr_db"], frames["chance"] = list(map(target_key, names)), 20, 1
        yield Batch(self.signal, frames, np.zeros(0, np.int8), block.raw, names)

    def flush(self):
        return iter(())


class Decoder:
    def __init__(self, signal, effort, *threads):
        self.effort = effort

    def decode(self, batch):
        spans = batch.frames[["span_at", "span_count"]].tolist()
        found = [batch.raw[2 * at : 2 * (at + count) : 2].tobytes() for at, count in spans]
        messages = new_messages(batch, [(n, data, name_in(data)) for n, data in enumerate(found)])
        return Decoded(messages, len(messages))


class FieldParser:
    def __init__(self, receiver):
        pass

    def parse(self, messages):
        rows = zip(common_fields(messages), messages["offset_hz"].tolist(), strict=True)
        return [common | {"name": name_in(data), "offset_hz": hz} for (data, common), hz in rows]

    def observations(self, messages):
        return []


def plain(messages):
    return b"".join(data for data, _ in common_fields(messages))


PROTOCOL = Protocol(
    title="Bulk",
    frequency_hz=437e6,
    bandwidth_hz=10e3,
    usual_rate_hz=RATE_HZ,
    rates_hz=(RATE_HZ, RATE_HZ),
    demodulator=f"{__name__}:Demodulator",
    decoder=f"{__name__}:Decoder",
    parser=f"{__name__}:FieldParser",
    formats={"plain": Format(f"{__name__}:plain")},
)
