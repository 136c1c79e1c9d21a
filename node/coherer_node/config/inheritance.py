"""Decide which of the shared settings each of a node's streams inherits.

A stream does not inherit a setting that it cannot use, provided that another stream can use it. If
no stream can use a setting, every stream inherits it, so that planning refuses it with the reason.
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
    """A named stream, before it is decided which shared settings the stream inherits."""

    name: str
    settings: Settings  # including all the shared settings
    own: frozenset[str]  # the dotted names of the settings that the stream's own tables decide

    @property
    def protocol(self) -> Protocol:
        return PROTOCOLS[self.settings.input.protocol]

    def value(self, setting: str) -> Any:
        section, key = setting.split(".")
        return getattr(getattr(self.settings, section), key)

    def inherits(self, setting: str) -> bool:
        """Return whether the stream has a value for the setting from the shared settings."""
        return setting not in self.own and bool(self.value(setting))

    def written_folder(self, setting: str) -> str | None:
        """Return the real path in `MAP` or `RECORD`, if the stream writes there on this machine."""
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
    """A value that replaces a shared setting for one stream."""

    stream: str
    setting: str
    value: Any = None  # None removes the shared setting.


# Each function returns whether a protocol can use the setting's value, or one entry of its list.
CAN_USE: dict[str, Callable[[Protocol, str], bool]] = {
    "output.format": lambda protocol, name: name == "none" or protocol.writes(name),
    "output.connect": lambda protocol, url: protocol.writes(url_format(url)),
    "decoder.watch": Protocol.can_watch,
    "submit.url": lambda protocol, _: protocol.submitter is not None,
    MAP: lambda protocol, _: protocol.has_map,
}


def _remove_unusable(streams: list[Stream], setting: str) -> Iterator[Change]:
    """Remove from each stream the entries of a setting that only other protocols can use."""
    can_use = CAN_USE[setting]
    for stream in (stream for stream in streams if stream.inherits(setting)):
        value = stream.value(setting)
        entries = value if isinstance(value, tuple) else (value,)
        kept = tuple(
            entry
            for entry in entries
            if can_use(stream.protocol, entry)
            or not any(can_use(s.protocol, entry) for s in streams)
        )
        if kept != entries:
            yield Change(stream.name, setting, kept or None)


def _assign_port(streams: list[Stream], port: str) -> Iterator[Change]:
    """Give a shared port to the first stream that can serve it, on each listening address.

    Shared URLs of other receivers go to only one stream, or their messages would be sent twice.
    """
    hosts_in_use: set[str] = set()
    for stream in streams if any(stream.can_serve(port) for stream in streams) else ():
        if stream.inherits(port):
            host = "" if port in FETCHED_URLS else stream.settings.output.host
            if (
                stream.can_serve(port)
                and not stream.settings.link.connect
                and host not in hosts_in_use
            ):
                hosts_in_use.add(host)
            else:
                yield Change(stream.name, port)


def _assign_folders(streams: list[Stream], setting: str) -> Iterator[Change]:
    """Give a subfolder to each stream that shares a folder. The first map keeps the folder."""
    for stream in streams:
        if stream.inherits(setting) and (folder := stream.written_folder(setting)):
            sharing = [other for other in streams if other.written_folder(setting) == folder]
            first = sharing[0] is stream and all(other.inherits(setting) for other in sharing)
            if len(sharing) > 1 and not (setting == MAP and first):
                yield Change(stream.name, setting, str(Path(stream.value(setting), stream.name)))


def changes(streams: list[Stream]) -> Iterator[Change]:
    """Yield every change that the streams need in order to share their settings."""
    for setting in CAN_USE:
        yield from _remove_unusable(streams, setting)
    for port in (*PORTS, *FETCHED_URLS):
        yield from _assign_port(streams, port)
    for stream in streams:  # A shared UUID would otherwise override the stream's own file.
        if "output.uuid_file" in stream.own and stream.inherits("output.uuid"):
            yield Change(stream.name, "output.uuid")
    for setting in (MAP, RECORD):
        yield from _assign_folders(streams, setting)


def is_unusable(stream: Stream, setting: str) -> bool:
    """Return whether the setting is a map or a port that the stream has no use for."""
    if setting == MAP:
        return not stream.protocol.has_map
    return setting in PORTS and not stream.can_serve(setting)


def check_folders(streams: list[Stream]) -> None:
    """Refuse streams that would write their maps or recordings to the same folder."""
    for setting in (MAP, RECORD):
        writers: dict[str, str] = {}
        for stream in streams:
            folder = stream.written_folder(setting)
            if folder and writers.setdefault(folder, stream.name) != stream.name:
                raise InputError(
                    f"the streams {writers[folder]} and {stream.name} would both write to "
                    f"{stream.value(setting)}; give each its own {setting}"
                )
