"""The scorer for satellites' packets."""

import pytest

from coherer_bench.satellite.mobitex import TRAILER
from coherer_bench.satellite.scoring import score
from coherer_node.protocols.truth import Truth

CONTROL, GOOD, BAD = b"\x00\x02", bytes(range(18)), bytes(18)


@pytest.mark.parametrize(("mask", "is_false"), [(0b10, False), (0, True), (0b01, True)])
def test_a_wrong_mobitex_block_makes_a_packet_false_unless_it_is_marked(mask, is_false):
    packet = CONTROL + GOOD + BAD + bytes([0xAA, mask, 0, 0, 0, 0xBB])
    result = score([Truth(0.0, CONTROL + 2 * GOOD + TRAILER, 10.0)], packet.hex())
    assert (result.right, result.false) == ({}, [packet] * is_false)
