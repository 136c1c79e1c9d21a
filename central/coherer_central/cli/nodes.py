"""Enrol, list, group, mute and retire nodes."""

import csv
import io
import time
from pathlib import Path

import click

from coherer_central.cli import opening
from coherer_central.cli.opening import db, logged_change, name, open_database, print_table
from coherer_central.fleet.node_lists import MAX_LIST_BYTES, read_list
from coherer_central.formatting import clock, counted
from coherer_core.spreadsheets import escape_formula
from coherer_core.text_files import read_text_file

groups = click.option(
    "--group",
    "groups",
    multiple=True,
    metavar="GROUP",
    help="Put each node in this group. Repeatable.",
)


@click.command()
@name
@groups
@db
def add_node(name: str, groups: tuple[str, ...], db: str | None) -> None:
    """Add the node NAME, and print its token.

    If the node exists, this prints another token for it. A retired node is brought back.
    """
    with logged_change(db) as change:
        from coherer_central.fleet import access, roster

        (change.secret,) = access.node_tokens(change.db, [name], change.now_ns)
        change.description = f"gave the node {name} a token"
        for each in groups:
            roster.add_to_group(change.db, each, [name])


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@groups
@click.option(
    "--header/--no-header",
    default=None,
    help="Say whether FILE starts with titles.  [default: recognise them]",
)
@db
def add_nodes(file: Path, groups: tuple[str, ...], header: bool | None, db: str | None) -> None:
    """Add every node in FILE, and print their tokens as CSV.

    FILE has a line for each node: its name, and then any groups, separated by commas. Under a
    header, only the column of names and those titled as groups are read. If any name is taken, no
    node is added.
    """
    listed = read_list(read_text_file(file, MAX_LIST_BYTES), header)
    with logged_change(db) as change:
        from coherer_central.fleet import roster

        issued = roster.enrol(change.db, [[*row, *groups] for row in listed.rows], change.now_ns)
        change.description = f"added {counted(len(issued), 'node')} from {file.name!a}"
        lines = [(escape_formula(node), token) for node, token in issued.items()]
        csv.writer(table := io.StringIO(), lineterminator="\n").writerows(lines)
        change.secret = f"name,token\n{table.getvalue().rstrip()}"
    if listed.unread_titles:
        click.echo(
            f"these columns were not read: {', '.join(map(repr, listed.unread_titles))}; "
            "a column of groups has a title that starts with `group`",
            err=True,
        )


@click.command()
@click.option("--group", default="", metavar="GROUP", help="Put the nodes that join in this group.")
@opening.hours("--hours", 24, "How long the token works.")
@db
def add_join_token(group: str, seconds: float, db: str | None) -> None:
    """Print a token for `coherer join`. Any number of new nodes can use it."""
    with logged_change(db) as change:
        from coherer_central.fleet.access import Role, new_token

        change.secret = new_token(change.db, Role.JOIN, group, change.now_ns, seconds)
        change.description = "made a join token" + f" for {group}" * bool(group)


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
            clock(node.decoder.seen_ns) if node.decoder.seen_ns else "never",
            clock(node.muted_until_ns) if node.muted_until_ns else "",
            ", ".join(node.groups),
        )
        for node in found
    ]
    print_table(("node", "condition", "last upload (UTC)", "muted until", "groups"), sorted(rows))


@click.command()
@name
@click.argument("members", nargs=-1, required=True)
@click.option("--remove", is_flag=True, help="Take the nodes out of the group instead.")
@db
def group(name: str, members: tuple[str, ...], remove: bool, db: str | None) -> None:
    """Put the nodes MEMBERS in the group NAME. A node may be in several groups."""
    with logged_change(db) as change:
        from coherer_central.fleet import roster

        if not remove:
            roster.add_to_group(change.db, name, members)
            change.description = f"put {', '.join(members)} in {name}"
        elif roster.remove_from_group(change.db, name, members) == len(set(members)):
            change.description = f"took {', '.join(members)} out of {name}"
        else:
            raise click.UsageError(f"Some of these nodes are not in {name!r}, so none was removed.")


@click.command()
@name
@opening.hours("--hours", 24, "How long to mute the node. With 0, the mute ends.")
@db
def mute(name: str, seconds: float, db: str | None) -> None:
    """Mute the node NAME for a while. Its alerts are not sent to the webhook."""
    with logged_change(db) as change:
        from coherer_central.fleet import roster

        change.description = roster.mute(change.db, name, seconds, change.now_ns)


@click.command()
@name
@db
def retire(name: str, db: str | None) -> None:
    """Take the node NAME out of the fleet. Its history stays, and `add-node` brings it back."""
    with logged_change(db) as change:
        from coherer_central.fleet import roster

        count = roster.retire(change.db, name, change.now_ns)
        change.description = (
            f"retired {name} and revoked its {counted(count, 'token')}; its history stays"
        )
