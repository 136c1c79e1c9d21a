"""Mode S messages made from their fields, and a real receiver's log."""

import re

from pyModeS.util import icao

from coherer_bench.modes import encoding
from coherer_decoder.modes.fields import FieldParser, messages_of
from tests.support.running import shared

ADDRESS = 0x4B1234


def block(type_code, *parts):
    """Each part is its first bit, from 1, its width and its value."""
    word = type_code << 51
    for first, width, value in parts:
        word |= value << 57 - first - width
    return f"{word:056b}"


def squitter(bits, address=ADDRESS, df=17, status=6):
    """`status` is the capability or the control field. Capability 6 is "air or ground"."""
    return encoding.with_parity(f"{df:05b}{status:03b}{address:024b}{bits}")


def reply(df, code, status=0, bits="", address=ADDRESS):
    return encoding.with_parity(f"{df:05b}{status:03b}{0:011b}{code}{bits}", address)


def surface_block(lat, lon, odd, movement=20):
    start = block(7, (6, 7, movement), (13, 1, 1), (14, 7, 32))[:20]
    return start + encoding.cpr_bits(lat, lon, odd, 90)


def _address(message):
    if len(message) == 2:  # Mode A/C
        return 0
    announced = message[0] >> 3 in (11, 17, 18)
    return int.from_bytes(message[1:4]) if announced else int(icao(message.hex()), 16)


def fields(message, parser=None, now_s=0.0):
    return (parser or FieldParser()).fields(message, _address(message), now_s)


def heard(*messages, now_s=0.0, level=0.1):
    """As the decoder returns them."""
    array = messages_of([(message, _address(message)) for message in messages], now_s)
    array["level"] = level
    return array


def beast_log():
    data = shared("recordings/ulss7.beast").read_bytes()
    for kind, body in re.findall(rb"\x1a([123])((?:[^\x1a]|\x1a\x1a)+)", data):
        if kind != b"1":
            plain = body.replace(b"\x1a\x1a", b"\x1a")
            yield int.from_bytes(plain[:6]) / 12e6, plain[7:]
