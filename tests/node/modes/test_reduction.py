import numpy as np
import pytest

from coherer_bench.modes import encoding
from coherer_decoder.messages import payloads
from coherer_node.modes import reduction
from coherer_node.modes.reduction import Reducer
from tests.support.aircraft import block, reply, squitter
from tests.support.messages import heard

EVEN, ODD = (squitter(encoding.position_data(47, 8, 9000, n)) for n in (0, 1))
VELOCITY = squitter(block(19, (6, 3, 1), (15, 10, 200)))
CODE, OTHER_CODE = "0001011011000", "1010101010101"
ALTITUDE, SQUAWK = reply(4, CODE), reply(5, CODE)


def register(*parts, df=20):
    return reply(df, CODE, bits=block(0, *parts))


def kept_at(payload, times_s, interval_s=1.0):
    chosen = Reducer(interval_s).select(heard(*[payload] * len(times_s), at_s=times_s))
    return (chosen["captured_ns"] / 1e9).tolist()


@pytest.mark.parametrize(
    ("payload", "expected"),
    [(p, [0, 0.75, 1.5, 2.25, 3, 3.75, 4.5, 5.25]) for p in (EVEN, VELOCITY, reply(0, CODE))]
    + [(p, [0, 1, 5]) for p in (SQUAWK, squitter(block(4, (9, 6, 1))), squitter(block(31)))]
    + [(b"\x12\x34", [])],
)
def test_each_item_is_forwarded_at_its_own_rate_and_mode_ac_not_at_all(payload, expected):
    assert kept_at(payload, np.arange(24) / 4) == expected


@pytest.mark.parametrize("interval_s", [0.25, 4, 15])
def test_every_position_has_one_of_the_other_kind_to_pair_with(interval_s):
    rng = np.random.default_rng(1)
    times_s = np.flatnonzero(rng.random(600) < 0.8)
    sent = heard(*((EVEN, ODD)[n % 2] for n in times_s), at_s=times_s / 2)
    kept = Reducer(interval_s).select(sent)
    odd = np.array([payload == ODD for payload in payloads(kept)])
    apart_s = abs(kept["captured_ns"][odd, None] - kept["captured_ns"][~odd]) / 1e9
    assert max(*apart_s.min(0), *apart_s.min(1)) < 10
    assert len(kept) == len(sent) if interval_s == 0.25 else 60 < len(kept) < len(sent) / 2


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (SQUAWK, reply(5, OTHER_CODE)),
        (SQUAWK, reply(21, OTHER_CODE, bits=block(0))),
        (SQUAWK, reply(5, CODE, status=5)),
        (squitter(block(4, (9, 6, 1))), squitter(block(4, (9, 6, 2)))),
        (squitter(block(28, (6, 3, 1))), squitter(block(28, (6, 3, 1), (9, 3, 1)))),
        (squitter(block(28, (6, 3, 1))), squitter(block(28, (6, 3, 1), (24, 1, 1)))),
        (squitter(block(28, (6, 3, 2), (9, 2, 2))), squitter(block(28, (6, 3, 2), (9, 2, 3)))),
        (register((1, 8, 0x30), df=16), register((1, 8, 0x30), (9, 1, 1), df=16)),
        (register((1, 8, 0x30), (9, 1, 1)), register((1, 8, 0x30), (27, 1, 1))),
        (register((1, 8, 0x20), (9, 6, 1)), register((1, 8, 0x20), (9, 6, 2))),
        (EVEN, squitter(block(7))),
    ],
)
def test_a_change_is_forwarded_at_once_however_long_the_interval(before, after):
    sent = heard(EVEN, before, before, after, after, at_s=np.arange(5) / 100)
    assert payloads(Reducer(15).select(sent)) == [*dict.fromkeys([EVEN, before, after])]


def test_the_registers_of_one_radar_sweep_do_not_displace_each_other():
    blocks = "85E42F31300000", "81951536E024D4", "A74A072BFDEFC1"  # 4,0, 5,0 and 6,0
    sweep = [reply(20, CODE, bits=f"{int(text, 16):056b}") for text in blocks]
    assert payloads(Reducer(1).select(heard(*sweep, *sweep))) == sweep


def test_an_altitude_reply_is_left_out_while_ads_b_gives_the_altitude():
    sent = heard(ALTITUDE, EVEN, ALTITUDE, ALTITUDE, at_s=[0, 1, 10, 17])
    assert Reducer(0.25).select(sent)["captured_ns"].tolist() == [0, 10**9, 17 * 10**9]


def test_a_clock_that_is_set_back_silences_no_aircraft():
    assert kept_at(VELOCITY, [5000, 5000.1, 1, 1.1, 2]) == [5000, 1, 2]


def test_more_aircraft_than_the_table_holds_are_all_forwarded():
    count = 3 * reduction.MAX_AIRCRAFT
    assert len(Reducer(1).select(heard(*[EVEN] * count, target=np.arange(count)))) == count


def test_a_request_to_slow_down_doubles_the_interval_for_a_while():
    now_s = [0.0]
    reducer, counts = Reducer(1, lambda: now_s[0]), []
    reducer.slow_down()
    for now_s[0] in (0, reduction.SLOW_S):
        sent = heard(*[VELOCITY] * 24, at_s=now_s[0] + np.arange(24) / 4)
        counts.append(len(reducer.select(sent)))
    assert counts == [5, 8]
