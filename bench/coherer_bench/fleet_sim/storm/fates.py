"""The fate of each of a node's frames, from what the run did and saw. It uses no product code.

What the decoder stage does counts only once a checkpoint that holds it is on the disk. So its deeds
go into a log, and a crash cuts the log back to the checkpoint that survives.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from coherer_bench.fleet_sim.truth import Truth


class Frame(NamedTuple):
    at_ns: int
    messages: int


@dataclass
class Part:
    """What one batch accounts for."""

    frames: list[int] = field(default_factory=list)
    times: list[tuple[int, int, str]] = field(default_factory=list)  # listening, or blind


class Deed(NamedTuple):
    """A batch of a run was taken, a frame was tried, or a frame was in memory at a crash."""

    kind: Literal["taken", "tried", "held"]
    number: int
    run: str = ""


class Mark(NamedTuple):
    """A checkpoint: the log's length, and the frames that were in memory."""

    deeds: int = 0
    held: tuple[int, ...] = ()


class Fates:
    def __init__(self) -> None:
        self.frames: list[Frame] = []  # by number
        self.parts: dict[str, list[Part]] = defaultdict(lambda: [Part()])  # by run
        self.log: list[Deed] = []
        self.erased: set[int] = set()  # by a power cut, before any count of them was synced
        self._latest = self._synced = Mark()

    def produce(self, run: str, frames: list[Frame], time: tuple[int, int, str]) -> None:
        part = self.parts[run][-1]
        part.frames += range(len(self.frames), len(self.frames) + len(frames))
        part.times.append(time)
        self.frames += frames

    def written(self, mark: Mark, synced: bool) -> None:
        self._latest, self._synced = mark, mark if synced else self._synced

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

    def check(self) -> Iterator[str]:
        ends = Counter(deed.number for deed in self.log if deed.kind != "taken")
        yield from (f"frame {number} met {n} ends" for number, n in ends.items() if n > 1)

    def tell(self, node: str, truth: Truth) -> None:
        """Once nothing is pending. A frame that was taken and then never seen was dropped."""
        taken = {(deed.run, deed.number) for deed in self.log if deed.kind == "taken"}
        ends = {deed.number: deed.kind for deed in self.log if deed.kind != "taken"}
        for run, parts in self.parts.items():
            last = max((number for each, number in taken if each == run), default=-1)
            for place, part in enumerate(parts):
                for time in part.times:  # blind time outlasts a crash, if its DSP stage does
                    if (run, place) in taken or (time[2] == "blind" and place < last):
                        truth.time(node, "", *time)
                for number in set(part.frames) - self.erased:
                    (at_ns, messages), end = self.frames[number], ends.get(number)
                    if end == "tried":
                        terms = ["decoded", *["messages"] * messages] if messages else ["rejected"]
                    else:
                        terms = ["unknown" if end or (run, place) not in taken else "dropped"]
                    for term in ("produced", *terms):
                        truth.count(node, at_ns, term)
