import importlib
import re
import subprocess
import sys

import httpx
import psutil
import pyModeS
import pytest

from coherer_bench.inspection import memory_bytes
from coherer_bench.modes.scoring import match
from coherer_bench.sim.scenes import read_truth
from coherer_node.protocols.truth import Truth
from tests.support.running import COHERER, coherer, program, refusal, until


def test_synth_is_repeatable_and_sends_what_pymodes_reads(tmp_path):
    for name in ("a.cs16", "b.cs16"):
        coherer("synth", tmp_path / name, "--seconds", 1.5, "--aircraft", 5, "--rate", 8e6)
    assert (tmp_path / "a.cs16").read_bytes() == (tmp_path / "b.cs16").read_bytes()
    assert (tmp_path / "a.cs16").stat().st_size == 1.5 * 8e6 * 4
    read = [
        pyModeS.decode(sent.message.hex(), reference=(47.4, 8.5))
        for sent in read_truth(tmp_path / "a.cs16")
    ]
    assert len({fields["icao"] for fields in read}) == 5
    assert all(fields["crc_valid"] for fields in read if fields["df"] == 17)
    assert {44 < fields["latitude"] < 51 for fields in read if "latitude" in fields} == {True}


@pytest.mark.parametrize(
    ("name", "flags"), [("a.bin", []), ("a.cu8", ["--seconds", "nan"]), ("no/a.cu8", [])]
)
def test_synth_refuses_what_it_cannot_write(tmp_path, name, flags):
    assert refusal("synth", tmp_path / name, *flags).startswith("coherer: ")


def test_the_scorer_tells_right_from_false_and_repeated():
    one, two, all_call = b"\x20one000", b"\x20two000", b"\x5dabcde\x01"
    truth = [Truth(1, one, 9), Truth(2, two, 9), Truth(3, all_call, 9), Truth(4, two, 9)]
    result = match(truth, [(1.5, one), (1.5, one), (2.6, two), (3.5, b"\x5dabcde\x02"), (4.5, two)])
    assert (len(result.right), result.false, result.duplicates, result.interrogator_code_wrong) == (
        2,
        [two],
        1,
        1,
    )


@pytest.mark.long
def test_bench_runs_beside_the_peer_on_path(sky):
    program("dump1090-mutability")
    flags = "--rounds", 1, "--effort", "fast", "--live-seconds", 1
    table, live = coherer("bench", sky, *flags).stdout.split("\n\n")
    right = {
        name: int(count.replace(",", ""))
        for name, count in re.findall(r"^([a-z]\S*(?: [a-z]+)?) +([\d,]+) ", table, re.M)
    }
    assert right["coherer fast"] > 1.04 * right["dump1090-mutability"] > 1000
    peer, node = ([float(n) for n in line.split()[-6:]] for line in live.splitlines()[-2:])
    assert peer[0] > 0 < node[0]  # messages a second
    # In megabytes. The node's 250 include its library pages, unless another process shares them.
    assert peer[4] < 30 < node[4] < 280


@pytest.mark.long
def test_the_demo_overloads_one_of_three_nodes_and_its_link_logs_in_to_central(sky):
    with subprocess.Popen(
        [COHERER, "demo", "--seconds", "6"], stdout=subprocess.PIPE, text=True
    ) as demo:
        link = demo.stdout.readline().split()[-1]
        with httpx.Client(follow_redirects=True) as browser:
            fleet = browser.get(link).raise_for_status().url
            assert fleet.path == "/"

            def places():
                nodes = browser.get(fleet.join("/api/v1/nodes")).json()["nodes"]
                return {(node["lat"], node["lon"]) for node in nodes if node["version"]}

            until(lambda: len(places()) == 3)
        assert httpx.get(link).status_code == 401
        shown = demo.stdout.read()
    assert demo.returncode == 0
    assert len(re.findall(r"^[0-9a-f]{6} .* 4\d\.\d{3} ", shown, re.M)) > 20
    assert "the ledger balances" in shown
    assert re.search(r"dropped +[\d,]+ .*throttle", shown)


@pytest.mark.long
def test_the_satellite_demo_spills_and_recovers_every_satellite_s_packets():
    command = [COHERER, "demo", "--protocol", "satellite", "--seconds", "5"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert len(re.findall(r"^SAT-\d+ .* 43\d,\d{3},000 ", shown, re.M)) == 12
    assert "the ledger balances" in shown


def test_doctor_neither_logs_nor_saves_the_downlinks_in_its_own_simulation(silence, tmp_path):
    (found := tmp_path / "found.csv").write_text("the node's own list")
    flags = "--protocol", "satellite", "--input", silence, "--found-downlinks", found
    done = coherer("doctor", *flags, "--rate", 48e3, "--kiss-port", 0, "--metrics-port", 0)
    assert "this machine sustains" in done.stdout
    assert re.search(r"factor +[\d.]+ for satellite telemetry.* --slower", done.stdout)
    assert ("found" in done.stderr, found.read_text()) == (False, "the node's own list")


def test_the_scorer_counts_two_close_transmissions_of_a_message_separately():
    one, two = b"\x20one000", b"\x20two000"
    truth = [Truth(0, one, 9), Truth(1, two, 9), Truth(1.000015, two, 9)]
    assert len(match(truth, [(sent.start_s, sent.message) for sent in truth]).right) == 3


@pytest.mark.parametrize(
    "name",
    [
        "benchmarks.failover", "benchmarks.fleet_load", "benchmarks.link_speed",
        "benchmarks.overload", "benchmarks.storage", "modes.robustness", "modes.sensitivity",
        "benchmarks.interfaces",
    ],
)  # fmt: skip
def test_each_benchmark_imports_and_has_a_main_function(name):
    assert callable(importlib.import_module(f"coherer_bench.{name}").main)


def test_the_live_benchmark_loads_none_of_the_large_libraries_that_it_measures():
    code = "import sys, coherer_bench.benchmarks.live_cost; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "numba", "llvmlite"} & set(loaded)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports PSS")
def test_memory_that_two_processes_share_is_counted_once():
    code = "import os; block = b'x' * 100_000_000; os.fork() and print(flush=True); os.read(0, 1)"
    command = [sys.executable, "-c", code]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        parent = psutil.Process(child.pid)
        family = [parent, *parent.children()]
        assert len(family) == 2
        assert 100e6 < memory_bytes(family) < 130e6


def test_the_demo_refuses_a_map_for_a_protocol_that_has_none(tmp_path):
    assert "has no map" in refusal("demo", "--protocol", "satellite", "--map", tmp_path)


def test_the_dsp_stage_guesses_most_targets_correctly_at_each_effort(sky):
    command = [sys.executable, "-m", "coherer_bench.benchmarks.guesses", sky]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert re.findall(r"^(\w+): [6-9]\d% of", shown, re.M) == ["fast", "balanced", "max"]


@pytest.mark.long
def test_bench_draws_messages_against_cpu(sky, tmp_path):
    program("dump1090-mutability")
    flags = "--rounds", 1, "--live-seconds", 0, "--curve-seconds", 1, "--policy", "snr"
    text = coherer("bench", sky, *flags, "--curve", tmp_path / "curve.svg").stdout
    node, peer = (
        [float(share) for share in re.findall(r"([\d.]+)%", line)]
        for line in text.splitlines()[-2:]
    )
    assert node[0] < node[-1] > peer[-1] > 0
    drawn = (tmp_path / "curve.svg").read_text()
    assert ">snr<" in drawn
    assert ">dump1090-mutability<" in drawn


def test_bench_refuses_a_curve_that_it_cannot_make(tmp_path):
    assert "cannot write" in refusal("bench", "--curve", tmp_path / "no/curve.svg")
    assert "every effort" in refusal("bench", "--curve", tmp_path / "a.svg", "--effort", "max")


@pytest.mark.long
def test_the_live_benchmark_runs_by_itself(sky):
    command = [sys.executable, "-m", "coherer_bench.benchmarks.live_cost", sky, "--seconds", "1"]
    row = subprocess.check_output(command, text=True).splitlines()[-1].split()
    assert row[:2] == ["coherer", "balanced"]
    assert float(row[2]) > 0  # messages a second
