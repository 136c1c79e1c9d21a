"""Track the watched targets: those listed, those with a listed callsign, and those in an emergency.

The time is passed in, and nothing here does I/O.
"""

from collections.abc import Iterable

from coherer_core.buckets import SECOND_NS
from coherer_core.kernels import Array
from coherer_decoder.notices import Alarm, Callsign, Notice
from coherer_node.protocols.declaration import Protocol
from coherer_queues.queue.ranking import Ranker

SILENCE_NS = 300 * SECOND_NS  # ends an emergency. A distress beacon sends once a minute.
CALLSIGN_SILENCE_NS = 3600 * SECOND_NS  # after which a flight has landed or left the area
MAX_EMERGENCIES = 32  # so that false alarms cannot crowd out the listed targets
MAX_CALLSIGN_MATCHES = 1000  # bounds the memory that false decodes of a callsign can take
NEVER_NS = 1 << 62  # the expiry of an alarm that is sent once, and lasts until it is cancelled


class WatchList:
    """Maintains the ranker's watched targets, which grants also carry to the throttle."""

    def __init__(self, protocol: Protocol, ranker: Ranker) -> None:
        self._protocol, self._ranker = protocol, ranker
        self._read_notices = protocol.load("notices") if protocol.notices else None
        self._listed: set[int] = set()
        self._callsigns: set[str] = set()
        self._matched: dict[int, str] = {}  # each target with a listed callsign
        self._alarms: dict[int, dict[str, int]] = {}  # by target: each alarm's expiry time
        self._heard_ns: dict[int, int] = {}  # the latest message of each target in those two

    def replace(self, entries: Iterable[str]) -> None:
        """Replace the user's list. An entry may be both a target and a callsign."""
        protocol, entries = self._protocol, list(entries)
        self._listed = {protocol.target(text) for text in entries if protocol.is_target(text)}
        self._callsigns = {protocol.callsign(text) for text in entries} - {""}
        self._matched = {t: text for t, text in self._matched.items() if text in self._callsigns}
        self._ranker.seeks_callsigns = bool(self._callsigns)
        self._publish()

    def read_messages(self, messages: Array, now_ns: int) -> list[tuple[int, Alarm]]:
        """Read callsigns and alarms from live messages. A late message could undo newer news.

        Return the alarms of the targets whose emergency is new, each with its message's index.
        """
        if not self._read_notices:
            return []
        found = list(self._read_notices(messages, self._alarms, bool(self._callsigns)))
        begun = [
            (n, notice)
            for n, notice in found
            if isinstance(notice, Alarm) and notice.on and notice.target not in self._alarms
        ]
        if found or self._heard_ns:
            self.apply_notices([notice for _, notice in found], messages["target"].tolist(), now_ns)
        return begun

    def apply_notices(self, notices: list[Notice], targets: Iterable[int], now_ns: int) -> None:
        """Apply notices. `targets` has the target of every message, with or without a notice."""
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
        """Forget the targets that have fallen silent, and the alarms that have expired."""
        if not self._heard_ns:
            return
        for target, heard_ns in self._heard_ns.items():
            signs = self._alarms.pop(target, {})
            signs = {sign: expiry_ns for sign, expiry_ns in signs.items() if now_ns < expiry_ns}
            if signs and now_ns - heard_ns < SILENCE_NS:
                self._alarms[target] = signs
            if now_ns - heard_ns >= CALLSIGN_SILENCE_NS:
                self._matched.pop(target, None)
        self._publish()

    def _note_callsign(self, callsign: Callsign) -> None:
        if callsign.text in self._callsigns:
            self._matched[callsign.target] = callsign.text
            if len(self._matched) > MAX_CALLSIGN_MATCHES:
                del self._matched[min(self._matched, key=self._heard_ns.__getitem__)]
        else:
            self._matched.pop(callsign.target, None)

    def _note_alarm(self, alarm: Alarm, now_ns: int) -> None:
        signs = self._alarms.pop(alarm.target, {})
        if alarm.on:
            signs[alarm.sign] = now_ns + SILENCE_NS if alarm.repeated else NEVER_NS
        else:
            signs.pop(alarm.sign, None)
        if signs:
            self._alarms[alarm.target] = signs
        if len(self._alarms) > MAX_EMERGENCIES:
            del self._alarms[min(self._alarms, key=self._heard_ns.__getitem__)]

    def _publish(self) -> None:
        found = self._matched.keys() | self._alarms.keys()
        self._heard_ns = {target: self._heard_ns[target] for target in found}
        self._ranker.watch(self._listed | found)
