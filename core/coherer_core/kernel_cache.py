"""The files in which compiled kernels are kept between starts.

A file is named for a hash of all the code and constants that its kernel reaches. It can therefore
never be stale, and a change to any other code, or to a comment or docstring, recompiles nothing.
A file starts with the SHA-256 of its contents, so a damaged file is noticed and compiled again.
"""

import contextlib
import enum
import fcntl
import functools
import hashlib
import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import platformdirs

log = logging.getLogger(__name__)

# One release's kernels take about 6 MB. This leaves room for a few installed releases.
MAX_CACHE_BYTES = 100_000_000
SUFFIX = ".kernel"
CHECKSUM_BYTES = hashlib.sha256().digest_size


def _names(code: CodeType) -> Iterator[str]:
    """Yield the globals and attributes that the code and its inner functions name."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _description(value: Any, names: tuple[str, ...]) -> object:
    """Reduce a value that Numba compiles in to plain data, whose `repr` is alike in every process.

    `names` are the attributes that the kernel may read from a module.
    """
    value = getattr(value, "__wrapped__", value)  # A kernel stands for its Python function.
    match value:
        case FunctionType():
            return fingerprint(value)
        case CodeType():
            return value.co_code, value.co_names, _description(value.co_consts, names)
        case ModuleType():
            members = vars(value)
            read = [name for name in names if name in members]
            return [_description(members[n], tuple(set(names) - {n})) for n in sorted(read)]
        case np.ndarray() | np.generic():
            return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()
        case enum.EnumType():
            return repr(value.__members__)
        case type():
            return value.__name__, getattr(value, "_fields", ())
        case tuple() | list():
            return getattr(value, "_fields", ()), [_description(item, names) for item in value]
    return repr(value)


@functools.cache
def fingerprint(function: Callable[..., Any]) -> str:
    """Hash a function's bytecode, with every function and constant that it reaches."""
    if function.__module__.partition(".")[0] in ("numpy", "numba"):
        return function.__name__  # The library's version is part of the cache key.
    code = function.__code__
    names = tuple(_names(code))
    constants = tuple(None if each is function.__doc__ else each for each in code.co_consts)
    reached = (
        code.replace(co_consts=constants),
        function.__defaults__,
        [cell.cell_contents for cell in function.__closure__ or ()],
        [function.__globals__.get(name) for name in names if name != function.__name__],
    )
    return hashlib.sha256(repr(_description(reached, names)).encode()).hexdigest()


@functools.cache
def folder() -> Path:
    return Path(os.environ.get("COHERER_CACHE_DIR") or platformdirs.user_cache_path("coherer"))


def is_writable() -> bool:
    return os.access(folder(), os.W_OK)


@contextlib.contextmanager
def locked(name: str) -> Iterator[None]:
    """Hold a lock for one kernel, so that one process compiles it while the others wait."""
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):  # With no folder, each process compiles for itself.
            folder().mkdir(parents=True, exist_ok=True)
            fcntl.flock(held.enter_context((folder() / f"{name}.lock").open("a")), fcntl.LOCK_EX)
        yield


def read(name: str) -> bytes | None:
    """Return the contents that `write` stored under this name, if they are there and intact."""
    path = folder() / (name + SUFFIX)
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, contents = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
    intact = checksum == hashlib.sha256(contents).digest()
    if not intact:
        log.warning("the cached kernel %s is damaged, and will be compiled again", path)
    with contextlib.suppress(OSError):  # A read-only cache is still used.
        if intact:
            path.touch()  # The least recently used files are deleted first.
        else:
            path.unlink()
    return contents if intact else None


def write(name: str, contents: bytes) -> None:
    """Store a kernel, and delete the oldest files past the limit. The caller holds its lock."""
    draft = folder() / f"{name}.draft"
    try:
        draft.write_bytes(hashlib.sha256(contents).digest() + contents)
        draft.replace(folder() / (name + SUFFIX))
    finally:
        draft.unlink(missing_ok=True)
    with contextlib.suppress(FileNotFoundError):  # Another process is deleting the same files.
        files = [(path.stat(), path) for path in folder().glob(f"*{SUFFIX}")]
        kept_bytes = 0
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
            kept_bytes += status.st_size
            if kept_bytes > MAX_CACHE_BYTES:
                path.unlink()
