"""Send an aircraft's messages again from another transponder, under another address."""

import math
from collections.abc import Iterator

import numpy as np

from coherer_bench.modes.encoding import mode_ac_edges_us, pulse_edges_us, with_parity
from coherer_bench.modes.radio import Faults, Transmitter
from coherer_bench.modes.scene import EDGE_S, LEAD_S
from coherer_bench.sim.copies import Burst
from coherer_core.kernels import Array
from coherer_decoder.messages import payloads
from coherer_node.config.plan import Plan

SLOT_S = 0.0
LISTENING = {"mode_ac": True}  # Mode A/C replies collide with Mode S, whether or not they are used.
MODE_AC_BYTES = 2
FORMATS_WITH_ADDRESS = 11, 17, 18  # The others have their address xored onto the parity.


def _with_parity(body: bytes, overlay: int = 0) -> bytes:
    return with_parity(f"{int.from_bytes(body):0{8 * len(body)}b}", overlay)


def readdressed(message: bytes, address: int) -> bytes:
    """Return a Mode S message as the aircraft with another address would send it."""
    body = message[:-3]
    if message[0] >> 3 not in FORMATS_WITH_ADDRESS:
        return _with_parity(body, address)
    interrogator_code = int.from_bytes(message) ^ int.from_bytes(_with_parity(body))
    return _with_parity(body[:1] + address.to_bytes(3) + body[4:], interrogator_code)


def bursts(
    messages: Array, starts_s: Array, plan: Plan, random: np.random.Generator
) -> Iterator[Burst]:
    rate_hz, address = plan.signal.rate_hz, int(random.integers(1, (1 << 24) - 1))
    transmitter = Transmitter(rate_hz, Faults(), random)
    for message, level, start_s in zip(
        payloads(messages), messages["level"].tolist(), starts_s.tolist(), strict=True
    ):
        if len(message) == MODE_AC_BYTES:
            edges_us = mode_ac_edges_us(message)
        else:
            edges_us = pulse_edges_us(readdressed(message, address))
        samples = np.zeros(math.ceil(EDGE_S * rate_hz), np.complex64)
        transmitter.send(samples, LEAD_S + random.random() / rate_hz, *edges_us, level)
        yield Burst(start_s, samples, rate_hz, 0.0)
