"""The plug-in in examples/plugin, installed with pip as any third party's package would be."""

import ast
import io
import json
import os
import re
import subprocess
import sys
from collections import Counter

import pyarrow.parquet as pq
import pytest

from tests.support.nodes import Node
from tests.support.running import ROOT, coherer, install_examples, program, refusal

EXAMPLE = ROOT / "examples" / "plugin"
WH2 = "--protocol", "wh2"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    install_examples(folder, "plugin")
    return folder


@pytest.fixture
def garden(site, tmp_path, monkeypatch):
    """A recording, and the messages that were sent in it."""
    monkeypatch.setenv("PYTHONPATH", str(site))
    path = tmp_path / "garden_433.92M_250k.cu8"
    coherer("synth", path, *WH2, "--sensors", 4, "--seconds", 8, "--snr", 15, 25)
    sent = [line.split()[1] for line in path.with_suffix(".cu8.truth").read_text().splitlines()]
    assert len(sent) == 40
    return path, sent


def decoded(*arguments):
    return [json.loads(line) for line in coherer("decode", *arguments, *WH2).stdout.splitlines()]


def test_it_imports_only_names_that_its_page_documents():
    page = (ROOT / "docs" / "extending.md").read_text()
    documented = set(re.findall(r"`(\w+)", page))
    imports = [
        (node.module, alias.name)
        for path in EXAMPLE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and re.match("coherer(?!_wh2)", node.module)
        for alias in node.names
    ]
    assert {module for module, _ in imports} == {"coherer.plugin", "coherer.parts"}
    from coherer import parts, plugin

    assert {name for _, name in imports} <= {*parts.__all__, *plugin.__all__} <= documented


def test_it_is_listed_and_decodes_with_its_own_setting_and_format(garden):
    path, sent = garden
    listed = [line.split()[0] for line in coherer("protocols").stdout.splitlines()]
    assert listed == ["modes", "ais", "satellite", "wh2"]
    messages = decoded(path)
    assert [message["hex"] for message in messages] == sent
    lines = coherer("decode", path, *WH2, "--output", "csv").stdout.splitlines()
    assert [float(line.split(",")[2]) for line in lines] == [m["temperature"] for m in messages]
    in_fahrenheit = [round(32 + 1.8 * message["temperature"], 1) for message in messages]
    assert [message["temperature"] for message in decoded(path, "--fahrenheit")] == in_fahrenheit
    table = pq.read_table(
        io.BytesIO(coherer("decode", path, *WH2, "--output", "parquet", text=False).stdout)
    )
    assert table.column_names[-2:] == ["target", "fields"]
    sensors = [json.loads(fields)["sensor"] for fields in table["fields"].to_pylist()]
    assert sensors == [line.split(",")[1] for line in lines]
    assert "use jsonl, csv, parquet" in refusal("decode", path, *WH2, "--output", "beast")


def test_rtl_433_reads_the_same_from_its_recording(garden):
    command = [program("rtl_433"), "-r", garden[0], "-F", "json", "-R", "18"]
    lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
    theirs = {(f"WH2-{m['id']}", m["temperature_C"], m["humidity"]) for m in map(json.loads, lines)}
    assert len(theirs) > 20
    assert theirs <= {(m["sensor"], m["temperature"], m["humidity"]) for m in decoded(garden[0])}


@pytest.mark.parametrize("policy", ["spill", "drop-oldest"])
@pytest.mark.long
def test_an_overloaded_replay_is_accounted_for_at_central(central, garden, tmp_path, policy):
    path, sent = garden
    overload = "--speed", 4, "--max-frames", 4, "--max-frames-per-s", 8, "--policy", policy
    uplink = "--central", central.url, "--token", central.add_node("shed")
    (tmp_path / "node.toml").write_text("input.protocol = 'wh2'\nwh2.fahrenheit = true")
    settings = "--config", tmp_path / "node.toml"
    with Node(tmp_path, "replay", path, *settings, *overload, *uplink, rate=()) as node:
        summary = node.finish()
    frames, messages = summary["frames"], node.records("message")
    dropped = sum(frames["dropped"].values())
    assert {message["unit"] for message in messages} == {"F"}
    if policy == "spill":
        assert sorted(message["hex"] for message in messages) == sorted(sent)
        assert any(message.get("late") for message in messages)
    else:
        assert 0 < len(sent) - len(messages) <= dropped
    total = central.get("drops")["total"]
    assert (total["produced"], total["dropped"]) == (frames["produced"], dropped)
    assert central.client.get("/drops").status_code == 200
    heard = {(t["protocol"], t["target"]): t["messages"] for t in central.get("targets")["targets"]}
    assert heard == Counter(("wh2", message["sensor"]) for message in messages)


def test_doctor_measures_it(garden):
    report = coherer("doctor", *WH2, "--input", garden[0], "--metrics-port", 0).stdout
    assert "sustains --effort" in report


@pytest.mark.long
def test_the_load_test_scores_it(garden, tmp_path):
    path, sent = garden
    brief = "--policy", "snr", "--seconds", 1, "--max-frames-per-s", 50
    coherer("loadtest", path, *WH2, *brief, "--out", tmp_path / "load")
    report = json.loads((tmp_path / "load" / "report.json").read_text())
    assert report["messages_per_s"] == pytest.approx(len(sent) / 8, rel=0.05)


def test_the_batch_fuzzer_covers_the_plug_in(site):
    fuzz = [sys.executable, "-m", "pytest", "-q", "tests/fuzz/test_batches.py", "-k", "wh2"]
    env = os.environ | {"PYTHONPATH": str(site)}
    done = subprocess.run(fuzz, cwd=ROOT, env=env, capture_output=True, text=True, check=False)
    assert (done.returncode, "3 passed" in done.stdout) == (0, True), done.stdout
