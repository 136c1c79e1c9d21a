import os
import re
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest

from tests.support.running import ROOT

KERNELS = """
import numpy
from coherer_queues.kernels import kernel, trailing_zeros
from tiny.other import inner

@kernel
def outer(values, at):
    return inner(values[at])

@kernel
def constants():
    return inner(1) + inner(2) + inner(numpy.int8(3))

@kernel
def allocates(x):
    return len([x, x])

@kernel
def lowest_bit(x):
    return trailing_zeros(x)
"""
OTHER = "from coherer_queues.kernels import kernel\n@kernel\ndef inner(x):\n    return x + {}\n"
MAIN = """
import logging, sys, numpy
from coherer_queues.kernels import warm_up
from tiny.kernels import outer
logging.basicConfig(level="INFO")
warm_up(lambda: print(outer(numpy.zeros(4, int)[:2], int(sys.argv[1]))))
"""
RECORDED = """
from numba.core.event import install_recorder
from tiny.kernels import constants, inner
with install_recorder("numba:compile") as recorder:
    print(constants())
ends = [event for _, event in recorder.buffer if event.is_end]
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "tiny").mkdir()
    for name, text in (("__init__", ""), ("kernels", KERNELS), ("other", OTHER.format(1))):
        (tmp_path / "tiny" / f"{name}.py").write_text(text)

    def run(at=0, main=MAIN, **changes):
        env = (
            os.environ
            | {"COHERER_CACHE_DIR": str(tmp_path / "cache"), "NUMBA_BOUNDSCHECK": "0"}
            | changes
        )
        command = [sys.executable, "-B", "-c", main, str(at)]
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


def test_a_change_that_no_kernel_reaches_compiles_nothing(run, tmp_path):
    run()
    (tmp_path / "tiny" / "unrelated.py").write_text("LIMIT = 1")
    assert run().stderr == ""


def test_a_change_of_an_imported_constant_is_noticed(run, tmp_path):
    (tmp_path / "tiny" / "other.py").write_text(
        "from tiny import sizes\n" + OTHER.format("sizes.N")
    )
    for step in (1, 2):
        (tmp_path / "tiny" / "sizes.py").write_text(f"N = {step}")
        assert run().stdout == f"{step}\n"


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


# Each of these fails if Numba changes one of the internals that kernels.py relies on.


def test_the_cache_is_in_our_folder_and_numba_s_own_setting_is_restored(run, tmp_path):
    theirs = tmp_path / "theirs"
    done = run(main=MAIN + "import numba; print(numba.config.CACHE_DIR)", NUMBA_CACHE_DIR=theirs)
    assert done.stdout == f"1\n{theirs}\n"
    assert {path.parents[2] for path in tmp_path.rglob("*.nbc")} == {tmp_path / "cache"}


def test_a_kernel_cannot_allocate(run):
    assert "NRT" in run(main="from tiny.kernels import *; allocates(1)").stderr


def test_a_kernel_is_compiled_once_whatever_constants_it_is_passed(run):
    done = run(main=RECORDED + "print(sum(e.data['dispatcher'].__name__ == 'inner' for e in ends))")
    assert done.stdout == "9\n1\n"


def test_only_a_kernel_that_python_calls_gets_machine_code(run, tmp_path):
    done = run(main=RECORDED + "print(inner.signatures)")
    assert done.stdout == "9\n[]\n"
    assert [path.name.split("-")[0] for path in tmp_path.rglob("*.nbc")] == ["kernels.constants"]


def test_of_processes_that_start_together_one_compiles(run):
    with ThreadPoolExecutor(2) as threads:
        done = list(threads.map(lambda _: run(), "ab"))
    assert sorted((each.stdout, "compiling" in each.stderr) for each in done) == [
        ("1\n", False),
        ("1\n", True),
    ]


def test_trailing_zeros_gives_the_lowest_set_bit(run):
    done = run(main="from tiny.kernels import *; print(*map(lowest_bit, (1, 24, 1 << 40)))")
    assert done.stdout == "0 3 40\n"


def test_a_cached_kernel_loads_without_the_compiler_s_tables(run):
    check = "from coherer_queues.kernels import cached_anew as anew\n"
    check += "print('numba.np.arrayobj' in sys.modules, anew())"
    assert [run(main=MAIN + check).stdout for _ in "ab"] == ["1\nTrue True\n", "1\nFalse False\n"]


def test_a_new_kernel_can_call_one_that_was_loaded_and_is_cached_whole(run):
    run(main="from tiny.other import *; inner(1)")
    caller = "from tiny.kernels import *; print(constants())"
    assert run(main=f"from tiny.other import *; inner(1); {caller}").stdout == "9\n"
    assert run(main=caller).stdout == "9\n"


def test_warming_up_leaves_scipy_s_blas_unloaded_and_importable(run):
    check = "print('scipy.linalg' in sys.modules); import scipy.linalg.cython_blas"
    done = run(main=MAIN + check)
    assert (done.stdout, done.returncode) == ("1\nFalse\n", 0)


def test_no_numba_newer_than_the_tested_one_can_be_installed():
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (need,) = (need for need in needs if need.startswith("numba"))
    assert need.endswith(f",<{numba.version_info.major}.{numba.version_info.minor + 1}")


def test_no_other_module_imports_numba():
    sources = (path for path in ROOT.glob("*/coherer*/**/*.py") if path.name != "kernels.py")
    assert [p for p in sources if re.search(r"^ *(from|import) numba", p.read_text(), re.M)] == []
