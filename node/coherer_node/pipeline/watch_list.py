"""The targets that are watched: those listed, those with a listed callsign, and emergencies.

The time is passed in, and nothing here does I/O.
"""

from collections.abc import Iterable, Iterator

from coherer_core.buckets import SECOND_NS
from coherer_core.kernels import Array
from coherer_decoder.notices import Alarm, Callsign, Notice
from coherer_node.protocols.declaration import Protocol
from coherer_queues.queue.ranking import Ranker

SILENCE_NS = 300 * SECOND_NS  # that ends an emergency. A beacon sends once a minute.
CALLSIGN_SILENCE_NS = 3600 * SECOND_NS  # after which a flight has landed, or left for good
MAX_EMERGENCIES = 32  # so that false ones cannot crowd out the listed targets
MAX_NAMED = 1000
NO_LAPSE = 1 << 62


def all_notices(protocol: Protocol, messages: Array) -> Iterator[tuple[int, Notice]]:
    """Every notice that could be news to any watch list, each after its frame's index."""
    if protocol.notices:
        for n, notice in protocol.load("notices")(messages, set(messages["target"].tolist()), True):
            yield int(messages["frame"][n]), notice


class WatchList:
    """Keeps the ranker's list, which the throttle's allowance carries too."""

    def __init__(self, protocol: Protocol, ranker: Ranker) -> None:
        self._protocol, self._ranker = protocol, ranker
        self._read = protocol.load("notices") if protocol.notices else None
        self._listed: set[int] = set()
        self._callsigns: set[str] = set()
        self._named: dict[int, str] = {}  # the targets that have one of those callsigns
        self._alarms: dict[int, dict[str, int]] = {}  # each target's signs, and when each lapses
        self._heard_ns: dict[int, int] = {}  # of the targets in either

    def replace(self, entries: Iterable[str]) -> None:
        """An entry that could be both a target and a callsign is watched as both."""
        protocol, entries = self._protocol, list(entries)
        self._listed = {protocol.target(text) for text in entries if protocol.is_target(text)}
        self._callsigns = {protocol.callsign(text) for text in entries} - {""}
        self._named = {t: text for t, text in self._named.items() if text in self._callsigns}
        self._ranker.seeks_callsigns = bool(self._callsigns)
        self._publish()

    def hear(self, messages: Array, now_ns: int) -> None:
        """Give it only live messages, since a late one could undo a newer one's news."""
        if self._read:
            found = [n for _, n in self._read(messages, self._alarms, bool(self._callsigns))]
            if found or self._heard_ns:
                self.note(found, messages["target"].tolist(), now_ns)

    def note(self, notices: list[Notice], targets: Iterable[int], now_ns: int) -> None:
        """`targets` are those of all the messages that the notices came with."""
        self._heard_ns.update(dict.fromkeys(self._heard_ns.keys() & targets, now_ns))
        for notice in notices:
            self._heard_ns[notice.target] = now_ns
            if isinstance(notice, Callsign):
                self._note_callsign(notice)
            else:
                self._note_alarm(notice, now_ns)
        if notices:
            self._publish()

    def tick(self, now_ns: int) -> None:
        """Forget the targets that have fallen silent, and the signs that have lapsed."""
        if not self._heard_ns:
            return
        for target, heard_ns in self._heard_ns.items():
            signs = self._alarms.pop(target, {})
            signs = {sign: lapse_ns for sign, lapse_ns in signs.items() if now_ns < lapse_ns}
            if signs and now_ns - heard_ns < SILENCE_NS:
                self._alarms[target] = signs
            if now_ns - heard_ns >= CALLSIGN_SILENCE_NS:
                self._named.pop(target, None)
        self._publish()

    def _note_callsign(self, callsign: Callsign) -> None:
        if callsign.text in self._callsigns:
            self._named[callsign.target] = callsign.text
            if len(self._named) > MAX_NAMED:
                del self._named[min(self._named, key=self._heard_ns.__getitem__)]
        else:
            self._named.pop(callsign.target, None)

    def _note_alarm(self, alarm: Alarm, now_ns: int) -> None:
        signs = self._alarms.pop(alarm.target, {})
        if alarm.on:
            signs[alarm.sign] = now_ns + SILENCE_NS if alarm.repeated else NO_LAPSE
        else:
            signs.pop(alarm.sign, None)
        if signs:
            self._alarms[alarm.target] = signs
        if len(self._alarms) > MAX_EMERGENCIES:
            del self._alarms[min(self._alarms, key=self._heard_ns.__getitem__)]

    def _publish(self) -> None:
        found = self._named.keys() | self._alarms.keys()
        self._heard_ns = {target: self._heard_ns[target] for target in found}
        self._ranker.watch(self._listed | found)
