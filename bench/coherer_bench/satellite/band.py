"""Simulate many satellites in one band, each with its own mode, strength and Doppler shift."""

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
FLAT_SHARE = 0.8  # The downlinks fill this share of the sample rate.
# Each mode, with the decibels that are added to the scene's SNR to suit it.
MODE_SNR_DB = {
    "fsk9600-ax25": 0, "fsk4800-ax100": -2, "afsk1200-ax25": 6, "bpsk1200-ax25": 0,
    "bpsk9600-ccsds": -6,
}  # fmt: skip
DOPPLER_HZ = 10e3
# A channel is rendered a quarter of a second at a time, with a margin for the filter's reach.
PART_SAMPLES, MARGIN_SAMPLES = 12_000, 240


class SimulatedDownlink(NamedTuple):
    name: str
    offset_hz: float
    mode: str


def plan_downlinks(count: int, rate_hz: float) -> list[SimulatedDownlink]:
    """Return `count` downlinks that are spread evenly over the band, with none at its centre."""
    reach = int(FLAT_SHARE * rate_hz / 2 / SPACING_HZ)
    slots = [n for n in range(-reach, reach + 1) if n]
    if count > len(slots) or rate_hz % 200:
        min_rate_hz = math.ceil(count / 2) * 2 * SPACING_HZ / FLAT_SHARE
        raise InputError(
            f"{count} downlinks need a --rate of {min_rate_hz:.0f} or more, in whole kHz"
        )
    chosen = np.linspace(0, len(slots) - 1, count).round().astype(int)
    return [
        SimulatedDownlink(
            f"SAT-{n + 1}", slots[slot] * SPACING_HZ, list(MODE_SNR_DB)[n % len(MODE_SNR_DB)]
        )
        for n, slot in enumerate(chosen)
    ]


def write_list(path: Path, listed: list[SimulatedDownlink]) -> None:
    with path.open("w", newline="") as file:
        rows = [(name, f"{CENTRE_HZ + offset_hz:.0f}", mode) for name, offset_hz, mode in listed]
        csv.writer(file).writerows([("name", "frequency_hz", "mode"), *rows])


def render_band(
    channels: dict[SimulatedDownlink, "Scene"], rate_hz: float, noise: float, seed: int
) -> Iterator[tuple[Array, list[Truth]]]:
    """Yield the band's samples and their truth, a part at a time.

    Each channel is rendered with no noise at RATE_HZ, and its spectrum is moved to its frequency.
    """
    size, rng = PART_SAMPLES + 2 * MARGIN_SAMPLES, np.random.default_rng([seed, 2])
    ratio, bins = rate_hz / RATE_HZ, np.arange(size) - size // 2
    streams = [scene.render_signal() for scene in channels.values()]
    held = np.zeros((len(streams), size), np.complex64)
    for number, parts in enumerate(zip(*streams, strict=True)):
        count = len(parts[0][0])
        held[:, : 2 * MARGIN_SAMPLES], held[:, 2 * MARGIN_SAMPLES :] = (
            held[:, -2 * MARGIN_SAMPLES :],
            0,
        )
        spectrum, truth = np.zeros(round(size * ratio), np.complex64), []
        for downlink, row, (samples, sent) in zip(channels, held, parts, strict=True):
            row[2 * MARGIN_SAMPLES :][:count] = samples
            turns = downlink.offset_hz * number * PART_SAMPLES / RATE_HZ % 1
            moved = fft.fftshift(fft.fft(row, norm="forward")) * np.exp(2j * np.pi * turns)
            spectrum[bins + round(downlink.offset_hz * size / RATE_HZ)] += moved
            truth += [
                each._replace(start_s=each.start_s + MARGIN_SAMPLES / RATE_HZ, sender=downlink.name)
                for each in sent
            ]
        air = fft.ifft(spectrum, norm="forward")[round(MARGIN_SAMPLES * ratio) :][
            : round(count * ratio)
        ]
        yield air / np.float32(ratio**0.5) + noise * white_noise(len(air), rng), sorted(truth)
