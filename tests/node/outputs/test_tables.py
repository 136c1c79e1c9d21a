"""CSV, Parquet and the API's batches hold the fields of the JSON lines, in fixed columns."""

import csv
import importlib.util
import io
import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coherer_bench.modes import encoding
from coherer_core.errors import InputError
from coherer_decoder.ais import fields as ais
from coherer_decoder.ais.applications import APPLICATIONS
from coherer_decoder.ais.decoder import MESSAGE as AIS_MESSAGE
from coherer_decoder.columns import columns_of
from coherer_decoder.modes.fields import messages_of
from coherer_decoder.satellite.decoder import MESSAGE as PACKET
from coherer_dsp.satellite.contents import CspLayout
from coherer_node.api.sources import plan_source
from coherer_node.outputs.tables import Table
from coherer_node.outputs.writers import CsvFile, Writer, check_format
from coherer_node.protocols.registry import PROTOCOLS

RANDOM = np.random.default_rng(1)


def modes_messages():
    """Random bits give nearly every field. A third of the messages are squitters."""
    sent = [encoding.squitter(n % 7 + 1, f"{RANDOM.integers(1 << 56):056b}") for n in range(1500)]
    sent += [RANDOM.bytes(RANDOM.choice([2, 7, 14])) for _ in range(3000)]
    return messages_of([(data, n % 7 + 1) for n, data in enumerate(sent)], 5.0)


def ais_messages():
    """Make messages of each type and each application, with random contents."""
    heads = [(kind, 6) for kind in range(1, 29) for _ in range(20)]
    for kind, dac, fid in list(APPLICATIONS) * 5:
        at = 72 if kind == 6 else 40
        heads.append((kind << at + 10 | dac << 6 | fid, at + 16))
    messages = np.zeros(len(heads), AIS_MESSAGE)
    for message, (head, bits) in zip(messages, heads, strict=True):
        rest = int.from_bytes(RANDOM.bytes(120)) >> bits
        message["payload"][:120] = list((head << 960 - bits | rest).to_bytes(120))
    messages["length"] = 120
    return messages


def packets():
    ax25 = bytes(letter << 1 for letter in b"CQ    0DL0ABC0RELAY ") + b"\x61\x03\xf0hello"
    messages = np.zeros(2, PACKET)
    messages["payload"], messages["name"] = [ax25, b"\x82\x92\x08\x01"], ["=1+1", 'a,"b"']
    messages["mode"], messages["snr_db"] = ["fsk9600-ax25", "fsk9600-ax100-rs"], [np.nan, 7]
    messages["csp"][1] = CspLayout()
    return messages


def written(protocol, name, *arrays):
    writer = Writer(file := io.BytesIO(), name)
    writer.begin(plan_source(np.zeros(0, np.complex64), {"protocol": protocol})[0])
    for messages in arrays:
        writer.write(messages)
    writer.close()
    return file.getvalue()


def flat(line):
    fields = {key: value for key, value in json.loads(line).items() if key != "type"}
    for header in ("ax25", "csp"):
        fields |= {f"{header}_{key}": value for key, value in fields.pop(header, {}).items()}
    return {key: value for key, value in fields.items() if value is not None}


def as_cell(value):
    if isinstance(value, bool | None):
        return {None: "", True: "true", False: "false"}[value]
    if isinstance(value, int | float):
        return str(value)
    text = " ".join(value) if isinstance(value, list) else value
    return "'" * text.lstrip().startswith(tuple("=+-@")) + text


@pytest.mark.parametrize(
    ("protocol", "make", "least_keys"),
    [("modes", modes_messages, 50), ("ais", ais_messages, 270), ("satellite", packets, 19)],
)
def test_a_table_holds_every_field_in_the_columns_of_an_empty_one(protocol, make, least_keys):
    messages = make()
    arrays = messages[:1], messages[:0], messages[1:]
    lines = list(map(flat, written(protocol, "jsonl", *arrays).splitlines()))
    assert len(set().union(*lines)) >= least_keys

    table = pq.read_table(io.BytesIO(written(protocol, "parquet", *arrays)))
    rows = table.drop_columns("target").to_pylist()
    assert [{key: v for key, v in row.items() if v is not None} for row in rows] == lines
    assert table["target"].to_pylist() == messages["target"].tolist()
    assert pq.read_schema(io.BytesIO(written(protocol, "parquet"))) == table.schema

    header, *cells = csv.reader(io.StringIO(written(protocol, "csv", *arrays).decode()))
    assert written(protocol, "csv").decode() == ",".join(header) + "\r\n"
    assert header == table.column_names
    assert cells == [list(map(as_cell, row.values())) for row in table.to_pylist()]


@given(st.binary(min_size=1, max_size=128))
def test_each_field_of_any_ais_message_has_a_column_of_its_type(data):
    for key, value in ais.read_fields(data).items():
        assert type(value) is ais.KINDS[key] or (type(value), ais.KINDS[key]) == (int, float)


@given(st.lists(st.none() | st.text(st.characters(codec="utf-8")), min_size=1))
def test_any_text_comes_back_from_csv_as_one_cell_that_is_no_formula(texts):
    rows = [{"text": text, "n": -n, "after": None} for n, text in enumerate(texts)]
    CsvFile(file := io.BytesIO(), {"text": str, "n": int, "after": float}).write(
        Table(len(rows), columns_of(rows))
    )
    _, *cells = csv.reader(io.StringIO(file.getvalue().decode(), newline=""))
    assert cells == [list(map(as_cell, row.values())) for row in rows]


def test_without_pyarrow_parquet_is_refused_with_the_command_that_installs_it(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    check_format(PROTOCOLS["modes"], "csv")
    with pytest.raises(InputError, match=r"pip install '\.\[parquet\]'"):
        check_format(PROTOCOLS["modes"], "parquet")
