"""One node of the fleet, with all that surrounds it."""

import contextlib
import sqlite3
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from coherer_bench.faults import audit
from coherer_bench.faults.audit import Round
from coherer_bench.faults.consumer import Consumer
from coherer_bench.faults.machine import Machine
from coherer_bench.faults.radio import BURSTS_PER_S, RATE_HZ, Radio
from coherer_bench.faults.uplink import Uplink
from coherer_bench.watching import folder_bytes, free_port
from coherer_node.state.store import Store
from coherer_queues.ledger import Totals

PATIENCE_S = 90.0
HANG_S = 3.0
SETTINGS = """
input = {{path = "rtl_tcp://127.0.0.1:{radio}", rate_hz = {rate_hz}}}
decoder = {{effort = "fast", threads = 1, max_frames_per_s = {cap}}}
queue = {{policy = "{policy}", max_frames = {audit.MAX_FRAMES}}}
spill.max_bytes = {audit.SPILL_BYTES}
outbox.max_bytes = {audit.OUTBOX_BYTES}
output = {{jsonl_port = {port}, beast_port = 0, avr_port = 0, sbs_port = 0, buffer_bytes = 4096}}
node = {{metrics_port = 0, hang_s = {hang_s}}}
central = {{url = "{url}", token = "{token}"}}
"""


class StuckError(Exception):
    """A node or central has not come back."""


class Node:
    """Its decoder is capped below the radio's rate, so that its policy is always at work."""

    def __init__(
        self, folder: Path, shim: Path, policy: str, central_port: int, token: str
    ) -> None:
        self.name, self.machine = folder.name, Machine(folder, shim)
        self.radio, self.uplink = Radio(), Uplink(central_port)
        self.piped, self.fed = Consumer(self.radio), Consumer(self.radio)  # stdout, and a port
        self.findings: list[str] = []
        self.round, self.totals, self._commit = Round(), Totals(), 0
        self.hearing = False
        self._piping = threading.Thread()
        port = free_port()
        (folder / "node.toml").write_text(
            SETTINGS.format(
                radio=self.radio.port, rate_hz=RATE_HZ, cap=0.75 * BURSTS_PER_S, policy=policy,
                audit=audit, port=port, hang_s=HANG_S, url=self.uplink.url, token=token,
            )
        )  # fmt: skip
        threading.Thread(target=self.fed.follow, args=(port,), daemon=True).start()

    def start(self) -> None:
        self.until("the stages' exit", lambda: not self._piping.is_alive())
        flags = (
            "--config",
            str(self.machine.folder / "node.toml"),
            "--state",
            str(self.machine.disk),
        )
        lines = self.machine.start("run", *flags, stdout=subprocess.PIPE).stdout
        self._piping = threading.Thread(target=self.piped.read, args=(lines,), daemon=True)
        self._piping.start()

    def stop(self) -> None:
        assert self.machine.process
        self.machine.process.terminate()
        if status := self.machine.process.wait(PATIENCE_S):
            raise StuckError(f"it stopped with status {status}")
        self.look()

    def note(self, findings: Iterator[str]) -> None:
        after = ", ".join(self.round.faults) or "no fault"
        self.findings += [f"{self.name}, after {after}: invariant {text}" for text in findings]

    def look(self) -> None:
        """Check the last commit."""
        with contextlib.suppress(psutil.Error):
            sizes = (process.memory_info().rss for process in self.machine.processes().values())
            self.round.memory_bytes = max([self.round.memory_bytes, *sizes])
        self.round.disk_bytes = max(self.round.disk_bytes, folder_bytes(self.machine.disk))
        with (
            contextlib.suppress(sqlite3.Error),
            contextlib.closing(Store(self.machine.disk, read_only=True)) as store,
        ):
            commit, (status, gaps) = store.checkpoint().number, store.snapshot()
            self.note(audit.check_commit(self.totals, status.totals, gaps))
            self.totals, self._commit = status.totals, commit
            self.hearing = bool(status.health.radio and not status.health.radio.trouble)

    def until(self, what: str, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            if time.monotonic() > deadline:
                raise StuckError(f"{what} did not come in {PATIENCE_S:g} s")
            time.sleep(0.2)
            self.look()

    def await_messages(self) -> None:
        """Until both consumers have had a burst that is not yet sent, and that is committed."""
        first = len(self.radio.sent_at)
        self.until("a new message", lambda: min(self.piped.last, self.fed.last) >= first)
        self.await_commit()

    def await_commit(self) -> None:
        self.look()
        commit = self._commit
        self.until("a commit", lambda: self._commit > commit)

    def _settle(self) -> None:
        self.radio.sending, last = False, None
        while (
            last != (now := (self.totals.produced, len(self.piped.numbers))) or self.totals.pending
        ):
            last = now
            self.await_commit()

    @contextlib.contextmanager
    def audited(self) -> Iterator[None]:
        """A round: the radio sends while the caller does harm, and then all is counted."""
        before, radio, consumers = self.totals, self.radio, (self.piped, self.fed)
        self.round = seen = Round(sent=-len(radio.sent_at), read=-len(self.piped.numbers))
        radio.waited_s, radio.sending = 0.0, True
        for consumer in consumers:
            consumer.repeats = consumer.out_of_order = consumer.oldest_s = 0
        yield
        self._settle()
        seen.sent, seen.read = seen.sent + len(radio.sent_at), seen.read + len(self.piped.numbers)
        seen.repeats, seen.radio_waited_s = self.piped.repeats, radio.waited_s
        seen.out_of_order = sum(consumer.out_of_order for consumer in consumers)
        seen.oldest_s = max(consumer.oldest_s for consumer in consumers)
        self.note(audit.check_round(seen, before, self.totals))
