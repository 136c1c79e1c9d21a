"""`coherer join`."""

import socket
import ssl

import click

from coherer_core.errors import InputError

TIMEOUT_S = 30


@click.command()
@click.argument("url")
@click.option("--token", envvar="COHERER_JOIN_TOKEN", required=True, help="A join token.")
@click.option("--name", help="The node's.  [default: this machine's]")
@click.option("--ca-file", type=click.Path(exists=True, resolve_path=True), help="To trust.")
def join(url: str, token: str, name: str | None, ca_file: str | None) -> None:
    """Enrol this node with the central at URL, and print the table for its settings file."""
    import httpx
    import tomlkit

    try:
        answer = httpx.post(
            f"{url.rstrip('/')}/api/v1/join", json={"name": name or socket.gethostname()},
            headers={"Authorization": f"Bearer {token.strip()}"}, timeout=TIMEOUT_S,
            verify=ssl.create_default_context(cafile=ca_file),
        )  # fmt: skip
        said = dict(answer.json())
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError, TypeError) as error:
        raise InputError(f"no central answers at {url}: {error}") from None
    if not isinstance(said.get("token"), str):
        raise InputError(f"central refused: {said.get('detail', answer.status_code)}")
    table = {"url": url, "token": said["token"]} | ({"ca_file": ca_file} if ca_file else {})
    click.echo(f"\n{tomlkit.dumps({'central': table})}", nl=False)
