"""From a message to the samples of its burst."""

import binascii
import math
from dataclasses import dataclass

import numpy as np

from coherer_core.kernels import Array

BAUD = 9600.0
CHANNELS_HZ = -25e3, 25e3
RAMP_BITS = 8
FLAG = "01111110"
STEPS = 32  # in a bit


def _reversed(data: bytes) -> bytes:
    return np.packbits(np.unpackbits(np.frombuffer(data, np.uint8)), bitorder="little").tobytes()


def line_bits(message: bytes, training: str = "01") -> Array:
    """The training bits, and the message with its CRC between flags, before NRZI."""
    sent = _reversed(message)
    sent += (binascii.crc_hqx(sent, 0xFFFF) ^ 0xFFFF).to_bytes(2)
    stuffed = f"{int.from_bytes(sent):0{8 * len(sent)}b}".replace("11111", "111110")
    return np.array([int(bit) for bit in training * 12 + FLAG + stuffed + FLAG])


@dataclass(frozen=True)
class Transmitter:
    """The defaults are perfect."""

    offset_hz: float = 0.0
    index: float = 0.5  # half turns in a bit
    bandwidth_time: float = 0.4
    training: str = "01"  # real ones differ in which bit they start with
    modulates_ramp: bool = False

    @classmethod
    def any(cls, random: np.random.Generator) -> "Transmitter":
        """Within the standard's 500 Hz and 10% of deviation."""
        return cls(
            float(np.clip(random.normal(0, 200), -500, 500)),
            float(np.clip(random.normal(0.5, 0.012), 0.45, 0.55)),
            random.uniform(0.35, 0.45),
            "01" if random.random() < 0.7 else "10",
            random.random() < 0.5,
        )

    def burst(self, message: bytes, rate_hz: float, carrier_hz: float, polarity: int = 1) -> Array:
        """Its samples, at an amplitude of 1, from the start of the ramp."""
        levels = polarity * np.cumprod(2 * line_bits(message, self.training) - 1)
        ramp = levels[:RAMP_BITS] * self.modulates_ramp
        levels = np.repeat(np.concatenate([ramp, levels, np.zeros(4)]), STEPS)
        width = math.sqrt(math.log(2)) / (2 * math.pi * self.bandwidth_time) * STEPS
        bell = np.exp(-0.5 * (np.arange(-2 * STEPS, 2 * STEPS + 1) / width) ** 2)
        half_turns = np.cumsum(np.convolve(levels, bell / bell.sum(), "same")) * self.index / STEPS
        end = len(levels) / STEPS
        bits = np.arange(int(end / BAUD * rate_hz)) * (BAUD / rate_hz)
        phase = np.pi * np.interp(bits * STEPS, np.arange(len(levels)) + 1, half_turns)
        phase += 2 * np.pi * (carrier_hz + self.offset_hz) / BAUD * bits
        envelope = np.interp(bits, [0, RAMP_BITS - 2, end - 3, end], [0, 1, 1, 0])
        return (envelope * np.exp(1j * phase)).astype(np.complex64)
