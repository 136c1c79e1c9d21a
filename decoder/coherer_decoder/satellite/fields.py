"""A packet's fields. Each stands alone, so the parser remembers nothing."""

import math
from datetime import UTC, datetime, timedelta
from typing import Any

from coherer_core.kernels import Array
from coherer_decoder.messages import Observation, common_fields
from coherer_decoder.satellite.headers import ax25_header, csp_header
from coherer_dsp.satellite.downlink import Mode
from coherer_dsp.satellite.mode_names import mode_name

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
EARLIEST_NS = 365 * 86_400 * 10**9  # an earlier time counts from the start of a recording


def _known(value: float) -> float | None:
    return round(float(value), 1) + 0.0 if math.isfinite(value) else None


def _time(captured_ns: int) -> str | None:
    if captured_ns < EARLIEST_NS:
        return None
    time = EPOCH + timedelta(microseconds=captured_ns // 1000)
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _headers(data: bytes, mode: str) -> dict[str, Any]:
    """GomSpace's radios carry CSP, or sometimes AX.25, whose addresses are the stronger check."""
    if ax25 := ax25_header(data):
        return {"ax25": ax25}
    csp = csp_header(data) if "-ax100" in mode or "-u482c" in mode else None
    return {"csp": csp} if csp else {}


class FieldParser:
    def __init__(self, receiver: tuple[float, float] | None, settings: object = None) -> None:
        """Neither changes a packet's fields."""

    def parse(self, messages: Array) -> list[dict[str, Any]]:
        lines = []
        for message, (data, common) in zip(messages, common_fields(messages), strict=True):
            mode = message["mode"]
            mode = mode_name(mode) if isinstance(mode, Mode) else mode
            own = {
                "time": _time(common["captured_ns"]),
                "satellite": message["name"],
                "mode": mode,
                "frequency_hz": _known(message["frequency_hz"]) or None,
                "offset_hz": _known(message["offset_hz"]),
            }
            measured = {name: _known(common[name]) for name in ("snr_db", "level_dbfs")}
            lines.append(own | common | measured | _headers(data, mode))
        return lines

    def observations(self, messages: Array) -> list[Observation]:
        return []
