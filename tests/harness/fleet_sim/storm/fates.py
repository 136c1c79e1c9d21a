"""The fate of each of a node's frames, from what the run did and saw. It uses no product code.

What the decoder stage does counts only once a checkpoint that holds it is on the disk. So its deeds
go into a log, and a crash cuts the log back to the checkpoint that survives.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tests.harness.fleet_sim.storm.outages import Event, down_ns
from tests.harness.fleet_sim.truth import Truth


class Frame(NamedTuple):
    at_ns: int
    messages: int


@dataclass
class Part:
    """What one batch accounts for."""

    frames: list[int] = field(default_factory=list)
    times: list[tuple[int, int, str]] = field(default_factory=list)  # listening, or blind
    true_times: list[tuple[int, int]] = field(default_factory=list)  # the same, with no clock error
    sent_to: str = ""  # the first boot of the decoder that it went to
    carried: list[int] = field(default_factory=list)  # the frames that it then held


class Deed(NamedTuple):
    """A batch of a run was taken, a frame was tried, or a crash left a frame's fate unknown.

    A doubted frame is in the spill, and is unknown unless it is tried.
    An event bears on the time for which the node was down. One comes with each batch too.
    """

    kind: Literal["taken", "tried", "held", "doubted", "event"]
    number: int = 0
    run: str = ""
    event: Event | None = None


class Mark(NamedTuple):
    """A checkpoint: the log's length, and the frames that were in memory."""

    deeds: int = 0
    held: tuple[int, ...] = ()
    stopped: bool = False  # it is the last before a stop


class Fates:
    def __init__(self) -> None:
        self.frames: list[Frame] = []  # by number
        self.parts: dict[str, list[Part]] = defaultdict(lambda: [Part()])  # by run
        self.log: list[Deed] = []
        self.erased: set[int] = set()  # by a power cut, before any count of them was synced
        self.delivered: set[int] = set()  # frames whose messages were written, committed or not
        self.segments: dict[int, list[int]] = {}  # the frames of each segment of the spill
        self._opened = 0  # the last segment whose frames a crash would leave in doubt
        self._doubt_reaches = 0  # the last that was in doubt when the decoder started
        self._latest = self._synced = Mark()

    def produce(
        self, run: str, frames: list[Frame], time: tuple[int, int, str], error_ns: int
    ) -> None:
        part = self.parts[run][-1]
        part.frames += range(len(self.frames), len(self.frames) + len(frames))
        part.times.append(time)
        part.true_times.append((time[0] - error_ns, time[1] - error_ns))
        self.frames += frames

    def take(self, run: str, number: int, boot: str, event: Event) -> None:
        """A batch that first went to a boot that died may have been decoded there."""
        self.log.append(Deed("taken", number, run, event))
        if (part := self.parts[run][number]).sent_to != boot:
            self.log += [Deed("held", frame) for frame in part.carried]

    def try_frames(self, numbers: list[int]) -> None:
        self.log += [Deed("tried", number) for number in numbers]
        self.delivered.update(number for number in numbers if self.frames[number].messages)

    def open_segment(self, number: int) -> None:
        self._opened = max(number, self._doubt_reaches)

    def find_spill(self, listed: Collection[int], missing: Collection[int]) -> None:
        """A decoder starts. The last may have decoded the segments that it read, or deleted."""
        self._doubt_reaches = min(self._opened, max(listed, default=0))
        for number in listed:
            if number <= self._doubt_reaches or (number in missing and not self._latest.stopped):
                self.log += [Deed("doubted", frame) for frame in self.segments[number]]

    def written(self, mark: Mark, synced: bool) -> None:
        self._latest, self._synced = mark, mark if synced else self._synced
        self._opened = self._doubt_reaches if mark.stopped else self._opened

    def sync(self) -> None:
        self._synced = self._latest

    def lose_interim(self) -> None:
        self._latest = self._synced

    def go_back(self) -> None:
        """The decoder stage has ended."""
        self.log[self._latest.deeds :] = [Deed("held", number) for number in self._latest.held]

    def lose_tally(self, run: str) -> None:
        """Nothing now counts the run's frames after the last batch that was taken."""
        last = max((deed.number for deed in self.log if deed.run == run), default=-1)
        self.erased.update(n for part in self.parts[run][last + 1 :] for n in part.frames)

    def _terms(self) -> Iterator[tuple[int, str]]:
        """Each frame with its fate. A frame that was taken and then never seen was dropped."""
        taken = {(deed.run, deed.number) for deed in self.log if deed.kind == "taken"}
        ends = {deed.number: deed.kind for deed in self.log if deed.kind in ("tried", "held")}
        doubted = {deed.number for deed in self.log if deed.kind == "doubted"}
        for run, parts in self.parts.items():
            for place, part in enumerate(parts):
                for number in set(part.frames) - self.erased:
                    if ends.get(number) == "tried":
                        yield number, "decoded" if self.frames[number].messages else "rejected"
                    elif number in ends or number in doubted or (run, place) not in taken:
                        yield number, "unknown"
                    else:
                        yield number, "dropped"

    def check(self) -> Iterator[str]:
        ends = Counter(deed.number for deed in self.log if deed.kind in ("tried", "held"))
        yield from (f"frame {number} met {n} ends" for number, n in ends.items() if n > 1)
        for number, term in self._terms():
            if term == "dropped" and number in self.delivered:
                yield f"frame {number} was dropped, and its messages were written"

    def _new_parts(self) -> Iterator[tuple[Event, list[Part]]]:
        """Each event. A batch brings the time of all before it that a crash took, as well."""
        counted = Counter[str]()
        for kind, number, run, event in self.log:
            parts = []
            if kind == "taken":
                parts, counted[run] = self.parts[run][counted[run] : number + 1], number + 1
            if event:
                yield event, parts

    def down_ns(self) -> int:
        events = []
        for event, parts in self._new_parts():
            spans = (span for part in parts for span in part.true_times)
            stretches = [event._replace(at_ns=at, length_ns=to - at) for at, to in spans]
            events += stretches if event.kind == "batch" else [event]
        return down_ns(events)

    def tell(self, node: str, truth: Truth) -> None:
        """Call this once nothing is pending."""
        for _, parts in self._new_parts():
            for time in (time for part in parts for time in part.times):
                truth.time(node, "", *time)
        for number, term in self._terms():
            at_ns, messages = self.frames[number]
            for each in ("produced", term, *["messages"] * messages * (term == "decoded")):
                truth.count(node, at_ns, each)
