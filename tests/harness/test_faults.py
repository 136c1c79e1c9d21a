import contextlib
import itertools
import os
import random
import signal
import subprocess
import sys
import time

import pytest

from tests.harness.faults import schedule
from tests.harness.faults.cpu_wait import CpuWait
from tests.harness.faults.kinds import NODE_FAULTS
from tests.harness.faults.machine import Disk, Machine, build_shim
from tests.support.running import program, until

# The ledger still balances, so only the independent count can find these bugs.
FORGETFUL = """
import sys
if "run" in sys.orig_argv:
    from coherer_queues.queue.dispatcher import Dispatcher
    finish = Dispatcher.finish_job

    def forget_a_frame(self, *arguments, **named):
        finish(self, *arguments, **named)
        totals = self.ledger.totals
        if totals.decoded > 50 and not hasattr(self, "forgot"):
            self.forgot = True
            totals.produced, totals.decoded = totals.produced - 1, totals.decoded - 1

    Dispatcher.finish_job = forget_a_frame

if "serve" in sys.orig_argv:  # central acknowledges a report, and does not store it
    from coherer_central.ingest.rows import Rows
    add, skipped = Rows.add, []

    def skip_a_report(self, node, record, *more):
        if getattr(record, "produced", 0) and not skipped:
            return skipped.append(record)
        add(self, node, record, *more)

    Rows.add = skip_a_report
"""

# One fault of each kind would take too long for CI. Few other tests cover these kinds.
SUBSET = (
    "power cut", "disk full", "uplink cut", "kill dsp", "the delivery thread dies",
    "slew the clock", "boot in 1970", "a record is refused with 413", "a damaged outbox page",
    "a state folder is restored", "a cu8 AIS batch", "a count past 2^53", "power cut at central",
)  # fmt: skip


def fault_run(tmp_path, *flags, **environment):
    program("cc")
    command = [sys.executable, "-m", "tests.harness.faults", *map(str, flags)]
    environment = os.environ | {"TMPDIR": str(tmp_path)} | environment
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


@pytest.mark.timeout(600)  # for a busy machine
@pytest.mark.long
def test_the_invariants_hold_through_faults_that_overlap(tmp_path):
    done = fault_run(tmp_path, "--nodes", 3, *(f"--only={kind}" for kind in SUBSET))
    assert done.returncode == 0, done.stderr
    assert f"held through {len(SUBSET)} faults" in done.stdout
    assert "with 3 at once" in done.stdout


@pytest.mark.long
def test_a_counter_that_is_one_short_and_a_report_that_central_loses_fail_the_run(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FORGETFUL)
    flags = "--faults", 1, "--nodes", 1, "--seed", 2, "--only", "uplink cut"  # it excuses no frame
    done = fault_run(tmp_path, *flags, PYTHONPATH=str(tmp_path))
    assert done.returncode == 1
    assert "bursts were sent, but" in done.stderr
    assert "central's drop report has" in done.stderr


@pytest.mark.parametrize("nodes", [1, 2, 5])
def test_each_fault_is_scheduled_once_and_overlaps_only_those_that_need_other_resources(nodes):
    drawn = schedule.draw(list(NODE_FAULTS), 10 * len(NODE_FAULTS), random.Random(1))
    rounds = list(itertools.chain(*schedule.into_rounds(drawn, nodes)))
    assert sorted(itertools.chain(*rounds)) == sorted(drawn)
    assert sum(len(each) for each in rounds if len(each) > 1) > 0.8 * len(drawn)
    for one, other in (pair for each in rounds for pair in itertools.combinations(each, 2)):
        assert not NODE_FAULTS[one.name].resources & NODE_FAULTS[other.name].resources


def test_only_time_in_the_run_queue_counts_as_waiting_for_a_cpu():
    def start(code):
        process = held.enter_context(subprocess.Popen([sys.executable, "-S", "-c", code]))
        held.callback(process.kill)
        os.sched_setaffinity(process.pid, [min(os.sched_getaffinity(0))])
        return process.pid

    with contextlib.ExitStack() as held:
        stopped, *rivals = map(start, ["while True: pass"] * 3)
        os.kill(stopped, signal.SIGSTOP)
        os.waitpid(stopped, os.WUNTRACED)
        blocked, starved = (
            held.enter_context(contextlib.closing(CpuWait(p))) for p in ([stopped], rivals)
        )
        began = time.monotonic()
        until(lambda: starved.between(began, time.monotonic()) > 0.3)
        assert blocked.between(began, time.monotonic()) == 0


def test_the_machine_loses_what_was_not_synced_and_its_disk_and_clock_obey(tmp_path):
    program("cc")
    machine = Machine(tmp_path / "machine", build_shim(tmp_path))

    def python(code):
        options = {"cwd": machine.disk, "env": machine.environment, "text": True}
        done = subprocess.run(
            [sys.executable, "-c", f"import os, sqlite3, time\n{code}"],
            capture_output=True,
            check=False,
            **options,
        )
        return done.stdout + done.stderr

    python("f = open('a', 'wb', 0); f.write(b'kept'); os.fsync(f.fileno()); f.write(b' lost')")
    python("open('b', 'w').write('lost')")
    python(
        "sqlite3.connect('c').executescript("
        "'PRAGMA synchronous = EXTRA; CREATE TABLE kept (n); PRAGMA synchronous = OFF;"
        "DROP TABLE kept')"
    )
    machine.cut_power()
    assert ((machine.disk / "a").read_text(), (machine.disk / "b").exists()) == ("kept", False)
    assert python("print(sqlite3.connect('c').execute('SELECT * FROM kept').fetchall())") == "[]\n"
    machine.set_disk(Disk.FULL)
    assert "No space left" in python("open('a', 'ab', 0).write(b'!')")
    assert "disk is full" in python("sqlite3.connect('c').execute('CREATE TABLE more (n)')")
    machine.step_clock(-(10**9))
    assert float(python("print(time.time())")) == pytest.approx(time.time() - 10**9, abs=60)
