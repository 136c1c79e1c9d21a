"""The command `coherer install-service`, which sets a node up as a systemd service."""

import os
import shlex
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from coherer_core.errors import InputError
from coherer_core.private_files import SERVICE_SETTINGS
from coherer_node.cli.help_pages import GroupedCommand

if TYPE_CHECKING:
    from coherer_node.service.installation import Installation


def _describe(installation: "Installation") -> None:
    """Say what was found, and what will change."""
    station = installation.station
    if station.source and station.new_settings:
        click.echo(f"Found the settings of {station.source.service}.")
        click.echo("".join(f"  {warning}\n" for warning in station.source.warnings), nl=False)
    elif not (station.new_settings or installation.refusal):
        click.echo(f"The settings in {station.settings_path} are kept.")
    for decoder in station.kept:
        click.echo(f"{decoder.service} uses other ports, and is left as it is.")
    if installation.steps:
        click.echo("This command will:")
        click.echo("".join(f"  - {step.description}\n" for step in installation.steps), nl=False)


@click.command(
    "install-service",
    cls=GroupedCommand,
    examples=["coherer install-service --dry-run", "coherer install-service --root /mnt/image"],
)
@click.option(
    "--root",
    type=click.Path(file_okay=False),
    metavar="FOLDER",
    help="Read and write the files under this folder in place of /, and start nothing.",
)
@click.option("--dry-run", is_flag=True, help="List the changes, and make none.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask. With no terminal, nothing is asked.")
def install_service(root: str | None, dry_run: bool, yes: bool) -> int:
    """Set this node up as a service, or upgrade it.

    Run this with sudo. It makes the user, the rules for the radios, the unit and the settings,
    which it imports from a decoder that it finds. It then compiles the kernels, runs the doctor,
    and starts the node in that decoder's place. If the node cannot take over, the decoder is
    started again. A later run keeps the settings and the state, and changes only what is outdated.
    The exit status is 1 if a step or a check fails.
    """
    from coherer_node.service.installation import Installation
    from coherer_node.service.machine import StepError
    from coherer_node.service.sandbox import STATE, program
    from coherer_node.service.tree import Tree

    if root == "":
        raise InputError("--root is empty; give a folder")
    if root is None and os.geteuid() != 0 and (SERVICE_SETTINGS.exists() or not dry_run):
        raise InputError(
            f"only root can install the service; run: sudo {sys.argv[0]} install-service"
        )
    installation = Installation(Tree(Path(root or "/").resolve()), root is None, click.echo)
    _describe(installation)
    if installation.steps and not dry_run:
        if not yes and os.isatty(0) and not click.confirm("Go on?", err=True):
            raise click.ClickException("nothing was changed")
        os.umask(0o022)
        for kind in (signal.SIGTERM, signal.SIGHUP):  # A lost login must not leave no decoder.
            if signal.getsignal(kind) != signal.SIG_IGN:
                signal.signal(kind, signal.default_int_handler)
        try:
            installation.apply()
        except StepError as error:
            raise click.ClickException(str(error)) from None
    if installation.refusal:
        raise installation.refusal
    if not installation.steps:
        click.echo("Everything is up to date.")
    elif dry_run:
        click.echo("This was a dry run, and nothing was changed.")
    elif installation.failed_checks:
        click.echo("The service is installed. Put right what the doctor found, and run this again.")
    elif installation.station.under_systemd:
        click.echo(f"The node is running. See: sudo {shlex.join(program())} status --state {STATE}")
    else:
        click.echo("Nothing was started. The node starts when systemd boots this system.")
    return int(bool(installation.failed_checks))
