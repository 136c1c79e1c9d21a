"""Describe the log of commands and each node's settings, as the API and the pages show them."""

from collections import defaultdict
from typing import Any

import msgspec
import sqlalchemy as sa

from coherer_central.fleet import commanding, desired_store, node_state
from coherer_central.fleet.desired_state import PENDING, State, read_change, read_refusals
from coherer_central.fleet.desired_store import EXPIRED, PASSED_ON, SUPERSEDED, NodeIds
from coherer_central.storage.tables import NOT_APPLIED, batches, commands, nodes
from coherer_core.uplink.exchange import APPLIED, SETTINGS, Change, result_of
from coherer_core.uplink.status import Status

MAX_BATCHES = 100  # shown in the log
MAX_RECENT = 20  # commands shown for one node
STATES = APPLIED, PENDING, "refused", EXPIRED, SUPERSEDED

Json = dict[str, Any]


def _state(result: str, expires_ns: int, now_ns: int) -> str:
    return result or (EXPIRED if now_ns >= expires_ns else PENDING)


def _state_by_setting(change: str, refusals: str, state: str) -> dict[str, str]:
    """Return the state of each setting of a command whose state as a whole is `state`."""
    refused = read_refusals(refusals)
    others = state if state in STATES else APPLIED
    return {
        name: result_of(own) if (own := [r for r in refused if r.setting == name]) else others
        for name in read_change(change).settings
    }


def _described(db: sa.Connection, query: sa.Select[Any], now_ns: int) -> list[Json]:
    """Return the commands that a query of the table `commands` selects."""
    query = query.add_columns(nodes.c.name).join(nodes, nodes.c.id == commands.c.node)
    return [
        {
            "id": row.id,
            "node": row.name,
            "issued_ns": row.issued_ns,
            "operator": row.operator,
            "change": msgspec.json.decode(row.change),
            "state": (state := _state(row.result, row.expires_ns, now_ns)),
            "batch": row.batch,
            "settings": _state_by_setting(row.change, row.refusals, state),
        }
        for row in db.execute(query.where(commands.c.result != PASSED_ON))
    ]


def recent(db: sa.Connection, node: int, now_ns: int) -> list[Json]:
    """Return the latest commands to a node and its streams, the newest first."""
    query = sa.select(commands).where(commands.c.node.in_(node_state.with_streams(db, node)))
    query = query.order_by(commands.c.batch.desc(), nodes.c.name).limit(MAX_RECENT)
    return _described(db, query, now_ns)


def of_batch(db: sa.Connection, batch_id: int, now_ns: int, most: int | None = None) -> list[Json]:
    """Return a batch's commands by node. With `most`, those that are not applied come first."""
    query = sa.select(commands).where(commands.c.batch == batch_id)
    if most is not None:
        query = query.order_by(commands.c.result == APPLIED).limit(most)
    return _described(db, query.order_by(nodes.c.name), now_ns)


def batches_with_counts(db: sa.Connection, now_ns: int, batch_id: int | None = None) -> list[Json]:
    """Return the latest batches, or one batch, with the count of commands in each state.

    Only the commands that are not applied are read, since they are few in a large fleet's log.
    """
    query = sa.select(batches).order_by(batches.c.id.desc()).limit(MAX_BATCHES)
    rows = db.execute(query if batch_id is None else query.where(batches.c.id == batch_id)).all()
    counts = {row.id: dict.fromkeys(STATES, 0) | {APPLIED: row.size} for row in rows}
    key = commands.c.batch, commands.c.result, commands.c.expires_ns
    others = sa.select(*key, sa.func.count()).where(commands.c.batch.in_(counts), NOT_APPLIED)
    for batch, result, expires_ns, count in db.execute(others.group_by(*key)):
        counts[batch][APPLIED] -= count
        if (state := _state(result, expires_ns, now_ns)) != PASSED_ON:
            counts[batch][state if state in STATES else "refused"] += count
    return [
        {name: value for name, value in row._asdict().items() if name != "size"}
        | {"change": msgspec.json.decode(row.change), "states": counts[row.id]}
        for row in rows
    ]


def reported_values(status: Status) -> Json:
    """Return the value of each setting that a node has and can be sent, as a command spells it."""
    setup, radio = status.setup, status.health.radio
    values: Json = {
        "policy": status.gauges.policy,
        "max_frames": setup.max_frames or None,
        "effort": "auto" if setup.auto_effort else setup.effort,
        "watch": setup.watch,
        "mission": setup.mission,
    }
    if setup.sheds_work:
        values["max_cpu"] = setup.max_cpu or "none"
    if setup.takes_gain:
        values["gain_db"] = radio and ("auto" if radio.auto_gain else radio.gain_db)
    return values


def settings(db: sa.Connection, node: int, now_ns: int) -> list[Json]:
    """Return each setting of a node, or of each of its streams, as desired and as last reported."""
    streams = sorted(node_state.latest(db, now_ns, [node], True), key=lambda each: each.name)
    states = desired_store.present(db, [each.id for each in streams], now_ns)
    found = []
    for stream in streams:
        state = states.get(stream.id, State())
        reported = reported_values(stream.status) if stream.status else {}
        found += [
            {
                "node": stream.name,
                "setting": name,
                "desired": getattr(state.change, name),
                "batch": dict(state.sources).get(name),
                "state": state.state_of(name),
                "reported": reported.get(name),
            }
            for name in SETTINGS
        ]
    return found


def lost_by_reset(db: sa.Connection, to: NodeIds | None, now_ns: int) -> dict[Change, list[str]]:
    """Return the names of the nodes that a reset would reach, by the settings that they lose."""
    members = commanding.recipients(to)
    states = desired_store.present(db, members, now_ns)
    names = defaultdict(list)
    for node, name in db.execute(members.add_columns(nodes.c.name).order_by(nodes.c.name)):
        names[states[node].change if node in states else Change()].append(name)
    return dict(names)
