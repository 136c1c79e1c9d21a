import binascii

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from coherer_dsp import crc16, hdlc
from coherer_dsp.modes import crc


def reflected(value, width):
    return int(f"{value:0{width}b}"[::-1], 2)


def stuffed(data):
    """Return the data's bits with an FCS from the standard library's unreflected CRC."""
    fcs = reflected(binascii.crc_hqx(bytes(reflected(b, 8) for b in data), 0xFFFF), 16) ^ 0xFFFF
    text = "".join(f"{byte:08b}"[::-1] for byte in data + fcs.to_bytes(2, "little"))
    return [int(bit) for bit in text.replace("11111", "111110")]


def deframed(bits):
    state, data = hdlc.START, {}
    for bit in bits + hdlc.FLAG_SEQUENCE:
        state = hdlc.receive(state, bit)
        if state.closed:
            break
        if state.bits % 8 == 0:
            data[state.bits] = state.byte
    return bytes(data.values())[: -hdlc.FCS_BYTES] if hdlc.is_valid(state) else None


@given(st.binary(min_size=1, max_size=14))
def test_the_crc24_syndrome_of_hard_or_soft_bits_is_the_remainder(message):
    hard = np.unpackbits(np.frombuffer(message, np.uint8))
    soft = np.where(hard, 9, -9).astype(np.int8)
    expected = crc.crc24_remainder(int.from_bytes(message))
    assert crc.crc24_syndrome(hard) == crc.crc24_syndrome(soft) == expected


def test_the_crc16_has_the_check_value_of_x25():
    register = crc16.CRC16_INITIAL
    for bit in np.unpackbits(np.frombuffer(b"123456789", np.uint8), bitorder="little").tolist():
        register = crc16.crc16_update(register, bit)
    assert register ^ 0xFFFF == 0x906E


@given(st.binary(min_size=1, max_size=300), st.integers(0))
def test_the_deframer_unstuffs_a_frame_and_refuses_a_wrong_bit(data, wrong):
    bits = stuffed(data)
    assert deframed(bits) == data
    bits[wrong % len(bits)] ^= 1
    assert deframed(bits) is None


def test_an_abort_straight_after_the_flag_is_no_frame():
    assert deframed([1] * 7) is None


@given(st.lists(st.integers(0, 1), min_size=1))
def test_nrzi_decoding_undoes_encoding(bits):
    levels = hdlc.nrzi_encode(bits).tolist()
    assert list(map(hdlc.nrzi_decode, [1, *levels], levels)) == bits
