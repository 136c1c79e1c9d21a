import itertools

import pytest

from coherer_bench.fleet_sim.storm.kinds import CENTRAL_FAULTS, NODE_FAULTS
from coherer_bench.fleet_sim.storm.run import Outcome, Storm
from coherer_bench.fleet_sim.storm.traffic import SCENES, Traffic
from coherer_central.ingest.rows import Rows
from coherer_queues.ledger.totals import Ledger
from coherer_queues.queue.spill import Spill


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


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        (lambda patch: None, None),
        (forget_the_frames_that_a_dead_stage_kept, "for unknown"),
        (store_some_reports_twice, "the bucket at"),
        (change_a_bit_in_the_spill, "has another body"),
    ],
)
def test_it_fails_only_if_a_fault_is_put_into_the_product(tmp_path, monkeypatch, fault, finding):
    fault(monkeypatch)
    found = findings(tmp_path, [Traffic("modes")], 40)
    assert any(finding in text for text in found) if finding else found == []


def test_a_batch_of_no_frames_that_comes_again_after_a_crash_counts_once(tmp_path):
    storm = Storm(tmp_path, [Traffic("modes")], 1, 1, Outcome())
    (node,) = storm.nodes
    node.faults["unplug the radio"] = 1
    node.start()
    node.pass_batches()
    storm.central.now_ns += 10**9
    node.listen()
    for data in node.sender.outgoing(storm.central.now_ns):  # whose grant is lost
        node.stage.take(data)
    node.commit()
    node.write()
    node.kill_decoder()
    node.start()
    storm.central.now_ns += 10**9
    node.pass_batches()
    assert (node.sender.backlog, node.stage.dispatcher.totals().blind_seconds) == (0, 1)
    node.kill()
