"""What a node says of itself."""

import msgspec

from coherer_queues.gaps import Amount, Count, Nanoseconds, Word
from coherer_queues.ledger import Totals


class Gauges(msgspec.Struct, kw_only=True):
    policy: Word = ""
    depth_frames: Count = 0
    capacity_frames: Count = 0  # now: less than the setting, if the decoder is too slow for it
    depth_bytes: Count = 0
    capacity_bytes: Count = 0
    high_water: Amount = 0.0
    low_water: Amount = 0.0
    pressure: bool = False
    oldest_age_s: Amount = 0.0
    service_frames_per_s: Amount = 0.0
    spill_frames: Count = 0
    spill_bytes: Count = 0


class Status(msgspec.Struct, kw_only=True):
    at_ns: Nanoseconds = 0
    totals: Totals = msgspec.field(default_factory=Totals)
    gauges: Gauges = msgspec.field(default_factory=Gauges)
