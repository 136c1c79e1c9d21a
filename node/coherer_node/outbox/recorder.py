"""Gather records for the outbox until they are due. No I/O, and the time is passed in."""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from coherer_core.buckets import BUCKET_NS, SECOND_NS, Span, floor
from coherer_core.kernels import Array
from coherer_core.records.gaps import sentence, word
from coherer_core.records.kinds import (
    AnyRecord,
    Event,
    Point,
    Positions,
    RawMessages,
    Reception,
    Targets,
)
from coherer_core.uplink.status import GainChange, Radio
from coherer_decoder.messages import Observation, payloads, weight
from coherer_queues.ledger.journal import Journal

SETTLE_NS = 1_200_000_000  # after its end, by when the queue has decided a bucket's frames
OVERDUE_NS = 2 * BUCKET_NS  # with no bucket ending, as when no samples come
REMIND_NS = 60 * SECOND_NS  # a target's name, and that it is watched, are told this often
REPEAT_NS = 30 * SECOND_NS  # an event that goes on is recorded again after this
MAX_ITEMS = 10_000  # positions or raw messages, past which their record is due at once
RAW_BYTES = 1 << 20  # of one record, well within what an upload may hold
MAX_TARGETS = 4096


def _remember(table: dict[Any, Any], key: object, value: object) -> None:
    table.pop(key, None)
    table[key] = value
    if len(table) > MAX_TARGETS:
        del table[next(iter(table))]


def _receptions(messages: Array, late: bool) -> list[Reception | None]:
    """Messages have them if they say on what frequency they were sent."""
    if "frequency_hz" not in (messages.dtype.names or ()):
        return [None] * len(messages)

    def known(value: float) -> float | None:
        return round(value, 1) if math.isfinite(value) else None

    rows = messages[["name", "snr_db", "offset_hz", "frequency_hz"]].tolist()
    return [
        Reception(n, known(snr), known(off), known(hz) or None, late) for n, snr, off, hz in rows
    ]


class Recorder:
    def __init__(self, journal: Journal, with_raw: bool, now_ns: int) -> None:
        self.watched: list[int] = []  # which get a tally even if they are silent
        self._journal, self._with_raw = journal, with_raw
        self._protocol = journal.targets.protocol if journal.targets else ""
        self._cut_ns, self._reminded_ns = now_ns, now_ns - REMIND_NS
        self._open_from_ns = 0
        self._names: dict[str, str] = {}
        self._named: set[str] = set()  # since the last reminder
        self._places: dict[str, Point] = {}
        self._told: dict[tuple[str, str], int] = {}
        self._events: list[Event] = []
        self._gain_change: GainChange | None = None
        self._began_ns = journal.covered_ns
        # By mission.
        self._tracks: dict[str, dict[str, list[Point]]] = defaultdict(dict)
        self._raw: dict[str, list[tuple[int, str, Reception | None]]] = defaultdict(list)
        self._items = 0

    def hear(
        self, messages: Array, observations: list[Observation], missions: Array, late: bool = False
    ) -> None:
        """`missions` has the number that each message's frame had."""
        for number in np.unique(missions).tolist():
            own = messages[missions == number]
            if len(own) < len(messages):
                times = set(own["captured_ns"].tolist())
                seen = [
                    observation for observation in observations if observation.captured_ns in times
                ]
            else:
                seen = observations
            self.observe(seen, mission := self._journal.missions[number])
            if self._with_raw:
                times_ns, texts = own["captured_ns"].tolist(), map(bytes.hex, payloads(own))
                self._raw[mission] += zip(times_ns, texts, _receptions(own, late), strict=True)
                self._items += weight(own)

    def observe(self, observations: list[Observation], mission: str) -> None:
        for target, at_ns, position, name, event in observations:
            target = word(target)
            if name and self._names.get(target) != (name := word(name)):
                _remember(self._names, target, name)
                self._named.discard(target)
            if position:
                point = Point(
                    at_ns // 10**6, round(position[0], 5), round(position[1], 5), position[2]
                )
                _remember(self._places, target, point)
                self._tracks[mission].setdefault(target, []).append(point)
                self._items += 1
            if event and abs(at_ns - self._told.get((target, event), -REPEAT_NS)) >= REPEAT_NS:
                _remember(self._told, (target, event), at_ns)
                self._events.append(
                    Event(
                        from_ns=at_ns, to_ns=at_ns, mission=mission, protocol=self._protocol,
                        target=target, text=sentence(event), point=self._places.get(target),
                    )
                )  # fmt: skip

    def note_gain(self, radio: Radio | None) -> None:
        """A radio repeats its latest change of gain, which an earlier start may have recorded."""
        if not (radio and (change := radio.gain_change)) or change == self._gain_change:
            return
        if self._gain_change or change.at_ns > self._began_ns:
            self._events.append(
                Event(
                    from_ns=change.at_ns, to_ns=change.at_ns, protocol=self._protocol, target="",
                    mission=self._journal.missions.present, text=sentence(change.text),
                )
            )  # fmt: skip
        self._gain_change = change

    def _bulk(self) -> list[AnyRecord]:
        records: list[AnyRecord] = []
        for mission, tracks in self._tracks.items():
            times_ms = [point.at_ms for track in tracks.values() for point in track]
            from_ns, to_ns = min(times_ms) * 10**6, max(times_ms) * 10**6
            records.append(
                Positions(
                    from_ns=from_ns, to_ns=to_ns, mission=mission, protocol=self._protocol,
                    tracks=tracks,
                )
            )  # fmt: skip
        for mission, raw in self._raw.items():
            most = max(
                RAW_BYTES // max(len(text) + 30 + 300 * bool(how) for _, text, how in raw), 1
            )
            for part in (raw[first : first + most] for first in range(0, len(raw), most)):
                times_ns = [at_ns for at_ns, _, _ in part]
                records.append(
                    RawMessages(
                        from_ns=min(times_ns), to_ns=max(times_ns), mission=mission,
                        protocol=self._protocol, messages=[each[:2] for each in part],
                        receptions=[how for _, _, how in part if how],
                    )
                )  # fmt: skip
        return records

    def _with_names(self, records: list[AnyRecord]) -> list[AnyRecord]:
        for record in records:
            if isinstance(record, Targets):
                unnamed = (record.tallies.keys() & self._names.keys()) - self._named
                record.names = {target: self._names[target] for target in unnamed}
                self._named |= unnamed
        return records

    def take(self, now_ns: int, everything: bool) -> list[AnyRecord]:
        """The records that are due: events at once, and the rest as each bucket closes."""
        journal, records = self._journal, list[AnyRecord](self._events)
        self._events = []
        open_from_ns = floor(journal.covered_ns - SETTLE_NS)
        overdue = everything or now_ns - self._cut_ns >= OVERDUE_NS
        closed = open_from_ns != self._open_from_ns
        if closed or overdue or self._items >= MAX_ITEMS:
            records += self._bulk()
            self._tracks, self._raw, self._items = defaultdict(dict), defaultdict(list), 0
        if closed or overdue:
            if now_ns - self._reminded_ns >= REMIND_NS:
                self._reminded_ns, self._named = now_ns, set()
                journal.watch(self.watched)
            still_open = Span(open_from_ns, floor(journal.covered_ns) + 2 * BUCKET_NS)
            records += self._with_names(
                journal.cut(still_open if closed and not everything else None)
            )
            self._cut_ns, self._open_from_ns = now_ns, open_from_ns
        return records

    def after_a_crash(self) -> list[AnyRecord]:
        """What the next start must send, if this one ends now."""
        return [*(record.lost("crash") for record in self._bulk()), *self._journal.open_records()]
