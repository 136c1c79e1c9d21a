"""CSP headers are given only on evidence."""

import random

import pytest

from coherer_decoder.satellite.csp import crc32c, csp_header
from coherer_dsp.satellite.contents import CspLayout
from tests.decoder.satellite.test_fields import AX25, line
from tests.support.running import shared

FIELDS = {
    "priority": 2, "source": 1, "destination": 10, "destination_port": 8, "source_port": 44,
    "flags": ["crc"],
}  # fmt: skip
V1 = bytes.fromhex("82a22c01")
V2 = (2 << 46 | 10 << 32 | 1 << 18 | 8 << 12 | 44 << 6 | 1).to_bytes(6)


def test_the_crc_has_its_published_check_value():
    assert crc32c(b"123456789") == 0xE3069283


@pytest.mark.parametrize("order", ["big", "little"])
@pytest.mark.parametrize("covers_header", [False, True])
@pytest.mark.parametrize(("header", "version"), [(V1, 1), (V1[::-1], 1), (V2, 2)])
def test_a_crc_shows_the_header_in_any_layout(header, version, covers_header, order):
    rng = random.Random(1)
    for data in (rng.randbytes(rng.randrange(1, 40)) for _ in range(100)):
        crc = crc32c(header * covers_header + data).to_bytes(4, order)
        assert csp_header(header + data + crc) == FIELDS | {"version": version}


@pytest.mark.parametrize("data", [b"", b"beacon", bytes(4), bytes(40), b"\xff" * 8])
def test_without_a_crc_only_satyaml_s_word_gives_a_header(data):
    assert "csp" not in line(V1 + data, mode="fsk4800-ax100")
    assert line(V1 + data, csp=CspLayout())["csp"] == FIELDS | {"version": 1}


def test_an_ax25_packet_has_csp_only_after_its_header():
    assert "csp" not in line(AX25, csp=CspLayout())
    assert {"ax25", "csp"} <= line(AX25[:23] + V1, csp=CspLayout(start=23)).keys()


@pytest.mark.parametrize(
    ("name", "sources"),
    [
        ("1kuns_pf", {1}), ("aisat", {1}), ("delphini1", {1, 6}), ("gomx_3", {4, 5}),
        ("ty_2", {1}), ("vzlusat2", {1}), ("trisat", {None}), ("au02", {None}),
    ],
)  # fmt: skip
def test_real_packets_are_read_as_their_satellites_send_them(name, sources):
    packets = shared(f"recordings/satellites/{name}.wav.peers.txt").read_text().split()
    assert {(csp_header(bytes.fromhex(each)) or {}).get("source") for each in packets} == sources
