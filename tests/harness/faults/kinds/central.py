"""Faults at central. Each is a function of central, the fleet, and a size from 0 to 1."""

import contextlib
import sqlite3
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tests.harness.faults.central import Central
from tests.harness.faults.machine import Disk
from tests.harness.faults.node import Node
from tests.harness.faults.waiting import until

BACKUP_AGE_S = 12.0  # at least, so that a busy node has discarded some delivered raw messages


def _end(cutting_power: bool, central: Central, fleet: list[Node], size: float) -> None:
    (central.machine.cut_power if cutting_power else central.machine.kill)()
    central.start()


def _freeze(central: Central, fleet: list[Node], size: float) -> None:
    process = central.machine.processes()["supervisor"]
    process.suspend()
    time.sleep(4 * size)
    process.resume()


def _fail_disk(state: Disk, central: Central, fleet: list[Node], size: float) -> None:
    central.machine.set_disk(state)
    time.sleep(4 * size)
    central.machine.set_disk(Disk.WORKING)


def _is_refilled(node: Node, backed_up_at: float, restored_at: float) -> bool:
    """Return whether each record that the restore undid has come again, or has a gap record."""
    hole = [
        (seq, seen.record)
        for (_, seq), seen in [*node.proxy.seen.items()]
        if backed_up_at < seen.first_sent_at <= seen.stored_at < restored_at
    ]
    gaps = node.central.gaps(node.central_name, "outbox") if hole else []
    return all(
        any(
            record.partition in gap.frame_class.split(",")
            and (
                gap.first_seq <= seq <= gap.last_seq
                if gap.policy == "missing"
                else gap.policy == "drop-oldest" and gap.from_ns <= record.from_ns <= gap.to_ns
            )
            for gap in gaps
        )
        for seq, record in hole
    )


def _restore(central: Central, fleet: list[Node], size: float) -> None:
    with contextlib.ExitStack() as locks:
        for node in fleet:
            locks.enter_context(node.history_lock)
        image = Path(locks.enter_context(tempfile.TemporaryDirectory(dir=central.machine.folder)))
        address = f"{(central.machine.disk / 'central.db').as_uri()}?mode=ro"
        with (
            contextlib.closing(sqlite3.connect(address, uri=True)) as live,
            contextlib.closing(sqlite3.connect(image / "central.db")) as backup,
        ):
            live.backup(backup)
        backed_up_at = time.monotonic()
        time.sleep(BACKUP_AGE_S + 4 * size)
        central.machine.restore(image)
        restored_at = time.monotonic()
        central.start()
        for node in fleet:
            refilled = partial(_is_refilled, node, backed_up_at, restored_at)
            until(f"the records of {node.name} that central lost", refilled, 0.5)


FAULTS: dict[str, Callable[[Central, list[Node], float], None]] = {
    "kill central": partial(_end, False),
    "power cut at central": partial(_end, True),
    "freeze central": _freeze,
    "central's disk full": partial(_fail_disk, Disk.FULL),
    "central's disk broken": partial(_fail_disk, Disk.BROKEN),
    "central is restored": _restore,
}
