"""Read and write nodes' desired states, and read the commands that a state is the sum of."""

import functools
import operator
import secrets
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from coherer_central.fleet.desired_state import (
    NEVER_NS,
    State,
    Step,
    read_change,
    read_refusals,
    read_state,
    summed,
    to_json,
)
from coherer_central.storage.tables import batches, commands, desired
from coherer_central.storage.upserts import upsert

# The results of a command that central gives, beside those that a node gives.
WAITING = ""
EXPIRED = "expired"  # The node did not confirm the command in time.
SUPERSEDED = "superseded"  # The command was undone or overridden before the node confirmed it.
PASSED_ON = "passed to its streams"

NodeIds = Sequence[int] | sa.Select[Any]  # A query suits more nodes than a statement can list.


class Desired(NamedTuple):
    """A node's row of the table `desired`. The default is for a node that has had no command."""

    state: State = State()
    revision: str = ""  # the id under which the state is sent, which is new for each change
    reported: str = ""  # the id of the last command that the node is known to have taken

    def revised(self, state: State, revision: str | None = None) -> "Desired":
        return Desired(state, revision or new_id(), self.reported)


def new_id() -> str:
    """Return a random id. A counter would repeat an id after central is restored from a backup."""
    return secrets.token_hex(8)


def load(db: sa.Connection, among: NodeIds) -> dict[int, Desired]:
    """Return the stored rows by node. A missing node gets the default."""
    rows = db.execute(sa.select(desired).where(desired.c.node.in_(among))).all()
    found = {node: Desired(read_state(state), *ids) for node, state, *ids in rows}
    return defaultdict(Desired, found)


def save(db: sa.Connection, changed: Mapping[int, Desired]) -> None:
    text_of = functools.cache(to_json)
    rows = [
        {"node": node, "state": text_of(state), "revision": revision, "reported": reported}
        for node, (state, revision, reported) in changed.items()
    ]
    upsert(db, desired, rows, replace=("state", "revision", "reported"))


def _read_step(line: str) -> Step:
    batch, change, refusals, expires_ns = line.split("\t")
    return Step(int(batch), read_change(change), read_refusals(refusals), int(expires_ns))


def steps_in_force(db: sa.Connection, among: NodeIds, now_ns: int) -> dict[int, tuple[Step, ...]]:
    """Return each node's commands, the oldest first, but for undos and undone or expired ones.

    The database joins a node's commands into one text, with a line for each, since a large fleet
    has many commands and few different lines. The JSON in a line holds no tab and no line break.
    """
    expires_ns = sa.case((commands.c.result == WAITING, commands.c.expires_ns), else_=NEVER_NS)
    line = sa.cast(commands.c.batch, sa.Text) + "\t" + commands.c.change + "\t"
    line += commands.c.refusals + "\t" + sa.cast(expires_ns, sa.Text)
    query = sa.select(commands.c.node, sa.func.aggregate_strings(line, "\n"))
    query = query.join(batches, batches.c.id == commands.c.batch).where(
        commands.c.node.in_(among), commands.c.result.not_in((EXPIRED, PASSED_ON)),
        expires_ns > now_ns, ~batches.c.undone, batches.c.undoes.is_(None),
    )  # fmt: skip
    read, by_batch = functools.cache(_read_step), operator.attrgetter("batch")
    found: dict[int, tuple[Step, ...]] = defaultdict(tuple)
    for node, text in db.execute(query.group_by(commands.c.node)):
        found[node] = tuple(sorted(map(read, text.split("\n")), key=by_batch))
    return found


def summed_again(
    db: sa.Connection, node_ids: Sequence[int], among: NodeIds, now_ns: int
) -> dict[int, Desired]:
    """Return a new revision for each node, summed from its commands. `among` selects the nodes."""
    stored, steps = load(db, among), steps_in_force(db, among, now_ns)

    @functools.cache
    def successor(earlier: State, own: tuple[Step, ...]) -> State:
        return summed(own).replacing(earlier)

    return {
        node: stored[node].revised(successor(stored[node].state, steps[node])) for node in node_ids
    }


def present(db: sa.Connection, among: NodeIds, now_ns: int) -> dict[int, State]:
    """Return the state of each node that has had a command, without the commands that expired."""
    stored = load(db, among)
    if stale := [node for node, row in stored.items() if row.state.expires_ns <= now_ns]:
        stored |= summed_again(db, stale, stale, now_ns)
    return {node: row.state for node, row in stored.items()}
