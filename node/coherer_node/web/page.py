"""The node's page, and the paths at which its files are served.

    /                         the page, with its files and the map library's
    /protocols/NAME/page.js   a protocol's own part of the page, and its page.css
    /data/streams.json        the node's streams
    /data/FILE                a file of the first stream that has it
    /data/STREAM/FILE         a file of the stream with that name

A FILE is one of the map's files, or else condition.json, history.json, spectrum.json or band.json,
which hold the data of the page's figures and charts.

Each stream has a decoder process of its own. If there are several streams, each process also
answers on a Unix socket, so that the process that accepts a request can forward it to another.
A stream that has ended leaves its last condition in a file beside that socket.
"""

import asyncio
import contextlib
import functools
import math
import socket
import time
from collections.abc import Callable, Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import msgspec

from coherer_core.browser.files import LIBRARIES, content_type, files_in, shared_files
from coherer_core.uplink.condition import (
    Condition,
    describe_ending,
    describe_past_loss,
    diagnose,
    loss_advice,
)
from coherer_core.uplink.status import Health, Status
from coherer_decoder.messages import Follower
from coherer_node.config.plan import Plan
from coherer_node.link.intake import Intake
from coherer_node.outputs.map_files import MapFiles, file_names, shown_place
from coherer_node.protocols.declaration import Protocol
from coherer_node.protocols.registry import PROTOCOLS
from coherer_node.web.history import History
from coherer_node.web.server import Answer, Request, Site, get_over_unix_socket

MAX_CLIENTS = 48  # on each port: eight browsers, at six connections each
CLIENT_S = 20.0  # for a request and its answer: enough for the map library over a poor link
FORWARD_TIMEOUT_S = 2.0  # the timeout for another stream's answer
REFRESH_S = 1.3  # An open page fetches its files at least this often, unless its machine is busy.
LAST_LOOK_S = 3.0  # A stop waits at most this long for a page that has asked within this time.
BAND, CONDITION = "band.json", "condition.json"
BAND_NS = 60 * 10**9  # the time that band.json covers
PROTOCOL_FILES = "page.js", "page.css"
NOT_FOUND = Answer.refusal(404, "there is no such file")


def _static_files(protocols: Iterable[Protocol] = ()) -> dict[str, Any]:
    """Return the page's files by path. A request picks from these, so it can name no other file."""
    listed = shared_files() | files_in(files(__package__) / "static")
    for protocol in protocols:
        for name in PROTOCOL_FILES:
            if protocol.page and (file := files(protocol.page) / name).is_file():
                listed[f"/protocols/{protocol.name}/{name}"] = file
    return listed | {"/": listed["/index.html"]}


def _json(content: Any) -> Answer:
    return Answer(200, msgspec.json.encode(content))


class Page:
    """The routes of the page and its data files, for one stream."""

    def __init__(
        self,
        plan: Plan,
        listeners: list[socket.socket],
        scratch: Path,
        link: Intake,
        map_files: MapFiles | None,
        status: Status,
        follower: Follower | None = None,
    ) -> None:
        """Make a site for each listener. `scratch` is a private folder that all streams share."""
        self._plan, self._scratch, self._map = plan, scratch, map_files
        self._name = plan.stream or ""
        self._streams = plan.page_streams or {self._name: plan.protocol.name}
        self._status = msgspec.structs.replace(status, health=Health(unheard=True))
        self._status_s = time.monotonic()
        self._unwritten_at_start = status.totals.unwritten_messages
        self._asked_s = -math.inf  # when a page last fetched the condition
        self._stopped_s: float | None = None
        self._history = History(status.totals, self._status_s, plan.speed)
        self._files: dict[str, Callable[[], Any]] = {
            CONDITION: self._answer_condition,
            "history.json": lambda: self._history.content(time.monotonic()),
            "spectrum.json": link.watch_spectrum,
        }
        if follower:
            self._files[BAND] = functools.partial(self._band, link, follower)
        if len(self._streams) > 1:
            Path(address := self._address(self._name)).unlink(missing_ok=True)
            listeners = [*listeners, socket.create_server(address, family=socket.AF_UNIX)]
        self._static = _static_files(PROTOCOLS[name] for name in self._streams.values())
        self.sites = [
            Site(
                listener=listener, route=self._route, max_clients=MAX_CLIENTS, client_s=CLIENT_S,
                own_host=plan.settings.output.host,
            )
            for listener in listeners
        ]  # fmt: skip

    def put_status(self, status: Status) -> None:
        """Take the latest status. The decoder's thread calls this."""
        self._status, self._status_s = status, time.monotonic()
        self._history.add_status(status, self._status_s)
        if status.stopped:
            self._stopped_s = self._stopped_s or self._status_s
            if len(self._streams) > 1:  # The other streams answer for this one after its end.
                with contextlib.suppress(OSError):
                    self._last_condition(self._name).write_bytes(_json(self._condition()).body)

    def _last_condition(self, stream: str) -> Path:
        return Path(f"{self._address(stream)}.last")

    def _absent_condition(self, stream: str, error: OSError) -> Answer:
        """Answer with the condition of another stream, whose decoder has not answered."""
        with contextlib.suppress(OSError):
            if last := self._last_condition(stream).read_bytes():
                return Answer(200, last)
        if isinstance(error, FileNotFoundError):
            condition, cause = Condition.STARTING, "The decoder has not started yet."
        elif isinstance(error, TimeoutError):
            condition, cause = Condition.UNREACHABLE, "The decoder has stalled."
        else:
            condition, cause = Condition.UNREACHABLE, "The decoder has died. It will be restarted."
        return _json({"condition": condition, "cause": cause})

    def _address(self, stream: str) -> str:
        """Return the path of the Unix socket on which a stream answers the other streams."""
        return str(self._scratch / f"page-{list(self._streams).index(stream)}")

    def awaits_last_look(self) -> bool:
        """Return whether an open page may yet have to fetch the stream's last condition."""
        if self._stopped_s is None or self._stopped_s - self._asked_s > LAST_LOOK_S:
            return False
        seen = self._asked_s > self._stopped_s
        return time.monotonic() - self._stopped_s < (REFRESH_S if seen else LAST_LOOK_S)

    def _answer_condition(self) -> dict[str, Any]:
        self._asked_s = time.monotonic()
        return self._condition()

    def _condition(self) -> dict[str, Any]:
        """Return the content of condition.json."""
        status, plan, unseen_s = self._status, self._plan, time.monotonic() - self._status_s
        (condition, cause), loss = diagnose(status, unseen_s), status.health.loss
        if status.stopped:  # The page adds the time of day, which stays true.
            cause = describe_ending(status, "The stream" if self._name else "The node") + "."
        over = condition not in (Condition.LOSING, Condition.DEAF)
        past = describe_past_loss(loss, unseen_s) if loss and over else ""
        return {
            "condition": condition,
            "cause": cause,
            "stopped_ms": status.at_ns // 10**6 if status.stopped else None,
            "past_loss": "" if status.stopped or past in cause else past,
            "advice": loss_advice(status.health),
            "input": plan.settings.link.listen or Path(plan.recording.path).name,
            "replay": plan.replay,
            "frequency_hz": plan.frequency_hz,
            "audio": plan.signal.audio,
            "receiver": shown_place(plan.settings),
            "effort": status.setup.effort,
            "auto_effort": status.setup.auto_effort,
            "health": status.health,
            "gauges": status.gauges,
            "outbox": status.outbox,
            "uplinks": status.uplinks,
            "feeds": status.feeds,
            "unwritten_messages": status.totals.unwritten_messages - self._unwritten_at_start,
        }

    def _band(self, link: Intake, follower: Follower) -> dict[str, Any]:
        """Return the content of band.json: the latest spectra, and the follower's own keys."""
        link.watch_spectrum()
        spectra, now_ns = list(link.spectra), time.time_ns()
        last = spectra[-1][1] if spectra else None
        return follower.shown(now_ns - BAND_NS) | {
            "now_ms": now_ns // 10**6,
            "centre_hz": last and last.centre_hz,
            "rate_hz": last and last.rate_hz,
            "spectra": [(at_ns // 10**6, spectrum.mean_dbfs) for at_ns, spectrum in spectra],
        }

    async def _route(self, request: Request) -> Answer:
        if file := self._static.get(path := request.path):
            cache = "max-age=86400" if path.startswith(LIBRARIES) else "no-cache"
            return Answer(200, file.read_bytes(), content_type(file), cache)
        match [unquote(part) for part in path.split("/")]:
            case ["", "data", "streams.json"]:
                return _json([self._stream_entry(stream) for stream in self._streams])
            case ["", "data", name]:
                holders = (s for s in self._streams if name in self._file_names(s))
                # Programs that read a map's files expect them here, so those maps come first.
                first = min(holders, key=lambda s: not self._protocol(s).has_map, default=None)
                return NOT_FOUND if first is None else await self._file(first, name)
            case ["", "data", stream, name] if stream in self._streams:
                known = name in self._file_names(stream)
                return await self._file(stream, name) if known else NOT_FOUND
        return NOT_FOUND

    def _protocol(self, stream: str) -> Protocol:
        return PROTOCOLS[self._streams[stream]]

    def _stream_entry(self, stream: str) -> dict[str, Any]:
        """Return a stream's entry in streams.json, with a flag for each kind of target on a map."""
        protocol = self._protocol(stream)
        targets = protocol.map.targets if protocol.map else None
        paths = {name: f"protocols/{protocol.name}/{name}" for name in PROTOCOL_FILES}
        present = {name: path for name, path in paths.items() if f"/{path}" in self._static}
        return {p.map.targets: p.map.targets == targets for p in PROTOCOLS.values() if p.map} | {
            "name": stream,
            "title": protocol.title,
            "targets": targets,
            "band": protocol.follower is not None,
            "script": present.get("page.js"),
            "style": present.get("page.css"),
        }

    def _file_names(self, stream: str) -> list[str]:
        protocol = self._protocol(stream)
        common = (name for name in self._files if name != BAND)
        return [*common, *file_names(protocol.map), *[BAND] * bool(protocol.follower)]

    async def _file(self, stream: str, name: str) -> Answer:
        """Answer with a stream's data file, from that stream's process if it is not this one."""
        if stream != self._name:
            try:
                async with asyncio.timeout(FORWARD_TIMEOUT_S):
                    return await get_over_unix_socket(
                        self._address(stream), f"/data/{quote(stream, '')}/{name}"
                    )
            except OSError as error:
                if name == CONDITION:
                    return self._absent_condition(stream, error)
                return Answer.refusal(503, "the stream's decoder does not answer")
        if name in self._files:
            return _json(self._files[name]())
        return Answer(200, self._map.read(name)) if self._map else NOT_FOUND
