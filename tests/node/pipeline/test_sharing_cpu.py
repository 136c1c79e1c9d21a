"""How a live node spends its CPU: block sizes, the CPU limit, and the warnings about a loss."""

import logging
from types import SimpleNamespace

import pytest

from coherer_core.records.gaps import Gap
from coherer_core.records.totals import Totals
from coherer_core.uplink.status import Setup, Status
from coherer_node.health.loss_warnings import LossWarnings
from coherer_node.pipeline.block_planning import BlockPlanner
from coherer_node.system import cpu_limit
from coherer_queues.ledger.ledger import Ledger
from coherer_queues.link.credit import Grant
from coherer_queues.queue.probes import ProbeRequest
from coherer_queues.queue.service_rate import ServiceRate
from coherer_queues.queue.throttle import Allowance

SECOND = 10**9


def planned_blocks(effort, frames_per_s, count, given_s=None, **granted):
    planner, blocks = BlockPlanner(effort, 1000, given_s), []
    for _ in range(count):
        blocks.append(planner.plan(Grant("boot", "run", 0, 4, **granted)))
        planner.begin(blocks[-1].seconds, 0.0, 0)
        planner.count_frames(round(frames_per_s * blocks[-1].seconds))
    return blocks


@pytest.mark.parametrize(
    ("given_s", "effort", "frames_per_s", "allowed_per_s", "settled_s"),
    [
        (None, "fast", 1700, None, 0.2),
        (None, "balanced", 3300, None, 0.07),
        (0.4, "max", 10, None, 0.4),
        (0.01, "fast", 10, None, 0.01),
        (None, "fast", 5000, None, 0.1),
        (None, "fast", 10**6, None, 0.02),
        (None, "fast", 5000, 10, 0.1),
        (None, "fast", 10**5, 20_000, 0.02),
    ],
)
def test_blocks_grow_until_they_are_long_enough_or_half_fill_the_queue(
    given_s, effort, frames_per_s, allowed_per_s, settled_s
):
    allowance = allowed_per_s and Allowance(allowed_per_s, ())
    blocks = planned_blocks(effort, frames_per_s, 8, given_s, allowance=allowance)
    assert max(block.seconds for block in blocks) == blocks[-1].seconds == pytest.approx(settled_s)


@pytest.mark.parametrize(("shed", "share"), [(0.0, 1.0), (0.1125, 0.75), (0.36, 0.2), (0.45, 0.0)])
def test_blocks_take_turns_at_two_efforts_in_any_proportion(shed, share):
    blocks = planned_blocks("balanced", 1000, 400, shed=shed)
    harder_s = sum(block.seconds for block in blocks if block.effort == "balanced")
    assert harder_s / sum(block.seconds for block in blocks) == pytest.approx(share, abs=0.01)


def test_one_request_gives_one_block_of_probes_at_the_ceiling():
    blocks = planned_blocks("max", 1000, 3, shed=1.0, sample=ProbeRequest(1, 30))
    assert [(b.effort, b.is_sample) for b in blocks] == [("max", True), *[("fast", False)] * 2]


def test_stages_rest_for_each_other_s_cpu_but_a_long_job_does_not_stop_the_dsp_stage(
    tmp_path, monkeypatch
):
    clock = SimpleNamespace(thread_time_ns=lambda: 0)
    monkeypatch.setattr(cpu_limit, "time", clock)
    cpu_limit.create_cpu_clocks(tmp_path)
    dsp, decoder = (cpu_limit.CpuLimit(tmp_path, is_dsp) for is_dsp in (True, False))

    def rest_s(stage, used_s):
        stage.cores, clock.process_time_ns = 0.1, lambda: round(used_s * SECOND)
        return stage.charge(100 * SECOND)[0] / SECOND

    assert (rest_s(dsp, 5), rest_s(decoder, 5)) == (0, 0)  # Starting up is not charged.
    assert rest_s(decoder, 6) == pytest.approx(10 - 0.25)
    assert rest_s(dsp, 5.01) == 0
    assert rest_s(dsp, 5.1) == pytest.approx(1.5 - 0.25)
    assert rest_s(decoder, 6) == pytest.approx(11 - 0.25)


def test_a_quiet_stream_soon_forgets_one_slow_job():
    pace = ServiceRate(None)
    pace.note_served(1, 1, 5 * SECOND, 6 * SECOND)
    assert pace.frames_per_s(1) < 5
    for second in range(7, 27):
        pace.note_served(1, 1, 10**6, second * SECOND)
    assert pace.frames_per_s(1) > 100


@pytest.mark.parametrize(("lost", "heard", "said"), [(2, 0, "2 of 2"), (30, 90, "25% of")])
def test_a_few_lost_messages_are_counted_and_not_given_as_a_share(caplog, lost, heard, said):
    warnings = LossWarnings(0.01, Status(), 0)
    totals = Totals(dropped={"age": lost}, estimated_messages_lost=lost, messages=heard)
    with caplog.at_level(logging.WARNING):
        warnings.update(Status(totals=totals), SECOND)
    assert f"losing about {said} messages" in caplog.text


@pytest.mark.parametrize(("cause", "warns"), [("down", False), ("overrun", True)])
def test_the_time_that_a_restart_took_raises_no_warning(caplog, cause, warns):
    warnings, ledger = LossWarnings(0.01, Status(), 0), Ledger()
    gap = Gap(kind="blind", count=1, from_ns=0, to_ns=SECOND, policy=cause, blind_seconds=1.0)
    ledger.count_losses([gap])
    warnings.update(Status(totals=ledger.totals), SECOND)
    assert ("losing messages" in caplog.text) == warns


@pytest.mark.parametrize("forgone", [False, True])
def test_shed_work_is_warned_of_unless_the_effort_is_auto(caplog, forgone):
    warnings, ledger = LossWarnings(0.01, Status(), 0), Ledger(Totals(messages=90))
    gap = Gap(count=0, from_ns=0, to_ns=1, policy="effort", estimated_messages_lost=10)
    ledger.count_forgone(gap, 10) if forgone else ledger.count_losses([gap])
    with caplog.at_level(logging.INFO):
        warnings.finish(Status(totals=ledger.totals, setup=Setup(effort="max")), SECOND // 2)
    assert caplog.messages == [
        "losing about 10% of messages: too little CPU for the effort max, queue 0/0",
        "the loss has ended: about 10 messages lost in 1 s",
    ] * (not forgone)


def test_one_hard_frame_among_slow_ones_does_not_set_the_rate():
    pace = ServiceRate(None)
    for n in range(1, 101):
        pace.note_served(0, 1, SECOND // 5, n * SECOND // 5)
    pace.note_served(0, 1, 3 * SECOND, 23 * SECOND)
    assert 2.5 < pace.frames_per_s(0) < 5
