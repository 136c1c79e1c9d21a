"""A simulated harbour and its truth, made a few slots at a time."""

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

NOISE = 0.04  # amplitude in 288 kHz, where full scale is 1
SLOT_S = 60 / 2250
PART_SLOTS = 15
LONGEST_S = 5.2 * SLOT_S
INTERVAL_S = 6.0  # between a ship's messages, on average
DELAY_S = 1e-3  # at most: the distance, and the transmitter's timing
FADING_DB = 1.5
HZ_PER_PPM = 162.0


@dataclass(frozen=True)
class Scene:
    """SNR is Eb/N0. Ships pick their slots at random, as if none heard another."""

    seconds: float = 10.0
    ships: int = 100
    rate_hz: float = 288e3
    snr_db: tuple[float, float] = (6.0, 30.0)
    seed: int = 1
    ppm: float = 0.0  # the receiver's tuning error

    def render(self) -> Iterator[tuple[Array, list[Truth]]]:
        random, rate_hz = np.random.default_rng(self.seed), self.rate_hz
        ships = make_ships(self.ships, self.snr_db, random)
        senders = [Transmitter.any(random) for _ in ships]
        hissing = np.random.default_rng([self.seed, 1])  # so that every rate has the same traffic
        carried, part_s = (
            np.zeros(math.ceil(LONGEST_S * rate_hz), np.complex64),
            PART_SLOTS * SLOT_S,
        )
        for part in range(math.ceil(self.seconds / part_s)):
            first = round(part * part_s * rate_hz)
            count = round(min((part + 1) * part_s, self.seconds) * rate_hz) - first
            air, truth = np.concatenate([carried, np.zeros(count, np.complex64)]), []
            for n in np.flatnonzero(random.random(len(ships)) < part_s / INTERVAL_S):
                start_s = part * part_s + SLOT_S * random.integers(PART_SLOTS)
                start_s += random.uniform(0, DELAY_S)
                message = ships[n].next_message(start_s, random)
                snr_db = ships[n].snr_db + random.normal(0, FADING_DB)
                carrier_hz = random.choice(CHANNELS_HZ) - self.ppm * HZ_PER_PPM
                burst = senders[n].burst(message, rate_hz, carrier_hz, random.choice([1, -1]))
                gain = NOISE * math.sqrt(10 ** (snr_db / 10) * BAUD / 288e3)
                burst *= gain * np.exp(2j * np.pi * random.random())
                if start_s + len(burst) / rate_hz < self.seconds:
                    at = round(start_s * rate_hz) - first
                    air[at : at + len(burst)] += burst
                    truth.append(Truth(start_s, message, snr_db))
            hiss = hissing.standard_normal(2 * count, np.float32).view(np.complex64)
            carried = air[count:]
            yield air[:count] + hiss * (NOISE * math.sqrt(rate_hz / 288e3 / 2)), sorted(truth)

    def write(self, path: Path, sample_format: SampleFormat = SampleFormat.CU8) -> int:
        return write_scene(self.render(), path, sample_format)


BUSY = Scene(seconds=60, ships=160)
