"""Read the header of the CubeSat Space Protocol, where there is evidence that a packet has one.

The header has no check of its own, so the evidence is SatYAML's word or a CRC-32C at the packet's
end. That CRC covers the data, and on some satellites the header too. Either byte order occurs.
"""

import functools
from collections.abc import Iterator
from typing import Any

from coherer_dsp.satellite.contents import CspLayout

HEADER_BYTES, CRC_BYTES = {1: 4, 2: 6}, 4
# For each version, each field's lowest bit and width.
FIELDS = {
    1: {
        "priority": (30, 2), "source": (25, 5), "destination": (20, 5),
        "destination_port": (14, 6), "source_port": (8, 6),
    },
    2: {
        "priority": (46, 2), "source": (18, 14), "destination": (32, 14),
        "destination_port": (12, 6), "source_port": (6, 6),
    },
}  # fmt: skip
FLAGS = {"fragment": 0x10, "hmac": 0x08, "xtea": 0x04, "rdp": 0x02, "crc": 0x01}
RESERVED = {1: 0xE0, 2: 0x20}
LAYOUTS = CspLayout(), CspLayout(2), CspLayout(1, "little")  # the most used first
USUAL_ADDRESSES = 512  # A version 1 header that is read as version 2 has a higher destination.
POLYNOMIAL, ONES = 0x82F63B78, 0xFFFFFFFF  # Castagnoli's polynomial, reflected
_TABLE = [
    functools.reduce(lambda crc, _: crc >> 1 ^ POLYNOMIAL * (crc & 1), range(8), byte)
    for byte in range(256)
]


def crc32c(data: bytes) -> int:
    crc = ONES
    for byte in data:
        crc = crc >> 8 ^ _TABLE[(crc ^ byte) & 0xFF]
    return crc ^ ONES


def _ends_in_crc(data: bytes) -> bool:
    """Return whether the data ends in its CRC. Padding of zeros or ones would pass by itself."""
    given = {int.from_bytes(data[-CRC_BYTES:]), int.from_bytes(data[-CRC_BYTES:], "little")}
    return len(data) > CRC_BYTES and crc32c(data[:-CRC_BYTES]) in given - {0, ONES}


def _checked_layouts(data: bytes, start: int) -> Iterator[CspLayout]:
    """Yield the layouts, with the header at `start`, under which the packet's CRC passes."""
    passes = functools.cache(lambda first: _ends_in_crc(data[first:]))
    for layout in LAYOUTS:
        end = start + HEADER_BYTES[layout.version]
        if len(data) >= end + CRC_BYTES and (passes(start) or passes(end)):
            yield CspLayout(layout.version, layout.byte_order, start)


def passes_crc(data: bytes, stated: CspLayout | None) -> bool:
    """Return whether the packet ends in CSP's CRC-32C."""
    return any(_checked_layouts(data, stated.start if stated else 0))


def _read(data: bytes, layout: CspLayout) -> dict[str, Any] | None:
    """Return the header's fields, or None if the packet is too short or a reserved bit is set."""
    end = layout.start + HEADER_BYTES[layout.version]
    word = int.from_bytes(data[layout.start : end], layout.byte_order)
    if len(data) < end or word & RESERVED[layout.version]:
        return None
    places = FIELDS[layout.version].items()
    fields = {name: word >> low & (1 << bits) - 1 for name, (low, bits) in places}
    flags = [name for name, bit in FLAGS.items() if word & bit]
    return fields | {"flags": flags, "version": layout.version}


def _oddness(header: dict[str, Any]) -> int:
    """Score how unusual the header is for a packet with a CRC. A wrong layout scores higher.

    Several satellites leave the flag `crc` clear, so that counts least.
    """
    rare = len({"fragment", "hmac", "xtea"} & set(header["flags"]))
    rare += (header["priority"] == 0) + (header["source"] == 0)
    is_far: bool = header["destination"] >= USUAL_ADDRESSES
    return int(3 * rare + 2 * is_far + ("crc" not in header["flags"]))


def csp_header(data: bytes, stated: CspLayout | None = None) -> dict[str, Any] | None:
    """Return the packet's header, or None if nothing shows that it has one.

    `stated` is the layout that SatYAML gives. A CRC that passes overrules it.
    """
    layouts = list(_checked_layouts(data, stated.start if stated else 0))
    if stated and (stated in layouts or not layouts) and (header := _read(data, stated)):
        return header
    return min(filter(None, (_read(data, each) for each in layouts)), key=_oddness, default=None)
