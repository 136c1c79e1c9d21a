"""Turn messages into tables whose columns depend only on the protocol."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.columns import COMMON_KINDS, NO_VALUES, Column, Kinds, columns_of
from coherer_node.config.plan import Plan

OTHER_FIELDS = "fields"  # the column of JSON for a protocol that does not declare its columns


class Table(NamedTuple):
    """Some messages' fields. A field that none of the messages has may have no column."""

    length: int
    columns: dict[str, Column]

    def column(self, key: str) -> Column:
        return self.columns.get(key, NO_VALUES)


def _flattened(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields, with each key of a nested dict joined to that dict's own key."""
    flat: dict[str, Any] = {}
    for key, value in fields.items():
        if isinstance(value, dict):
            flat |= {f"{key}_{inner}": each for inner, each in value.items()}
        else:
            flat[key] = value
    return flat


def _with_json(fields: Mapping[str, Any]) -> dict[str, Any]:
    own = {key: value for key, value in fields.items() if key not in COMMON_KINDS}
    return {key: fields.get(key) for key in COMMON_KINDS} | {
        OTHER_FIELDS: msgspec.json.encode(own).decode()
    }


class Tabulator:
    """Makes the tables of one stream, whose messages must come in capture order."""

    def __init__(self, plan: Plan) -> None:
        protocol = plan.protocol
        self.parser = plan.part("parser")(plan.settings.decoder.receiver)
        own = protocol.load("columns") if protocol.columns else {OTHER_FIELDS: str}
        self.kinds: Kinds = {**COMMON_KINDS, "target": int, **own}
        self._as_row = _flattened if protocol.columns else _with_json

    def table(self, messages: Array, as_parsed: bool = False) -> Table:
        """Return the messages' table. With `as_parsed`, its keys are those of the JSON lines."""
        if columns := getattr(self.parser, "columns", None):
            return self._with_targets(columns(messages), messages["target"])
        return self.table_of_fields(self.parser.parse(messages), messages["target"], as_parsed)

    def table_of_fields(
        self, fields: Sequence[Mapping[str, Any]], targets: Array, as_parsed: bool = False
    ) -> Table:
        """Return the table of messages that have already been parsed."""
        rows = fields if as_parsed else map(self._as_row, fields)
        return self._with_targets(columns_of(rows), targets)

    @staticmethod
    def _with_targets(columns: dict[str, Column], targets: Array) -> Table:
        target = Column(np.arange(len(targets)), targets.astype(np.int64))
        return Table(len(targets), columns | {"target": target})
