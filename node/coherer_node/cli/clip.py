"""The command `coherer clip`, which asks the node on this machine to save a clip."""

import time
from pathlib import Path

import click

from coherer_core.errors import InputError, in_words
from coherer_node.cli import flags
from coherer_node.cli.help_pages import GroupedCommand
from coherer_node.cli.status import read_stream, state_folder, stream_folders
from coherer_node.state.folder import in_use

TAKEN_S = 10.0  # the longest wait for a node to take the request
POLL_S = 0.05


@click.command(cls=GroupedCommand, examples=["coherer clip --state /var/lib/coherer"])
@state_folder
@flags.config_file
def clip(state: str | None, config: Path | None) -> None:
    """Ask a running node to save its latest samples.

    The node must run with --clip-seconds. Its log names the clip, a few seconds later.
    """
    from coherer_node.config.clipping import REQUEST_FILE

    folders = stream_folders(config, state).values()
    if not (running := [folder for folder in folders if folder.is_dir() and in_use(folder)]):
        places = ", ".join(map(str, folders))
        raise InputError(f"no node is running in {places}; give --state the node's folder")
    requests = [
        folder / REQUEST_FILE
        for folder in running
        if read_stream(folder)[1].status.setup.clip_seconds
    ]
    if not requests:
        raise InputError("the node keeps no samples; start it with --clip-seconds")
    try:
        for request in requests:
            request.touch()
    except OSError as error:
        raise InputError(f"cannot ask the node ({in_words(error)}); run this as its user") from None
    until_s = time.monotonic() + TAKEN_S
    while waiting := [request for request in requests if request.exists()]:
        if time.monotonic() > until_s:
            for request in waiting:
                request.unlink(missing_ok=True)
            raise InputError("the node does not answer; see 'coherer status'")
        time.sleep(POLL_S)
    click.echo("The node has taken the request. Its log will name the clip.")
