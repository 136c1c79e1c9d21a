import io

import numpy as np
import pytest

from coherer_bench.modes.encoding import mode_ac_edges_us
from coherer_bench.modes.radio import Faults, Transmitter
from coherer_bench.modes.scene import Scene
from coherer_core.frames.batch import join
from coherer_core.frames.signal import SampleFormat, Signal
from coherer_decoder.messages import payloads
from coherer_decoder.modes.decoder import Decoder
from coherer_dsp.framer import Framer
from coherer_dsp.modes.demodulator import Demodulator
from coherer_dsp.sources import OfflineSource
from coherer_node.modes.declaration import Settings
from tests.support.signals import NOISE, on_air

ON, OFF = Settings(mode_ac=True), Settings()
CODES = [bytes.fromhex(code) for code in ("7700", "0000", "7777", "1234", "12b4", "4021", "0650")]


def frames_of(samples, rate_hz=2.4e6, settings=ON, block=10**6):
    signal = Signal("modes", SampleFormat.CF32, rate_hz)
    source = OfflineSource(io.BytesIO(samples.tobytes()), rate_hz, 0)
    demodulator = Demodulator(signal, "fast", settings)
    return join([out.batch for out in Framer(source, demodulator, signal, block, 50)])


def messages_of(batch, settings=ON):
    return Decoder(batch.signal, "fast", settings=settings).decode(batch).messages


def replies_on_air(replies, seconds, rate_hz=2.4e6):
    air, random = on_air([], seconds, rate_hz), np.random.default_rng(1)
    for start_s, reply in replies:
        sender = Transmitter(rate_hz, Faults(), random)
        sender.send(air, start_s, *mode_ac_edges_us(reply), 20 * NOISE)
    return air


@pytest.fixture(scope="module")
def busy():
    (second,) = Scene(0.3, 150, snr_db=(8, 35), mode_ac_per_s=3000).render_with_mode_ac()
    return second


@pytest.mark.parametrize("rate_hz", [2e6, 2.4e6, 3.2e6, 4.7e6, 10e6, 20e6])
def test_a_reply_near_a_block_edge_is_read_once_and_timed_at_f2(rate_hz):
    block = Demodulator(Signal("modes", SampleFormat.CF32, rate_hz), "fast").geometry.stride
    offsets_us = np.arange(-25, 50, 1.13)
    starts_s = (1 + np.arange(len(offsets_us))) * block / rate_hz + offsets_us * 1e-6
    sent = [CODES[n % len(CODES)] for n in range(len(starts_s))]
    samples = replies_on_air(zip(starts_s, sent, strict=True), starts_s[-1] + 2e-4, rate_hz)
    messages = messages_of(frames_of(samples, rate_hz, block=block))
    assert payloads(messages) == sent
    assert messages["clock"] / 12e6 == pytest.approx(starts_s + 20.3e-6, abs=0.12e-6)
    assert not messages["target"].any()


def test_the_simulator_sends_the_pulses_of_the_standard():
    rises_us, _ = mode_ac_edges_us(bytes.fromhex("12c1"))  # A1, B2, SPI, C4 and D1
    assert rises_us == pytest.approx([0, 2.9, 7.25, 13.05, 14.5, 20.3, 24.65])


def test_garbled_replies_give_no_wrong_code():
    first_s = 2e-4 * np.arange(1, 120)
    second_s = first_s + np.linspace(1e-6, 24e-6, len(first_s))
    sent = [(s, CODES[3]) for s in first_s] + [(s, CODES[6]) for s in second_s]
    decoded = payloads(messages_of(frames_of(replies_on_air(sent, 0.025))))
    assert set(decoded) <= {CODES[3], CODES[6]}


def test_noise_and_mode_s_bursts_give_no_reply():
    ((samples, _),) = Scene(0.3, 400, snr_db=(4, 35), mode_ac_per_s=0).render()
    assert set(messages_of(frames_of(samples))["length"]) == {7, 14}


def test_most_strong_replies_in_a_busy_sky_are_read_and_none_is_false(busy):
    samples, _, replies = busy
    messages = messages_of(frames_of(samples))
    messages = messages[messages["length"] == 2]
    starts_s = np.array([reply.start_s for reply in replies])
    sent = [replies[abs(starts_s + 20.3e-6 - clock / 12e6).argmin()] for clock in messages["clock"]]
    assert payloads(messages) == [reply.message for reply in sent]
    strong = {reply for reply in replies if reply.snr_db > 16}
    assert len(strong & set(sent)) > 0.6 * len(strong) > 20


def test_frames_are_in_order_and_do_not_depend_on_the_block_size(busy):
    small, large = (frames_of(busy[0], block=block) for block in (1, 10**6))
    for name in ("seq", "sample", "fraction", "snr_db", "soft_count"):
        assert np.array_equal(small.frames[name], large.frames[name])
    assert np.array_equal(small.soft, large.soft)
    assert np.diff(small.frames["sample"]).min() >= 0


def test_mode_s_is_unchanged_and_a_decoder_that_was_not_asked_rejects_replies(busy):
    with_replies = frames_of(busy[0])
    plain, both = messages_of(frames_of(busy[0], settings=OFF)), messages_of(with_replies)
    assert len(both) > len(plain) > 300
    for messages in (both[both["length"] > 2], messages_of(with_replies, OFF)):
        assert payloads(messages) == payloads(plain)
        assert np.array_equal(messages["clock"], plain["clock"])
