import csv
import io
import time
import typing
from datetime import UTC, datetime

import pyarrow.parquet as pq
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st

from coherer_central import maintenance
from coherer_central.history.export import Export
from coherer_central.ingest.rows import Retention
from coherer_central.storage import packing, tables
from coherer_core.records.kinds import Event, Point, Positions, RawMessages, Targets
from tests.support.servers import SECOND, gap, report


@st.composite
def rows(draw):
    start_ns = draw(st.integers(-(2**32), 2**32)) * SECOND
    return {
        "start_ns": start_ns,
        "at_ns": start_ns + draw(st.integers(0, 3_600_000)) * 10**6,
        "lat": round(draw(st.floats(-90, 90)), 5),
        "lon": round(draw(st.floats(-180, 180)), 5),
        "altitude_ft": draw(st.none() | st.integers(-(10**6), 10**6)),
    }


@given(st.lists(rows(), min_size=1))
def test_packing_loses_nothing(points):
    assert packing.unpack(packing.pack(points)) == sorted(points, key=lambda p: p["start_ns"])


def test_a_track_and_its_export_are_the_same_once_its_positions_are_packed(central):
    now_ms, token = time.time_ns() // 10**6, central.add_node("north")
    track = [
        Point(now_ms - 10_000 * n, round(47 + n / 7e3, 5), -8.5, n or None) for n in range(1500)
    ]
    span = {"from_ns": track[-1].at_ms * 10**6, "to_ns": now_ms * 10**6}
    record = Positions(**span, protocol="modes", tracks={"abcdef": track, "=x": track[::50]})
    central.upload(token, record)
    period = {"from_ns": (now_ms - 12_345_000) * 10**6, "to_ns": (now_ms - 60_000) * 10**6}

    def answers():
        export = central.client.get("/api/v1/export/positions.csv", params=period).text
        return export, central.get("targets/abcdef", **period)["track"]

    before = answers()
    assert len(before[0].splitlines()) > len(before[1]) > 1200
    for first in (2, 3):  # a record may come again after its hour was packed
        while maintenance.prune(central.database, Retention(), now_ms * 10**6):
            pass
        assert answers() == before
        with central.database.reading() as db:
            assert db.scalar(sa.select(sa.func.count()).select_from(tables.positions)) < 440
        central.upload(token, record, first=first)
        assert answers() == before


def test_parquet_has_the_rows_that_csv_has(central):
    span = {"from_ns": report().from_ns, "to_ns": report().to_ns}
    point = Point(span["from_ns"] // 10**6, 47.5, 8.5)
    central.upload(
        central.add_node("north"), gap(now_ns=span["to_ns"], by_snr=[3, 7]), report(messages=4),
        Positions(**span, protocol="modes", tracks={"abcdef": [point]}),
        Targets(**span, protocol="modes", tallies={"abcdef": (4, 1)}),
        Event(**span, protocol="modes", target="abcdef", text="7700"),
        RawMessages(**span, messages=[(span["from_ns"], "8d")]),
    )  # fmt: skip
    for name in typing.get_args(Export):
        text, data = (central.client.get(f"/api/v1/export/{name}.{k}") for k in ("csv", "parquet"))
        typed = pq.read_table(io.BytesIO(data.content)).to_pylist()
        assert list(typed[0])[-1].endswith("_utc")
        for ours, theirs in zip(typed, csv.DictReader(text.text.splitlines()), strict=True):
            assert list(ours) == list(theirs)
            for column, value in ours.items():
                if isinstance(value, float):
                    assert value == float(theirs[column])
                elif column.endswith("_utc"):
                    true = datetime.fromtimestamp(ours[column[:-3] + "ns"] / 1e9, UTC)
                    assert value == datetime.fromisoformat(theirs[column]) == true
                elif not isinstance(value, list):
                    assert ("" if value is None else str(value)) == theirs[column]
    empty = central.client.get("/api/v1/export/gaps.parquet", params={"mission": "none"})
    assert pq.read_table(io.BytesIO(empty.content)).num_rows == 0


def test_each_unit_of_a_gap_s_count_has_a_column_of_its_own(central):
    kinds = [
        ("frames", "snr", "other", "frames"),
        ("blind", "radio", "", "samples"),
        ("outbox", "thinned", "positions", "outbox_positions"),
        ("outbox", "crash", "raw", "outbox_messages"),
        ("outbox", "merged", "reports", "outbox_records"),
        ("outbox", "missing", "positions", "outbox_records"),
    ]
    gaps = [gap(kind=kind, policy=policy, frame_class=part) for kind, policy, part, _ in kinds]
    central.upload(central.add_node("north"), *gaps)
    exported = csv.DictReader(central.client.get("/api/v1/export/gaps.csv").text.splitlines())
    filled = [{unit: row[unit] for *_, unit in kinds if row[unit]} for row in exported]
    assert filled == [{unit: "10"} for *_, unit in kinds]
