"""Run each of a node's streams under its own supervisor, handle signals and notify systemd."""

import contextlib
import functools
import logging
import os
import shutil
import signal
import socket
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from coherer_core.errors import InputError, in_words
from coherer_core.records.totals import Totals
from coherer_node.config.plan import Plan
from coherer_node.link.keys import read_keys
from coherer_node.outputs import ports
from coherer_node.outputs.announcement import announcement
from coherer_node.protocols.declaration import HTTP
from coherer_node.state.privacy import protect_state
from coherer_node.supervision.late_radio import await_radio
from coherer_node.supervision.process import prepare_for_copies
from coherer_node.supervision.supervisor import Supervisor
from coherer_node.system.cpu_limit import create_cpu_clocks
from coherer_node.system.memory import settle_memory

log = logging.getLogger(__name__)

# The longest path allowed for the temporary folder. The sockets' paths within it may have only 107
# bytes.
MAX_TEMP_PATH_BYTES = 70
MIN_TEMP_FREE_BYTES = 8 << 20  # room for a ledger that the state folder cannot take
WATCHDOG_INTERVAL_S = 2.0  # the interval between notifications to systemd's watchdog
STUCK_S = 5.0  # The notifications stop if a supervisor's loop has not run for this long.


def _notify_systemd(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
            sock.setblocking(False)
            sock.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)


def scratch_parent() -> str:
    """Return a folder for temporary files, in memory only if the disk is full or read-only."""
    for folder in (str(Path(os.environ.get("TMPDIR") or "/tmp").absolute()), "/tmp", "/dev/shm"):
        if (
            len(os.fsencode(folder)) <= MAX_TEMP_PATH_BYTES
            and os.access(folder, os.W_OK)
            and shutil.disk_usage(folder).free >= MIN_TEMP_FREE_BYTES
        ):
            return folder
    raise InputError("there is no room for temporary files; free some space in /tmp, or set TMPDIR")


def _check_link(plan: Plan) -> None:
    """Raise InputError if the link's keys cannot be read, or its address cannot be bound."""
    link = plan.settings.link
    if link.key_file:
        read_keys(link)
    if link.listen:
        host, _, port = link.listen.removeprefix("tcp://").rpartition(":")
        try:
            ports.listen_on(host.strip("[]").replace("*", ""), int(port)).close()
        except (OSError, ValueError) as error:
            raise InputError(
                f"cannot listen at {link.listen}: {in_words(error)}; check link.listen"
            ) from None


def _summary(plans: list[Plan], supervisors: list[Supervisor]) -> dict[str, Any]:
    """Return the summary of all streams together, and of each stream if they have names."""
    by_stream = {
        plan.stream: s.totals or Totals() for plan, s in zip(plans, supervisors, strict=True)
    }
    whole = functools.reduce(Totals.plus, by_stream.values()).summary()
    return (
        whole
        if None in by_stream
        else whole | {"streams": {n: t.summary() for n, t in by_stream.items()}}
    )


def _supervise(
    plan: Plan, number: int, supervisors: list[Supervisor], stopping: threading.Event
) -> int:
    """Run one stream, and return its exit status. Its exceptions do not end other streams."""

    def node_runs() -> bool:
        return any(other.running for other in supervisors)

    try:
        found = await_radio(plan, supervisors[number], stopping)
        status = supervisors[number].run(node_runs)
        if found.done() and not stopping.is_set():
            log.info("found %s, so the stream starts again", plan.recording.path)
            supervisors[number] = supervisors[number].successor(found.result())
            if stopping.is_set():
                supervisors[number].ask_to_stop()
            status = supervisors[number].run(node_runs)
        return status
    except Exception:
        if len(supervisors) == 1:
            raise
        log.error("the stream %s has failed\n%s", plan.stream, traceback.format_exc().rstrip())
        return 1


def run_streams(
    plans: list[Plan],
    write_summary: Callable[[dict[str, Any]], object],
    on_silence: Callable[[int], object] = lambda _: None,
) -> int:
    """Run until every stream has ended or failed, or a signal comes, and return the exit status.

    If the run succeeded but gave no message, `on_silence` is called with the number of samples.
    """
    protect_state(plans)
    with tempfile.TemporaryDirectory(prefix="coherer-", dir=scratch_parent()) as scratch:
        create_cpu_clocks(Path(scratch), plans[0].load.slower if plans[0].load else 1.0)
        supervisors, served, lines = [], set(), []
        pages: list[tuple[str, socket.socket]] = []  # Later streams share the page's port.
        for number, plan in enumerate(plans):
            _check_link(plan)
            usual = not plan.replay and plan.signal.protocol not in served
            if not plan.settings.link.connect:  # Otherwise the ports are on the decoder's machine.
                served.add(plan.signal.protocol)
            listeners = ports.listen(plan, usual, plans) + pages
            pages = [entry for entry in listeners if entry[0] == HTTP]
            supervisors.append(Supervisor(plan, Path(scratch, str(number)), listeners))
            lines.append(announcement(plan, listeners))
        for line in filter(None, lines):
            log.info("%s", line)

        stopping = threading.Event()

        def stop(*_: object) -> None:
            stopping.set()
            _notify_systemd("STOPPING=1")
            for supervisor in supervisors:
                supervisor.ask_to_stop()

        for kind in (signal.SIGINT, signal.SIGTERM):
            signal.signal(kind, stop)
        prepare_for_copies()
        settle_memory()
        _notify_systemd("READY=1")
        with ThreadPoolExecutor(len(supervisors), "supervisor") as threads:
            runs = [
                threads.submit(_supervise, plan, number, supervisors, stopping)
                for number, plan in enumerate(plans)
            ]
            while running := wait(runs, WATCHDOG_INTERVAL_S).not_done:
                pairs = list(zip(runs, supervisors, strict=True))
                if all(
                    time.monotonic() - s.last_tick_s < STUCK_S for run, s in pairs if run in running
                ):
                    _notify_systemd("WATCHDOG=1")
    write_summary(summary := _summary(plans, supervisors))
    status = max(run.result() for run in runs)
    if not (status or summary["messages"]):
        on_silence(sum(supervisor.samples for supervisor in supervisors))
    return status
