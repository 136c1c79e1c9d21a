import itertools

import numpy as np
import pytest

from coherer_decoder.coding import differential


def test_the_extrinsic_llrs_match_an_exhaustive_search():
    rng = np.random.default_rng(0)
    phases, priors = rng.normal(0, 3, 8), rng.normal(0, 2, 8)
    paths = np.array(list(itertools.product((0, 1), repeat=9)))
    changes = paths[:, 1:] ^ paths[:, :-1]
    totals = paths[:, 1:] @ phases + changes @ priors
    margins = [totals[bit == 1].max() - totals[bit == 0].max() for bit in changes.T]
    assert differential.extrinsic(phases, priors) == pytest.approx(margins - priors, abs=1e-4)
