"""The commands under `coherer central`, which need the extra `central` to be installed."""

import io
import sys

import click

from coherer_central.cli import backups, nodes, serving, tokens


@click.group()
def central() -> None:
    """Run the server that shows operators what their nodes lost."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # The terminal may lack a name's letters.
        sys.stdout.reconfigure(errors="backslashreplace")


for _module in (serving, nodes, tokens, backups):
    for _command in vars(_module).values():
        if isinstance(_command, click.Command):
            central.add_command(_command)
