"""After a crash, each moment is listening time or blind time, once."""

import contextlib
import random
from types import SimpleNamespace

import pytest

from coherer_core.frames.batch import Batch
from coherer_core.records.kinds import GapRecord, Report
from coherer_dsp.recordings.recording import Recording
from coherer_node.config.plan import Plan
from coherer_node.config.settings import Settings
from coherer_node.outbox.rows import read_record
from coherer_node.state.store import Store
from tests.harness.fleet_sim.node import Node
from tests.support.frames import SIGNAL

SECOND = 10**9
FIRST_NS = 1_800_000_000 * SECOND
EMPTY_SKY = SimpleNamespace(
    step_ns=SECOND, longest_opening_steps=0, capture=lambda *_: Batch.empty(SIGNAL)
)


class Timeline:
    """Drives a simulated node that has no uplink. Times are in seconds from its first start."""

    def __init__(self, folder, replay=False):
        recording = Recording("", SIGNAL.sample_format)
        plan = Plan(settings=Settings(), recording=recording, signal=SIGNAL, replay=replay)
        self.world = SimpleNamespace(now_ns=FIRST_NS)
        self.node = Node("node", folder, plan, EMPTY_SKY, self.world, random.Random(0))
        self.node.cut_off = True
        self.boot_at(-100)
        self.launch()

    def boot_at(self, at_s):
        self.node.booted_ns = FIRST_NS + at_s * SECOND

    def set_clock(self, error_s):
        self.node.clock_error_ns = error_s * SECOND

    def launch(self):
        self.node.kill()
        self.node.start()

    def restart_dsp(self):
        self.node.kill_dsp()
        self.node.start()

    def restart_decoder(self):
        self.node.kill_decoder()
        self.node.start()

    def wait(self, seconds, committing=False):
        self.world.now_ns += seconds * SECOND
        if committing:
            self.node.commit()

    def listen(self, seconds, committing=True):
        for _ in range(seconds):
            self.wait(1)
            self.node.pass_batches()
            self.node.listen()
            self.node.pass_batches()
            self.wait(0, committing)

    def stop(self):
        self.node.stop()

    @property
    def blind_seconds(self):
        return self.node.decoder.dispatcher.totals().blind_seconds

    def account(self):
        """Stop the node, and return its seconds of listening and its spans of downtime."""
        self.stop()
        with contextlib.closing(Store(self.node.folder, read_only=True)) as store:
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
    """A node that took 3 s to open its radio, and has committed its listening up to 10 s."""
    node = Timeline(tmp_path)
    node.wait(3, committing=True)
    node.listen(7)
    return node


def test_a_first_start_and_a_start_after_a_stop_count_no_downtime(node):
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
    if reboots:
        node.boot_at(15)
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
    node.restart_decoder()
    node.listen(1)
    assert node.account() == (12, [])


def test_a_decoder_that_dies_before_its_first_commit_counts_no_listening_as_down(node):
    node.wait(5)
    node.launch()
    node.wait(2)
    node.listen(3, committing=False)
    node.restart_decoder()
    node.listen(1)
    assert node.account() == (11, [(10, 17)])


def test_time_that_died_with_both_stages_is_down(node):
    node.listen(4, committing=False)
    node.restart_decoder()
    node.restart_dsp()
    node.wait(2, committing=True)
    node.listen(1)
    assert node.account() == (8, [(10, 16)])


def test_time_that_a_dead_dsp_stage_never_sent_is_down(node):
    node.wait(1, committing=True)
    node.restart_dsp()
    node.listen(1)
    assert node.account() == (8, [(10, 11)])


@pytest.mark.parametrize("step_s", [-3600, -2, 2, 3600])
def test_a_clock_that_is_set_while_the_radio_opens_adds_no_time(node, step_s):
    node.wait(5)
    node.launch()
    node.wait(10, committing=True)
    node.set_clock(step_s)
    node.listen(1)
    assert node.blind_seconds == 15


def test_after_a_boot_in_1970_the_time_without_power_counts_once_the_clock_is_set(node):
    node.wait(50)
    node.boot_at(40)
    node.set_clock(-FIRST_NS // SECOND)
    node.launch()
    node.listen(2)
    assert node.blind_seconds == 20
    node.restart_decoder()
    node.set_clock(0)
    node.listen(2)
    assert node.blind_seconds == 50
    assert node.account() == (11, [(10, 60)])


def test_a_replay_is_never_down(tmp_path):
    node = Timeline(tmp_path, replay=True)
    node.listen(2)
    node.wait(5)
    node.launch()
    node.wait(5)
    node.listen(2)
    assert node.account() == (4, [])
