"""The command `coherer central serve`."""

import logging
import time
from pathlib import Path
from typing import Any

import click

from coherer_central.cli.opening import db, open_database
from coherer_central.formatting import counted
from coherer_core.errors import InputError

log = logging.getLogger(__name__)

existing_file = click.Path(exists=True, dir_okay=False, path_type=Path)


def _check_webhook(text: str) -> None:
    """Raise InputError now for a URL that could never be posted to."""
    import httpx

    try:
        url = httpx.URL(text)
        if url.scheme not in ("http", "https"):
            raise ValueError("it must start with http:// or https://")
        if not url.host or "%" in url.host or not 0 < (url.port or 80) < 65536:
            raise ValueError("it has no valid host and port")
        url.raw_host.decode().encode("idna")  # as the resolver will
    except (httpx.InvalidURL, ValueError) as error:
        raise InputError(f"--webhook is not a URL that can be used: {error}") from None


@click.command()
@db
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    metavar="ADDRESS",
    help="The address to listen on.",
)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8700, show_default=True, metavar="PORT",
    help="The TCP port to listen on. With 0, a free port is chosen.",
)  # fmt: skip
@click.option("--tls-cert", type=existing_file, help="Serve HTTPS with this PEM certificate chain.")
@click.option(
    "--tls-key", type=existing_file, help="The PEM private key, if it is in its own file."
)
@click.option("--webhook", metavar="URL", help="Post each change of an alert to this URL.")
@click.option(
    "--alert-after",
    "alert_after_s",
    metavar="SECONDS",
    type=click.IntRange(1),
    default=60,
    show_default=True,
    help="Raise an alert once a trouble has lasted this long.",
)
@click.option(
    "--position-spacing",
    metavar="SECONDS",
    type=click.IntRange(1, 3600),
    default=10,
    show_default=True,
    help="Keep one position in each such interval, for each target and node.",
)
@click.option(
    "--position-days",
    metavar="DAYS",
    type=click.IntRange(1, 3650),
    default=7,
    show_default=True,
    help="Keep positions, and each target's counts of messages, for this long.",
)
def serve(db: str | None, position_spacing: int, position_days: int, **options: Any) -> None:
    """Run the server. It stores the nodes' records, and serves the pages and the API."""
    options["webhook"] = options["webhook"] or None
    if options["webhook"]:
        _check_webhook(options["webhook"])
    if options["tls_key"] and not options["tls_cert"]:
        raise InputError("--tls-key needs --tls-cert")
    database = open_database(db)
    from coherer_central.fleet.tokens import live_tokens
    from coherer_central.ingest.rows import Retention
    from coherer_central.server import serve

    with database.reading() as connection:
        if held := sum(bool(token.held) for token in live_tokens(connection, time.time_ns())):
            log.warning(
                "%s refused since a restore; see 'coherer central reinstate --help'",
                counted(held, "held token") + (" is" if held == 1 else " are"),
            )
    serve(database, Retention(position_spacing, position_days), **options)
