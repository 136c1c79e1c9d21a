"""The queue may part a frame from that of the stronger burst which it began under."""

from dataclasses import replace

import numpy as np

from coherer_bench.sim.modes import encoding
from coherer_decoder.modes.decoder import Decoder
from tests.dsp.modes.test_demodulator import IDENTITY, frames_of
from tests.support.signals import PERFECT, on_air

BURIED = encoding.squitter(0x3C6589, encoding.identity_block("BURIED"))


def test_a_buried_burst_is_decoded_without_the_frame_of_the_stronger():
    strong_s = 5e-4 * np.arange(1, 41)
    weak_s = strong_s + np.linspace(14e-6, 60e-6, 40)
    bursts = [(s, IDENTITY, 26) for s in strong_s] + [(s, BURIED, 13) for s in weak_s]
    samples = on_air(bursts, 0.021, 2.4e6, replace(PERFECT, offset_hz=150e3))
    batch = frames_of(samples, effort="balanced")
    alone = batch.select(abs(batch.frames["sample"][:, None] / 2.4e6 - weak_s).min(axis=1) < 1e-6)
    messages = Decoder(batch.signal, "balanced").decode(alone).messages
    assert {bytes(payload) for payload in messages["payload"]} == {BURIED}
    assert len(messages) >= 30
