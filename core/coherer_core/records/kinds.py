"""The kinds of record that a node keeps in its outbox and sends to central."""

import re
from collections.abc import Hashable
from typing import Annotated, ClassVar, get_args

import msgspec

from coherer_core.buckets import Span, floor
from coherer_core.records.gaps import (
    PRINTABLE,
    Amount,
    Count,
    Gap,
    Nanoseconds,
    Sentence,
    Word,
    saturating_add,
)

Tallies = dict[Word, tuple[Count, Count]]  # for each target: messages heard, frames dropped
Hex = Annotated[str, msgspec.Meta(max_length=2 << 16, pattern=PRINTABLE)]  # a message of 64 kB

WHOLE_BYTES = re.compile("(?:[0-9a-f]{2})*")

# When two reports merge, the fields in SUMS add, and those in PEAKS take the larger value.
SUMS = (
    "seconds", "produced", "decoded", "rejected", "dropped", "unknown", "messages",
    "estimated_messages_lost", "estimated_messages_forgone", "blind_seconds",
)  # fmt: skip
PEAKS = ("depth_frames", "capacity_frames", "spill_bytes", "outbox_bytes", "resolution_s")


class Record(msgspec.Struct, kw_only=True, tag_field="type"):
    """The fields that every record has. `partition` names its share of the outbox."""

    partition: ClassVar[str]
    from_ns: Nanoseconds  # capture times
    to_ns: Nanoseconds
    mission: Word = ""

    @property
    def span(self) -> Span:
        return Span(self.from_ns, max(self.to_ns, self.from_ns + 1))

    @property
    def items(self) -> int:
        """Return the count that a gap record gives if this record is lost."""
        return 1

    def merge_key(self, size_s: int) -> Hashable:
        """Return a key that is equal for records that may merge into one bucket of `size_s`."""
        return (
            self.partition,
            self.mission,
            floor(self.from_ns, size_s),
            self.span.fits_one_bucket(size_s),
        )

    def lost(self, policy: str) -> "GapRecord":
        """Return the gap record that replaces this record when it is lost for that reason."""
        gap = Gap(
            kind="outbox", count=self.items, from_ns=self.from_ns, to_ns=self.span.to_ns - 1,
            policy=policy, frame_class=self.partition, mission=self.mission,
        )  # fmt: skip
        return GapRecord.of(gap)


class Report(Record, kw_only=True, tag="report"):
    """The ledger's counts for one bucket of capture time, and the peaks of the node's gauges.

    Several reports for one bucket add up. A report from a version 1 outbox has no `listening_s`,
    and covers the time in which its frames were decided instead of captured.
    """

    partition = "reports"
    seconds: Amount = 0.0  # the time for which the node ran
    produced: Count = 0
    decoded: Count = 0
    rejected: Count = 0
    dropped: Count = 0
    unknown: Count = 0
    messages: Count = 0
    estimated_messages_lost: Amount = 0.0
    estimated_messages_forgone: Amount = 0.0  # given up by the effort `auto`, against `max`
    blind_seconds: Amount = 0.0
    depth_frames: Count = 0
    capacity_frames: Count = 0
    spill_bytes: Count = 0
    outbox_bytes: Count = 0
    resolution_s: Amount = 5.0
    listening_s: Amount | None = None
    approximate: bool = False  # whether some counts may belong to a neighbouring bucket

    @property
    def listened_s(self) -> float:
        """Return `listening_s`, or an estimate of it for a report that has none."""
        if self.listening_s is None:
            return max(self.seconds - self.blind_seconds, 0.0)
        return self.listening_s

    @property
    def exact(self) -> bool:
        """Return whether every count is known to belong to the report's own span."""
        return self.listening_s is not None and not self.approximate

    def copy(self) -> "Report":
        return msgspec.structs.replace(self)

    def merged(self, other: "Report") -> "Report":
        return msgspec.structs.replace(
            self,
            from_ns=min(self.from_ns, other.from_ns),
            to_ns=max(self.to_ns, other.to_ns),
            listening_s=saturating_add(self.listened_s, other.listened_s),
            approximate=not (self.exact and other.exact),
            **{name: saturating_add(getattr(self, name), getattr(other, name)) for name in SUMS},
            **{name: max(getattr(self, name), getattr(other, name)) for name in PEAKS},
        )


class GapRecord(Record, kw_only=True, tag="gap"):
    """A gap in the form that the outbox carries."""

    partition = "gaps"
    gap: Gap

    @classmethod
    def of(cls, gap: Gap, mission: str = "") -> "GapRecord":
        gap = msgspec.structs.replace(gap, mission=gap.mission or mission)
        return cls(from_ns=gap.from_ns, to_ns=gap.to_ns, mission=gap.mission, gap=gap)

    @property
    def span(self) -> Span:
        return self.gap.span

    def merge_key(self, size_s: int) -> Hashable:
        return super().merge_key(size_s), self.gap.cause_key

    def merged(self, other: "GapRecord") -> "GapRecord":
        return self.of(self.gap.merged(other.gap), self.mission)


class Point(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """One position of a target."""

    at_ms: Annotated[int, msgspec.Meta(ge=-(2**42), le=2**42)]
    lat: Annotated[float, msgspec.Meta(ge=-90, le=90)]
    lon: Annotated[float, msgspec.Meta(ge=-180, le=180)]
    altitude_ft: Annotated[int, msgspec.Meta(ge=-(10**6), le=10**6)] | None = None


MAX_DETAILS = 8  # of one target


class TargetRecord(Record, kw_only=True):
    """A record about the targets of one protocol."""

    protocol: Word = ""  # empty in the records that a version 1 outbox stored


class Event(TargetRecord, kw_only=True, tag="event"):
    """An emergency, a collision advisory or a change of lock. Its position is never thinned.

    An event with an empty target is about the node itself: a change of gain or of effort.
    """

    partition = "events"
    target: Word
    text: Sentence
    point: Point | None = None


class Targets(TargetRecord, kw_only=True, tag="targets"):
    """The messages heard and the frames dropped for each target, and the targets' names."""

    partition = "targets"
    tallies: Tallies
    names: dict[Word, Word] = {}
    # For each target: the messages that the dropped frames in its tally are estimated to have held.
    # A target with a channel of its own, such as a satellite, has its messages lost to any cause.
    messages_lost: dict[Word, Amount] = {}
    # For each target: the messages heard whose frames every effort detects, and whose target was
    # certain without decoding. Such a frame is tallied even if an overloaded node drops it.
    identifiable: dict[Word, Count] = {}
    # For each target: what else it has said of itself, such as its `kind`, `callsign` or `squawk`.
    details: dict[Word, Annotated[dict[Word, Word], msgspec.Meta(max_length=MAX_DETAILS)]] = {}

    def lost_by(self, target: str) -> float:
        """Return a target's messages lost, or one for each dropped frame if none is estimated."""
        return self.messages_lost.get(target, float(self.tallies.get(target, (0, 0))[1]))

    def merged(self, other: "Targets") -> "Targets":
        both = {
            target: tuple(map(saturating_add, self.tallies[target], other.tallies[target]))
            for target in self.tallies.keys() & other.tallies.keys()
        }
        return msgspec.structs.replace(
            self,
            from_ns=min(self.from_ns, other.from_ns),
            to_ns=max(self.to_ns, other.to_ns),
            tallies=self.tallies | other.tallies | both,
            names=self.names | other.names,
            details=self.details | other.details,
            messages_lost={
                target: saturating_add(self.lost_by(target), other.lost_by(target))
                for target in self.messages_lost | other.messages_lost
            },
            identifiable={
                target: saturating_add(
                    self.identifiable.get(target, 0), other.identifiable.get(target, 0)
                )
                for target in self.identifiable | other.identifiable
            },
        )


class Positions(TargetRecord, kw_only=True, tag="positions"):
    """The positions that each target reported."""

    partition = "positions"
    tracks: dict[Word, list[Point]]

    @property
    def items(self) -> int:
        return sum(map(len, self.tracks.values()))


Measure = Annotated[float, msgspec.Meta(ge=-1e12, le=1e12)] | None


class Reception(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """The signal measurements of one message, such as a satellite's packet."""

    target: Word
    snr_db: Measure
    offset_hz: Measure
    frequency_hz: Measure
    late: bool  # whether it was decoded from the spill


class RawMessages(TargetRecord, kw_only=True, tag="raw"):
    """The bytes of decoded messages, in hex."""

    partition = "raw"
    messages: list[tuple[Nanoseconds, Hex]]  # each with its capture time
    receptions: list[Reception] = []  # one for each message, or none at all

    def __post_init__(self) -> None:
        if self.receptions and not (
            len(self.receptions) == len(self.messages)
            and all(WHOLE_BYTES.fullmatch(text) for _, text in self.messages)
        ):
            raise ValueError("each reception needs a message in hex")

    @property
    def items(self) -> int:
        return len(self.messages)


AnyRecord = Report | GapRecord | Event | Targets | Positions | RawMessages
PARTITIONS = tuple(sorted(kind.partition for kind in get_args(AnyRecord)))
