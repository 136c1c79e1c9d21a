"""Read a selection's gap records. A gap that crosses the range's edge is cut there."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import sqlalchemy as sa

from coherer_central.history.selection import Selection
from coherer_central.storage.tables import gaps
from coherer_core.records.gaps import Gap

_read = msgspec.json.Decoder(Gap).decode


def stored(row: Any) -> Gap:
    """Return the gap that a row of `gaps` holds."""
    return msgspec.structs.replace(_read(row["record"]), mission=row["mission"])


def touching(chosen: Selection) -> list[sa.ColumnElement[bool]]:
    """Return the SQL conditions for the gap records that overlap a selection."""
    from_ns, to_ns = chosen.span
    return [gaps.c.to_ns >= from_ns, gaps.c.from_ns < to_ns, *chosen.filters(gaps)]


def clipped(rows: Iterable[Any], chosen: Selection) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield each row that overlaps the selection, with the overlapping part ready for JSON."""
    span = chosen.span
    for row in rows:
        gap = stored(row)
        if part := gap.part(span):
            yield row, msgspec.to_builtins(part)
