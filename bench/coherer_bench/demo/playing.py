"""Play a simulated sky through a real node, overload it for a while, and show what it lost."""

import contextlib
import json
import logging
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from coherer_bench.benchmarks.peers import COHERER
from coherer_bench.demo.shows import Show
from coherer_bench.inspection import free_port
from coherer_central.cli.opening import open_database
from coherer_core.errors import InputError
from coherer_core.uplink.status import Status
from coherer_node.health.status_text import describe
from coherer_node.state.store import Store

log = logging.getLogger(__name__)

REFRESH_S = 0.5
LEDGER_LINES = 20  # of the screen, that are not targets
FINAL_ROWS = 25
OPERATOR = "you"


class Dashboard:
    def __init__(self, show: Show, state: Path) -> None:
        self._show, self._state = show, state
        self._targets: dict[str, dict[str, Any]] = {}

    def hear(self, message: dict[str, Any]) -> None:
        values = self._show.values(message)
        known = self._targets.setdefault(values[next(iter(self._show.columns))], {"heard": 0})
        known["heard"] += 1
        known |= {name: values[name] for name in self._show.columns if values.get(name) is not None}

    def _status(self) -> Status:
        with (
            contextlib.suppress(sqlite3.Error),
            contextlib.closing(Store(self._state, read_only=True)) as store,
        ):
            return store.checkpoint().status
        return Status()

    def view(self, rows: int) -> Group:
        columns = self._show.columns
        table = Table(box=None, pad_edge=False, title=self._show.title.format(len(self._targets)))
        for name, form in columns.items():
            table.add_column(name, justify="left" if form == "{:s}" else "right", no_wrap=True)
        for _, known in sorted(self._targets.items(), key=lambda item: -item[1]["heard"])[:rows]:
            table.add_row(
                *(
                    Text(form.format(known[name]) if name in known else "")
                    for name, form in columns.items()
                )
            )
        ledger = Text(f"\nThe node's ledger\n{describe(self._status())}")
        return Group(table, ledger)


@contextlib.contextmanager
def _child(*arguments: str, **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    with subprocess.Popen([*COHERER, *arguments], **options) as child:
        try:
            yield child
        finally:
            child.terminate()


@contextlib.contextmanager
def _central(folder: str) -> Iterator[tuple[list[str], Callable[[], str] | None]]:
    """The flags with which a node reports to it, and what makes a line with a new login link."""
    url = f"sqlite:///{folder}/central.db"
    try:
        database = open_database(url)
    except InputError as error:
        log.info("going on without central: %s", error)
        yield [], None
        return
    from coherer_central.fleet import access, tokens

    node, port = access.issue(database, "demo", for_node=True), free_port()
    access.issue(database, OPERATOR, for_node=False)
    address = f"http://127.0.0.1:{port}"

    def invitation() -> str:
        with database.writing() as db:
            link = f"{address}/login?token={tokens.link(db, OPERATOR, time.time_ns())}"
        return f"Open central, with a link that works once within 10 minutes, at {link}"

    serve = "central", "serve", "--db", url, "--port", str(port)
    quickly = "--alert-after", "3", "--position-spacing", "2"
    with _child(*serve, *quickly, stderr=subprocess.PIPE, start_new_session=True) as server:
        assert server.stderr
        if b"central is at" not in (said := server.stderr.readline()):
            raise OSError(f"central did not start: {said.decode()}")
        yield ["--central", address, "--token", node], invitation


def _show(node: "subprocess.Popen[bytes]", dashboard: Dashboard, console: Console) -> None:
    assert node.stdout
    with Live(console=console, auto_refresh=False, transient=True) as live:
        shown = 0.0
        for record in map(json.loads, node.stdout):
            if record["type"] == "message":
                dashboard.hear(record)
            if console.is_terminal and time.monotonic() - shown > REFRESH_S:
                shown = time.monotonic()
                live.update(dashboard.view(max(console.height - LEDGER_LINES, 3)), refresh=True)


def _relay(node: "subprocess.Popen[bytes]") -> None:
    for line in node.stderr or ():
        sys.stderr.write(line.decode(errors="replace"))


def run_demo(show: Show, seconds: float, map_folder: str | None) -> int:
    console = Console()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with contextlib.ExitStack() as held:
        folder = held.enter_context(tempfile.TemporaryDirectory(prefix="coherer-demo-"))
        sky, dashboard = Path(folder, "sky.cu8"), Dashboard(show, Path(folder, "state"))
        own_flags = show.simulate(sky, seconds)
        flags, invitation = held.enter_context(_central(folder))  # now, or it would miss its node
        page_port = free_port()
        page = f"Open the node's own page, while it plays, at http://127.0.0.1:{page_port}/"
        print(*filter(None, (invitation and invitation(), page)), sep="\n", flush=True)
        flags += ["--http-port", str(page_port)]
        flags += ["--map", map_folder] if map_folder else []
        flags += [*own_flags, "--state", f"{folder}/state", "--mission", "demo"]
        with _child(
            "replay", str(sky), *flags, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        ) as node:
            # Its warnings go through our stream, which keeps them clear of the live table.
            relay = threading.Thread(target=_relay, args=(node,))
            relay.start()
            try:
                _show(node, dashboard, console)
            except KeyboardInterrupt:
                node.terminate()
                assert node.stdout
                node.stdout.close()
                raise
            finally:
                relay.join()
            node.wait()
        console.print(dashboard.view(FINAL_ROWS))
        if invitation and console.is_terminal and sys.stdin.isatty():
            print(invitation())  # not through the console, which would fold the link
            with contextlib.suppress(KeyboardInterrupt, EOFError):
                input("Central is still running. Press Enter to stop it. ")
        return node.returncode
