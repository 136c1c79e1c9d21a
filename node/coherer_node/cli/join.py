"""The command `coherer join`, which enrols a node with central."""

import contextlib
import os
import socket
import ssl
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path

import click

from coherer_core.errors import InputError, in_words
from coherer_core.printing import print_secret
from coherer_core.private_files import SERVICE_SETTINGS, make_secret_private, replace_file
from coherer_core.text_files import read_text_file
from coherer_node.cli.help_pages import GroupedCommand

TIMEOUT_S = 30  # A longer wait allows for a slower link, and delays the error for a wrong URL.


def _table_writer(config: Path) -> Callable[[dict[str, str]], None]:
    """Check that the settings can be rewritten, and return a function that adds central's table."""
    import tomlkit

    path = config.resolve()
    try:
        document = tomlkit.parse(read_text_file(config))
        tempfile.TemporaryFile(dir=path.parent).close()
    except tomlkit.exceptions.TOMLKitError as error:
        raise InputError(f"{config} is not valid TOML: {error}") from None
    except OSError as error:
        raise InputError(f"cannot write {config}: {error.strerror}; try sudo") from None
    if not isinstance(document.setdefault("central", {}), dict):
        raise InputError(f"`central` in {config} must be a table; remove it")

    def write(table: dict[str, str]) -> None:
        document["central"].update(table)
        make_secret_private(path)
        before = path.stat()
        mode = stat.S_IMODE(before.st_mode)
        mode &= stat.S_IRWXU if mode & stat.S_IRWXO else mode
        replace_file(path, tomlkit.dumps(document).encode(), mode, (before.st_uid, before.st_gid))

    return write


def _print_table(table: dict[str, str]) -> None:
    import tomlkit

    with contextlib.suppress(OSError):
        if stat.S_ISFIFO(os.fstat(1).st_mode):  # The pipe may lead to `tee -a /etc/coherer.toml`.
            make_secret_private(SERVICE_SETTINGS)
    print_secret(f"\n{tomlkit.dumps({'central': table})}")


@click.command(
    cls=GroupedCommand,
    examples=["coherer join https://central.example:8700 --token TOKEN --config node.toml"],
)
@click.argument("url")
@click.option(
    "--token",
    envvar="COHERER_JOIN_TOKEN",
    metavar="TOKEN",
    required=True,
    help="A join token from central. COHERER_JOIN_TOKEN sets it too.",
)
@click.option("--name", metavar="NAME", help="The node's name.  [default: the host name]")
@click.option(
    "--ca-file",
    type=click.Path(exists=True, resolve_path=True),
    metavar="FILE",
    help="Trust the certificates in this PEM file, in place of the usual ones.",
)
@click.option(
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Put the token in this settings file, and close the file to other users.",
)
def join(url: str, token: str, name: str | None, ca_file: str | None, config: Path | None) -> None:
    """Enrol this node with a central server.

    URL is central's address. The command makes a [central] table with the node's own token. It
    writes that table to the --config file, or else prints it. Restart the node afterwards.
    """
    import httpx

    keep = _table_writer(config) if config else _print_table
    name = socket.gethostname() if name is None else name

    def ask(method: str, bearer: str) -> httpx.Response:
        return httpx.request(
            method, f"{url.rstrip('/')}/api/v1/join", json={"name": name},
            headers={"Authorization": f"Bearer {bearer}"}, timeout=TIMEOUT_S,
            verify=ssl.create_default_context(cafile=ca_file),
        )  # fmt: skip

    try:
        reply = dict((answer := ask("POST", token.strip())).json())
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError, TypeError) as error:
        raise InputError(f"no central answers at {url}: {in_words(error)}") from None
    if not isinstance(reply.get("token"), str):
        raise InputError(f"central refused: {reply.get('detail', answer.status_code)}")
    table = {"url": url, "token": reply["token"]} | ({"ca_file": ca_file} if ca_file else {})
    try:
        keep(table)
    except OSError as error:
        remedy = f"have an operator run 'coherer central retire {name}', and join again"
        with contextlib.suppress(httpx.HTTPError):
            ask("DELETE", reply["token"]).raise_for_status()
            remedy = "the enrolment was taken back, so join again"
        verb = "save" if config else "print"
        raise click.ClickException(
            f"cannot {verb} the token ({error.strerror}); {remedy}"
        ) from None
