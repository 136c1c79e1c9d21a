import numpy as np
import pytest

from coherer_core.frames.header import ASSIGNED, GIVEN_UP, PROBE
from coherer_core.records.reasons import Policy, Reason
from coherer_core.wire import BadBatchError
from coherer_queues.ledger.frame_gaps import gaps_for_frames
from coherer_queues.queue import spill
from coherer_queues.queue.dispatcher import Dispatcher
from coherer_queues.queue.ranking import Ranker
from coherer_queues.queue.rules import Classes, ClassRules, QueueRules, SpillRules
from coherer_queues.queue.throttle import Throttle
from tests.queues.queue.simulation import SERVICE, Simulation
from tests.support.frames import header_of, make_batch

DROPPING = ["drop-oldest", "drop-newest", "snr", "throttle"]


@pytest.mark.parametrize("policy", DROPPING)
def test_ten_times_the_load_is_accounted_for_and_recovered_from(policy):
    node = Simulation(policy)
    totals = node.run(30, 10 * SERVICE)
    assert (totals.produced, totals.unknown, list(totals.dropped)) == (node.produced, 0, [policy])
    assert node.dispatcher.pressure.on
    assert totals.probes <= 0.15 * (totals.decoded + totals.rejected)
    assert (np.diff(np.concatenate(node.live)["seq"]) > 0).all()

    totals = node.run(1, 0)
    assert (node.dispatcher.pressure.on, node.dispatcher.allowance(), totals.pending) == (
        False,
        None,
        0,
    )
    assert totals.estimated_messages_lost == pytest.approx(
        node.sent_messages - totals.messages, rel=0.1
    )
    assert node.run(5, SERVICE / 2).dropped == totals.dropped


def test_snr_keeps_several_times_the_messages_of_fifo():
    kept = {policy: Simulation(policy).run(10, 10 * SERVICE).messages for policy in DROPPING}
    assert min(kept["snr"], kept["throttle"]) > 3 * max(kept["drop-oldest"], kept["drop-newest"])


def test_throttle_drops_in_the_dsp_stage_and_not_in_the_queue():
    node = Simulation("throttle")
    node.run(2, 10 * SERVICE)
    for _ in range(20):
        node.run(0.2, 10 * SERVICE)
        assert 0.3 < node.dispatcher.queue.fill < 0.95


@pytest.mark.parametrize("policy", DROPPING)
def test_a_watched_target_loses_nothing_within_its_reservation(policy):
    node = Simulation(policy, watched=[42])
    node.run(10, 10 * SERVICE)
    assert "watched" not in node.run(1, 0).dropped_by_class
    assert (np.concatenate(node.live)["target"] == 42).sum() == node.watched_sent


def test_the_spill_gives_every_frame_back_once():
    node = Simulation("spill")
    assert node.run(3, 10 * SERVICE).pending > 10_000
    totals = node.run(45, 0)
    assert (totals.dropped, totals.pending, totals.messages) == ({}, 0, node.sent_messages)
    assert sorted(np.concatenate(node.live + node.late)["seq"]) == list(range(node.produced))
    assert totals.late_messages == np.concatenate(node.late)["level"].sum() > 0


@pytest.mark.parametrize(
    ("rules", "reason"),
    [
        ({"max_bytes": 200_000}, "snr"),
        ({"max_bytes_per_day": 200_000}, "snr"),
        ({"max_age_s": 1}, "spill-expired"),
    ],
)
def test_the_spill_keeps_to_its_budgets(rules, reason):
    assert list(Simulation("spill", spill=SpillRules(**rules)).run(4, 10 * SERVICE).dropped) == [
        reason
    ]


def test_a_class_follows_its_own_policy():
    classes = Classes(watched=ClassRules(policy=Policy.SPILL, reservation=0))
    node = Simulation("drop-oldest", classes, watched=[42])
    node.run(5, 10 * SERVICE)
    assert list(node.run(10, 0).dropped_by_class) == ["other"]
    assert set(np.concatenate(node.late)["target"]) == {42}


def test_a_frame_that_could_never_fit_is_refused_whole():
    assert list(Simulation("snr", max_bytes=200).run(1, 100).dropped) == ["too-large"]


def test_shutting_down_accounts_for_the_queue_and_the_worker():
    node = Simulation("snr")
    before = node.run(2, 10 * SERVICE)
    assert node.dispatcher.next_job(node.now_ns + 10**8)
    node.dispatcher.shut_down(node.now_ns)
    after = node.dispatcher.totals()
    assert (after.dropped["shutdown"], after.pending, after.balances) == (before.pending, 0, True)


def test_frames_lost_in_a_crash_are_counted_as_unknown_only_once():
    dispatcher = Simulation("snr").dispatcher
    batch = make_batch(30, 10)
    dispatcher.receive(header_of(batch), batch, 0)
    with pytest.raises(BadBatchError, match="repeats"):
        dispatcher.receive(header_of(batch), batch, 0)
    for _ in range(2):
        dispatcher.ledger.count_dead_dsp("run", 45)
    totals = dispatcher.totals()
    assert (totals.produced, totals.unknown, totals.pending) == (45, 35, 10)


def test_probes_are_kept_whatever_their_value_and_their_messages_count():
    node = Simulation("snr")
    totals = node.run(10, 10 * SERVICE)
    tried = np.concatenate(node.live)
    probes = tried[tried["flags"] & PROBE != 0]
    assert len(probes) == totals.probes > 0
    assert np.median(probes["snr_db"]) < 7 < 10 < np.median(tried["snr_db"])
    assert totals.messages == tried["level"].sum()


def test_under_spill_a_frame_waits_in_memory_for_only_a_few_seconds():
    rules = QueueRules(policy=Policy.SPILL, max_age_s=120)
    dispatcher, batch = Dispatcher(rules, Classes()), make_batch(0, 64)
    dispatcher.receive(header_of(batch), batch, 0)
    for seconds, spilled in ((2, 0), (4, 64)):
        dispatcher.tick(seconds * 10**9)
        assert (dispatcher.spill.frames, dispatcher.totals().dropped) == (spilled, {})


def test_a_change_of_policy_keeps_the_frames_ages():
    dispatcher, batch = Dispatcher(QueueRules(), Classes()), make_batch(0, 10)
    dispatcher.receive(header_of(batch), batch, 0)
    dispatcher.change_rules(QueueRules(policy=Policy.DECIMATE), 900_000_000)
    dispatcher.tick(1_100_000_000)
    assert dispatcher.totals().dropped == {"age": 10}


def test_the_ledger_notices_a_frame_that_vanishes():
    node = Simulation("snr")
    node.run(1, 10 * SERVICE)
    node.dispatcher.queue.take(1)
    assert not node.dispatcher.totals().balances


def test_a_queue_of_large_frames_is_served_a_few_at_a_time_and_spills_whole_at_a_stop():
    dispatcher = Dispatcher(QueueRules(policy=Policy.SPILL), Classes(), job_frames=3)
    for first in range(0, 70, 10):
        dispatcher.receive(header_of(batch := make_batch(first, 10, span=500_000)), batch, 0)
    assert len(dispatcher.next_job(0).batch) == 3
    dispatcher.shut_down(0)
    assert (dispatcher.totals().pending, dispatcher.totals().dropped) == (70, {})
    read = [spill.from_bytes(s, spill.to_bytes(s, part)) for s, part in dispatcher.spill.seal(0)]
    assert [seq for part in read for seq in part.frames["seq"]] == list(range(70))


def test_throttle_chooses_by_snr_even_at_a_frame_a_second():
    rules = QueueRules(policy=Policy.THROTTLE, max_age_s=120)
    dispatcher, throttle = Dispatcher(rules, Classes(), max_frames_per_s=0.5), Throttle("run")
    tried, none = [], np.zeros(0, np.uint32)
    for second, snr_db in enumerate(np.random.default_rng(1).uniform(0, 20, 800)):
        batch, now_ns = make_batch(second, 1, snr_db=snr_db), second * 10**9
        sent, gaps = throttle.apply(batch, dispatcher.allowance(), now_ns)
        dispatcher.receive(header_of(batch, gaps=gaps), sent, now_ns)
        dispatcher.tick(now_ns)
        if job := dispatcher.next_job(now_ns):
            tried += job.batch.frames["snr_db"].tolist()
            dispatcher.finish_job(none, none, now_ns + 1)
    assert len(tried) > 380
    assert np.mean(tried[100:]) > 13


def test_an_assigned_frame_keeps_its_own_chance_though_its_target_is_heard_and_watched():
    ranker, batch = Ranker((16, 8, 2, 1), [7]), make_batch(0, 2, target=7, flags=ASSIGNED)
    frames = batch.frames
    frames["chance"] = 0.25, 0.75
    ranker.note_heard(frames["target"], 0)
    weak, strong = ranker.rank(batch, 1)
    assert (weak < strong, frames["chance"].tolist()) == (True, [0.25, 0.75])
    assert ranker.identify(frames, np.arange(2))["seq"].tolist() == [1]


def test_throttled_frames_are_estimated_from_the_chances_that_the_dsp_stage_gave_them(monkeypatch):
    dispatcher, batch = Dispatcher(QueueRules(), Classes()), make_batch(0, 4, flags=GIVEN_UP)
    dispatcher.ranker.note_heard(batch.frames["target"], 1)  # Ranking then raises each chance.
    gaps, calls = gaps_for_frames(batch.frames, Reason.THROTTLE, "run"), []
    monkeypatch.setattr(dispatcher.losses, "lose", lambda *arguments: calls.append(arguments))
    dispatcher.receive(header_of(batch, gaps=gaps), batch, 2)
    ((_, ranked, known_chance),) = calls
    assert ranked["chance"].sum() > known_chance == 4 * 0.5
