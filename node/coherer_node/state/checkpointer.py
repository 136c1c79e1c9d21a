"""Commit the ledger and move the spill to and from disk, on a thread that never blocks decoding."""

import contextlib
import logging
import os
import secrets
import sqlite3
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from coherer_core.buckets import BUCKET_NS
from coherer_core.errors import in_words
from coherer_core.frames.batch import Batch
from coherer_core.private_files import FOLDER_MODE, private_opener
from coherer_core.records.gaps import Gap
from coherer_core.records.kinds import Report
from coherer_core.records.reasons import Reason
from coherer_core.records.targets import TargetNames
from coherer_core.uplink.exchange import MAX_DECODER_HISTORY, DecoderStart, StatusSnapshot
from coherer_core.uplink.status import Backlog, Status, Submissions
from coherer_core.wire import BadBatchError, Header
from coherer_node.config.plan import Plan
from coherer_node.outbox.recorder import Recorder
from coherer_node.outbox.rollup import condensed
from coherer_node.outbox.rows import RecordBatch
from coherer_node.outbox.table import OutboxTable
from coherer_node.outbox.uploader import Uploader
from coherer_node.state.downtime import Downtime
from coherer_node.state.folder import dead_stages, remove_tally
from coherer_node.state.migration import latest_checkpoint
from coherer_node.state.opened_segments import RecoveredSpill, read_mark, write_mark
from coherer_node.state.store import Changes, Checkpoint, Store, is_damage
from coherer_node.system.clocks import Clocks
from coherer_queues.ledger.journal import Journal, Missions
from coherer_queues.ledger.ledger import Ledger
from coherer_queues.queue import spill as spill_format
from coherer_queues.queue.dispatcher import Dispatcher
from coherer_queues.queue.segments import Segment

if TYPE_CHECKING:  # It loads an HTTP client, which most nodes can do without.
    from coherer_node.outbox.submitter import Submitter

log = logging.getLogger(__name__)

# The time between checkpoints. With the wait in the queue, it bounds what a crash leaves unknown.
CHECKPOINT_NS = 700_000_000
RECOVERED_NS = 5 * 10**9  # of successful writes after the spill's pause, before the disk is trusted
# The time between synced commits while nothing is lost. More spares an SD card, and less loses less
# to a power cut. A node with an uplink syncs once for each bucket instead.
CALM_COMMIT_NS = 15 * 10**9
SYNC_AFTER_LOSS_NS = 5 * 10**9  # for which every checkpoint is synced, since losses come in runs
MAX_UNWRITTEN = 600  # records that wait in memory while the disk fails: about ten minutes' worth


@dataclass
class WriteResult:
    """The disk thread's report on one checkpoint."""

    failed_segments: list[int] = field(default_factory=list)
    uncommitted: Changes | None = None  # if the transaction failed
    backlog: Backlog | None = None
    error: str = ""
    removed_tallies: list[str] = field(default_factory=list)  # by DSP id
    dead_stages: list[tuple[str, int]] = field(default_factory=list)  # DSP id and frames produced


class Checkpointer:
    """Loads the ledger and the spill from a state folder, and writes them back at each checkpoint.

    The constructor accounts for the frames and the time that the previous process left uncommitted.
    Call the public methods only from the thread that receives batches.
    """

    def __init__(
        self, folder: Path, plan: Plan, supervisor_id: str, uploaders: dict[str, Uploader],
        clocks: Clocks, launched_ns: int | None = None,
    ) -> None:  # fmt: skip
        """`launched_ns` is the machine's uptime when the supervisor started, by default now."""
        self._folder, self._store, self._supervisor_id = folder, Store(folder), supervisor_id
        settings, self._protocol, self._clocks = plan.settings, plan.protocol, clocks
        last, now_ns = latest_checkpoint(self._store), clocks.monotonic_ns()
        self.decoder_id = secrets.token_hex(8)
        self._ledger_id, self._number, self.remote = last.ledger_id, last.number, last.remote
        self._running_origin_ns = now_ns - (last.running_ns or 0)
        self.missions = Missions(last.missions)
        self._journal = Journal(
            self.missions,
            last.covered_ns or clocks.wall_ns(),
            TargetNames(plan.protocol.name, plan.protocol.target_form) if uploaders else None,
        )
        self.spill = self._recover_spill(last, plan)
        self.ledger = Ledger(
            last.status.totals.copy(), last.produced_by_stage, self._journal, last.batches_taken
        )
        self.recorder = Recorder(self._journal, settings.outbox.raw != "off", now_ns)
        self._settled_stages: set[str] = set()  # whose tallies the next synced commit removes
        self._downtime = Downtime(plan.signal.rate_hz, clocks)
        self._has_radio = not (plan.replay or settings.link.listen)  # If not, no time is `down`.
        launched_ns = clocks.uptime_ns() if launched_ns is None else launched_ns
        self._changes = self._settle_previous_process(last, launched_ns)
        self._settling_records = len(self._changes.records)
        history = [*self._store.decoder_history(), *self._changes.decoder_starts][
            -MAX_DECODER_HISTORY:
        ]
        for uploader in uploaders.values():
            uploader.decoder_history = history

        self.error = ""
        self._last_commit_failed = False
        self._next_gap, self._peak_depth = last.next_gap, 0
        self._open_gaps: dict[tuple[object, ...], tuple[int, Gap]] = {}  # each with its row id
        self.backlog = last.status.outbox
        self._uploaders = uploaders
        self._outbox = OutboxTable(settings.outbox, tuple(uploaders), history, plan.submits)
        self._stored_submissions = stored = last.status.submissions
        self.submitter: Submitter | None = None
        if plan.submits:
            from coherer_node.outbox import submitter, to_database

            post = to_database.ToDatabase(settings.submit)
            self.submitter = submitter.Submitter(plan, post, clocks, launched_ns, stored)
        self._written_ns = self._committed_ns = now_ns
        self._committed_number, self._committed_remote = last.number, last.remote
        self._sync_all_until_ns = 0
        self._disk = ThreadPoolExecutor(1, "disk")
        self._writing: Future[WriteResult] | None = None
        self._reading: tuple[Segment, Future[Batch]] | None = None

    def _recover_spill(self, last: Checkpoint, plan: Plan) -> RecoveredSpill:
        """Return the stored spill, marking the segments that a crashed decoder may have read."""
        segments = self._store.segments()
        numbers = [segment.number for segment in segments]
        self._last_doubtful_segment = min(read_mark(self._folder), max(numbers, default=0))
        doubtful = {number for number in numbers if number <= self._last_doubtful_segment}
        if not last.status.stopped:  # A decoded segment is deleted even if its commit failed.
            on_disk = set(self._folder.glob("spill/*.segment"))
            doubtful |= {number for number in numbers if self._segment_path(number) not in on_disk}
        return RecoveredSpill(
            plan.settings.spill, segments, last.wear, self.missions, doubtful, self._count_unknown
        )

    def _count_unknown(self, gaps: list[Gap]) -> None:
        for gap in gaps:
            from_ns, to_ns = gap.span.whole_buckets()
            self.ledger.totals.unknown += gap.count
            self._changes.records.append(
                Report(
                    from_ns=from_ns, to_ns=to_ns, mission=gap.mission, unknown=gap.count,
                    listening_s=0.0,
                )
            )  # fmt: skip

    def _count_downtime(self, gaps: list[Gap]) -> None:
        if gaps and self._has_radio:
            mission = self.missions.current
            self.ledger.count_losses(
                [msgspec.structs.replace(gap, mission=mission) for gap in gaps]
            )

    def _settle_previous_process(self, last: Checkpoint, launched_ns: int) -> Changes:
        """Account for the frames and the time that the previous process left uncommitted."""
        in_memory = last.in_memory or []
        self.ledger.recover(sum(report.unknown for report in in_memory), self.spill.frames)
        self._settle_stages(list(dead_stages(self._folder)), "")
        self._count_downtime(self._downtime.resume(last, self._supervisor_id, launched_ns))
        listed = {self._segment_path(number) for number in self.spill.segments}
        for orphan in set(self._folder.glob("spill/*.segment")) - listed:  # uncommitted
            with contextlib.suppress(OSError):
                orphan.unlink()
        records = [*last.open_records, *in_memory, *self._journal.cut()]
        ours = DecoderStart(
            id=self.decoder_id, at_ns=last.status.at_ns, number=last.number,
            after_seq=self._store.last_seq(), totals_found=last.status.totals,
            totals_recovered=self.ledger.totals.copy(), recovery_records=len(records),
        )  # fmt: skip
        # A ledger's history opens with an entry that bears the ledger's own id.
        first = [] if self._store.decoder_history() else [DecoderStart(id=last.ledger_id)]
        return Changes(records=records, decoder_starts=[*first, ours])

    @property
    def running_ns(self) -> int:
        """The node's total running time, which no change to the wall clock affects."""
        return self._clocks.monotonic_ns() - self._running_origin_ns

    @property
    def covered_ns(self) -> int:
        """The capture time up to which samples are accounted for."""
        return self._journal.covered_ns

    @property
    def submissions(self) -> Submissions | None:
        """The counts of submitted messages. Waiting ones stay while the node submits none."""
        if self.submitter:
            return self.submitter.status
        stored = self._stored_submissions
        return stored and msgspec.structs.replace(stored, server="", trouble="", live_since_ns=0)

    @property
    def busy(self) -> bool:
        """Whether a checkpoint has been started, and `poll` has not yet seen it end."""
        return self._writing is not None

    def note_batch(self, header: Header) -> None:
        """Count any downtime that ends with a batch. Call this for each batch that is counted."""
        self._count_downtime(self._downtime.note_batch(header))

    def settle_before_stop(self) -> None:
        """Before a stop, account for the frames and the time that no DSP stage will now report."""
        self._settle_stages(list(dead_stages(self._folder)), "")
        self._count_downtime(self._downtime.stop())

    def _settle_stages(self, dead: list[tuple[str, int]], live_dsp_id: str) -> None:
        """Count as unknown the frames that dead DSP stages produced and never delivered."""
        for dsp_id, produced in dead:
            if dsp_id != live_dsp_id:  # That stage's last batches may still be on the link.
                self.ledger.count_dead_dsp(dsp_id, produced)
                self._settled_stages.add(dsp_id)

    def note_gaps(self, gaps: list[Gap]) -> None:
        """Add gaps to the node's own list. While the disk fails they merge, to bound memory."""
        recent_ns = self._journal.covered_ns - 2 * BUCKET_NS
        if not self._last_commit_failed:
            self._open_gaps = {k: v for k, v in self._open_gaps.items() if v[1].to_ns > recent_ns}
        for gap in gaps:
            key = gap.cause_key if self._last_commit_failed else gap.exact_key
            if key in self._open_gaps:
                number, earlier = self._open_gaps[key]
                whole = earlier.merged(gap)
            else:
                number, whole, self._next_gap = self._next_gap, gap, self._next_gap + 1
            self._open_gaps[key], self._changes.gaps[number] = (number, whole), whole

    def note_depth(self, frames: int) -> None:
        self._peak_depth = max(self._peak_depth, frames)

    def _needs_sync(self, now_ns: int) -> bool:
        """Return whether the next checkpoint must be a synced commit, and not an interim one."""
        changes, uploaders = self._changes, self._uploaders.values()
        if changes.gaps or changes.segments or self.error:
            self._sync_all_until_ns = now_ns + SYNC_AFTER_LOSS_NS
        behind = self.backlog.oldest_s > 0 and any(uploader.wants_batch for uploader in uploaders)
        return (
            now_ns < self._sync_all_until_ns
            or now_ns - self._committed_ns >= (BUCKET_NS if uploaders else CALM_COMMIT_NS)
            or bool(
                changes.decoder_starts
                or self._settled_stages
                or behind
                or (self.submitter and self.submitter.wants_batch)
                or (uploaders and changes.records)
            )
            or self.remote != self._committed_remote
        )

    def commit(self, status: Status, done: Callable[..., None], lazily: bool = False) -> None:
        """Start to write a checkpoint of `status`. Give `note_gaps` all of its gaps first.

        With `lazily`, an interim checkpoint is written unless a synced commit is needed. `done` is
        called on the disk's thread when a synced commit ends.
        """
        journal, clocks, gauges = self._journal, self._clocks, status.gauges
        sealed, changes = self.spill.seal(self.running_ns), self._changes
        journal.note_peaks(
            depth_frames=self._peak_depth, capacity_frames=gauges.capacity_frames,
            spill_bytes=gauges.spill_bytes, outbox_bytes=status.outbox.nbytes,
        )  # fmt: skip
        self._peak_depth, now_ns = 0, clocks.monotonic_ns()
        changes.segments |= self.spill.take_changes()
        # Central counts the settling records by their position, so they are never condensed.
        first = self._settling_records if changes.decoder_starts else 0
        if len(changes.records) - first > MAX_UNWRITTEN:
            changes.records[first:] = condensed(changes.records[first:], MAX_UNWRITTEN // 2)
        changes.records += self.recorder.take_due(now_ns, everything=status.stopped)
        self._number += 1
        checkpoint = Checkpoint(
            status=status,
            produced_by_stage=dict(self.ledger.produced_by_dsp),
            batches_taken=self.ledger.counted_batches,
            wear=self.spill.write_budget,
            next_gap=self._next_gap,
            ledger_id=self._ledger_id,
            number=self._number,
            remote=self.remote,
            supervisor_id=self._supervisor_id,
            missions=self.missions.labels,
            covered_ns=journal.covered_ns,
            running_ns=self.running_ns,
            boot_id=clocks.boot_id,
            uptime_ns=clocks.uptime_ns(),
            accounted_to=self._downtime.accounted_to,
            unmeasured=self._downtime.unmeasured,
            open_records=self.recorder.records_for_recovery(),
            in_memory=journal.in_memory_reports(),
        )
        if lazily and not self._needs_sync(now_ns):
            checkpoint.open_records[:0] = changes.records
            self._writing = self._disk.submit(
                self._write_interim, checkpoint, self._committed_number
            )
            return
        self._changes, self._committed_ns = Changes(), now_ns
        self._committed_number, self._committed_remote = self._number, self.remote
        self._writing = self._disk.submit(
            self._write, checkpoint, changes, sealed, list(self._settled_stages)
        )
        self._writing.add_done_callback(done)

    def wait(self, seconds: float) -> None:
        """Block until the checkpoint in progress is written, for at most `seconds`."""
        wait([self._writing] if self._writing else [], seconds)

    def poll(self, dispatcher: Dispatcher, live_dsp_id: str, done: Callable[..., None]) -> None:
        """Act on the writes and reads that have ended, and start to read the next spill segment."""
        # The read is checked first, so that a failed write that explains its failure is seen too.
        has_read = self._reading is not None and self._reading[1].done()
        if self._writing and self._writing.done():
            self._after_write(self._writing.result(), dispatcher, live_dsp_id)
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
                        "dropped" if lost else "cannot account for", segment.frames,
                        in_words(error),
                    )  # fmt: skip
                    dispatcher.losses.lose(lost)
        if self._reading is None and (wanted := self.spill.segment_to_load()):
            self._reading = wanted, self._disk.submit(self._read_segment, wanted)
            self._reading[1].add_done_callback(done)

    def _after_write(self, written: WriteResult, dispatcher: Dispatcher, live_dsp_id: str) -> None:
        for number in written.failed_segments:
            dispatcher.drop_segment(number, Reason.SNR)
        self._last_commit_failed = written.uncommitted is not None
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
        for dsp_id in written.removed_tallies:
            self._settled_stages.discard(dsp_id)
            self.ledger.produced_by_dsp.pop(dsp_id, None)
        self._settle_stages(written.dead_stages, live_dsp_id)

    def _segment_path(self, number: int) -> Path:
        return self._folder / "spill" / f"{number:010d}.segment"

    def _read_segment(self, segment: Segment) -> Batch:
        write_mark(self._folder, max(segment.number, self._last_doubtful_segment))
        batch = spill_format.from_bytes(segment, self._segment_path(segment.number).read_bytes())
        if not self._protocol.can_decode(batch.signal):
            raise BadBatchError(
                f"the segment is not {self._protocol.title}; give each protocol its own --state"
            )
        return batch

    def _write_segment(self, segment: Segment, batch: Batch) -> None:
        path = self._segment_path(segment.number)
        path.parent.mkdir(FOLDER_MODE, exist_ok=True)
        with open(path, "wb", opener=private_opener) as file:
            file.write(spill_format.to_bytes(segment, batch))
            file.flush()
            os.fsync(file.fileno())
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def _write_interim(self, checkpoint: Checkpoint, follows: int) -> WriteResult:
        try:
            self._store.write_interim(checkpoint, follows)
        except OSError as error:
            return WriteResult(error=str(error.strerror))
        return WriteResult(dead_stages=list(dead_stages(self._folder)))

    def _write(
        self,
        checkpoint: Checkpoint,
        changes: Changes,
        sealed: list[tuple[Segment, Batch]],
        settled: list[str],
    ) -> WriteResult:
        """Write the new segments, commit, and delete the files that the commit made obsolete."""
        written = WriteResult()
        for segment, batch in sealed:
            try:
                self._write_segment(segment, batch)
            except OSError as error:
                written.failed_segments.append(segment.number)
                written.error = str(error.strerror)
                self._delete_segment(segment.number)
        try:
            written.backlog = self._commit_or_salvage(checkpoint, changes)
        except (OSError, sqlite3.Error) as error:
            written.uncommitted, written.error = changes, in_words(error)
        else:
            if checkpoint.status.stopped:  # Every frame that this process decoded is committed.
                write_mark(self._folder, self._last_doubtful_segment)
            for dsp_id in settled:
                with contextlib.suppress(OSError):
                    remove_tally(self._folder, dsp_id)
                    written.removed_tallies.append(dsp_id)
        for uploader in self._uploaders.values():
            uploader.trouble = written.error and f"cannot write to its disk: {written.error}"
        for number, left in changes.segments.items():
            if left is None:  # Even after a failed commit, since this may free the space it needs.
                self._delete_segment(number)
        written.dead_stages = list(dead_stages(self._folder))
        return written

    def _commit_or_salvage(self, checkpoint: Checkpoint, changes: Changes) -> Backlog:
        try:
            return self._commit(checkpoint, changes)
        except sqlite3.Error as error:
            if not is_damage(error):
                raise
        self._store.salvage()
        if self.submitter:
            self.submitter.recounts = True
        return self._commit(checkpoint, changes)

    def _commit(self, checkpoint: Checkpoint, changes: Changes) -> Backlog:
        """Commit the ledger and the outbox together, and give each uploader its next records."""
        now_ns, status = self._clocks.monotonic_ns(), checkpoint.status
        receipts = {name: r for name, box in self._uploaders.items() if (r := box.receipt())}
        batches: dict[str, RecordBatch] = {}
        after_commit: list[Callable[[], None]] = []

        def cycle(db: sqlite3.Connection) -> None:
            elapsed_s = (now_ns - self._written_ns) * 1e-9
            handed, status.outbox = self._outbox.cycle(
                db, changes.records, receipts, elapsed_s, status.at_ns
            )
            batches.update(handed)
            if self.submitter:
                status.submissions, committed = self.submitter.cycle(db)
                after_commit.append(committed)

        self._store.commit(checkpoint, changes, cycle)
        for committed in after_commit:
            committed()
        self._written_ns = now_ns
        snapshot = StatusSnapshot(
            self._ledger_id, checkpoint.number, status, checkpoint.remote.results, self.decoder_id,
            checkpoint.remote.refusals,
        )  # fmt: skip
        for name, uploader in self._uploaders.items():
            uploader.post(snapshot, batches.get(name))
        return status.outbox

    def close(self) -> None:
        self._disk.shutdown()
        self._store.close()

    def _delete_segment(self, number: int) -> None:
        with contextlib.suppress(OSError):
            self._segment_path(number).unlink()
