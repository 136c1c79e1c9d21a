import json
import os
import pty
import re
import select
import subprocess
import sys

import numpy as np
import pytest

from coherer_bench.modes.scoring import match, read_output
from coherer_bench.sim.scenes import read_truth
from tests.support.running import COHERER, balances, coherer, refusal


def test_a_simulated_sky_is_decoded_correctly_and_in_order(sky, sky_avr):
    assert all(
        re.fullmatch(r"@[0-9A-F]{12}([0-9A-F]{14}){1,2};", line) for line in sky_avr.splitlines()
    )
    heard, truth = read_output(sky_avr), read_truth(sky)
    result = match(truth, heard)
    assert len(result.right) > 0.6 * len(truth)
    assert (len(result.false) <= 1, result.duplicates) == (True, 0)
    assert heard == sorted(heard)
    assert {sent.message[0] >> 3 for sent in result.right} == {0, 4, 5, 11, 16, 17, 20, 21}
    first = next(iter(result.right))
    assert heard[0][0] == pytest.approx(first.start_s + 64e-6, abs=2e-7)


def test_json_lines_and_the_summary_describe_the_same_messages(sky, sky_avr, tmp_path):
    done = coherer("decode", sky, "--summary", tmp_path / "s.json", "--lat", 47.4, "--lon", 8.5)
    records = [json.loads(line) for line in done.stdout.splitlines()]
    assert [f"@{r['clock']:012X}{r['hex'].upper()};" for r in records] == sky_avr.splitlines()
    assert any(44 < record.get("lat", 0) < 50 for record in records)
    summary = json.loads((tmp_path / "s.json").read_text())
    assert balances(summary)
    assert summary["messages"] == summary["frames"]["decoded"] == len(records)
    assert (summary["frames"]["dropped"], summary["frames"]["pending"]) == ({}, 0)


def test_the_messages_depend_on_neither_threads_nor_how_the_samples_come(sky, sky_avr):
    piped = coherer(
        "decode", "-", "--output", "avr", "--threads", 5, input=sky.read_bytes(), text=False
    )
    assert piped.stdout.decode() == sky_avr


def test_a_rate_and_a_centre_may_have_a_prefix_and_a_unit(sky, sky_avr):
    tuning = "--rate", "2.4M", "--centre", "1.09GHz"
    assert coherer("decode", sky, *tuning, "--output", "avr").stdout == sky_avr


@pytest.mark.parametrize(
    ("ending", "dtype", "scale"), [("cs16", "<i2", 256), ("cf32", "<f4", 1 / 128)]
)
def test_the_same_samples_in_another_format_give_the_same_messages(
    sky, sky_avr, tmp_path, ending, dtype, scale
):
    ((np.fromfile(sky, np.uint8) - 127.5) * scale).astype(dtype).tofile(tmp_path / f"a.{ending}")
    assert coherer("decode", tmp_path / f"a.{ending}", "--output", "avr").stdout == sky_avr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["{}/absent.cu8"], "No such file"),
        (["{}/empty"], "is a folder that holds no recording"),
        (["{}/a.cu8", "--resume"], "give --out"),
        (["{}", "--protocol", "satellite", "--found-downlinks", "{}/f.csv"], "one recording"),
        (["{}/a.bin"], "--format"),
        (["{}/a.cu8", "--format", "wav"], "cs16"),
        (["{}/a.cu8", "--rate", "2.4"], "from 2 Msps to 125 Msps"),
        (["{}/a.cu8", "--rate", "nan"], "'--rate': 'nan' is not a sample rate; write it like 2.4M"),
        (["{}/a.cu8", "--rate", "2.4m"], "'--rate': '2.4m' is not a sample rate, since a small m"),
        (["{}/a.cu8", "--centre", "1GB"], "'--centre': '1GB' is not a frequency; write it like"),
        (["{}/a.cu8", "--rate", "0"], "from 2 Msps to 125 Msps"),
        (["{}/a.cu8", "--lat", "52"], "both"),
        (["{}/a.cu8", "--lat", "nan", "--lon", "4"], "lat"),
        (["{}/a.cu8", "--summary", "{}/absent/s.json"], "cannot write the summary"),
        (["{}/a.cu8", "--summary", "{}/a.cu8"], "overwrite"),
        (["{}/a.sigmf-meta"], "not valid SigMF"),
        ([], "Missing argument"),
    ],
)
def test_bad_input_exits_2_with_one_line(tmp_path, arguments, cause):
    for name in ("a.bin", "a.cu8", "a.sigmf-meta"):
        (tmp_path / name).write_text("{")
    (tmp_path / "empty").mkdir()
    assert cause in refusal("decode", *(argument.format(tmp_path) for argument in arguments))


def test_the_summary_overwrites_no_stream_s_recording(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.cu8").write_bytes(bytes(1000))
    (config := tmp_path / "node.toml").write_text(
        "".join(f"streams.{name}.input.path = '{tmp_path}/{name}.cu8'\n" for name in "ab")
    )
    assert "overwrite" in refusal("run", "--config", config, "--summary", tmp_path / "b.cu8")


def test_an_empty_file_is_survived_with_a_warning(sky, tmp_path):
    (tmp_path / "a.cu8").touch()
    done = coherer("decode", tmp_path / "a.cu8")
    assert (done.stdout, "warning: the input holds no samples" in done.stderr) == ("", True)


def test_nan_and_half_a_sample_cost_only_themselves(sky, sky_avr, tmp_path):
    values = ((np.fromfile(sky, np.uint8) - 127.5) / 128).astype(np.float32)
    values[[1000, 2_000_001, 5_000_000]] = np.nan, np.inf, 3e38
    (tmp_path / "a.cf32").write_bytes(values.tobytes() + b"abc")
    done = coherer("decode", tmp_path / "a.cf32", "--output", "avr")
    assert len(set(done.stdout.split()) ^ set(sky_avr.split())) <= 4
    assert (done.stderr.count("NaN"), done.stderr.count("middle of a sample")) == (1, 1)


def test_a_closed_pipe_ends_it_quietly(sky):
    command = [COHERER, "decode", sky, "--rate", "2.4e6"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_terminal_gets_a_progress_bar(sky):
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm"}
    coherer("decode", sky, capture_output=False, stdout=subprocess.DEVNULL, stderr=theirs, env=env)
    shown = b""
    while select.select([ours], [], [], 0)[0]:
        shown += os.read(ours, 4096)
    assert b"100%" in shown


def test_help_loads_nothing_heavy():
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules))"
    code += "; import coherer_node.__main__"
    words = subprocess.check_output([sys.executable, "-c", code, "--help"], text=True).split()
    assert "decode" in words
    assert not {"numpy", "numba", "zmq", "rich"} & set(words)
