"""When the ledger is synced, and what a kill or a power cut between two commits costs."""

import contextlib
import shutil

import msgspec
import numpy as np
import pytest

from coherer_core.records.kinds import Report
from coherer_dsp.recordings.recording import Recording
from coherer_node.config.plan import Plan
from coherer_node.config.settings import Settings
from coherer_node.outbox.rows import read_record
from coherer_node.outbox.uploader import Uploader
from coherer_node.state import interim
from coherer_node.state.checkpointer import Checkpointer
from coherer_node.state.store import Store
from coherer_node.system.clocks import Clocks
from coherer_queues.queue.dispatcher import Dispatcher
from tests.support.frames import header_of, make_batch

SECOND = 10**9


class Node:
    """A checkpointer on a simulated clock, with a checkpoint each second."""

    def __init__(self, folder, now_ns=1_800_000_000 * SECOND, uplink=False):
        self.folder, self.now_ns, self.produced = folder, now_ns, 0
        clocks = Clocks(*[lambda: self.now_ns] * 3, "boot")
        settings, signal = Settings(), make_batch(0, 1).signal
        plan = Plan(settings=settings, recording=Recording("", signal.sample_format), signal=signal)
        uploaders = {"central": Uploader("central", None, None, clocks)} if uplink else {}
        self.checkpointer = kept = Checkpointer(folder, plan, str(now_ns), uploaders, clocks)
        self.dispatcher = Dispatcher(settings.queue, settings.classes, ledger=kept.ledger)
        self.checkpoint()

    def checkpoint(self):
        self.checkpointer.note_gaps(self.dispatcher.ledger.cut_gaps())
        status = self.dispatcher.status(self.now_ns, self.now_ns)
        self.checkpointer.commit(status, lambda *_: None, lazily=True)
        self.checkpointer.wait(30)
        self.checkpointer.poll(self.dispatcher, "run", lambda *_: None)

    def run(self, seconds, frames=10):
        """Decode frames for this long, and return the seconds at which the ledger was synced."""
        synced = []
        for second in range(1, seconds + 1):
            before, span = self.read(Store.synced).number, (self.now_ns, self.now_ns + SECOND)
            batch = make_batch(self.produced, frames, captured_ns=self.now_ns)
            self.now_ns, self.produced = span[1], self.produced + frames
            self.dispatcher.receive(header_of(batch, listened=[span]), batch, self.now_ns)
            while job := self.dispatcher.next_job(self.now_ns):
                gave = np.arange(len(job.batch))
                self.dispatcher.finish_job(gave, gave, self.now_ns)
            self.checkpoint()
            synced += [second] * (self.read(Store.synced).number != before)
        return synced

    def read(self, what):
        with contextlib.closing(Store(self.folder, read_only=True)) as store:
            return what(store)

    def reported(self):
        """Return the number of decoded frames in the outbox's reports."""
        rows = self.read(lambda store: store._db.execute("SELECT record FROM outbox").fetchall())
        records = (read_record(data) for (data,) in rows)
        return sum(record.decoded for record in records if isinstance(record, Report))


def test_a_calm_node_syncs_every_15_s_and_its_status_is_still_fresh(tmp_path):
    node = Node(tmp_path)
    assert node.run(40) == [15, 30]
    assert node.read(Store.snapshot)[0].totals.decoded == 400


def test_a_node_with_an_uplink_syncs_once_for_each_bucket(tmp_path):
    assert Node(tmp_path, uplink=True).run(20)[-3:] == [7, 12, 17]


def test_a_loss_is_synced_at_once_and_so_are_the_seconds_after_it(tmp_path):
    node = Node(tmp_path)
    assert node.run(1, frames=1500) == [1]
    assert node.run(10) == [1, 2, 3, 4]


def test_a_kill_costs_nothing_that_an_interim_checkpoint_held(tmp_path):
    killed = Node(tmp_path)
    killed.run(28)
    node = Node(tmp_path, killed.now_ns + 2 * SECOND)
    totals = node.dispatcher.totals()
    assert (totals.decoded, totals.unknown, totals.blind_seconds) == (280, 0, 2)
    assert node.reported() == 280


@pytest.mark.parametrize(
    "cut",
    [
        lambda data, older: b"",
        lambda data, older: data[:100],
        lambda data, older: data[:50] + bytes(len(data) - 50),
        lambda data, older: older,
    ],
    ids=["empty", "short", "half written", "from before the last commit"],
)
def test_after_a_power_cut_the_time_since_the_last_commit_is_blind(tmp_path, cut):
    killed, path = Node(tmp_path), tmp_path / interim.NAME
    killed.run(10)
    older = path.read_bytes()
    killed.run(18)
    path.write_bytes(cut(path.read_bytes(), older))
    node = Node(tmp_path, killed.now_ns + 2 * SECOND)
    totals = node.dispatcher.totals()
    assert (totals.decoded, totals.blind_seconds, totals.balances) == (150, 15, True)
    assert node.reported() == 150


def test_another_ledger_s_interim_checkpoint_is_ignored(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
    Node(tmp_path / "a").run(3)
    node = Node(tmp_path / "b")
    shutil.copy(tmp_path / "a" / interim.NAME, tmp_path / "b")
    assert node.read(Store.checkpoint) == node.read(Store.synced)
    assert msgspec.json.decode(interim.read(tmp_path / "b")[1])["status"]["totals"]["decoded"] == 30
