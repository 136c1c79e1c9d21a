"""Modulate an AIS message into the samples of its burst."""

import binascii
import math
from dataclasses import dataclass

import numpy as np

from coherer_core.kernels import Array

BAUD = 9600.0
CHANNELS_HZ = -25e3, 25e3
RAMP_BITS = 8
FLAG = "01111110"
STEPS_PER_BIT = 32  # the phase is computed at this many points in each bit


def _reverse_bits(data: bytes) -> bytes:
    return np.packbits(np.unpackbits(np.frombuffer(data, np.uint8)), bitorder="little").tobytes()


def line_bits(message: bytes, training: str = "01") -> Array:
    """Return a burst's bits before NRZI: the training, and the message and CRC between flags."""
    sent = _reverse_bits(message)
    sent += (binascii.crc_hqx(sent, 0xFFFF) ^ 0xFFFF).to_bytes(2)
    stuffed = f"{int.from_bytes(sent):0{8 * len(sent)}b}".replace("11111", "111110")
    return np.array([int(bit) for bit in training * 12 + FLAG + stuffed + FLAG])


@dataclass(frozen=True)
class Transmitter:
    """A GMSK transmitter. The defaults describe an ideal transmitter."""

    offset_hz: float = 0.0
    index: float = 0.5  # the modulation index, in half turns of phase in each bit
    bandwidth_time: float = 0.4
    training: str = "01"  # real transmitters differ in the training sequence's first bit
    modulates_ramp: bool = False

    @classmethod
    def at_random(cls, random: np.random.Generator) -> "Transmitter":
        """Return a random transmitter, within the standard's 500 Hz and 10% of deviation."""
        return cls(
            float(np.clip(random.normal(0, 200), -500, 500)),
            float(np.clip(random.normal(0.5, 0.012), 0.45, 0.55)),
            random.uniform(0.35, 0.45),
            "01" if random.random() < 0.7 else "10",
            random.random() < 0.5,
        )

    def burst(self, message: bytes, rate_hz: float, carrier_hz: float, polarity: int = 1) -> Array:
        """Return the samples of a message's burst from the start of its ramp, at amplitude 1."""
        levels = polarity * np.cumprod(2 * line_bits(message, self.training) - 1)
        ramp = levels[:RAMP_BITS] * self.modulates_ramp
        levels = np.repeat(np.concatenate([ramp, levels, np.zeros(4)]), STEPS_PER_BIT)
        width = math.sqrt(math.log(2)) / (2 * math.pi * self.bandwidth_time) * STEPS_PER_BIT
        gaussian = np.exp(
            -0.5 * (np.arange(-2 * STEPS_PER_BIT, 2 * STEPS_PER_BIT + 1) / width) ** 2
        )
        half_turns = (
            np.cumsum(np.convolve(levels, gaussian / gaussian.sum(), "same"))
            * self.index
            / STEPS_PER_BIT
        )
        end = len(levels) / STEPS_PER_BIT
        bits = np.arange(int(end / BAUD * rate_hz)) * (BAUD / rate_hz)
        phase = np.pi * np.interp(bits * STEPS_PER_BIT, np.arange(len(levels)) + 1, half_turns)
        phase += 2 * np.pi * (carrier_hz + self.offset_hz) / BAUD * bits
        envelope = np.interp(bits, [0, RAMP_BITS - 2, end - 3, end], [0, 1, 1, 0])
        return (envelope * np.exp(1j * phase)).astype(np.complex64)
