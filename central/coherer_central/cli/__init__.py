"""The commands under `coherer central`, which need the extra `central` to be installed."""

import click

from coherer_central.cli import backups, nodes, serving, tokens


@click.group()
def central() -> None:
    """Run the server that shows operators what their nodes lost."""


for _module in (serving, nodes, tokens, backups):
    for _command in vars(_module).values():
        if isinstance(_command, click.Command):
            central.add_command(_command)
