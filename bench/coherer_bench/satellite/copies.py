"""Send a satellite's packets again, as another satellite on the same downlink would.

A packet's target is its downlink, so the copies add packets and collisions, and no targets.
"""

from collections.abc import Iterator

import numpy as np

from coherer_bench.satellite.encoding import encode
from coherer_bench.satellite.modulation import Transmitter
from coherer_bench.satellite.scene import PREAMBLE_BITS, PREAMBLE_S
from coherer_bench.sim.copies import NARROW_RATE_HZ, Burst
from coherer_core.kernels import Array
from coherer_node.config.plan import Plan

SLOT_S = 0.0
LISTENING: dict[str, object] = {}


def bursts(
    messages: Array, starts_s: Array, plan: Plan, random: np.random.Generator
) -> Iterator[Burst]:
    mark = int(random.integers(1, 256))  # It changes the last byte, so that no copy is a duplicate.
    for message, start_s in zip(messages, starts_s, strict=True):
        data, mode = message["payload"], message["mode"]
        lead_bits = PREAMBLE_BITS + round(random.uniform(*PREAMBLE_S) * mode.baud)
        try:
            bits = encode(data[:-1] + bytes([data[-1] ^ mark]), mode, lead_bits, random)
        except ValueError:  # The packet was sent with an option that its mode does not name.
            continue
        samples = Transmitter().burst(bits, mode, NARROW_RATE_HZ)
        samples *= message["level"] * np.exp(2j * np.pi * random.random())
        is_placed = message["frequency_hz"] and plan.frequency_hz
        listed_hz = message["frequency_hz"] - plan.frequency_hz if is_placed else 0.0
        offset_hz = listed_hz + float(np.nan_to_num(message["offset_hz"]))
        yield Burst(start_s, samples, NARROW_RATE_HZ, offset_hz)
