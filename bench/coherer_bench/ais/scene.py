"""Render a simulated harbour's samples and true messages, a few slots at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from coherer_bench.ais.harbour import make_ships
from coherer_bench.ais.radio import BAUD, CHANNELS_HZ, Transmitter
from coherer_bench.sim.truth import write_scene
from coherer_core.frames.signal import SampleFormat
from coherer_core.kernels import Array
from coherer_node.protocols.truth import Truth

# The noise's amplitude in this band, where full scale is 1.
NOISE_AMPLITUDE, NOISE_BANDWIDTH_HZ = 0.04, 288e3
SLOT_S = 60 / 2250
PART_SLOTS = 15  # rendering this many slots at a time keeps memory small
LONGEST_BURST_S = 5.2 * SLOT_S  # the longest burst, with its delay
INTERVAL_S = 6.0  # the mean time between a ship's messages
MAX_DELAY_S = 1e-3  # the longest delay into a slot, from distance and the transmitter's timing
FADING_DB = 1.5  # the standard deviation of a ship's SNR between messages
HZ_PER_PPM = 162.0


@dataclass(frozen=True)
class Scene:
    """A harbour's traffic. Ships pick slots at random, as if no ship could hear another."""

    seconds: float = 10.0
    ships: int = 100
    rate_hz: float = 288e3
    snr_db: tuple[float, float] = (6.0, 30.0)  # the Eb/N0 of the farthest and the nearest ships
    seed: int = 1
    ppm: float = 0.0  # the receiver's tuning error

    def render(self) -> Iterator[tuple[Array, list[Truth]]]:
        random, rate_hz = np.random.default_rng(self.seed), self.rate_hz
        ships = make_ships(self.ships, self.snr_db, random)
        transmitters = [Transmitter.at_random(random) for _ in ships]
        # The noise has its own generator, so that every sample rate has the same traffic.
        noise_random = np.random.default_rng([self.seed, 1])
        overhang = np.zeros(math.ceil(LONGEST_BURST_S * rate_hz), np.complex64)
        part_s = PART_SLOTS * SLOT_S
        for part in range(math.ceil(self.seconds / part_s)):
            first = round(part * part_s * rate_hz)
            count = round(min((part + 1) * part_s, self.seconds) * rate_hz) - first
            air, truth = np.concatenate([overhang, np.zeros(count, np.complex64)]), []
            for n in np.flatnonzero(random.random(len(ships)) < part_s / INTERVAL_S):
                start_s = part * part_s + SLOT_S * random.integers(PART_SLOTS)
                start_s += random.uniform(0, MAX_DELAY_S)
                message = ships[n].next_message(start_s, random)
                snr_db = ships[n].snr_db + random.normal(0, FADING_DB)
                carrier_hz = random.choice(CHANNELS_HZ) - self.ppm * HZ_PER_PPM
                burst = transmitters[n].burst(message, rate_hz, carrier_hz, random.choice([1, -1]))
                gain = NOISE_AMPLITUDE * math.sqrt(10 ** (snr_db / 10) * BAUD / NOISE_BANDWIDTH_HZ)
                burst *= gain * np.exp(2j * np.pi * random.random())
                if start_s + len(burst) / rate_hz < self.seconds:
                    at = round(start_s * rate_hz) - first
                    air[at : at + len(burst)] += burst
                    truth.append(Truth(start_s, message, snr_db))
            noise = noise_random.standard_normal(2 * count, np.float32).view(np.complex64)
            overhang = air[count:]
            yield (
                air[:count]
                + noise * (NOISE_AMPLITUDE * math.sqrt(rate_hz / NOISE_BANDWIDTH_HZ / 2)),
                sorted(truth),
            )

    def write(self, path: Path, sample_format: SampleFormat = SampleFormat.CU8) -> int:
        return write_scene(self.render(), path, sample_format)


BUSY = Scene(seconds=60, ships=160)
