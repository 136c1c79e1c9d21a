"""Test prediction on soft bits that are mostly too noisy for the Chase search to correct."""

from collections import Counter

import numpy as np
import pytest

from coherer_bench.modes import encoding
from coherer_decoder.modes import address_cache, correction, prediction
from tests.decoder.modes.test_correction import ADDRESS, IDENTITY, SECOND, bits_of, cache_with


def altitude(feet, address=ADDRESS):
    return encoding.reply(4, address, encoding.altitude_code(feet))


def squawk(digits, address=ADDRESS):
    return encoding.reply(5, address, encoding.squawk_code(digits))


def position(lat, feet):
    return encoding.squitter(ADDRESS, encoding.position_data(lat, 4, feet, 0))


def outcomes(sent, cache, tries, now_ns=SECOND):
    """Count the messages that prediction alone gives, at a bit error rate of 7%."""
    random, search, work = (
        np.random.default_rng(0),
        correction.new_search(),
        prediction.new_prediction(),
    )
    signs, seen = bits_of(sent) * 2.0 - 1, Counter()
    for llr in (4.4 * signs + random.normal(0, 8.8**0.5, (tries, len(signs)))).astype(np.float32):
        correction.hard_decisions(llr, search)
        if prediction.predict(llr, cache, now_ns, 3.0, 20_000, search, work):
            seen[np.packbits(search.bits[: len(llr)]).tobytes()] += 1
    return seen


@pytest.mark.parametrize(
    ("last", "sent"),
    [
        (altitude(30_000), altitude(30_000)),
        (squawk("7000"), squawk("7000")),
        (IDENTITY, IDENTITY),
        (position(52, 9000), position(52.001, 9000)),
    ],
    ids=bytes.hex,
)
def test_a_message_like_the_last_is_decoded(last, sent):
    seen = outcomes(sent, cache_with(IDENTITY, last), 300)
    assert list(seen) == [sent]
    assert seen[sent] > 100


@pytest.mark.parametrize(
    ("last", "sent"),
    [
        *((altitude(30_000), altitude(30_000 + step)) for step in (25, -25, 50, 100, 200, 1000)),
        *((squawk("7000"), squawk(new)) for new in ("7700", "7001", "7002", "7004", "3000")),
        *((position(52, 9000), position(52, 9000 + step)) for step in (25, 100, 400)),
        (position(52, 9000), position(52.1, 9000)),
        (IDENTITY, encoding.squitter(ADDRESS, encoding.identity_data("TEST3"))),
    ],
    ids=bytes.hex,
)
def test_a_value_that_has_changed_is_never_decoded_as_its_old_value(last, sent):
    assert set(outcomes(sent, cache_with(IDENTITY, last), 1000)) <= {sent}


def test_a_reply_is_not_given_to_a_neighbour_that_last_sent_the_same_squawk():
    cache, neighbour = cache_with(IDENTITY, squawk("7000")), ADDRESS ^ 3
    address_cache.add(
        cache, neighbour, bits_of(encoding.all_call(neighbour, 0)), address_cache.SURE_PROOF, 0
    )
    assert outcomes(squawk("7000", neighbour), cache, 1000).total() <= 2


def test_an_old_message_proposes_nothing():
    assert not outcomes(IDENTITY, cache_with(IDENTITY), 100, now_ns=40 * SECOND)
