"""Compile Numba kernels, and cache them where a stale or damaged cache cannot hurt.

Numba's own cache sits beside the source, which may be read-only, and notices neither a change
to a function in another file nor bounds checking. So each package gets a folder in the user's
cache, named for a hash of the sources that its kernels reach, and for the checking mode.

This is the only module that uses Numba's internals. Each of these has no public equivalent, and
has a test in tests/queues/test_kernels.py. pyproject.toml admits no newer Numba than has passed.

    config.CACHE_DIR     a cache folder for each package, that leaves other users of Numba alone
    _nrt=False           no reference counts
    JITCodeLibrary       machine code only for the kernels that Python calls, which halves the time
    get_call_template    one compilation of a kernel, whatever constants it is passed
    _cache, _rebuild_env a cached kernel loads without the compiler's tables, which take 16 MB
    _shared_module       a loaded kernel drops its IR
    trailing_zeros       the processor's own instruction
    np.arraymath         loaded without scipy's BLAS
"""

import contextlib
import fcntl
import functools
import gc
import hashlib
import importlib
import logging
import os
import pickle
import re
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
import numpy as np
import platformdirs
from numba.core import codegen, compiler, environment, event, types
from numba.core.types.misc import unliteral
from numba.cpython.unsafe.numbers import trailing_zeros as trailing_zeros

log = logging.getLogger(__name__)

Array = np.ndarray[Any, Any]
Record = Any  # one element of a structured array, which a kernel changes in place
Number = Any  # a NumPy scalar inside a kernel, such as a float32, which mypy takes for no float
Function = TypeVar("Function", bound=Callable[..., Any])

KEPT_CACHES = 6  # per package: room for a few installed versions, without growing for ever
COMPILING_GC_THRESHOLD = 100_000  # objects. At the usual 700, collecting takes a tenth of the time.
# Reordering lets sums vectorise. NaN and infinity keep their meaning, so that guards hold.
FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}

IMPORT = re.compile(r"^(?:from ([\w.]+) )?import (\([^)]*\)|.*)", re.MULTILINE)

_folders: set[Path] = set()


def _reached_sources(package: str) -> list[str]:
    """The text of the package's modules that have kernels, and of all that those import."""
    sources: dict[str, str] = {}
    for name in (__package__, package):
        folder = Path(sys.modules[name].__path__[0])
        for path in folder.rglob("*.py"):
            parts = path.relative_to(folder.parent).with_suffix("").parts
            sources[".".join(parts).removesuffix(".__init__")] = path.read_text("utf-8")
    reached = [n for n, text in sources.items() if n.startswith(package) and "@kernel" in text]
    for name in reached:  # which grows
        for parent, names in IMPORT.findall(sources[name]):
            children = (f"{parent}.{n}".lstrip(".") for n in re.findall(r"[\w.]+", names))
            reached += {parent, *children}.intersection(sources).difference(reached)
    return [sources[name] for name in sorted(reached)]


@functools.cache
def _cache_folder(package: str) -> Path | None:
    digest = hashlib.sha256(f"{numba.__version__} {numba.config.BOUNDSCHECK}".encode())
    for source in _reached_sources(package):
        digest.update(source.encode())
    root = Path(os.environ.get("COHERER_CACHE_DIR") or platformdirs.user_cache_path("coherer"))
    folder = root / f"{package}-{digest.hexdigest()[:16]}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        folder.touch()
        by_age = sorted(root.glob(f"{package}-*"), key=lambda path: path.stat().st_mtime)
    except OSError:
        return None
    for stale in by_age[:-KEPT_CACHES]:
        shutil.rmtree(stale, ignore_errors=True)
    _folders.add(folder)
    return folder


class _Unit(codegen.JITCodeLibrary):  # type: ignore[misc]
    """A kernel's IR as it is linked into those that call it. It gets no machine code of its own."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class _Program(codegen.JITCodeLibrary):  # type: ignore[misc]
    """A kernel that Python calls, with all that it calls in turn, optimised once and as a whole."""

    def finalize(self) -> None:
        self._own = {each.name for each in self._final_module.functions if not each.is_declaration}
        for library in self._linking_libraries:  # which grows
            if isinstance(library, _Unit):
                self._linking_libraries += [
                    called for called in library._linking_libraries
                    if called not in self._linking_libraries
                ]  # fmt: skip
        super().finalize()

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration and function.name not in self._own:
                function.linkage = "internal"
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _Compiler(compiler.Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., Any]) -> object:
        state = self.state
        library = _Unit if state.flags.no_cpython_wrapper else _Program
        state.library = library(state.targetctx.codegen(), function.__qualname__)
        state.library.enable_object_caching()
        return super().compile_extra(function)


def kernel(function: Function) -> Function:
    """Compile `function` on first use. It releases the GIL and may not allocate.

    Without allocation Numba counts no references, which makes a slice free.
    """
    compile_ = functools.partial(
        numba.njit, function, nogil=True, fastmath=FAST_MATH, error_model="numpy",
        no_cfunc_wrapper=True, _nrt=False, pipeline_class=_Compiler,
    )  # fmt: skip
    folder = _cache_folder(function.__module__.partition(".")[0])
    others = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(folder)  # read as the function is decorated
    try:
        program = compile_(cache=folder is not None)
    finally:
        numba.config.CACHE_DIR = others
    if folder:
        _share_cache(program, folder / f"{function.__module__}.{function.__qualname__}.lock")

    # Another kernel calls the unit instead, with any constants taken as plain numbers.
    unit = functools.cache(lambda: compile_(no_cpython_wrapper=True))
    program.get_call_template = lambda args, kws: unit().get_call_template(
        [*map(_plain, args)], kws
    )
    program.get_overload = lambda signature: unit().get_overload(signature)
    return cast(Function, program)


def _share_cache(program: Any, lock: Path) -> None:
    """Of several processes that need a kernel, one compiles it, and the others then load it."""
    held, compile_ = contextlib.ExitStack(), program.compile

    def load_or_lock(signature: object, context: object) -> object:
        if loaded := _load(program._cache, signature, context):
            return loaded
        with contextlib.suppress(OSError):
            fcntl.flock(held.enter_context(lock.open("a")), fcntl.LOCK_EX)
        return _load(program._cache, signature, context)

    def compile_and_unlock(signature: object) -> object:
        with held:
            return compile_(signature)

    program._cache.load_overload, program.compile = load_or_lock, compile_and_unlock


def _load(cache: Any, signature: object, context: object) -> object:
    """Numba's own way first readies the compiler, and its runtime, which no kernel calls."""
    rebuild = environment._rebuild_env
    # It would also import each module that a kernel took code from, for globals that go unread.
    environment._rebuild_env = lambda _, *rest: rebuild("builtins", *rest)
    try:
        loaded = cache._load_overload(signature, context)
    except OSError:
        return None
    finally:
        environment._rebuild_env = rebuild
    if loaded:
        loaded.library._shared_module.close()  # its IR, which nothing links to
    return loaded


def _plain(argument: types.Type) -> types.Type:
    argument = unliteral(argument)
    if isinstance(argument, types.Integer):
        return types.int64
    return types.float64 if isinstance(argument, types.Float) else argument


def record(**fields: str | tuple[Any, ...]) -> Record:
    """A zeroed record of named numbers and arrays. It passes between kernels as one pointer."""
    return np.zeros(1, np.dtype(list(fields.items()), align=True)).view(np.recarray)[0]


def boxed(**parts: Any) -> Array:
    """An array of one record, with copies of the `parts`. Numba unboxes it faster than a record."""
    fields = [(name, part.dtype, part.shape) for name, part in parts.items()]
    return np.array([tuple(parts.values())], np.dtype(fields, align=True))


class _FirstCompile(event.Listener):  # type: ignore[misc]
    """Tells the user why the start is slow."""

    said = False

    def __init__(self, on_compile: Callable[[], object]) -> None:
        self._on_compile, self._started = on_compile, False

    def on_start(self, _: event.Event) -> None:
        if self._started:
            return
        self._started = True
        if _folders:
            self._on_compile()
        _skip_blas_check()
        gc.set_threshold(COMPILING_GC_THRESHOLD)
        if not _FirstCompile.said:
            _FirstCompile.said = True
            if _folders:
                log.info("compiling kernels; this happens once, and takes about half a minute")
            else:
                log.warning(
                    "compiling kernels; set COHERER_CACHE_DIR to a writable folder to keep them"
                )

    def on_end(self, _: event.Event) -> None:
        pass


def _skip_blas_check() -> None:
    """Numba imports scipy.linalg to see if np.convolve can use BLAS, which no kernel calls.

    That would cost each process about 0.3 s and 14 MB.
    """
    blas = "scipy.linalg.cython_blas"
    if blas not in sys.modules:
        sys.modules[blas] = None  # type: ignore[assignment]  # which makes its import fail
        try:
            importlib.import_module("numba.np.arraymath")
        finally:
            del sys.modules[blas]


def cached_anew() -> bool:
    """Whether this process has compiled kernels, and kept them for the next."""
    return _FirstCompile.said and bool(_folders)


def warm_up(
    exercise: Callable[[], object], on_compile: Callable[[], object] = lambda: None
) -> None:
    """Run `exercise`, so that the kernels that it calls are ready before any sample is due.

    `on_compile` is called once, if a kernel is about to be compiled for the cache.
    """
    with (
        contextlib.ExitStack() as held,
        event.install_listener("numba:compile", _FirstCompile(on_compile)),
    ):
        held.callback(gc.set_threshold, *gc.get_threshold())
        try:
            exercise()
        except (EOFError, pickle.UnpicklingError):
            log.warning("the kernel cache was damaged, and is being made again")
            for folder in _folders:
                for path in folder.rglob("*.nb[ic]"):
                    path.unlink(missing_ok=True)
            exercise()
