"""`coherer decode` with several recordings, a folder for its output, and `--resume`."""

import csv
import functools
import io
import json
import os
import signal
import subprocess

import psutil
import pyarrow.parquet as pq
import pytest

from coherer_core.errors import InputError
from coherer_dsp.recordings.finding import find_recordings
from coherer_node.bulk import out_folder
from coherer_node.bulk.jobs import Job, Request
from coherer_node.bulk.many import Decodes
from coherer_node.bulk.out_folder import open_out_folder
from coherer_node.bulk.workers import Crash, run_on_processes
from coherer_node.config import loading
from coherer_node.outputs.writers import Writer
from coherer_node.pipeline import offline
from tests.support.running import COHERER, alive, balances, coherer, until

PIECE_BYTES = 48_000  # 10 ms


def cut(sky, folder, names):
    samples = sky.read_bytes()
    for n, name in enumerate(names):
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(samples[n * PIECE_BYTES :][:PIECE_BYTES])


def request(name, threads=1, effort="balanced", **options):
    settings = loading.load(None, {"decoder.threads": threads, "decoder.effort": effort})
    return Request(settings, name, **options)


def alone(path, name="csv", **options):
    """Return the output of a decode of one recording."""
    writer = Writer(file := io.BytesIO(), name)
    Job(request(name, **options), *find_recordings([path]), lambda _: None).to_writer(writer)
    writer.close()
    return file.getvalue()


def decode_into(out, *paths, name="csv", on_progress=lambda *_: None, **options):
    decodes = Decodes(request(name, **options), find_recordings(paths), on_progress)
    with open_out_folder(out) as folder:
        decodes.to_folder(folder)
    return decodes


def outputs(folder):
    """Return the contents of the files that a user sees."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {str(p): (folder / p).read_bytes() for p in paths if not str(p).startswith(".")}


@pytest.mark.long
def test_200_files_with_a_stop_and_a_kill_give_the_rows_of_one_at_a_time(sky, tmp_path):
    names = [f"day{n // 50}/{n % 50}.cu8" for n in range(200)]
    cut(sky, tmp_path, names)
    out = tmp_path / "tables"  # It lies inside the folder that is decoded.
    arguments = "decode", tmp_path, "--out", out, "--output", "parquet", "--resume"
    arguments += "--threads", "2"
    for stop, after in ((signal.SIGINT, 10), (signal.SIGKILL, 100)):
        with subprocess.Popen(
            [COHERER, *arguments], stderr=subprocess.PIPE, text=True, start_new_session=True,
            # A test run in a shell's background would pass on its own deafness to Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:  # fmt: skip
            until(lambda: len(list(out.glob("day*/*.parquet"))) >= after, 120)  # noqa: B023
            workers = psutil.Process(process.pid).children()
            (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)
            log = process.stderr.read()
        assert (len(workers), "Traceback" in log) == (2, False)
        assert ("--resume to go on" in log) == (stop == signal.SIGINT)
        until(lambda: not any(alive(worker.pid) for worker in workers))  # noqa: B023
    times = {path: path.stat().st_mtime_ns for path in out.glob("day*/*.parquet")}
    assert 100 <= len(times) < 200

    log = coherer(*arguments, "--summary", out / ".summary").stderr
    tables = {name: pq.read_table(io.BytesIO(data)) for name, data in outputs(out).items()}
    assert tables == {
        f"{name}.parquet": pq.read_table(io.BytesIO(alone(tmp_path / name, "parquet")))
        for name in names
    }
    assert sum(path.stat().st_mtime_ns != time for path, time in times.items()) <= 2
    summary, rows = json.loads((out / ".summary").read_text()), sum(map(len, tables.values()))
    assert (balances(summary), summary["messages"]) == (True, rows)
    assert f"decoded 200 of 200 recordings: {rows:,} messages" in log
    assert log.count("assuming") == 1
    assert rows > 1000
    assert {path.suffix for path in (out / ".coherer").iterdir()} == {".json", ""}


def test_a_bad_file_stops_no_other_and_standard_output_names_each_recording(sky, tmp_path):
    cut(sky, tmp_path, ["a.cu8", "z/=c.cu8"])
    (tmp_path / "b.sigmf-meta").write_text("{")
    done = coherer("decode", tmp_path, tmp_path / "absent.cu8", "--output", "csv", status=1)
    rows = list(csv.DictReader(io.StringIO(done.stdout)))
    assert [(row["recording"], row["hex"]) for row in rows] == [
        (name, json.loads(line)["hex"])
        for name in ("a.cu8", "z/=c.cu8")
        for line in alone(tmp_path / name, "jsonl").splitlines()
    ]
    assert "b.sigmf-meta failed" in done.stderr
    assert done.stderr.endswith(f"decoded 2 of 4 recordings: {len(rows)} messages; 2 failed\n")


def test_resume_decodes_again_whatever_has_changed_and_nothing_else(sky, tmp_path):
    given, out = tmp_path / "in", tmp_path / "out"
    cut(sky, given, names := [f"{letter}.cu8" for letter in "abcd"])
    decode_into(out, given)
    (given / "a.cu8").write_bytes(sky.read_bytes()[-PIECE_BYTES:])
    os.truncate(out / "b.cu8.csv", 100)
    (out / "c.cu8.csv").unlink()
    assert decode_into(out, given, resume=True, threads=2).counts == {
        "decoded": 3, "done before": 1,
    }  # fmt: skip
    assert outputs(out) == {f"{name}.csv": alone(given / name) for name in names}
    assert decode_into(out, given, resume=True, effort="fast").counts == {"decoded": 4}
    assert outputs(out) == {f"{name}.csv": alone(given / name, effort="fast") for name in names}


def test_no_output_replaces_another_recording_s_or_a_user_s_file_or_is_doubled(sky, tmp_path):
    cut(sky, tmp_path, ["one/a.cu8", "two/a.cu8"])
    (out := tmp_path / "out").mkdir()
    (out / "a.cu8.csv").write_bytes(b"notes")
    decode_into(out, tmp_path / "one")
    assert decode_into(out, tmp_path / "two").counts == {"failed": 1}
    assert outputs(out) == {"a.cu8.csv": alone(tmp_path / "one"), "a.cu8.csv.~1~": b"notes"}
    decode_into(out, tmp_path / "one", tmp_path / "two", resume=True)
    assert outputs(out).keys() == {"one/a.cu8.csv", "two/a.cu8.csv", "a.cu8.csv.~1~"}


@pytest.mark.parametrize("damaged", [None, "journal", "checkpoint"])
def test_a_long_recording_goes_on_from_its_checkpoint(sky, tmp_path, monkeypatch, damaged):
    monkeypatch.setattr(offline, "block_samples", lambda _: 400_000)
    options, shares = {"name": "parquet", "checkpoint_s": 0, "threads": 2}, []

    def stop_half_way(share, _):
        if share > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        decode_into(tmp_path, sky, on_progress=stop_half_way, **options)
    assert outputs(tmp_path) == {}
    if damaged:
        (path,) = tmp_path.glob(f".coherer/*.{damaged}")
        path.write_bytes(path.read_bytes().replace(b"numpy", b"lumpy"))
    decode_into(tmp_path, sky, resume=True, on_progress=lambda s, _: shares.append(s), **options)
    assert (shares[0] > 0.4) == (damaged is None)
    assert outputs(tmp_path) == {"sky.cu8.parquet": alone(sky, "parquet")}


@pytest.mark.parametrize("name", ["csv", "parquet"])
def test_a_full_disk_stops_the_decode_and_leaves_no_part_of_a_file(sky, tmp_path, name):
    cut(sky, tmp_path / "in", ["a.cu8", "b.cu8", "c.cu8"])
    decodes = Decodes(request(name), find_recordings([tmp_path / "in"]))
    with open_out_folder(out := tmp_path / "out") as folder:
        out_folder.Output(out, f"b.cu8.{name}").draft.symlink_to("/dev/full")
        with pytest.raises(OSError, match="No space left"):
            decodes.to_folder(folder)
    assert outputs(out).keys() == {f"a.cu8.{name}"}
    resumed = decode_into(out, tmp_path / "in", name=name, resume=True)
    assert resumed.counts == {"decoded": 2, "done before": 1}


def test_no_file_of_messages_is_taken_for_a_recording(sky, tmp_path):
    cut(sky, tmp_path, ["a.cu8", "b.raw"])
    (tmp_path / "log.beast").write_bytes(alone(tmp_path / "a.cu8", "beast"))
    decode_into(tmp_path, tmp_path / "a.cu8", name="raw")
    found = find_recordings([tmp_path], functools.partial(out_folder.is_output, tmp_path))
    assert ([each.name for each in found], len(outputs(tmp_path))) == (["a.cu8", "b.raw"], 4)


def test_a_second_decode_into_the_same_folder_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(out_folder, "LOCK_WAIT_S", 0)
    with open_out_folder(tmp_path), pytest.raises(InputError, match="another decode is writing"):
        decode_into(tmp_path)


def test_a_task_that_kills_its_process_stops_no_other():
    def work(n, send):
        if n == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        send(n * n + 1)

    reports = dict(run_on_processes(work, range(6), 2))
    assert reports.pop(2) == Crash("its process ended unexpectedly (Killed)")
    assert reports == {0: 1, 1: 2, 3: 10, 4: 17, 5: 26}
