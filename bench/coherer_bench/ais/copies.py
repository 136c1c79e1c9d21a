"""Send a ship's messages again from another transmitter, under another MMSI."""

from collections.abc import Iterator

import numpy as np

from coherer_bench.ais import scene
from coherer_bench.ais.radio import BAUD, CHANNELS_HZ, RAMP_BITS, Transmitter
from coherer_bench.sim.copies import NARROW_RATE_HZ, Burst
from coherer_core.kernels import Array
from coherer_decoder.messages import payloads
from coherer_node.config.plan import Plan

SLOT_S = scene.SLOT_S
LISTENING: dict[str, object] = {}
MMSI_BITS = ((1 << 30) - 1) << 2  # in the four bytes after a message's first
# A copy keeps the digits above these, which give the country and the kind of station.
OWN_NUMBERS = 10**6


def renumbered(message: bytes, number: int) -> bytes:
    """Return a message with `number` as the last six digits of its MMSI."""
    word = int.from_bytes(message[1:5])
    mmsi = ((word >> 2) // OWN_NUMBERS * OWN_NUMBERS + number) << 2
    return message[:1] + (word & ~MMSI_BITS | mmsi & MMSI_BITS).to_bytes(4) + message[5:]


def bursts(
    messages: Array, starts_s: Array, plan: Plan, random: np.random.Generator
) -> Iterator[Burst]:
    number, transmitter = int(random.integers(OWN_NUMBERS)), Transmitter.at_random(random)
    tuning_error_hz = float(np.median(messages["offset_hz"]))
    for message, data, start_s in zip(messages, payloads(messages), starts_s, strict=True):
        samples = transmitter.burst(renumbered(data, number), NARROW_RATE_HZ, 0.0)
        samples *= message["level"] * np.exp(2j * np.pi * random.random())
        offset_hz = CHANNELS_HZ[message["channel"]] + tuning_error_hz
        yield Burst(start_s - RAMP_BITS / BAUD, samples, NARROW_RATE_HZ, offset_hz)
