"""Packets as hex lines and as KISS."""

from coherer_decoder.messages import payloads
from coherer_queues.coding.kiss import timed_packet
from coherer_queues.kernels import Array


def hex_lines(messages: Array) -> bytes:
    return "".join(f"{data.hex()}\n" for data in payloads(messages)).encode()


def kiss(messages: Array) -> bytes:
    return b"".join(map(timed_packet, payloads(messages), messages["captured_ns"].tolist()))
