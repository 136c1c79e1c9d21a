import os
import subprocess
import sys
import time

import pytest

from coherer_bench.faults.machine import Disk, Machine, build_shim
from tests.running import program

# The ledger still balances, so only a count from outside can tell.
FORGETFUL = """
import sys
if "decoder" in sys.orig_argv:
    from coherer_queues.dispatcher import Dispatcher
    finish = Dispatcher.finish

    def forget_a_frame(self, *arguments):
        finish(self, *arguments)
        totals = self.ledger.totals
        if totals.decoded > 50 and not hasattr(self, "forgot"):
            self.forgot = True
            totals.produced, totals.decoded = totals.produced - 1, totals.decoded - 1

    Dispatcher.finish = forget_a_frame
"""


def fault_run(tmp_path, *flags, **environment):
    program("cc")
    command = [sys.executable, "-m", "coherer_bench.faults", *map(str, flags)]
    environment = os.environ | {"TMPDIR": str(tmp_path)} | environment
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def test_the_invariants_hold_through_a_fault_of_every_kind(sky, tmp_path):
    done = fault_run(tmp_path, "--faults", 30, "--nodes", 3)
    assert done.returncode == 0, done.stderr
    assert "held through 30 faults" in done.stdout


def test_a_counter_that_is_one_short_fails_the_run(sky, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FORGETFUL)
    # This seed cuts the uplink, which excuses no frame.
    done = fault_run(tmp_path, "--faults", 1, "--nodes", 1, "--seed", 2, PYTHONPATH=str(tmp_path))
    assert done.returncode == 1
    assert "bursts were sent, but" in done.stderr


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
