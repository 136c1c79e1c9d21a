"""Write tables of messages as Parquet. Only this module needs pyarrow."""

import io
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from coherer_decoder.columns import Column, Kinds
from coherer_node.outputs.tables import Table

TYPES = {
    int: pa.int64(), float: pa.float64(), bool: pa.bool_(), str: pa.string(),
    list: pa.list_(pa.string()),
}  # fmt: skip
UNREPEATED = "captured_ns", "clock", "hex"  # A dictionary of these columns' values would not pay.


def _array(column: Column, length: int, kind: type) -> Any:
    if len(column.rows) == 0:
        return pa.nulls(length, TYPES[kind])
    values = column.values if kind in (str, list) else column.values.astype(kind)
    places = Column(column.rows, np.arange(len(values))).filled(length, -1, np.int32)
    return pa.array(values, TYPES[kind]).take(pa.array(places, mask=places < 0))


class ParquetFile:
    """Writes each table as a row group. A missing value is null."""

    def __init__(self, file: io.IOBase, kinds: Kinds) -> None:
        self._kinds = kinds
        self._schema = pa.schema([(key, TYPES[kind]) for key, kind in kinds.items()])
        repeated = [key for key in kinds if key not in UNREPEATED]
        self._writer = pq.ParquetWriter(
            file, self._schema, compression="zstd", use_dictionary=repeated
        )

    def write(self, table: Table) -> None:
        arrays = [_array(table.column(key), table.length, of) for key, of in self._kinds.items()]
        self._writer.write_table(pa.Table.from_arrays(arrays, schema=self._schema))

    def close(self) -> None:
        self._writer.close()
