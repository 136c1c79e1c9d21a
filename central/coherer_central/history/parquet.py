"""Stream an export as Parquet, one row group at a time."""

import io
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from coherer_central.history import export
from coherer_central.history.selection import Selection
from coherer_central.storage.database import Database
from coherer_central.storage.tables import FRACTIONAL

GROUP_ROWS = 50_000  # a larger row group compresses better, and takes more memory
TEXTS = "node", "mission", "target", "protocol", "text", "hex", "kind", "policy", "class", "run"
REALS = "lat", "lon", "snr_min_db", "snr_max_db", *FRACTIONAL, *export.INTERVAL_COLUMNS
TYPES = dict.fromkeys(TEXTS, pa.string()) | dict.fromkeys(REALS, pa.float64())
TYPES |= {"approximate": pa.bool_(), "by_snr": pa.list_(pa.int64())}


def parts(database: Database, name: export.Export, chosen: Selection) -> Iterator[bytes]:
    """Yield the bytes of an export's Parquet file."""
    columns = export.columns_of(name)
    types = TYPES | dict.fromkeys(export.time_columns(name), pa.timestamp("ns", "UTC"))
    schema = pa.schema([(column, types.get(column, pa.int64())) for column in columns])
    sink, rows = io.BytesIO(), list[list[Any]]()

    def write() -> None:
        writer.write_table(pa.table(list(zip(*rows, strict=True)), schema=schema))
        rows.clear()

    with pq.ParquetWriter(sink, schema, compression="zstd") as writer:
        for page in export.rows_of(database, name, chosen, as_time=int):
            rows += page
            if len(rows) >= GROUP_ROWS:
                write()
                yield sink.getvalue()
                sink.seek(0)
                sink.truncate()
        if rows:
            write()
    yield sink.getvalue()
