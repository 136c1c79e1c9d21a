"""Keep a map's files up to date, and take the multilateration results that only they show."""

import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import msgspec

from coherer_node.config.plan import Plan
from coherer_node.outputs.mlat_input import MlatInput
from coherer_node.system.logs import RateLimitedLog
from coherer_queues.kernels import Array

log = logging.getLogger(__name__)

REFRESH_S = 1.0


class MapFiles:
    """Used from the feeds' thread. The disk has a thread of its own."""

    def __init__(self, plan: Plan) -> None:
        self._folder = Path(plan.settings.output.map or "")
        self._picture = plan.protocol.load("map")(plan.settings.decoder.receiver, REFRESH_S)
        self._disk = ThreadPoolExecutor(1, "map")
        self._writing: Future[None] | None = None
        self._last_s, self._wall_s = time.monotonic() - REFRESH_S, 0.0
        self._written: dict[str, Any] = {}
        self._failing, self._log = False, RateLimitedLog(log)

    def results(self, client: str) -> MlatInput:
        return MlatInput(client, self._picture, self._log)

    def update(self, messages: Array | None) -> None:
        if messages is not None:
            self._picture.update(messages, time.monotonic())
        if time.monotonic() - self._last_s >= REFRESH_S:
            self._start_writing()

    def close(self) -> None:
        self._start_writing()
        wait([self._writing] if self._writing else [], 0.5)

    def _start_writing(self) -> None:
        if self._writing is None or self._writing.done():
            # tar1090 ignores a file whose time has not risen, so a clock set back only slows it.
            now_s = time.monotonic()
            self._wall_s = max(time.time(), self._wall_s + (now_s - self._last_s) / 2 + 0.001)
            self._last_s = now_s
            self._writing = self._disk.submit(self._write, self._picture.files(now_s, self._wall_s))

    def _write(self, files: dict[str, Any]) -> None:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            for name, content in files.items():
                path, draft = self._folder / name, self._folder / f".{name}.draft"
                if content != self._written.get(name) or not path.exists():
                    draft.write_bytes(msgspec.json.encode(content))
                    draft.replace(path)
                    self._written[name] = content
            self._failing = False
        except OSError as error:
            if not self._failing:
                log.warning("cannot write the map to %s: %s", self._folder, error.strerror)
            self._failing = True
        except Exception as error:  # it would stay unseen in the future
            self._log.warning("cannot write the map to %s", self._folder, error=error)
