import itertools

import numpy as np
import pytest

from coherer_decoder.satellite.demodulators import baseband, lines


def test_interpolation_follows_the_cubic_through_four_samples():
    rng = np.random.default_rng(0)
    samples, places = rng.standard_normal(40, np.float32).view("c8"), rng.uniform(1, 18, 30)
    expected = [
        np.polyval(np.polyfit(range(-1, 3), samples[int(at) - 1 :][:4], 3), at % 1) for at in places
    ]
    assert baseband.interpolated(samples, places) == pytest.approx(expected, abs=1e-4)
    assert not baseband.interpolated(samples, np.array([-5, 0.5, 18, 1e9, np.nan])).any()


@pytest.mark.parametrize("seed", range(5))
def test_the_path_of_a_line_matches_an_exhaustive_search(seed):
    scores, path = np.random.default_rng(seed).exponential(3, (4, 7)).astype("f4"), np.zeros(4, int)

    def total(bins):
        moves = abs(np.diff(bins))
        return scores[range(4), bins].sum() - np.where(moves > lines.MAX_STEP, 4, moves).sum()

    best = max(itertools.product(range(7), repeat=4), key=total)
    lines._best_path(scores.copy(), 1.0, 4.0, path)
    assert tuple(path) == best
