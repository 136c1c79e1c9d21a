"""Make bursts of each protocol that carry a serial number, and each give exactly one frame."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from coherer_bench.ais import radio as ais
from coherer_bench.modes import encoding as modes
from coherer_bench.satellite.encoding import AX25_HEADER, encode
from coherer_bench.satellite.modulation import Transmitter
from coherer_core.kernels import Array
from coherer_dsp.satellite.mode_names import read_mode

NUMBER_BYTES = 6
PREAMBLE = [1, 0, 1, 0, 0, 0, 0, 1, 0, 1, 0, 0, 0, 0, 0, 0]
AIRCRAFT, SHIP = 0x3C0000, 244_000_000
MODE = "fsk9600-ax25"
OFFSET_HZ = 48e3  # A node tunes this far below a single downlink.
LEAD_BITS = 96
NOISE = 2.0  # the standard deviation, in steps of an 8-bit sample


@dataclass(frozen=True)
class Bursts:
    """One protocol's test signal."""

    protocol: str
    rate_hz: float
    per_s: int
    make: Callable[[int, float], Array]  # the burst for a number and sample rate, at amplitude 1
    number_at: int  # the byte offset of the serial number in a message
    background: Array  # the cu8 samples of one burst's period, without the burst
    settings: str = ""

    @property
    def cap_per_s(self) -> float:
        """The decoder's rate cap, which is below the radio's rate so that a policy always acts."""
        return 0.75 * self.per_s

    @property
    def spacing(self) -> int:
        return round(self.rate_hz / self.per_s)

    def number_of(self, message_hex: str) -> int:
        return int.from_bytes(bytes.fromhex(message_hex)[self.number_at :][:NUMBER_BYTES])

    def samples(self, number: int) -> Array:
        """Return one burst's period as cu8. Levels differ, so that a policy has a choice."""
        burst = (self.make(number, self.rate_hz) * (30 + number * 37 % 80)).astype(np.complex64)
        samples, first = self.background.copy(), 2 * (self.spacing // 5)
        samples[first : first + 2 * len(burst)] += burst.view("f4").astype(np.int8).view(np.uint8)
        return samples


def _squitter(number: int, rate_hz: float) -> Array:
    """Return a Mode S squitter, with one sample for each half bit."""
    message = modes.squitter(AIRCRAFT + number % 7, f"{23:05b}000{number:048b}")
    bits = np.unpackbits(np.frombuffer(message, np.uint8))
    return np.concatenate([PREAMBLE, np.column_stack([bits, 1 - bits]).ravel()])


def _binary_broadcast(number: int, rate_hz: float) -> Array:
    head = (8 << 50 | SHIP + number % 7 << 18).to_bytes(7)
    message = head + number.to_bytes(NUMBER_BYTES) + bytes(8)
    return ais.Transmitter().burst(message, rate_hz, ais.CHANNELS_HZ[number % 2])


def _packet(number: int, rate_hz: float) -> Array:
    mode, data = read_mode(MODE), AX25_HEADER + number.to_bytes(NUMBER_BYTES)
    bits = encode(data, mode, LEAD_BITS, np.random.default_rng(number))
    return Transmitter(offset_hz=OFFSET_HZ).burst(bits, mode, rate_hz)


def _noise(samples: int) -> Array:
    """Return fixed noise. It is the same in every period, so it cannot mimic a burst by chance."""
    return np.random.default_rng(0).normal(128, NOISE, 2 * samples).astype(np.uint8)


# A weak tone: unlike noise it gives no false frame, and unlike a constant it looks alive.
_TONE = np.tile(np.array([130, 128, 127, 130, 125, 127, 128, 125], np.uint8), 1250)

BURSTS = {
    bursts.protocol: bursts
    for bursts in (
        Bursts("modes", 2e6, 400, _squitter, 5, _TONE),
        Bursts("ais", 288e3, 25, _binary_broadcast, 7, _noise(11_520)),
        Bursts(
            "satellite", 240e3, 4, _packet, len(AX25_HEADER), _noise(60_000),
            f'satellite = {{mode = ["{MODE}"], frequency = 436.5e6}}\n',
        ),
    )
}  # fmt: skip
