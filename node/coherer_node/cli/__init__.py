"""The `coherer` command. A subcommand imports its heavy parts only when it runs."""

import os
import sys
from importlib.metadata import entry_points
from typing import NoReturn

import click

from coherer_core.errors import InputError, in_words
from coherer_node.cli.help_pages import write_table
from coherer_node.system.logs import log_to_stderr

ENTRY_POINT_GROUP = "coherer.commands"
# The help lists commands in this order. It lists all others last, such as a protocol's own.
HEADINGS = {
    "Running a node": ("demo", "doctor", "run", "install-service", "status", "clip"),
    "Recordings": ("decode", "replay", "synth"),
    "Several machines": ("central", "join", "keygen"),
    "Measuring": ("loadtest", "bench"),
}


class EntryPointGroup(click.Group):
    """The commands that packages register as entry points. Each is imported only when used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(entry_points(group=ENTRY_POINT_GROUP).names)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for entry in entry_points(group=ENTRY_POINT_GROUP, name=cmd_name):
            return entry.load()
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        summaries = {
            name: command.get_short_help_str(limit=sys.maxsize)
            for name in self.list_commands(ctx)
            if (command := self.get_command(ctx, name))
        }
        columns = max(map(len, summaries), default=0)
        others = [name for name in summaries if not any(name in n for n in HEADINGS.values())]
        for heading, names in {**HEADINGS, "Other commands": others}.items():
            if rows := [(name, summaries[name]) for name in names if name in summaries]:
                write_table(formatter, heading, rows, columns)


@click.group(cls=EntryPointGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="coherer")
def coherer() -> None:
    """Decode frames from a software radio, and account for every one.

    Begin with `coherer demo`, which needs no radio. With a radio plugged in, `coherer doctor`
    checks it and `coherer run` receives. `coherer COMMAND --help` explains each command.
    """


def _fail(cause: str, status: int) -> NoReturn:
    click.echo(f"coherer: {' '.join(cause.split())}", err=True)
    sys.exit(status)


def main() -> None:
    """Run the command. A failure prints one line, and exits with 2 if the user's input is wrong."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # BLAS's idle threads would spin.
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
        _fail(in_words(error), 1)
    except click.Abort:
        sys.exit(130)
