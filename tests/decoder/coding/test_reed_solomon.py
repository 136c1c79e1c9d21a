"""The words come from the simulator's encoder, which shares no code with these decoders."""

import numpy as np
import pytest

from coherer_bench.satellite.encoding import reed_solomon as encoded
from coherer_decoder.coding import ordered_statistics, reed_solomon, soft_reed_solomon


def codeword(rng, size, dual_basis=False):
    return np.frombuffer(encoded(rng.bytes(size), dual_basis), np.uint8)


def heard(word, snr_db, rng):
    snr = 10 ** (snr_db / 10)
    levels = 2.0 * np.unpackbits(word) - 1
    return (4 * snr * rng.normal(levels, (2 * snr) ** -0.5)).astype(np.float32)


@pytest.mark.parametrize("erasures", range(0, 33, 4))
def test_errors_and_erasures_are_corrected_up_to_the_minimum_distance(erasures):
    rng, errors = np.random.default_rng(erasures), (32 - erasures) // 2
    for size in rng.integers(1, 224, 10):
        word = codeword(rng, size)
        order, damage = rng.permutation(len(word)), np.zeros_like(word)
        damage[order[: erasures + errors]] = rng.integers(1, 256, erasures + errors)
        syndrome = reed_solomon.syndromes(word ^ damage)
        [(pattern, *counts)] = reed_solomon.error_patterns(
            syndrome, order, range(erasures, erasures + 1)
        )
        assert (pattern.tolist(), counts) == (damage.tolist(), [erasures, errors])


def test_seventeen_errors_are_not_corrected():
    rng = np.random.default_rng(0)
    word = codeword(rng, 223).copy()
    word[:17] ^= 1
    syndrome = reed_solomon.syndromes(word)
    assert not list(reed_solomon.error_patterns(syndrome, np.arange(255), range(1)))


@pytest.mark.parametrize("dual_basis", [False, True])
def test_each_effort_decodes_more_weak_words_and_none_wrongly(dual_basis):
    rng, right = np.random.default_rng(1), {"fast": 0, "balanced": 0, "max": 0}
    for snr_db in np.linspace(2.5, 4.5, 16):
        word = codeword(rng, 100, dual_basis)
        llr = heard(word, snr_db, rng)
        for effort in right:
            if (found := soft_reed_solomon.decode(llr, dual_basis, effort)) is not None:
                assert np.array_equal(found, word)
                right[effort] += 1
    assert 0 < right["fast"] < right["balanced"] <= right["max"]


@pytest.mark.parametrize("size", [33, 40, 64, 255])
def test_noise_does_not_decode_however_large_its_llrs(size):
    rng = np.random.default_rng(size)
    for scale in (0.1, 1, 10, 50):
        llr = (scale * rng.standard_normal(8 * size) ** 3).astype(np.float32)
        assert soft_reed_solomon.decode(llr, False, "max") is None


def test_elimination_expresses_each_column_by_the_first_independent_ones():
    bits = np.random.default_rng(0).integers(2, size=(300, 256), dtype=np.uint8)
    bits[5] = bits[1] ^ bits[2]
    columns = np.packbits(bits, axis=1, bitorder="little").view("<i8").T.copy()
    pivots = np.full(256, -1)
    ordered_statistics._eliminate(columns, pivots)
    shares = np.unpackbits(columns.T.copy().view(np.uint8), axis=1, bitorder="little")
    assert np.array_equal(shares.astype(int) @ bits[pivots] % 2, bits)
    assert sorted(pivots)[:7] == [0, 1, 2, 3, 4, 6, 7]
