"""Compile kernels with Numba. A kernel is a function over arrays that runs as machine code.

No other module imports Numba. This one uses the following internals, which have no public
equivalent. Each has a test in tests/core/test_kernels.py, which CI runs with the oldest and the
newest Numba that pyproject.toml admits.

    _nrt=False         Kernels count no references, so a slice costs nothing.
    JITCodeLibrary     Only kernels that Python calls get machine code. This halves the first start.
    get_call_template  A kernel is compiled once, whatever constants its callers pass.
    _cache, _reduce    Kernels are kept in `kernel_cache`. Numba's own cache misses a change to a
                       function in another file, ignores bounds checking, and crashes on damage.
    trailing_zeros     It compiles to the processor's own instruction.
"""

import contextlib
import functools
import gc
import hashlib
import logging
import pickle
import sys
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching, codegen, compiler, serialize, types
from numba.core.types.containers import BaseTuple
from numba.core.types.misc import unliteral
from numba.cpython.unsafe.numbers import trailing_zeros as trailing_zeros

from coherer_core import kernel_cache
from coherer_core.compiler_processes import CompilerProcesses, has_ample_memory

log = logging.getLogger(__name__)

Array = np.ndarray[Any, Any]
Record = Any  # One element of a structured array, which a kernel changes in place.
Number = Any  # A NumPy scalar inside a kernel, such as a float32, which mypy would reject as float.
Function = TypeVar("Function", bound=Callable[..., Any])

# Python collects garbage after this many new objects. At its usual 700, collecting takes a tenth
# of the time to compile.
COMPILING_GC_THRESHOLD = 100_000
# Reordering lets sums vectorise. NaN and infinity keep their meaning, so that guards hold.
FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}

# What has happened in this process so far.
_history = SimpleNamespace(announced=False, compiled=False, cache_failed=False, streaming=False)
_warming_up = ContextVar["_WarmUp | None"]("warming_up", default=None)


class _CalleeLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """The LLVM code of a kernel that another kernel calls. It gets no machine code of its own."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class _EntryLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """A kernel that Python calls, linked with all its callees and optimised once as a whole."""

    def finalize(self) -> None:
        self._own = {each.name for each in self._final_module.functions if not each.is_declaration}
        for library in self._linking_libraries:  # The list grows to hold the callees' callees.
            if isinstance(library, _CalleeLibrary):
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
        library = _CalleeLibrary if state.flags.no_cpython_wrapper else _EntryLibrary
        state.library = library(state.targetctx.codegen(), function.__qualname__)
        state.library.enable_object_caching()
        return super().compile_extra(function)


@functools.cache
def _compiler_description() -> tuple[object, ...]:
    """Describe everything besides a kernel's own code that decides its machine code."""
    versions = sys.version, numba.__version__, np.__version__
    return versions, numba.config.BOUNDSCHECK, hashlib.sha256(Path(__file__).read_bytes()).digest()


def _type_description(argument: Any) -> object:
    """Describe an argument's type. Numba's own name for a named tuple leaves out its fields."""
    if isinstance(argument, BaseTuple):
        return getattr(argument, "fields", ()), [*map(_type_description, argument.types)]
    return str(argument)


def _parts_to_store(result: Any) -> tuple[object, ...]:
    """Return the parts of a compiled kernel that a later process needs in order to call it.

    Numba also keeps the kernel's LLVM code, a listing of its types, and the modules that it took
    code from. Loading those would take 30 MB of a live node's memory, and slow every start. Of the
    LLVM code, Numba needs only the entry point's name, so a stub with that name stands for it.
    """
    (name, kind, (machine_code, _)), description, *calling, _, on_load, _ = result._reduce()
    stub = codegen.ll.parse_assembly(f'@"{description.llvm_cpython_wrapper_name}" = global i8 0')
    return (name, kind, (machine_code, stub.as_bitcode())), description, *calling, "", on_load, ()


class _Cache(caching.NullCache):  # type: ignore[misc]
    """Numba asks this for a kernel before compiling it, and hands it the result afterwards."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.name = f"{function.__module__}.{function.__qualname__}"
        self.lock = contextlib.ExitStack()  # It holds the kernel's lock while Numba compiles.

    def _file_name(self, signature: Any, context: Any) -> str:
        key = (
            kernel_cache.fingerprint(self._function),
            [*map(_type_description, signature)],
            context.codegen().magic_tuple(),  # It names the processor and its features.
            _compiler_description(),
        )
        return f"{self.name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}"

    def load_overload(self, signature: Any, context: Any) -> object:
        file_name = self._file_name(signature, context)
        if _history.streaming:
            log.warning(
                "the kernel %s was not loaded at the start, and delays the stream", self.name
            )
        stored, warming_up = kernel_cache.read(file_name), _warming_up.get()
        if not stored and warming_up and warming_up.delegate():
            stored = kernel_cache.read(file_name)
        if not stored:
            self.lock.enter_context(kernel_cache.locked(self.name))
            stored = kernel_cache.read(file_name)  # Another process may just have compiled it.
        if not stored and warming_up:
            warming_up.begin_compiling()
        return stored and compiler.CompileResult._rebuild(context, *pickle.loads(stored))

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:
            raise TypeError(f"{self.name} reads a global array over 1 MB; make it an argument")
        _history.compiled = True
        name = self._file_name(signature, result.target_context)
        try:
            kernel_cache.write(name, serialize.dumps(_parts_to_store(result)))
        except OSError as error:
            if not _history.cache_failed:
                log.warning(
                    "cannot keep compiled kernels in %s (%s), so every start compiles them; "
                    "set COHERER_CACHE_DIR to a writable folder",
                    kernel_cache.folder(), error.strerror,
                )  # fmt: skip
            _history.cache_failed = True


def kernel(function: Function) -> Function:
    """Compile `function` on first use. The kernel releases the GIL, and may not allocate."""
    new_dispatcher = functools.partial(
        numba.njit, function, nogil=True, fastmath=FAST_MATH, error_model="numpy",
        no_cfunc_wrapper=True, _nrt=False, pipeline_class=_Compiler,
    )  # fmt: skip
    entry = new_dispatcher()
    entry._cache = cache = _Cache(function)
    load_or_compile = entry.compile

    def compile_and_unlock(signature: object) -> object:
        with cache.lock:
            return load_or_compile(signature)

    entry.compile = compile_and_unlock

    # Other kernels call a second compilation, in which constant arguments are plain numbers.
    callee = functools.cache(lambda: new_dispatcher(no_cpython_wrapper=True))
    entry.get_call_template = lambda args, keywords: callee().get_call_template(
        [*map(_widened, args)], keywords
    )
    entry.get_overload = lambda signature: callee().get_overload(signature)
    return cast(Function, entry)


def _widened(argument: types.Type) -> types.Type:
    """Return int64 for any integer type, float64 for any float type, and other types unchanged."""
    argument = unliteral(argument)
    if isinstance(argument, types.Integer):
        return types.int64
    return types.float64 if isinstance(argument, types.Float) else argument


@functools.cache
def _shared(dtype: np.dtype[Any], _scalar: type) -> np.dtype[Any]:
    """Return one object for all equal types. Numba would compare two of them at every call."""
    return dtype


def record(**fields: str | tuple[Any, ...]) -> Record:
    """Make a zeroed record of named numbers and arrays, which kernels pass as one pointer."""
    dtype = np.dtype((np.record, np.dtype(list(fields.items()), align=True)))
    return np.zeros(1, _shared(dtype, np.record)).view(np.recarray)[0]


def _aligned(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the type with its fields' alignment, which NumPy forgets for a `record`."""
    if dtype.names is None or not dtype.isalignedstruct:
        return dtype
    return np.dtype([(name, dtype[name]) for name in dtype.names], align=True)


def boxed(**parts: Any) -> Array:
    """Copy the `parts` into an array of one record. Numba takes that faster than a bare record."""
    fields = [(name, _aligned(part.dtype), part.shape) for name, part in parts.items()]
    return np.array([tuple(parts.values())], _shared(np.dtype(fields, align=True), np.void))


class _WarmUp:
    """Arranges for the kernels that one warm-up finds missing to be compiled."""

    def __init__(self, on_compile: Callable[[], object]) -> None:
        self.processes = CompilerProcesses()
        self._on_compile, self._has_compiled = on_compile, False

    def delegate(self) -> bool:
        """Return whether another process has tried to compile the kernel, to spare memory."""
        if _history.cache_failed:
            self.processes.end()
            return False
        return self.processes.delegate(self._announce)

    def begin_compiling(self) -> None:
        self._announce()
        if not self._has_compiled and has_ample_memory():
            gc.set_threshold(COMPILING_GC_THRESHOLD)
            if kernel_cache.is_writable():
                self._on_compile()
        self._has_compiled = True

    @staticmethod
    def _announce() -> None:
        if not _history.announced:
            _history.announced = True
            log.info("compiling kernels; this happens once, and takes about half a minute")


def cached_anew() -> bool:
    """Return whether this process has compiled kernels, and has stored them all in the cache."""
    return _history.compiled and not _history.cache_failed


def begin_streaming() -> None:
    """Warn of any kernel that is first used from now on, since compiling it could take minutes."""
    _history.streaming = True


def warm_up(
    exercise: Callable[[], object], on_compile: Callable[[], object] = lambda: None
) -> None:
    """Run `exercise`, so that the kernels that it calls are ready before the first sample.

    `on_compile` is called once, if a kernel is about to be compiled, the cache can take it, and
    there is memory for a second compiler.
    """
    thresholds, warming_up = gc.get_threshold(), _WarmUp(on_compile)
    outer = _warming_up.set(warming_up)
    try:
        exercise()
    finally:
        warming_up.processes.end()
        _warming_up.reset(outer)
        gc.set_threshold(*thresholds)
