"""A packet's JSON line, its headers, hex and KISS."""

import json
import math

import numpy as np
import pytest

from coherer_decoder.satellite.decoder import MESSAGE
from coherer_decoder.satellite.fields import FieldParser
from coherer_decoder.satellite.headers import ax25_header
from coherer_dsp.satellite.mode_names import read_mode
from coherer_node.outputs.boundaries import whole_messages
from coherer_node.satellite.formats import hex_lines, kiss

# N0CALL-7>APRS,WIDE1-1, and then a UI frame's control and PID bytes
AX25 = bytes.fromhex("82a0a4a64040e0 9c60868298986e ae92888a624063 03f0") + b"hello"


def messages(*packets, mode="fsk9600-ax25", **columns):
    made = np.zeros(len(packets), MESSAGE)
    for message, data in zip(made, packets, strict=True):
        message["payload"], message["length"], message["mode"] = data, len(data), read_mode(mode)
    for name, value in {"name": "SAT-1", "level": 0.1, **columns}.items():
        made[name] = value
    return made


def line(*packet, **columns):
    (fields,) = FieldParser(None).parse(messages(*packet, **columns))
    return json.loads(json.dumps(fields, allow_nan=False))


def test_a_line_has_the_time_the_signal_and_the_header():
    fields = line(
        AX25, captured_ns=1_767_323_045_678_900_000, snr_db=12.34, offset_hz=-1500.26, corrected=2,
        frequency_hz=437.1275e6,
    )  # fmt: skip
    header = {"destination": "APRS", "source": "N0CALL-7", "path": ["WIDE1-1"]}
    wanted = {
        "time": "2026-01-02T03:04:05.678Z", "satellite": "SAT-1", "mode": "fsk9600-ax25",
        "frequency_hz": 437.1275e6, "offset_hz": -1500.3, "snr_db": 12.3, "corrected_bits": 2,
        "hex": AX25.hex(), "ax25": header | {"control": 3, "pid": 0xF0},
    }  # fmt: skip
    assert wanted.items() <= fields.items()


def test_unknown_fields_are_null():
    fields = line(b"", snr_db=math.nan, offset_hz=math.nan, level=math.inf, captured_ns=5 * 10**9)
    assert {name for name, value in fields.items() if value is None} == {
        "time", "frequency_hz", "offset_hz", "snr_db", "level_dbfs",
    }  # fmt: skip


@pytest.mark.parametrize(
    "data", [AX25[:21], AX25[:6] + b"\xe1" + bytes(20), b"ON01SE\0ON01SE\1\3\xf0", AX25[:14] * 9]
)
def test_an_address_field_that_is_not_valid_gives_no_header(data):
    assert ax25_header(data) is None


def test_kiss_escapes_both_the_time_and_the_packet_and_hex_is_the_bytes_alone():
    two = messages(b"\xc0\xdb\xdc", b"\x00\n", captured_ns=0xC000 * 10**6)
    time = bytes.fromhex("c0 09 000000000000 dbdc 00 c0")
    first, second = bytes.fromhex("c0 00 dbdc dbdd dc c0"), bytes.fromhex("c0 00 000a c0")
    assert (data := kiss(two)) == time + first + time + second
    assert [whole_messages("kiss", data, 2, len(data) - n) for n in (0, 1)] == [2, 1]
    assert hex_lines(two) == b"c0dbdc\n000a\n"
