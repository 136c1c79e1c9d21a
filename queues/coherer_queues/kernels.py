"""Compile Numba kernels, and cache them where a stale or damaged cache cannot hurt.

Numba's own cache sits beside the source, which may be read-only, and notices neither a change
to a function in another file nor bounds checking. So each package gets a folder in the user's
cache, named for a hash of its sources and the checking mode.

This is the only module that uses Numba's internals. Each of these has no public equivalent, and
has a test in tests/queues/test_kernels.py. pyproject.toml admits no newer Numba than has passed.

    config.CACHE_DIR     a cache folder for each package, that leaves other users of Numba alone
    _nrt=False           no reference counts
    get_call_template    one compilation of a kernel, whatever constants it is passed
    _cache, _rebuild_env a cached kernel loads without the compiler's tables, which take 16 MB
    _shared_module       a loaded kernel keeps its IR packed, which saves up to 10 MB
    trailing_zeros       the processor's own instruction
    np.arraymath         loaded without scipy's BLAS
"""

import contextlib
import fcntl
import functools
import hashlib
import importlib
import logging
import os
import pickle
import shutil
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite.binding as llvm
import numba
import numpy as np
import platformdirs
from numba.core import environment, event, types
from numba.core.types.misc import unliteral
from numba.cpython.unsafe.numbers import trailing_zeros as trailing_zeros

log = logging.getLogger(__name__)

Array = np.ndarray[Any, Any]
Record = Any  # one element of a structured array, which a kernel changes in place
Number = Any  # a NumPy scalar inside a kernel, such as a float32, which mypy takes for no float
Function = TypeVar("Function", bound=Callable[..., Any])

KEPT_CACHES = 6  # per package: room for a few installed versions, without growing for ever
# Reordering lets sums vectorise. NaN and infinity keep their meaning, so that guards hold.
FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}

_folders: set[Path] = set()


@functools.cache
def _cache_folder(package: str) -> Path | None:
    digest = hashlib.sha256(f"{numba.__version__} {numba.config.BOUNDSCHECK}".encode())
    for name in (__package__, package):
        for source in sorted(Path(sys.modules[name].__path__[0]).rglob("*.py")):
            digest.update(source.read_bytes())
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


def kernel(function: Function) -> Function:
    """Compile `function` on first use. It releases the GIL and may not allocate.

    Without allocation Numba counts no references, which makes a slice free.
    """
    folder = _cache_folder(function.__module__.partition(".")[0])
    others = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(folder)  # read as the function is decorated
    try:
        compile_ = numba.njit(
            cache=folder is not None,
            nogil=True,
            fastmath=FAST_MATH,
            error_model="numpy",
            no_cfunc_wrapper=True,
            _nrt=False,
        )
        compiled = compile_(function)
    finally:
        numba.config.CACHE_DIR = others
    # Left alone, Numba compiles a kernel anew for each constant that another kernel passes it.
    resolve = compiled.get_call_template
    compiled.get_call_template = lambda args, kws: resolve([_plain(a) for a in args], kws)
    compiled._cache.load_overload = functools.partial(_load, compiled._cache)
    return cast(Function, compiled)


def _load(cache: Any, signature: object, context: object) -> object:
    """Numba's own way first readies the compiler, and its runtime, which no kernel calls."""
    rebuild = environment._rebuild_env
    # It would also import each module that a kernel took code from, for globals that go unread.
    environment._rebuild_env = lambda _, *rest: rebuild("builtins", *rest)
    try:
        loaded = cache._load_overload(signature, context)
    except (OSError, AttributeError):  # the latter if there is no cache
        return None
    finally:
        environment._rebuild_env = rebuild
    if loaded:
        # Only a caller that is being compiled needs the kernel's IR, which is large unless packed.
        library = loaded.library
        packed = zlib.compress(library._shared_module.as_bitcode(), 1)
        library._shared_module.close()
        library._get_module_for_linking = lambda: llvm.parse_bitcode(zlib.decompress(packed))
    return loaded


def _plain(argument: types.Type) -> types.Type:
    argument = unliteral(argument)
    if isinstance(argument, types.Integer):
        return types.int64
    return types.float64 if isinstance(argument, types.Float) else argument


def record(**fields: str | tuple[Any, ...]) -> Record:
    """A zeroed record of named numbers and arrays. It passes between kernels as one pointer."""
    return np.zeros(1, np.dtype(list(fields.items()), align=True)).view(np.recarray)[0]


class _FirstCompile(event.Listener):  # type: ignore[misc]
    """Tells the user why the start is slow, and keeps other processes from writing the cache."""

    said = False

    def __init__(self, held: contextlib.ExitStack) -> None:
        self._held, self._started = held, False

    def on_start(self, _: event.Event) -> None:
        if self._started:
            return
        self._started = True
        _skip_blas_check()
        if not _FirstCompile.said:
            _FirstCompile.said = True
            if _folders:
                log.info("compiling kernels; this happens once, and takes about a minute")
            else:
                log.warning(
                    "compiling kernels; set COHERER_CACHE_DIR to a writable folder to keep them"
                )
        if folder := _cache_folder(__package__):  # which all kernels depend on
            lock = os.open(folder, os.O_RDONLY)
            self._held.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX)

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


def warm_up(exercise: Callable[[], object]) -> None:
    """Run `exercise`, so that the kernels that it calls are ready before any sample is due."""
    with (
        contextlib.ExitStack() as held,
        event.install_listener("numba:compile", _FirstCompile(held)),
    ):
        try:
            exercise()
        except (EOFError, pickle.UnpicklingError):
            log.warning("the kernel cache was damaged, and is being made again")
            for folder in _folders:
                for path in folder.rglob("*.nb[ic]"):
                    path.unlink(missing_ok=True)
            exercise()
