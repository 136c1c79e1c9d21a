"""The command `coherer import-settings`, which converts readsb's or dump1090's settings."""

import logging
from pathlib import Path

import click

from coherer_core.printing import print_secret
from coherer_node.cli.help_pages import GroupedCommand

log = logging.getLogger(__name__)


@click.command(
    "import-settings",
    cls=GroupedCommand,
    examples=["coherer import-settings /etc/default/readsb > node.toml"],
)
@click.argument("file", type=click.Path(path_type=Path))
def import_settings(file: Path) -> None:
    """Convert readsb's or dump1090's settings to coherer's.

    FILE is /etc/default/readsb, dump1090-fa (also for PiAware) or dump1090-mutability. It is read,
    and never run. If it has no position, PiAware's is taken. The settings go to standard output as
    TOML, and a file that receives them is closed to other users. Each option that cannot be carried
    over is named in a comment at the top, and on standard error.
    """
    from coherer_node.modes.importing.stations import DEFAULTS, import_station
    from coherer_node.service.tree import Tree

    # The file may belong to another system's tree, such as a mounted SD card.
    folder = file.parent.resolve()
    tree = Tree(folder.parents[1] if folder.match(DEFAULTS.lstrip("/")) else Path("/"))
    station = import_station(file, tree, file.name)
    for warning in station.warnings:
        log.warning("%s", warning)
    print_secret(station.settings)
