import logging

import numpy as np
import pytest

import coherer
from coherer_bench.ais.harbour import pack_fields
from tests.support.ships import RATE, SHIP, air_of


def heard(air):
    messages = coherer.decode(air.astype(np.complex64), protocol="ais", rate_hz=RATE, effort="fast")
    return [message.data for message in messages]


def notices(caplog):
    return [message for message in caplog.messages if message.startswith("removing")]


@pytest.mark.parametrize("carrier_hz", [-25e3, -22.6e3])
def test_weak_and_strong_bursts_are_heard_under_a_carrier(caplog, carrier_hz):
    caplog.set_level(logging.INFO, "coherer_dsp")
    sent = [SHIP.position(n, n) for n in range(10)]
    air = air_of(*((0.4 + n / 20, sent[n], (14, 40)[n % 2]) for n in range(10)))
    carrier = 10 * air[:9999].std() * np.exp(2j * np.pi * carrier_hz / RATE * np.arange(len(air)))
    assert heard(air + carrier) == sent
    assert notices(caplog) == ["removing a carrier from channel A"]


@pytest.mark.parametrize("spacings_hz", [(0, 5), (0, 20, -30)])
def test_weak_bursts_are_heard_under_close_carriers(spacings_hz):
    sent = [SHIP.position(n, n) for n in range(10)]
    air = air_of(*((1.2 + n / 20, sent[n], 14) for n in range(10)), seconds=1.8)
    turns = np.outer(np.add(spacings_hz, -24.3e3), np.arange(len(air)) / RATE)
    assert heard(air + 3 * air[:9999].std() * np.exp(2j * np.pi * turns).sum(axis=0)) == sent


def test_long_bursts_of_equal_bits_are_not_taken_for_a_carrier(caplog):
    caplog.set_level(logging.INFO, "coherer_dsp")
    sent = [pack_fields((8, 6), (0, 2), (SHIP.mmsi + n, 30), (0, 2), (0, 960)) for n in range(8)]
    assert heard(air_of(*((0.01 + n * 2 / 15, sent[n], 30) for n in range(8)), seconds=1.2)) == sent
    assert notices(caplog) == []
