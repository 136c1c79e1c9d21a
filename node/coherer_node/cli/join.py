"""The command `coherer join`, which enrols a node with central."""

import socket
import ssl

import click

from coherer_core.errors import InputError
from coherer_node.cli.help_pages import GroupedCommand

TIMEOUT_S = 30  # A longer wait allows for a slower link, and delays the error for a wrong URL.


@click.command(
    cls=GroupedCommand,
    examples=["coherer join https://central.example:8700 --token TOKEN >> node.toml"],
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
def join(url: str, token: str, name: str | None, ca_file: str | None) -> None:
    """Enrol this node with a central server.

    URL is central's address. The command prints a [central] table with the node's own token. Add
    that table to the node's settings file.
    """
    import httpx
    import tomlkit

    try:
        answer = httpx.post(
            f"{url.rstrip('/')}/api/v1/join", json={"name": name or socket.gethostname()},
            headers={"Authorization": f"Bearer {token.strip()}"}, timeout=TIMEOUT_S,
            verify=ssl.create_default_context(cafile=ca_file),
        )  # fmt: skip
        reply = dict(answer.json())
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError, TypeError) as error:
        raise InputError(f"no central answers at {url}: {error}") from None
    if not isinstance(reply.get("token"), str):
        raise InputError(f"central refused: {reply.get('detail', answer.status_code)}")
    table = {"url": url, "token": reply["token"]} | ({"ca_file": ca_file} if ca_file else {})
    click.echo(f"\n{tomlkit.dumps({'central': table})}", nl=False)
