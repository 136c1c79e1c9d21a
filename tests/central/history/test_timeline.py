"""A target's timeline, on steps of 5 s that are written as letters."""

import pytest

from coherer_central.history import timeline
from coherer_central.history.account import Cause, Cell
from coherer_central.history.timeline import Step
from coherer_core.buckets import BUCKET_NS, Span
from coherer_core.records.kinds import Point, Positions, Targets
from tests.support.servers import SECOND, gap, report

LOST = {"!": 40.0, "~": 0.2}


def stretches(letters):
    """Heard (h), silent (.), a heavy loss (!), a slight one (~), or no record ( )."""
    steps = []
    for n, letter in enumerate(letters):
        step = Step(Span(n * BUCKET_NS, (n + 1) * BUCKET_NS), {1: 2} if letter == "h" else {})
        if letter != " ":
            step.cells[1] = cell = Cell(step.span)
            cell.figures["listening_s"] = 5
        if letter in LOST:
            sums = {"count": 50, "estimated_messages_lost": LOST[letter], "blind_seconds": 0}
            cell.losses[Cause("frames", "snr", "other")] = sums
        steps.append(step)
    return timeline.stretches(steps, {1})


@pytest.mark.parametrize(
    ("letters", "states"),
    [
        ("h....!....h", ["heard", "silent", "lost", "silent", "heard"]),
        ("h~h", ["heard", "silent", "heard"]),
        ("h~~~~h", ["heard", "lost", "heard"]),
        ("h..  ..h", ["heard", "silent", "not covered", "silent", "heard"]),
    ],
)
def test_each_stretch_has_its_own_state(letters, states):
    assert [stretch["state"] for stretch in stretches(letters)] == states


@pytest.mark.parametrize(
    ("letters", "estimate"),
    [
        ("hhhh!!!hhhh", 6),
        ("h...h...h!!!!!!!!!h", 2 * 4 / 10 * 9),  # it sends seldom
        ("hhhh~~~~hhhh", 0.8),  # its node lost no more
        ("hhhh" + "." * 100 + "!!!", 0),  # it had left
        ("hhhh" + "!" * 1000, 2 * 84),  # and may have
        ("h!!!", 0),
    ],
)
def test_an_estimate_is_bounded_by_the_target_s_usual_rate(letters, estimate):
    assert sum(s["estimated_messages_lost"] for s in stretches(letters)) == pytest.approx(estimate)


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
        lost = [s["from_ns"] for s in ship["timeline"] if s["state"] == "lost"]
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
    assert [s["node"] for s in told["timeline"] if s["state"] == "lost"] == ["south"]
