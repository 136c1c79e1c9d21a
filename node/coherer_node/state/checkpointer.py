"""Commit the ledger and move the spill to and from disk, on a thread that no one waits for."""

import contextlib
import logging
import os
import secrets
import sqlite3
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from coherer_core.buckets import BUCKET_NS
from coherer_core.frames.batch import Batch
from coherer_core.records.gaps import Gap
from coherer_core.records.kinds import Report
from coherer_core.records.reasons import Reason
from coherer_core.records.targets import TargetNames
from coherer_core.uplink.exchange import MAX_LINEAGE, Start, StatusSnapshot
from coherer_core.uplink.status import Backlog, Status
from coherer_core.wire import BadBatchError, Header
from coherer_node.config.plan import Plan
from coherer_node.outbox.recorder import Recorder
from coherer_node.outbox.rollup import condensed
from coherer_node.outbox.rows import RecordBatch
from coherer_node.outbox.table import OutboxTable
from coherer_node.outbox.uploader import Uploader
from coherer_node.state import recovery
from coherer_node.state.downtime import Downtime
from coherer_node.state.folder import dead_runs, forget_run
from coherer_node.state.opened_segments import RecoveredSpill, read_mark, write_mark
from coherer_node.state.store import Changes, Checkpoint, Store, is_damage
from coherer_node.system.clocks import Clocks
from coherer_queues.ledger.journal import Journal, Missions
from coherer_queues.ledger.ledger import Ledger
from coherer_queues.queue import spill as spill_format
from coherer_queues.queue.dispatcher import Dispatcher
from coherer_queues.queue.segments import Segment

log = logging.getLogger(__name__)

CHECKPOINT_NS = 700_000_000  # with the queue's own wait, this bounds what a crash leaves unknown
RECOVERED_NS = 5 * 10**9  # of writes that work, after a pause
# Between synced commits while nothing is lost: more spares an SD card, less loses less to a power
# cut. An uplink needs one for each bucket.
CALM_COMMIT_NS = 15 * 10**9
UNSETTLED_NS = 5 * 10**9  # after a loss, for which every checkpoint is synced
MAX_UNWRITTEN = 600  # records that wait in memory for a disk that fails: about ten minutes


@dataclass
class Written:
    """What came of one commit."""

    failed: list[int] = field(default_factory=list)  # segments
    uncommitted: Changes | None = None
    backlog: Backlog | None = None
    error: str = ""
    forgotten: list[str] = field(default_factory=list)  # runs
    dead: list[tuple[str, int]] = field(default_factory=list)


class Checkpointer:
    """Used from the receiving thread. Making one settles what the last start left."""

    def __init__(
        self, folder: Path, plan: Plan, start: str, uploaders: dict[str, Uploader], clocks: Clocks,
        launched_ns: int | None = None,
    ) -> None:  # fmt: skip
        """`launched_ns` is the uptime at which the supervisor `start` began, if that is not now."""
        self._folder, self._store, self._start = folder, Store(folder), start
        settings, self._protocol, self._clocks = plan.settings, plan.protocol, clocks
        last, now_ns = self._store.checkpoint(), clocks.monotonic_ns()
        self._life, self._number, self.remote = last.life, last.number, last.remote
        ran_ns = last.status.at_ns if last.running_ns is None else last.running_ns
        self._running_origin_ns = now_ns - ran_ns
        self.missions = Missions(last.missions or {0: last.status.setup.mission})
        self._journal = Journal(
            self.missions,
            last.covered_ns or last.status.at_ns or clocks.wall_ns(),
            TargetNames(plan.protocol.name, plan.protocol.target_form) if uploaders else None,
        )
        self.spill = self._recover_spill(last, plan)
        self.ledger = Ledger(last.status.totals.copy(), last.runs, self._journal, last.taken)
        self.recorder = Recorder(self._journal, settings.outbox.raw != "off", now_ns)
        self._settled: set[str] = set()
        self._downtime = Downtime(plan.signal.rate_hz, clocks)
        self._has_radio = not (plan.replay or settings.link.listen)  # else no time is `down`
        launched_ns = clocks.uptime_ns() if launched_ns is None else launched_ns
        self._changes = self._settle_last_start(last, launched_ns)
        lineage = [*self._store.lineage(), *self._changes.starts][-MAX_LINEAGE:]
        self._id, self._settling = lineage[-1].id, len(self._changes.records)
        for uploader in uploaders.values():
            uploader.lineage = lineage

        self.error = ""
        self._failed = False  # the last commit
        self._next_gap, self._deepest = last.next_gap, 0
        self._open_gaps: dict[tuple[object, ...], tuple[int, Gap]] = {}
        self.backlog = last.status.outbox
        self._uploaders = uploaders
        self._outbox = OutboxTable(settings.outbox, tuple(uploaders), lineage)
        self._written_ns = self._committed_ns = now_ns
        self._committed_number, self._committed_remote = last.number, last.remote
        self._unsettled_until_ns = 0
        self._disk = ThreadPoolExecutor(1, "disk")
        self._writing: Future[Written] | None = None
        self._reading: tuple[Segment, Future[Batch]] | None = None

    def _recover_spill(self, last: Checkpoint, plan: Plan) -> RecoveredSpill:
        segments = self._store.segments()
        numbers = [segment.number for segment in segments]
        self._doubt_reaches = min(read_mark(self._folder), max(numbers, default=0))
        doubtful = {number for number in numbers if number <= self._doubt_reaches}
        if not last.status.stopped:  # a finished segment is deleted even if no write works
            on_disk = set(self._folder.glob("spill/*.segment"))
            doubtful |= {number for number in numbers if self._path(number) not in on_disk}
        return RecoveredSpill(
            plan.settings.spill, segments, last.wear, self.missions, doubtful, self._count_unknown
        )

    def _count_unknown(self, gaps: list[Gap]) -> None:
        for gap in gaps:
            from_ns, to_ns = gap.span.widened()
            self.ledger.totals.unknown += gap.count
            self._changes.records.append(
                Report(
                    from_ns=from_ns, to_ns=to_ns, mission=gap.mission, unknown=gap.count,
                    listening_s=0.0,
                )
            )  # fmt: skip

    def _count_down(self, gaps: list[Gap]) -> None:
        if gaps and self._has_radio:
            mission = self.missions.present
            self.ledger.lose([msgspec.structs.replace(gap, mission=mission) for gap in gaps])

    def _settle_last_start(self, last: Checkpoint, launched_ns: int) -> Changes:
        records, in_memory = recovery.left_open(last, self._store)
        self.ledger.recover(sum(report.unknown for report in in_memory), self.spill.frames)
        self._settle(list(dead_runs(self._folder)), "")
        self._count_down(self._downtime.resume(last, self._start, launched_ns))
        listed = {self._path(number) for number in self.spill.segments}
        for orphan in set(self._folder.glob("spill/*.segment")) - listed:  # never committed
            with contextlib.suppress(OSError):
                orphan.unlink()
        records = [*records, *in_memory, *self._journal.cut()]
        ours = Start(
            id=secrets.token_hex(8), at_ns=last.status.at_ns, number=last.number,
            after=self._store.last_seq(), found=last.status.totals,
            settled=self.ledger.totals.copy(), settling=len(records),
        )  # fmt: skip
        first = [] if self._store.lineage() else [Start(id=last.life)]
        return Changes(records=records, starts=[*first, ours])

    @property
    def running_ns(self) -> int:
        """A clock that goes only while the node runs, and that no one can set."""
        return self._clocks.monotonic_ns() - self._running_origin_ns

    @property
    def covered_ns(self) -> int:
        """The capture time up to which samples are accounted for."""
        return self._journal.covered_ns

    @property
    def busy(self) -> bool:
        return self._writing is not None

    def note_batch(self, header: Header) -> None:
        """Call this for each batch that the ledger has taken."""
        self._count_down(self._downtime.note_batch(header))

    def settle_dead_runs(self) -> None:
        """Before a stop, account for the frames and the time that no DSP stage will now report."""
        self._settle(list(dead_runs(self._folder)), "")
        self._count_down(self._downtime.stop())

    def _settle(self, dead: list[tuple[str, int]], present_run: str) -> None:
        for run, produced in dead:
            if run != present_run:  # whose last batches may still be on the link
                self.ledger.settle(run, produced)
                self._settled.add(run)

    def note_gaps(self, gaps: list[Gap]) -> None:
        """For the node's own list. While the disk fails they merge, so memory does not grow."""
        recent_ns = self._journal.covered_ns - 2 * BUCKET_NS
        if not self._failed:
            self._open_gaps = {k: v for k, v in self._open_gaps.items() if v[1].to_ns > recent_ns}
        for gap in gaps:
            key = gap.cause if self._failed else gap.key
            if key in self._open_gaps:
                number, earlier = self._open_gaps[key]
                whole = earlier.merged(gap)
            else:
                number, whole, self._next_gap = self._next_gap, gap, self._next_gap + 1
            self._open_gaps[key], self._changes.gaps[number] = (number, whole), whole

    def note_depth(self, frames: int) -> None:
        self._deepest = max(self._deepest, frames)

    def _needs_sync(self, now_ns: int) -> bool:
        changes, uploaders = self._changes, self._uploaders.values()
        if changes.gaps or changes.segments or self.error:
            self._unsettled_until_ns = now_ns + UNSETTLED_NS
        behind = self.backlog.oldest_s > 0 and any(uploader.wants_batch for uploader in uploaders)
        return (
            now_ns < self._unsettled_until_ns
            or now_ns - self._committed_ns >= (BUCKET_NS if uploaders else CALM_COMMIT_NS)
            or bool(changes.starts or self._settled or behind or (uploaders and changes.records))
            or self.remote != self._committed_remote
        )

    def commit(self, status: Status, done: Callable[..., None], lazily: bool = False) -> None:
        """Start to commit `status`, whose gaps must all have been noted.

        With `lazily`, it becomes an interim checkpoint unless something needs a synced one.
        """
        journal, clocks, gauges = self._journal, self._clocks, status.gauges
        sealed, changes = self.spill.seal(self.running_ns), self._changes
        journal.peaks(
            depth_frames=self._deepest, capacity_frames=gauges.capacity_frames,
            spill_bytes=gauges.spill_bytes, outbox_bytes=status.outbox.nbytes,
        )  # fmt: skip
        self._deepest, now_ns = 0, clocks.monotonic_ns()
        changes.segments |= self.spill.changes()
        first = self._settling if changes.starts else 0
        if len(changes.records) - first > MAX_UNWRITTEN:
            changes.records[first:] = condensed(changes.records[first:], MAX_UNWRITTEN // 2)
        changes.records += self.recorder.take(now_ns, everything=status.stopped)
        self._number += 1
        checkpoint = Checkpoint(
            status=status, runs=dict(self.ledger.runs), wear=self.spill.wear,
            next_gap=self._next_gap, life=self._life, number=self._number, remote=self.remote,
            start=self._start, missions=self.missions.labels, covered_ns=journal.covered_ns,
            running_ns=self.running_ns, boot=clocks.boot, uptime_ns=clocks.uptime_ns(),
            open_records=self.recorder.after_a_crash(), in_memory=journal.in_memory(),
            taken=self.ledger.taken, accounted_to=self._downtime.accounted_to,
            unmeasured=self._downtime.unmeasured,
        )  # fmt: skip
        if lazily and not self._needs_sync(now_ns):
            checkpoint.open_records[:0] = changes.records
            self._writing = self._disk.submit(self._note, checkpoint, self._committed_number)
            return
        self._changes, self._committed_ns = Changes(), now_ns
        self._committed_number, self._committed_remote = self._number, self.remote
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
                if segment.number in self.spill.segments:
                    lost = self.spill.remove(segment.number, Reason.SPILL_DAMAGED)
                    log.warning(
                        "%s %d frames with a damaged spill segment: %s",
                        "dropped" if lost else "cannot account for", segment.frames, error,
                    )  # fmt: skip
                    dispatcher.lose(lost)
        if self._reading is None and (wanted := self.spill.wanted()):
            self._reading = wanted, self._disk.submit(self._read, wanted)
            self._reading[1].add_done_callback(done)

    def _after_write(self, written: Written, dispatcher: Dispatcher, present_run: str) -> None:
        for number in written.failed:
            dispatcher.lose(self.spill.remove(number, Reason.SNR))
        self._failed = written.uncommitted is not None
        if earlier := written.uncommitted:
            self._changes = earlier.then(self._changes)
        self.backlog = written.backlog or self.backlog
        if written.error:
            self.spill.pause(self._clocks.monotonic_ns())
            if not self.error:
                log.warning("cannot write to %s: %s; decoding goes on", self._folder, written.error)
            self.error = written.error
        elif self.error and not self.spill.paused(self._clocks.monotonic_ns() - RECOVERED_NS):
            log.info("writing to %s works again", self._folder)
            self.error = ""
        for run in written.forgotten:
            self._settled.discard(run)
            self.ledger.runs.pop(run, None)
        self._settle(written.dead, present_run)

    def _path(self, number: int) -> Path:
        return self._folder / "spill" / f"{number:010d}.segment"

    def _read(self, segment: Segment) -> Batch:
        write_mark(self._folder, max(segment.number, self._doubt_reaches))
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

    def _note(self, checkpoint: Checkpoint, follows: int) -> Written:
        try:
            self._store.note(checkpoint, follows)
        except OSError as error:
            return Written(error=str(error.strerror))
        return Written(dead=list(dead_runs(self._folder)))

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
            written.backlog = self._commit_or_salvage(checkpoint, changes)
        except (OSError, sqlite3.Error) as error:
            written.uncommitted, written.error = changes, str(error)
        else:
            if checkpoint.status.stopped:  # every frame that this process decoded is committed
                write_mark(self._folder, self._doubt_reaches)
            for run in settled:
                with contextlib.suppress(OSError):
                    forget_run(self._folder, run)
                    written.forgotten.append(run)
        for uploader in self._uploaders.values():
            uploader.trouble = written.error and f"cannot write to its disk: {written.error}"
        for number, left in changes.segments.items():
            if left is None:  # even if the commit failed: this may be what makes room for it
                self._remove(number)
        written.dead = list(dead_runs(self._folder))
        return written

    def _commit_or_salvage(self, checkpoint: Checkpoint, changes: Changes) -> Backlog:
        try:
            return self._commit(checkpoint, changes)
        except sqlite3.Error as error:
            if not is_damage(error):
                raise
        self._store.salvage()
        return self._commit(checkpoint, changes)

    def _commit(self, checkpoint: Checkpoint, changes: Changes) -> Backlog:
        now_ns, status = self._clocks.monotonic_ns(), checkpoint.status
        receipts = {name: r for name, box in self._uploaders.items() if (r := box.receipt())}
        batches: dict[str, RecordBatch] = {}

        def cycle(db: sqlite3.Connection) -> None:
            elapsed_s = (now_ns - self._written_ns) * 1e-9
            handed, status.outbox = self._outbox.cycle(
                db, changes.records, receipts, elapsed_s, status.at_ns
            )
            batches.update(handed)

        self._store.commit(checkpoint, changes, cycle)
        self._written_ns = now_ns
        snapshot = StatusSnapshot(
            self._life, checkpoint.number, status, checkpoint.remote.results, self._id
        )
        for name, uploader in self._uploaders.items():
            uploader.post(snapshot, batches.get(name))
        return status.outbox

    def close(self) -> None:
        self._disk.shutdown()
        self._store.close()

    def _remove(self, number: int) -> None:
        with contextlib.suppress(OSError):
            self._path(number).unlink()
