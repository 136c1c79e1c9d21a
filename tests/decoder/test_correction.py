import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyModeS.util import crc

from coherer_bench.modes import encoding
from coherer_decoder.modes import addresses, correction
from coherer_decoder.modes.parity import syndrome

ADDRESS = 0x4840D6
SECOND = 10**9
IDENTITY = encoding.squitter(ADDRESS, encoding.identity_block("TEST1"))
ALTITUDE = encoding.reply(4, ADDRESS, encoding.altitude_code(30_000))


def bits_of(message):
    return np.unpackbits(np.frombuffer(message, np.uint8))


def book_with(*messages):
    book = addresses.empty_book()
    for message in messages:
        addresses.learn(book, ADDRESS, bits_of(message), 2, 0)
    return book


def corrected(message, book, wrong=(), sureness=1.5, now_ns=0, crowd=5.0):
    llr = (bits_of(message) * 24.0 - 12).astype(np.float32)
    llr[list(wrong)] *= -sureness / 12
    room = correction.search_room()
    found = correction.correct(llr, book, now_ns, crowd, 2000, room)
    return np.packbits(room.bits[: len(llr)]).tobytes() if found else None


@given(st.binary(min_size=7, max_size=7) | st.binary(min_size=14, max_size=14))
def test_the_syndrome_is_that_of_pymodes(message):
    assert syndrome(bits_of(message)) == crc(message.hex())


@given(st.integers(0, 10**6), st.floats(0.5, 9))
def test_the_search_finds_what_trying_every_set_of_flips_finds(seed, budget):
    random, room, word = np.random.default_rng(seed), correction.search_room(), bits_of(ALTITUDE)
    weak, llr = random.choice(np.arange(5, 56), 9, replace=False), np.full(56, 20, np.float32)
    llr[weak] = random.uniform(0.1, 4, 9)
    sieve = (random.random(addresses.SIEVE_SIZE) < 0.01).astype(np.uint8)
    correction.weigh(llr, room)
    count = correction.flips_that_pass(word, 5, budget, sieve, 10**6, room)
    twin = []
    for chosen in itertools.product((False, True), repeat=9):
        flips, other = weak[list(chosen)], word.copy()
        other[flips] ^= 1
        if llr[flips].sum() < budget and sieve[syndrome(other) % len(sieve)]:
            twin.append(llr[flips].sum())
    assert sorted(room.passed_cost[:count]) == pytest.approx(sorted(twin), abs=1e-4)


def test_doubt_is_close_to_its_formula():
    room, llr = correction.search_room(), np.linspace(-12, 12, 112, dtype=np.float32)
    correction.weigh(llr, room)
    np.testing.assert_allclose(room.doubts, np.log1p(np.exp(-abs(llr))), atol=0.025)


def test_doubtful_bits_are_corrected_and_sure_ones_are_not():
    assert corrected(IDENTITY, book_with(), wrong=[2, 70]) == IDENTITY
    assert corrected(IDENTITY, book_with(), wrong=[70], sureness=12) is None


def test_a_known_aircraft_gets_a_deeper_search():
    wrong = [9, 20, 31, 50, 70, 100]
    assert corrected(IDENTITY, book_with(), wrong) is None
    assert corrected(IDENTITY, book_with(IDENTITY), wrong) == IDENTITY


def test_a_reply_counts_only_while_its_aircraft_is_known():
    assert corrected(ALTITUDE, book_with()) is None
    assert corrected(ALTITUDE, book_with(IDENTITY), wrong=[22]) == ALTITUDE
    assert corrected(ALTITUDE, book_with(IDENTITY), now_ns=61 * SECOND) is None


def test_a_reply_that_fits_its_aircraft_may_cost_more_but_the_book_supplies_nothing():
    book, higher = book_with(ALTITUDE), encoding.reply(4, ADDRESS, encoding.altitude_code(36_000))
    assert corrected(ALTITUDE, book, wrong=[10, 22, 30, 40]) == ALTITUDE
    assert corrected(higher, book, wrong=[10, 22, 30, 40]) is None
    assert corrected(higher, book) == higher


def test_a_reply_that_could_be_from_either_of_two_aircraft_is_not_given_to_one():
    book = book_with(IDENTITY)
    addresses.learn(book, ADDRESS ^ 1, bits_of(IDENTITY), 2, 0)
    assert corrected(ALTITUDE, book, wrong=[55]) is None


def test_one_all_call_reply_with_a_radar_code_proves_nothing_but_two_do():
    book, bits = addresses.empty_book(), bits_of(encoding.all_call(ADDRESS, 5))
    for at_s, known in ((0, 0), (20, 0), (22, 1)):
        addresses.learn(book, ADDRESS, bits, 1, at_s * SECOND)
        assert addresses.count_known(book, at_s * SECOND) == known


def test_a_full_book_forgets_the_aircraft_heard_longest_ago():
    book = addresses.empty_book()
    for n in range(addresses.CAPACITY + 1):
        addresses.learn(book, 1000 + n, bits_of(IDENTITY), 2, n)
    assert [addresses.entry_of(book, 1000 + n) for n in (0, 1, addresses.CAPACITY)] == [-1, 1, 0]


def test_noise_gives_no_message_even_in_a_crowded_sky():
    random, book, room = np.random.default_rng(0), addresses.empty_book(), correction.search_room()
    for address in random.integers(1 << 24, size=500).tolist():
        addresses.learn(book, address, bits_of(IDENTITY), 2, 0)
    noise = (4 * random.standard_normal((20_000, 56))).astype(np.float32)
    assert not any(correction.correct(llr, book, 0, math.log(500), 20_000, room) for llr in noise)
