"""Strong AX.25 packets of every length, header, payload and pair of tones, as recordings."""

import wave
from typing import NamedTuple

import numpy as np

import coherer
from coherer_bench.satellite.encoding import g3ruh, hdlc
from coherer_bench.satellite.modulation import fm_audio, modulate, ssb_audio
from coherer_dsp.satellite.downlink import RATE_HZ
from coherer_dsp.satellite.mode_names import read_mode
from tests.decoder.satellite.batches import beacon

CARRIER_TO_NOISE_DB = 20  # over the whole channel
HEADER = beacon(size=16)
TEXT = b"All systems are nominal, with 3.95 V and 21 C in the battery. "


class Case(NamedTuple):
    mode: str
    data: bytes = HEADER + TEXT
    lead_flags: int = 24
    tail_flags: int = 3
    twist: float = 1.0
    start_s: float = 0.7
    seed: int = 0


def text(size):
    return (HEADER + TEXT * 40)[:size]


def record(case, audio, folder):
    """Write a case as a sound file, of a receiver's audio or of IQ."""
    mode, rng = read_mode(case.mode), np.random.default_rng(case.seed)
    bits = hdlc([case.data], case.lead_flags, case.tail_flags)
    # A receiver needs a symbol before the first flag, and 17 more to fill its descrambler.
    if mode.framing == "ax25-g3ruh":
        bits = g3ruh(np.pad(bits, (18, 2)), rng)
    else:
        bits = np.pad(bits, (2, 2))
    samples = modulate(
        bits, mode, rng, CARRIER_TO_NOISE_DB + 10 * np.log10(RATE_HZ / mode.baud),
        lead=case.start_s * RATE_HZ, tail=24_000, twist=case.twist,
    )  # fmt: skip
    if not audio:
        samples = samples.view(np.float32)
    elif mode.modulation == "bpsk":
        samples = ssb_audio(samples, 1500 if mode.baud < 2400 else 12_000)
    else:
        samples = fm_audio(samples)
    with wave.open(str(folder / "case.wav"), "wb") as file:
        file.setparams((1 if audio else 2, 2, int(RATE_HZ), 0, "NONE", ""))
        file.writeframes((samples * (30_000 / np.abs(samples).max())).astype("<i2").tobytes())
    return folder / "case.wav"


def heard(path, mode, effort):
    settings = {"mode": [mode]} if mode else {}
    with coherer.decode(path, protocol="satellite", effort=effort, settings=settings) as messages:
        return [message.data for message in messages]
