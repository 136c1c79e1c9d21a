"""The records that a node's outbox holds, and central takes."""

from typing import Annotated, ClassVar

import msgspec

from coherer_queues.gaps import Amount, Count, Gap, Nanoseconds, Sentence, Word

Tallies = dict[Word, tuple[Count, Count]]  # for each target: messages heard, frames dropped

# Of a report. Two reports merge by adding the former, and taking the larger of the latter.
SUMS = (
    "seconds", "produced", "decoded", "rejected", "dropped", "unknown", "messages",
    "estimated_messages_lost", "blind_seconds",
)  # fmt: skip
PEAKS = ("depth_frames", "capacity_frames", "spill_bytes", "outbox_bytes", "resolution_s")


class Record(msgspec.Struct, kw_only=True, tag_field="type"):
    partition: ClassVar[str]
    from_ns: Nanoseconds  # capture times
    to_ns: Nanoseconds
    mission: Word = ""

    @property
    def items(self) -> int:
        """What it counts as, if it is lost."""
        return 1


class Report(Record, kw_only=True, tag="report"):
    """What the ledger gained in a window, and the peaks of its gauges."""

    partition = "reports"
    seconds: Amount = 0.0  # for which the node ran
    produced: Count = 0
    decoded: Count = 0
    rejected: Count = 0
    dropped: Count = 0
    unknown: Count = 0
    messages: Count = 0
    estimated_messages_lost: Amount = 0.0
    blind_seconds: Amount = 0.0
    depth_frames: Count = 0
    capacity_frames: Count = 0
    spill_bytes: Count = 0
    outbox_bytes: Count = 0
    resolution_s: Amount = 5.0

    def merged(self, other: "Report") -> "Report":
        return msgspec.structs.replace(
            self,
            from_ns=min(self.from_ns, other.from_ns),
            to_ns=max(self.to_ns, other.to_ns),
            **{name: getattr(self, name) + getattr(other, name) for name in SUMS},
            **{name: max(getattr(self, name), getattr(other, name)) for name in PEAKS},
        )


class GapRecord(Record, kw_only=True, tag="gap"):
    partition = "gaps"
    gap: Gap

    @classmethod
    def of(cls, gap: Gap, mission: str) -> "GapRecord":
        return cls(from_ns=gap.from_ns, to_ns=gap.to_ns, mission=mission, gap=gap)

    def merged(self, other: "GapRecord") -> "GapRecord":
        return self.of(self.gap.merged(other.gap), self.mission)


class Point(msgspec.Struct, array_like=True, frozen=True, gc=False):
    at_ms: Annotated[int, msgspec.Meta(ge=-(2**42), le=2**42)]
    lat: Annotated[float, msgspec.Meta(ge=-90, le=90)]
    lon: Annotated[float, msgspec.Meta(ge=-180, le=180)]
    altitude_ft: Annotated[int, msgspec.Meta(ge=-(10**6), le=10**6)] | None = None


class Event(Record, kw_only=True, tag="event"):
    """An emergency or a collision advisory. The position that it holds is never thinned."""

    partition = "events"
    target: Word
    text: Sentence
    point: Point | None = None


class Targets(Record, kw_only=True, tag="targets"):
    partition = "targets"
    tallies: Tallies
    names: dict[Word, Word] = {}


class Positions(Record, kw_only=True, tag="positions"):
    partition = "positions"
    tracks: dict[Word, list[Point]]

    @property
    def items(self) -> int:
        return sum(map(len, self.tracks.values()))


class RawMessages(Record, kw_only=True, tag="raw"):
    partition = "raw"
    messages: list[tuple[Nanoseconds, Sentence]]  # capture time, and hex

    @property
    def items(self) -> int:
        return len(self.messages)


AnyRecord = Report | GapRecord | Event | Targets | Positions | RawMessages
