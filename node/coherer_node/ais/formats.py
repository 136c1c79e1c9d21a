"""The feed formats of AIS: NMEA 0183 sentences, with or without a tag block."""

from collections.abc import Iterator

from coherer_core.kernels import Array
from coherer_decoder.ais.nmea import sentences, with_checksum


def _each_message(messages: Array) -> Iterator[list[str]]:
    """Yield the NMEA sentences of each message."""
    columns = (messages[name].tolist() for name in ("length", "channel", "clock"))
    for payload, length, channel, clock in zip(messages["payload"], *columns, strict=True):
        yield sentences(payload[:length].tobytes(), channel, clock)


def nmea(messages: Array) -> bytes:
    return "".join(f"{line}\r\n" for lines in _each_message(messages) for line in lines).encode()


def nmea_tagged(messages: Array) -> bytes:
    """Format each sentence after a tag block that has its capture time in Unix seconds."""
    tags = (
        with_checksum(f"c:{max(at_ns, 0) // 10**9}") for at_ns in messages["captured_ns"].tolist()
    )
    return "".join(
        f"\\{tag}\\{line}\r\n"
        for tag, lines in zip(tags, _each_message(messages), strict=True)
        for line in lines
    ).encode()
