"""AIS messages, and their bursts at chosen times and levels."""

import dataclasses

import numpy as np

from coherer_bench.ais.harbour import Ship
from coherer_bench.ais.radio import BAUD, CHANNELS_HZ, Transmitter
from coherer_decoder.ais.decoder import MESSAGE

RATE = 288e3
NOISE = 0.02
SHIP = Ship(211_234_560, "EIDER", False, 53.5, 8.5, 12.0, 90.0, 20.0)
OTHER = dataclasses.replace(SHIP, mmsi=244_660_123, lat=53.6)


def beacon():
    return dataclasses.replace(SHIP, mmsi=972_000_001).position(0, 0, status=14)


def messages_of(*payloads):
    messages = np.zeros(len(payloads), MESSAGE)
    for message, data in zip(messages, payloads, strict=True):
        message["length"], message["captured_ns"] = len(data), 1_700_000_000 * 10**9
        message["payload"][: len(data)] = list(data)
    return messages


def air_of(*bursts, seconds=None, seed=0, **transmitter):
    """Each burst is its start in seconds, its message and its Eb/N0. All are on channel A."""
    count, random = int((seconds or bursts[-1][0] + 0.2) * RATE), np.random.default_rng(seed)
    air = random.standard_normal(2 * count, np.float32).view(np.complex64) * (NOISE / 2**0.5)
    for start_s, message, snr_db in bursts:
        carrier_hz = CHANNELS_HZ[0] + random.uniform(-300, 300)
        burst = Transmitter(**transmitter).burst(message, RATE, carrier_hz)
        gain = NOISE * (10 ** (snr_db / 10) * BAUD / RATE) ** 0.5 * np.exp(7j * random.random())
        air[int(start_s * RATE) :][: len(burst)] += gain * burst
    return air
