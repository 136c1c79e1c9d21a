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
from coherer_core.uplink.status import Status
from coherer_decoder.messages import joined
from coherer_node.config.plan import Plan
from coherer_node.outputs.map_input import MapReader
from coherer_node.outputs.statistics import Statistics
from coherer_node.protocols.declaration import Map
from coherer_node.protocols.tracker import Tracker
from coherer_node.system.logs import RateLimitedLog

log = logging.getLogger(__name__)

REFRESH_S = 1.0
KEEP_S = 600.0  # between writes of the tracker's state. A crash loses this much of the state.
FIRST_FRESH_S = 15.0  # after the start, for which even the slow files follow each message
STATS = "stats.json"


def file_names(declared: Map | None) -> tuple[str, ...]:
    return (f"{declared.targets}.json", *declared.other_files, STATS) if declared else ()


class MapFiles:
    """The files of a stream's map.

    The feeds' thread updates the map, the HTTP server's thread reads it, and a third saves it.
    """

    def __init__(
        self, plan: Plan, state: Path | None = None, dsp_cpu_ns: Callable[[], int] = lambda: 0
    ) -> None:
        folder, place = plan.settings.output.map, plan.settings.decoder.receiver
        now_s = time.monotonic()
        self.status: Status | None = None  # the decoder's thread sets it, and waits for no lock
        self._folder = Path(folder) if folder else None
        self._protocol, declared = plan.protocol, plan.protocol.map
        assert declared
        self._tracker: Tracker = plan.protocol.load("map.tracker")(place, REFRESH_S)
        self._statistics = Statistics(declared, self._tracker, now_s)
        self._dsp_cpu_ns, self._cpu_at_start_s = dsp_cpu_ns, time.process_time()
        self._lock, self._log = threading.Lock(), RateLimitedLog(log)
        self._gathered: dict[bool, list[Array]] = {False: [], True: []}  # own, and remote
        self._updated_s = self._made_s = now_s - REFRESH_S
        self._wall_s, self._kept_s, self._began_s = 0.0, now_s, now_s
        self._stats: dict[str, Any] | None = None  # until the statistics move on
        self._files: dict[str, tuple[Any, bytes]] = {}  # each one's content, and that as JSON
        self._disk = ThreadPoolExecutor(1, "map")
        self._writing: Future[None] | None = None
        self._written: dict[str, bytes] = {}
        self._failing: set[Path] = set()
        self._kept = state / declared.state_file if state and declared.state_file else None
        if self._kept:
            with contextlib.suppress(OSError):
                self._tracker.restore(self._kept.read_bytes())

    def reader(self, client: str) -> MapReader:
        """Return a function that puts one client's data on the map, through the map's input."""
        reader = self._protocol.load("map.input.reader")(self._tracker, client)

        def read(data: bytes) -> str:
            with self._lock:
                return reader.read(data, time.monotonic())

        return read

    def update(self, messages: Array | None, remote: bool = False) -> None:
        with self._lock:
            if messages is not None and len(messages):
                self._gathered[remote].append(messages)
            if (now_s := time.monotonic()) - self._updated_s >= REFRESH_S:
                # On a steady beat, or each call that came just too early would skip a second.
                self._updated_s = max(self._updated_s + REFRESH_S, now_s - REFRESH_S / 2)
                self._step(now_s)

    def read(self, name: str) -> bytes:
        with self._lock:
            if (now_s := time.monotonic()) - self._made_s >= REFRESH_S / 2 or not self._files:
                self._make(now_s)
            return self._files[name][1]

    def close(self) -> None:
        wait([self._writing] if self._writing else [], 0.25)
        with self._lock:
            self._step(time.monotonic(), last=True)
        wait([self._writing] if self._writing else [], 0.5)

    def _catch_up(self, now_s: float) -> None:
        gathered, self._gathered = self._gathered, {False: [], True: []}
        for remote, batches in gathered.items():
            if batches:
                messages = joined(batches)
                self._statistics.add_messages(messages, remote)
                self._tracker.update(messages, now_s, remote)

    def _step(self, now_s: float, last: bool = False) -> None:
        self._catch_up(now_s)
        if self.status:
            self._statistics.add_status(self.status)
        if last or self._statistics.due(now_s):
            background_s, whole_s = time.thread_time(), time.process_time() - self._cpu_at_start_s
            demod_s = max(whole_s - background_s, 0) + self._dsp_cpu_ns() * 1e-9
            self._statistics.mark(now_s, {"demod": demod_s, "background": background_s})
            self._stats = None
        if self._writing and not self._writing.done():
            return
        files, kept = {}, None
        if self._folder:
            self._make(now_s, last)
            files = {name: data for name, (_, data) in self._files.items()}
        if self._kept and (last or now_s - self._kept_s >= KEEP_S):
            if not self._folder:  # A tracker learns the wall time, to date its state, from `files`.
                self._tracker.files(now_s, time.time())
            self._kept_s, kept = now_s, self._tracker.kept()
        if files or kept:
            self._writing = self._disk.submit(self._write, files, kept)

    def _make(self, now_s: float, last: bool = False) -> None:
        """Encode the files as JSON. Content that is the same object is not encoded again."""
        self._catch_up(now_s)
        if last or now_s - self._began_s < FIRST_FRESH_S:
            self._tracker.expire_files()
        # Readers such as tar1090 ignore a file whose time has not risen. So after the clock is set
        # back, the files' time goes on at half speed until the clock has caught up.
        self._wall_s = max(time.time(), self._wall_s + (now_s - self._made_s) / 2 + 0.001)
        self._made_s = now_s
        self._stats = self._stats or self._statistics.content(now_s, self._wall_s)
        for name, content in {
            **self._tracker.files(now_s, self._wall_s),
            STATS: self._stats,
        }.items():
            if name not in self._files or self._files[name][0] is not content:
                self._files[name] = content, msgspec.json.encode(content)

    def _write(self, files: dict[str, bytes], kept: bytes | None) -> None:
        if self._folder:
            for name, data in files.items():
                if data != self._written.get(name) or not (self._folder / name).exists():
                    self._written[name] = data if self._replace(self._folder / name, data) else b""
        if self._kept and kept:
            self._replace(self._kept, kept, sync=True)

    def _replace(self, path: Path, data: bytes, sync: bool = False) -> bool:
        draft = path.with_name(f".{path.name}.draft")
        try:
            if path.name not in self._written or not path.parent.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                file.write(data)
                if sync:
                    file.flush()
                    os.fsync(file.fileno())
            draft.replace(path)
        except Exception as error:  # it would stay unseen in the future
            if not any(other.parent == path.parent for other in self._failing):
                cause = error.strerror if isinstance(error, OSError) else repr(error)
                log.warning("cannot write the map to %s: %s", path.parent, cause)
            self._failing.add(path)
            return False
        self._failing.discard(path)
        return True
