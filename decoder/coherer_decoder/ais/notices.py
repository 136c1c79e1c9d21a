"""Read call signs, the state of distress beacons and calls of Mayday from AIS messages."""

import re
from collections.abc import Collection, Iterator

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.ais.fields import read_fields
from coherer_decoder.notices import Alarm, Callsign, Notice
from coherer_dsp.ais.message_types import (
    BEACON_ACTIVE,
    BEACONS,
    SAFETY_TYPES,
    STATIC_TYPES,
    STATUS_TYPES,
)

ENDING_WORDS = "TEST", "CANCEL", "CANCELLED", "FEENEE"  # "SEELONCE FEENEE" ends distress traffic.


def notices(
    messages: Array, in_emergency: Collection[int], callsigns: bool
) -> Iterator[tuple[int, Notice]]:
    """Yield each call sign and each change of an alarm, with its message's index.

    A beacon sends texts such as "SART ACTIVE" and "MOB TEST". A safety text from any other station
    raises an alarm only if it is a call of Mayday, and neither a test nor the end of one.
    """
    payload = messages["payload"]
    rows = zip(messages["target"].tolist(), payload[:, :6].tobytes()[::6], strict=True)
    statuses = (payload[:, 4].astype(np.int64) << 8 | payload[:, 5]).tolist()
    for n, (target, first_byte) in enumerate(rows):
        message_type = first_byte >> 2
        if message_type in STATUS_TYPES:
            active = statuses[n] >> (4 if message_type == 27 else 6) & 15 == BEACON_ACTIVE
            if active or target in in_emergency:
                yield n, Alarm(target, "beacon", active)
        elif (message_type in STATIC_TYPES and callsigns) or message_type in SAFETY_TYPES:
            fields = read_fields(payload[n, : messages["length"][n]].tobytes())
            words = set(re.findall("[A-Z]+", fields.get("text", "")))
            is_over = not words.isdisjoint(ENDING_WORDS)
            if callsign := fields.get("callsign", "").strip():
                yield n, Callsign(target, callsign)
            elif target // 10**6 in BEACONS:
                if is_over or "OFF" in words or "ACTIVE" in words:
                    yield n, Alarm(target, "beacon", not (is_over or "OFF" in words))
            elif "MAYDAY" in words:
                yield n, Alarm(target, "Mayday call", not is_over, repeated=True)
