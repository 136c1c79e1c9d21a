"""Read the settings file, and override its values with the flags."""

import copy
import difflib
import logging
import re
import tomllib
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec

from coherer_core.errors import InputError
from coherer_core.text_files import read_text_file
from coherer_core.uplink.exchange import MAX_STREAMS, StreamName
from coherer_node.config import inheritance
from coherer_node.config.settings import DECLARED, Settings
from coherer_node.protocols.registry import PROTOCOLS

log = logging.getLogger(__name__)

Tables = dict[str, Any]
Streams = dict[str | None, Settings]

EXAMPLE = files("coherer_node").joinpath("service/coherer.toml").read_text()
UNQUOTED_QUANTITY = re.compile(r"^[^#\"'\n]*=[ \t]*([\d.]{1,20} ?[kKMGT][\w/]{0,8})", re.MULTILINE)
LIMITS_IN_WORDS = (
    (r"Expected `\w+` of length >= 1$", "must not be empty"),
    (r"Expected `str` of length <= (\d+)", r"may have at most \1 characters"),
    (r"Expected `array` of length <= (\d+)", r"may have at most \1 entries"),
    (r"Expected `str` matching", "is empty, is too long, or has a character that is not allowed"),
)
MSGSPEC_ERROR = re.compile(
    r"(?P<cause>.*?)(?: - at `\$\.(?P<name>[\w.]+)(?:\[\d+\])?`)?", re.DOTALL
)


def read_toml(path: Path) -> Tables:
    """Return the tables of a settings file, unchecked."""
    text = read_text_file(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        unquoted = UNQUOTED_QUANTITY.search(text)
        fix = f'; put {unquoted[1]} in quotes, as "{unquoted[1]}"' if unquoted else ""
        raise InputError(f"{path} is not valid TOML: {error}{fix}") from None


def _merged(base: Any, overrides: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(overrides, dict)):
        return overrides
    return base | {key: _merged(base.get(key), value) for key, value in overrides.items()}


def _parse_quantities(value: Any, name: str = "") -> Any:
    """Return the tables with a number in place of each rate, frequency or size that is text."""
    setting = DECLARED.get(name)
    if setting is None and isinstance(value, dict):
        prefix = f"{name}." if name else ""
        if any(known.startswith(prefix) for known in DECLARED):
            return {key: _parse_quantities(item, f"{prefix}{key}") for key, item in value.items()}
    if setting is None or setting.quantity is None:
        return value
    try:
        if isinstance(value, list):
            return [setting.parse_number(v) if isinstance(v, str) else v for v in value]
        return setting.parse_number(value) if isinstance(value, str) else value
    except ValueError as error:
        raise ValueError(f"`{name}`: {error}") from None


def _explain(error: msgspec.ValidationError) -> str:
    """Reword msgspec's error for a user. A wrong value is not shown, since it may be a secret."""
    match = MSGSPEC_ERROR.fullmatch(str(error))
    assert match
    cause, name = match["cause"], match["name"] or ""
    if unknown := re.fullmatch("Object contains unknown field `(.*)`", cause, re.DOTALL):
        name = f"{name}.{unknown[1]}".lstrip(".")
        known = [*DECLARED, *Settings.__struct_fields__]
        nearest = difflib.get_close_matches(name[:100], known, n=1, cutoff=0.8)
        return f"there is no setting `{name}`" + "".join(f", but there is `{n}`" for n in nearest)
    if setting := DECLARED.get(name):
        if setting.is_list and cause.startswith("Expected `array`,"):
            return f"`{name}` must be a list, in square brackets"
        if setting.allowed and not cause.startswith("Expected `array`"):
            subject = f"each of `{name}`" if setting.is_list else f"`{name}`"
            quoted = cause.endswith("got `str`") and not setting.choices
            return f"{subject} must be {setting.allowed}" + ", without quotes" * quoted
        if cause.startswith("Expected `str") and ", got" in cause:
            return f"`{name}` must be text, in quotes"
        for pattern, words in LIMITS_IN_WORDS:
            if limit := re.match(pattern, cause):
                return f"`{name}` {limit.expand(words)}"
    return f"in `{name}`, {cause[:1].lower()}{cause[1:]}" if name else cause


def _convert(tables: Tables, flags: Mapping[str, Any], where: str = "") -> Settings:
    """Check the tables, with the flags over them and the protocol's own defaults under them."""
    tables = copy.deepcopy(tables)
    for name, value in flags.items():
        section, _, key = name.partition(".")
        if value is not None and isinstance(tables.setdefault(section, {}), dict):
            tables[section][key] = value
    try:
        tables = _parse_quantities(tables)
        protocol = PROTOCOLS[msgspec.convert(tables, Settings).input.protocol]
        for name, value in protocol.defaults.items():
            section, _, key = name.partition(".")
            tables.setdefault(section, {}).setdefault(key, value)
        return msgspec.convert(tables, Settings)
    except msgspec.ValidationError as error:
        raise InputError(
            f"wrong setting{where}: {_explain(error)}; see docs/reference/settings.md"
        ) from None
    except ValueError as error:
        raise InputError(f"wrong setting{where}: {error}") from None


def _stream(name: str, shared: Tables, own: Tables, flags: Mapping[str, Any]) -> inheritance.Stream:
    settings = _convert(_merged(shared, own), flags, f" for the stream {name}")
    given = (f"{s}.{key}" for s, table in own.items() if isinstance(table, dict) for key in table)
    return inheritance.Stream(name, settings, frozenset(n for n in given if flags.get(n) is None))


def _named_streams(shared: Tables, streams: Tables, flags: Mapping[str, Any]) -> Streams:
    """Return each named stream's settings, with only the shared settings that it inherits."""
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


def _lone_stream(tables: Tables, flags: Mapping[str, Any]) -> Settings:
    """Return the settings of a file without `streams`.

    The service's example should still work once its protocol is changed. So an output that the
    protocol cannot use is ignored if it is as the example has it. Planning refuses any other.
    """
    stream = inheritance.Stream("", _convert(tables, flags), frozenset())
    output = tables.get("output", {})
    ignored = [
        key
        for key, value in tomllib.loads(EXAMPLE)["output"].items()
        if output.get(key) == value
        and flags.get(f"output.{key}") is None
        and inheritance.is_unusable(stream, f"output.{key}")
    ]
    if not ignored:
        return stream.settings
    names = ", ".join(f"output.{key}" for key in ignored)
    log.warning("ignoring %s, which %s does not use", names, stream.protocol.title)
    kept = {key: value for key, value in output.items() if key not in ignored}
    return _convert({**tables, "output": kept}, flags)


def streams_in(tables: Tables, flags: Mapping[str, Any]) -> Streams:
    """Return each stream's settings, by the stream's name.

    A stream's own tables override the file's shared tables, and `flags`, by dotted name, override
    both. A file with no `streams` describes one stream, whose name is None.
    """
    try:
        streams = msgspec.convert(tables.pop("streams", {}), dict[StreamName, Tables])
    except msgspec.ValidationError:
        raise InputError(
            "wrong setting: `streams` must hold tables named with letters, digits, - and _, "
            "such as [streams.air.input]"
        ) from None
    if len(streams) > MAX_STREAMS:
        raise InputError(f"wrong setting: a node can have at most {MAX_STREAMS} `streams`")
    if not streams:
        return {None: _lone_stream(tables, flags)}
    return _named_streams(tables, streams, flags)


def load_streams(path: Path | None, flags: Mapping[str, Any]) -> Streams:
    """Return the settings of each stream in a file, by the stream's name."""
    return streams_in(read_toml(path) if path else {}, flags)


def load(path: Path | None, flags: Mapping[str, Any]) -> Settings:
    """Return the settings for a command that runs a single stream."""
    streams = load_streams(path, flags)
    if None not in streams:
        raise InputError(f"{path} has `streams`, which only 'coherer run' takes; leave them out")
    return streams[None]
