"""Test the annotation of batches, including Mode A/C replies, and their text formats."""

import random

import numpy as np
import pytest
import rs1090

from coherer_bench.modes import encoding
from coherer_decoder.modes import comm_b
from coherer_decoder.modes.fields import FieldParser
from coherer_node.modes.aircraft import AircraftMap
from coherer_node.modes.text_formats import avr, raw, sbs
from tests.support.aircraft import block, fields, heard, reply, squitter

FLIGHT = [squitter(encoding.position_data(47, 8, 9000, n % 2)) for n in range(6)]


def test_annotated_messages_keep_their_fields_however_they_are_joined_and_cut():
    messages, parser = heard(*FLIGHT), FieldParser()
    expected = FieldParser().parse(messages)
    joined = np.concatenate([parser.annotate(messages[:1]), parser.annotate(messages[1:])])
    assert parser.annotate(joined) is joined
    assert all(np.array_equal(joined[name], messages[name]) for name in messages.dtype.names)
    assert ["lat" in each for each in expected] == [False] + [True] * 5
    assert FieldParser().parse(joined[::-2]) == expected[::-2]
    assert len(FieldParser().observations(joined[1:2])) == 1


def test_the_padding_between_a_message_s_columns_is_not_read():
    messages = heard(*FLIGHT)
    padded = np.full(messages.nbytes, 0x7F, np.uint8).view(messages.dtype)
    for name in messages.dtype.names:
        padded[name] = messages[name]
    assert FieldParser().parse(padded) == FieldParser().parse(messages)


def test_every_bit_of_a_callsign_survives():
    chance = random.Random(0)
    names = ["".join(chance.choices("ABCXYZ0189", k=8)) for _ in range(500)]
    messages = heard(*(squitter(encoding.identity_data(name)) for name in names))
    assert [each["callsign"] for each in FieldParser().parse(messages)] == names


def test_no_reply_is_skipped_in_which_rs1090_would_find_a_register():
    fitting = [
        block(0, (1, 24, 0xFA8103)),
        block(0, (1, 1, 1), (2, 12, 2000), (48, 1, 1), (50, 1, 1)),
        f"{0xF9363D3BBF9CE9:056b}",
        f"{0xA74A072BFDEFC1:056b}",
        "00100000" + encoding.characters("TEST1"),
    ]
    chance, messages = random.Random(0), []
    for _ in range(3000):
        bits = int(chance.choice(fitting), 2)
        for _ in range(chance.randrange(4)):
            bits ^= 1 << chance.randrange(56)
        messages.append(reply(20, encoding.altitude_code(32_000), bits=f"{bits:056b}"))
    inferred = comm_b.infer_registers(FieldParser().annotate(heard(*messages))).tolist()
    assert set(inferred) >= {0, 0x17, 0x20, 0x40, 0x50, 0x60}
    for message, register in zip(messages, inferred, strict=True):
        theirs = [n for n in comm_b.REGISTERS if f"bds{n:x}" in rs1090.decode(message.hex())]
        assert len(theirs) != 1 or theirs == [register]


@pytest.mark.parametrize(
    ("digits", "expected"),
    [
        ("7700", {"squawk": "7700", "ident": False}),
        ("0620", {"squawk": "0620", "ident": False, "altitude_ft": 0}),
        ("5124", {"squawk": "5124", "ident": False, "altitude_ft": 35_000}),
        ("06a0", {"squawk": "0620", "ident": True}),
        ("0621", {"squawk": "0621", "ident": False}),
    ],
)
def test_a_mode_ac_reply_has_a_squawk_and_may_have_an_altitude(digits, expected):
    assert fields(bytes.fromhex(digits)) == {"mode_ac": True, **expected}


def test_a_mode_ac_reply_is_written_as_avr_but_gives_no_sbs_observation_or_aircraft():
    messages, picture = heard(b"\x77\x00", b"\x20\x00"), AircraftMap(None, 1)
    assert avr(messages) == b"@0000000000007700;\n@0000000000002000;\n"
    assert sbs(FieldParser().annotate(messages)) == b""
    assert FieldParser().observations(messages) == []
    picture.update(messages, 0)
    assert picture.files(0, 0)["aircraft.json"] == {"now": 0, "messages": 0, "aircraft": []}


def test_raw_lines_have_messages_of_each_length():
    sent = [FLIGHT[0], encoding.all_call(0x4B1234), b"\x12\x00"]
    assert raw(heard(*sent)).decode() == "".join(f"*{each.hex().upper()};\n" for each in sent)
    assert raw(heard()) == b""
