"""What each of several streams takes from the settings that they share.

A shared setting is left out for a stream that has no use for it, if another stream has. One that
no stream can use stays, so that the plan refuses it.
"""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from coherer_core.errors import InputError
from coherer_node.config.settings import Output, Settings
from coherer_node.protocols.declaration import Protocol, port_setting, url_format
from coherer_node.protocols.registry import MERGER_INPUTS, PROTOCOLS

PORTS = [f"output.{key}" for key in Output.__struct_fields__ if key.endswith(("_port", "_ports"))]
FETCHED_URLS = [f"output.{source.urls_setting}" for source in MERGER_INPUTS.values()]
MAP, RECORD = "output.map", "record.folder"


class Stream(NamedTuple):
    name: str
    settings: Settings  # with all that is shared
    own: frozenset[str]  # the settings that its own tables decide, by dotted name

    @property
    def protocol(self) -> Protocol:
        return PROTOCOLS[self.settings.input.protocol]

    def value(self, setting: str) -> Any:
        section, key = setting.split(".")
        return getattr(getattr(self.settings, section), key)

    def inherits(self, setting: str) -> bool:
        return setting not in self.own and bool(self.value(setting))

    def writes_to(self, setting: str) -> str | None:
        """The folder, if the stage that would write to it runs on this machine."""
        link = self.settings.link
        used = not link.listen if setting == RECORD else self.protocol.has_map and not link.connect
        return os.path.realpath(self.value(setting)) if used and self.value(setting) else None

    def can_serve(self, setting: str) -> bool:
        """Return whether the stream has a use for a setting in `PORTS` or `FETCHED_URLS`."""
        key, protocol = setting.removeprefix("output."), self.protocol
        if protocol.merger_input and key == protocol.merger_input.urls_setting:
            return True
        if protocol.map_input and key == port_setting(protocol.map_input.name):
            return self.settings.output.map is not None
        return key in protocol.port_settings.values()


class Change(NamedTuple):
    stream: str
    setting: str
    value: Any = None  # None leaves the shared setting out


USES: dict[str, Callable[[Protocol, str], bool]] = {
    "output.format": lambda protocol, name: name == "none" or protocol.writes(name),
    "output.connect": lambda protocol, url: protocol.writes(url_format(url)),
    "decoder.watch": Protocol.can_watch,
    MAP: lambda protocol, _: protocol.has_map,
}


def _of_other_protocols(streams: list[Stream], setting: str) -> Iterator[Change]:
    uses = USES[setting]
    for stream in (stream for stream in streams if stream.inherits(setting)):
        value = stream.value(setting)
        entries = value if isinstance(value, tuple) else (value,)
        kept = tuple(
            entry
            for entry in entries
            if uses(stream.protocol, entry) or not any(uses(s.protocol, entry) for s in streams)
        )
        if kept != entries:
            yield Change(stream.name, setting, kept or None)


def _ports(streams: list[Stream], port: str) -> Iterator[Change]:
    """A port goes to the first stream that can serve it, on each address.

    Another receiver is fetched by one stream only, or its messages would go out twice.
    """
    taken: set[str] = set()
    for stream in streams if any(stream.can_serve(port) for stream in streams) else ():
        if stream.inherits(port):
            host = "" if port in FETCHED_URLS else stream.settings.output.host
            if stream.can_serve(port) and not stream.settings.link.connect and host not in taken:
                taken.add(host)
            else:
                yield Change(stream.name, port)


def _folders(streams: list[Stream], setting: str) -> Iterator[Change]:
    """Streams that would share a folder each get one inside it. The first map stays in place."""
    for stream in streams:
        if stream.inherits(setting) and (folder := stream.writes_to(setting)):
            sharing = [other for other in streams if other.writes_to(setting) == folder]
            first = sharing[0] is stream and all(other.inherits(setting) for other in sharing)
            if len(sharing) > 1 and not (setting == MAP and first):
                yield Change(stream.name, setting, str(Path(stream.value(setting), stream.name)))


def changes(streams: list[Stream]) -> Iterator[Change]:
    for setting in USES:
        yield from _of_other_protocols(streams, setting)
    for port in (*PORTS, *FETCHED_URLS):
        yield from _ports(streams, port)
    for stream in streams:  # a shared UUID would otherwise win over the stream's own file
        if "output.uuid_file" in stream.own and stream.inherits("output.uuid"):
            yield Change(stream.name, "output.uuid")
    for setting in (MAP, RECORD):
        yield from _folders(streams, setting)


def check_folders(streams: list[Stream]) -> None:
    for setting in (MAP, RECORD):
        writers: dict[str, str] = {}
        for stream in streams:
            folder = stream.writes_to(setting)
            if folder and writers.setdefault(folder, stream.name) != stream.name:
                raise InputError(
                    f"the streams {writers[folder]} and {stream.name} would both write to "
                    f"{stream.value(setting)}; give each its own {setting}"
                )
