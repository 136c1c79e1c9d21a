"""Decode a list of recordings, and count the outcomes. One that fails does not stop the rest."""

import contextlib
import errno
import functools
import io
import logging
import os
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import msgspec

from coherer_core.errors import InputError, in_words
from coherer_core.records.totals import Totals
from coherer_dsp.recordings.finding import Found
from coherer_node.bulk.jobs import Job, Request, stored_files
from coherer_node.bulk.out_folder import OutFolder
from coherer_node.bulk.workers import Crash, run_on_processes
from coherer_node.outputs.writers import Writer, needs_fields
from coherer_node.pipeline.warm_up import warm_both_stages
from coherer_node.system.cores import usable_cores
from coherer_node.system.forking import can_fork
from coherer_node.system.logs import UNDIVERTED, diverted_log

log = logging.getLogger(__name__)

# After one of these errors, no later output could be written either.
FATAL_ERRORS = errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EPIPE
# A recording gets all the cores if it is over this share of one core's part of the work that is
# left. Processes are more efficient than threads, but the last could leave the other cores idle.
SHARED_SHARE = 0.25


class Note(NamedTuple):
    """A line for the log."""

    level: int
    text: str


class Outcome(NamedTuple):
    """The end of one recording's decode."""

    state: Literal["decoded", "done before", "failed"]
    totals: Totals
    error: str = ""
    fatal_errno: int = 0


Report = float | Note | Outcome | Crash  # A float is the share of the recording that is done.


def _stored_bytes(found: Found) -> int:
    """Return the size of a recording's samples on disk, by which its work is judged."""
    total = 1
    for path in stored_files(found):
        with contextlib.suppress(OSError):
            total += path.stat().st_size
    return total


def _attempt(
    request: Request, found: Found, run: Callable[[Job], None], send: Callable[[Report], None]
) -> None:
    """Decode a recording, and send its progress, its log and its outcome."""
    with diverted_log(lambda level, text: send(Note(level, text))):
        try:
            run(job := Job(request, found, send))
            outcome = Outcome("done before" if job.done_before else "decoded", job.totals)
        except Exception as error:
            known = isinstance(error, InputError | OSError)
            cause = in_words(error) if known else f"{type(error).__name__}: {error}"
            number = error.errno if isinstance(error, OSError) else None
            outcome = Outcome("failed", Totals(), cause, number if number in FATAL_ERRORS else 0)
    send(outcome)


class Decodes:
    """The decodes of some recordings. `on_progress` gets the share done and the count finished."""

    def __init__(
        self,
        request: Request,
        recordings: Sequence[Found],
        on_progress: Callable[[float, int], object] = lambda *_: None,
    ) -> None:
        self.counts, self.totals = Counter[str](), Totals()
        self.silent: list[Found] = []  # the recordings that were decoded, and gave no message
        self._request, self._recordings, self._on_progress = request, recordings, on_progress
        self._sizes = [_stored_bytes(found) for found in recordings]
        self._shares, self._bytes_done = [0.0] * len(recordings), 0.0
        self._total_bytes, self._noted = sum(self._sizes), set[str]()

    def to_writer(self, writer: Writer) -> None:
        """Write the recordings' messages one recording after another, each with its name."""
        for n, found in enumerate(self._recordings):
            name = os.fsencode(found.name).decode(errors="replace")
            self._attempt_here(n, functools.partial(Job.to_writer, writer=writer, name=name))

    def to_folder(self, folder: OutFolder) -> None:
        """Write a file for each recording. A long one gets every core, and a short one a core."""
        run, settings = functools.partial(Job.to_folder, folder=folder), self._request.settings
        cores, left_bytes = settings.decoder.threads or usable_cores(), self._total_bytes
        order = deque(sorted(range(len(self._sizes)), key=lambda n: -self._sizes[n]))
        while order and (
            cores == 1
            or self._sizes[order[0]] > SHARED_SHARE * left_bytes / cores
            or not can_fork()
        ):
            left_bytes -= self._sizes[order[0]]
            self._attempt_here(order.popleft(), run)
        if not order:
            return
        self._load_kernels(order)
        decoder = msgspec.structs.replace(settings.decoder, threads=1)
        request = replace(
            self._request, settings=msgspec.structs.replace(settings, decoder=decoder)
        )

        def work(n: int, send: Callable[[Report], None]) -> None:
            _attempt(request, self._recordings[n], run, send)

        with contextlib.closing(run_on_processes(work, order, cores)) as reports:
            for n, report in reports:
                self._take(n, report)

    def _load_kernels(self, order: Iterable[int]) -> None:
        """Load what the first usable recording needs, so that every process inherits it."""
        for n in order:
            with contextlib.suppress(Exception):  # The recording's own decode reports the error.
                with diverted_log(lambda *_: None):
                    plan = self._request.excerpt(self._recordings[n]).plan
                warm_both_stages(plan, needs_fields(plan.protocol, self._request.format))
                with contextlib.closing(Writer(io.BytesIO(), self._request.format)) as writer:
                    writer.begin(plan)
                return

    def _attempt_here(self, n: int, run: Callable[[Job], None]) -> None:
        _attempt(self._request, self._recordings[n], run, functools.partial(self._take, n))

    def _take(self, n: int, report: Report) -> None:
        name = self._recordings[n].name
        match report:
            case Crash(cause):
                self._take(n, Outcome("failed", Totals(), cause))
            case Note(level, text):
                if level >= logging.WARNING:
                    log.warning("%s: %s", name, text, extra=UNDIVERTED)
                elif (kind := text.replace(self._recordings[n].path, "")) not in self._noted:
                    self._noted.add(kind)
                    log.info("%s", text, extra=UNDIVERTED)
            case Outcome(state, totals, error, fatal_errno):
                if fatal_errno:
                    raise OSError(fatal_errno, os.strerror(fatal_errno))
                if error:
                    log.warning("%s failed: %s", name, error)
                self.counts[state] += 1
                self.totals = self.totals.plus(totals)
                if state == "decoded" and not totals.messages:
                    self.silent.append(self._recordings[n])
                self._take(n, 1.0)
            case share:
                self._bytes_done += (share - self._shares[n]) * self._sizes[n]
                self._shares[n] = share
                self._on_progress(self._bytes_done / self._total_bytes, self.counts.total())
