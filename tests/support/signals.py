"""Samples with chosen Mode S messages in them."""

import numpy as np

from coherer_bench.modes.encoding import pulse_edges_us
from coherer_bench.modes.radio import Faults, Transmitter

NOISE = 0.02
PERFECT = Faults(0, 0, 0, 0, 0, 0)


def on_air(bursts, seconds, rate_hz=2.4e6, faults=PERFECT, seed=0, noise=NOISE):
    """`bursts` holds (start in seconds, message, SNR in dB)."""
    random, count = np.random.default_rng(seed), round(seconds * rate_hz)
    air = np.zeros(count + 4000, np.complex64)
    for start_s, message, snr_db in bursts:
        sender = Transmitter(rate_hz, faults, random)
        sender.send(air, start_s, *pulse_edges_us(message), NOISE * 10 ** (snr_db / 20))
    hiss = random.standard_normal(2 * count, np.float32).view(np.complex64)
    return air[:count] + hiss * np.float32(noise * np.sqrt(rate_hz / 4.8e6))
