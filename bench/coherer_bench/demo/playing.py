"""Play a simulated recording through an overloaded node, and show its targets and its losses."""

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

from coherer_bench.demo.shows import Show
from coherer_bench.inspection import COHERER, free_port
from coherer_central.cli.opening import open_database
from coherer_core.errors import InputError
from coherer_node.health.status_text import describe
from coherer_node.state.liveness import judge
from coherer_node.state.store import Checkpoint, Store

log = logging.getLogger(__name__)

REFRESH_S = 0.5
LEDGER_LINES = 24  # lines of the screen that are kept for the ledger and the headings
MIN_LIVE_ROWS = 3  # targets that are listed even on a small screen
FINAL_ROWS = 25  # targets that are listed when the demo ends
OPERATOR = "you"  # the name under which the user logs in to central
# The demo lasts seconds, so central must raise alerts and store positions sooner than usual.
CENTRAL_FLAGS = "--alert-after", "3", "--position-spacing", "2"


class Dashboard:
    """A table of the targets that the node has heard, above the node's ledger."""

    def __init__(self, show: Show, state_folder: Path) -> None:
        self._show, self._state_folder = show, state_folder
        self._rows: dict[str, dict[str, Any]] = {}  # by target

    def add_message(self, message: dict[str, Any]) -> None:
        values, columns = self._show.row(message), self._show.columns
        row = self._rows.setdefault(values[next(iter(columns))], {"heard": 0})
        row["heard"] += 1
        row |= {name: values[name] for name in columns if values.get(name) is not None}

    def _checkpoint(self) -> Checkpoint:
        """Read the node's last checkpoint, which is empty until the node has written one."""
        with (
            contextlib.suppress(sqlite3.Error),
            contextlib.closing(Store(self._state_folder, read_only=True)) as store,
        ):
            return store.checkpoint()
        return Checkpoint()

    def render(self, max_rows: int) -> Group:
        """Draw the targets with the most messages, and the ledger."""
        columns = self._show.columns
        table = Table(box=None, pad_edge=False, title=self._show.title.format(len(self._rows)))
        for name, form in columns.items():
            table.add_column(name, justify="left" if form == "{:s}" else "right", no_wrap=True)
        for row in sorted(self._rows.values(), key=lambda row: -row["heard"])[:max_rows]:
            cells = (form.format(row[n]) if n in row else "" for n, form in columns.items())
            table.add_row(*map(Text, cells))
        last = self._checkpoint()
        live = judge(not last.status.stopped, None, last, 0.0)
        ledger = Text(f"\nThe node's ledger\n{describe(last.status, live, 0.0)}")
        return Group(table, ledger)


@contextlib.contextmanager
def _run_coherer(*arguments: str, **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    with subprocess.Popen([*COHERER, *arguments], **options) as child:
        try:
            yield child
        finally:
            child.terminate()


@contextlib.contextmanager
def _run_central(folder: str) -> Iterator[tuple[list[str], Callable[[], str] | None]]:
    """Run central, if its dependencies are installed.

    Yield the flags with which a node reports to it, and a function that returns a sentence with a
    new login link. Without central, yield no flags and None.
    """
    url = f"sqlite:///{folder}/central.db"
    try:
        database = open_database(url)
    except InputError as error:
        log.info("going on without central: %s", error)
        yield [], None
        return
    from coherer_central.fleet import access, tokens

    node_token, port = access.issue_token(database, "demo", for_node=True), free_port()
    access.issue_token(database, OPERATOR, for_node=False)
    address = f"http://127.0.0.1:{port}"

    def login_hint() -> str:
        with database.writing() as db:
            link = f"{address}/login?token={tokens.login_link_token(db, OPERATOR, time.time_ns())}"
        return f"Open central with this link, which works once within 10 minutes: {link}"

    serve = "central", "serve", "--db", url, "--port", str(port), *CENTRAL_FLAGS
    with _run_coherer(*serve, stderr=subprocess.PIPE, start_new_session=True) as server:
        assert server.stderr
        if b"central is at" not in (first_line := server.stderr.readline()):
            raise OSError(f"central did not start: {first_line.decode()}")
        yield ["--central", address, "--token", node_token], login_hint


def _follow_output(node: "subprocess.Popen[bytes]", dashboard: Dashboard, console: Console) -> None:
    """Pass the node's messages to the dashboard until the node ends, and redraw a terminal."""
    assert node.stdout
    with Live(console=console, auto_refresh=False, transient=True) as live:
        drawn_s = 0.0
        for record in map(json.loads, node.stdout):
            if record["type"] == "message":
                dashboard.add_message(record)
            if console.is_terminal and time.monotonic() - drawn_s > REFRESH_S:
                drawn_s = time.monotonic()
                rows = max(console.height - LEDGER_LINES, MIN_LIVE_ROWS)
                live.update(dashboard.render(rows), refresh=True)


def _relay_log(node: "subprocess.Popen[bytes]") -> None:
    """Copy the node's log to `sys.stderr`, which Rich prints clear of the live table."""
    for line in node.stderr or ():
        sys.stderr.write(line.decode(errors="replace"))


def run_demo(show: Show, seconds: float, map_folder: str | None) -> int:
    """Run the demo, and return the node's exit status."""
    console = Console()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="coherer-demo-"))
        recording, dashboard = Path(folder, "sky.cu8"), Dashboard(show, Path(folder, "state"))
        show_flags = show.simulate(recording, seconds)
        # Central starts after the slow simulation, or it would report its node as silent.
        flags, login_hint = stack.enter_context(_run_central(folder))
        page_port = free_port()
        page_hint = f"Open the node's own page, while it plays, at http://127.0.0.1:{page_port}/"
        print(*filter(None, (login_hint and login_hint(), page_hint)), sep="\n", flush=True)
        flags += ["--http-port", str(page_port)]
        flags += ["--map", map_folder] if map_folder else []
        flags += [*show_flags, "--state", f"{folder}/state", "--mission", "demo"]
        with _run_coherer(
            "replay", str(recording), *flags, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        ) as node:
            relay = threading.Thread(target=_relay_log, args=(node,))
            relay.start()
            try:
                _follow_output(node, dashboard, console)
            except KeyboardInterrupt:
                node.terminate()
                assert node.stdout
                node.stdout.close()
                raise
            finally:
                relay.join()
            node.wait()
        console.print(dashboard.render(FINAL_ROWS))
        if login_hint and console.is_terminal and sys.stdin.isatty():
            print(login_hint())  # Rich's console would break the link across lines.
            with contextlib.suppress(KeyboardInterrupt, EOFError):
                input("Central is still running. Press Enter to stop it. ")
        return node.returncode
