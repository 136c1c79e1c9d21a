"""A checkpointer whose disk can fail or hang, and which tells the run what it has written."""

import errno
import os
import sqlite3
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from coherer_core.frames.batch import Batch
from coherer_node.config.plan import Plan
from coherer_node.outbox.uploader import Uploader
from coherer_node.state.checkpointer import Checkpointer
from coherer_node.state.store import Changes, Checkpoint, Store
from coherer_node.system.clocks import Clocks
from coherer_queues.queue.segments import Segment
from tests.harness.fleet_sim.storm.fates import Fates
from tests.harness.fleet_sim.storm.traffic import numbers_of


class Disk(ThreadPoolExecutor):
    """It has no thread: what is submitted waits for `work`."""

    def __init__(
        self, is_on: Callable[[str], bool], written: Callable[[bool], None], fates: Fates
    ) -> None:
        """`is_on` knows the node's faults. `written` is told whether a checkpoint is synced."""
        super().__init__(1)
        self.is_on, self.written, self.has_synced, self.fates = is_on, written, False, fates
        self._tasks: list[tuple[Future[Any], Callable[[], Any]]] = []

    def submit(self, task: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future[Any]:
        self._tasks.append((future := Future[Any](), lambda: task(*arguments, **named)))
        return future

    def work(self) -> None:
        while self._tasks and not self.is_on("disk hung"):
            future, task = self._tasks.pop(0)
            try:
                future.set_result(task())
            except Exception as error:
                future.set_exception(error)

    def fail_if(self, *faults: str) -> None:
        if any(map(self.is_on, faults)):
            raise OSError(errno.EIO, os.strerror(errno.EIO))


class _Store(Store):
    def __init__(self, folder: Path, disk: Disk) -> None:
        super().__init__(folder)
        self._disk = disk

    def note(self, checkpoint: Checkpoint, follows: int) -> None:
        self._disk.fail_if("disk full", "disk broken")
        super().note(checkpoint, follows)
        self._disk.written(False)

    def commit(
        self,
        checkpoint: Checkpoint,
        changes: Changes,
        also: Callable[[sqlite3.Connection], object] = lambda _: None,
    ) -> None:
        def fail_halfway(db: sqlite3.Connection) -> None:
            also(db)
            self._disk.fail_if("disk full", "disk broken")

        super().commit(checkpoint, changes, fail_halfway)
        self._disk.has_synced = True
        self._disk.written(True)


class CheckpointerOnDisk(Checkpointer):
    _disk: Disk

    def __init__(
        self, disk: Disk, folder: Path, plan: Plan, start: str, uploaders: dict[str, Uploader],
        clocks: Clocks, launched_ns: int | None,
    ) -> None:  # fmt: skip
        super().__init__(folder, plan, start, uploaders, clocks, launched_ns)
        self._store.close()
        self._store, self._disk = _Store(folder, disk), disk

    def _read(self, segment: Segment) -> Batch:
        self._disk.fail_if("disk broken")
        self._disk.fates.open_segment(segment.number)
        return super()._read(segment)

    def _write_segment(self, segment: Segment, batch: Batch) -> None:
        self._disk.fates.segments[segment.number] = numbers_of(batch.frames)
        self._disk.fail_if("disk full", "disk broken", "the spill cannot be written")
        super()._write_segment(segment, batch)
