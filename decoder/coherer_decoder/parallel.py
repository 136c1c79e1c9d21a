"""Divide a batch's frames among the decoding threads."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import TypeVar

Workspace = TypeVar("Workspace")


def _chunks(count: int, threads: int, min_chunk: int) -> list[slice]:
    """Return shrinking slices that cover `count` items.

    There is always at least one slice, so that an empty batch is enough to compile a kernel.
    """
    chunks: list[slice] = []
    first = 0
    while first < count or not chunks:
        size = max((count - first) // (2 * threads - 1), min_chunk)
        chunks.append(slice(first, first + size))
        first += size
    return chunks


def parallel_for(
    body: Callable[[slice, Workspace], None],
    count: int,
    workspaces: Sequence[Workspace],
    executor: Executor | None,
    *,
    min_per_thread: int,
    min_chunk: int,
) -> None:
    """Call `body` on slices that cover `count` items, with one workspace for each thread.

    This is guided self-scheduling: a free thread takes the next chunk, and the chunks shrink so
    that all threads finish together. The calling thread works too, and `executor` supplies the
    other threads. One thread is used for every `min_per_thread` items, since waking it has a cost.
    """
    threads = max(min(len(workspaces), count // min_per_thread), 1)
    chunks = iter(_chunks(count, threads, min_chunk))

    def run(workspace: Workspace) -> None:
        for chunk in chunks:
            body(chunk, workspace)

    others = (executor.map if executor else map)(run, workspaces[1:threads])
    run(workspaces[0])
    list(others)
