"""A simulated satellite that sends one packet after another, and its truth."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from coherer_bench.satellite import band
from coherer_bench.satellite.encoding import encode
from coherer_bench.satellite.modulation import Transmitter, white_noise
from coherer_core.kernels import Array
from coherer_dsp.satellite.downlink import RATE_HZ, Mode
from coherer_dsp.satellite.mode_names import read_mode
from coherer_node.protocols.truth import Truth

NOISE = 0.04  # amplitude at any rate, where full scale is 1
PART_S, MAX_PART = 0.25, 1 << 18
FINEST_HZ = 8 * RATE_HZ  # at which a burst is made. For a higher rate it is interpolated.
PAUSE_S = 0.25, 0.5
PREAMBLE_S, PREAMBLE_BITS = (0.03, 0.1), 64
PAYLOAD_BYTES = 24, 72  # which any framing has room for
DOPPLER_PERIOD_S = 440.0  # in which 10 kHz changes by up to 143 Hz/s, as on a high pass
# An AX.25 UI frame's header, from N0CALL to CQ.
AX25_HEADER = bytes(2 * c for c in b"CQ    0N0CALL") + b"\x61\x03\xf0"


class Burst(NamedTuple):
    truth: Truth
    samples: Array  # at `rate_hz`
    rate_hz: float

    @property
    def end_s(self) -> float:
        return self.truth.start_s + len(self.samples) / self.rate_hz


def _message(mode: Mode, random: np.random.Generator) -> bytes:
    if mode.framing.startswith("ccsds"):
        return random.bytes(mode.frame_size)
    header = AX25_HEADER if mode.framing.startswith("ax25") else b""
    return header + random.bytes(int(random.integers(*PAYLOAD_BYTES)))


def _transmitter(random: np.random.Generator) -> Transmitter:
    return Transmitter(
        offset_hz=random.uniform(-200, 200),
        baud_error=random.uniform(-2e-4, 2e-4),
        index=random.choice([0.5, random.uniform(0.5, 0.7)]),
        bandwidth_time=random.uniform(0.5, 1),
        fm_deviation_hz=random.uniform(2400, 3400),
        twist=random.uniform(0.7, 1),
        roll_off=random.uniform(0.3, 0.5),
    )


@dataclass(frozen=True)
class Scene:
    """SNR is Es/N0. Each burst has a transmitter of its own, so that one scene tries many."""

    seconds: float = 10.0
    rate_hz: float = RATE_HZ
    snr_db: tuple[float, float] = (6.0, 22.0)
    seed: int = 1
    mode: str = "fsk9600-ax25"
    doppler_hz: float = 0.0  # at most, that is left uncorrected
    downlinks: int = 1  # with more it is a band, whose modes and Doppler shifts are its own

    def __post_init__(self) -> None:
        read_mode(self.mode)  # so that a wrong name is refused before any file is made
        if self.downlinks > 1:
            band.places(self.downlinks, self.rate_hz)

    def write_beside(self, recording: Path) -> None:
        if self.downlinks > 1:
            listed = band.places(self.downlinks, self.rate_hz)
            band.write_list(recording.with_name(f"{recording.name}.csv"), listed)

    def render(self) -> Iterator[tuple[Array, list[Truth]]]:
        if self.downlinks > 1:
            yield from band.render_band(self._channels(), self.rate_hz, NOISE, self.seed)
            return
        hissing = np.random.default_rng([self.seed, 1])  # so that every rate has the same traffic
        for air, truth in self.render_signal():
            yield air + NOISE * white_noise(len(air), hissing), truth

    def _channels(self) -> dict[band.Place, "Scene"]:
        """Each satellite keeps to a part of the scene's range of SNR."""
        random, channels = np.random.default_rng([self.seed, 3]), {}
        for place in band.places(self.downlinks, self.rate_hz):
            low_db, high_db = np.sort(random.uniform(*self.snr_db, 2)) + band.MODES[place.mode]
            channels[place] = replace(
                self, rate_hz=RATE_HZ, snr_db=(low_db, high_db), seed=int(random.integers(1 << 30)),
                mode=place.mode, doppler_hz=self.doppler_hz or band.DOPPLER_HZ, downlinks=1,
            )  # fmt: skip
        return channels

    def render_signal(self) -> Iterator[tuple[Array, list[Truth]]]:
        total = round(self.seconds * self.rate_hz)
        part = min(math.ceil(PART_S * self.rate_hz), MAX_PART)
        bursts = self._bursts()
        burst = next(bursts, None)
        for first in range(0, total, part):
            end = min(first + part, total)
            air, truth = np.zeros(end - first, np.complex64), []
            while burst and (start := round(burst.truth.start_s * self.rate_hz)) < end:
                truth += [burst.truth] * (start >= first)
                stop = round(burst.end_s * self.rate_hz)
                within = np.arange(max(start, first), min(stop, end))
                air[within - first] += self._heard(burst, start, within)
                if stop > end:
                    break
                burst = next(bursts, None)
            yield air, truth

    def _bursts(self) -> Iterator[Burst]:
        random, mode, end_s = np.random.default_rng(self.seed), read_mode(self.mode), 0.0
        rate_hz = min(self.rate_hz, FINEST_HZ)
        while True:
            start_s = end_s + random.uniform(*PAUSE_S)
            truth = Truth(start_s, _message(mode, random), random.uniform(*self.snr_db))
            lead_bits = PREAMBLE_BITS + round(random.uniform(*PREAMBLE_S) * mode.baud)
            bits = encode(truth.message, mode, lead_bits, random)
            end_s = start_s + len(bits) / mode.baud
            if end_s > self.seconds:
                return
            gain = NOISE * math.sqrt(10 ** (truth.snr_db / 10) * mode.baud / self.rate_hz)
            samples = _transmitter(random).burst(bits, mode, rate_hz, delay=random.random())
            yield Burst(truth, samples * (gain * np.exp(2j * np.pi * random.random())), rate_hz)

    def _heard(self, burst: Burst, start: int, samples: Array) -> Array:
        """The burst at those of the scene's samples, with its Doppler shift."""
        at = (samples - start) * (burst.rate_hz / self.rate_hz)
        heard = np.interp(at, np.arange(len(burst.samples)), burst.samples)
        if self.doppler_hz:
            angle = 2 * np.pi * samples / self.rate_hz / DOPPLER_PERIOD_S + self.seed
            heard *= np.exp(1j * self.doppler_hz * DOPPLER_PERIOD_S * np.sin(angle))
        return np.asarray(heard, np.complex64)


BUSY = Scene(seconds=60)
