import os
import subprocess
import sys

import pytest

KERNELS = """
from coherer_queues.kernels import kernel
from tiny.other import inner

@kernel
def outer(values, at):
    return inner(values[at])
"""
OTHER = "from coherer_queues.kernels import kernel\n@kernel\ndef inner(x):\n    return x + {}\n"
MAIN = """
import logging, sys, numpy
from coherer_queues.kernels import warm_up
from tiny.kernels import outer
logging.basicConfig(level="INFO")
warm_up(lambda: print(outer(numpy.zeros(4, int)[:2], int(sys.argv[1]))))
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "tiny").mkdir()
    for name, text in (("__init__", ""), ("kernels", KERNELS), ("other", OTHER.format(1))):
        (tmp_path / "tiny" / f"{name}.py").write_text(text)

    def run(at=0, **changes):
        env = (
            os.environ
            | {"COHERER_CACHE_DIR": str(tmp_path / "cache"), "NUMBA_BOUNDSCHECK": "0"}
            | changes
        )
        command = [sys.executable, "-B", "-c", MAIN, str(at)]
        return subprocess.run(
            command, cwd=tmp_path, env=env, capture_output=True, text=True, check=False
        )

    return run


def test_only_the_first_start_compiles_and_it_says_so(run, tmp_path):
    assert "compiling" in run().stderr
    assert run().stderr == ""
    assert len(list((tmp_path / "tiny").iterdir())) == 3


def test_a_change_in_another_file_is_noticed(run, tmp_path):
    assert run().stdout == "1\n"
    (tmp_path / "tiny" / "other.py").write_text(OTHER.format(2))
    assert run().stdout == "2\n"


def test_the_cache_does_not_defeat_bounds_checking(run):
    assert run(3).stdout == "1\n"
    assert "IndexError" in run(3, NUMBA_BOUNDSCHECK="1").stderr


@pytest.mark.parametrize("ending", ["nbi", "nbc"])
def test_a_truncated_cache_is_made_again(run, tmp_path, ending):
    run()
    for path in tmp_path.rglob(f"*.{ending}"):
        os.truncate(path, 40)
    done = run()
    assert (done.stdout, "damaged" in done.stderr) == ("1\n", True)


def test_kernels_run_with_nowhere_to_cache_them(run):
    done = run(COHERER_CACHE_DIR="/dev/null/cache")
    assert (done.stdout, "COHERER_CACHE_DIR" in done.stderr) == ("1\n", True)
