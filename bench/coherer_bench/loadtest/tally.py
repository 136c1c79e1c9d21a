"""Count the messages, the tracks and the targets that a trial kept, against its reference."""

from collections import Counter, defaultdict

import numpy as np

from coherer_bench.loadtest.reference import Reference
from coherer_bench.loadtest.results import KeptMessages
from coherer_bench.loadtest.shapes import Shape, schedule_of
from coherer_core.kernels import Array

# Only this many stretches of a trial's tracks are judged at each load, which bounds the memory.
MAX_STRETCHES = 2000


class _Heard:
    """The messages of one load."""

    def __init__(self) -> None:
        self.by_target = Counter[int]()
        self.stretches = set[int]()  # each a stretch and a target that had a position in it


class Tally:
    """Takes a node's messages as they come, and keeps those of the shape's parts that count."""

    def __init__(self, reference: Reference, shape: Shape) -> None:
        self._reference, self._shape = reference, shape
        schedule = schedule_of(shape, reference.rate_hz)
        self._edges = [*schedule.first_samples, schedule.samples]
        self._live, self._late = (
            defaultdict[float, _Heard](_Heard),
            defaultdict[float, _Heard](_Heard),
        )
        self._first_stretches, stretches = [], Counter[float]()  # of each part, at its load
        for part, samples in zip(shape, np.diff(self._edges).tolist(), strict=True):
            self._first_stretches.append(stretches[part.load])
            stretches[part.load] += part.counts * self._stretch_count(samples)

    def _stretch_count(self, samples: int) -> int:
        return max(round(samples / self._reference.stretch_samples), 1)

    def _add(self, heard: _Heard, part: int, starts: Array, targets: Array) -> None:
        distinct, counts = np.unique(targets, return_counts=True)
        heard.by_target.update(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))
        first, end = self._edges[part : part + 2]
        within = (starts - first) * self._stretch_count(end - first) // max(end - first, 1)
        stretches = self._first_stretches[part] + within
        judged = (stretches < MAX_STRETCHES) & self._reference.are_fixes(starts, targets)
        heard.stretches.update((stretches << 32 | targets)[judged].tolist())

    def add(self, starts: Array, targets: Array, late: bool) -> None:
        """Count messages, given each one's target and its first sample in the looped recording."""
        parts = np.searchsorted(self._edges, starts, "right") - 1
        for part in np.unique(parts[parts < len(self._shape)]).tolist():
            if self._shape[part].counts:
                heard = (self._late if late else self._live)[self._shape[part].load]
                self._add(heard, part, starts[parts == part], targets[parts == part])

    def kept(self) -> list[KeptMessages]:
        """Return the result at each load, lightest first."""
        offered = defaultdict[float, _Heard](_Heard)
        for number, part in enumerate(self._shape):
            for found in self._reference.offered(*self._edges[number : number + 2]):
                if part.counts:
                    self._add(offered[part.load], number, *found)
        return [self._kept_at(load, offered[load]) for load in sorted(offered)]

    def _kept_at(self, load: float, offered: _Heard) -> KeptMessages:
        live, late, names = self._live[load], self._late[load], self._reference.trace.names
        heard = live.by_target + late.by_target
        return KeptMessages(
            load=load,
            seconds=sum(p.seconds * load for p in self._shape if p.counts and p.load == load),
            offered=offered.by_target.total(),
            live=live.by_target.total(),
            late=late.by_target.total(),
            by_target={names[t]: (n, heard[t]) for t, n in offered.by_target.most_common()},
            stretches=len(offered.stretches),
            stretches_kept=len(offered.stretches & live.stretches),
        )
