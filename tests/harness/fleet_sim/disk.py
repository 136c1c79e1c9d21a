"""The product's checkpointer on a disk that has no thread, and that can fail or hang."""

import errno
import os
import sqlite3
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from coherer_core.frames.batch import Batch
from coherer_core.uplink.status import Status
from coherer_core.wire import Header
from coherer_node.state.checkpointer import Checkpointer
from coherer_node.state.store import Changes, Checkpoint, Store
from coherer_queues.queue.segments import Segment
from tests.harness.fleet_sim.witness import Witness


class Disk(ThreadPoolExecutor):
    """Stands in for the disk's thread. A submitted task runs only when `work` is called."""

    def __init__(self, has_fault: Callable[..., bool], witness: Witness) -> None:
        super().__init__(1)
        self.has_fault, self.witness, self.has_synced = has_fault, witness, False
        self._tasks: list[tuple[Future[Any], Callable[[], Any]]] = []

    def submit(self, task: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future[Any]:
        self._tasks.append((future := Future[Any](), lambda: task(*arguments, **named)))
        return future

    def work(self) -> None:
        while self._tasks and not self.has_fault("disk hung"):
            future, task = self._tasks.pop(0)
            try:
                future.set_result(task())
            except Exception as error:
                future.set_exception(error)

    def fail_if(self, *faults: str) -> None:
        if self.has_fault(*faults):
            raise OSError(errno.EIO, os.strerror(errno.EIO))


class _StoreOnDisk(Store):
    def __init__(self, folder: Path, disk: Disk) -> None:
        super().__init__(folder)
        self._disk = disk

    def write_interim(self, checkpoint: Checkpoint, follows: int) -> None:
        self._disk.fail_if("disk full", "disk broken")
        super().write_interim(checkpoint, follows)
        self._disk.witness.checkpoint_written(synced=False)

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
        self._disk.witness.checkpoint_written(synced=True)


class CheckpointerOnDisk(Checkpointer):
    """Adds only the disk's faults, and calls to the witness."""

    _disk: Disk

    def __init__(self, disk: Disk, folder: Path, *arguments: Any) -> None:
        super().__init__(folder, *arguments)
        self._store.close()
        self._store, self._disk = _StoreOnDisk(folder, disk), disk

    def note_batch(self, header: Header) -> None:
        super().note_batch(header)
        self._disk.witness.taken(header)

    def settle_before_stop(self) -> None:
        super().settle_before_stop()
        self._disk.witness.stopping()

    def commit(self, status: Status, done: Callable[..., None], lazily: bool = False) -> None:
        self._disk.witness.committing(status.stopped)
        super().commit(status, done, lazily)

    def _read_segment(self, segment: Segment) -> Batch:
        self._disk.fail_if("disk broken")
        self._disk.witness.reading_segment(segment.number)
        return super()._read_segment(segment)

    def _write_segment(self, segment: Segment, batch: Batch) -> None:
        self._disk.witness.writing_segment(segment.number, batch)
        self._disk.fail_if("disk full", "disk broken", "the spill cannot be written")
        super()._write_segment(segment, batch)
