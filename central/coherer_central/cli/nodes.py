"""Enrol, list, group, mute and retire nodes."""

import csv
import sys
import time
from pathlib import Path

import click

from coherer_central.cli import opening
from coherer_central.cli.opening import changing, db, name, open_database, print_table
from coherer_central.formatting import clock, counted
from coherer_core.text_files import read_text

groups = click.option("--group", "groups", multiple=True, help="Put it in this group too.")


@click.command()
@name
@groups
@db
def add_node(name: str, groups: tuple[str, ...], db: str | None) -> None:
    """Print a new token, with which a node can write as NAME. A retired node comes back."""
    with changing(db, quietly=True) as change:
        from coherer_central.fleet import access, roster

        token, change.did = (
            access.node_token(change.db, name, change.now_ns),
            f"gave the node {name} a token",
        )
        for each in groups:
            roster.add_to(change.db, each, [name])
    click.echo(token)


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@groups
@db
def add_nodes(file: Path, groups: tuple[str, ...], db: str | None) -> None:
    """Add every node in FILE, or none, and print their names and tokens as CSV.

    FILE has a line for each: its name, and after commas any groups.
    """
    text = read_text(file)
    with changing(db, quietly=True) as change:
        from coherer_central.fleet import roster
        from coherer_central.history.export import as_text

        rows = [[*row, *groups] for row in roster.read_list(text)]
        issued = roster.enrol(change.db, rows, change.now_ns)
        change.did = f"added {counted(len(issued), 'node')} from {file.name!a}"
    lines = [("name", "token"), *((as_text(node), token) for node, token in issued.items())]
    csv.writer(sys.stdout, lineterminator="\n").writerows(lines)


@click.command()
@click.option("--group", default="", help="Put its nodes in this group.")
@opening.hours("--hours", 24, "For which it works.")
@db
def add_join_token(group: str, seconds: float, db: str | None) -> None:
    """Print a token with which any number of new nodes can run `coherer join`."""
    with changing(db, quietly=True) as change:
        from coherer_central.fleet.access import Role, checked_name, new_token

        token = new_token(
            change.db, Role.JOIN, group and checked_name(group), change.now_ns, seconds
        )
        change.did = "made a join token" + f" for {group}" * bool(group)
    click.echo(token)


@click.command()
@db
def nodes(db: str | None) -> None:
    """List the nodes, with their conditions and groups."""
    database, now_ns = open_database(db), time.time_ns()
    from coherer_central.fleet import node_state

    with database.reading() as connection:
        found = node_state.latest(connection, now_ns, with_retired=True)
    rows = [
        (
            node.name,
            "retired" if node.retired_ns else node.condition,
            clock(node.start.seen_ns) if node.start.seen_ns else "never",
            clock(node.muted_until_ns) if node.muted_until_ns else "",
            ", ".join(node.groups),
        )
        for node in found
    ]
    print_table(("node", "condition", "last upload (UTC)", "muted until", "groups"), sorted(rows))


@click.command()
@name
@click.argument("members", nargs=-1, required=True)
@click.option("--remove", is_flag=True, help="Take them out of it instead.")
@db
def group(name: str, members: tuple[str, ...], remove: bool, db: str | None) -> None:
    """Put the nodes MEMBERS in the group NAME. A node may be in several."""
    with changing(db) as change:
        from coherer_central.fleet import roster

        if not remove:
            roster.add_to(change.db, name, members)
            change.did = f"put {', '.join(members)} in {name}"
        elif roster.remove_from(change.db, name, members) == len(set(members)):
            change.did = f"took {', '.join(members)} out of {name}"
        else:
            raise click.UsageError(f"Not all of them are in {name!r}, so none was taken out.")


@click.command()
@name
@opening.hours("--hours", 24, "With 0 it is no longer muted.")
@db
def mute(name: str, seconds: float, db: str | None) -> None:
    """Keep the node NAME's alerts from the webhook for a while."""
    with changing(db) as change:
        from coherer_central.fleet import roster

        until_ns = change.now_ns + int(seconds * 1e9) if seconds else None
        roster.mute(change.db, name, until_ns)
        change.did = f"muted {name} until {clock(until_ns)} UTC" if until_ns else f"unmuted {name}"


@click.command()
@name
@db
def retire(name: str, db: str | None) -> None:
    """Take the node NAME out of the fleet. Its history stays, and `add-node` brings it back."""
    with changing(db) as change:
        from coherer_central.fleet import roster

        count = roster.retire(change.db, name, change.now_ns)
        change.did = f"retired {name} and revoked its {counted(count, 'token')}; its history stays"
