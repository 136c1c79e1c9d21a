import itertools

import pytest

from coherer_central.ingest.rows import Rows
from coherer_core.records.reasons import Policy
from coherer_node.outbox import submissions
from coherer_node.outbox.submitter import Submitter
from coherer_node.pipeline.clips.folder import ClipFolder
from coherer_node.state.downtime import Downtime
from coherer_node.state.opened_segments import RecoveredSpill
from coherer_queues.ledger.ledger import Ledger
from coherer_queues.link.credit import Sender
from coherer_queues.queue.spill import Spill
from tests.harness.fault_sim.kinds import CENTRAL_FAULTS, NODE_FAULTS
from tests.harness.fault_sim.run import (
    ACTIONS,
    MAX_AGE_S,
    SPILL,
    FaultSimulation,
    Outcome,
    with_policy,
)
from tests.harness.fault_sim.traffic import SCENES, RecordedTraffic
from tests.harness.fleet_sim.clips import NOT_SAVED, SAVED, STEPS_PER_REQUEST
from tests.harness.fleet_sim.node import Node

DECODING = [Node.age_queue, Node.decode]
COMMITTING = [Node.tick, Node.write]


@pytest.fixture(scope="module")
def satellites():
    return RecordedTraffic("satellite")


@pytest.fixture(scope="module")
def traffic(satellites):
    return [RecordedTraffic("modes"), RecordedTraffic("ais"), satellites]


def findings(folder, traffic, faults, outcome=None):
    return list(FaultSimulation(folder, traffic, len(traffic), 2, outcome or Outcome()).run(faults))


@pytest.mark.long
def test_every_count_is_exact_through_each_kind_of_fault_with_each_protocol(tmp_path, traffic):
    assert findings(tmp_path, traffic, 500, outcome := Outcome()) == []
    assert outcome.kinds.keys() == {*NODE_FAULTS, *CENTRAL_FAULTS}
    assert outcome.at_once[1] < outcome.kinds.total() / 2 == 250
    assert outcome.frames.keys() == SCENES.keys()
    assert all(min(counts["dropped"], counts["unknown"]) for counts in outcome.frames.values())
    assert min(outcome.submissions["sent"], outcome.submissions["refused"]) > 0
    assert min(outcome.clips[SAVED], outcome.clips[NOT_SAVED]) > 0


def forget_the_frames_that_a_dead_stage_kept(patch):
    patch.setattr(Ledger, "count_dead_dsp", lambda *_: None)


def store_some_reports_twice(patch):
    add, count = Rows.add, itertools.count()

    def add_again(self, node, record):
        add(self, node, record)
        if getattr(record, "decoded", 0) and next(count) % 3 == 0:  # A restore undoes some.
            add(self, node, record)

    patch.setattr(Rows, "add", add_again)


def change_a_bit_in_the_spill(patch):
    load = Spill.load

    def load_changed(self, number, batch):
        batch.soft[:1] ^= 1
        load(self, number, batch)

    patch.setattr(Spill, "load", load_changed)


def forget_the_time_before_the_first_samples(patch):
    patch.setattr(Downtime, "_until", lambda *_: [])


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        (lambda patch: None, None),
        (forget_the_frames_that_a_dead_stage_kept, "for unknown"),
        (store_some_reports_twice, "the bucket at"),
        (change_a_bit_in_the_spill, "has another body"),
        (forget_the_time_before_the_first_samples, "for which it was down"),
    ],
)
def test_the_simulation_fails_only_if_a_bug_is_put_into_the_product(
    tmp_path, monkeypatch, fault, finding
):
    fault(monkeypatch)
    found = findings(tmp_path, [RecordedTraffic("modes")], 40)
    assert any(finding in text for text in found) if finding else found == []


def forget_the_packets_that_wait_at_a_start(patch):
    recount = submissions._Cycle.recount

    def recount_none(self):
        self._db.execute("DELETE FROM submissions")
        self.counts.waiting = 0
        recount(self)

    patch.setattr(submissions._Cycle, "recount", recount_none)


def commit_frames_before_their_packets(patch):
    patch.setattr(Submitter, "wants_batch", False)


def forget_the_clips_that_were_not_saved(patch):
    patch.setattr(ClipFolder, "add_unsaved", lambda *_: None)


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        (lambda patch: None, None),
        (forget_the_packets_that_wait_at_a_start, "were stored to submit"),
        (commit_frames_before_their_packets, "their packets were never stored"),
        (forget_the_clips_that_were_not_saved, "a clip is gone"),
    ],
)
def test_a_crash_loses_no_packet_to_submit_and_no_clip_unreported(
    tmp_path, monkeypatch, satellites, fault, finding
):
    fault(monkeypatch)
    simulation = FaultSimulation(tmp_path, [satellites], 1, 0, Outcome())
    (node,) = simulation.nodes
    for _ in range(3):
        steps(simulation, STEPS_PER_REQUEST)
        node.kill()
        steps(simulation, STEPS_PER_REQUEST + 2)
        node.cut_power()
    found = list(simulation.run(0))
    assert any(finding in text for text in found) if finding else found == []


@pytest.fixture
def simulation(tmp_path):
    """A simulation of one node that spills, whose radio has begun to give samples."""
    simulation = FaultSimulation(tmp_path, [RecordedTraffic("modes")], 1, 0, Outcome())
    steps(simulation, 2 + RecordedTraffic.longest_opening_steps)
    return simulation


def steps(simulation, count, actions=ACTIONS):
    for _ in range(count):
        simulation.central.now_ns += RecordedTraffic.step_ns
        for action in actions:
            action(*simulation.nodes)


def test_a_batch_of_no_frames_that_comes_again_after_a_crash_counts_once(simulation):
    (node,) = simulation.nodes
    node.faults["unplug the radio"] = 1
    steps(simulation, 1, [Node.pass_batches, Node.listen, Node.send_batches, *COMMITTING])
    node.faults.clear()
    node.kill_decoder()
    steps(simulation, 1)
    totals = node.decoder.dispatcher.totals()
    assert (node.sender.backlog, totals.blind_seconds, totals.refused_batches) == (0, 1, 0)
    assert list(simulation.run(0)) == []


@pytest.mark.parametrize("product_intact", [True, False])
def test_listening_time_outlasts_a_crash_of_the_decoder(simulation, monkeypatch, product_intact):
    if not product_intact:
        monkeypatch.setattr(Sender, "_repeat_listened", lambda *_: None)
    steps(simulation, 2, [Node.listen, Node.pass_batches])
    simulation.nodes[0].kill_decoder()
    found = list(simulation.run(0))
    assert found == [] if product_intact else any("for listening_s" in text for text in found)


def deliver_a_batch_and_crash(simulation):
    """Crash after decoding a batch. The next decoder finds the batch too old, and has no spill."""
    (node,) = simulation.nodes
    node.faults["overload"] = 1
    steps(simulation, 1, [Node.pass_batches, Node.listen, Node.send_batches, *DECODING])
    node.faults.clear()
    node.kill_decoder()
    node.plan = with_policy(node.plan, Policy.SNR)
    steps(simulation, int(MAX_AGE_S) + 1, [Node.listen])


def deliver_late_frames_and_crash(simulation):
    """Crash after decoding from the spill, and return the segments that are left on disk."""
    (node,) = simulation.nodes
    node.faults.update(["overload", "a job is stuck"])
    steps(simulation, 3)
    node.faults.clear()
    steps(simulation, 1, [Node.listen, *DECODING])
    node.kill_decoder()
    return sorted(node.folder.glob("spill/*.segment"))


def deliver_late_frames_that_are_then_damaged(simulation):
    for path in deliver_late_frames_and_crash(simulation):
        path.write_bytes(b"")


def deliver_late_frames_that_then_expire(simulation):
    deliver_late_frames_and_crash(simulation)
    simulation.nodes[0].start()
    steps(simulation, int(SPILL.max_age_s) + 1, [Node.listen])
    steps(simulation, 1, [Node.listen, *COMMITTING])


@pytest.mark.parametrize("product_intact", [True, False])
@pytest.mark.parametrize(
    "crash",
    [
        deliver_a_batch_and_crash,
        deliver_late_frames_that_are_then_damaged,
        deliver_late_frames_that_then_expire,
    ],
)
def test_a_frame_whose_messages_were_written_is_never_dropped(
    simulation, monkeypatch, crash, product_intact
):
    if not product_intact:
        monkeypatch.setattr(Sender, "_withdraw_sent_frames", lambda _: None)
        monkeypatch.setattr(RecoveredSpill, "remove", Spill.remove)
    crash(simulation)
    found = list(simulation.run(0))
    assert found == [] if product_intact else any("for dropped" in text for text in found)
