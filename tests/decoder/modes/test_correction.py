import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyModeS.util import crc

from coherer_bench.modes import encoding
from coherer_decoder.modes import address_cache, correction
from coherer_decoder.modes.address_cache import (
    AGREES,
    CONTRADICTS,
    NO_PROOF,
    SURE_PROOF,
    UNDECIDED,
    WEAK_PROOF,
)
from coherer_dsp.modes.crc import crc24_syndrome

ADDRESS = 0x4840D6
SECOND = 10**9
IDENTITY = encoding.squitter(ADDRESS, encoding.identity_data("TEST1"))
ALTITUDE = encoding.reply(4, ADDRESS, encoding.altitude_code(30_000))


def bits_of(message):
    return np.unpackbits(np.frombuffer(message, np.uint8))


def cache_with(*messages):
    cache = address_cache.new_cache()
    for message in messages:
        address_cache.add(cache, ADDRESS, bits_of(message), SURE_PROOF, 0)
    return cache


def corrected(message, cache, wrong=(), abs_llr=1.5, now_ns=0, log_known=5.0):
    llr = (bits_of(message) * 24.0 - 12).astype(np.float32)
    llr[list(wrong)] *= -abs_llr / 12
    search = correction.new_search()
    correction.hard_decisions(llr, search)
    found = correction.correct(llr, cache, now_ns, log_known, 2000, search)
    return np.packbits(search.bits[: len(llr)]).tobytes() if found and not search.is_hint else None


@given(st.binary(min_size=7, max_size=7) | st.binary(min_size=14, max_size=14))
def test_the_syndrome_matches_pymodes(message):
    assert crc24_syndrome(bits_of(message)) == crc(message.hex())


@given(st.integers(0, 10**6), st.floats(0.5, 9))
def test_the_chase_search_finds_what_an_exhaustive_search_finds(seed, budget):
    random, search, word = np.random.default_rng(seed), correction.new_search(), bits_of(ALTITUDE)
    weak, llr = random.choice(np.arange(5, 56), 9, replace=False), np.full(56, 20, np.float32)
    llr[weak] = random.uniform(0.1, 4, 9)
    bloom = (random.random(address_cache.BLOOM_SIZE) < 0.01).astype(np.uint8)
    correction.hard_decisions(llr, search)
    count = correction.chase_search(word, 5, budget, bloom, 10**6, search)
    twin = []
    for chosen in itertools.product((False, True), repeat=9):
        flips, other = weak[list(chosen)], word.copy()
        other[flips] ^= 1
        if llr[flips].sum() < budget and bloom[crc24_syndrome(other) % len(bloom)]:
            twin.append(llr[flips].sum())
    assert sorted(search.passed_cost[:count]) == pytest.approx(sorted(twin), abs=1e-4)


def test_the_cost_of_a_hard_decision_is_close_to_its_formula():
    search, llr = correction.new_search(), np.linspace(-12, 12, 112, dtype=np.float32)
    correction.hard_decisions(llr, search)
    np.testing.assert_allclose(search.hard_costs, np.log1p(np.exp(-abs(llr))), atol=0.025)


def test_unreliable_bits_are_corrected_and_reliable_ones_are_not():
    assert corrected(IDENTITY, cache_with(), wrong=[2, 70]) == IDENTITY
    assert corrected(IDENTITY, cache_with(), wrong=[70], abs_llr=12) is None


def test_a_known_aircraft_gets_a_deeper_search():
    wrong = [9, 20, 31, 50, 70, 100]
    assert corrected(IDENTITY, cache_with(), wrong) is None
    assert corrected(IDENTITY, cache_with(IDENTITY), wrong) == IDENTITY


def test_a_reply_counts_only_while_its_aircraft_is_known():
    assert corrected(ALTITUDE, cache_with()) is None
    assert corrected(ALTITUDE, cache_with(IDENTITY), wrong=[22]) == ALTITUDE
    assert corrected(ALTITUDE, cache_with(IDENTITY), now_ns=61 * SECOND) is None


def test_a_reply_that_fits_its_aircraft_may_cost_more_but_the_cache_supplies_nothing():
    cache, higher = cache_with(ALTITUDE), encoding.reply(4, ADDRESS, encoding.altitude_code(36_000))
    assert corrected(ALTITUDE, cache, wrong=[10, 22, 30, 40]) == ALTITUDE
    assert corrected(higher, cache, wrong=[10, 22, 30, 40]) is None
    assert corrected(higher, cache) == higher


def test_a_reply_that_could_be_from_either_of_two_aircraft_is_not_given_to_one():
    cache = cache_with(IDENTITY)
    address_cache.add(cache, ADDRESS ^ 1, bits_of(IDENTITY), SURE_PROOF, 0)
    assert corrected(ALTITUDE, cache, wrong=[55]) is None


def test_one_all_call_reply_with_an_interrogator_code_proves_nothing_but_two_do():
    cache, bits = address_cache.new_cache(), bits_of(encoding.all_call(ADDRESS, 5))
    for at_s, known in ((0, 0), (20, 0), (22, 1)):
        address_cache.add(cache, ADDRESS, bits, WEAK_PROOF, at_s * SECOND)
        assert address_cache.count_known(cache, at_s * SECOND) == known


def test_a_full_cache_forgets_the_least_recently_seen_aircraft():
    cache = address_cache.new_cache()
    for n in range(address_cache.CAPACITY + 1):
        address_cache.add(cache, 1000 + n, bits_of(IDENTITY), SURE_PROOF, n)
    assert [address_cache.entry_of(cache, 1000 + n) for n in (0, 1, address_cache.CAPACITY)] == [
        -1,
        1,
        0,
    ]


def test_noise_gives_no_message_even_in_a_crowded_sky():
    random, cache, search = (
        np.random.default_rng(0),
        address_cache.new_cache(),
        correction.new_search(),
    )
    for address in random.integers(1 << 24, size=500).tolist():
        address_cache.add(cache, address, bits_of(IDENTITY), SURE_PROOF, 0)
    noise = (4 * random.standard_normal((20_000, 56))).astype(np.float32)
    for llr in noise:
        correction.hard_decisions(llr, search)
        assert (
            not correction.correct(llr, cache, 0, math.log(500), 20_000, search) or search.is_hint
        )


def fleet(own, neighbours, apart=1):
    cache = cache_with(*own)
    for message in neighbours:
        address_cache.add(cache, ADDRESS ^ apart, bits_of(message), SURE_PROOF, 0)
    return cache


def squitter_at(feet):
    return encoding.squitter(ADDRESS, encoding.position_data(47, 8, feet, 0))


def squawking(code):
    return encoding.reply(5, ADDRESS, encoding.squawk_code(code))


def named(callsign):
    block = "00100000" + encoding.characters(callsign)
    return encoding.reply(20, ADDRESS, encoding.altitude_code(30_000), block)


@pytest.mark.parametrize("apart", [1, 1 << 9, 1 << 23])
@pytest.mark.parametrize(
    ("own", "neighbours", "message"),
    [
        (squitter_at(9000), squitter_at(30_000), ALTITUDE),
        (squitter_at(9000), IDENTITY, ALTITUDE),
        (squawking("1234"), squawking("7700"), squawking("7700")),
        (encoding.squitter(ADDRESS, encoding.identity_data("OWN")), IDENTITY, named("TEST1")),
    ],
)
def test_a_reply_that_suits_only_the_neighbouring_address_is_refused(
    own, neighbours, message, apart
):
    assert corrected(message, fleet([own], [neighbours], apart)) is None
    assert corrected(message, fleet([own], [neighbours], 0b1111)) == message


def test_neighbours_that_are_alike_keep_their_replies():
    assert corrected(ALTITUDE, fleet([ALTITUDE], [ALTITUDE])) == ALTITUDE
    cache = fleet([squawking("1234")], [squawking("1000")])
    assert corrected(squawking("1000"), cache, [55], -30, 31 * SECOND) == squawking("1000")


def test_a_reply_does_not_replace_a_fresh_squitter_s_altitude_in_the_cache():
    cache = cache_with(squitter_at(9000), ALTITUDE)
    assert address_cache.consistency(cache.aircraft[0], bits_of(ALTITUDE), 0) == CONTRADICTS
    address_cache.add(cache, ADDRESS, bits_of(ALTITUDE), NO_PROOF, 16 * SECOND)
    assert address_cache.consistency(cache.aircraft[0], bits_of(ALTITUDE), 16 * SECOND) == AGREES


def test_a_neighbour_that_suits_a_reply_casts_doubt_on_a_fairly_sure_bit():
    cache = fleet([IDENTITY], [squawking("1234")])
    assert corrected(squawking("1234"), cache) is None
    assert corrected(squawking("1234"), cache, abs_llr=-30, wrong=[55]) == squawking("1234")


def test_an_all_call_reply_goes_to_the_neighbour_that_fits_its_parity():
    message, cache = encoding.all_call(ADDRESS), fleet([IDENTITY], [IDENTITY], 2)
    differing = np.flatnonzero(bits_of(message) != bits_of(encoding.all_call(ADDRESS ^ 2)))
    llr, search = (bits_of(message) * 24.0 - 12).astype(np.float32), correction.new_search()
    llr[differing[differing < 49]] /= 4
    llr[30] *= -0.3
    correction.hard_decisions(llr, search)
    assert correction.correct(llr, cache, 0, 5.0, 2000, search)
    assert np.packbits(search.bits[:56]).tobytes() == message


def test_live_and_late_replies_are_each_judged_by_the_altitude_of_their_own_time():
    cache, higher = cache_with(), encoding.reply(4, ADDRESS, encoding.altitude_code(36_000))
    address_cache.add(cache, ADDRESS, bits_of(higher), SURE_PROOF, 200 * SECOND)
    address_cache.add(cache, ADDRESS, bits_of(ALTITUDE), SURE_PROOF, 0)
    for now_s, right, wrong in ((1, ALTITUDE, higher), (201, higher, ALTITUDE)):
        assert corrected(right, cache, [10, 22, 30, 40], now_ns=now_s * SECOND) == right
        assert corrected(wrong, cache, [10, 22, 30, 40], now_ns=now_s * SECOND) is None


def test_an_altitude_that_only_a_long_climb_explains_earns_no_bonus():
    cache, higher = cache_with(ALTITUDE), encoding.reply(4, ADDRESS, encoding.altitude_code(34_000))
    aircraft = cache.aircraft[0]
    assert address_cache.consistency(aircraft, bits_of(ALTITUDE), 50 * SECOND) == AGREES
    assert address_cache.consistency(aircraft, bits_of(higher), 50 * SECOND) == UNDECIDED


def test_a_late_all_call_does_not_make_a_known_aircraft_unknown():
    cache = cache_with(IDENTITY)
    address_cache.add(
        cache, ADDRESS, bits_of(encoding.all_call(ADDRESS, 5)), WEAK_PROOF, -100 * SECOND
    )
    assert address_cache.count_known(cache, SECOND) == 1


def test_a_bit_that_all_aircraft_share_is_cheaper_to_correct_but_a_sure_bit_overrules_its_prior():
    cache, wrong = cache_with(IDENTITY), [6, 9, 12, 15, 17]
    assert corrected(ALTITUDE, cache, wrong) is None
    for other in range(40):
        reply = encoding.reply(4, other << 12, encoding.altitude_code(1000 + 925 * other))
        address_cache.add(cache, other << 12, bits_of(reply), SURE_PROOF, 0)
    assert corrected(ALTITUDE, cache, wrong) == ALTITUDE
    alert = bits_of(ALTITUDE)
    alert[6] = 1
    alert[32:] ^= bits_of((crc24_syndrome(alert) ^ ADDRESS).to_bytes(3))
    assert corrected(np.packbits(alert).tobytes(), cache) == np.packbits(alert).tobytes()


def test_one_aircraft_counts_once_in_the_priors():
    assert cache_with(*[ALTITUDE] * 50).priors["count"].sum() == 1


def test_a_carrier_is_evidence_only_for_an_aircraft_that_few_others_resemble():
    cache = cache_with()
    for address in range(20):
        address_cache.add(cache, address, bits_of(IDENTITY), SURE_PROOF, 0)
        address_cache.note_carrier(cache, address, 0 if address else 80e3)
    assert address_cache.carrier_evidence(cache, 0, 81e3) == pytest.approx(math.log(20))
    assert address_cache.carrier_evidence(cache, 0, 60e3) == 0
    assert address_cache.carrier_evidence(cache, 0, math.nan) == 0
    assert address_cache.carrier_evidence(cache, 1, 1e3) < 0.1
