"""Read what a SatYAML file says of its frames' contents: `transports`, and `data` that is CSP."""

import logging
from typing import Any

from msgspec.structs import replace

from coherer_core.records.gaps import to_word
from coherer_dsp.satellite.contents import Contents, CspLayout, Transport

log = logging.getLogger(__name__)

TRANSPORTS = {
    "kiss": Transport(has_control_byte=True),
    "kiss no control byte": Transport(),
    "kiss ks-1q": Transport(header_bytes=3),
    "tm kiss": Transport(header_bytes=6, virtual_channels=()),
    "tm short kiss": Transport(header_bytes=5, virtual_channels=()),
}
VIRTUAL_CHANNELS = tuple(map(str, range(8)))
# These values of `telemetry` name formats that have a CSP header.
CSP_TELEMETRY = {
    **dict.fromkeys(
        ("csp", "au03", "by70_1", "gomx_1", "gomx_3", "lume", "sat_1kuns_pf", "suomi100"),
        CspLayout(),
    ),
    "vzlusat_2": CspLayout(),
    "cspv2": CspLayout(2),
    "aausat4": CspLayout(1, "little", 2),  # after a length
    "quetzal1": CspLayout(start=16),  # after an AX.25 header
}


def _entry(table: Any, key: Any) -> Any:
    return table.get(str(key)) if isinstance(table, dict) else None


def _items(table: Any, key: str) -> list[Any]:
    value = _entry(table, key)
    return value if isinstance(value, list) else [value] * bool(value)


def _csp(document: Any, table: Any) -> CspLayout | None:
    """Return the CSP layout of a transmitter's or a transport's `data`, if it has only one."""
    data = (_entry(_entry(document, "data"), name) for name in _items(table, "data"))
    layouts = {CSP_TELEMETRY.get(str(kind)) for each in data if (kind := _entry(each, "telemetry"))}
    return layouts.pop() if len(layouts) == 1 else None


def _transport(document: Any, name: Any) -> Transport:
    if not isinstance(table := _entry(_entry(document, "transports"), name), dict):
        raise ValueError(f"`transports` has no {to_word(str(name))!r}")
    protocol = str(table.get("protocol", ""))
    if not (transport := TRANSPORTS.get(protocol.lower())):
        raise ValueError(f"coherer does not support the transport {to_word(protocol)!r}")
    if transport.virtual_channels is not None:
        channels = _items(table, "virtual_channels")
        if not channels or any(channel not in VIRTUAL_CHANNELS for channel in channels):
            raise ValueError("`virtual_channels` must be a list of numbers from 0 to 7")
        transport = replace(transport, virtual_channels=tuple(map(int, channels)))
    csp = _csp(document, table)
    if csp and protocol.lower() == "kiss ks-1q":  # Its packets keep their KISS control byte.
        csp = replace(csp, start=csp.start + 1)
    return replace(transport, csp=csp)


def read_contents(document: Any, transmitter: Any, satellite: str) -> Contents:
    """Return a transmitter's contents. If a transport is unusable, its frames are given whole."""
    transports, is_packet = [], bool(_items(transmitter, "data"))
    for name in _items(transmitter, "transports"):
        try:
            transports.append(_transport(document, name))
        except ValueError as error:
            log.warning("giving %s's frames whole: %s", satellite, error)
            is_packet = True
    unique = tuple(dict.fromkeys(transports))
    return Contents(unique, is_packet or not unique, _csp(document, transmitter))
