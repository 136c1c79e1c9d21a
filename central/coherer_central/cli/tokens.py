"""Make, list, rotate, revoke and reinstate tokens, and end logins."""

import itertools
import time
from typing import Any

import click

from coherer_central.cli import opening
from coherer_central.cli.opening import db, logged_change, name, open_database, print_table
from coherer_central.formatting import clock, counted
from coherer_core.errors import InputError


def kind(command: opening.Command) -> opening.Command:
    """Add the flags --operator and --node to a command."""
    for each in ("operator", "node"):
        meaning = f"Choose the {each}, if a node and an operator both have this name."
        command = click.option(f"--{each}", "kind", flag_value=each, help=meaning)(command)
    return command


def _live_tokens(url: str | None) -> list[Any]:
    database = open_database(url)
    from coherer_central.fleet.tokens import live_tokens

    with database.reading() as connection:
        return list(live_tokens(connection, time.time_ns()))


@click.command()
@name
@click.option("--read-only", is_flag=True, help="Forbid commands, as for a dashboard.")
@db
def add_operator(name: str, read_only: bool, db: str | None) -> None:
    """Print a new token for the operator NAME. It can view central and send commands."""
    with logged_change(db) as change:
        from coherer_central.fleet.access import Role, new_token

        role = Role.READER if read_only else Role.OPERATOR
        change.secret = new_token(change.db, role, name, change.now_ns)
        change.description = f"gave the operator {name} a {'read-only ' * read_only}token"


@click.command()
@db
def operators(db: str | None) -> None:
    """List the operators, and count their tokens and logins."""
    found = (token for token in _live_tokens(db) if token.role not in ("node", "join"))
    people = sorted((token.name, "held" if token.held else token.role) for token in found)
    rows = []
    for person, own in itertools.groupby(people, lambda each: each[0]):
        roles = [role for _, role in own]
        rows.append((person, *map(roles.count, ("operator", "reader", "login", "held"))))
    print_table(("operator", "tokens", "read-only tokens", "logins", "held tokens"), rows)


@click.command()
@db
def tokens(db: str | None) -> None:
    """List the valid tokens and logins. Their ids are not secret; `revoke --id` takes one."""
    found = _live_tokens(db)
    from coherer_central.fleet.access import ID_CHARACTERS

    rows = [
        (
            token.hash[:ID_CHARACTERS],
            token.role,
            token.name,
            clock(token.issued_ns) if token.issued_ns else "unknown",
            clock(token.expires_ns) if token.expires_ns else "never",
            "held since a restore" if token.held else "",
        )
        for token in found
    ]
    print_table(("id", "role", "name", "issued (UTC)", "expires", ""), rows)


@click.command()
@name
@kind
@opening.hours("--grace-hours", 24, "How long the old tokens still work.")
@db
def rotate(name: str, kind: str | None, seconds: float, db: str | None) -> None:
    """Replace the tokens of the node or operator NAME.

    This prints a new token, and lets the old ones expire.
    """
    with logged_change(db) as change:
        from coherer_central.fleet.tokens import rotate

        change.secret = rotate(change.db, name, kind, seconds, change.now_ns)
        until = clock(change.now_ns + int(seconds * 1e9))
        change.description = (
            f"rotated the token of {name}; its old tokens stop working by {until} UTC"
        )
    click.echo(change.description, err=True)


@click.command()
@click.argument("name", required=False)
@kind
@click.option("--id", "token_id", metavar="ID", help="Revoke only the token or login with this id.")
@db
def revoke(name: str | None, kind: str | None, token_id: str | None, db: str | None) -> None:
    """Revoke every token of the node or operator NAME. A node's history stays."""
    if (name is None) == (token_id is None):
        raise InputError("give a name, or --id")
    with logged_change(db) as change:
        from coherer_central.fleet.tokens import revoke, revoke_by_id

        if name is not None:
            kind, count = revoke(change.db, name, kind, change.now_ns)
            change.description = f"revoked {counted(count, 'token')} of the {kind} {name}"
        elif token_id is not None:
            row = revoke_by_id(change.db, token_id)
            change.description = (
                f"revoked the {row.role} token {token_id}" + f" of {row.name}" * bool(row.name)
            )


@click.command()
@name
@click.option(
    "--url",
    default="http://127.0.0.1:8700",
    show_default=True,
    metavar="URL",
    help="The address at which a browser reaches central.",
)
@db
def login_link(name: str, url: str, db: str | None) -> None:
    """Print a login link for the operator NAME. It works once, within 10 minutes."""
    with logged_change(db) as change:
        from coherer_central.fleet.tokens import login_link_token

        token = login_link_token(change.db, name, change.now_ns)
        change.secret = f"{url.rstrip('/')}/login?token={token}"
        change.description = f"made a login link for {name}"


@click.command()
@click.argument("names", nargs=-1)
@kind
@click.option("--all-nodes", is_flag=True, help="Reinstate every node that still has a token.")
@db
def reinstate(names: tuple[str, ...], kind: str | None, all_nodes: bool, db: str | None) -> None:
    """Let the tokens that a restore holds work again, for the nodes or operators NAMES.

    First revoke any of their tokens that was revoked or replaced after the backup was made.
    """
    if not (names or all_nodes):
        raise InputError("give a name, or --all-nodes")
    with logged_change(db) as change:
        from coherer_central.fleet.tokens import reinstate

        chosen = [*names, *[None] * all_nodes]
        count = sum(reinstate(change.db, each, kind, change.now_ns) for each in chosen)
        whose = ", ".join(each or "all nodes" for each in chosen)
        change.description = f"reinstated {counted(count, 'held token')} of {whose}"


@click.command()
@name
@db
def end_logins(name: str, db: str | None) -> None:
    """Log the operator NAME out of every browser. The operator's tokens stay valid."""
    with logged_change(db) as change:
        from coherer_central.fleet.tokens import end_logins

        count = end_logins(change.db, name, change.now_ns)
        change.description = f"ended {counted(count, 'login')} of {name}"
