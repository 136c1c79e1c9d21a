"""`coherer status`."""

import contextlib
import json
import sqlite3
import time
from pathlib import Path

import click
import msgspec

from coherer_node.commands import flags
from coherer_node.commands.live import config
from coherer_queues.errors import InputError


@click.command()
@click.option("--state", help="The node's state folder, if not the default one.")
@config
@click.option(
    "--json", "as_json", is_flag=True, help="Print the summary, gauges and gap records as JSON."
)
def status(state: str | None, config: Path | None, as_json: bool) -> None:
    """Show a node's ledger and queue, running or not."""
    from coherer_node.state.folder import default_folder, in_use
    from coherer_node.state.store import Store
    from coherer_node.status_text import describe

    folder = Path(flags.load(config, {"node__state": state}).node.state or default_folder())
    try:
        with contextlib.closing(Store(folder, read_only=True)) as store:
            latest, gaps = store.snapshot()
    except (sqlite3.Error, msgspec.DecodeError) as error:
        raise InputError(
            f"no ledger can be read in {folder} ({error}); give --state a node's folder"
        ) from None
    running = in_use(folder)
    if as_json:
        more = {"running": running, "at_ns": latest.at_ns, "gauges": latest.gauges, "gaps": gaps}
        click.echo(json.dumps(latest.totals.summary() | msgspec.to_builtins(more)))
    else:
        age = f", as of {(time.time_ns() - latest.at_ns) * 1e-9:.0f} s ago" if latest.at_ns else ""
        click.echo(f"{folder}: {'running' if running else 'stopped'}{age}\n{describe(latest)}")
