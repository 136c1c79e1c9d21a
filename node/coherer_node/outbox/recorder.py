"""Collect records for the outbox until they are due. This does no I/O, and reads no clock."""

import math
from collections import defaultdict
from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np

from coherer_core.buckets import BUCKET_NS, SECOND_NS, Span, floor
from coherer_core.kernels import Array
from coherer_core.records.gaps import to_sentence, to_word
from coherer_core.records.kinds import (
    MAX_DETAILS,
    AnyRecord,
    Event,
    Point,
    Positions,
    RawMessages,
    Reception,
    Targets,
)
from coherer_core.uplink.status import GainChange, Radio, Setup
from coherer_decoder.messages import Observation, buffer_weight, payloads
from coherer_node.outbox.changes import EffortChanges
from coherer_queues.ledger.journal import Journal

# The wait after a bucket's end, by which the queue has decided its frames.
SETTLE_NS = 1_200_000_000
OVERDUE_NS = 2 * BUCKET_NS  # the longest wait for a bucket to end, as when no samples come
REMIND_NS = 60 * SECOND_NS  # how often names, and tallies of silent watched targets, repeat
REPEAT_NS = 30 * SECOND_NS  # the time after which a continuing event is recorded again
MAX_ITEMS = 10_000  # the positions or raw messages that make their record due at once
RAW_BYTES = 1 << 20  # the size of one record of raw messages, well within an upload's limit
MESSAGE_JSON_BYTES = 30  # allowed for a raw message's capture time and punctuation
RECEPTION_JSON_BYTES = 300  # allowed for its reception, with the target's name
MAX_TARGETS = 4096  # whose names, details, positions and events are kept, to bound the memory
POSITION_DECIMALS = 5  # of a degree, which is about a metre


def _remember(table: dict[Any, Any], key: object, value: object) -> None:
    """Set an entry, and forget the least recently set one if the table is full."""
    table.pop(key, None)
    table[key] = value
    if len(table) > MAX_TARGETS:
        del table[next(iter(table))]


def _receptions(messages: Array, late: bool) -> list[Reception | None]:
    """Return each message's reception, or None for each if the messages have no frequency."""
    if "frequency_hz" not in (messages.dtype.names or ()):
        return [None] * len(messages)

    def rounded(value: float) -> float | None:
        return round(value, 1) if math.isfinite(value) else None

    rows = messages[["name", "snr_db", "offset_hz", "frequency_hz"]].tolist()
    return [
        Reception(n, rounded(snr), rounded(off), rounded(hz) or None, late)
        for n, snr, off, hz in rows
    ]


class Recorder:
    """Turns decoded messages and the journal's counts into records for the outbox."""

    def __init__(self, journal: Journal, with_raw: bool, now_ns: int) -> None:
        self.watched: list[int] = []  # the targets that get a tally even if they are silent
        self._journal, self._with_raw = journal, with_raw
        self._protocol = journal.targets.protocol if journal.targets else ""
        self._cut_ns, self._reminded_ns = now_ns, now_ns - REMIND_NS
        self._open_from_ns = 0
        self._names: dict[str, str] = {}
        # For each target: the capture time of its newest details, and all its details.
        self._details: dict[str, tuple[int, dict[str, str]]] = {}
        self._named: set[str] = set()  # whose names and details were sent since the last reminder
        self._efforts = EffortChanges()
        self._last_positions: dict[str, Point] = {}
        self._event_times_ns: dict[tuple[str, str], int] = {}
        self._events: list[Event] = []
        self._gain_change: GainChange | None = None
        self._began_ns = journal.covered_ns
        # These two are keyed by mission.
        self._tracks: dict[str, dict[str, list[Point]]] = defaultdict(dict)
        self._raw: dict[str, list[tuple[int, str, Reception | None]]] = defaultdict(list)
        self._items = 0

    def add_messages(
        self, messages: Array, observations: list[Observation], missions: Array, late: bool = False
    ) -> None:
        """Record decoded messages. `missions` has the mission number of each message's frame."""
        for number in np.unique(missions).tolist():
            own = messages[missions == number]
            if len(own) < len(messages):
                times = set(own["captured_ns"].tolist())
                seen = [
                    observation for observation in observations if observation.captured_ns in times
                ]
            else:
                seen = observations
            self.add_observations(seen, mission := self._journal.missions[number])
            if self._with_raw:
                times_ns, texts = own["captured_ns"].tolist(), map(bytes.hex, payloads(own))
                self._raw[mission] += zip(times_ns, texts, _receptions(own, late), strict=True)
                self._items += buffer_weight(own)

    def add_observations(self, observations: list[Observation], mission: str) -> None:
        """Record the names, details, positions and events that were observed during a mission."""
        for target, at_ns, position, name, event, details in observations:
            target = to_word(target)
            if details:
                self._add_details(target, at_ns, details)
            if name and self._names.get(target) != (name := to_word(name)):
                _remember(self._names, target, name)
                self._named.discard(target)
            if position:
                lat, lon = (round(degrees, POSITION_DECIMALS) for degrees in position[:2])
                point = Point(at_ns // 10**6, lat, lon, position[2])
                _remember(self._last_positions, target, point)
                self._tracks[mission].setdefault(target, []).append(point)
                self._items += 1
            if (
                event
                and abs(at_ns - self._event_times_ns.get((target, event), -REPEAT_NS)) >= REPEAT_NS
            ):
                _remember(self._event_times_ns, (target, event), at_ns)
                self._events.append(
                    Event(
                        from_ns=at_ns, to_ns=at_ns, mission=mission, protocol=self._protocol,
                        target=target, text=to_sentence(event),
                        point=self._last_positions.get(target),
                    )
                )  # fmt: skip

    def _add_details(self, target: str, at_ns: int, details: Mapping[str, str]) -> None:
        """Update a target's details. A late message, as from the spill, only adds missing ones."""
        newest_ns, known = self._details.get(target) or (at_ns, {})
        if not details.items() <= known.items():
            given = {to_word(name): to_word(text) for name, text in details.items()}
            merged = known | given | (known if at_ns < newest_ns else {})
            if (merged := dict(islice(merged.items(), MAX_DETAILS))) != known:
                known = merged
                self._named.discard(target)
        _remember(self._details, target, (max(at_ns, newest_ns), known))

    def _add_own_event(self, at_ns: int, text: str) -> None:
        self._events.append(
            Event(
                from_ns=at_ns, to_ns=at_ns, protocol=self._protocol, target="",
                mission=self._journal.missions.current, text=to_sentence(text),
            )
        )  # fmt: skip

    def note_effort(self, setup: Setup, at_ns: int, now_ns: int) -> None:
        """Record a change of effort as an event at `at_ns`. `now_ns` is on a monotonic clock."""
        if text := self._efforts.update(setup, now_ns / SECOND_NS):
            self._add_own_event(at_ns, text)

    def note_gain(self, radio: Radio | None) -> None:
        """Record the radio's latest change of gain as an event, once.

        The radio repeats that change in every status, and a previous process may have recorded it.
        """
        if not (radio and (change := radio.gain_change)) or change == self._gain_change:
            return
        if self._gain_change or change.at_ns > self._began_ns:
            self._add_own_event(change.at_ns, change.text)
        self._gain_change = change

    def _positions_and_raw(self) -> list[AnyRecord]:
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
            largest_bytes = max(
                len(text) + MESSAGE_JSON_BYTES + RECEPTION_JSON_BYTES * bool(reception)
                for _, text, reception in raw
            )
            most = max(RAW_BYTES // largest_bytes, 1)
            for part in (raw[first : first + most] for first in range(0, len(raw), most)):
                times_ns = [at_ns for at_ns, _, _ in part]
                records.append(
                    RawMessages(
                        from_ns=min(times_ns), to_ns=max(times_ns), mission=mission,
                        protocol=self._protocol, messages=[each[:2] for each in part],
                        receptions=[reception for _, _, reception in part if reception],
                    )
                )  # fmt: skip
        return records

    def _with_names(self, records: list[AnyRecord]) -> list[AnyRecord]:
        """Add to each record of tallies the names and details that have not been sent lately."""
        for record in records:
            if isinstance(record, Targets):
                due = record.tallies.keys() - self._named
                record.names = {target: self._names[target] for target in due & self._names.keys()}
                record.details = {
                    target: {name: text for name, text in self._details[target][1].items() if text}
                    for target in due & self._details.keys()
                }
                self._named |= record.names.keys() | record.details.keys()
        return records

    def take_due(self, now_ns: int, everything: bool) -> list[AnyRecord]:
        """Return the records that are due: events at once, and the rest as each bucket closes."""
        journal, records = self._journal, list[AnyRecord](self._events)
        self._events = []
        open_from_ns = floor(journal.covered_ns - SETTLE_NS)
        overdue = everything or now_ns - self._cut_ns >= OVERDUE_NS
        closed = open_from_ns != self._open_from_ns
        if closed or overdue or self._items >= MAX_ITEMS:
            records += self._positions_and_raw()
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

    def records_for_recovery(self) -> list[AnyRecord]:
        """Return the records that the next process must send if this one crashes now."""
        return [
            *(record.lost("crash") for record in self._positions_and_raw()),
            *self._journal.open_records(),
        ]
