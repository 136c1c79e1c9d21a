"""The gap records of a selection. One that crosses its edge is cut there, as in the account."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import sqlalchemy as sa

from coherer_central.history.selection import Selection
from coherer_central.storage.tables import gaps
from coherer_core.records.gaps import Gap

_read = msgspec.json.Decoder(Gap).decode


def stored(row: Any) -> Gap:
    return msgspec.structs.replace(_read(row["record"]), mission=row["mission"])


def touching(chosen: Selection) -> list[sa.ColumnElement[bool]]:
    from_ns, to_ns = chosen.span
    return [gaps.c.to_ns >= from_ns, gaps.c.from_ns < to_ns, *chosen.picks(gaps)]


def clipped(rows: Iterable[Any], chosen: Selection) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each row that has a part in the selection, with that part as JSON has it."""
    span = chosen.span
    for row in rows:
        gap = stored(row)
        if part := gap.part(span):
            yield row, msgspec.to_builtins(part)
