import itertools

import numpy as np
import pytest

import coherer
from coherer_bench.ais.harbour import pack_fields
from coherer_dsp.ais.image_rejection import (
    SEGMENT_SAMPLES,
    WINDOW_SEGMENTS,
    leakage_state,
    reject_images,
)
from tests.support.ships import OTHER, RATE, SHIP, air_of


def unbalanced(air, gain_db, phase_deg):
    phase = np.radians(phase_deg)
    q = 10 ** (gain_db / 20) * (air.imag * np.cos(phase) + air.real * np.sin(phase))
    return (air.real + 1j * q).astype(np.complex64)


def heard(air, effort="max"):
    messages = coherer.decode(air, protocol="ais", rate_hz=RATE, effort=effort)
    return [(message.fields["channel"], message.data) for message in messages]


def channels(count, seed):
    """A strong signal of constant envelope, and noise."""
    random = np.random.default_rng(seed)
    strong = 100 * np.exp(2j * np.pi * random.random(count))
    return strong.astype(np.complex64), random.standard_normal(2 * count, np.float32).view("c8")


def test_the_leakage_is_estimated_and_its_image_is_subtracted():
    (a, noise), state = channels(20 * SEGMENT_SAMPLES + 5, 0), leakage_state()
    b = noise + np.complex64(0.03 - 0.04j) * a.conj()
    given = b.copy()
    done = reject_images(a, b, state)
    assert done == (20 - WINDOW_SEGMENTS) * SEGMENT_SAMPLES
    assert state.leakage == pytest.approx([0.03 - 0.04j] * 2, abs=0.002)
    assert b[:done] == pytest.approx(noise[:done], abs=0.2)
    assert (b[done:] == given[done:]).all()


def test_a_balanced_radio_s_samples_are_not_changed():
    a, b = channels(500 * SEGMENT_SAMPLES, 1)
    given = a.copy(), b.copy()
    reject_images(a, b, leakage_state())
    assert np.array_equal((a, b), given)


@pytest.mark.parametrize("channel", "AB")
@pytest.mark.parametrize(("gain_db", "phase_deg"), [(0.3, 1), (-1, 5), (3, -10)])
def test_a_strong_burst_comes_out_once_on_its_own_channel(channel, gain_db, phase_deg):
    sent = [SHIP.position(n, n) for n in range(12)] + [SHIP.identity()]
    air = air_of(*((0.05 + n / 15, message, 20 + 3 * n) for n, message in enumerate(sent)))
    air = unbalanced(air if channel == "A" else air.conj(), gain_db, phase_deg)
    assert heard(air) == [(channel, message) for message in sent]


@pytest.mark.parametrize("start_s", 0.05 + np.arange(4) / 1200)
def test_the_first_burst_has_no_image_even_if_it_is_short(start_s):
    inquiry = pack_fields((10, 6), (0, 2), (SHIP.mmsi, 30), (0, 2), (OTHER.mmsi, 30))
    assert heard(unbalanced(air_of((start_s, inquiry, 45)), 1, 5)) == [("A", inquiry)]


def test_a_burst_under_an_image_is_heard_and_the_image_is_not():
    strong, weak = ([ship.position(n, n) for n in range(10)] for ship in (SHIP, OTHER))
    a = air_of(*((0.05 + n / 15, strong[n], 48) for n in range(10)))
    b = air_of(*((0.0502 + n / 15, weak[n], 16 + 2 * n) for n in range(1, 10)), seed=1)
    air = unbalanced(a + b[: len(a)].conj(), 1, 3)
    assert sorted(heard(air)) == sorted([("A", m) for m in strong] + [("B", m) for m in weak[1:]])


def test_a_change_of_the_imbalance_is_followed():
    sent = [SHIP.position(n, n) for n in range(3)]
    parts = [unbalanced(air_of((0.05, sent[n], 45)), gain, 0) for n, gain in enumerate((2, 0, -1))]
    assert heard(np.concatenate(parts)) == [("A", message) for message in sent]


@pytest.mark.parametrize("gain_db", [0, 1])
@pytest.mark.parametrize(("delay_s", "weaker_db"), [(0, 0), (0, 6), (0, 25), (2 / 75, 25)])
def test_a_message_that_is_sent_on_both_channels_comes_out_on_both(gain_db, delay_s, weaker_db):
    sent = [SHIP.position(n, n) for n in range(10)]
    a = air_of(*((0.05 + n / 15, sent[n], 42) for n in range(10)), seconds=1)
    bursts = ((0.05 + delay_s + n / 15, sent[n], 42 - weaker_db) for n in range(10))
    b = air_of(*bursts, seconds=1, seed=1)
    b *= np.exp(2j * np.pi * 50e3 / RATE * np.arange(len(b)))
    assert sorted(heard(unbalanced(a + b, gain_db, 0))) == sorted(itertools.product("AB", sent))


def test_a_delay_between_i_and_q_gives_each_channel_its_own_leakage():
    sent = [SHIP.position(n, n) for n in range(12)]
    air = air_of(*((0.05 + n / 15, sent[n], 45 - n) for n in range(12)))
    air = np.where((np.arange(len(air)) / RATE - 0.03) * 15 % 2 < 1, air, air.conj())
    air.imag[1:] = 0.8 * air.imag[1:] + 0.2 * air.imag[:-1]
    assert heard(air) == list(zip("AB" * 6, sent, strict=True))
