"""Play a simulated sky through a real node, and show its aircraft and its ledger."""

import contextlib
import json
import logging
import signal
import sqlite3
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from coherer_bench.modes.scene import Scene
from coherer_bench.modes.sky import RECEIVER
from coherer_bench.peers import COHERER
from coherer_node.state.store import Store
from coherer_node.status_text import describe
from coherer_queues.reports import Status

log = logging.getLogger(__name__)

AIRCRAFT = 30
REFRESH_S = 0.5
LEDGER_LINES = 17  # of the screen, that are not aircraft
COLUMNS = {
    "address": "{}", "callsign": "{}", "squawk": "{}", "altitude_ft": "{:,}", "speed_kt": "{:.0f}",
    "lat": "{:.3f}", "lon": "{:.3f}", "snr_db": "{:.0f}", "heard": "{}",
}  # fmt: skip


class Board:
    def __init__(self, state: Path) -> None:
        self._state = state
        self._aircraft: dict[str, dict[str, Any]] = {}

    def hear(self, message: dict[str, Any]) -> None:
        known = self._aircraft.setdefault(message["address"], {"heard": 0})
        known["heard"] += 1
        if message["df"] == 17 and "ground_speed_kt" in message:
            known["speed_kt"] = message["ground_speed_kt"]
        known |= {name: message[name] for name in COLUMNS if name in message}

    def _status(self) -> Status:
        with (
            contextlib.suppress(sqlite3.Error),
            contextlib.closing(Store(self._state, read_only=True)) as store,
        ):
            return store.checkpoint().status
        return Status()

    def view(self, rows: int) -> Group:
        table = Table(
            box=None, pad_edge=False, title=f"A simulated sky: {len(self._aircraft)} aircraft heard"
        )
        for name in COLUMNS:
            table.add_column(
                name, justify="left" if name in ("address", "callsign") else "right", no_wrap=True
            )
        for _, known in sorted(self._aircraft.items())[:rows]:
            table.add_row(
                *(
                    Text(form.format(known[name]) if name in known else "")
                    for name, form in COLUMNS.items()
                )
            )
        return Group(table, Text(f"\nThe node's ledger\n{describe(self._status())}"))


@contextlib.contextmanager
def _child(*arguments: str) -> Iterator["subprocess.Popen[bytes]"]:
    with subprocess.Popen([*COHERER, *arguments], stdout=subprocess.PIPE) as child:
        try:
            yield child
        except BaseException:
            child.terminate()
            raise


def run_demo(seconds: float) -> int:
    console = Console()
    with tempfile.TemporaryDirectory(prefix="coherer-demo-") as folder:
        sky, board = Path(folder, "sky.cu8"), Board(Path(folder, "state"))
        log.info("simulating %g s of sky", seconds)
        Scene(seconds, AIRCRAFT, snr_db=(8, 28), mode_ac_per_s=300).write(sky)
        flags = ("--rate", "2400000", "--lat", str(RECEIVER[0]), "--lon", str(RECEIVER[1]))
        with _child("replay", str(sky), "--state", f"{folder}/state", *flags) as node:
            assert node.stdout
            for number in (
                signal.SIGINT,
                signal.SIGTERM,
            ):  # the node drains, and then we show its ledger
                signal.signal(number, lambda *_: node.terminate())
            with Live(console=console, auto_refresh=False, transient=True) as live:
                shown = 0.0
                for record in map(json.loads, node.stdout):
                    if record["type"] == "message":
                        board.hear(record)
                    if console.is_terminal and time.monotonic() - shown > REFRESH_S:
                        shown = time.monotonic()
                        live.update(board.view(max(console.height - LEDGER_LINES, 3)), refresh=True)
        console.print(board.view(AIRCRAFT))
        return node.returncode
