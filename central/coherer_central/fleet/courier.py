"""Bring each node to its desired state, through the uploads and their acknowledgements.

A snapshot names the last command that its node took. While that is not the revision of the desired
state, each acknowledgement carries the whole state. So it makes no difference whether the node was
offline, lost its state folder or is a copy, or whether central was restored from a backup.
"""

import functools
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace

from coherer_central.fleet import desired_store
from coherer_central.fleet.desired_state import (
    State,
    Step,
    read_change,
    read_refusals,
    summed,
    to_json,
    unreadable,
)
from coherer_central.fleet.desired_store import EXPIRED, PASSED_ON, SUPERSEDED, WAITING, Desired
from coherer_central.storage.tables import batches, commands
from coherer_central.storage.upserts import upsert
from coherer_core.uplink.exchange import (
    APPLIED,
    MAX_WATCHED,
    REFUSED,
    SETTINGS,
    Change,
    Command,
    Refusal,
    StatusSnapshot,
    result_of,
)

BUT_WATCH = "-but-watch"  # ends the id of the command that has a revision's other settings


def _offer(row: Desired, snapshot: StatusSnapshot) -> list[Command]:
    """Return the commands that put a node into its desired state from any other state.

    A node that refuses a command whole first gets the other settings with its present watch list,
    so that a bad entry holds nothing else back.
    """
    whole = replace(row.state.change, reset=True)
    if snapshot.refusals is not None or not whole.watch:
        return [Command(row.revision, whole)]
    others = replace(whole, watch=snapshot.status.setup.watch[:MAX_WATCHED])
    return [Command(row.revision + BUT_WATCH, others), Command(row.revision, whole)]


def _refusals_in(result: str, change: Change) -> list[Refusal]:
    """Return the part of a change to blame for the result of a node that refused the change whole.

    Such a node names the first entry of the watch list that it cannot take.
    """
    reason = result.removeprefix(REFUSED)
    for entry in change.watch or ():
        if f"watch {entry!r}" in reason:
            return [Refusal("watch", reason, entry)]
    return [Refusal(name, reason) for name in (["watch"] if change.watch else change.settings)]


def _concerns(refusal: Refusal, change: Change) -> bool:
    if refusal.entry is None:
        return refusal.setting in change.settings
    return refusal.setting == "watch" and refusal.entry in (change.watch or ())


class Courier:
    """Compares one transaction's snapshots with the desired states. Their nodes must be locked.

    It makes one statement if no node needs a change, and at most five for any number of nodes.
    """

    def __init__(self, db: sa.Connection, node_ids: Sequence[int], now_ns: int) -> None:
        self._db, self._now_ns = db, now_ns
        self._rows = desired_store.load(db, node_ids)
        self._commanded = list(self._rows)
        self._changed: dict[int, Desired] = {}
        # The state that each node has confirmed, and the new refusals of each node and batch.
        self._confirmed: dict[int, State] = {}
        self._refused: dict[tuple[int, int], Step] = {}

    @functools.cached_property
    def _steps(self) -> dict[int, tuple[Step, ...]]:
        """The commands in force at each node, which only a refusal or an expiry needs."""
        return desired_store.steps_in_force(self._db, self._commanded, self._now_ns)

    def commands_for(self, node: int, snapshot: StatusSnapshot) -> list[Command]:
        """Take in what a snapshot says of the node's settings, and return the commands to send."""
        row = before = self._rows[node]
        if row.state.expires_ns <= self._now_ns:
            row = self._summed_again(node, row)
        row = self._with_report(node, row, snapshot)
        # Without a refused setting, the state may fall back on another value that is refused.
        while refusals := unreadable(row.state.change, snapshot.status.setup):
            row = self._without(node, row, refusals)
        if not row.state.confirmed and (not row.revision or row.revision in snapshot.results):
            row = row.revised(row.state)  # A node ignores an id that it has answered before.
        if row is not before:
            self._rows[node] = self._changed[node] = row
        return [] if row.state.confirmed else _offer(row, snapshot)

    def _with_report(self, node: int, row: Desired, snapshot: StatusSnapshot) -> Desired:
        """Return a node's row after the node's report of its last command and its refusals."""
        state, last = row.state, next(reversed(snapshot.results), "")
        refusals: Sequence[Refusal] = snapshot.refusals or ()
        if last and last == row.revision and not state.confirmed:
            result = snapshot.results[last]
            if snapshot.refusals is None and result != APPLIED:
                refusals = _refusals_in(result, state.change)
                if snapshot.results.get(last + BUT_WATCH) == APPLIED:
                    state = replace(state, pending=("watch",))
            if snapshot.refusals is not None or not refusals:
                state = self._confirmed[node] = state.as_confirmed()
            row = Desired(state, last, last)
        elif last != row.reported:
            doubtful = SETTINGS if last else state.change.settings
            return Desired(state.doubting(doubtful), row.revision, last)
        elif not state.confirmed:
            return row
        refusals = [refusal for refusal in refusals if _concerns(refusal, state.change)]
        return self._without(node, row, refusals) if refusals else row

    def _without(self, node: int, row: Desired, refusals: list[Refusal]) -> Desired:
        """Add each refusal to the command that gave the setting, and return the node's new row."""
        sources, steps = dict(row.state.sources), list(self._steps[node])
        for n, step in enumerate(steps):
            if own := [each for each in refusals if sources.get(each.setting) == step.batch]:
                steps[n] = step._replace(refusals=(*step.refusals, *own))
                self._refused[node, step.batch] = steps[n]
        self._steps[node] = tuple(steps)
        return self._summed_again(node, row)

    def _summed_again(self, node: int, row: Desired) -> Desired:
        return row.revised(summed(self._steps[node]).replacing(row.state))

    def _result(self, command: sa.Row[Any], refusals: Sequence[Refusal]) -> str:
        """Return a command's result after this transaction's confirmations and refusals."""
        change, state = read_change(command.change), self._confirmed.get(command.node)
        if refusals and (state or command.result or change.without(refusals) == Change()):
            return result_of(refusals)
        if state is None:
            return command.result
        if command.undoes is not None:
            return SUPERSEDED if command.undone else APPLIED
        if command.batch in dict(state.sources).values() or change == Change():
            return APPLIED
        is_late = command.result == WAITING and command.expires_ns <= self._now_ns
        return EXPIRED if is_late else SUPERSEDED

    def write(self) -> None:
        """Store the states that have changed, and the results of their commands in the log."""
        desired_store.save(self._db, self._changed)
        if not (self._confirmed or self._refused):
            return
        is_open = commands.c.node.in_(self._confirmed) & commands.c.result.in_(
            (WAITING, SUPERSEDED)
        )
        if self._refused:
            refusing, of_batches = map(set, zip(*self._refused, strict=True))
            is_open |= commands.c.node.in_(refusing) & commands.c.batch.in_(of_batches)
        query = sa.select(commands, *batches.c["undoes", "undone"]).where(is_open)
        updates = []
        for command in self._db.execute(
            query.join(batches, batches.c.id == commands.c.batch)
        ).all():
            step = self._refused.get((command.node, command.batch))
            if not step and command.result not in (WAITING, SUPERSEDED):
                continue
            refusals = step.refusals if step else read_refusals(command.refusals)
            if (result := self._result(command, refusals)) != command.result or step:
                updates.append(
                    command._asdict() | {"result": result, "refusals": to_json(refusals)}
                )
        upsert(self._db, commands, updates, replace=("result", "refusals"))


def pass_on(db: sa.Connection, node: int, stream: int, now_ns: int) -> None:
    """Give a stream that reports for the first time the commands that wait for its node."""
    unconfirmed = commands.c.result.in_((WAITING, PASSED_ON))
    waiting = commands.c.node == node, commands.c.expires_ns > now_ns, unconfirmed
    passed = commands.update().where(*waiting).values(result=PASSED_ON).returning(commands)
    if rows := db.execute(passed).mappings().all():
        own = {"node": stream, "result": WAITING, "refusals": "[]"}
        upsert(db, commands, [{**row, **own, "id": desired_store.new_id()} for row in rows])
        grown = batches.update().where(batches.c.id.in_([row["batch"] for row in rows]))
        db.execute(grown.values(size=batches.c.size + 1))
        both = [node, stream]
        desired_store.save(db, desired_store.summed_again(db, both, both, now_ns))
