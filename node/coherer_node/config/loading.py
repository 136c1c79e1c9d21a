"""Read the settings file, and lay flags over it."""

import copy
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from coherer_core.errors import InputError
from coherer_core.text_files import read_text
from coherer_core.uplink.exchange import MAX_STREAMS, StreamName
from coherer_node.config import inheritance
from coherer_node.config.settings import Settings
from coherer_node.protocols.registry import PROTOCOLS

Tables = dict[str, Any]
Streams = dict[str | None, Settings]


def _read(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def _merged(under: Any, over: Any) -> Any:
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    return under | {key: _merged(under.get(key), value) for key, value in over.items()}


def _convert(tables: Tables, flags: Mapping[str, Any], where: str = "") -> Settings:
    tables = copy.deepcopy(tables)
    for name, value in flags.items():
        section, _, key = name.partition(".")
        if value is not None and isinstance(tables.setdefault(section, {}), dict):
            tables[section][key] = value
    try:
        protocol = PROTOCOLS[msgspec.convert(tables, Settings).input.protocol]
        for name, value in protocol.defaults.items():
            section, _, key = name.partition(".")
            tables.setdefault(section, {}).setdefault(key, value)
        return msgspec.convert(tables, Settings)
    except msgspec.ValidationError as error:
        cause = (
            str(error)
            .replace("`$.", "`")
            .replace("Object contains unknown field", "there is no setting")
        )
        raise InputError(f"wrong setting{where}: {cause}; see docs/settings.md") from None


def _stream(name: str, shared: Tables, own: Tables, flags: Mapping[str, Any]) -> inheritance.Stream:
    settings = _convert(_merged(shared, own), flags, f" for the stream {name}")
    given = (f"{s}.{key}" for s, table in own.items() if isinstance(table, dict) for key in table)
    return inheritance.Stream(name, settings, frozenset(n for n in given if flags.get(n) is None))


def _share_out(shared: Tables, streams: Tables, flags: Mapping[str, Any]) -> Streams:
    found = [_stream(name, shared, own, flags) for name, own in streams.items()]
    changes = list(inheritance.changes(found))
    for number, (name, own) in enumerate(streams.items()):
        tables = copy.deepcopy(shared)
        changed = {change.setting: change.value for change in changes if change.stream == name}
        for section, key in (setting.split(".") for setting in changed):
            if isinstance(tables.get(section), dict):
                tables[section].pop(key, None)
        found[number] = _stream(name, tables, own, {**flags, **changed})
    inheritance.check_folders(found)
    return {stream.name: stream.settings for stream in found}


def load_streams(path: Path | None, flags: Mapping[str, Any]) -> Streams:
    """Each stream's own tables over the file's others, with `flags` by dotted name on top.

    A file with no `streams` has one, whose name is None.
    """
    tables = _read(path) if path else {}
    try:
        streams = msgspec.convert(tables.pop("streams", {}), dict[StreamName, Tables])
    except msgspec.ValidationError:
        raise InputError(
            "wrong setting: `streams` holds tables named with letters, digits, - and _, "
            "such as [streams.air.input]"
        ) from None
    if len(streams) > MAX_STREAMS:
        raise InputError(f"wrong setting: there are over {MAX_STREAMS} `streams`")
    if not streams:
        return {None: _convert(tables, flags)}
    return _share_out(tables, streams, flags)


def load(path: Path | None, flags: Mapping[str, Any]) -> Settings:
    streams = load_streams(path, flags)
    if None not in streams:
        raise InputError(f"{path} has `streams`, which only 'coherer run' takes; leave them out")
    return streams[None]
