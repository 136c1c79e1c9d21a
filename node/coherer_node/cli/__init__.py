"""The `coherer` command. Subcommands load on use, so that help is quick."""

import os
import pkgutil
import sys
from typing import NoReturn

import click

from coherer_node.system.logs import log_to_stderr
from coherer_queues.errors import InputError

COMMANDS = {
    "demo": "coherer_bench.cli.commands:demo",
    "decode": "coherer_node.cli.decode:decode",
    "replay": "coherer_node.cli.live:replay",
    "run": "coherer_node.cli.live:run",
    "status": "coherer_node.cli.status:status",
    "protocols": "coherer_node.cli.protocols:protocols",
    "passes": "coherer_node.cli.passes:passes",
    "import-settings": "coherer_node.cli.import_settings:import_settings",
    "doctor": "coherer_bench.cli.commands:doctor",
    "loadtest": "coherer_bench.cli.loadtest:loadtest",
    "join": "coherer_node.cli.join:join",
    "keygen": "coherer_node.cli.live:keygen",
    "central": "coherer_central.cli:central",
    "synth": "coherer_bench.cli.commands:synth",
    "bench": "coherer_bench.cli.commands:bench",
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return pkgutil.resolve_name(COMMANDS[cmd_name]) if cmd_name in COMMANDS else None


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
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
