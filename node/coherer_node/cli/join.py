"""The command `coherer join`, which enrols a node with central."""

import contextlib
import socket
import ssl

import click

from coherer_core.errors import InputError, in_words
from coherer_core.printing import print_secret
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
        print_secret(f"\n{tomlkit.dumps({'central': table})}")
    except OSError as error:
        remedy = f"have an operator run 'coherer central retire {name}', and join again"
        with contextlib.suppress(httpx.HTTPError):
            ask("DELETE", reply["token"]).raise_for_status()
            remedy = "the enrolment was taken back, so join again"
        raise click.ClickException(f"cannot print the token ({error.strerror}); {remedy}") from None
