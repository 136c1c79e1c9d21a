"""Build Mode S messages and Mode A/C replies. Fields are strings of the characters 0 and 1."""

import math

import numpy as np

from coherer_core.kernels import Array

CRC_POLYNOMIAL = 0xFFF409
# The bit of the squawk that each pulse of an identity code carries. The X pulse is never sent.
SQUAWK_BITS = (3, 9, 4, 10, 5, 11, None, 6, 0, 7, 1, 8, 2)


def _byte_table() -> list[int]:
    table = []
    for byte in range(256):
        state = byte << 16
        for _ in range(8):
            state = (state << 1 & 0xFFFFFF) ^ (CRC_POLYNOMIAL if state & 0x800000 else 0)
        table.append(state)
    return table


BYTE_TABLE = _byte_table()


def with_parity(bits: str, overlay: int = 0) -> bytes:
    """Return the message made of `bits` and their parity, with `overlay` xored onto the parity."""
    body, state = int(bits, 2).to_bytes(len(bits) // 8), 0
    for byte in body:
        state = (state << 8 & 0xFFFFFF) ^ BYTE_TABLE[state >> 16 ^ byte]
    return body + (state ^ overlay).to_bytes(3)


def squitter(address: int, data: str) -> bytes:
    """Return a DF17 from an airborne aircraft, with a data field of 56 bits."""
    return with_parity(f"{17:05b}{5:03b}{address:024b}{data}")


def all_call(address: int, interrogator_code: int = 0) -> bytes:
    return with_parity(f"{11:05b}{5:03b}{address:024b}", interrogator_code)


def reply(df: int, address: int, code: str, data: str = "") -> bytes:
    """Return an airborne aircraft's reply, with a 13-bit altitude or identity `code`."""
    status = "01011100001100" if df in (0, 16) else "0" * 14
    return with_parity(f"{df:05b}{status}{code}{data}", address)


def altitude_code(feet: float) -> str:
    """Return a 13-bit altitude code in steps of 25 ft, with M = 0 and Q = 1."""
    steps = f"{round((feet + 1000) / 25):011b}"
    return f"{steps[:6]}0{steps[6]}1{steps[7:]}"


def squawk_code(squawk: str) -> str:
    return "".join("0" if bit is None else str(int(squawk, 8) >> bit & 1) for bit in SQUAWK_BITS)


def characters(callsign: str) -> str:
    return "".join(f"{ord(letter) & 0x3F:06b}" for letter in callsign.ljust(8))


def identity_data(callsign: str) -> str:
    return f"{4:05b}{3:03b}{characters(callsign)}"


def cpr_bits(lat: float, lon: float, odd: int, span: int = 360) -> str:
    """Return a position's time and format bits and its CPR code. `span` is 90 on the surface."""
    height = span / (60 - odd)
    row = round(lat / height * 2**17)
    cosine = math.cos(math.radians(row / 2**17 * height))
    ratio = math.sin(math.pi / 60) / max(cosine, 1e-9)
    zones = 1 if ratio >= 1 else min(int(math.pi / math.asin(ratio)), 59)
    column = round(lon * max(zones - odd, 1) / span * 2**17)
    return f"0{odd}{row % 2**17:017b}{column % 2**17:017b}"


def position_data(lat: float, lon: float, feet: float, odd: int) -> str:
    code = altitude_code(feet)
    return f"{11:05b}000{code[:6]}{code[7:]}{cpr_bits(lat, lon, odd)}"


def velocity_data(east_kt: float, north_kt: float, climb_fpm: float) -> str:
    def signed(value: float, width: int) -> str:
        return f"{value < 0:d}{round(abs(value)) + 1:0{width}b}"

    ground = signed(east_kt, 10) + signed(north_kt, 10)
    return f"{19:05b}00100001{ground}0{signed(climb_fpm / 64, 9)}00{signed(3, 7)}"


def pulse_edges_us(message: bytes) -> tuple[Array, Array]:
    """Return when each pulse rises and falls. Pulses in adjacent chips merge into one."""
    bits = np.unpackbits(np.frombuffer(message, np.uint8)).astype(np.int8)
    preamble = [1, 0, 1, 0, 0, 0, 0, 1, 0, 1, 0, 0, 0, 0, 0, 0]
    steps = np.diff(np.concatenate([[0], preamble, np.column_stack([bits, 1 - bits]).ravel(), [0]]))
    return np.flatnonzero(steps > 0) / 2, np.flatnonzero(steps < 0) / 2


def mode_ac_reply(pulses: Array) -> bytes:
    """Return the four octal digits, a nibble each, that twelve code pulses carry."""
    bits = (bit for bit in SQUAWK_BITS if bit is not None)
    code = sum(int(pulse) << bit for pulse, bit in zip(pulses, bits, strict=True))
    return bytes.fromhex(f"{code:04o}")


def mode_ac_edges_us(reply: bytes) -> tuple[Array, Array]:
    """Return the edges of the two framing pulses, of the code, and of SPI if 0x0080 is set."""
    word = int.from_bytes(reply)
    slots = f"1{squawk_code(f'{word & 0x7777:04x}')}100{word >> 7 & 1}"
    rises_us = 1.45 * np.flatnonzero([int(slot) for slot in slots])
    return rises_us, rises_us + 0.45
