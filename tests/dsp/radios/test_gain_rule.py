"""Test the rule of automatic gain over simulated hours."""

import math
import random
from itertools import pairwise

import pytest

from coherer_core.uplink.status import Radio
from coherer_dsp.radios.gain_rule import GainRule, nearest
from coherer_dsp.radios.libraries import hackrf
from coherer_dsp.radios.rtl import FULL_GAIN_DB, OLDER_TUNERS_DB, R82XX_DB

HOUR_S = 3600
CONVERTER_DBFS = -47


def follow(noise, hours=3, loud=lambda _: -99, steps=R82XX_DB, gain=None, error=lambda _: 0):
    """Return each change's time and gain, and the last noise floor.

    At each second, `noise` and `loud` give the levels at 50 dB of the noise and of 3% of samples.
    """
    rule, rng, changes = GainRule(), random.Random(1), []
    gain = gain or nearest(steps, FULL_GAIN_DB)
    for now_s in range(int(hours * HOUR_S)):
        true_db = gain + error(gain) - 50
        power = 10 ** ((noise(now_s) + true_db) / 10) + 10 ** (CONVERTER_DBFS / 10)
        floor = min(10 * math.log10(power), 2)
        peak, share = loud(now_s) + true_db, rng.expovariate(1 / 0.03)
        reading = Radio(
            floor + rng.gauss(0, 0.4), share * (peak > 0), loud_share=share * (peak > -6)
        )
        if choice := rule.update(reading, gain, steps, now_s):
            gain = choice.gain_db
            assert gain in steps
            changes.append((now_s, gain))
    return changes, floor


@pytest.mark.parametrize("noise_dbfs", [-22, -12, 0, 15])
def test_a_usable_gain_is_found_within_seconds_and_then_kept(noise_dbfs):
    changes, floor = follow(lambda _: noise_dbfs, hours=1)
    assert 1 <= len(changes) <= 2
    assert changes[-1][0] < 10
    assert -34 < floor < -25


def test_a_hackrf_that_starts_too_low_is_raised():
    changes, floor = follow(lambda _: -68, hours=1, steps=hackrf.STEPS_DB, gain=72)
    assert changes[-1][0] < 15
    assert -34 < floor < -25


@pytest.mark.parametrize("noise_dbfs", [-33, -27])
def test_full_gain_is_kept_where_it_does_no_harm(noise_dbfs):
    assert follow(lambda _: noise_dbfs, hours=1)[0] == []


def test_a_quiet_station_gets_the_tuner_s_extra_step():
    assert [gain for _, gain in follow(lambda _: -60, hours=1)[0]] == [58.6]


@pytest.mark.parametrize("steps", [R82XX_DB, *OLDER_TUNERS_DB.values()])
def test_no_steady_noise_makes_any_tuner_hunt(steps):
    for half_db in range(-70, 40, 5):
        changes, _ = follow(lambda _, level=half_db / 2: level, hours=0.2, steps=steps)
        assert len(changes) <= 2, half_db
        assert all(a[1] > b[1] for a, b in pairwise(changes)), half_db


def test_noise_that_swings_about_a_threshold_changes_the_gain_once():
    changes, _ = follow(lambda now_s: -24.6 + 2 * math.sin(now_s / 300), hours=6)
    assert len(changes) == 1


def test_loud_aircraft_that_pass_change_nothing():
    assert follow(lambda _: -28, loud=lambda now_s: 10 if now_s % 600 > 510 else -99)[0] == []


def test_lasting_clipping_lowers_the_gain_until_the_strong_signals_are_gone():
    changes, _ = follow(lambda _: -27, loud=lambda now_s: 6 if 600 < now_s < 2 * HOUR_S else -99)
    *falls, (raised_s, gain) = changes
    assert [710 <= at_s < 900 for at_s, _ in falls] == [True, True]
    assert falls[-1][1] < 44 < gain
    assert raised_s > 2 * HOUR_S


def test_strong_signals_never_push_the_noise_under_the_quantisation_noise():
    changes, floor = follow(lambda _: -27, loud=lambda _: 40)
    assert changes[-1][0] < 300
    assert -38 < floor < -34


def test_the_gain_follows_a_lasting_rise_or_fall_of_the_noise():
    changes, floor = follow(lambda now_s: -8 if HOUR_S < now_s < 2 * HOUR_S else -28)
    assert [at_s // 60 for at_s, _ in changes[:2]] == [60, 120]
    assert len(changes) <= 3
    assert floor > -34


def test_intermittent_interference_soon_stops_changing_the_gain():
    changes, _ = follow(lambda now_s: -16 if now_s % 1200 < 600 else -28, hours=12)
    assert len(changes) <= 7
    assert changes[-1][0] < 2 * HOUR_S


def test_a_step_that_is_far_larger_than_it_claims_is_tried_less_and_less():
    changes, _ = follow(lambda _: -21, hours=12, error=lambda gain: -10 * (gain < 44))
    rises = [b[0] for a, b in pairwise(changes) if b[1] > a[1]]
    assert 1 <= len(rises) <= 6
    assert sum(at_s > 3 * HOUR_S for at_s in rises) <= 2
