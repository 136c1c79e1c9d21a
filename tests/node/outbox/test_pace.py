"""A node's real outbox and uploader follow central's pace, on a simulated clock."""

import itertools
import random

import pytest

from coherer_core.records.kinds import Event, RawMessages, Report
from coherer_core.uplink.exchange import Ack, DecoderStart, StatusSnapshot
from coherer_core.uplink.status import Health, Status
from coherer_node.outbox.pace import LONGEST_PACE_S, Pace
from coherer_node.outbox.uploader import Uploader
from coherer_node.system.clocks import Clocks
from tests.node.outbox.test_outbox import Box

REPORT = Report(from_ns=0, to_ns=1)


class PacedNode:
    def __init__(self, asked_s):
        self.asked_s, self.now_s, self.uploads = asked_s, 0, []
        self.status, self.results, self._box = Status(), {}, Box(raw="drop-oldest")
        self.uploader = Uploader("central", self._receive, None, Clocks())
        self.uploader.decoder_history = [DecoderStart(id="start")]

    def _receive(self, upload):
        self.uploads.append((self.now_s, [seq for seq, _ in upload.records]))
        cursor = upload.records[-1][0] if upload.records else upload.after
        return Ack("life", cursor, upload_every_s=self.asked_s)

    def step(self, *records):
        """Let a second pass, with a commit of the records."""
        self.now_s += 1
        receipts = {"central": receipt} if (receipt := self.uploader.receipt()) else {}
        batches, _ = self._box.table.cycle(self._box.db, records, receipts, 1, 0)
        snapshot = StatusSnapshot("life", self.now_s, self.status, self.results, "start")
        self.uploader.post(snapshot, batches.get("central"))
        for _ in range(2):
            self.uploader.deliver_if_due(lambda: self.now_s)

    def run(self, seconds):
        for _ in range(seconds):
            self.step(*[REPORT] * (self.now_s % 5 == 0))

    def run_until_just_after_a_paced_upload(self):
        self.run(70)
        count = len(self.uploads)
        while len(self.uploads) == count:
            self.run(1)
        self.run(6)


@pytest.mark.parametrize(
    ("asked_s", "least_s", "most_s"),
    [(None, 5, 5), (0, 5, 5), (30, 24, 30), (1e18, 0.8 * LONGEST_PACE_S, LONGEST_PACE_S)],
)
def test_each_upload_waits_for_the_pace_and_takes_all_that_has_gathered(asked_s, least_s, most_s):
    node = PacedNode(asked_s)
    node.run(600)
    waits_s = [b - a for (a, _), (b, _) in itertools.pairwise(node.uploads[3:])]
    assert least_s <= min(waits_s) <= max(waits_s) <= most_s
    sent = [seq for _, seqs in node.uploads for seq in seqs]
    assert sent == list(range(1, (node.uploads[-1][0] - 1) // 5 + 2))


def emergency(node):
    node.step(Event(from_ns=0, to_ns=0, target="4840d6", text="squawk 7700"))


def loss(node):
    node.status = Status(health=Health(losing_s=3, loss_share=0.5))
    node.step()


def result(node):
    node.results = {"command": "applied"}
    node.step()


def backlog(node):
    node.step(*[RawMessages(from_ns=0, to_ns=0, messages=[(0, "ab" * 50_000)])] * 12)


def failing_disk(node):
    node.uploader.trouble = "cannot write to its disk"
    node.step()


def stop(node):
    node.uploader.hurry()
    node.step()


@pytest.mark.parametrize("happen", [emergency, loss, result, backlog, failing_disk, stop])
def test_what_is_urgent_does_not_wait_for_the_pace(happen):
    node = PacedNode(60)
    node.run_until_just_after_a_paced_upload()
    count = len(node.uploads)
    happen(node)
    assert len(node.uploads) == count + 1
    assert node.uploads[-1][1]  # the records that had gathered go too


def test_a_node_goes_back_to_every_5_s_when_central_stops_asking():
    node = PacedNode(30)
    node.run(100)
    node.asked_s = None
    node.run(100)
    assert [at_s for at_s, _ in node.uploads[-3:]] == [186, 191, 196]


def test_a_fleet_that_starts_together_spreads_over_the_whole_pace():
    waits_s = [Pace(random.Random(seed)).next_wait_s(30) for seed in range(600)]
    assert all(70 < sum(wait_s // 5 == part for wait_s in waits_s) < 130 for part in range(6))
