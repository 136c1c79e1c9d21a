"""After a crash, each moment is listening time or blind time, once."""

import contextlib

import pytest

from coherer_core.buckets import Span
from coherer_core.frames.batch import Batch
from coherer_core.records.kinds import GapRecord, Report
from coherer_core.uplink.status import Radio
from coherer_dsp.recordings.recording import Recording
from coherer_node.config.plan import Plan
from coherer_node.config.settings import Settings
from coherer_node.outbox.rows import read_record
from coherer_node.state.store import Store
from coherer_node.system.clocks import Clocks
from coherer_queues.link import credit
from tests.harness.fleet_sim.stage import Stage
from tests.support.frames import SIGNAL

SECOND = 10**9
FIRST_NS = 1_800_000_000 * SECOND


class Node:
    """A link and a ledger on a made-up clock. Times are in seconds from its first start."""

    def __init__(self, folder, replay=False):
        self.folder, self.now_s, self.booted_s, self.error_s, self.names = folder, 0, -100, 0, 0
        recording = Recording("", SIGNAL.sample_format)
        self.plan = Plan(settings=Settings(), recording=recording, signal=SIGNAL, replay=replay)
        self.stage = None
        self.launch()

    def wall_ns(self):
        return FIRST_NS + (self.now_s + self.error_s) * SECOND

    def uptime_ns(self):
        return (self.now_s - self.booted_s) * SECOND

    def name(self):
        self.names += 1
        return str(self.names)

    def launch(self):
        self.start, self.launched_ns = self.name(), self.uptime_ns()
        self.start_decoder()
        self.start_dsp()

    def start_dsp(self):
        self.sender = credit.Sender(SIGNAL, self.name())

    def start_decoder(self):
        if self.stage:
            self.stage.checkpointer.close()
        clocks = Clocks(self.wall_ns, self.uptime_ns, self.uptime_ns, str(self.booted_s))
        self.stage = Stage(
            self.folder, self.plan, self.start, self.name(), clocks, None,
            launched_ns=self.launched_ns,
        )  # fmt: skip

    def commit(self, stopped=False):
        self.stage.commit(stopped=stopped)
        self.stage.checkpointer.wait(30)
        self.stage.poll()

    def wait(self, seconds, committing=False):
        self.now_s += seconds
        if committing:
            self.commit()

    def listen(self, seconds, committing=True):
        for _ in range(seconds):
            self.now_s += 1
            span, now_ns = Span(self.wall_ns() - SECOND, self.wall_ns()), self.now_s * SECOND
            self.sender.put(Batch.empty(SIGNAL), [], now_ns, radio=Radio(-30.0), listened=span)
            while outgoing := self.sender.outgoing(now_ns):
                for data in outgoing:
                    self.stage.take(data)
                self.sender.receive(self.stage.receiver.grant(credit.WINDOW, None), now_ns)
            self.wait(0, committing)

    def stop(self):
        self.stage.checkpointer.settle_dead_runs()
        self.commit(stopped=True)

    def account(self):
        """Stop it, and return its seconds of listening, and the stretches for which it was down."""
        self.stop()
        self.stage.checkpointer.close()
        with contextlib.closing(Store(self.folder, read_only=True)) as store:
            records = [
                read_record(row) for (row,) in store._db.execute("SELECT record FROM outbox")
            ]
        down = []
        for gap in (record.gap for record in records if isinstance(record, GapRecord)):
            assert (gap.policy, gap.blind_seconds) == ("down", gap.span.seconds)
            from_s, to_s = ((at_ns - FIRST_NS) / SECOND for at_ns in gap.span)
            down.append((down.pop()[0] if down and down[-1][1] == from_s else from_s, to_s))
        return sum(record.listened_s for record in records if isinstance(record, Report)), down


@pytest.fixture
def node(tmp_path):
    """It took 3 s to open its radio, and has committed its listening up to 10 s."""
    node = Node(tmp_path)
    node.wait(3, committing=True)
    node.listen(7)
    return node


def test_a_first_start_and_a_start_after_a_stop_owe_nothing(node):
    node.stop()
    node.wait(2)
    node.launch()
    node.wait(4, committing=True)
    node.listen(3)
    assert node.account() == (10, [])


@pytest.mark.parametrize("reboots", [False, True])
def test_a_node_is_down_from_its_last_commit_until_its_first_samples(node, reboots):
    node.listen(2, committing=False)
    node.wait(5)
    node.booted_s = 15 if reboots else node.booted_s
    node.launch()
    node.wait(60, committing=True)
    node.listen(3)
    assert node.account() == (10, [(10, 77)])


@pytest.mark.parametrize("opening_s", [1, 20])
def test_a_second_crash_before_the_first_samples_leaves_no_hole_and_no_overlap(node, opening_s):
    for _ in range(2):
        node.wait(1)
        node.launch()
        node.wait(opening_s, committing=True)
    node.listen(3)
    assert node.account() == (10, [(10, 12 + 2 * opening_s)])


def test_a_stop_before_the_first_samples_ends_the_time_down(node):
    node.wait(5)
    node.launch()
    node.wait(4)
    assert node.account() == (7, [(10, 19)])


def test_listening_that_a_dead_decoder_took_is_still_listening(node):
    node.listen(4, committing=False)
    node.start_decoder()
    node.listen(1)
    assert node.account() == (12, [])


def test_a_decoder_that_dies_before_its_first_commit_counts_no_listening_as_down(node):
    node.wait(5)
    node.launch()
    node.wait(2)
    node.listen(3, committing=False)
    node.start_decoder()
    node.listen(1)
    assert node.account() == (11, [(10, 17)])


def test_time_that_died_with_both_stages_is_down(node):
    node.listen(4, committing=False)
    node.start_decoder()
    node.start_dsp()
    node.wait(2, committing=True)
    node.listen(1)
    assert node.account() == (8, [(10, 16)])


def test_time_that_a_dead_dsp_stage_never_sent_is_down(node):
    node.wait(1, committing=True)
    node.start_dsp()
    node.listen(1)
    assert node.account() == (8, [(10, 11)])


@pytest.mark.parametrize("step_s", [-3600, -2, 2, 3600])
def test_a_clock_that_is_set_while_the_radio_opens_adds_no_time(node, step_s):
    node.wait(5)
    node.launch()
    node.wait(10, committing=True)
    node.error_s = step_s
    node.listen(1)
    assert node.stage.dispatcher.totals().blind_seconds == 15


def test_after_a_boot_in_1970_the_time_without_power_counts_once_the_clock_is_set(node):
    node.wait(50)
    node.booted_s, node.error_s = 40, -FIRST_NS // SECOND
    node.launch()
    node.listen(2)
    assert node.stage.dispatcher.totals().blind_seconds == 20
    node.start_decoder()
    node.error_s = 0
    node.listen(2)
    assert node.account() == (11, [(10, 60)])
    assert node.stage.dispatcher.totals().blind_seconds == 50


def test_a_replay_is_never_down(tmp_path):
    node = Node(tmp_path, replay=True)
    node.listen(2)
    node.wait(5)
    node.launch()
    node.wait(5)
    node.listen(2)
    assert node.account() == (4, [])
