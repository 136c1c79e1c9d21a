"""The notices that messages give the watch list: callsigns, and emergencies' starts and ends.

A protocol's `notices(messages, in_emergency, callsigns)` yields pairs of a message's index and a
notice, in capture order. The function sees every message, so it should select the few relevant ones
with array operations. It may omit the end of an emergency for a target that is not in
`in_emergency`, and may omit callsigns if `callsigns` is false.
"""

from typing import NamedTuple


class Callsign(NamedTuple):
    target: int
    text: str  # in capitals


class Alarm(NamedTuple):
    """The state of one sign of an emergency. A target is in an emergency while any sign is on."""

    target: int
    sign: str  # such as "squawk"
    on: bool
    # Whether the sign is rebroadcast while it lasts, and so can end without a message.
    repeated: bool = False


Notice = Callsign | Alarm
