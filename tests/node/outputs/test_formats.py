"""Test that messages give the same text in a large batch, in small batches and in datagrams."""

import json
import random

import pytest

from coherer_bench.modes import encoding
from coherer_decoder.modes.fields import FieldParser
from coherer_node.config.plan import make_plan
from coherer_node.config.settings import Settings
from coherer_node.outputs.formats import Formatter
from tests.support.aircraft import block, heard, reply, squitter

AWKWARD_NAME = 'a "b"\r\n{é}'


@pytest.fixture
def plan(silence):
    return make_plan(Settings(), str(silence))


@pytest.fixture(scope="module")
def messages():
    """Return a flight, and messages of every format with random contents."""
    chance = random.Random(0)
    sent = [squitter(encoding.position_data(-47, 8, 9000, n % 2), 0xABCDEF) for n in range(6)]
    for type_code in [*range(32)] * 4:
        bits, code = block(type_code, (6, 51, chance.getrandbits(51))), chance.getrandbits(13)
        df, status = chance.choice((0, 4, 5, 16, 20, 21)), chance.randrange(8)
        sent += squitter(bits, df=chance.choice((17, 18)), status=status), chance.randbytes(2)
        sent.append(reply(df, f"{code:013b}", status, bits * (df >= 16)))
    found = heard(*sent)
    found["captured_ns"] = range(0, len(found) * 7_777_777, 7_777_777)
    return found


@pytest.mark.parametrize("name", ["jsonl", "sbs"])
def test_the_text_does_not_depend_on_how_the_messages_are_cut(plan, messages, name):
    whole, formatter = Formatter(plan).messages(name, messages), Formatter(plan)
    parts = [formatter.messages(name, messages[n : n + 3]) for n in range(0, len(messages), 3)]
    assert whole == b"".join(parts)
    assert formatter.messages(name, messages[:0]) == b""
    datagrams = [chunk.data for chunk in Formatter(plan).chunks(name, messages, singly=True)]
    assert b"".join(datagrams) == whole
    assert {datagram.count(b"\n") for datagram in datagrams} == {1}


def test_json_lines_hold_the_parsed_fields_and_any_recording_s_name(plan, messages):
    lines = Formatter(plan, recording=AWKWARD_NAME).messages("jsonl", messages).splitlines()
    first = {"type": "message", "recording": AWKWARD_NAME}
    assert [*map(json.loads, lines)] == [first | each for each in FieldParser().parse(messages)]


def test_two_formats_of_one_batch_advance_the_tracks_once(plan, messages):
    formatter = Formatter(plan)
    formatter.messages("jsonl", messages)
    lines = formatter.messages("sbs", messages).decode().split("\r\n")
    when = "1970/01/01,00:00:00.000"
    assert lines[0] == f"MSG,3,1,1,ABCDEF,1,{when},{when},,9000,,,,,,,0,,0,0"
    assert [round(float(cell)) for cell in lines[1].split(",")[14:16]] == [-47, 8]
