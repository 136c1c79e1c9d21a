"""`--effort auto`: its rule alone, around the real queue on made-up cores, and in a real node."""

import itertools
import signal

import httpx
import msgspec
import numpy as np
import pytest

import coherer as api
from coherer_bench.inspection import free_port
from coherer_node.config import loading
from coherer_node.config.plan import make_plan, plan_streams
from coherer_node.pipeline.auto_effort import ChangeLog, EffortRule, Reading
from coherer_node.pipeline.block_length import BlockLength
from coherer_queues.ledger.reasons import Policy
from tests.node.pipeline.machine import Costs, Machine, Stream
from tests.support.nodes import Node
from tests.support.running import coherer, until
from tests.support.threaded import ThreadedCentral

IDLE = Reading(0.02, 0.0, 0.02, 0.0, 0.0, False, False)
BUSY = IDLE._replace(decoder_load=0.25)
FULL = BUSY._replace(decoder_load=1.0, backlog=0.9, pressure=True)


def changes(seconds, reading):
    """`reading` is a function of the time and the effort."""
    rule, found = EffortRule(0.05, 1.0, 0.0), []
    for now_s in (n / 8 for n in range(8 * seconds)):
        if rule.update(reading(now_s, rule.effort), now_s):
            found.append((now_s, rule.effort))
    return found


def test_each_failed_step_up_doubles_the_wait_up_to_a_limit():
    found = changes(1000, lambda _, effort: FULL if effort == "max" else BUSY)
    waits_s = [b - a for (a, _), (b, effort) in itertools.pairwise(found) if effort == "max"]
    assert waits_s == [1, 5, 10, 20, 40, 80, 160, 320, 320]
    assert "fast" not in dict(found).values()


def test_a_step_up_that_has_held_forgives_those_that_failed():
    found = changes(200, lambda t, e: FULL if e == "max" and (t < 70 or t == 150) else BUSY)
    assert found[-2:] == [(150, "balanced"), (155, "max")]


def test_a_much_lighter_load_ends_the_wait():
    found = changes(110, lambda t, effort: IDLE if t >= 100 else FULL if effort == "max" else BUSY)
    assert found[-1] == (100, "max")


@pytest.mark.parametrize(
    "hindrance",
    [{"dsp_load": None}, {"dsp_load": 0.5}, {"decoder_load": 0.35}, {"cap_load": 0.5},
     {"spilled": True}, {"backlog": 0.3}, {"dsp_lag_s": 0.15}],
)  # fmt: skip
def test_there_is_no_step_up_without_room_for_it(hindrance):
    assert changes(20, lambda *_: IDLE._replace(**hindrance)) == []


@pytest.mark.parametrize("stage", ["dsp_load", "decoder_load"])
def test_a_stage_with_no_time_to_spare_gets_a_step_down_before_anything_waits(stage):
    found = changes(12, lambda t, _: IDLE._replace(**{stage: 0.95}) if t > 10 else IDLE)
    assert found[2:] == [(11.125, "balanced")]


def test_a_backlog_that_shrinks_gets_no_second_step_down_but_a_full_queue_does():
    def backlog(share):
        return lambda t, _: IDLE if t < 5 else FULL if t == 5 else share

    assert changes(6, backlog(BUSY._replace(backlog=0.4)))[2:] == [(5, "balanced")]
    assert changes(6, backlog(FULL))[2:] == [(5, "balanced"), (5.25, "fast")]


@pytest.mark.parametrize(
    ("speed", "cap", "effort"),
    [(1, None, "max"), (0.25, None, "balanced"), (0.05, None, "fast"), (1, 4500, "balanced")],
)
def test_a_machine_gets_the_most_that_it_sustains_and_loses_nothing(speed, cap, effort):
    assert Machine(stream := Stream(cap=cap)).run(4, speed=speed) == [effort]
    assert stream.lost == 0


@pytest.mark.parametrize("policy", Policy)
@pytest.mark.parametrize("blow", [{"cores": 0.2}, {"traffic": 2.5}], ids=["neighbour", "burst"])
def test_it_steps_down_before_any_policy_has_to_act(policy, blow):
    machine = Machine(stream := Stream(policy=policy))
    assert machine.run(2.5) == ["max"]
    assert machine.run(0.3, **blow) != ["max"]
    machine.run(0.7, **blow)
    assert stream.lost == 0


def test_streams_that_share_too_little_both_give_way_and_come_back():
    machine = Machine(*(streams := [Stream(seed=1), Stream(seed=2)]))
    assert machine.run(4, cores=0.8) == ["balanced"] * 2
    assert machine.run(5) == ["max"] * 2
    assert [stream.lost for stream in streams] == [0, 0]


def test_a_protocol_whose_dsp_stage_is_the_limit_steps_down_before_the_decoder_yields():
    stream = Stream(Costs((100, 100, 100), (0.2, 0.4, 1.5), (0.01, 0.01, 0.01)))
    Machine(stream).run(4)
    assert [effort for _, effort in stream.changes] == ["balanced", "max", "balanced"]
    assert stream.longest_lag_s < 0.2


def test_slow_frames_that_may_wait_long_keep_their_effort_through_a_burst():
    costs = Costs((2, 2, 2), (0.1, 0.1, 0.1), (0.05, 0.1, 0.6))
    machine = Machine(stream := Stream(costs, block_s=0.25, job_frames=1, max_age_s=120))
    machine.run(5)
    machine.run(10, traffic=3)
    assert ([effort for _, effort in stream.changes], stream.lost) == (["balanced", "max"], 0)


def test_blocks_start_short_again_with_each_effort():
    length = BlockLength(None)
    efforts = ["fast"] * 5 + ["balanced"] * 3
    assert [length.next_s(e, 1000, False) for e in efforts][4:] == [0.2, 0.02, 0.04, 0.05]


def test_the_log_is_not_flooded_and_ends_with_the_effort_in_use():
    log, lines = ChangeLog(), []
    for now_s in range(700):
        if now_s < 20:
            log.note("fast", f"effort {now_s}", "why")
        lines += filter(None, [log.line(now_s)])
    assert lines[8:] == [
        "effort changed from fast to effort 19: why (11 earlier changes were not logged)"
    ]


def test_only_a_live_stream_is_automatic_and_samples_that_can_wait_get_max(silence, tmp_path):
    (config := tmp_path / "node.toml").write_text(
        f"input.path = '{silence}'\ndecoder.effort = 'auto'\n"
        "[streams.a]\n[streams.b]\ndecoder.effort = 'balanced'"
    )
    streams = loading.load_streams(config, {})
    plans = [*plan_streams(streams), make_plan(streams["a"], str(silence))]
    assert [(plan.auto_effort, plan.settings.decoder.effort) for plan in plans] == [
        (True, "fast"), (False, "balanced"), (False, "max"),
    ]  # fmt: skip
    assert msgspec.json.decode(msgspec.json.encode(plans[0]), type=type(plans[0])).auto_effort


def test_the_python_api_takes_auto_for_max(sky):
    samples = np.fromfile(sky, np.uint8, 500_000)
    auto, most = ([m.data for m in api.decode(samples, effort=e)] for e in ("auto", "max"))
    assert auto == most != []


def test_a_replay_with_time_to_spare_steps_up_and_shows_it(sky, tmp_path):
    metrics, page = free_port(), free_port()
    flags = "--effort", "auto", "--speed", 0.05, "--metrics-port", metrics, "--http-port", page
    with Node(tmp_path, "replay", sky, *flags) as node:
        until(lambda: node.snapshot().setup.effort == "max", 90)
        text = httpx.get(f"http://127.0.0.1:{metrics}/metrics").text
        shown = httpx.get(f"http://127.0.0.1:{page}/data/condition.json").json()
        summary = node.finish(signal.SIGTERM)
    for line in ('effort{effort="max"} 1.0', 'effort{effort="fast"} 0.0', "auto_effort 1.0"):
        assert f"\ncoherer_{line}\n" in text
    assert (shown["effort"], shown["auto_effort"], summary["frames"]["dropped"]) == (
        "max",
        True,
        {},
    )
    assert "effort auto" in node.log
    assert "effort changed from balanced to max: the load was only" in node.log
    assert "effort     max, automatic\n" in coherer("status", "--state", node.state).stdout


@pytest.mark.long
def test_central_s_effort_holds_until_a_reset(sky, tmp_path):
    with ThreadedCentral(f"sqlite:///{tmp_path}/central.db") as central:

        def comes_to(effort, auto):
            setup = (central.get("nodes")["nodes"][0]["status"] or {}).get("setup", {})
            return (setup.get("effort"), setup.get("auto_effort")) == (effort, auto)

        flags = "--central", central.url, "--token", central.add_node("north"), "--speed", 0.02
        with Node(tmp_path, "replay", sky, "--effort", "auto", *flags) as node:
            until(lambda: comes_to("max", True), 90)
            for change, after in (
                ({"effort": "fast"}, ("fast", False)),
                ({"reset": True}, ("max", True)),
            ):
                path = "/api/v1/nodes/north/commands"
                central.client.post(path, json=change).raise_for_status()
                until(lambda after=after: comes_to(*after))
            node.finish(signal.SIGTERM)
