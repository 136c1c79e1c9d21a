"""Track the true fate of each of a node's frames. This uses none of the product's code.

The decoder stage's work counts only once a checkpoint that holds it is on the disk. So each event
goes into a log, and a crash cuts the log back to the checkpoint that survives.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tests.harness.fault_sim.downtime import Event, down_ns
from tests.harness.fleet_sim.truth import Truth


class Frame(NamedTuple):
    at_ns: int
    messages: int


@dataclass
class BatchContents:
    """The frames and the time that one batch accounts for."""

    frames: list[int] = field(default_factory=list)
    times: list[tuple[int, int, str]] = field(default_factory=list)  # "listening" or "blind"
    true_times: list[tuple[int, int]] = field(default_factory=list)  # without the clock's error
    first_sent_to: str = ""  # the id of the first decoder that it was sent to
    first_sent: list[int] = field(default_factory=list)  # the frames that it then carried


class LogEntry(NamedTuple):
    """One thing that a decoder stage did.

    taken     The ledger counted batch `number` of the DSP stage `dsp_id`.
    tried     The decoder tried frame `number`.
    held      Frame `number` was in the memory of a decoder that crashed.
    doubted   Frame `number` is in a segment that a crashed decoder may have decoded.
    event     Something else happened that bears on the downtime.
    """

    kind: Literal["taken", "tried", "held", "doubted", "event"]
    number: int = 0
    dsp_id: str = ""
    event: Event | None = None


class LogPosition(NamedTuple):
    """The length of the log at a checkpoint, and the frames that were then in memory."""

    entries: int = 0
    held: tuple[int, ...] = ()
    stopped: bool = False  # the checkpoint was the last before a clean stop


class Fates:
    def __init__(self) -> None:
        self.frames: list[Frame] = []  # by number
        self.batches: dict[str, list[BatchContents]] = defaultdict(
            lambda: [BatchContents()]
        )  # by DSP id
        self.log: list[LogEntry] = []
        self.erased: set[int] = set()  # by a power cut, before any count of them was synced
        self.delivered: set[int] = set()  # frames whose messages were written, committed or not
        self.segments: dict[int, list[int]] = {}  # the frames of each segment of the spill
        self._opened = 0  # the last segment whose frames a crash would leave in doubt
        self._last_doubtful = 0  # the last segment that was in doubt when the decoder started
        self._latest = self._synced = LogPosition()

    def produce(
        self, dsp_id: str, frames: list[Frame], time: tuple[int, int, str], error_ns: int
    ) -> None:
        batch = self.batches[dsp_id][-1]
        batch.frames += range(len(self.frames), len(self.frames) + len(frames))
        batch.times.append(time)
        batch.true_times.append((time[0] - error_ns, time[1] - error_ns))
        self.frames += frames

    def take(self, dsp_id: str, number: int, decoder_id: str, event: Event) -> None:
        """Log a counted batch. If it first went to a decoder that died, its frames are unknown."""
        self.log.append(LogEntry("taken", number, dsp_id, event))
        if (batch := self.batches[dsp_id][number]).first_sent_to != decoder_id:
            self.log += [LogEntry("held", frame) for frame in batch.first_sent]

    def try_frames(self, numbers: list[int]) -> None:
        self.log += [LogEntry("tried", number) for number in numbers]
        self.delivered.update(number for number in numbers if self.frames[number].messages)

    def open_segment(self, number: int) -> None:
        self._opened = max(number, self._last_doubtful)

    def find_spill(self, listed: Collection[int], missing: Collection[int]) -> None:
        """At a start, mark as doubted the segments that the previous decoder read or deleted."""
        self._last_doubtful = min(self._opened, max(listed, default=0))
        for number in listed:
            if number <= self._last_doubtful or (number in missing and not self._latest.stopped):
                self.log += [LogEntry("doubted", frame) for frame in self.segments[number]]

    def checkpoint_written(self, position: LogPosition, synced: bool) -> None:
        self._latest, self._synced = position, position if synced else self._synced
        self._opened = self._last_doubtful if position.stopped else self._opened

    def sync(self) -> None:
        self._synced = self._latest

    def lose_interim(self) -> None:
        self._latest = self._synced

    def roll_back(self) -> None:
        """Cut the log back to the surviving checkpoint, whose frames in memory become unknown."""
        self.log[self._latest.entries :] = [
            LogEntry("held", number) for number in self._latest.held
        ]

    def lose_tally(self, dsp_id: str) -> None:
        """Erase a DSP stage's frames after its last counted batch, since nothing records them."""
        last = max((entry.number for entry in self.log if entry.dsp_id == dsp_id), default=-1)
        self.erased.update(n for batch in self.batches[dsp_id][last + 1 :] for n in batch.frames)

    def _final_fates(self) -> Iterator[tuple[int, str]]:
        """Yield each frame with its fate. A frame that was taken and not seen again was dropped."""
        taken = {(entry.dsp_id, entry.number) for entry in self.log if entry.kind == "taken"}
        ends = {entry.number: entry.kind for entry in self.log if entry.kind in ("tried", "held")}
        doubted = {entry.number for entry in self.log if entry.kind == "doubted"}
        for dsp_id, batches in self.batches.items():
            for place, batch in enumerate(batches):
                for number in set(batch.frames) - self.erased:
                    if ends.get(number) == "tried":
                        yield number, "decoded" if self.frames[number].messages else "rejected"
                    elif number in ends or number in doubted or (dsp_id, place) not in taken:
                        yield number, "unknown"
                    else:
                        yield number, "dropped"

    def decoded(self) -> list[int]:
        return [number for number, term in self._final_fates() if term == "decoded"]

    def check(self) -> Iterator[str]:
        ends = Counter(entry.number for entry in self.log if entry.kind in ("tried", "held"))
        yield from (f"frame {number} has {n} fates" for number, n in ends.items() if n > 1)
        for number, term in self._final_fates():
            if term == "dropped" and number in self.delivered:
                yield f"frame {number} was dropped, and its messages were written"

    def _events_with_batches(self) -> Iterator[tuple[Event, list[BatchContents]]]:
        """Yield each event with its batches, which include any whose counts a crash took back."""
        counted = Counter[str]()
        for kind, number, dsp_id, event in self.log:
            batches = []
            if kind == "taken":
                batches, counted[dsp_id] = (
                    self.batches[dsp_id][counted[dsp_id] : number + 1],
                    number + 1,
                )
            if event:
                yield event, batches

    def down_ns(self) -> int:
        events = []
        for event, batches in self._events_with_batches():
            spans = (span for batch in batches for span in batch.true_times)
            stretches = [event._replace(at_ns=at, length_ns=to - at) for at, to in spans]
            events += stretches if event.kind == "batch" else [event]
        return down_ns(events)

    def add_to(self, node: str, truth: Truth) -> None:
        """Enter every fate and span in `truth`. Call this once no frame is pending."""
        for _, batches in self._events_with_batches():
            for time in (time for batch in batches for time in batch.times):
                truth.time(node, "", *time)
        for number, term in self._final_fates():
            at_ns, messages = self.frames[number]
            for each in ("produced", term, *["messages"] * messages * (term == "decoded")):
                truth.count(node, at_ns, each)
