import random

import pytest

from coherer_dsp.radios.sample_loss import SampleLossEstimator

RATE_HZ, TRANSFER = 2.4e6, 131_072


def estimates(seconds, ppm=0, lost_at=(), lost_s=0.0, held=(0, 0), reported=False):
    """Return the seconds judged lost from a radio whose transfers come up to 40 ms late."""
    estimator, jitter, found = SampleLossEstimator(RATE_HZ), random.Random(1), []
    step_s, due_s, now_s, losses = TRANSFER / RATE_HZ / (1 + ppm * 1e-6), 0.0, 0.0, list(lost_at)
    while due_s < seconds:
        due_s += step_s
        if losses and due_s > losses[0]:
            due_s += lost_s
            losses.pop(0)
            if reported:
                estimator.note_overrun()
        # What was held up comes out at no more than three times the rate.
        now_s = max(now_s + step_s / 3, due_s + 0.04 * jitter.random() ** 4)
        now_s = held[1] if held[0] < now_s < held[1] else now_s
        if lost := estimator.add_arrival(TRANSFER, int(now_s * 1e9)):
            found.append(lost / RATE_HZ)
    return found


@pytest.mark.parametrize("ppm", [-100, 100])
def test_a_day_with_a_bad_crystal_loses_nothing(ppm):
    assert estimates(86_400, ppm) == []


def test_samples_that_are_only_held_up_are_not_lost():
    assert estimates(60, held=(10, 20)) == []


@pytest.mark.parametrize("lost_s", [0.055, 0.8, 20])
def test_each_loss_is_estimated_once(lost_s):
    assert estimates(200, -100, (10, 100), lost_s) == pytest.approx([lost_s] * 2, abs=0.005)


def test_small_losses_are_noticed_once_they_add_up():
    assert sum(estimates(120, 0, range(10, 110), 0.01)) == pytest.approx(1, rel=0.1)


def test_a_small_loss_is_noticed_at_once_if_the_radio_reports_it():
    assert estimates(30, 0, [10], 0.004, reported=True) == pytest.approx([0.004], abs=0.001)
