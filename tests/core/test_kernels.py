import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from coherer_core import compiler_processes, kernel_cache
from coherer_core.kernels import boxed, kernel, record
from tests.support.running import LATE_KERNEL

KERNELS = """
import numpy
from coherer_core.kernels import kernel, trailing_zeros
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
def field_a(pair):
    return pair.a

@kernel
def lowest_bit(x):
    return trailing_zeros(x)
"""
OTHER = "from coherer_core.kernels import kernel\n@kernel\ndef inner(x):\n    return x + {}\n"
MAIN = """
import logging, sys, numpy
from coherer_core.kernels import warm_up
from tiny.kernels import outer
logging.basicConfig(level="INFO")
warm_up(lambda: print(outer(numpy.zeros(4, int)[:2], int(sys.argv[1]))))
"""
ANEW = "from coherer_core.kernels import cached_anew; print(cached_anew())"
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
    other = tmp_path / "tiny" / "other.py"
    documented = OTHER.format(1).replace("    return", '    "Add one."\n    return')
    other.write_text(documented)
    run()
    other.write_text(f"LIMIT = 1\ndef unrelated(): pass\n{documented.replace('Add', 'Plus')}")
    done = run()
    assert (done.stdout, done.stderr) == ("1\n", "")


def test_a_copy_of_the_code_in_another_folder_compiles_nothing(run, tmp_path):
    run()
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "tiny").rename(tmp_path / "elsewhere" / "tiny")
    done = run(main=f"import sys; sys.path.append('elsewhere')\n{MAIN}")
    assert (done.stdout, done.stderr) == ("1\n", "")


@pytest.mark.parametrize(
    ("definition", "use"),
    [
        ("N = {}", "N"),
        ("N = (0, {})", "N[1]"),
        ("import numpy\nN = numpy.arange(2000); N[1000] = {}", "N[1000]"),
        ("import enum\nclass N(enum.IntEnum):\n    STEP = {}", "N.STEP.value"),
        (
            "import typing\nN = typing.NamedTuple('N', [(f, int) for f in ['ab', 'ba'][{} - 1]])",
            "N(1, 2).a",
        ),
        ("@kernel\ndef step(by={}): return by", "step()"),
        (
            "step = (lambda n: kernel(lambda: n))({})",
            "step()",
        ),
    ],
    ids=["number", "tuple", "table", "enum", "fields", "default", "closure"],
)
def test_a_change_of_anything_that_is_compiled_in_is_noticed(run, tmp_path, definition, use):
    for step in (1, 2):
        source = f"from coherer_core.kernels import kernel\n{definition.format(step)}"
        (tmp_path / "tiny" / "other.py").write_text(f"{source}\n{OTHER.format(use)}")
        assert run().stdout == f"{step}\n"


def test_reordering_the_fields_of_an_argument_is_noticed(run):
    main = "import collections; from tiny.kernels import field_a\n"
    main += "Pair = collections.namedtuple('Pair', '{}'); print(field_a(Pair(1, 2)))"
    assert [run(main=main.format(fields)).stdout for fields in ("a b", "b a")] == ["1\n", "2\n"]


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


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda data: data[:40], lambda data: data[:2000] + b"flipped" + data[2007:]],
    ids=["empty", "truncated", "overwritten"],
)
def test_a_damaged_kernel_is_compiled_again(run, tmp_path, damage):
    run()
    (path,) = tmp_path.rglob("*.kernel")
    path.write_bytes(damage(path.read_bytes()))
    done = run()
    assert (done.stdout, done.stderr.count("is damaged")) == ("1\n", 1)
    assert run().stderr == ""


def test_kernels_run_when_the_disk_under_the_cache_is_full(run, tmp_path):
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n"
    done = run(main=full + MAIN + ANEW)
    assert (done.stdout, "COHERER_CACHE_DIR" in done.stderr) == ("1\nFalse\n", True)
    assert {path.suffix for path in (tmp_path / "cache").iterdir()} == {".lock"}


def test_the_least_recently_used_kernels_are_deleted_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_cache, "folder", lambda: tmp_path)
    monkeypatch.setattr(kernel_cache, "MAX_CACHE_BYTES", 2500)
    for second, name in enumerate(["used", "unused"]):
        kernel_cache.write(name, bytes(1000))
        os.utime(tmp_path / f"{name}.kernel", (second, second))
    assert kernel_cache.read("used") == bytes(1000)
    kernel_cache.write("new", bytes(1000))
    assert {path.stem for path in tmp_path.iterdir()} == {"used", "new"}


def test_kernels_run_with_nowhere_to_cache_them(run):
    done = run(COHERER_CACHE_DIR="/dev/null/cache")
    assert (done.stdout, "COHERER_CACHE_DIR" in done.stderr) == ("1\n", True)


SMALL = """
from coherer_core import compiler_processes
compiler_processes.free_bytes = lambda: 300 << 20
"""


def test_a_small_machine_compiles_in_a_copy_of_the_process(run):
    done = run(main=SMALL + MAIN + ANEW)
    assert (done.stdout.split()[-2:], done.stderr.count("compiling")) == (["1", "False"], 1)
    assert run().stderr == ""


def test_a_small_machine_with_nowhere_to_cache_kernels_compiles_them_itself(run):
    done = run(main=SMALL + MAIN, COHERER_CACHE_DIR="/dev/null/cache")
    assert (done.returncode, done.stdout.split()[-1]) == (0, "1")


@pytest.mark.parametrize("limit", ["memory.max", "memory/memory.limit_in_bytes"])
def test_a_container_s_limit_counts_as_the_machine_s_memory(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(compiler_processes, "CGROUPS", tmp_path)
    monkeypatch.setattr(compiler_processes, "MEMBERSHIP", tmp_path / "groups")
    (tmp_path / "groups").write_text("4:memory:/box/node\n0::/box/node\n")
    (tmp_path / "memory").mkdir()
    (tmp_path / limit).write_text("max\n")
    assert compiler_processes.free_bytes() > 12345
    (tmp_path / limit).write_text("12345\n")
    assert compiler_processes.free_bytes() == 12345


def test_a_kernel_that_is_first_used_in_mid_stream_is_named(run):
    late = "from coherer_core.kernels import begin_streaming; begin_streaming()\n"
    late += "outer(numpy.zeros(2, int), 0)\nouter(numpy.zeros(2), 0)"
    assert run(main=MAIN + late).stderr.count(f"tiny.kernels.outer {LATE_KERNEL}") == 1


def test_boxed_records_of_any_size_are_aligned():
    wide, narrow = record(x=("f8", 3)), record(y=("f4", 3))
    wide.x[2] = 7
    for box in boxed(wide=wide, narrow=narrow), boxed(narrow=narrow, wide=wide):
        assert box.dtype.itemsize % 8 == box.dtype.fields["wide"][1] % 8 == 0
        assert kernel(lambda box: box[0].wide.x[2])(box) == 7


def test_records_of_one_layout_share_one_type_which_numba_need_not_compare():
    first, second = (record(x=("f8", 3)) for _ in "ab")
    assert first.dtype is second.dtype
    assert boxed(part=first).dtype is boxed(part=second).dtype


# Each of these fails if Numba changes one of the internals that kernels.py relies on.


def test_a_kernel_cannot_allocate(run):
    assert "NRT" in run(main="from tiny.kernels import *; allocates(1)").stderr


def test_a_kernel_is_compiled_once_whatever_constants_it_is_passed(run):
    done = run(main=RECORDED + "print(sum(e.data['dispatcher'].__name__ == 'inner' for e in ends))")
    assert done.stdout == "9\n1\n"


def test_only_a_kernel_that_python_calls_gets_machine_code(run, tmp_path):
    done = run(main=RECORDED + "print(inner.signatures)")
    assert done.stdout == "9\n[]\n"
    (cached,) = tmp_path.rglob("*.kernel")
    assert cached.name.startswith("tiny.kernels.constants-")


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


def test_a_cached_kernel_loads_without_importing_the_compiler_s_implementations(run):
    main = f"{MAIN}print('numba.np.arrayobj' in sys.modules)\n{ANEW}"
    assert [run(main=main).stdout for _ in "ab"] == ["1\nTrue\nTrue\n", "1\nFalse\nFalse\n"]


def test_a_cached_kernel_holds_none_of_its_llvm_code(run):
    run()
    shown = "print(list(outer.overloads.values())[0].library._shared_module)"
    module = run(main=MAIN + shown).stdout
    assert ("tiny" in module, "define" in module) == (True, False)


def test_a_new_kernel_can_call_one_that_was_loaded_and_is_cached_whole(run):
    run(main="from tiny.other import *; inner(1)")
    caller = "from tiny.kernels import *; print(constants())"
    assert run(main=f"from tiny.other import *; inner(1); {caller}").stdout == "9\n"
    assert run(main=caller).stdout == "9\n"
