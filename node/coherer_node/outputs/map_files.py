"""Keep a map's files up to date, in a folder and for the node's page."""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import msgspec

from coherer_core.kernels import Array
from coherer_core.private_files import create_private
from coherer_core.uplink.status import Status
from coherer_decoder.messages import joined
from coherer_node.config.plan import Plan
from coherer_node.config.settings import Settings
from coherer_node.outputs.map_input import MapReader
from coherer_node.outputs.statistics import Statistics
from coherer_node.protocols.declaration import Map
from coherer_node.protocols.tracker import Tracker
from coherer_node.system.logs import RateLimitedLog

log = logging.getLogger(__name__)

REFRESH_S = 1.0
SAVE_INTERVAL_S = 600.0  # the interval between saves of the tracker's state, which a crash can lose
FIRST_FRESH_S = 15.0  # For this long after the start, the slow files change at each refresh.
CLOSE_WAIT_S = 0.5  # for the last write. A longer wait would let a hung disk delay the stop.
ROUGH_DECIMALS = 2  # of a degree, or about a kilometre, as in readsb
STATS = "stats.json"


def file_names(declared: Map | None) -> tuple[str, ...]:
    """Return the names of a map's files, or none if the protocol has no map."""
    return (f"{declared.targets}.json", *declared.other_files, STATS) if declared else ()


def shown_place(settings: Settings) -> tuple[float, float] | None:
    """Return the station's place as a map may show it.

    Ranges and bearings are taken from this place too, since they would give the exact one away.
    """
    place = settings.decoder.receiver
    if place is None or settings.output.exact_place:
        return place
    return round(place[0], ROUGH_DECIMALS), round(place[1], ROUGH_DECIMALS)


class MapFiles:
    """The files of a stream's map.

    The feeds' thread updates the map, the HTTP server's thread reads it, and a third saves it.
    """

    def __init__(
        self, plan: Plan, state: Path | None = None, dsp_cpu_ns: Callable[[], int] = lambda: 0
    ) -> None:
        folder, receiver = plan.settings.output.map, shown_place(plan.settings)
        now_s = time.monotonic()
        self.status: Status | None = None  # The decoder's thread sets this without the lock.
        self._folder = Path(folder) if folder else None
        self._protocol, declared = plan.protocol, plan.protocol.map
        assert declared
        self._tracker: Tracker = plan.protocol.load("map.tracker")(receiver, REFRESH_S)
        self._statistics = Statistics(declared, self._tracker, now_s)
        self._dsp_cpu_ns, self._cpu_at_start_s = dsp_cpu_ns, time.process_time()
        self._lock, self._log = threading.Lock(), RateLimitedLog(log)
        # The messages that wait for the map, by whether they are remote.
        self._queued: dict[bool, list[Array]] = {False: [], True: []}
        self._updated_s = self._encoded_s = now_s - REFRESH_S
        self._wall_s, self._saved_s, self._began_s = 0.0, now_s, now_s
        self._stats: dict[str, Any] | None = None  # cached until the statistics' next step
        self._files: dict[str, tuple[Any, bytes]] = {}  # each file's content, and its JSON
        self._disk = ThreadPoolExecutor(1, "map")
        self._writing: Future[None] | None = None
        self._written: dict[str, bytes] = {}
        self._failing: set[Path] = set()
        self._state_path = state / declared.state_file if state and declared.state_file else None
        if self._state_path:
            with contextlib.suppress(OSError):
                self._tracker.restore(self._state_path.read_bytes())

    def reader(self, client: str) -> MapReader:
        """Return a function that puts one client's data on the map, through the map's input."""
        reader = self._protocol.load("map.input.reader")(self._tracker, client)

        def read(data: bytes) -> str:
            with self._lock:
                return reader.read(data, time.monotonic())

        return read

    def update(self, messages: Array | None, remote: bool = False) -> None:
        """Queue any messages for the map, and refresh the map if that is due."""
        with self._lock:
            if messages is not None and len(messages):
                self._queued[remote].append(messages)
            if (now_s := time.monotonic()) - self._updated_s >= REFRESH_S:
                # Keep to a fixed schedule, or a call slightly too early would skip a refresh.
                self._updated_s = max(self._updated_s + REFRESH_S, now_s - REFRESH_S / 2)
                self._refresh(now_s)

    def read(self, name: str) -> bytes:
        """Return one of the map's files as JSON, at most half a refresh old."""
        with self._lock:
            if (now_s := time.monotonic()) - self._encoded_s >= REFRESH_S / 2 or not self._files:
                self._encode_files(now_s)
            return self._files[name][1]

    def close(self) -> None:
        """Write the files and the tracker's state for the last time, unless the disk hangs."""
        wait([self._writing] if self._writing else [], CLOSE_WAIT_S / 2)
        with self._lock:
            self._refresh(time.monotonic(), last=True)
        wait([self._writing] if self._writing else [], CLOSE_WAIT_S)

    def _apply_queued(self, now_s: float) -> None:
        """Apply the queued messages to the statistics and the tracker."""
        queued, self._queued = self._queued, {False: [], True: []}
        for remote, batches in queued.items():
            if batches:
                messages = joined(batches)
                self._statistics.add_messages(messages, remote)
                self._tracker.update(messages, now_s, remote)

    def _refresh(self, now_s: float, last: bool = False) -> None:
        """Update the map, and start writing its files unless the previous write is unfinished."""
        self._apply_queued(now_s)
        if self.status:
            self._statistics.add_status(self.status)
        if last or self._statistics.due(now_s):
            background_s, whole_s = time.thread_time(), time.process_time() - self._cpu_at_start_s
            demod_s = max(whole_s - background_s, 0) + self._dsp_cpu_ns() * 1e-9
            self._statistics.mark(now_s, {"demod": demod_s, "background": background_s})
            self._stats = None
        if self._writing and not self._writing.done():
            return
        files, tracker_state = {}, None
        if self._folder:
            self._encode_files(now_s, last)
            files = {name: data for name, (_, data) in self._files.items()}
        if self._state_path and (last or now_s - self._saved_s >= SAVE_INTERVAL_S):
            if not self._folder:  # A tracker learns the wall time, to date its state, from `files`.
                self._tracker.files(now_s, time.time())
            self._saved_s, tracker_state = now_s, self._tracker.kept()
        if files or tracker_state:
            self._writing = self._disk.submit(self._write, files, tracker_state)

    def _encode_files(self, now_s: float, last: bool = False) -> None:
        """Encode the files as JSON. Content that is the same object is not encoded again."""
        self._apply_queued(now_s)
        if last or now_s - self._began_s < FIRST_FRESH_S:
            self._tracker.expire_files()
        # Readers such as tar1090 ignore a file whose time has not risen. So after the clock is set
        # back, the files' time goes on at half speed until the clock has caught up.
        self._wall_s = max(time.time(), self._wall_s + (now_s - self._encoded_s) / 2 + 0.001)
        self._encoded_s = now_s
        self._stats = self._stats or self._statistics.content(now_s, self._wall_s)
        for name, content in {
            **self._tracker.files(now_s, self._wall_s),
            STATS: self._stats,
        }.items():
            if name not in self._files or self._files[name][0] is not content:
                self._files[name] = content, msgspec.json.encode(content)

    def _write(self, files: dict[str, bytes], tracker_state: bytes | None) -> None:
        """Write the files that have changed or vanished, and the tracker's state if given."""
        if self._folder:
            for name, data in files.items():
                if data != self._written.get(name) or not (self._folder / name).exists():
                    self._written[name] = data if self._replace(self._folder / name, data) else b""
        if self._state_path and tracker_state:
            self._replace(self._state_path, tracker_state, sync=True)

    def _replace(self, path: Path, data: bytes, sync: bool = False) -> bool:
        """Replace a file atomically, and return whether that succeeded."""
        draft = path.with_name(f".{path.name}.draft")
        try:
            if path.name not in self._written or not path.parent.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
            if path == self._state_path:
                create_private(draft)
            with draft.open("wb") as file:
                file.write(data)
                if sync:
                    file.flush()
                    os.fsync(file.fileno())
            draft.replace(path)
        except Exception as error:  # The executor's future would hide any exception.
            if not any(other.parent == path.parent for other in self._failing):
                cause = error.strerror if isinstance(error, OSError) else repr(error)
                log.warning("cannot write the map to %s: %s", path.parent, cause)
            self._failing.add(path)
            return False
        self._failing.discard(path)
        return True
