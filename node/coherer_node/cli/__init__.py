"""The `coherer` command. Subcommands load on use, so that help is quick."""

import os
import sys
from importlib.metadata import entry_points
from typing import NoReturn

import click

from coherer_core.errors import InputError
from coherer_node.system.logs import log_to_stderr

ENTRY_POINT_GROUP = "coherer.commands"


class EntryPointGroup(click.Group):
    """The commands that packages register as entry points. Each is imported only when used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(entry_points(group=ENTRY_POINT_GROUP).names)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for entry in entry_points(group=ENTRY_POINT_GROUP, name=cmd_name):
            return entry.load()
        return None


@click.group(cls=EntryPointGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="coherer")
def coherer() -> None:
    """Decode frames from a software radio, and account for every one."""


def _fail(cause: str, status: int) -> NoReturn:
    click.echo(f"coherer: {' '.join(cause.split())}", err=True)
    sys.exit(status)


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # unused, and its idle threads spin
    log_to_stderr()
    try:
        sys.exit(coherer.main(prog_name="coherer", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "coherer"
        _fail(f"{error.format_message()} See '{command} --help'.", 2)
    except InputError as error:
        _fail(str(error), 2)
    except (click.ClickException, OSError) as error:
        _fail(str(error), 1)
    except click.Abort:
        sys.exit(130)
