"""Parse the header at the start of a packet: AX.25's, or that of the CubeSat Space Protocol."""

import re
from typing import Any

ADDRESS_BYTES, MAX_ADDRESSES = 7, 10
CALLSIGN = re.compile(rb"[A-Z0-9]{1,6} *")
UI, POLL = 0x03, 0x10
REPEATED = 0x80  # A repeater sets this bit of its SSID byte when it passes a packet on.
CSP_BYTES = 4
# Each field's lowest bit and width, in version 1's big-endian word.
CSP_FIELDS = {
    "priority": (30, 2),
    "source": (25, 5),
    "destination": (20, 5),
    "destination_port": (14, 6),
    "source_port": (8, 6),
}
CSP_FLAGS = {"fragment": 0x10, "hmac": 0x08, "xtea": 0x04, "rdp": 0x02, "crc": 0x01}
CSP_RESERVED = 0xE0


def _address(field: bytes) -> str | None:
    """Return a callsign, from six letters that are shifted up by a bit and a byte with the SSID."""
    letters = bytes(byte >> 1 for byte in field[:-1])
    if any(byte & 1 for byte in field[:-1]) or not CALLSIGN.fullmatch(letters):
        return None
    ssid = field[-1] >> 1 & 15
    return letters.decode().strip() + f"-{ssid}" * bool(ssid)


def ax25_header(data: bytes) -> dict[str, Any] | None:
    """Return the header's fields, or None if the addresses are invalid, as on many satellites."""
    addresses: list[str] = []
    repeated_by: list[str] = []
    for end in range(ADDRESS_BYTES, len(data), ADDRESS_BYTES)[:MAX_ADDRESSES]:
        if (address := _address(data[end - ADDRESS_BYTES : end])) is None:
            return None
        addresses.append(address)
        if len(addresses) > 2 and data[end - 1] & REPEATED:
            repeated_by.append(address)
        if data[end - 1] & 1 and len(addresses) >= 2:  # This bit marks the last address.
            control = data[end]
            has_pid = (control & 1 == 0 or control & ~POLL == UI) and end + 1 < len(data)
            return {
                "destination": addresses[0],
                "source": addresses[1],
                "path": addresses[2:],
                "control": control,
                "pid": data[end + 1] if has_pid else None,
            } | ({"repeated_by": repeated_by} if repeated_by else {})
    return None


def csp_header(data: bytes) -> dict[str, Any] | None:
    """Return the header's fields, or None if a reserved bit is set. There is no other check."""
    word = int.from_bytes(data[:CSP_BYTES])
    if len(data) < CSP_BYTES or word & CSP_RESERVED:
        return None
    fields = {name: word >> low & (1 << bits) - 1 for name, (low, bits) in CSP_FIELDS.items()}
    return fields | {"flags": [name for name, bit in CSP_FLAGS.items() if word & bit]}
