"""A target's timeline, on steps of 5 s that are written as letters."""

import pytest

from coherer_central.history import timeline
from coherer_central.history.account import Cause, Cell
from coherer_central.history.habits import Rhythm, Step, Tally
from coherer_core.buckets import BUCKET_NS, Span
from coherer_core.records.kinds import Point, Positions, Targets
from tests.support.servers import SECOND, gap, report

TALLIES = {
    "h": Tally(1, 20, 19),  # a strong target is heard
    "w": Tally(1, 20, 2),  # a weak one is heard
    "o": Tally(1, 20),  # a node of an earlier release hears it
    "H": Tally(1, 2, 2, 18, 18.0, 1),  # a strong one is heard, and most of its frames are dropped
    "W": Tally(1, 2),  # a weak one is heard, and most of its frames go with no trace
    "f": Tally(1, 1, 1),  # a faint one is heard once, by chance in an identifiable frame
    "d": Tally(0, 0, 0, 3, 2.5, 1),  # only its dropped frames are seen
}
# The node's loss and its cause. It also hears 100 messages in each step, unless that is a space.
LOSSES = dict.fromkeys("!HWdf", (40.0, "snr")) | {"~": (0.2, "snr"), "L": (400.0, "link")}


def judged(letters):
    steps = []
    for n, letter in enumerate(letters):
        step = Step(Span(n * BUCKET_NS, (n + 1) * BUCKET_NS))
        step.tallies = {1: TALLIES[letter]} if letter in TALLIES else {}
        if letter != " ":
            step.cells[1] = cell = Cell(step.span)
            cell.figures |= {"listening_s": 5, "messages": 100}
        if letter in LOSSES:
            lost, cause = LOSSES[letter]
            sums = {"count": 50, "estimated_messages_lost": lost, "blind_seconds": 0}
            cell.losses[Cause("frames", cause, "other")] = sums
        steps.append(step)
    rhythm = Rhythm.of([step.span.from_ns for step in steps if step.tallies])
    return timeline.Timeline(steps, {1}, rhythm), Span(0, len(letters) * BUCKET_NS)


def stretches(letters):
    found, span = judged(letters)
    return found.stretches(span)


@pytest.mark.parametrize(
    ("letters", "states"),
    [
        ("hhh!!!!!!hhh", ["silent"]),
        ("HHH!!!!!!HHH", ["silent"]),
        ("www!!!!!!www", ["possibly lost"]),
        ("ooo!!!!!!ooo", ["possibly lost"]),
        ("hhhLLLLLLhhh", ["possibly lost"]),
        ("hhh!!dd!!hhh", ["silent", "lost", "silent"]),
        ("w....!....w", ["silent", "possibly lost", "silent"]),
        ("f!!!!!!f!ff!f", ["possibly lost", "heard", "possibly lost", "heard", "possibly lost"]),
        ("w~w", ["silent"]),
        ("w~~~~w", ["possibly lost"]),
        ("h..  ..h", ["silent", "not covered", "silent"]),
        ("hhh" + "!" * 200 + "hhh", ["silent", "possibly lost", "silent"]),  # it may have changed
    ],
)
def test_a_hole_is_lost_or_silent_only_with_evidence(letters, states):
    assert [stretch["state"] for stretch in stretches(letters)] == ["heard", *states, "heard"]


@pytest.mark.parametrize(
    ("letters", "lost", "possibly"),
    [
        ("hhh!!!!!!hhh", 0, 0),
        ("hhhddhhh", 5, 2.6),  # only its unidentifiable frames can have gone with no trace
        ("ooo!!!ooo", 0, 60),
        ("ooo~~~~ooo", 0, 0.8),  # its node lost no more
        ("ooo" + "." * 100 + "!!!", 0, 0),  # it had left
        ("ooo" + "!" * 1000, 0, 20 * 84),  # and may have
    ],
)
def test_only_a_target_s_own_dropped_frames_count_as_lost(letters, lost, possibly):
    found = stretches(letters)
    assert sum(stretch["estimated_messages_lost"] for stretch in found) == lost
    assert sum(s["messages_possibly_lost"] for s in found) == pytest.approx(possibly, abs=0.1)


@pytest.mark.parametrize(
    ("letters", "key"), [("hhhHHhhh", "share_lost"), ("oooWWooo", "share_possibly_lost")]
)
def test_a_target_that_is_heard_shows_its_share_lost_over_time(letters, key):
    found, span = judged(letters)
    assert [(row["from_ns"] // BUCKET_NS, row[key]) for row in found.losses(span)] == [
        (3, pytest.approx(0.9)),
        (4, pytest.approx(0.9)),
    ]


def test_a_minute_that_was_partly_blind_counts_as_blind_only_for_that_part():
    steps = [Step(Span(60 * n * SECOND, 60 * (n + 1) * SECOND)) for n in range(3)]
    for step, blind_s in zip(steps, (0, 8, 0), strict=True):
        step.cells[1] = cell = Cell(step.span)
        cell.figures |= {"listening_s": 60 - blind_s, "messages": 100, "blind_seconds": blind_s}
        sums = {"count": 1, "estimated_messages_lost": 0, "blind_seconds": blind_s}
        cell.losses |= {Cause("blind", "radio", ""): sums} if blind_s else {}
        step.tallies = {} if blind_s else {1: TALLIES["h"]}
    found = timeline.Timeline(steps, {1}, Rhythm.of([0, 120 * SECOND]))
    assert found.seconds_by_state(steps[1].span) == {"blind": 10, "possibly lost": 50}


def test_a_gap_in_position_is_divided_among_its_states():
    found, span = judged("hhh!!!!!dHHhh")
    assert found.seconds_by_state(span) == {"heard": 25, "silent": 25, "lost": 15}


def test_a_moored_ship_s_pauses_are_no_holes_but_a_missed_report_is():
    pause = "." * 35
    found = timeline.holes(stretches(f"h{pause}" * 6 + f"{pause * 2}h"))
    assert [(hole["to_ns"] - hole["from_ns"]) // BUCKET_NS for hole in found] == [105]


def test_a_ship_is_found_by_mmsi_or_name_and_a_loss_after_thousands_of_others_is_shown(central):
    token, now_ns = central.add_node("north"), report(0).from_ns
    for first in range(0, 6000, 1000):
        noise = [gap(3000, now_ns, span_s=0, first_seq=first + n) for n in range(1000)]
        central.upload(token, *noise, first=first + 1)
    records = [report(ago_s, now_ns) for ago_s in range(600, 0, -5)]
    for ago_s in (600, 420, 60):
        span = {"from_ns": now_ns - ago_s * SECOND, "to_ns": now_ns - (ago_s - 5) * SECOND}
        track = [Point(span["from_ns"] // 10**6, 53.5, 9.9 + ago_s * 1e-7)]
        records += [
            Targets(
                protocol="ais", tallies={"002111240": (1, 0)}, names={"002111240": "ELBE 1"}, **span
            ),
            Positions(protocol="ais", tracks={"002111240": track}, **span),
        ]
    records.append(gap(240, now_ns, estimated_messages_lost=3))
    central.upload(token, *records, first=6001)
    for spelling in ("002111240", "2111240", "elbe 1"):
        ship = central.get(f"targets/{spelling}")
        lost = [s["from_ns"] for s in ship["timeline"] if s["state"] == "possibly lost"]
        assert (ship["target"], lost) == ("002111240", [now_ns - 240 * SECOND])
    assert "The target stayed within 4 m" in central.client.get("/targets/2111240?last=3600").text
    assert central.get("targets/2111241")["known"] is False


def test_every_node_with_a_position_counts_though_one_point_is_drawn(central):
    now_ns = report(0).from_ns
    span = {"from_ns": now_ns - 60 * SECOND, "to_ns": now_ns - 55 * SECOND}
    placed = Positions(
        protocol="modes", tracks={"abcdef": [Point(span["from_ns"] // 10**6, 47, 8)]}, **span
    )
    for name, losses in (("north", []), ("south", [gap(50, now_ns, estimated_messages_lost=3)])):
        reports = [report(ago_s, now_ns) for ago_s in range(60, 0, -5)]
        central.upload(central.add_node(name), *reports, *losses, placed)
    told = central.get("targets/abcdef")
    assert [point["node"] for point in told["track"]] == ["north"]
    assert [s["node"] for s in told["timeline"] if s["state"] == "possibly lost"] == ["south"]
