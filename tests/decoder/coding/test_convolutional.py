import itertools

import numpy as np
import pytest

from coherer_bench.satellite.encoding import convolve
from coherer_decoder.coding import convolutional
from coherer_decoder.coding.convolutional import CONVENTIONS, MEMORY


def margins_by_trying_every_sequence(llr, priors, convention, differential):
    inputs = np.array(list(itertools.product((0, 1), repeat=MEMORY + len(priors))))
    data = inputs[:, MEMORY:] ^ inputs[:, MEMORY - 1 : -1] * differential
    symbols = np.array([convolve(row, convention)[2 * MEMORY :] for row in inputs])
    totals = symbols @ llr + data @ priors
    return [totals[bit == 1].max() - totals[bit == 0].max() for bit in data.T]


@pytest.mark.parametrize("differential", [False, True])
@pytest.mark.parametrize("convention", CONVENTIONS)
def test_the_llrs_match_an_exhaustive_search(convention, differential):
    rng = np.random.default_rng(len(convention))
    llr, priors = rng.normal(0, 3, 10), rng.normal(0, 1, 5)
    expected = margins_by_trying_every_sequence(llr, priors, convention, differential)
    found = convolutional.decode(llr, priors, convention, differential)
    assert found == pytest.approx(expected, abs=1e-4)


def test_the_extrinsic_llrs_match_an_exhaustive_search():
    rng = np.random.default_rng(0)
    llr, priors = rng.normal(0, 3, 14), rng.normal(0, 1, 7)
    inputs = np.array(list(itertools.product((0, 1), repeat=MEMORY + len(priors))))
    symbols = np.array([convolve(row, "CCSDS")[2 * MEMORY :] for row in inputs])
    totals = symbols @ llr + inputs[:, MEMORY:] @ priors
    margins = [totals[symbol == 1].max() - totals[symbol == 0].max() for symbol in symbols.T]
    assert convolutional.extrinsic(llr, priors, "CCSDS") == pytest.approx(margins - llr, abs=1e-4)
