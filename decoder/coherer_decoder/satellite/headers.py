"""Parse the AX.25 header at the start of a packet."""

import re
from typing import Any

ADDRESS_BYTES, MAX_ADDRESSES = 7, 10
CALLSIGN = re.compile(rb"[A-Z0-9]{1,6} *")
UI, POLL = 0x03, 0x10
REPEATED = 0x80  # A repeater sets this bit of its SSID byte when it passes a packet on.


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
