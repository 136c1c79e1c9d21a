"""Print a secret that is shown only once, such as a token, and make sure that it was written."""

import contextlib
import errno
import io
import os
import select
import stat
import sys
from pathlib import Path

from coherer_core.private_files import make_secret_private

READER_WAIT_S = 5.0  # A longer wait suits a slower reader, and keeps the caller's locks for longer.


def _write_whole(descriptor: int, data: bytes) -> None:
    before = os.fstat(descriptor)
    is_file = stat.S_ISREG(before.st_mode)
    make_secret_private(Path(f"/dev/fd/{descriptor}"))
    rest = memoryview(data)
    try:
        while rest:
            if not select.select([], [descriptor], [], READER_WAIT_S)[1]:
                raise OSError(errno.ETIMEDOUT, "the output is not being read")
            rest = rest[os.write(descriptor, rest[: select.PIPE_BUF]) :]
        if is_file:
            os.fsync(descriptor)
    except OSError:
        with contextlib.suppress(OSError):  # Only a file can take back the part that was written.
            os.ftruncate(descriptor, before.st_size)
        raise


def print_secret(text: str) -> None:
    """Write text to standard output as UTF-8, or raise OSError. A file is made private first."""
    if sys.stdout is None:
        raise OSError(errno.EBADF, "standard output is closed")
    data = text.encode(errors="surrogateescape")
    sys.stdout.flush()
    try:
        _write_whole(sys.stdout.fileno(), data)
    except io.UnsupportedOperation:  # The output is captured in memory.
        sys.stdout.buffer.write(data)
        sys.stdout.flush()
