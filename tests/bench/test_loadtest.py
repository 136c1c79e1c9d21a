import json
import re
import tomllib

import msgspec
import pytest
from playwright.sync_api import sync_playwright

from coherer_bench.loadtest.advice import advise, headline
from coherer_bench.loadtest.page import chart
from coherer_bench.loadtest.results import Capacity, Check, KeptMessages, PolicyRun, Report
from coherer_bench.loadtest.running import Request, make_test_plan
from coherer_node.config import loading
from coherer_node.config.plan import make_plan
from coherer_node.config.settings import Settings
from tests.support.browser import QUIET_BROWSER
from tests.support.running import balances, coherer, program, refusal


@pytest.mark.long
def test_a_load_test_finds_the_capacity_compares_policies_and_writes_a_page(sky, tmp_path):
    name = tmp_path / "<b id=x>é.cu8"
    name.symlink_to(sky)
    (tmp_path / "node.toml").write_text("[central]\nurl = 'http://127.0.0.1:1'\ntoken = 'x'")
    flags = "--out", tmp_path / "out", "--seconds", 3, "--max-frames-per-s", 2000, "--peak", 2
    flags += "--shape", "steady", "--config", tmp_path / "node.toml", "--max-frames", 300
    flags += "--policy", "drop-oldest", "--policy", "snr", "--policy", "spill"
    done = coherer("loadtest", name, *flags, "--min-load", 2, status=1)
    assert "under --min-load 2" in done.stderr
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"report.html", "report.json"}

    report = json.loads((tmp_path / "out" / "report.json").read_text())
    assert report["capacity"]["set_by"] == "decoder"
    assert 0 < report["capacity"]["load"] * report["frames_per_s"] < 1.15 * 2000
    oldest, snr, spill = report["runs"]
    assert all(balances(run["ledger"]) for run in report["runs"])
    (kept,) = spill["kept"]
    assert kept["offered"] == pytest.approx(6 * report["messages_per_s"], abs=3)
    assert kept["live"] + kept["late"] == pytest.approx(kept["offered"], rel=0.03)
    assert sum(n for _, n in kept["by_target"].values()) > 0.97 * kept["offered"]
    assert snr["kept"][0]["live"] > 1.3 * oldest["kept"][0]["live"]
    assert spill["recovery_s"] > snr["recovery_s"]
    assert max(moment["depth_frames"] for moment in snr["moments"]) <= 300
    assert report["settings"] in done.stdout
    settings = msgspec.convert(tomllib.loads(report["settings"]), Settings)
    assert (settings.queue.policy, settings.input.protocol) == ("snr", "modes")
    assert (report["outputs"], report["checks"][0]["effort"]) == (["jsonl", "beast"], "balanced")
    assert "Do not choose spill" in done.stdout

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program("chromium"), args=QUIET_BROWSER
        )
        page, requested = browser.new_page(), []
        page.on("request", lambda request: requested.append(request.url))
        page.goto((tmp_path / "out" / "report.html").as_uri())
        assert page.locator("h1").inner_text() == f"Load test of {name.name}"
        charts = page.locator("coherer-plot", has_text="spill")
        assert charts.locator("canvas").count() == page.locator("coherer-plot").count() > 8
        charts.first.locator(".u-over").hover()
        assert re.search(r"snr: [\d.]+", charts.first.locator(".plot-tip").inner_text())
    assert len(requested) == 1


def test_a_simulated_comparison_gives_the_same_answer_each_time(sky, tmp_path):
    flags = "--simulated", "--out", tmp_path, "--seconds", 1, "--shape", "steady", "--effort", "max"
    first, second = (coherer("loadtest", sky, *flags) for _ in range(2))
    assert first.stdout == second.stdout
    kept = json.loads((tmp_path / "simulated.json").read_text())["outcomes"]
    assert kept["snr"]["on_time"] > kept["drop-oldest"]["on_time"]


def advice_on(silence, load, checks, shape="ramp", **flags):
    kept = [KeptMessages(load=2 * load, offered=100, live=80, late=20, by_target={})]
    runs = [
        PolicyRun(policy="spill", kept=kept, latency_ms=None, recovery_s=0, moments=[], ledger={})
    ]
    report = Report(
        recording="", simulated=True, protocol="", effort="max", cores=1, max_frames_per_s=None,
        seconds=1, messages_per_s=1, frames_per_s=1, latency_percentiles=(), shape=shape,
        capacity=Capacity(load=load, failing_load=9, set_by="decoder", queue_peak_frames=0),
        max_frames=1000, runs=runs, checks=[Check(effort=e, held=h) for e, h in checks.items()],
    )  # fmt: skip
    advice, text = advise(report, make_plan(loading.load(None, flags), str(silence)))
    return " ".join([headline(report), *advice]), msgspec.convert(tomllib.loads(text), Settings)


def test_a_node_slower_than_real_time_is_advised_a_lower_effort_and_no_spill(silence):
    advice, settings = advice_on(silence, 0.34, {"max": False, "balanced": True})
    assert (settings.decoder.effort, settings.queue.policy) == ("balanced", "snr")
    assert re.search("cannot keep up.* Choose the effort balanced.* Do not choose spill", advice)
    advice, _ = advice_on(silence, 0.34, dict.fromkeys(("max", "balanced", "fast"), False))
    assert "It will always lose messages" in advice


def test_the_recommended_settings_include_the_protocol_and_its_changed_settings(silence):
    flags = {"input.protocol": "satellite", "satellite.mode": ["fsk9600-ax25"]}
    advice, settings = advice_on(silence, 3, {"max": True}, **flags)
    assert (settings.input.protocol, settings.satellite.mode) == ("satellite", ("fsk9600-ax25",))
    assert "about 90 s of ordinary traffic to drain" in advice


def test_a_load_test_leaves_the_node_s_list_of_found_downlinks_alone(silence, tmp_path):
    flags = {"input.protocol": "satellite", "satellite.found_downlinks": "found.csv"}
    request = Request(str(silence), loading.load(None, flags), tmp_path, "ramp", 1, None, [])
    assert make_test_plan(request, tmp_path).resolution.settings["found_path"] is None


def test_a_load_test_refuses_what_it_cannot_use(silence, tmp_path):
    assert "not a pipe" in refusal("loadtest", "-", "--format", "cu8", "--out", tmp_path / "out")
    assert "another --out" in refusal("loadtest", silence, "--out", silence / "out")
    assert "gives no Mode S" in coherer("loadtest", silence, "--out", tmp_path, status=2).stderr


def test_a_long_line_is_thinned_and_keeps_its_peak():
    drawn = chart("", "", {"snr": [(n, 100 * (n == 4321)) for n in range(10_000)]})
    heights = drawn.series[0].values
    assert (len(heights) <= 600, heights.count(100)) == (True, 1)


def test_a_policy_with_one_point_is_a_dot_and_one_with_none_is_not_drawn():
    drawn = chart("", "", {"snr": [(2, 50)], "spill": []})
    assert [(series.label, series.kind) for series in drawn.series] == [("snr", "dots")]
