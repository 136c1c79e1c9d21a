"""The queue may separate a frame from the frame of a stronger burst that overlaps it."""

from dataclasses import replace

import numpy as np

from coherer_bench.modes import encoding
from coherer_core.frames.batch import join
from coherer_core.frames.header import JOINED
from coherer_decoder.modes.decoder import Decoder
from tests.dsp.modes.test_demodulator import IDENTITY, frames_of
from tests.support.signals import PERFECT, on_air

BURIED = encoding.squitter(0x3C6589, encoding.identity_data("BURIED"))


def strong_and_weak(after_s):
    """Return the frames of 40 strong bursts, and of a weak burst that overlaps each."""
    strong_s = 5e-4 * np.arange(1, 41)
    weak_s = strong_s + np.linspace(*after_s, 40)
    bursts = [(s, IDENTITY, 26) for s in strong_s] + [(s, BURIED, 13) for s in weak_s]
    samples = on_air(bursts, 0.021, 2.4e6, replace(PERFECT, offset_hz=150e3))
    batch = frames_of(samples, effort="balanced")
    weak = abs(batch.frames["sample"][:, None] / 2.4e6 - weak_s).min(axis=1) < 1e-6
    return batch.select(~weak), batch.select(weak)


def test_a_buried_burst_is_decoded_without_the_frame_of_the_stronger():
    _, weak = strong_and_weak((14e-6, 60e-6))
    messages = Decoder(weak.signal, "balanced").decode(weak).messages
    assert {bytes(payload) for payload in messages["payload"]} == {BURIED}
    assert len(messages) >= 30


def test_a_burst_that_starts_before_a_stronger_one_is_in_its_group_and_needs_it():
    strong, weak = strong_and_weak((-100e-6, -20e-6))
    assert np.mean(weak.frames["flags"] & JOINED > 0) < 0.1  # after a false alarm
    assert np.count_nonzero(strong.frames["flags"] & JOINED) >= len(weak) >= 35
    alone, together = (
        [bytes(payload) for payload in Decoder(b.signal, "balanced").decode(b).messages["payload"]]
        for b in (weak, join([strong, weak]))
    )
    assert alone.count(BURIED) <= 25
    assert together.count(BURIED) >= 35
