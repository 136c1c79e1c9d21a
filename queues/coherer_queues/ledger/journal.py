"""The ledger by capture time: each count goes to the bucket in which its frames were captured.

A frame may be decided an hour after its bucket was reported. Its fate then opens a new report for
that old bucket, and the reports of a bucket add up.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from coherer_core.buckets import BUCKET_NS, Span, floor
from coherer_core.frames.header import ANONYMOUS, by_bucket
from coherer_core.kernels import Array
from coherer_core.records.gaps import Gap, merge_into
from coherer_core.records.kinds import AnyRecord, GapRecord, Report, Targets
from coherer_core.records.targets import TargetNames

MAX_MISSIONS = 256  # that a frame's `mission` byte can tell apart

Place = tuple[Span, str]  # whole buckets, and a mission


class Missions:
    """The labels behind the frames' `mission` byte. The last is the present one."""

    def __init__(self, labels: dict[int, str] | None = None) -> None:
        self.labels = labels or {0: ""}

    @property
    def number(self) -> int:
        return next(reversed(self.labels))

    @property
    def present(self) -> str:
        return self.labels[self.number]

    def __getitem__(self, number: int) -> str:
        return self.labels.get(number, "")

    def begin(self, label: str) -> None:
        if label != self.present:
            number = (self.number + 1) % MAX_MISSIONS
            self.labels = {n: text for n, text in self.labels.items() if n != number}
            self.labels[number] = label


class Journal:
    """Tallies for each target are kept only with `targets`, which says how one is written."""

    def __init__(
        self, missions: Missions, covered_ns: int = 0, targets: TargetNames | None = None
    ) -> None:
        self.missions, self.targets = missions, targets
        self.covered_ns = covered_ns  # the capture time up to which samples are accounted for
        self._reports: dict[Place, Report] = {}
        self._gaps: dict[Place, dict[tuple[object, ...], Gap]] = defaultdict(dict)
        self._heard: dict[Place, Counter[int]] = defaultdict(Counter)
        self._dropped: dict[Place, Counter[int]] = defaultdict(Counter)
        self._worth: dict[Place, dict[int, float]] = defaultdict(dict)  # of those, in messages
        self._held: Counter[Place] = Counter()

    def _places(self, frames: Array) -> Iterator[tuple[Place, Array | slice]]:
        for start_ns, mission, chosen in by_bucket(frames):
            yield (Span(start_ns, start_ns + BUCKET_NS), self.missions[mission]), chosen

    def _place_now(self) -> Place:
        start_ns = floor(self.covered_ns - 1)
        return Span(start_ns, start_ns + BUCKET_NS), self.missions.present

    def _report(self, place: Place) -> Report:
        if place not in self._reports:
            (from_ns, to_ns), mission = place
            self._reports[place] = Report(
                from_ns=from_ns, to_ns=to_ns, mission=mission, listening_s=0.0
            )
        return self._reports[place]

    def _add(self, place: Place, **amounts: float) -> None:
        report = self._report(place)
        for name, amount in amounts.items():
            setattr(report, name, getattr(report, name) + amount)

    def received(self, frames: Array, gaps: list[Gap], listened: list[Span]) -> None:
        """A batch's frames, the gaps for those that it does not hold, and the time that it took."""
        for place, chosen in self._places(frames):
            count = len(frames["seq"][chosen])
            self._add(place, produced=count)
            self._held[place] += count
        for gap in gaps:
            if gap.kind == "frames":
                self._add((gap.span.widened(), gap.mission), produced=gap.count)
        for piece in (piece for span in listened for piece in span.pieces()):
            place = piece.widened(), self.missions.present
            self._add(place, seconds=piece.seconds, listening_s=piece.seconds)
        ends = [span.to_ns for span in listened[-1:]] + [g.to_ns for g in gaps if g.kind == "blind"]
        self.covered_ns = max(ends, default=self.covered_ns)

    def left_memory(self, frames: Array) -> None:
        for place, chosen in self._places(frames):
            self._held[place] -= len(frames["seq"][chosen])
            if not self._held[place]:
                del self._held[place]

    def tried(self, frames: Array, gave: Array, targets: Array) -> None:
        """`gave` is, for each message, the index of its frame, and `targets` its target."""
        messages = np.bincount(gave, minlength=len(frames))
        for place, chosen in self._places(frames):
            each = messages[chosen]
            decoded = int(np.count_nonzero(each))
            self._add(
                place, decoded=decoded, rejected=len(each) - decoded, messages=int(each.sum())
            )
            if self.targets and decoded:
                named = frames["flags"][gave] & ANONYMOUS == 0
                own = named if isinstance(chosen, slice) else named & chosen[gave]
                self._heard[place].update(targets[own].tolist())

    def dropped(self, frames: Array, worth: Array) -> None:
        """Dropped frames whose targets are certain enough, with the messages that each held."""
        for place, chosen in self._places(frames):
            targets, which = np.unique(frames["target"][chosen], return_inverse=True)
            sums = np.bincount(which).tolist(), np.bincount(which, worth[chosen]).tolist()
            dropped, lost = self._dropped[place], self._worth[place]
            for target, count, messages in zip(targets.tolist(), *sums, strict=True):
                dropped[target] += count
                lost[target] = lost.get(target, 0.0) + messages

    def forgone(self, when: Gap, messages: float) -> None:
        self._add((when.span.widened(), when.mission), estimated_messages_forgone=messages)

    def lost(self, gap: Gap) -> None:
        place = gap.span.widened(), gap.mission
        merge_into(self._gaps[place], gap)
        self._add(
            place,
            dropped=gap.count * (gap.kind == "frames"),
            estimated_messages_lost=gap.estimated_messages_lost,
            blind_seconds=gap.blind_seconds,
            seconds=gap.span.seconds * (gap.kind == "blind" and gap.policy != "down"),
        )

    def vanished(self, count: int) -> None:
        """Frames that a dead process took. All we know is that they came after the others."""
        self._add(self._place_now(), produced=count, unknown=count)

    def watch(self, targets: list[int]) -> None:
        """Give these targets a tally, even if it is 0."""
        if self.targets and targets:
            self._heard[self._place_now()].update(dict.fromkeys(targets, 0))

    def peaks(self, **gauges: int) -> None:
        """For the present bucket, if the stream has reached it."""
        if report := self._reports.get(self._place_now()):
            for name, value in gauges.items():
                setattr(report, name, max(getattr(report, name), value))

    def in_memory(self) -> list[Report]:
        """The frames in the queue and with the worker, as a crash would leave them."""
        return [
            Report(from_ns=from_ns, to_ns=to_ns, mission=mission, unknown=count, listening_s=0.0)
            for ((from_ns, to_ns), mission), count in self._held.items()
        ]

    def _tallies(self, place: Place) -> Iterator[Targets]:
        heard, dropped = self._heard.get(place, Counter()), self._dropped.get(place, Counter())
        if (targets := self.targets) and (heard or dropped):
            (from_ns, to_ns), mission = place
            tallies = {
                name: (heard[key], dropped[key])
                for key in heard.keys() | dropped.keys()
                if (name := targets[key])
            }
            worth = self._worth.get(place, {}).items()
            yield Targets(
                from_ns=from_ns, to_ns=to_ns, mission=mission, protocol=targets.protocol,
                tallies=tallies,
                messages_lost={name: round(n, 2) for key, n in worth if (name := targets[key])},
            )  # fmt: skip

    def _tables(self) -> tuple[dict[Place, Any], ...]:
        return self._reports, self._gaps, self._heard, self._dropped, self._worth

    def _records(self, places: list[Place]) -> list[AnyRecord]:
        """A report comes last, so whoever has it also has the losses of its bucket."""
        records: list[AnyRecord] = []
        for place in sorted(places):
            records += map(GapRecord.of, self._gaps.get(place, {}).values())
            records += self._tallies(place)
            if place in self._reports:
                records.append(self._reports[place].copy())
        return records

    def open_records(self) -> list[AnyRecord]:
        """All that has not been cut."""
        return self._records(list(set().union(*self._tables())))

    def cut(self, keep: Span | None = None) -> list[AnyRecord]:
        """Hand over the records of all buckets but those that lie within `keep`."""
        places = [
            place
            for place in set().union(*self._tables())
            if keep is None or keep.overlap(place[0]) != place[0]
        ]
        records = self._records(places)
        for table in self._tables():
            for place in places:
                table.pop(place, None)
        return records
