import json
import re

import pytest
from playwright.sync_api import sync_playwright

from coherer_bench.loadtest.page import chart
from coherer_bench.loadtest.running import Request, make_test_plan
from coherer_node.config import loading
from tests.support.browser import QUIET_BROWSER
from tests.support.running import balances, coherer, program, refusal


@pytest.mark.long
def test_a_load_test_finds_the_capacity_compares_policies_and_writes_a_page(sky, tmp_path):
    name, out = tmp_path / "<b id=x>é.cu8", tmp_path / "out"
    name.symlink_to(sky)
    (tmp_path / "node.toml").write_text("[central]\nurl = 'http://127.0.0.1:1'\ntoken = 'x'")
    flags = "--out", out, "--seconds", 1, "--max-frames-per-s", 3000, "--peak", 4
    flags += "--shape", "steady", "--config", tmp_path / "node.toml", "--max-frames", 300
    flags += "--policy", "drop-oldest", "--policy", "snr", "--policy", "spill"
    done = coherer("loadtest", name, *flags, "--min-load", 2, status=1)
    assert "under --min-load 2" in done.stderr
    written = {"report.html", "report.json", "recommended.toml"}
    assert {path.name for path in out.iterdir()} == written

    report = json.loads((out / "report.json").read_text())
    assert report["capacity"]["set_by"] == "decoder"
    assert 0 < report["capacity"]["load"] * report["frames_per_s"] < 1.15 * 3000
    oldest, snr, spill = report["runs"]
    assert all(balances(run["ledger"]) for run in report["runs"])
    (kept,) = spill["kept"]
    assert kept["offered"] == pytest.approx(4 * report["messages_per_s"], abs=3)
    assert kept["live"] + kept["late"] == pytest.approx(kept["offered"], rel=0.03)
    assert sum(n for _, n in kept["by_target"].values()) > 0.97 * kept["offered"]
    by_snr, by_age = (run["ledger"]["frames"] for run in (snr, oldest))
    assert by_snr["rejected"] / by_snr["decoded"] < 0.6 * by_age["rejected"] / by_age["decoded"]
    assert snr["kept"][0]["live"] > oldest["kept"][0]["live"]
    assert spill["recovery_s"] > snr["recovery_s"]
    assert max(moment["depth_frames"] for moment in snr["moments"]) <= 300
    assert report["settings"] in done.stdout
    settings = loading.load(out / "recommended.toml", {})
    assert (settings.queue.policy, settings.input.protocol) == ("snr", "modes")
    assert settings.central.token is None
    assert (report["outputs"], report["checks"][0]["effort"]) == (["jsonl", "beast"], "balanced")
    assert "Do not choose spill" in done.stdout

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program("chromium"), args=QUIET_BROWSER
        )
        page, requested = browser.new_page(viewport={"width": 360, "height": 700}), []
        page.on("request", lambda request: requested.append(request.url))
        page.goto((out / "report.html").as_uri())
        assert page.locator("h1").inner_text() == f"Load test of {name.name}"
        assert page.locator("#sweep tr").count() == len(report["sweep"]) + 1
        assert report["forecast"]["effort"] in page.locator("#sweep .advised").inner_text()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        charts = page.locator("coherer-plot", has_text="spill")
        assert charts.locator("canvas").count() == page.locator("coherer-plot").count() > 8
        charts.first.locator(".u-over").hover()
        assert re.search(r"snr: [\d.]+", charts.first.locator(".plot-tip").inner_text())
    assert len(requested) == 1


@pytest.mark.long
def test_a_simulated_test_gives_the_same_answer_each_time_and_a_file_for_a_node(sky, tmp_path):
    flags = "--simulated", "--out", tmp_path, "--seconds", 1, "--policy", "snr", "--slower", 6
    flags += "--denser", 1.5, "--cores", 1, "--effort", "auto", "--max-frames", 500
    first, second = (coherer("loadtest", sky, *flags) for _ in range(2))
    assert first.stdout == second.stdout
    assert "1 core, 6 times slower than this machine's, and for 1.5 times the" in first.stdout
    report = json.loads((tmp_path / "simulated.json").read_text())
    assert [each["effort"] for each in report["sweep"][:3]] == ["fast", "balanced", "auto"]
    config = "--config", tmp_path / "recommended.toml"
    assert coherer("replay", tmp_path / "denser.cu8", *config, "--speed", 2).stdout
    assert "another --out" in refusal("loadtest", sky, "--out", tmp_path, *config)


def test_a_load_test_leaves_the_node_s_list_of_found_downlinks_alone(silence, tmp_path):
    flags = {"input.protocol": "satellite", "satellite.found_downlinks": "found.csv"}
    request = Request(str(silence), loading.load(None, flags), tmp_path, "ramp", 1, None, [])
    assert make_test_plan(request, tmp_path)[1].resolution.settings["found_path"] is None


def test_a_load_test_refuses_what_it_cannot_use(silence, tmp_path):
    assert "not a pipe" in refusal("loadtest", "-", "--format", "cu8", "--out", tmp_path / "out")
    assert "another --out" in refusal("loadtest", silence, "--out", silence / "out")
    assert "gives no Mode S" in coherer("loadtest", silence, "--out", tmp_path, status=2).stderr
    assert "--slower" in coherer("loadtest", silence, "--slower", 0.5, status=2).stderr


def test_a_long_line_is_thinned_and_keeps_its_peak():
    drawn = chart("", "", {"snr": [(n, 100 * (n == 4321)) for n in range(10_000)]})
    heights = drawn.series[0].values
    assert (len(heights) <= 600, heights.count(100)) == (True, 1)


def test_a_policy_with_one_point_is_a_dot_and_one_with_none_is_not_drawn():
    drawn = chart("", "", {"snr": [(2, 50)], "spill": []})
    assert [(series.label, series.kind) for series in drawn.series] == [("snr", "dots")]
