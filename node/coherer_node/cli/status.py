"""`coherer status`."""

import contextlib
import functools
import json
import sqlite3
import time
from pathlib import Path
from typing import Any

import click
import msgspec

from coherer_core.errors import InputError
from coherer_node.cli import flags


@click.command()
@click.option("--state", help="The node's state folder, if not the default one.")
@flags.config_file
@click.option(
    "--json", "as_json", is_flag=True, help="Print the summary, gauges and gap records as JSON."
)
def status(state: str | None, config: Path | None, as_json: bool) -> None:
    """Show a node's ledger and queue, running or not."""
    from coherer_core.records.totals import Totals
    from coherer_node.config.paths import STREAMS, stream_folder
    from coherer_node.health.status_text import describe
    from coherer_node.state.folder import in_use
    from coherer_node.state.store import Store

    streams = flags.load_streams(config, {"node__state": state})
    folders = {name: stream_folder(settings.node.state, name) for name, settings in streams.items()}
    if root := folders.get(None):
        named = {path.parent.name: path.parent for path in root.glob(f"{STREAMS}/*/ledger.db")}
        folders = (folders if (root / "ledger.db").exists() or not named else {}) | named
    shown: dict[str | None, dict[str, Any]] = {}
    totals = []
    for name, folder in sorted(folders.items(), key=lambda item: item[1]):
        try:
            with contextlib.closing(Store(folder, read_only=True)) as store:
                latest, gaps = store.snapshot()
        except (sqlite3.Error, msgspec.DecodeError) as error:
            raise InputError(
                f"no ledger can be read in {folder} ({error}); give --state a node's folder"
            ) from None
        running = in_use(folder)
        more = {"running": running, "at_ns": latest.at_ns, "gauges": latest.gauges, "gaps": gaps}
        more |= {"health": latest.health, "feeds": latest.feeds, "setup": latest.setup}
        more |= {"outbox": latest.outbox, "uplinks": latest.uplinks}
        shown[name] = latest.totals.summary() | msgspec.to_builtins(more)
        totals.append(latest.totals)
        if not as_json:
            age = f", as of {(time.time_ns() - latest.at_ns) * 1e-9:.0f} s ago" * bool(latest.at_ns)
            click.echo(f"{folder}: {'running' if running else 'stopped'}{age}\n{describe(latest)}")
    if as_json:
        whole = shown.pop(None, {}) | functools.reduce(Totals.plus, totals).summary()
        click.echo(json.dumps(whole | ({"streams": shown} if shown else {})))
