"""Commit the ledger and move the spill to and from disk, on a thread that no one waits for."""

import contextlib
import logging
import os
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path

from coherer_node.outbox.delivery import Mailbox
from coherer_node.outbox.recorder import Recorder
from coherer_node.outbox.table import OutboxTable, Parcel
from coherer_node.plan import Plan
from coherer_node.state.folder import dead_runs, forget_run
from coherer_node.state.store import Changes, Checkpoint, Store
from coherer_queues import spill as spill_format
from coherer_queues.batch import Batch
from coherer_queues.dispatcher import Dispatcher
from coherer_queues.gaps import Gap
from coherer_queues.ledger import Ledger
from coherer_queues.policies import Reason
from coherer_queues.records import GapRecord, Tallies
from coherer_queues.reports import Backlog, Status
from coherer_queues.spill import Segment, Spill
from coherer_queues.uplink import Present
from coherer_queues.wire import BadBatchError

log = logging.getLogger(__name__)

RECOVERED_NS = 5 * 10**9  # of writes that work, after a pause
LEAST_DOWN_NS = 10**9


@dataclass
class Written:
    """What came of one commit."""

    failed: list[int] = field(default_factory=list)  # segments
    uncommitted: Changes | None = None
    backlog: Backlog | None = None
    error: str = ""
    forgotten: list[str] = field(default_factory=list)  # runs
    dead: list[tuple[str, int]] = field(default_factory=list)


def _downtime(last: Status, plan: Plan) -> list[Gap]:
    """A node that was killed, or lost its power, has been blind since its last commit."""
    if last.stopped or last.setup.replay or plan.replay or plan.settings.link.listen:
        return []
    lost_ns = max(time.time_ns() - last.at_ns, LEAST_DOWN_NS)  # the clock may have gone back
    lost_s = lost_ns * 1e-9
    gap = Gap(
        kind="blind", count=min(int(lost_s * plan.signal.rate_hz), 2**53), from_ns=last.at_ns,
        to_ns=last.at_ns + lost_ns, policy="down", blind_seconds=lost_s,
    )  # fmt: skip
    return [gap]


class Keeper:
    """Used from the receiving thread. Making one settles what the last node left."""

    def __init__(self, folder: Path, plan: Plan, start: str, mailboxes: dict[str, Mailbox]) -> None:
        self._folder, self._store, self._start = folder, Store(folder), start
        settings, self._protocol = plan.settings, plan.protocol
        checkpoint = self._store.checkpoint()
        self.spill = Spill(settings.spill, self._store.segments(), checkpoint.wear)
        self.ledger = Ledger(checkpoint.status.totals, checkpoint.runs)
        self.ledger.recover(self.spill.frames)
        if checkpoint.start not in ("", start):
            self.ledger.lose(_downtime(checkpoint.status, plan), 1.0)
        self._settled: set[str] = set()
        self.settle_dead_runs()
        listed = {self._path(number) for number in self.spill.segments}
        for orphan in set(folder.glob("spill/*.segment")) - listed:  # written, but never committed
            with contextlib.suppress(OSError):
                orphan.unlink()

        self.error = ""
        self._next_gap, self._changes = checkpoint.next_gap, Changes()
        self._first_open_gap = checkpoint.first_open_gap
        self._open_gaps: dict[tuple[str, ...], tuple[int, Gap]] = {}
        self._life, self._number, self.remote = (
            checkpoint.life,
            checkpoint.number,
            checkpoint.remote,
        )
        self.recorder = Recorder(checkpoint.reported, settings.outbox.raw != "off")
        for gap in self._store.open_gaps(self._first_open_gap).values():
            self._changes.records.append(GapRecord.of(gap, checkpoint.status.setup.mission))
        self._first_open_gap = self._next_gap
        self.backlog = checkpoint.status.outbox
        self._mailboxes, self._outbox = mailboxes, OutboxTable(settings.outbox, tuple(mailboxes))
        self._written_ns = time.monotonic_ns()
        self._disk = ThreadPoolExecutor(1, "disk")
        self._writing: Future[Written] | None = None
        self._reading: tuple[Segment, Future[Batch]] | None = None

    @property
    def busy(self) -> bool:
        return self._writing is not None

    @property
    def behind(self) -> bool:
        """Whether records are waiting for a commit that works."""
        return bool(self._changes.records)

    def settle_dead_runs(self) -> None:
        self._settle(list(dead_runs(self._folder)), "")

    def _settle(self, dead: list[tuple[str, int]], present: str) -> None:
        for run, produced in dead:
            if run != present:  # whose last batches may still be on the link
                self.ledger.settle(run, produced)
                self._settled.add(run)

    def note_gaps(self, gaps: list[Gap]) -> None:
        for gap in gaps:
            if gap.key in self._open_gaps:
                number, earlier = self._open_gaps[gap.key]
                whole = earlier.merged(gap)
            else:
                number, whole, self._next_gap = self._next_gap, gap, self._next_gap + 1
            self._open_gaps[gap.key], self._changes.gaps[number] = (number, whole), whole

    def close_window(self, status: Status, now_ns: int, tallies: Tallies | None) -> None:
        """End a reporting window: its report, gaps and positions go to the outbox."""
        self._changes.records += self.recorder.cut(status, now_ns, tallies)
        self._changes.records += [
            GapRecord.of(gap, status.setup.mission) for _, gap in self._open_gaps.values()
        ]
        self._open_gaps, self._first_open_gap = {}, self._next_gap

    def commit(self, status: Status, done: Callable[..., None]) -> None:
        """Start to commit `status`, whose gaps must all have been noted."""
        sealed = self.spill.seal(status.at_ns)
        changes, self._changes = self._changes, Changes()
        changes.segments |= self.spill.changes()
        self._number += 1
        checkpoint = Checkpoint(
            status, dict(self.ledger.runs), self.spill.wear, self._next_gap, self._first_open_gap,
            self._life, self._number, self.recorder.reported, self.remote, self._start,
        )  # fmt: skip
        self._writing = self._disk.submit(
            self._write, checkpoint, changes, sealed, list(self._settled)
        )
        self._writing.add_done_callback(done)

    def wait(self, seconds: float) -> None:
        wait([self._writing] if self._writing else [], seconds)

    def poll(self, dispatcher: Dispatcher, present_run: str, done: Callable[..., None]) -> None:
        """Act on what the disk has finished, and ask for the spill's next segment."""
        # Asked first, since a failed write before it would explain a failed read.
        has_read = self._reading is not None and self._reading[1].done()
        if self._writing and self._writing.done():
            self._after_write(self._writing.result(), dispatcher, present_run)
            self._writing = None
        if self._reading and has_read:
            (segment, reading), self._reading = self._reading, None
            try:
                self.spill.load(segment.number, reading.result())
            except (OSError, BadBatchError) as error:
                if lost := self.spill.remove(segment.number, Reason.SPILL_DAMAGED):
                    log.warning(
                        "dropped %d frames with a damaged spill segment: %s", segment.frames, error
                    )
                    dispatcher.lose(lost)
        if self._reading is None and (wanted := self.spill.wanted()):
            self._reading = wanted, self._disk.submit(self._read, wanted)
            self._reading[1].add_done_callback(done)

    def _after_write(self, written: Written, dispatcher: Dispatcher, present_run: str) -> None:
        for number in written.failed:
            dispatcher.lose(self.spill.remove(number, Reason.SNR))
        if earlier := written.uncommitted:
            self._changes = earlier.then(self._changes)
        self.backlog = written.backlog or self.backlog
        if written.error:
            self.spill.pause(time.monotonic_ns())
            if not self.error:
                log.warning("cannot write to %s: %s; decoding goes on", self._folder, written.error)
            self.error = written.error
        elif self.error and not self.spill.paused(time.monotonic_ns() - RECOVERED_NS):
            log.info("writing to %s works again", self._folder)
            self.error = ""
        for run in written.forgotten:
            self._settled.discard(run)
            self.ledger.runs.pop(run, None)
        self._settle(written.dead, present_run)

    def _path(self, number: int) -> Path:
        return self._folder / "spill" / f"{number:010d}.segment"

    def _read(self, segment: Segment) -> Batch:
        batch = spill_format.from_bytes(segment, self._path(segment.number).read_bytes())
        if not self._protocol.takes(batch.signal):
            raise BadBatchError(
                f"it is not {self._protocol.title}; give each protocol its own --state"
            )
        return batch

    def _write_segment(self, segment: Segment, batch: Batch) -> None:
        path = self._path(segment.number)
        path.parent.mkdir(exist_ok=True)
        with path.open("wb") as file:
            file.write(spill_format.to_bytes(segment, batch))
            file.flush()
            os.fsync(file.fileno())
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def _write(
        self,
        checkpoint: Checkpoint,
        changes: Changes,
        sealed: list[tuple[Segment, Batch]],
        settled: list[str],
    ) -> Written:
        written = Written()
        for segment, batch in sealed:
            try:
                self._write_segment(segment, batch)
            except OSError as error:
                written.failed.append(segment.number)
                written.error = str(error.strerror)
                self._remove(segment.number)
        try:
            written.backlog = self._commit(checkpoint, changes)
        except (OSError, sqlite3.Error) as error:
            written.uncommitted, written.error = changes, str(error)
        else:
            for run in settled:
                with contextlib.suppress(OSError):
                    forget_run(self._folder, run)
                    written.forgotten.append(run)
        for mailbox in self._mailboxes.values():
            mailbox.trouble = written.error and f"cannot write to its disk: {written.error}"
        for number, left in changes.segments.items():
            if left is None:  # even if the commit failed: this may be what makes room for it
                self._remove(number)
        written.dead = list(dead_runs(self._folder))
        return written

    def _commit(self, checkpoint: Checkpoint, changes: Changes) -> Backlog:
        now_ns, outbox = time.monotonic_ns(), self._outbox
        acknowledged = {name: box.cursor for name, box in self._mailboxes.items() if box.empty}
        parcels: dict[str, Parcel] = {}

        def cycle(db: sqlite3.Connection) -> None:
            elapsed_s = (now_ns - self._written_ns) * 1e-9
            handed, checkpoint.status.outbox = outbox.cycle(
                db, changes.records, acknowledged, elapsed_s
            )
            parcels.update(handed)

        self._store.commit(checkpoint, changes, cycle)
        self._written_ns = now_ns
        present = Present(
            checkpoint.life, checkpoint.number, checkpoint.status, checkpoint.remote.results
        )
        for name, mailbox in self._mailboxes.items():
            mailbox.post(present, parcels.get(name))
        return checkpoint.status.outbox

    def _remove(self, number: int) -> None:
        with contextlib.suppress(OSError):
            self._path(number).unlink()
