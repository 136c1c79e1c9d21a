"""Gather a reporting window's records. No I/O, and the time is passed in."""

from typing import Any

from coherer_decoder.messages import Sighting
from coherer_queues.gaps import Gap, merge_into
from coherer_queues.kernels import Array
from coherer_queues.ledger import Totals
from coherer_queues.records import (
    AnyRecord,
    Event,
    GapRecord,
    Point,
    Positions,
    RawMessages,
    Report,
    Tallies,
    Targets,
)
from coherer_queues.reports import Status

WINDOW_NS = 5 * 10**9
TALLIES_NS = 60 * 10**9
REPEAT_NS = 30 * 10**9  # an event that goes on is recorded again after this
MAX_ITEMS = 20_000  # of each kind in a window, which lasts for as long as the disk fails
MAX_EVENTS = 200
MAX_TARGETS = 4096
GAINS = (
    "produced",
    "decoded",
    "rejected",
    "unknown",
    "messages",
    "estimated_messages_lost",
    "blind_seconds",
)


def _remember(table: dict[Any, Any], key: object, value: object) -> None:
    table.pop(key, None)
    table[key] = value
    if len(table) > MAX_TARGETS:
        del table[next(iter(table))]


class Recorder:
    def __init__(self, reported: Totals, with_raw: bool) -> None:
        # The ledger at the last report. It is committed with it, so reports add up to the ledger.
        self.reported, self._with_raw = reported, with_raw
        self._began_ns = self._tallied_ns = 0
        self._names: dict[str, str] = {}
        self._places: dict[str, Point] = {}
        self._told: dict[tuple[str, str], int] = {}
        self._start_window()

    def _start_window(self) -> None:
        self._peak_frames = self._points = 0
        self._tracks: dict[str, list[Point]] = {}
        self._events: list[Event] = []
        self._raw: list[tuple[int, str]] = []
        self._overflow: dict[tuple[str, ...], Gap] = {}

    def begin(self, now_ns: int) -> None:
        self._began_ns = self._tallied_ns = now_ns

    def window_over(self, now_ns: int) -> bool:
        return (
            now_ns - self._began_ns >= WINDOW_NS
            or max(self._points, len(self._raw)) > MAX_ITEMS // 2
        )

    def tallies_due(self, now_ns: int) -> bool:
        return now_ns - self._tallied_ns >= TALLIES_NS

    def note_depth(self, frames: int) -> None:
        self._peak_frames = max(self._peak_frames, frames)

    def _has_room(self, held: int, limit: int, partition: str, at_ns: int, count: int = 1) -> bool:
        if held >= limit:
            gap = Gap(
                kind="outbox",
                count=count,
                from_ns=at_ns,
                to_ns=at_ns,
                policy="disk",
                frame_class=partition,
            )
            merge_into(self._overflow, gap)
        return held < limit

    def hear(self, messages: Array, sightings: list[Sighting]) -> None:
        for target, at_ns, position, name, event in sightings:
            if name:
                _remember(self._names, target, name)
            if position and self._has_room(self._points, MAX_ITEMS, Positions.partition, at_ns):
                point = Point(
                    at_ns // 10**6, round(position[0], 5), round(position[1], 5), position[2]
                )
                _remember(self._places, target, point)
                self._tracks.setdefault(target, []).append(point)
                self._points += 1
            if event and abs(at_ns - self._told.get((target, event), -REPEAT_NS)) >= REPEAT_NS:
                _remember(self._told, (target, event), at_ns)
                if self._has_room(len(self._events), MAX_EVENTS, Event.partition, at_ns):
                    place = self._places.get(target)
                    self._events.append(
                        Event(from_ns=at_ns, to_ns=at_ns, target=target, text=event, point=place)
                    )
        if self._with_raw and len(messages):
            times = messages["captured_ns"].tolist()
            if self._has_room(
                len(self._raw), MAX_ITEMS, RawMessages.partition, times[0], len(times)
            ):
                payloads = zip(messages["payload"], messages["length"].tolist(), strict=True)
                self._raw += zip(
                    times, (data[:length].tobytes().hex() for data, length in payloads), strict=True
                )

    def cut(self, status: Status, now_ns: int, tallies: Tallies | None) -> list[AnyRecord]:
        now, then, elapsed_ns = status.totals, self.reported, now_ns - self._began_ns
        records: list[AnyRecord] = [
            Report(
                from_ns=status.at_ns - elapsed_ns,
                to_ns=status.at_ns,
                seconds=elapsed_ns * 1e-9,
                dropped=sum(now.dropped.values()) - sum(then.dropped.values()),
                depth_frames=self._peak_frames,
                capacity_frames=status.gauges.capacity_frames,
                spill_bytes=status.gauges.spill_bytes,
                outbox_bytes=status.outbox.nbytes,
                **{name: getattr(now, name) - getattr(then, name) for name in GAINS},
            ),
            *self._events,
            *(GapRecord.of(gap, "") for gap in self._overflow.values()),
        ]
        if self._tracks:
            times_ns = [point.at_ms * 10**6 for track in self._tracks.values() for point in track]
            records.append(
                Positions(from_ns=min(times_ns), to_ns=max(times_ns), tracks=self._tracks)
            )
        if self._raw:
            records.append(
                RawMessages(from_ns=min(self._raw)[0], to_ns=max(self._raw)[0], messages=self._raw)
            )
        if tallies is not None:
            names = {target: self._names[target] for target in tallies if target in self._names}
            from_ns, self._tallied_ns = status.at_ns - (now_ns - self._tallied_ns), now_ns
            records += [
                Targets(from_ns=from_ns, to_ns=status.at_ns, tallies=tallies, names=names)
            ] * bool(tallies)
        for record in records:
            record.mission = status.setup.mission
        self.reported, self._began_ns = now, now_ns
        self._start_window()
        return records
