"""The command `coherer import-settings`, which converts readsb's or dump1090's settings."""

import logging
from pathlib import Path

import click
import tomlkit

from coherer_core.errors import InputError, in_words
from coherer_core.text_files import read_text_file
from coherer_node.cli.help_pages import GroupedCommand
from coherer_node.modes.importing.assignments import read_assignments
from coherer_node.modes.importing.command_line import options_of, program_of
from coherer_node.modes.importing.translation import SERVICE_MAP, Translation

log = logging.getLogger(__name__)


def _one_line(text: str) -> str:
    """Replace control characters with spaces, so that the text cannot escape a TOML comment."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


@click.command(
    "import-settings",
    cls=GroupedCommand,
    examples=["coherer import-settings /etc/default/readsb > node.toml"],
)
@click.argument("file", type=click.Path(path_type=Path))
def import_settings(file: Path) -> None:
    """Convert readsb's or dump1090's settings to coherer's.

    FILE is /etc/default/readsb, dump1090-fa or dump1090-mutability. It is read, and never run. The
    settings go to standard output as TOML. Each option that cannot be carried over is named in a
    comment at the top, and on standard error.
    """
    text = read_text_file(file)
    try:
        found = read_assignments(text)
        program = program_of(file.name, text, found.values)
        options, unused = options_of(program, found)
    except ValueError as error:
        raise InputError(f"cannot import {file}: {in_words(error)}") from None
    translation = Translation(program, options)
    omitted = [
        *translation.omitted,
        *(f"{assignment}: coherer has no such setting" for assignment in unused),
        *(f"{command}: commands are never run" for command in found.commands),
    ]
    warnings = [f"not carried over: {entry}" for entry in omitted]
    if (folder := translation.tables["output"]["map"]).rstrip("/") != SERVICE_MAP:
        warnings.append(
            f"coherer.service must let the node write {folder}; "
            "name it in RuntimeDirectory if it is in /run, and otherwise in ReadWritePaths"
        )
    document = tomlkit.document()
    for comment in (f"From the settings of {program} in {file}.", *warnings, *translation.remarks):
        document.add(tomlkit.comment(_one_line(comment)))
    document.update({name: table for name, table in translation.tables.items() if table})
    for warning in warnings:
        log.warning("%s", _one_line(warning))
    click.echo(tomlkit.dumps(document).encode(), nl=False)
