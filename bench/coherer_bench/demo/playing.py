"""Play simulated recordings through nodes, and show the overloaded one's targets and losses."""

import contextlib
import json
import logging
import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
import webbrowser
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from coherer_bench.demo.shows import Show, Station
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
LOGIN_HINT = "Open central with this link, which works once within 10 minutes: {}"
REHEARSAL_BYTES = 1 << 16  # of the blank recording that has the kernels compiled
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
def _run_central(
    folder: Path, names: list[str]
) -> Iterator[tuple[dict[str, list[str]], Callable[[], str] | None]]:
    """Run central, if its dependencies are installed.

    Yield the flags with which each named node reports to it, and a function that returns a new
    login link. Without central, yield no flags and None.
    """
    url = f"sqlite:///{folder}/central.db"
    try:
        database = open_database(url)
    except InputError as error:
        log.info("going on without central: %s", error)
        yield {}, None
        return
    from coherer_central.fleet import access, tokens

    node_tokens = {name: access.issue_token(database, name, for_node=True) for name in names}
    access.issue_token(database, OPERATOR, for_node=False)
    port = free_port()
    address = f"http://127.0.0.1:{port}"

    def login_link() -> str:
        with database.writing() as db:
            return f"{address}/login?token={tokens.login_link_token(db, OPERATOR, time.time_ns())}"

    serve = "central", "serve", "--db", url, "--port", str(port), *CENTRAL_FLAGS
    with _run_coherer(*serve, stderr=subprocess.PIPE, start_new_session=True) as server:
        assert server.stderr
        if b"central is at" not in (first_line := server.stderr.readline()):
            raise OSError(f"central did not start: {first_line.decode()}")
        yield {n: ["--central", address, "--token", t] for n, t in node_tokens.items()}, login_link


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


def _relay_log(node: "subprocess.Popen[bytes]", prefix: str) -> None:
    """Copy a node's log to `sys.stderr`, which Rich prints clear of the live table."""
    for line in node.stderr or ():
        sys.stderr.write(prefix + line.decode(errors="replace"))


@contextlib.contextmanager
def _run_node(station: Station, *flags: str, output: bool) -> Iterator["subprocess.Popen[bytes]"]:
    """Start a station's replay. With `output`, its messages can be read from the process."""
    state = str(station.recording.with_name(station.name))
    replay = "replay", str(station.recording), *station.flags, "--state", state, *flags
    quiet = () if output else ("--output", "none")
    with _run_coherer(*replay, *quiet, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as node:
        relay = threading.Thread(target=_relay_log, args=(node, f"{station.name}: "))
        relay.start()
        try:
            yield node
        finally:
            node.terminate()
            assert node.stdout
            node.stdout.close()
            relay.join()


def _simulate(show: Show, stations: list[Station], seconds: float, folder: Path) -> None:
    """Write the recordings. For several stations, have one node compile the kernels meanwhile.

    The nodes then start together, and so hear each transmission at about the same time.
    """
    if len(stations) == 1:
        show.simulate(stations, seconds)
        return
    (blank := folder / "blank.cu8").write_bytes(bytes(REHEARSAL_BYTES))
    rehearsal = "replay", str(blank), *stations[0].flags, "--map", str(folder / "blank")
    with _run_coherer(*rehearsal, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as node:
        show.simulate(stations, seconds)
        for line in node.stderr or ():
            if b"compiling" in line:
                sys.stderr.write(line.decode(errors="replace"))
        node.wait()


def _open_browser(link: str) -> None:
    """Open a link in a graphical browser, since one in text mode would take over the terminal."""
    if sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        threading.Thread(target=webbrowser.open, args=(link,), daemon=True).start()


def run_demo(show: Show, seconds: float, map_folder: str | None) -> int:
    """Run the demo, and return the exit status of the first node that failed, or 0."""
    console = Console()
    attended = sys.stdout.isatty() and sys.stdin.isatty()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="coherer-demo-")))
        overloaded, *others = stations = show.stations(folder)
        _simulate(show, stations, seconds, folder)
        # Central starts after the slow simulation, or it would report its nodes as silent.
        uplinks, login_link = stack.enter_context(_run_central(folder, [s.name for s in stations]))
        if login_link:
            print(LOGIN_HINT.format(login_link()))
        page = f"http://127.0.0.1:{(page_port := free_port())}/"
        print(f"Open the overloaded node's own page, while it plays, at {page}", flush=True)
        own_flags = ["--http-port", str(page_port), *(["--map", map_folder] if map_folder else [])]
        nodes = []
        for station in stations:
            flags = ["--mission", "demo", *uplinks.get(station.name, [])]
            flags += [] if station in others else own_flags
            nodes.append(
                stack.enter_context(_run_node(station, *flags, output=station is overloaded))
            )
        if login_link and attended:
            _open_browser(login_link())
        dashboard = Dashboard(show, folder / overloaded.name)
        _follow_output(nodes[0], dashboard, console)
        statuses = [node.wait() for node in nodes]
        console.print(dashboard.render(FINAL_ROWS))
        if login_link and attended:
            print(LOGIN_HINT.format(login_link()))  # Rich's console would break it across lines.
            with contextlib.suppress(KeyboardInterrupt, EOFError):
                input("Central is still running. Press Enter to stop it. ")
        return next(filter(None, statuses), 0)
