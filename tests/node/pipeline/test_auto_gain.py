import os
import signal

import httpx
import pytest

from coherer_bench.inspection import free_port
from tests.support import radios
from tests.support.nodes import Node
from tests.support.running import coherer, until
from tests.support.servers import Central

pytestmark = pytest.mark.long


def test_a_change_of_gain_is_an_event_and_its_blind_time_is_counted_but_is_no_fault(tmp_path):
    env, port = os.environ | radios.install(tmp_path / "bin", b"", "noise -12"), free_port()
    flags = ["--input", "rtlsdr", "--gain", "auto", "--effort", "fast", "--metrics-port", port]
    flags += ["--beast-port", 0, "--avr-port", 0, "--sbs-port", 0]
    with Central(f"sqlite:///{tmp_path}/central.db") as central:
        flags += ["--central", central.url, "--token", central.add_node("roof")]
        with Node(tmp_path, "run", *flags, env=env) as node:
            until(lambda: "gain changed" in node.log, 300)
            until(lambda: (now := node.snapshot().health.radio) and now.noise_dbfs < -25)
            assert "coherer_gain_db 32.8" in httpx.get(f"http://127.0.0.1:{port}/metrics").text
            node.finish(signal.SIGTERM)
        page = central.client.get("/nodes/roof").text
        gaps, alerts = central.gaps("roof", kind="blind"), central.get("alerts")["alerts"]

    played = (tmp_path / "bin").glob("played.*")
    (_, stopped), (resumed, _) = sorted(tuple(map(float, f.read_text().split())) for f in played)
    retune_s = node.snapshot().totals.retune_seconds
    assert retune_s == pytest.approx(resumed - stopped, abs=0.25)
    counted_s = sum(gap["blind_seconds"] for gap in gaps if gap["policy"] == "retune")
    assert counted_s == pytest.approx(retune_s)
    assert "radio" not in [gap["policy"] for gap in gaps]
    assert alerts == []

    event = "gain changed from 49.6 to 32.8 dB: the noise was high"
    assert node.log.count(event) == page.partition('id="events"')[2].count(event) == 1
    assert event in page.partition("</coherer-plot>")[0]  # as a mark on the first chart
    assert "The gain is 32.8 dB, and automatic." in page
    assert "no samples" not in node.log
    assert "lower the gain" not in node.log
    if all(gap["policy"] == "retune" for gap in gaps):  # a busy machine may add an overrun
        assert "blind for" not in node.log
    assert "32.8  dB, automatic" in coherer("status", "--state", node.state).stdout


def test_an_operator_sets_the_gain_from_central_and_undoes_it(tmp_path):
    env = os.environ | radios.install(tmp_path / "bin", b"", "noise -12")
    flags = ["--input", "rtlsdr", "--gain", 40, "--effort", "fast", "--metrics-port", 0]
    flags += ["--beast-port", 0, "--avr-port", 0, "--sbs-port", 0]
    with Central(f"sqlite:///{tmp_path}/central.db") as central:
        flags += ["--central", central.url, "--token", central.add_node("roof")]
        sent = central.client.post("/api/v1/commands?all=true", json={"gain_db": 20}).json()
        with Node(tmp_path, "run", *flags, env=env) as node:
            until(lambda: "from 40.2 to 19.7 dB: an operator's command" in node.log, 300)
            central.client.post(f"/api/v1/commands/{sent['batch']}/undo").raise_for_status()
            until(lambda: "from 19.7 to 40.2 dB" in node.log)
            until(lambda: (tmp_path / "bin" / "calls").read_text().count("-g ") == 3)
            node.finish(signal.SIGTERM)
        assert [each["states"]["applied"] for each in central.get("commands")["batches"]] == [1, 1]
