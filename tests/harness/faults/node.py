"""Run one real node with its radio, uplink and consumers, and watch its ledger."""

import contextlib
import logging
import sqlite3
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import psutil

from coherer_bench.inspection import folder_bytes
from coherer_core.records.gaps import Gap
from coherer_core.records.totals import Totals
from coherer_node.config.paths import stream_folder
from coherer_node.state.store import Checkpoint, Store
from coherer_queues.queue.dispatcher import AGE_SHARE
from coherer_queues.queue.service_rate import BURST_S
from tests.harness.faults import audit
from tests.harness.faults.audit import ExpectedDifferences, Round
from tests.harness.faults.bursts import Bursts
from tests.harness.faults.central import Central
from tests.harness.faults.consumer import Consumer
from tests.harness.faults.cpu_wait import SAMPLE_S, CpuWait
from tests.harness.faults.machine import Disk, Machine
from tests.harness.faults.ports import unused_port
from tests.harness.faults.proxy import Proxy
from tests.harness.faults.radio import Radio
from tests.harness.faults.slack import DECODER_CRASH, SlackUse
from tests.harness.faults.uplink import Uplink
from tests.harness.faults.waiting import TIMEOUT_S, StuckError, until

log = logging.getLogger("coherer.faults")

HANG_S, MAX_AGE_S = 3.0, 1.0
MAX_STOPS = 10
MEASURE_S = 0.5  # between measurements of memory and disk, which cost more than reading the ledger
MAIN, SIDE = "air", "sea"  # the streams of a node that has two. The radio feeds the first.
SETTINGS = """
decoder = {{effort = "fast", threads = 1, max_frames_per_s = {cap}}}
queue = {{policy = "{policy}", max_frames = {audit.MAX_FRAMES}, max_age_s = {age_s}}}
spill.max_bytes = {audit.SPILL_BYTES}
outbox = {{max_bytes = {audit.OUTBOX_BYTES}, raw = "drop-oldest"}}
output = {{jsonl_port = {port}, beast_port = 0, avr_port = 0, sbs_port = 0, nmea_port = 0, \
buffer_bytes = 4096}}
node = {{metrics_port = 0, hang_s = {hang_s}}}
central = {{url = "{url}", token = "{token}"}}
"""
INPUT = 'input = {{path = "rtl_tcp://127.0.0.1:{}", protocol = "{}", rate_hz = {}}}\n'
CLIPS = 'clips = {{seconds = 0.1, after_s = 0, folder = "{}", max_per_day = 1000, \
max_bytes = 20_000_000}}\n'
SIDE_INPUT = 'streams.{} = {{input = {{protocol = "ais"}}, link = {{listen = "{}"}}}}\n'


class Node:
    """A `coherer run` process, whose decoder is capped below the radio's rate to overload it."""

    def __init__(
        self,
        folder: Path,
        central: Central,
        token: str,
        policy: str,
        with_side: bool,
        bursts: Bursts,
    ) -> None:
        self.name, self.machine = folder.name, Machine(folder, central.machine.shim)
        self.central, self.token, self.policy = central, token, policy
        self.stream = MAIN if with_side else None
        self.central_name = f"{self.name}:{MAIN}" if with_side else self.name  # at central
        self.state = stream_folder(str(self.machine.disk), self.stream)
        self.radio, self.proxy = (
            Radio(bursts, self.machine.hold_raw_clock),
            Proxy(central.port, self.stream),
        )
        self.uplink = Uplink(self.proxy.port)
        self.piped, self.fed = Consumer(self.radio), Consumer(self.radio)  # stdout, and a port
        self.port, self.link = unused_port(), f"tcp://127.0.0.1:{unused_port()}"
        self.findings: list[str] = []
        self.slack_use, self._measured_at = SlackUse(), 0.0
        self.round, self.history, self.last = Round(), ExpectedDifferences(), Checkpoint()
        self.gaps: list[Gap] = []
        self.deaths = Counter[str]()  # of each stage, since the supervisor started
        # Held while a fault needs central to keep what it has, and while central is restored.
        self.history_lock = threading.Lock()
        self._piping = threading.Thread()
        settings = SETTINGS.format(
            cap=bursts.cap_per_s, policy=policy, audit=audit, port=self.port, hang_s=HANG_S,
            age_s=MAX_AGE_S, url=self.uplink.url, token=token,
        )  # fmt: skip
        own = INPUT.format(self.radio.port, bursts.protocol, bursts.rate_hz), bursts.settings
        own += (CLIPS.format(folder / "clips"),)
        settings += "".join(f"streams.{MAIN}." * with_side + line for line in own if line)
        (folder / "node.toml").write_text(settings + SIDE_INPUT.format(SIDE, self.link) * with_side)
        threading.Thread(target=self.fed.follow, args=(self.port,), daemon=True).start()

    @property
    def totals(self) -> Totals:
        return self.last.status.totals

    def processes(self) -> dict[str, psutil.Process]:
        return self.machine.processes(self.stream)

    def start(self) -> None:
        self.piped.reading.set()
        self.until("the stages' exit", lambda: not self._piping.is_alive())
        settings, state = str(self.machine.folder / "node.toml"), str(self.machine.disk)
        process = self.machine.start(
            "run", "--config", settings, "--state", state, stdout=subprocess.PIPE
        )
        self._piping = threading.Thread(target=self.piped.read, args=(process.stdout,), daemon=True)
        self._piping.start()
        self.deaths.clear()

    def start_and_settle(self) -> None:
        """Start the node between rounds, and wait until it gets samples and has nothing pending."""
        self.poll()
        earlier = self.last.supervisor_id
        self.start()

        def hearing() -> bool:
            radio = self.last.status.health.radio
            return self.last.supervisor_id != earlier and radio is not None and not radio.trouble

        self.until("the radio's first samples", hearing)
        self.settle()

    def stop(self, expected_status: int = 0) -> None:
        assert self.machine.process
        self.machine.process.terminate()
        if (status := self.machine.process.wait(TIMEOUT_S)) != expected_status:
            raise StuckError(f"it stopped with status {status}")
        self.poll()

    def stop_and_deliver(self) -> None:
        """Stop the node with all its records at central. That may take several restarts."""
        for _ in range(MAX_STOPS):
            self.await_central()
            self.stop()
            with contextlib.closing(Store(self.state, read_only=True)) as store:
                delivered = self.proxy.cursor == store.last_seq()
            if delivered and self.proxy.present and self.proxy.present.status.stopped:
                return
            self.start_and_settle()
        raise StuckError(f"{MAX_STOPS} stops did not deliver its outbox")

    def crash(self, *names: str, at: float | None = None) -> None:
        """Record that these processes are being killed, and repair the disk for their restart."""
        at = at or time.monotonic()
        self.round.note_crash(names, at)
        starved_s = self.cpu_wait.between(at - 2 * DECODER_CRASH.seconds, at - SAMPLE_S)
        for spans in self.round.holds.values():
            spans.append([at - starved_s, at])
        self.deaths.update(names)
        if "decoder" in names and any("disk" in fault for fault in self.round.faults):
            self.poll()  # Segments that were decoded since this commit are gone.
            self.round.spilled_at_crash += self.last.status.gauges.spill_frames
        self.machine.set_disk(Disk.WORKING)

    def reload_ledger(self) -> None:
        """Read the ledger afresh after the disk was replaced, when its totals may go back."""
        self.last = Checkpoint()
        self.poll()

    def note(self, findings: Iterable[str]) -> None:
        after = " + ".join(self.round.faults) or "no fault"
        for text in findings:
            self.findings.append(f"{self.name}, after {after}: {text}")
            log.warning("%s", self.findings[-1])

    def poll(self) -> None:
        """Read the last synced commit, and check it if it is new."""
        if time.monotonic() > self._measured_at + MEASURE_S:
            self._measure()
        with (
            contextlib.suppress(sqlite3.Error),
            contextlib.closing(Store(self.state, read_only=True)) as store,
        ):
            if (last := store.synced()).number != self.last.number:
                last.status, gaps = store.snapshot(synced=True)
                self.note(audit.check_commit(self.totals, last.status.totals, gaps))
                self.last, self.gaps = last, gaps

    def _measure(self) -> None:
        self._measured_at = time.monotonic()
        with contextlib.suppress(psutil.Error):
            sizes = (process.memory_info().rss for process in self.processes().values())
            self.round.memory_bytes = max([self.round.memory_bytes, *sizes])
        self.round.disk_bytes = max(self.round.disk_bytes, folder_bytes(self.state))

    def until(self, what: str, condition: Callable[[], object]) -> None:
        def polled() -> object:
            self.poll()
            return condition()

        until(what, polled)

    def await_messages(self) -> None:
        """Wait until each reading consumer gets the message of a burst sent after this call."""
        first, reading = len(self.radio.sent_at), [self.piped, self.fed]
        reading = [consumer for consumer in reading if consumer.reading.is_set()]
        self.until("a new message", lambda: all(consumer.last >= first for consumer in reading))

    def lasted_s(self, from_s: float, to_s: float) -> float:
        """Return the length of a time in this round, less the node's waits for a CPU."""
        return to_s - from_s - self.cpu_wait.between(from_s, to_s)

    def await_commit(self) -> None:
        self.poll()
        number = self.last.number
        self.until("a commit", lambda: self.last.number > number)

    def await_central(self) -> None:
        """Wait until central has a commit that is made after this call."""
        self.poll()
        proxy, last = self.proxy, self.last

        def uploaded() -> bool:
            present = proxy.present
            return bool(present and last.number < present.number <= self.last.number)

        self.until("an upload", uploaded)

    def settle(self) -> None:
        """Silence the radio, and wait for a commit that adds nothing and has nothing pending."""
        self.radio.sending = False

        def settled() -> bool:
            before = self.totals.produced, len(self.piped.numbers)
            self.await_commit()
            after = self.totals.produced, len(self.piped.numbers)
            return after == before and not self.totals.pending

        until("an empty queue and spill", settled, 0)

    @contextlib.contextmanager
    def audited(self, faults: list[str]) -> Iterator[None]:
        """Send bursts while the caller injects a round of faults, and then audit the round."""
        radio, consumers, began = self.radio, (self.piped, self.fed), time.monotonic()
        before, processes, driver_s = self.totals, self.processes(), audit.driver_s(self.gaps)
        self.round = seen = Round(faults, sent=-len(radio.sent_at), read=-len(self.piped.numbers))
        seen.per_s = radio.bursts.per_s
        cap_per_s = radio.bursts.cap_per_s  # This bounds both the queue and a job.
        queued = min(audit.MAX_FRAMES, int(AGE_SHARE * MAX_AGE_S * cap_per_s))
        seen.queue_frames = queued + int(1 + BURST_S * cap_per_s)
        radio.waited_s, radio.sending = 0.0, True
        for consumer in consumers:
            consumer.repeats, consumer.out_of_order, consumer.stale = 0, 0, []
        self.cpu_wait = CpuWait(process.pid for process in processes.values())
        with contextlib.closing(self.cpu_wait):
            yield
            self.await_messages()
            self.await_commit()
            self.settle()
        seen.sent, seen.read = seen.sent + len(radio.sent_at), seen.read + len(self.piped.numbers)
        seen.repeats, seen.radio_waited_s = self.piped.repeats, radio.waited_s
        seen.out_of_order = sum(consumer.out_of_order for consumer in consumers)
        stale = [] if seen.delays else [*self.piped.stale, *self.fed.stale]
        seen.oldest_s = max((self.lasted_s(*times) for times in stale), default=0.0)
        seen.seconds, seen.skips_s = time.monotonic() - began, radio.skips_s(began)
        seen.driver_s = audit.driver_s(self.gaps) - driver_s
        seen.ended = {name for name, process in processes.items() if not process.is_running()}
        for name in seen.ended & (seen.frozen.keys() - seen.killed):  # It was killed as hung.
            self.crash(name, at=seen.frozen[name])
        seen.sent_in_holds = {w: radio.sent_within(seen.held_at_crashes(w)) for w in seen.holds}
        self.note(audit.check_round(seen, before, self.totals, self.slack_use))
