"""Deliver the outbox to one reader, on a thread that repeats a batch until it is acknowledged."""

import logging
import math
import queue
import threading
import time
from collections.abc import Callable, Sequence
from typing import Protocol

import msgspec

from coherer_core.backoff import Backoff
from coherer_core.errors import in_words
from coherer_core.records.gaps import to_sentence
from coherer_core.uplink.clips import Clip
from coherer_core.uplink.condition import diagnose
from coherer_core.uplink.exchange import (
    MAX_RECORDS,
    VERSION,
    Ack,
    Command,
    DecoderStart,
    StatusSnapshot,
    Upload,
)
from coherer_core.uplink.status import Uplink
from coherer_node.outbox.pace import LONGEST_PACE_S, Pace
from coherer_node.outbox.rows import Receipt, RecordBatch, read_record
from coherer_node.system.clocks import Clocks

log = logging.getLogger(__name__)

RELIST_UPLOADS = 120  # The clips are listed again after this many uploads, even if unchanged.


class UndeliveredError(Exception):
    """The reader did not acknowledge the upload."""


class RefusedError(UndeliveredError):
    """The reader answered that the upload is too large, or that something in it is wrong."""


Transport = Callable[[Upload[msgspec.Raw]], Ack]


class Clips(Protocol):
    """Gives the uploader the list of clips, and takes the reader's answers."""

    @property
    def listing(self) -> tuple[Clip, ...]: ...

    def take(self, ack: Ack) -> None: ...


def _has_changed_condition(before: StatusSnapshot, after: StatusSnapshot) -> bool:
    return diagnose(before.status, 0)[0] != diagnose(after.status, 0)[0]


class Uploader:
    """Takes batches from the outbox, and sends them to one reader through a transport.

    The first upload holds the decoder history and no records. After that, a refused upload is
    halved until the record at fault is found.

    Records go as soon as they are committed, unless the reader asks for a slower pace. Then they
    gather until an upload is due. An event, a full batch, a changed condition, a failing disk and a
    command's result still go at once.
    """

    def __init__(self, name: str, transport: Transport, stream: str | None, clocks: Clocks) -> None:
        self._trouble = ""
        self.uplink = Uplink(name)
        self.decoder_history: Sequence[DecoderStart] = ()
        self.commands: queue.SimpleQueue[Command] = queue.SimpleQueue()
        self.clips: Clips | None = None
        self.quiet = threading.Event()  # set while the reader answers and no upload is under way
        self._listed: tuple[Clip, ...] | None = None  # the clips, as the reader last got them
        self._uploads_since_listing = 0
        self._name, self._transport, self._stream, self._clocks = name, transport, stream, clocks
        self._snapshot: StatusSnapshot | None = None
        self._batch = RecordBatch("", 0, [])
        self._ack: Ack | None = None
        self._set_aside_records = 0
        self._max_records = MAX_RECORDS  # the records in one upload
        self._delivered_number = -1  # the number of the last status snapshot
        self._pace, self._due_s = Pace(), 0.0  # by the monotonic clock; 0 stands for "at once"
        self._backoff = Backoff(jitter=0.5)
        self._history_sent = self._hurried = self._last_was_empty = False
        self._changed = threading.Condition()

    def start(self) -> None:
        threading.Thread(target=self._run, name=self._name, daemon=True).start()

    @property
    def trouble(self) -> str:
        """Why the node cannot commit, which each upload passes on."""
        return self._trouble

    @trouble.setter
    def trouble(self, text: str) -> None:
        with self._changed:
            is_news, self._trouble = bool(text) != bool(self._trouble), text
            if is_news and self._is_gathering:
                self._due_s = 0.0
                self._changed.notify_all()

    @property
    def _is_gathering(self) -> bool:
        return self._pace.is_slowed and not (self.failing or self._hurried) and self._due_s > 0

    @property
    def failing(self) -> bool:
        return bool(self.uplink.trouble)

    @property
    def wants_batch(self) -> bool:
        return not self._batch.records and not self._last_was_empty

    @property
    def all_delivered(self) -> bool:
        """Return whether the reader has every record and the latest status snapshot."""
        return (
            self._last_was_empty
            and self._snapshot is not None
            and self._delivered_number == self._snapshot.number
        )

    def receipt(self) -> Receipt | None:
        """Return the reader's latest acknowledgement, or None while a batch is undelivered.

        While records gather, the acknowledgement is repeated, so that the batch grows.
        """
        with self._changed:
            if self._batch.records and not self._is_gathering:
                return None
            if self._ack is None:
                return Receipt()
            return Receipt(self._ack.cursor, self._ack.newest_ns)

    def post(self, snapshot: StatusSnapshot, batch: RecordBatch | None) -> None:
        """Take a new snapshot and batch to send. `batch` is None while the last is undelivered."""
        with self._changed:
            before, self._snapshot = self._snapshot or snapshot, snapshot
            self._last_was_empty = batch is not None and not batch.records
            self._batch = batch or self._batch
            if self._pace.is_slowed:
                is_due = self._batch.is_urgent or _has_changed_condition(before, snapshot)
            else:
                is_due = bool(self._batch.records)
            if (is_due or snapshot.results != before.results or self._hurried) and not self.failing:
                self._due_s = 0.0
            self._changed.notify_all()

    def wait(self, seconds: float) -> None:
        """Wait up to `seconds` for the uploader to want another batch."""
        with self._changed:
            self._changed.wait_for(lambda: self.wants_batch, seconds)

    def hurry(self) -> None:
        """Send at once and stop backing off, because the node is about to stop."""
        with self._changed:
            self._hurried, self._due_s = True, 0.0
            self._changed.notify_all()

    def _run(self) -> None:
        while True:
            with self._changed:
                while self._snapshot is None or time.monotonic() < self._due_s:
                    self._changed.wait(self._due_s - time.monotonic() if self._snapshot else None)
            self.deliver_if_due(time.monotonic)

    def deliver_if_due(self, clock_s: Callable[[], float]) -> None:
        """Make one upload if it is due by the clock, and set the time of the next."""
        with self._changed:
            if (began_s := clock_s()) < self._due_s:
                return
            self._due_s = math.inf  # `post` clears this if something urgent comes meanwhile
        self.quiet.clear()
        if not (more := self.deliver()) and not self.failing:
            self.quiet.set()
        with self._changed:
            if self._hurried or not self.failing:
                self._backoff.reset()
            if self.failing:
                self._due_s = clock_s() + self._backoff.next_wait_s()
            elif more:
                self._due_s = 0.0
            else:
                wait_s = self._pace.next_wait_s(self._ack.upload_every_s if self._ack else None)
                self._due_s = min(self._due_s, began_s + wait_s)

    def deliver(self) -> bool:
        """Make one upload, and return whether there is more to send at once."""
        try:
            return self._exchange()
        except Exception as error:  # the records stay in the outbox, whatever the failure
            expected = isinstance(error, UndeliveredError | OSError)
            cause = to_sentence(in_words(error) if expected else f"an internal error, {error!r}")
            if not self.failing:
                log.warning(
                    "cannot deliver to %s: %s; records wait in the outbox", self._name, cause
                )
            self.uplink = msgspec.structs.replace(self.uplink, trouble=cause)
            return False

    def _exchange(self) -> bool:
        """Send one upload and apply its acknowledgement. Raise UndeliveredError on failure."""
        with self._changed:
            snapshot, batch, sending_history = self._snapshot, self._batch, not self._history_sent
        assert snapshot
        upload = Upload(
            VERSION, snapshot, [] if sending_history else batch.records[: self._max_records],
            to_sentence(self.trouble), self._stream, batch.writer, batch.after,
            self._clocks.wall_ns(), list(self.decoder_history) if sending_history else [],
            longest_pace_s=LONGEST_PACE_S, clips=self._clips_to_list(),
        )  # fmt: skip
        try:
            ack = self._transport(upload)
        except RefusedError as error:
            if len(upload.records) > 1:  # halving finds the record that is at fault, if one is
                self._max_records = len(upload.records) // 2
                return True
            if not upload.records:
                raise
            ack = self._set_aside(upload, str(error))
        stuck = (
            sending_history
            if ack.wants_decoder_history
            else upload.records and ack.cursor == batch.after
        )
        if ack.ledger_id != snapshot.ledger_id or stuck:
            raise UndeliveredError("the answer does not acknowledge what was sent")
        self._history_sent = not ack.wants_decoder_history
        self._note_clips(upload, ack)
        # A reader that stores only the start of a large upload would get the rest many times over.
        taken = sum(seq <= ack.cursor for seq, _ in upload.records)
        if 0 < taken < len(upload.records):
            self._max_records = taken
        else:
            self._max_records = min(2 * self._max_records, MAX_RECORDS)
        return ack.wants_decoder_history or self._acknowledged(snapshot, batch, ack)

    def _clips_to_list(self) -> tuple[Clip, ...] | None:
        """Return the list of clips if the reader may lack it. Without clips, the list is empty."""
        listing = self.clips.listing if self.clips else ()
        is_due = bool(listing) and self._uploads_since_listing >= RELIST_UPLOADS
        return listing if is_due or listing != self._listed else None

    def _note_clips(self, upload: Upload[msgspec.Raw], ack: Ack) -> None:
        self._uploads_since_listing += 1
        if ack.wants_decoder_history or ack.cursor < upload.after:  # The reader has lost its data.
            self._listed = None
        elif upload.clips is not None:
            self._listed, self._uploads_since_listing = upload.clips, 0
        if self.clips:
            self.clips.take(ack)

    def _set_aside(self, upload: Upload[msgspec.Raw], cause: str) -> Ack:
        """Send a gap record in place of the upload's only record, which the reader refused.

        The record is given up only if the reader accepts the gap record. A reader that refuses the
        rest of the upload, such as its version, refuses this too, and the record stays.
        """
        ((seq, data),) = upload.records
        lost = read_record(data).lost("refused")
        stand_in = [(seq, msgspec.Raw(msgspec.json.encode(lost)))]
        ack = self._transport(msgspec.structs.replace(upload, records=stand_in))
        if ack.cursor >= seq:
            self._set_aside_records += 1
            log.warning(
                "%s refuses record %d, of %s (%s); it is set aside, and a gap record says so",
                self._name, seq, lost.gap.frame_class, cause,
            )  # fmt: skip
        return ack

    def _acknowledged(self, snapshot: StatusSnapshot, batch: RecordBatch, ack: Ack) -> bool:
        """Apply an acknowledgement, and return whether some of the batch is still to be sent."""
        if self.failing:
            log.info("delivering to %s again", self._name)
        if ack.notice and ack.notice != self.uplink.notice:
            log.warning("%s says: %s", self._name, ack.notice)
        if went_back := ack.cursor < batch.after:
            log.warning(
                "%s lacks up to %d records that it had acknowledged; sending them again",
                self._name, batch.after - ack.cursor,
            )  # fmt: skip
        for command in ack.commands:
            self.commands.put(command)
        with self._changed:
            self.uplink = Uplink(
                self._name, "", ack.clock_error_s, ack.notice, self._set_aside_records
            )
            self._ack, self._delivered_number = ack, snapshot.number
            rest = [] if went_back else [r for r in self._batch.records if r[0] > ack.cursor]
            self._batch = RecordBatch(self._batch.writer, ack.cursor, rest)
            self._last_was_empty &= not went_back
            self._changed.notify_all()
            return bool(rest)
