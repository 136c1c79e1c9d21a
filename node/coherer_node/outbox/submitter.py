"""Submit a stream's messages to a public database, through the outbox.

    decoder's thread: add ─► changes ─► disk's thread: commit ─► rows ─► own thread: send
                                ▲───────────────── outcomes ────────────────────┘

A message's row is committed at once, together with the count of its frame. It is sent only after
that, and after the previous message's success is committed. So a crash loses no message that counts
as decoded, and repeats only the one that was being sent. No sender can avoid that repeat, since a
database cannot be asked whether a post arrived.
"""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable
from urllib.parse import urlsplit

from msgspec.structs import replace

from coherer_core.backoff import Backoff
from coherer_core.kernels import Array
from coherer_core.records.gaps import to_sentence, to_word
from coherer_core.uplink.status import Submissions
from coherer_node.config.plan import Plan
from coherer_node.outbox import submissions
from coherer_node.outbox.submission_times import WRONG_CLOCK, TimeCheck, WithheldError
from coherer_node.outbox.submissions import Outcome, Submission
from coherer_node.outbox.table import PAGE_USE, SUBMISSIONS_SHARE
from coherer_node.outbox.to_database import Answer, Verdict
from coherer_node.system.clocks import Clocks

log = logging.getLogger(__name__)

MAX_UNWRITTEN = 20_000  # messages that wait in memory while the disk fails: about 20 MB
# After this many doubtful answers to one message, a later message tests the server. Fewer let a
# brief fault of the server change the order.
DOUBTS = 3
GIVEN_UP = Outcome("given up")


class Submitter:
    """Chooses the messages to submit, has the checkpointer store them, and sends them."""

    def __init__(
        self, plan: Plan, post: Callable[[dict[str, str]], Answer], clocks: Clocks,
        launched_ns: int, last: Submissions | None,
    ) -> None:  # fmt: skip
        """`launched_ns` is the uptime at the node's start, and `last` has the stored counts."""
        settings, last = plan.settings, last or Submissions()
        self._forms = plan.part("submitter")(settings.submit.callsign, settings.decoder.receiver)
        self._server = to_word(urlsplit(settings.submit.url or "").hostname or "")
        self._max_bytes = int(SUBMISSIONS_SHARE * PAGE_USE * settings.outbox.max_bytes)
        self._post, self._clocks, self._counts = post, clocks, last
        self.times = TimeCheck(plan, clocks, launched_ns, last.live_since_ns)
        self.wake: Callable[[], object] = lambda: None  # called when there is an outcome to commit
        self.recounts = True  # whether the table must be measured at the next commit
        self._changes: list[Submission | Outcome] = []  # not yet committed
        self._rows: dict[int, Submission] = {}  # the oldest that have no outcome
        self._trouble, self._warned = "", set[str]()
        self._doubts = 0  # the doubtful answers in a row
        self._backoff, self._due_s, self._allowed_s = Backoff(jitter=0.5), 0.0, 0.0
        self._changed = threading.Condition()

    def start(self) -> None:
        threading.Thread(target=self._run, name="submit", daemon=True).start()

    def _warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            log.warning("%s; 'coherer status' counts them", text)

    def _note(self, change: Submission | Outcome) -> None:
        with self._changed:
            if isinstance(change, Submission) and len(self._changes) >= MAX_UNWRITTEN:
                change = GIVEN_UP
            self._changes.append(change)
            if isinstance(change, Outcome):
                self._rows.pop(change.seq or 0, None)
                if change.kind == "withheld":
                    self._warn_once(f"not submitting messages with {change.cause}")
            self._changed.notify_all()

    def add(self, messages: Array, late: bool) -> None:
        """Take decoded messages. They are `late` if their frames waited in the spill."""
        for offer in self._forms.offers(messages):
            try:
                if offer.withheld_for:
                    raise WithheldError(offer.withheld_for)
                at_ns, boot = self.times.checked(offer.captured_ns, offer.clock, late)
                self._note(Submission(offer.form(at_ns), boot))
            except WithheldError as cause:
                self._note(Outcome("withheld", None, str(cause)))

    def _shown(self, counts: Submissions) -> Submissions:
        since_ns = self.times.live_since_ns
        return replace(counts, server=self._server, trouble=self._trouble, live_since_ns=since_ns)

    @property
    def status(self) -> Submissions:
        """The counts as of the last commit."""
        return self._shown(self._counts)

    @property
    def wants_batch(self) -> bool:
        """Whether there are changes to commit."""
        return bool(self._changes)

    @property
    def is_urgent(self) -> bool:
        """Whether a crash before the next commit would lose or repeat a message."""
        return any(isinstance(each, Submission) or each.seq for each in self._changes)

    @property
    def all_delivered(self) -> bool:
        return not (self._changes or self._counts.waiting)

    def cycle(self, db: sqlite3.Connection) -> tuple[Submissions, Callable[[], None]]:
        """Store the changes. Return the counts, and a function to call if the commit succeeds."""
        changes, before = self._changes.copy(), self._counts
        counts, rows = submissions.cycle(db, before, changes, self._max_bytes, self.recounts)

        def committed() -> None:
            if counts.given_up > before.given_up:
                self._warn_once("giving up messages to submit, as the outbox is full or damaged")
            with self._changed:
                self._counts, self.recounts = counts, False
                del self._changes[: len(changes)]
                ended = {each.seq for each in self._changes if isinstance(each, Outcome)}
                self._rows = {seq: row for seq, row in rows.items() if seq not in ended}
                self._changed.notify_all()

        return self._shown(counts), committed

    def hurry(self) -> None:
        """Try again at once, unless the server has asked for a wait. The node is about to stop."""
        with self._changed:
            self._backoff.reset()
            self._due_s = self._allowed_s
            self._changed.notify_all()

    def wait(self, seconds: float) -> None:
        """Wait up to `seconds` for an outcome to commit."""
        with self._changed:
            self._changed.wait_for(lambda: self._changes, seconds)

    @property
    def _may_send(self) -> bool:
        is_unsettled = any(isinstance(c, Outcome) and c.kind == "sent" for c in self._changes)
        return bool(self._rows) and not is_unsettled

    def _run(self) -> None:
        while True:
            with self._changed:
                while not (may_send := self._may_send) or time.monotonic() < self._due_s:
                    self._changed.wait(self._due_s - time.monotonic() if may_send else None)
            if answer := self.send():
                with self._changed:
                    self._allowed_s = time.monotonic() + answer.retry_s
                    self._due_s = max(
                        time.monotonic() + self._backoff.next_wait_s(), self._allowed_s
                    )
            else:
                self._backoff.reset()
            self.wake()

    def send(self) -> Answer | None:
        """Send the oldest row. Return the answer if it calls for a wait before the next attempt.

        A message that keeps getting doubtful answers counts as refused only if it gets another
        straight after the server has accepted a later message.
        """
        with self._changed:
            rows = list(self._rows.items()) if self._may_send else []
        if not rows:
            return None
        is_server_well = False
        if self._doubts >= DOUBTS and (later := rows[1:]):
            tested = self._attempt(*later[self._doubts % len(later)])
            is_server_well = tested.verdict is Verdict.ACCEPTED
        answer = self._attempt(*rows[0], is_server_well)
        self._doubts = self._doubts + 1 if answer.verdict is Verdict.DOUBTFUL else 0
        if answer.verdict in (Verdict.ACCEPTED, Verdict.REFUSED):
            if self._trouble:
                log.info("submitting to %s again", self._server)
            self._trouble = ""
            return None
        if not self._trouble:
            log.warning(
                "cannot submit to %s: %s; messages wait in the outbox", self._server, answer.text
            )
        self._trouble = answer.text
        return answer

    def _attempt(self, seq: int, row: Submission, is_server_well: bool = False) -> Answer:
        """Post one row, and note its outcome if it has one."""
        if self.times.is_wrong(row.boot):
            self._note(Outcome("withheld", seq, WRONG_CLOCK))
            return Answer(Verdict.REFUSED)
        try:
            answer = self._post(row.form)
        except Exception as error:  # The row stays in the outbox, whatever the failure.
            answer = Answer(Verdict.UNDELIVERED, f"an internal error, {error!r}")
        answer = answer._replace(text=to_sentence(answer.text))
        if is_server_well and answer.verdict is Verdict.DOUBTFUL:
            answer = answer._replace(verdict=Verdict.REFUSED)
        if answer.verdict is Verdict.ACCEPTED:
            if answer.date_s is not None:
                self.times.note_error(self._clocks.wall_ns() * 1e-9 - answer.date_s)
            self._note(Outcome("sent", seq))
        elif answer.verdict is Verdict.REFUSED:
            self._warn_once(f"{self._server} refuses some messages, which are set aside")
            self._note(Outcome("refused", seq, answer.text))
        return answer
