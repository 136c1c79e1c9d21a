"""Many simulated satellites in one band, each with its own mode, strength and Doppler shift."""

import csv
import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import fft

from coherer_bench.satellite.modulation import white_noise
from coherer_core.errors import InputError
from coherer_core.kernels import Array
from coherer_dsp.satellite.downlink import RATE_HZ
from coherer_node.protocols.truth import Truth

if TYPE_CHECKING:
    from coherer_bench.satellite.scene import Scene

CENTRE_HZ = 436.5e6
SPACING_HZ = 50e3
FLAT_SHARE = 0.8  # of the rate, which the downlinks fill
# Each mode, with what it needs of SNR beyond the scene's.
MODES = {
    "fsk9600-ax25": 0, "fsk4800-ax100": -2, "afsk1200-ax25": 6, "bpsk1200-ax25": 0,
    "bpsk9600-ccsds": -6,
}  # fmt: skip
DOPPLER_HZ = 10e3
PART, MARGIN = 12_000, 240  # of a channel's samples: a quarter of a second, and a filter's reach


class Place(NamedTuple):
    name: str
    offset_hz: float
    mode: str


def places(count: int, rate_hz: float) -> list[Place]:
    reach = int(FLAT_SHARE * rate_hz / 2 / SPACING_HZ)
    slots = [n for n in range(-reach, reach + 1) if n]
    if count > len(slots) or rate_hz % 200:
        least_hz = math.ceil(count / 2) * 2 * SPACING_HZ / FLAT_SHARE
        raise InputError(f"{count} downlinks need a --rate of {least_hz:.0f} or more, in whole kHz")
    chosen = np.linspace(0, len(slots) - 1, count).round().astype(int)
    return [
        Place(f"SAT-{n + 1}", slots[slot] * SPACING_HZ, list(MODES)[n % len(MODES)])
        for n, slot in enumerate(chosen)
    ]


def write_list(path: Path, listed: list[Place]) -> None:
    with path.open("w", newline="") as file:
        rows = [(name, f"{CENTRE_HZ + offset_hz:.0f}", mode) for name, offset_hz, mode in listed]
        csv.writer(file).writerows([("name", "frequency_hz", "mode"), *rows])


def render_band(
    channels: dict[Place, "Scene"], rate_hz: float, noise: float, seed: int
) -> Iterator[tuple[Array, list[Truth]]]:
    """Each channel is rendered with no noise at RATE_HZ, and its spectrum is put in its place."""
    size, rng = PART + 2 * MARGIN, np.random.default_rng([seed, 2])
    ratio, bins = rate_hz / RATE_HZ, np.arange(size) - size // 2
    streams = [scene.render_signal() for scene in channels.values()]
    held = np.zeros((len(streams), size), np.complex64)
    for number, parts in enumerate(zip(*streams, strict=True)):
        count = len(parts[0][0])
        held[:, : 2 * MARGIN], held[:, 2 * MARGIN :] = held[:, -2 * MARGIN :], 0
        spectrum, truth = np.zeros(round(size * ratio), np.complex64), []
        for place, row, (samples, sent) in zip(channels, held, parts, strict=True):
            row[2 * MARGIN :][:count] = samples
            turns = place.offset_hz * number * PART / RATE_HZ % 1
            moved = fft.fftshift(fft.fft(row, norm="forward")) * np.exp(2j * np.pi * turns)
            spectrum[bins + round(place.offset_hz * size / RATE_HZ)] += moved
            truth += [
                each._replace(start_s=each.start_s + MARGIN / RATE_HZ, sender=place.name)
                for each in sent
            ]
        air = fft.ifft(spectrum, norm="forward")[round(MARGIN * ratio) :][: round(count * ratio)]
        yield air / np.float32(ratio**0.5) + noise * white_noise(len(air), rng), sorted(truth)
