"""Simulate a satellite that sends one packet after another, and record what it sent."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from coherer_bench.satellite import band
from coherer_bench.satellite.encoding import encode, encoder_of
from coherer_bench.satellite.modulation import Transmitter, white_noise
from coherer_core.kernels import Array
from coherer_dsp.satellite.downlink import RATE_HZ, Mode
from coherer_dsp.satellite.mode_names import read_mode
from coherer_node.protocols.truth import Truth
from coherer_node.satellite.framings_file import read_layouts
from coherer_node.satellite.sample_rates import shortfall, too_slow

NOISE_RMS = 0.04  # at any sample rate, where full scale is 1
PART_S, MAX_PART_SAMPLES = 0.25, 1 << 18  # A scene is rendered in parts, which bounds the memory.
MAX_BURST_RATE_HZ = 8 * RATE_HZ  # For a higher rate, a burst is made at this one and interpolated.
# Each pair is a range, from which every burst draws its own value.
PAUSE_S = 0.25, 0.5
PREAMBLE_S, PREAMBLE_BITS = (0.03, 0.1), 64
DOPPLER_PERIOD_S = 440.0  # A shift of 10 kHz then changes by up to 143 Hz/s, as on a high pass.


class Burst(NamedTuple):
    truth: Truth
    samples: Array  # at `rate_hz`
    rate_hz: float

    @property
    def end_s(self) -> float:
        return self.truth.start_s + len(self.samples) / self.rate_hz


def _transmitter(random: np.random.Generator) -> Transmitter:
    """Return a transmitter with random errors and options, within the ranges of real ones."""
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
    """A simulated recording. Its SNR is Es/N0.

    Each burst has a transmitter of its own, so that one scene tests many transmitters.
    """

    seconds: float = 10.0
    rate_hz: float = RATE_HZ
    snr_db: tuple[float, float] = (6.0, 22.0)
    seed: int = 1
    mode: str = "fsk9600-ax25"
    doppler_hz: float = 0.0  # the largest Doppler shift that is left uncorrected
    # More than 1 makes a band, in which each downlink has its own mode and shift.
    downlinks: int = 1
    framings: str | None = None  # the file that describes the mode's framing, if the user did

    def __post_init__(self) -> None:
        mode = self._read_mode()  # This refuses a wrong name before any file is made.
        if self.downlinks == 1 and (cause := shortfall(mode, self.rate_hz, audio=False)):
            raise too_slow(self.rate_hz, False, cause)
        if self.downlinks > 1:
            band.plan_downlinks(self.downlinks, self.rate_hz)

    def _read_mode(self) -> Mode:
        return read_mode(self.mode, read_layouts(self.framings))

    def write_companion_files(self, recording: Path) -> None:
        """Write a band's list of downlinks beside its recording."""
        if self.downlinks > 1:
            listed = band.plan_downlinks(self.downlinks, self.rate_hz)
            band.write_list(recording.with_name(f"{recording.name}.csv"), listed)

    def render(self) -> Iterator[tuple[Array, list[Truth]]]:
        if self.downlinks > 1:
            yield from band.render_band(self._channels(), self.rate_hz, NOISE_RMS, self.seed)
            return
        # The noise has its own generator, so that every sample rate has the same traffic.
        noise_random = np.random.default_rng([self.seed, 1])
        for air, truth in self.render_signal():
            yield air + NOISE_RMS * white_noise(len(air), noise_random), truth

    def _channels(self) -> dict[band.SimulatedDownlink, "Scene"]:
        """Return a scene for each satellite of a band, with its own part of the range of SNR."""
        random, channels = np.random.default_rng([self.seed, 3]), {}
        for downlink in band.plan_downlinks(self.downlinks, self.rate_hz):
            low_db, high_db = (
                np.sort(random.uniform(*self.snr_db, 2)) + band.MODE_SNR_DB[downlink.mode]
            )
            channels[downlink] = replace(
                self, rate_hz=RATE_HZ, snr_db=(low_db, high_db), seed=int(random.integers(1 << 30)),
                mode=downlink.mode, doppler_hz=self.doppler_hz or band.DOPPLER_HZ, downlinks=1,
            )  # fmt: skip
        return channels

    def render_signal(self) -> Iterator[tuple[Array, list[Truth]]]:
        """Yield the samples without noise, in parts, each with the packets that start in it."""
        total = round(self.seconds * self.rate_hz)
        part = min(math.ceil(PART_S * self.rate_hz), MAX_PART_SAMPLES)
        bursts = self._bursts()
        burst = next(bursts, None)
        for first in range(0, total, part):
            end = min(first + part, total)
            air, truth = np.zeros(end - first, np.complex64), []
            while burst and (start := round(burst.truth.start_s * self.rate_hz)) < end:
                truth += [burst.truth] * (start >= first)
                stop = round(burst.end_s * self.rate_hz)
                within = np.arange(max(start, first), min(stop, end))
                air[within - first] += self._received(burst, start, within)
                if stop > end:
                    break
                burst = next(bursts, None)
            yield air, truth

    def _bursts(self) -> Iterator[Burst]:
        random, mode, end_s = np.random.default_rng(self.seed), self._read_mode(), 0.0
        rate_hz = min(self.rate_hz, MAX_BURST_RATE_HZ)
        while True:
            start_s = end_s + random.uniform(*PAUSE_S)
            truth = Truth(
                start_s, encoder_of(mode).example(mode, random), random.uniform(*self.snr_db)
            )
            lead_bits = PREAMBLE_BITS + round(random.uniform(*PREAMBLE_S) * mode.baud)
            bits = encode(truth.message, mode, lead_bits, random)
            end_s = start_s + len(bits) / mode.baud
            if end_s > self.seconds:
                return
            gain = NOISE_RMS * math.sqrt(10 ** (truth.snr_db / 10) * mode.baud / self.rate_hz)
            samples = _transmitter(random).burst(bits, mode, rate_hz, delay=random.random())
            yield Burst(truth, samples * (gain * np.exp(2j * np.pi * random.random())), rate_hz)

    def _received(self, burst: Burst, start: int, samples: Array) -> Array:
        """Return the burst's values at some of the scene's samples, with its Doppler shift."""
        at = (samples - start) * (burst.rate_hz / self.rate_hz)
        received = np.interp(at, np.arange(len(burst.samples)), burst.samples)
        if self.doppler_hz:
            angle = 2 * np.pi * samples / self.rate_hz / DOPPLER_PERIOD_S + self.seed
            received *= np.exp(1j * self.doppler_hz * DOPPLER_PERIOD_S * np.sin(angle))
        return np.asarray(received, np.complex64)


BUSY = Scene(seconds=60)
