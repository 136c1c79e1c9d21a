"""An alert ends once there is evidence that its cause has ended, and not before."""

import pytest

from coherer_central.storage.database import Database
from coherer_core.uplink.status import Gauges, Health, Radio
from tests.central.alerts.reporting import Fleet
from tests.support.servers import SECOND, gap, report


@pytest.fixture
def losing(tmp_path):
    """A node that has lost half of its messages for 70 s."""
    fleet = Fleet(Database(tmp_path / "c.db"))
    fleet.run(70, lambda: fleet.bucket(lost=50))
    assert fleet.spans("loss") == [(0, None)]
    return fleet


def spilling(fleet):
    return fleet.bucket(waiting=50, spill_bytes=10**6)


def test_frames_that_wait_in_the_spill_are_a_calm(db_url):
    fleet = Fleet(Database(db_url))
    fleet.run(70, lambda: fleet.bucket(lost=50))
    fleet.run(55, lambda: spilling(fleet))
    (node,) = fleet.nodes()
    assert node.reason == (
        "The node lost about 50% of its messages over 70 s: about 700 messages (602 to 1,220). "
        "The last of that loss was at 08:01:10 UTC."
    )
    fleet.run(5, lambda: spilling(fleet))
    assert fleet.spans("loss") == [(0, 70)]
    assert fleet.nodes()[0].condition == "healthy"


def test_a_spill_that_drops_its_oldest_frames_raises_one_alert_for_as_long_as_it_does(losing):
    def expiring():
        old = gap(205, losing.now_ns, count=50, estimated_messages_lost=50, policy="spill-expired")
        return [old, *spilling(losing)]

    losing.run(200, lambda: spilling(losing))
    losing.run(150, expiring)
    assert losing.spans("loss") == [(0, 70), (70, None)]
    losing.run(60, lambda: spilling(losing))
    assert losing.spans("loss") == [(0, 70), (70, 220)]
    assert losing.alerts("loss")[-1]["estimated_messages_lost"] == 30 * 50


def test_a_spill_that_drops_frames_from_before_an_ended_alert_raises_a_new_one(tmp_path):
    fleet = Fleet(Database(tmp_path / "c.db"))
    fleet.run(200, lambda: spilling(fleet))
    fleet.run(70, lambda: fleet.bucket(lost=50))
    fleet.run(130, fleet.bucket)
    assert fleet.spans("loss") == [(200, 270)]
    expired = {"count": 50, "estimated_messages_lost": 50, "policy": "spill-expired"}
    backlog = Gauges(spill_frames=500)
    for _ in range(5):  # a segment of the spill holds the frames of several buckets
        fleet.run(25, fleet.bucket, gauges=backlog)
        fleet.send(
            [gap(ago_s, fleet.now_ns, **expired) for ago_s in range(425, 395, -5)], gauges=backlog
        )
        fleet.run(5, fleet.bucket, gauges=backlog)
    assert fleet.spans("loss") == [(200, 270), (0, None)]
    fleet.run(60, fleet.bucket, gauges=backlog)
    assert fleet.spans("loss") == [(200, 270), (0, 150)]


def test_a_full_spill_under_waves_of_load_keeps_one_alert(losing):
    for _ in range(3):
        losing.run(55, lambda: spilling(losing))
        losing.run(5, lambda: losing.bucket(lost=30, waiting=20, spill_bytes=10**6))
    assert losing.spans("loss") == [(0, None)]
    assert "The last of that loss" not in losing.alerts("loss")[0]["text"]


def test_frames_that_are_decoded_after_an_alert_has_ended_count_in_its_totals(losing):
    losing.run(5, lambda: losing.bucket(lost=20, waiting=30, spill_bytes=10**6))
    losing.run(95, lambda: spilling(losing))
    assert losing.alerts("loss")[0]["messages"] == 15 * 50
    late = {"seconds": 0, "listening_s": 0, "decoded": 30, "messages": 30}
    losing.run(5, lambda: [report(105, losing.now_ns, **late), *spilling(losing)])
    assert losing.alerts("loss")[0]["messages"] == 15 * 50 + 30


def test_a_radio_that_gives_no_samples_ends_the_loss_and_raises_deafness(losing):
    blind = {"kind": "blind", "policy": "radio", "span_s": 5, "blind_seconds": 5}
    losing.run(
        60, lambda: [gap(5, losing.now_ns, **blind), report(5, losing.now_ns, listening_s=0)]
    )
    assert (losing.spans("loss"), losing.spans("deafness")) == ([(0, 70)], [(70, None)])


@pytest.mark.parametrize(("ended_by", "left"), [("", []), ("its input ended", ["deafness"])])
def test_a_stop_ends_the_loss_once_it_has_lasted_for_a_calm(losing, ended_by, left):
    losing.send(stopped=True, ended_by=ended_by)
    losing.run(55)
    assert losing.spans("loss") == [(0, None)]
    losing.run(5)
    assert losing.spans("loss") == [(0, 70)]
    assert losing.alerts("loss")[0]["text"].endswith("(602 to 1,220). The node then stopped.")
    assert list(losing.nodes()[0].alerts) == left


def test_the_loss_of_a_node_that_is_out_of_reach_goes_on_firing(losing):
    losing.run(300)
    assert (losing.spans("loss"), losing.spans("silence")) == ([(0, None)], [(70, None)])
    losing.run(5, losing.bucket)
    assert losing.alerts("silence")[0]["text"] == "The node sent no report for 5.1 min."


def test_a_symptom_that_has_gone_is_given_with_its_time(tmp_path):
    fleet = Fleet(Database(tmp_path / "c.db"))
    dead = Health(radio=Radio(-90, dead=True), no_messages_s=99)
    fleet.run(5, fleet.bucket, health=dead)
    fleet.run(15, fleet.bucket)
    assert fleet.nodes()[0].reason.startswith("Until 2027-01-15 08:00:05 UTC: The radio's samples")
    fleet.run(60, fleet.bucket)
    assert fleet.nodes()[0].condition == "healthy"


@pytest.mark.parametrize("from_1970", [True, False])
def test_a_record_under_a_wrong_clock_changes_no_alert_of_yesterday(losing, from_1970):
    """Yesterday is kept only by the minute, so its alerts cannot be judged as exactly again."""
    losing.run(900, losing.bucket)
    losing.run(10 * from_1970, lambda: losing.bucket(lost=50))  # too brief for an alert
    losing.run(120, losing.bucket)
    (before,) = losing.alerts("loss")
    losing.now_ns += 86_400 * SECOND
    stray = report(0, 20 * SECOND if from_1970 else before["since_ns"] - 3600 * SECOND, messages=1)
    losing.send([stray, *losing.bucket(lost=50)])
    losing.run(10, losing.bucket)
    assert losing.alerts("loss") == [before]
