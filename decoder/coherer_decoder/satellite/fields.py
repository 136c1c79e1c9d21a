"""Parse a packet's fields. Each packet stands alone, so the parser keeps no state."""

import math
from datetime import UTC, datetime, timedelta
from typing import Any

from coherer_core.kernels import Array
from coherer_decoder.messages import Observation, common_fields
from coherer_decoder.satellite.csp import FIELDS, csp_header
from coherer_decoder.satellite.headers import ax25_header
from coherer_dsp.satellite.contents import CspLayout
from coherer_dsp.satellite.downlink import Mode
from coherer_dsp.satellite.mode_names import mode_name

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# An earlier time is not Unix time, but counts from the start of a recording.
EARLIEST_NS = 365 * 86_400 * 10**9
KINDS = {
    "time": str, "satellite": str, "mode": str, "frequency_hz": float, "offset_hz": float,
    "ax25_destination": str, "ax25_source": str, "ax25_path": list, "ax25_control": int,
    "ax25_pid": int, "ax25_repeated_by": list,
    **{f"csp_{name}": int for name in FIELDS[1]}, "csp_flags": list, "csp_version": int,
}  # fmt: skip


def _rounded(value: float) -> float | None:
    """Return a value rounded to a tenth, or None if it is not finite. Adding 0.0 removes -0.0."""
    return round(float(value), 1) + 0.0 if math.isfinite(value) else None


def iso_time(captured_ns: int) -> str | None:
    """Return the time in UTC, to the millisecond, or None if it is not a Unix time."""
    if captured_ns < EARLIEST_NS:
        return None
    time = EPOCH + timedelta(microseconds=captured_ns // 1000)
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _headers(data: bytes, stated: CspLayout | None) -> dict[str, Any]:
    """Return the packet's AX.25 and CSP headers. Only one of them can be at the packet's start."""
    ax25 = ax25_header(data)
    csp = None if ax25 and not (stated and stated.start) else csp_header(data, stated)
    return {name: header for name, header in (("ax25", ax25), ("csp", csp)) if header}


class FieldParser:
    def __init__(self, receiver: tuple[float, float] | None, settings: object = None) -> None:
        """Ignore both arguments, since neither changes a packet's fields."""

    def parse(self, messages: Array) -> list[dict[str, Any]]:
        lines = []
        for message, (data, common) in zip(messages, common_fields(messages), strict=True):
            mode = message["mode"]
            mode = mode_name(mode) if isinstance(mode, Mode) else mode
            fields = {
                "time": iso_time(common["captured_ns"]),
                "satellite": message["name"],
                "mode": mode,
                "frequency_hz": _rounded(message["frequency_hz"]) or None,
                "offset_hz": _rounded(message["offset_hz"]),
            }
            measured = {name: _rounded(common[name]) for name in ("snr_db", "level_dbfs")}
            lines.append(fields | common | measured | _headers(data, message["csp"] or None))
        return lines

    def observations(self, messages: Array) -> list[Observation]:
        return []
