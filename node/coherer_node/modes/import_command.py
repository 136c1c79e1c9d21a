"""`coherer import-settings`."""

import logging
from pathlib import Path

import click
import tomlkit

from coherer_core.errors import InputError
from coherer_core.text_files import read_text
from coherer_node.modes.importing.assignments import read_assignments
from coherer_node.modes.importing.command_line import options_of, program_of
from coherer_node.modes.importing.translation import SERVICE_MAP, Translation

log = logging.getLogger(__name__)


def _line(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


@click.command("import-settings")
@click.argument("file", type=click.Path(path_type=Path))
def import_settings(file: Path) -> None:
    """Turn readsb's or dump1090's settings into ours.

    FILE is /etc/default/readsb, dump1090-fa or dump1090-mutability, and is never run. The TOML goes
    to standard output. Each option that cannot be carried over is named there and on standard
    error.
    """
    text = read_text(file)
    try:
        found = read_assignments(text)
        program = program_of(file.name, text, found.values)
        options, unused = options_of(program, found)
    except ValueError as error:
        raise InputError(f"cannot import {file}: {error}") from None
    translation = Translation(program, options)
    left = [
        *translation.left,
        *(f"{assignment}: it gives no setting of coherer's" for assignment in unused),
        *(f"{command}: a command is not run" for command in found.commands),
    ]
    warnings = [f"not carried over: {entry}" for entry in left]
    if (folder := translation.tables["output"]["map"]).rstrip("/") != SERVICE_MAP:
        warnings.append(
            f"coherer.service must let the node write {folder}; "
            "name it in RuntimeDirectory if it is in /run, and else in ReadWritePaths"
        )
    document = tomlkit.document()
    for comment in (f"From the settings of {program} in {file}.", *warnings, *translation.remarks):
        document.add(tomlkit.comment(_line(comment)))
    document.update({name: table for name, table in translation.tables.items() if table})
    for warning in warnings:
        log.warning("%s", _line(warning))
    click.echo(tomlkit.dumps(document).encode(), nl=False)
