"""Save a long decode's progress, so that it can go on with exactly the same messages.

The journal holds the decoder's arrays of messages, from which the output is written again. The
checkpoint holds the stages' state, the place in the recording, and the journal's length and digest.

Both are pickles, which could run code. So a checkpoint is signed with a key that only this user
has. The signature also covers the installed code, the recording and the settings.
"""

import contextlib
import functools
import hashlib
import hmac
import io
import logging
import os
import pickle
import secrets
import sys
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from coherer_core import kernel_cache
from coherer_core.kernels import Array
from coherer_core.private_files import private_opener
from coherer_node.bulk.out_folder import Output, write_whole
from coherer_node.pipeline.offline import Pipeline
from coherer_node.system.forking import OWN_THREADS
from coherer_node.system.logs import RateLimitedLog

_rarely = RateLimitedLog(logging.getLogger(__name__))

VERSION = 1
KEY_BYTES = SIGNATURE_BYTES = 32
READ_BYTES = 1 << 20


class Checkpoint(NamedTuple):
    stages: bytes
    position: int  # in the recording's bytes
    journal_bytes: int
    journal_digest: bytes


@functools.cache
def _key() -> bytes:
    """Return the user's key. If none can be stored, no later process will accept a checkpoint."""
    path, key = kernel_cache.folder() / "checkpoints.key", secrets.token_bytes(KEY_BYTES)
    with contextlib.suppress(OSError), kernel_cache.locked(path.name):
        if path.exists() and len(stored := path.read_bytes()) == KEY_BYTES:
            return stored
        with open(path, "wb", opener=private_opener) as file:
            file.write(key)
    return key


def _code_stamp(pipeline: Pipeline) -> bytes:
    """Return a digest of the sources of the packages whose objects the stages hold."""
    parts = pipeline, pipeline.stages.framer, pipeline.stages.decoder, pipeline.stages.tally.ledger
    digest = hashlib.sha256(f"{VERSION} {sys.version} {np.__version__}".encode())
    for package in sorted({type(part).__module__.partition(".")[0] for part in parts}):
        for folder in getattr(sys.modules[package], "__path__", ()):
            for path in sorted(Path(folder).rglob("*.py")):
                digest.update(path.read_bytes())
    return digest.digest()


class _Pickler(pickle.Pickler):
    """Pickles the stages without the open recording and the threads, which are named instead."""

    def __init__(self, file: io.BytesIO, stream: object, helpers: Executor | None) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._stream, self._helpers = stream, helpers

    def persistent_id(self, value: Any) -> str | None:
        if isinstance(value, Executor):
            return "helpers" if value is self._helpers else "threads"
        return "stream" if value is self._stream else None

    def reducer_override(self, value: Any) -> Any:
        """Keep a record writable, since kernels change it in place."""
        if isinstance(value, np.void) and value.dtype.names:
            return _record, (value.tobytes(), value.dtype, isinstance(value, np.record))
        return NotImplemented


def _record(data: bytes, dtype: np.dtype[Any], has_attributes: bool) -> Any:
    array = np.frombuffer(data, np.uint8).copy().view(dtype)
    return (array.view(np.recarray) if has_attributes else array)[0]


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, stream: object, helpers: Executor | None) -> None:
        super().__init__(io.BytesIO(data))
        threads = ThreadPoolExecutor(os.cpu_count(), OWN_THREADS)
        self._named = {"stream": stream, "helpers": helpers, "threads": threads}

    def persistent_load(self, name: Any) -> Any:
        return self._named[name]


class Journal(contextlib.AbstractContextManager["Journal"]):
    """The journal and the checkpoint of one output. `pipeline` decodes from `stream`."""

    def __init__(
        self, output: Output, fingerprint: str, pipeline: Pipeline, stream: io.RawIOBase
    ) -> None:
        self._fingerprint, self._pipeline, self._stream = fingerprint, pipeline, stream
        self._path, self._checkpoint = output.work_file("journal"), output.work_file("checkpoint")
        self._file, self._digest = self._path.open("a+b", buffering=0), hashlib.sha256()

    def __exit__(self, *_: object) -> None:
        self._file.close()
        if not self._checkpoint.exists():
            self._path.unlink()

    @functools.cached_property
    def _context(self) -> bytes:
        return _code_stamp(self._pipeline) + self._fingerprint.encode()

    def _signature(self, data: bytes) -> bytes:
        return hmac.digest(_key(), self._context + data, "sha256")

    def clear(self) -> None:
        self._checkpoint.unlink(missing_ok=True)
        if self._path.stat().st_size:  # Truncating a file makes closing it wait for the disk.
            self._file.truncate(0)
        self._digest = hashlib.sha256()

    def add(self, messages: Array) -> None:
        self._digest.update(rest := memoryview(pickle.dumps(messages)))
        while rest:
            rest = rest[self._file.write(rest) :]

    def save(self) -> None:
        """Write a checkpoint. The pipeline must be paused."""
        stages, pipeline = io.BytesIO(), self._pipeline
        try:
            _Pickler(stages, self._stream, pipeline.helpers).dump(pipeline.stages)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            _rarely.warning("cannot save a checkpoint (%s), so --resume would start again", error)
            return
        position, length = self._stream.seek(0, io.SEEK_CUR), self._path.stat().st_size
        data = pickle.dumps(Checkpoint(stages.getvalue(), position, length, self._digest.digest()))
        write_whole(self._checkpoint, self._signature(data) + data)

    def restore(self) -> bool:
        """Put the pipeline back at the checkpoint and return True, if that is whole and ours."""
        stored = self._checkpoint.read_bytes() if self._checkpoint.exists() else b""
        signature, data = stored[:SIGNATURE_BYTES], stored[SIGNATURE_BYTES:]
        if not (data and hmac.compare_digest(signature, self._signature(data))):
            return False
        saved: Checkpoint = pickle.loads(data)
        self._file.truncate(saved.journal_bytes)
        with self._path.open("rb") as file:
            while part := file.read(READ_BYTES):
                self._digest.update(part)
        if self._digest.digest() != saved.journal_digest:
            return False
        self._stream.seek(saved.position)
        unpickler = _Unpickler(saved.stages, self._stream, self._pipeline.helpers)
        self._pipeline.stages = unpickler.load()
        return True

    def messages(self) -> Iterator[Array]:
        """Yield the arrays that were decoded before the restored checkpoint."""
        with self._path.open("rb") as file:
            while file.peek(1):
                yield pickle.load(file)
