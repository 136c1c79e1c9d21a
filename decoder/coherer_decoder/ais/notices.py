"""Read call signs and the state of distress beacons from AIS messages."""

from collections.abc import Collection, Iterator

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.ais.fields import BEACON_ACTIVE, BEACONS, SAFETY_TYPES, read_fields
from coherer_decoder.notices import Alarm, Callsign, Notice

STATUS_TYPES = (1, 2, 3, 27)  # which have a navigational status
STATIC_TYPES = (5, 24)


def notices(
    messages: Array, in_emergency: Collection[int], callsigns: bool
) -> Iterator[tuple[int, Notice]]:
    """A beacon's text is "SART ACTIVE", "MOB TEST" and so on. Any other's text is no emergency."""
    payload = messages["payload"]
    rows = zip(messages["target"].tolist(), payload[:, :6].tobytes()[::6], strict=True)
    statuses = (payload[:, 4].astype(np.int64) << 8 | payload[:, 5]).tolist()
    for n, (target, first_byte) in enumerate(rows):
        kind = first_byte >> 2
        if kind in STATUS_TYPES:
            active = statuses[n] >> (4 if kind == 27 else 6) & 15 == BEACON_ACTIVE
            if active or target in in_emergency:
                yield n, Alarm(target, "beacon", active)
        elif (kind in STATIC_TYPES and callsigns) or (
            kind in SAFETY_TYPES and target // 10**6 in BEACONS
        ):
            fields = read_fields(payload[n, : messages["length"][n]].tobytes())
            words = fields.get("text", "").split()
            if callsign := fields.get("callsign", "").strip():
                yield n, Callsign(target, callsign)
            elif {"TEST", "CANCEL", "CANCELLED", "OFF"}.intersection(words):
                yield n, Alarm(target, "beacon", False)
            elif "ACTIVE" in words:
                yield n, Alarm(target, "beacon", True)
