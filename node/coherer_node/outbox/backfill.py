"""Keep acknowledged rows while there is room, for a central that is restored from a backup."""

import contextlib
import sqlite3
from collections.abc import Iterator

from coherer_core.records.gaps import Gap
from coherer_node.outbox.rows import CENTRAL, OutboxState, read_record


def move_done(db: sqlite3.Connection, state: OutboxState, done: int) -> None:
    """Move `state.done`, and count the rows that it passes as kept, or as waiting again."""
    sign = 1 if done > state.done else -1
    query = "SELECT part, sum(size) FROM outbox WHERE seq > ? AND seq <= ? GROUP BY +part"
    for part, size in db.execute(query, sorted((state.done, done))).fetchall():
        state.sizes[part] = state.sizes.get(part, 0) - sign * size
        state.kept[part] = state.kept.get(part, 0) + sign * size
    state.done = done


def note_forgotten(state: OutboxState, part: str, seq: int, to_ns: int) -> None:
    """Remember that a row which central had acknowledged has been deleted."""
    assert state.forgot is not None
    before = state.forgot.get(part, (seq, to_ns))
    state.forgot[part] = max(before[0], seq), to_ns if seq >= before[0] else before[1]


def delete_oldest_kept(
    db: sqlite3.Connection, state: OutboxState, part: str, room: int, spare: int
) -> None:
    """Delete a partition's oldest kept rows once they exceed `room` bytes, and `spare` more."""
    excess = state.kept.get(part, 0) - max(room, 0)
    if excess <= 0:
        return
    query = "SELECT seq, size FROM outbox WHERE part = ? AND seq <= ? ORDER BY seq"
    last = freed = 0
    with contextlib.closing(db.execute(query, (part, state.done))) as rows:
        for last, size in rows:  # noqa: B007
            if (freed := freed + size) >= excess + spare:
                break
    to_ns = 0
    for (data,) in db.execute("SELECT record FROM outbox WHERE seq = ?", (last,)).fetchall():
        with contextlib.suppress(ValueError, TypeError):
            to_ns = read_record(data).to_ns
    db.execute("DELETE FROM outbox WHERE part = ? AND seq <= ?", (part, last))
    state.kept[part] = state.kept[part] - freed if freed else 0
    note_forgotten(state, part, last, to_ns)


def missing_gaps(
    db: sqlite3.Connection, state: OutboxState, cursor: int, newest_ns: int | None
) -> Iterator[Gap]:
    """Yield gaps for the rows after `cursor` that central has lost and that are gone here too.

    Each gap covers a range of rows in which the same partitions are gone, and counts its absent
    rows. A range that an earlier gap reported is not reported again.
    """
    reported_from, reported_to = state.missing
    after = max(cursor, reported_to) if reported_from <= cursor else cursor
    gone = sorted((at, part) for part, at in (state.forgot or {}).items() if at[0] > after)
    query = "SELECT count(*) FROM outbox WHERE seq > ? AND seq <= ?"
    query += " AND (readers = '' OR instr(readers, ?))"
    for n, ((last, to_ns), _) in enumerate(gone):
        if count := last - after - db.execute(query, (after, last, CENTRAL)).fetchone()[0]:
            from_ns = to_ns - 1 if newest_ns is None else newest_ns
            yield Gap(
                kind="outbox", policy="missing", count=count, from_ns=from_ns,
                to_ns=max(to_ns - 1, from_ns), first_seq=after + 1, last_seq=last,
                frame_class=",".join(sorted(part for _, part in gone[n:])),
            )  # fmt: skip
            newest_ns = max(to_ns, from_ns)
        after, state.missing = last, (min(cursor, reported_from) if reported_to else cursor, last)
