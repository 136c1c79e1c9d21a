"""The node's page, and the paths at which its files are served.

    /                         the page, with its files and the map library's
    /protocols/NAME/page.js   a protocol's own part of the page, and its page.css
    /data/streams.json        the node's streams
    /data/FILE                a file of the first stream that has it
    /data/STREAM/FILE         a file of the stream with that name

Each stream has a decoder process of its own. If there are several streams, each process also
answers on a Unix socket, so that the process that accepts a request can forward it to another.
"""

import asyncio
import functools
import socket
import time
from collections.abc import Callable, Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import msgspec

from coherer_core.uplink.condition import Condition, diagnose
from coherer_core.uplink.status import Status
from coherer_decoder.messages import Follower
from coherer_node.config.plan import Plan
from coherer_node.link.intake import Intake
from coherer_node.outputs.map_files import MapFiles, file_names
from coherer_node.protocols.declaration import Protocol
from coherer_node.protocols.registry import PROTOCOLS
from coherer_node.web.history import History
from coherer_node.web.server import Answer, Request, Site, get_over_unix_socket

MAX_CLIENTS = 48  # on each port: eight browsers, at six connections each
CLIENT_S = 20.0  # for a request and its answer: enough for the map library over a poor link
FORWARD_TIMEOUT_S = 2.0  # the timeout for another stream's answer
BAND = "band.json"
BAND_NS = 60 * 10**9  # the time that band.json covers
CONTENT_TYPES = {
    ".html": "text/html; charset=utf-8", ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8", ".png": "image/png", ".svg": "image/svg+xml",
}  # fmt: skip
LEAFLET = "leaflet.js", "leaflet.css", "images/layers.png", "images/layers-2x.png"
PROTOCOL_FILES = "page.js", "page.css"
NOT_FOUND = Answer.refusal(404, "there is no such file")


def _static_files(protocols: Iterable[Protocol] = ()) -> dict[str, Any]:
    """Return the page's files by path. A request picks from these, so it can name no other file."""
    own, leaflet = files(__package__) / "static", files("js_lib_leaflet") / "static/js_lib_leaflet"
    listed = {
        f"/{file.name}": file for file in own.iterdir() if Path(file.name).suffix in CONTENT_TYPES
    }
    for protocol in protocols:
        for name in PROTOCOL_FILES:
            if protocol.page and (file := files(protocol.page) / name).is_file():
                listed[f"/protocols/{protocol.name}/{name}"] = file
    return listed | {"/": own / "index.html"} | {f"/leaflet/{n}": leaflet / n for n in LEAFLET}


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
        self._status, self._status_s = status, time.monotonic()
        self._messages_at_start = status.totals.messages
        self._history = History(status.totals, self._status_s, plan.speed)
        self._files: dict[str, Callable[[], Any]] = {
            "condition.json": self._condition,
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
        """Take the latest status. The decoder's thread calls this, and it never blocks."""
        self._status, self._status_s = status, time.monotonic()
        self._history.add_status(status, self._status_s)

    def _address(self, stream: str) -> str:
        """Return the path of the Unix socket on which a stream answers the other streams."""
        return str(self._scratch / f"page-{list(self._streams).index(stream)}")

    def _condition(self) -> dict[str, Any]:
        """Return the content of condition.json."""
        status, plan = self._status, self._plan
        condition, cause = diagnose(status, time.monotonic() - self._status_s)
        if condition == Condition.HEALTHY and status.totals.messages == self._messages_at_start:
            condition, cause = Condition.STARTING, "No message has been received yet."
        return {
            "condition": condition,
            "cause": cause,
            "input": plan.settings.link.listen or Path(plan.recording.path).name,
            "replay": plan.replay,
            "frequency_hz": plan.frequency_hz,
            "audio": plan.signal.audio,
            "receiver": plan.settings.decoder.receiver,
            "effort": status.setup.effort,
            "auto_effort": status.setup.auto_effort,
            "health": status.health,
            "uplinks": status.uplinks,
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
            cache = "max-age=86400" if path.startswith("/leaflet/") else "no-cache"
            return Answer(200, file.read_bytes(), CONTENT_TYPES[Path(file.name).suffix], cache)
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
            except OSError:
                return Answer.refusal(503, "the stream's decoder does not answer")
        if name in self._files:
            return _json(self._files[name]())
        return Answer(200, self._map.read(name)) if self._map else NOT_FOUND
