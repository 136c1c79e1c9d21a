"""Read the multilateration results that a client sends in Beast, and put them on the map."""

import re

from coherer_node.modes.aircraft import AircraftMap
from coherer_node.modes.declaration import BEAST, BEAST_BYTE

RESULT = b"\x1a3\xff\x00MLAT"  # the start of a long Beast message whose clock marks it as a result
# A result has 15 more bytes: the signal level and the message.
_EXPECTED = re.compile(rb"(?:%b%b{15}|%b)*+" % (RESULT, BEAST_BYTE, BEAST.heartbeat))
_UNFINISHED = re.compile(rb"%b%b{0,14}\x1a?" % (RESULT, BEAST_BYTE))
_ORDINARY = re.compile(rb"\x1a[123]")


class MlatReader:
    """Reads one multilateration client's connection."""

    def __init__(self, aircraft: AircraftMap, client: str) -> None:
        self._aircraft, self._client = aircraft, client
        self._unread = self._unchecked = b""

    def read(self, data: bytes, now_s: float) -> str:
        """Apply the results in the data. Return a warning if the data holds anything else."""
        self._unread = self._aircraft.add_mlat_results(self._unread + data, now_s)
        self._unchecked = rest = _EXPECTED.sub(b"", self._unchecked + data, count=1)
        is_prefix = RESULT.startswith(rest) or BEAST.heartbeat.startswith(rest)
        if is_prefix or _UNFINISHED.fullmatch(rest):
            return ""
        self._unchecked = b""
        ignored = "ordinary Beast messages" if _ORDINARY.match(rest) else "data that is not Beast"
        return (
            f"ignoring {ignored} from {self._client}: the multilateration port takes only results, "
            "in Beast; another receiver's messages go to a port of output.beast_in_ports"
        )
