"""`--effort auto` in a real node. test_overload.py tests it on a simulated clock."""

import signal

import httpx
import msgspec
import numpy as np
import pytest

import coherer as api
from coherer_bench.inspection import free_port
from coherer_node.config import loading
from coherer_node.config.plan import make_plan, plan_streams
from tests.support.nodes import Node
from tests.support.running import coherer, until
from tests.support.threaded import ThreadedCentral


def test_only_a_live_stream_is_automatic_and_samples_that_can_wait_get_max(silence, tmp_path):
    (config := tmp_path / "node.toml").write_text(
        f"input.path = '{silence}'\ndecoder.effort = 'auto'\n"
        "[streams.a]\n[streams.b]\ndecoder.effort = 'balanced'"
    )
    streams = loading.load_streams(config, {})
    plans = [*plan_streams(streams), make_plan(streams["a"], str(silence))]
    assert [(plan.auto_effort, plan.settings.decoder.effort) for plan in plans] == [
        (True, "max"), (False, "balanced"), (False, "max"),
    ]  # fmt: skip
    assert msgspec.json.decode(msgspec.json.encode(plans[0]), type=type(plans[0])).auto_effort


def test_the_python_api_takes_auto_for_max(sky):
    samples = np.fromfile(sky, np.uint8, 500_000)
    auto, most = ([m.data for m in api.decode(samples, effort=e)] for e in ("auto", "max"))
    assert auto == most != []


def test_a_replay_with_time_to_spare_works_at_max_and_shows_it(sky, tmp_path):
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
    assert "effort     max, automatic\n" in coherer("status", "--state", node.state).stdout


@pytest.mark.long
def test_central_s_effort_and_limit_hold_until_a_reset(sky, tmp_path):
    with ThreadedCentral(f"sqlite:///{tmp_path}/central.db") as central:

        def comes_to(effort, auto):
            setup = (central.get("nodes")["nodes"][0]["status"] or {}).get("setup", {})
            return (setup.get("effort"), setup.get("auto_effort")) == (effort, auto)

        flags = "--central", central.url, "--token", central.add_node("north"), "--speed", 0.02
        with Node(tmp_path, "replay", sky, "--effort", "auto", *flags) as node:
            until(lambda: comes_to("max", True), 90)
            for change, after in (
                ({"effort": "fast"}, ("fast", False)),
                ({"effort": "auto"}, ("max", True)),
                ({"effort": "balanced"}, ("balanced", False)),
                ({"reset": True}, ("max", True)),
            ):
                path = "/api/v1/nodes/north/commands"
                central.client.post(path, json=change).raise_for_status()
                until(lambda after=after: comes_to(*after))
            for cores, shown in ((0.5, 0.5), ("none", None)):
                central.client.post(path, json={"max_cpu": cores}).raise_for_status()
                until(lambda shown=shown: node.snapshot().setup.max_cpu == shown)
            node.finish(signal.SIGTERM)
