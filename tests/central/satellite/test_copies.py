"""Copies and repeats of packets, against the transmissions from which they were made."""

import random
from collections import Counter

import pytest

from coherer_central.satellite import copies, naming
from coherer_central.satellite.copies import Copy, Hearing

SECOND = 10**9


def merged(heard, clocks=None):
    """Merge receptions: a time in seconds, a station, bytes, and perhaps a name and frequency."""
    rows = []
    for number, (at_s, node, text, *more) in enumerate(sorted(heard)):
        name, frequency_hz = more or ("SAT", None)
        hearing = Hearing(node, round(at_s * SECOND), None, None, frequency_hz, False, name)
        rows.append(Copy(number, text, hearing))
    errors_ns = {node: round(error_s * SECOND) for node, error_s in (clocks or {}).items()}
    found = [packet for block in copies.merged_blocks(rows, errors_ns) for packet in block]
    assert Counter(h for p in found for h in p.heard_by) == Counter(r.hearing for r in rows)
    assert [packet.at_ns for packet in found] == sorted(packet.at_ns for packet in found)
    return found


@pytest.mark.parametrize("seed", range(12))
def test_each_transmission_is_one_packet_whatever_the_clocks_and_the_blocks(seed, monkeypatch):
    chance = random.Random(seed)
    monkeypatch.setattr(copies, "MAX_BLOCK_HEARINGS", chance.choice([1500, 10**5]))
    start_s = chance.uniform(2500, 3600)  # so that the pass crosses the end of a block
    sent = [(start_s + 3 * n, "beac") for n in range(400)]
    sent += [(start_s + chance.uniform(0, 1200), f"{n:04x}") for n in range(400)]
    skews_s = [chance.choice([0, 0.3, 3, 7, -7, 31, -100]) for _ in range(chance.randint(2, 5))]
    heard, true = [], set()
    for node, skew_s in enumerate(skews_s):
        own = [each for each in sent if chance.random() < 0.6]
        heard += [(at_s + skew_s + chance.gauss(0, 0.01), f"n{node}", text) for at_s, text in own]
        true.update(own)
    assert Counter(packet.hex for packet in merged(heard)) == Counter(text for _, text in true)


def beacon(node, times_s, skew_s=0):
    return [(at_s + skew_s, node, "aa") for at_s in times_s]


@pytest.mark.parametrize(
    ("heard", "clocks", "count"),
    [
        (beacon("a", [0]) + beacon("b", [0], 7), None, 1),
        (beacon("a", [0]) + beacon("b", [30]), None, 2),
        (beacon("a", [0]) + beacon("b", [0], 300), {"a": 0, "b": 300}, 1),
        (beacon("a", range(0, 50, 10)) + beacon("b", range(0, 50, 10), 7), None, 5),
        (beacon("a", range(0, 50, 2)) + beacon("b", range(0, 50, 2), -7), None, 25),
        (beacon("a", range(0, 100, 10)) + beacon("b", range(80, 200, 10)), None, 20),
        (beacon("a", range(0, 60, 20)) + beacon("b", range(10, 60, 20)), {"a": 0, "b": 0}, 6),
        (beacon("a", [0, 10, 20]) + beacon("b", [20, 30], 7), {"a": 0, "b": 7.2}, 4),
        ([(0, "a", "aa", "X", 437e6), (0, "b", "aa", "437.005 MHz", 437.005e6)], None, 1),
        ([(0, "a", "aa", "X", 437e6), (0, "b", "aa", "Y", 436e6)], None, 2),
    ],
)
def test_bytes_that_repeat_are_kept_once_for_each_transmission(heard, clocks, count):
    assert len(merged(heard, clocks)) == count


def test_a_clock_that_is_set_during_a_pass_is_aligned_on_both_sides():
    heard = [(n, "a", f"{n:04x}") for n in range(200)]
    heard += [(n - 40 * (n < 90), "b", f"{n:04x}") for n in range(0, 200, 2)]
    assert len(merged(heard)) == 200


def test_a_packet_has_the_time_of_a_clock_that_is_not_known_to_be_wrong():
    (packet,) = merged(beacon("a", [100]) + beacon("b", [100], -60), {"a": 0, "b": -60})
    assert packet.at_ns == 100 * SECOND


def test_names_that_share_packets_are_one_satellite_unless_a_name_is_vague():
    heard_at = {"ISS": "a", "25544": "b", "ZARYA": "c", "unknown": "d", "AO-73": "a", "": "e"}
    links = [("ISS", "25544"), ("25544", "ZARYA"), ("unknown", "ISS"), ("unknown", "AO-73")]
    links += [("", "ZARYA"), ("", "25544"), ("AO-73", "25544")]
    best = naming.identities({name: {at} for name, at in heard_at.items()}, links[:-1], str)
    assert best == dict.fromkeys(heard_at, "ISS") | {"unknown": "unknown", "AO-73": "AO-73"}
    best = naming.identities({name: {at} for name, at in heard_at.items()}, links, str)
    assert best["ISS"] != best["AO-73"]
