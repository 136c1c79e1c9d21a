import itertools

import msgspec
import pytest

from coherer_central.ingest.rows import Rows
from coherer_core.records.reasons import Policy
from coherer_node.state.downtime import Downtime
from coherer_node.state.opened_segments import RecoveredSpill
from coherer_queues.ledger.ledger import Ledger
from coherer_queues.link.credit import Sender
from coherer_queues.queue.spill import Spill
from tests.harness.fleet_sim.storm.kinds import CENTRAL_FAULTS, NODE_FAULTS
from tests.harness.fleet_sim.storm.node import (
    LONGEST_OPENING_STEPS,
    MAX_AGE_S,
    SPILL,
    STEP_NS,
    Node,
)
from tests.harness.fleet_sim.storm.run import ACTIONS, Outcome, Storm
from tests.harness.fleet_sim.storm.traffic import SCENES, Traffic

COMMITTING = [Node.commit, Node.write]


@pytest.fixture(scope="module")
def traffic():
    return list(map(Traffic, SCENES))


def findings(folder, traffic, faults, outcome=None):
    return list(Storm(folder, traffic, len(traffic), 2, outcome or Outcome()).run(faults))


@pytest.mark.long
def test_every_count_is_exact_through_each_kind_of_fault_with_each_protocol(tmp_path, traffic):
    assert findings(tmp_path, traffic, 500, outcome := Outcome()) == []
    assert outcome.kinds.keys() == {*NODE_FAULTS, *CENTRAL_FAULTS}
    assert outcome.at_once[1] < outcome.kinds.total() / 2 == 250
    assert outcome.frames.keys() == SCENES.keys()
    assert all(min(counts["dropped"], counts["unknown"]) for counts in outcome.frames.values())


def forget_the_frames_that_a_dead_stage_kept(patch):
    patch.setattr(Ledger, "settle", lambda *_: None)


def store_some_reports_twice(patch):
    add, count = Rows.add, itertools.count()

    def add_again(self, node, record):
        add(self, node, record)
        if getattr(record, "decoded", 0) and next(count) % 3 == 0:  # a restore undoes some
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
def test_it_fails_only_if_a_fault_is_put_into_the_product(tmp_path, monkeypatch, fault, finding):
    fault(monkeypatch)
    found = findings(tmp_path, [Traffic("modes")], 40)
    assert any(finding in text for text in found) if finding else found == []


@pytest.fixture
def storm(tmp_path):
    """One node that spills, whose radio has begun to give samples."""
    storm = Storm(tmp_path, [Traffic("modes")], 1, 0, Outcome())
    steps(storm, 2 + LONGEST_OPENING_STEPS)
    return storm


def steps(storm, count, actions=ACTIONS):
    for _ in range(count):
        storm.central.now_ns += STEP_NS
        for action in actions:
            action(*storm.nodes)


def test_a_batch_of_no_frames_that_comes_again_after_a_crash_counts_once(storm):
    (node,) = storm.nodes
    node.faults["unplug the radio"] = 1
    steps(storm, 1, [Node.pass_batches, Node.listen, pass_batches_with_no_answer, *COMMITTING])
    node.faults.clear()
    node.kill_decoder()
    steps(storm, 1)
    totals = node.stage.dispatcher.totals()
    assert (node.sender.backlog, totals.blind_seconds, totals.refused_batches) == (0, 1, 0)
    assert list(storm.run(0)) == []


@pytest.mark.parametrize("mended", [True, False])
def test_listening_time_outlasts_a_crash_of_the_decoder(storm, monkeypatch, mended):
    if not mended:
        monkeypatch.setattr(Sender, "_repeat_listened", lambda *_: None)
    steps(storm, 2, [Node.listen, Node.pass_batches])
    storm.nodes[0].kill_decoder()
    found = list(storm.run(0))
    assert found == [] if mended else any("for listening_s" in text for text in found)


def pass_batches_with_no_answer(node):
    node.take_in(node.sender.outgoing(node.central.now_ns))


def deliver_a_batch_and_crash(storm):
    """The next decoder comes when the batch is too old, and cannot spill it."""
    (node,) = storm.nodes
    node.faults["overload"] = 1
    steps(storm, 1, [Node.pass_batches, Node.listen, pass_batches_with_no_answer, Node.decode])
    node.faults.clear()
    node.kill_decoder()
    node.rules = msgspec.structs.replace(node.rules, policy=Policy.SNR)
    steps(storm, int(MAX_AGE_S) + 1, [Node.listen])


def deliver_late_frames_and_crash(storm):
    """Returns the segments that the next decoder will find."""
    (node,) = storm.nodes
    node.faults.update(["overload", "a job is stuck"])
    steps(storm, 3)
    node.faults.clear()
    steps(storm, 1, [Node.listen, Node.decode])
    node.kill_decoder()
    return sorted(node.folder.glob("spill/*.segment"))


def deliver_late_frames_that_are_then_damaged(storm):
    for path in deliver_late_frames_and_crash(storm):
        path.write_bytes(b"")


def deliver_late_frames_that_then_expire(storm):
    deliver_late_frames_and_crash(storm)
    storm.nodes[0].start()
    steps(storm, int(SPILL.max_age_s) + 1, [Node.listen])
    steps(storm, 1, [Node.listen, *COMMITTING])


@pytest.mark.parametrize("mended", [True, False])
@pytest.mark.parametrize(
    "crash",
    [
        deliver_a_batch_and_crash,
        deliver_late_frames_that_are_then_damaged,
        deliver_late_frames_that_then_expire,
    ],
)
def test_a_frame_whose_messages_were_written_is_never_dropped(storm, monkeypatch, crash, mended):
    if not mended:
        monkeypatch.setattr(Sender, "_withdraw_sent_frames", lambda _: None)
        monkeypatch.setattr(RecoveredSpill, "remove", Spill.remove)
    crash(storm)
    found = list(storm.run(0))
    assert found == [] if mended else any("for dropped" in text for text in found)
