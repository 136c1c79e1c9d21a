"""The command `coherer status`, which reads a node's state folder."""

import contextlib
import functools
import json
import os
import shlex
import sqlite3
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from coherer_core.errors import InputError
from coherer_core.uplink.condition import duration
from coherer_node.cli import flags
from coherer_node.cli.help_pages import GroupedCommand
from coherer_node.config.paths import STREAMS, stream_folder
from coherer_node.state.folder import in_use

if TYPE_CHECKING:
    from coherer_core.records.gaps import Gap
    from coherer_node.state.liveness import Liveness
    from coherer_node.state.store import Checkpoint

LEDGER = "ledger.db"
Folders = dict[str | None, Path]  # by the stream's name, which is None for a node's only stream

state_folder = click.option(
    "--state", metavar="FOLDER", help="The node's state folder, if it is not the default one."
)


def _lacks_ledger(folder: Path) -> bool:
    """Return whether the ledger is surely absent, as opposed to present or unreadable."""
    try:
        (folder / LEDGER).stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def stream_folders(config: Path | None, state: str | None) -> Folders:
    """Return the folders of the streams in the settings, or else of those in the state folder."""
    streams = flags.load_streams(config, {"node__state": state})
    folders = {name: stream_folder(settings.node.state, name) for name, settings in streams.items()}
    if root := folders.get(None):
        named = {path.parent.name: path.parent for path in root.glob(f"{STREAMS}/*/{LEDGER}")}
        folders = ({} if named and _lacks_ledger(root) else folders) | named
    return dict(sorted(folders.items(), key=lambda item: item[1]))


def _read_ledger(folder: Path) -> "tuple[Checkpoint, list[Gap]]":
    from coherer_node.state.store import Store

    try:
        with contextlib.closing(Store(folder, read_only=True)) as store:
            return store.checkpoint_with_gaps()
    except (sqlite3.Error, msgspec.DecodeError) as error:
        raise InputError(
            f"cannot read the ledger in {folder} ({error}); "
            "check that it is a node's state folder, and that this user may read it"
        ) from None


def read_stream(folder: Path) -> "tuple[Liveness, Checkpoint, list[Gap], float]":
    """Return a stream's state, its last checkpoint and gaps, and that checkpoint's age."""
    from coherer_node.state import liveness
    from coherer_node.system.clocks import Clocks

    # The lock is tested on both sides of the read, so that a start or a stop in between is not
    # taken for a crash.
    locked = os.access(folder, os.R_OK) and in_use(folder)
    (last, gaps), holder, clocks = _read_ledger(folder), liveness.read_holder(folder), Clocks()
    if last.uptime_ns and last.boot_id == clocks.boot_id:  # The wall clock may have been set.
        age_s = max(clocks.uptime_ns() - last.uptime_ns, 0) * 1e-9
    else:
        age_s = max(clocks.wall_ns() - last.status.at_ns, 0) * 1e-9
    return liveness.judge(locked or in_use(folder), holder, last, age_s), last, gaps, age_s


def _never_ran(folders: Folders, config: Path | None, state: str | None) -> str:
    """Return the message for streams that have no ledger, with the command that starts them."""
    places = ", ".join(map(str, folders.values()))
    if all(folder.is_dir() and in_use(folder) for folder in folders.values()):
        return f"the node in {places} is running, but has written no ledger there yet"
    command = ["coherer", "run"]
    command += ["--config", str(config)] if config else []
    command += ["--state", state] if state else []
    names = " and ".join(filter(None, folders))
    subject = "no node has run yet"
    if names:
        subject = f"the streams {names} have" if len(folders) > 1 else f"the stream {names} has"
        subject += " not run yet"
    return (
        f"{subject}: there is no ledger in {places}. Start a node with `{shlex.join(command)}`, "
        "or give --state the folder of another node"
    )


@click.command(
    cls=GroupedCommand,
    examples=["coherer status", "coherer status --state /var/lib/coherer --json"],
)
@state_folder
@flags.config_file
@click.option(
    "--json", "as_json", is_flag=True, help="Print the summary, gauges and gap records as JSON."
)
def status(state: str | None, config: Path | None, as_json: bool) -> None:
    """Show what a node has decoded and lost.

    The node may be running or stopped. The exit status is 2 if the node, or one of its streams, has
    never run.
    """
    from coherer_core.records.totals import Totals
    from coherer_node.health.status_text import describe
    from coherer_node.state.liveness import State

    folders = stream_folders(config, state)
    unused = {name: folder for name, folder in folders.items() if _lacks_ledger(folder)}
    reports: dict[str | None, dict[str, Any]] = {}
    totals = []
    for name, folder in folders.items():
        if name in unused:
            continue
        live, last, gaps, age_s = read_stream(folder)
        latest = last.status
        details = {
            "running": live.state != State.STOPPED, **live._asdict(),
            "at_ns": latest.at_ns, "gauges": latest.gauges, "gaps": gaps,
            "health": latest.health, "feeds": latest.feeds, "setup": latest.setup,
            "outbox": latest.outbox, "uplinks": latest.uplinks, "submissions": latest.submissions,
        }  # fmt: skip
        reports[name] = latest.totals.summary() | msgspec.to_builtins(details)
        totals.append(latest.totals)
        if not as_json:
            age = f", as of {duration(round(age_s))} ago" * bool(latest.at_ns)
            click.echo(f"{folder}: {live.state}{age}\n{describe(latest, live, age_s)}")
    if as_json and totals:
        running = any(report["running"] for report in reports.values())
        whole = {"running": running} | reports.pop(None, {})
        whole |= functools.reduce(Totals.plus, totals).summary()
        click.echo(json.dumps(whole | ({"streams": reports} if reports else {})))
    if unused:
        raise InputError(_never_ran(unused, config, state))
