"""What a message tells the watch list: its target's callsign, or an emergency's start or end.

A protocol's `notices(messages, in_emergency, callsigns)` yields these in capture order, each after
its message's index. It sees every message, so it picks the few that matter as arrays. It may leave
out the end of an emergency unless the target is among `in_emergency`, and the callsigns unless
`callsigns` is true.
"""

from typing import NamedTuple


class Callsign(NamedTuple):
    target: int
    text: str  # in capitals


class Alarm(NamedTuple):
    """Whether one sign of an emergency is on. A target is in an emergency while any is."""

    target: int
    sign: str  # such as "squawk"
    on: bool
    repeated: bool = False  # it is broadcast for as long as it lasts, and may just stop


Notice = Callsign | Alarm
