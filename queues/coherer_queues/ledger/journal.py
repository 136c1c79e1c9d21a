"""The journal records each of the ledger's counts in the bucket when its frames were captured.

A spilled frame may be decoded or dropped an hour after its bucket was reported. That opens a new
report for the old bucket, and all the reports of a bucket add up.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from coherer_core.buckets import BUCKET_NS, Span, floor
from coherer_core.frames.header import ANONYMOUS
from coherer_core.kernels import Array
from coherer_core.records.gaps import Gap, merge_into
from coherer_core.records.kinds import AnyRecord, GapRecord, Report, Targets
from coherer_core.records.reasons import DOWN
from coherer_core.records.targets import TargetNames

MAX_MISSIONS = 256  # A frame's `mission` is one byte.

Place = tuple[Span, str]  # the key of a report: a span of whole buckets, and a mission


def by_bucket(frames: Array) -> Iterator[tuple[int, int, Array | slice]]:
    """Yield each bucket's start and mission number among the frames, and an index of its frames."""
    if len(frames) == 0:
        return
    keys = frames["captured_ns"] // BUCKET_NS << 8 | frames["mission"]
    distinct = [int(keys[0])] if (keys == keys[0]).all() else np.unique(keys).tolist()
    for key in distinct:
        yield (key >> 8) * BUCKET_NS, key & 255, slice(None) if len(distinct) == 1 else keys == key


class Missions:
    """Maps a frame's `mission` byte to the mission's label. The last entry is the current one."""

    def __init__(self, labels: dict[int, str] | None = None) -> None:
        self.labels = labels or {0: ""}

    @property
    def number(self) -> int:
        return next(reversed(self.labels))

    @property
    def current(self) -> str:
        return self.labels[self.number]

    def __getitem__(self, number: int) -> str:
        return self.labels.get(number, "")

    def begin(self, label: str) -> None:
        """Make `label` the current mission, under the next number. The numbers wrap around."""
        if label != self.current:
            number = (self.number + 1) % MAX_MISSIONS
            self.labels = {n: text for n, text in self.labels.items() if n != number}
            self.labels[number] = label


class Journal:
    """Collects each bucket's report, gaps and tallies, until they are cut as records.

    Tallies by target are kept only if `targets` is given, since they need the targets' names.
    """

    def __init__(
        self, missions: Missions, covered_ns: int = 0, targets: TargetNames | None = None
    ) -> None:
        self.missions, self.targets = missions, targets
        self.covered_ns = covered_ns  # the capture time up to which samples are accounted for
        self._reports: dict[Place, Report] = {}
        self._gaps: dict[Place, dict[tuple[object, ...], Gap]] = defaultdict(dict)
        # By target: the messages heard, the frames dropped, and the messages lost.
        self._heard: dict[Place, Counter[int]] = defaultdict(Counter)
        self._dropped: dict[Place, Counter[int]] = defaultdict(Counter)
        self._messages_lost: dict[Place, Counter[int]] = defaultdict(Counter)
        self._identifiable: dict[Place, Counter[int]] = defaultdict(Counter)  # of those heard
        self._in_memory: Counter[Place] = Counter()  # the frames in the queue or in a live job

    def _places(self, frames: Array) -> Iterator[tuple[Place, Array | slice]]:
        for start_ns, mission, chosen in by_bucket(frames):
            yield (Span(start_ns, start_ns + BUCKET_NS), self.missions[mission]), chosen

    def _place_now(self) -> Place:
        """Return the place of the latest sample that is accounted for."""
        start_ns = floor(self.covered_ns - 1)
        return Span(start_ns, start_ns + BUCKET_NS), self.missions.current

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

    def count_received(self, frames: Array, gaps: list[Gap], listened: list[Span]) -> None:
        """Count a batch's frames, the frames that its gaps stand for, and its listening time."""
        for place, chosen in self._places(frames):
            count = len(frames["seq"][chosen])
            self._add(place, produced=count)
            self._in_memory[place] += count
        for gap in gaps:
            if gap.kind == "frames":
                self._add((gap.span.whole_buckets(), gap.mission), produced=gap.count)
        for piece in (piece for span in listened for piece in span.pieces()):
            place = piece.whole_buckets(), self.missions.current
            self._add(place, seconds=piece.seconds, listening_s=piece.seconds)
        ends = [span.to_ns for span in listened[-1:]] + [g.to_ns for g in gaps if g.kind == "blind"]
        self.covered_ns = max(ends, default=self.covered_ns)

    def count_left_memory(self, frames: Array) -> None:
        """Note that frames were tried, dropped or spilled, so that a crash cannot lose them."""
        for place, chosen in self._places(frames):
            self._in_memory[place] -= len(frames["seq"][chosen])
            if not self._in_memory[place]:
                del self._in_memory[place]

    def count_tried(self, frames: Array, message_frames: Array, targets: Array) -> None:
        """Count frames as decoded or rejected, given each message's frame index and target."""
        messages = np.bincount(message_frames, minlength=len(frames))
        for place, chosen in self._places(frames):
            each = messages[chosen]
            decoded = int(np.count_nonzero(each))
            self._add(
                place, decoded=decoded, rejected=len(each) - decoded, messages=int(each.sum())
            )
            if self.targets and decoded:
                named = frames["flags"][message_frames] & ANONYMOUS == 0
                own = named if isinstance(chosen, slice) else named & chosen[message_frames]
                self._heard[place].update(targets[own].tolist())

    def tally_identifiable(self, frames: Array) -> None:
        """Tally decoded frames that would have been tallied even if they had been dropped."""
        for place, chosen in self._places(frames):
            self._identifiable[place].update(frames["target"][chosen].tolist())

    def tally_dropped(self, frames: Array) -> None:
        """Tally dropped frames that are certain to have been their targets'."""
        for place, chosen in self._places(frames):
            self._dropped[place].update(frames["target"][chosen].tolist())

    def tally_lost(self, frames: Array, messages: Array) -> None:
        """Tally the messages that were lost with each of some frames, by target."""
        for place, chosen in self._places(frames):
            targets, which = np.unique(frames["target"][chosen], return_inverse=True)
            sums = np.bincount(which, messages[chosen])
            self._messages_lost[place].update(
                dict(zip(targets.tolist(), sums.tolist(), strict=True))
            )

    def share_loss(self, gap: Gap, weights: Mapping[int, float]) -> None:
        """Tally the messages that a gap cost, shared among targets in proportion to `weights`."""
        whole = sum(weights.values())
        for piece in gap.pieces() if whole else ():
            scale = piece.estimated_messages_lost / whole
            self._messages_lost[piece.span.whole_buckets(), gap.mission].update(
                {target: scale * weight for target, weight in weights.items()}
            )

    def count_forgone(self, when: Gap, messages: float) -> None:
        self._add((when.span.whole_buckets(), when.mission), estimated_messages_forgone=messages)

    def count_gap(self, gap: Gap) -> None:
        place = gap.span.whole_buckets(), gap.mission
        merge_into(self._gaps[place], gap)
        self._add(
            place,
            dropped=gap.count * (gap.kind == "frames"),
            estimated_messages_lost=gap.estimated_messages_lost,
            blind_seconds=gap.blind_seconds,
            seconds=gap.span.seconds * (gap.kind == "blind" and gap.policy != DOWN),
        )

    def count_unknown(self, count: int) -> None:
        """Count frames lost in a crash. Their times are unknown, so the latest bucket is used."""
        self._add(self._place_now(), produced=count, unknown=count)

    def watch(self, targets: list[int]) -> None:
        """Give these targets a tally in the latest bucket, even if they have sent nothing."""
        if self.targets and targets:
            self._heard[self._place_now()].update(dict.fromkeys(targets, 0))

    def note_peaks(self, **gauges: int) -> None:
        """Raise the peak gauges of the latest bucket's report, if that report exists."""
        if report := self._reports.get(self._place_now()):
            for name, value in gauges.items():
                setattr(report, name, max(getattr(report, name), value))

    def in_memory_reports(self) -> list[Report]:
        """Return reports that count the frames in memory as unknown, for use after a crash."""
        return [
            Report(from_ns=from_ns, to_ns=to_ns, mission=mission, unknown=count, listening_s=0.0)
            for ((from_ns, to_ns), mission), count in self._in_memory.items()
        ]

    def _tallies(self, place: Place) -> Iterator[Targets]:
        heard, dropped = self._heard.get(place, Counter()), self._dropped.get(place, Counter())
        estimates = self._messages_lost.get(place, Counter()).items()
        lost = {key: n for key, exact in estimates if (n := round(exact, 2)) or key in dropped}
        if (targets := self.targets) and (heard or dropped or lost):
            (from_ns, to_ns), mission = place
            tallies = {
                name: (heard[key], dropped[key])
                for key in heard.keys() | dropped.keys() | lost.keys()
                if (name := targets[key])
            }
            identifiable = self._identifiable.get(place, Counter()).items()
            yield Targets(
                from_ns=from_ns, to_ns=to_ns, mission=mission, protocol=targets.protocol,
                tallies=tallies,
                messages_lost={name: n for key, n in lost.items() if (name := targets[key])},
                identifiable={name: n for key, n in identifiable if (name := targets[key])},
            )  # fmt: skip

    def _tables(self) -> tuple[dict[Place, Any], ...]:
        tallies = self._heard, self._identifiable, self._dropped, self._messages_lost
        return self._reports, self._gaps, *tallies

    def _records(self, places: list[Place]) -> list[AnyRecord]:
        """Return the places' records. Each report comes last, so its reader has its gaps too."""
        records: list[AnyRecord] = []
        for place in sorted(places):
            records += map(GapRecord.of, self._gaps.get(place, {}).values())
            records += self._tallies(place)
            if place in self._reports:
                records.append(self._reports[place].copy())
        return records

    def open_records(self) -> list[AnyRecord]:
        """Return the records that have not been cut, and keep them."""
        return self._records(list(set().union(*self._tables())))

    def cut(self, keep: Span | None = None) -> list[AnyRecord]:
        """Remove and return the records of all the buckets that do not lie within `keep`."""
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
