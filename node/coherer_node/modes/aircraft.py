"""Track the aircraft in range, and make the files that tar1090 reads."""

from collections import Counter
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.modes.codes import ADDRESS_TYPES
from coherer_decoder.modes.cpr import point_of
from coherer_decoder.modes.fields import FieldParser, messages_of
from coherer_decoder.modes.lru_table import LruTable
from coherer_dsp.modes.crc import crc24_remainder
from coherer_node.modes import aircraft_table
from coherer_node.modes.aircraft_table import ENTRY, LAT, MLAT, OWN, REMOTE, STALE_S, TYPE
from coherer_node.modes.beast import read_long_messages
from coherer_node.modes.declaration import MODE_AC_BYTES
from coherer_node.modes.outline import Outline
from coherer_node.protocols.tracker import Tracker

# The clock value that marks a multilateration result in Beast.
MLAT_CLOCK = int.from_bytes(b"\xff\x00MLAT")
MAX_AIRCRAFT = 4096  # A full table forgets the aircraft that has been silent longest.
# Up to this many batches wait until the map is read. Applied together they take a third of the CPU,
# because the processor's cache stays warm.
MAX_WAITING_BATCHES = 32
METRES_PER_NM = 1852


class AircraftMap(Tracker):
    """The aircraft in range, the range outline, and the counts that readsb's stats.json has."""

    def __init__(self, receiver: tuple[float, float] | None, refresh_s: float) -> None:
        super().__init__(receiver, refresh_s)
        self._receiver_point = point_of(receiver)
        self._mode_ac_replies = Counter[int]()  # by origin
        self._aircraft = LruTable(aircraft_table.blank_aircraft(), MAX_AIRCRAFT)
        self._totals = aircraft_table.new_totals()
        self._outline = Outline(self._receiver_point)
        self._parsers = {origin: FieldParser(receiver) for origin in (OWN, REMOTE, MLAT)}
        self._waiting: list[tuple[Array, float, int]] = []
        self._receiver_json = {
            "version": f"coherer {version('coherer')}",
            "refresh": round(1000 * refresh_s),
            "history": 0,
            **({"lat": receiver[0], "lon": receiver[1], "outlineJson": True} if receiver else {}),
        }

    def _queue(self, messages: Array, now_s: float, origin: int) -> None:
        self._waiting.append((self._parsers[origin].annotate(messages), float(now_s), origin))
        if len(self._waiting) >= MAX_WAITING_BATCHES:
            self._apply_waiting()

    def _apply_waiting(self) -> None:
        """Apply the waiting batches to the table of aircraft."""
        waiting, self._waiting = self._waiting, []
        for messages, received_s, origin in waiting:
            aircraft_table.apply_messages(
                np.ascontiguousarray(messages), received_s, origin, self._aircraft.index,
                self._aircraft.rows, self._totals, self._receiver_point, self._outline.newest,
            )  # fmt: skip

    def update(self, messages: Array, now_s: float, remote: bool = False) -> None:
        """Add messages. `remote` messages come from other receivers, and do not count for range."""
        origin = REMOTE if remote else OWN
        self._mode_ac_replies[origin] += int(np.count_nonzero(messages["length"] <= MODE_AC_BYTES))
        self._queue(messages, now_s, origin)

    def add_mlat_results(self, data: bytes, now_s: float) -> bytes:
        """Apply the multilateration results in Beast data, and return the unparsed remainder."""
        frames, rest = read_long_messages(data)
        results = [
            (message, int.from_bytes(message[1:4]))
            for clock, message in frames
            if clock == MLAT_CLOCK
            and message[0] >> 3 in (17, 18)
            and crc24_remainder(int.from_bytes(message)) == 0
        ]
        if results:
            self._queue(messages_of(results, now_s), now_s, MLAT)
        return rest

    def _in_range(self, now_s: float) -> Array:
        """Forget the aircraft that have been silent too long, and return the rows to be shown."""
        self._apply_waiting()
        rows, aircraft = self._aircraft.in_use(), self._aircraft.rows
        gone = now_s - aircraft["received_s"][rows] >= STALE_S
        is_confirmed = aircraft["messages"][rows] >= aircraft_table.MIN_MESSAGES
        if gone.any():
            self._totals["single_message_tracks"] += np.sum(gone & ~is_confirmed)
            self._aircraft.remove(rows[gone])
        return rows[~gone & is_confirmed]

    def files(self, now_s: float, wall_s: float) -> dict[str, Any]:
        rows = self._in_range(now_s)
        entries = np.zeros(len(rows), ENTRY)
        aircraft_table.fill_entries(
            self._aircraft.rows, rows, float(now_s), self._receiver_point, entries
        )
        return {
            "receiver.json": self._receiver_json,
            "aircraft.json": {
                "now": round(wall_s, 3),
                "messages": int(self._totals["by_df"][[OWN, REMOTE]].sum()),
                "aircraft": aircraft_table.ENTRY_SCHEMA.dicts(entries),
            },
            "outline.json": self._outline.content(now_s, wall_s),
        }

    def counts(self, now_s: float) -> dict[str, Any]:
        """Return the counts for stats.json.

        The first three describe the aircraft in range now, and the rest are totals since the start.
        A single-message track is counted when its aircraft is forgotten.
        """
        rows, aircraft, totals = self._in_range(now_s), self._aircraft.rows, self._totals
        has_position = now_s - aircraft["at_s"][rows, LAT] < STALE_S
        by_mlat = has_position & (aircraft["source"][rows, LAT] == aircraft_table.BY_MLAT)
        types = np.where(
            by_mlat, ADDRESS_TYPES.index("mlat"), aircraft["value"][rows, TYPE]
        ).astype(int)
        own, remote = (
            {df: count for df, count in enumerate(totals["by_df"][origin].tolist()) if count}
            for origin in (OWN, REMOTE)
        )
        return {
            "with_position": int(has_position.sum()),
            "without_position": int((~has_position).sum()),
            "by_type": {
                ADDRESS_TYPES[kind]: count for kind, count in Counter(types.tolist()).items()
            },
            "tracks": int(totals["tracks"]),
            "single_message_tracks": int(totals["single_message_tracks"]),
            "airborne_positions": int(totals["airborne_positions"]),
            "surface_positions": int(totals["surface_positions"]),
            "mode_ac": self._mode_ac_replies[OWN],
            "remote_mode_ac": self._mode_ac_replies[REMOTE],
            "messages_by_df": own,
            "remote_messages_by_df": remote,
        }

    def extend_statistics(
        self, content: dict[str, Any], counts: Mapping[str, Any], rises: Mapping[str, Counter[str]]
    ) -> None:
        """Add the keys of readsb's stats.json that describe aircraft."""
        content["aircraft_with_pos"] = counts["with_position"]
        content["aircraft_without_pos"] = counts["without_position"]
        content["aircraft_count_by_type"] = counts["by_type"]
        for name, rise in rises.items():
            period = content[name]
            period["local"]["modeac"] = rise["mode_ac"]
            period["remote"]["modeac"] = rise["remote_mode_ac"]
            period["position_count_total"] = rise["airborne_positions"] + rise["surface_positions"]
            # graphs1090 needs both keys. The node does not count global and local decoding apart,
            # and when both are 0, graphs1090 takes `position_count_total`.
            period["cpr"] = {"global_ok": 0, "local_ok": 0}
            period["tracks"] = {
                "all": rise["tracks"],
                "single_message": rise["single_message_tracks"],
            }

    def take_range_m(self) -> float:
        """Return the greatest range of a trusted position since the last call, or 0."""
        self._apply_waiting()
        range_nm, self._totals["range_nm"] = float(self._totals["range_nm"]), 0
        return range_nm * METRES_PER_NM

    def kept(self) -> bytes:
        """Return the range outline, which exists only if the receiver's position is known."""
        self._apply_waiting()
        return self._outline.to_bytes() if self.receiver else b""

    def restore(self, data: bytes) -> None:
        if self.receiver:
            self._outline.restore(data)

    def expire_files(self) -> None:
        self.restore(self.kept())  # A restored outline is due for its refresh.
