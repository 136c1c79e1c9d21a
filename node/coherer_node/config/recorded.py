"""The settings that a node writes into its own recordings, so that each decodes with no flag.

A recording may come from anybody, so only these settings are read from it. None of them is text
that could name a file or an address.
"""

from typing import Any

import msgspec
from msgspec import inspect

from coherer_core.errors import InputError
from coherer_core.frames.signal import Signal
from coherer_dsp.recordings.recording import Recording
from coherer_node.config.settings import DECLARED, Settings
from coherer_node.protocols.registry import PROTOCOLS

Tables = dict[str, dict[str, Any]]

PROTOCOL = "input.protocol"
AUDIO = "input.audio"  # It describes the samples, so `describe_samples` reads it.
COMMON = PROTOCOL, AUDIO, "decoder.lat", "decoder.lon"
RECORDED = (
    *COMMON,
    *(
        name
        for name, setting in DECLARED.items()
        if name.partition(".")[0] in PROTOCOLS and not isinstance(setting.kind, inspect.StrType)
    ),
)


def _value(tables: Tables, name: str) -> Any:
    section, _, key = name.partition(".")
    return tables.get(section, {}).get(key)


def _set(tables: Tables, name: str, value: object) -> None:
    section, _, key = name.partition(".")
    tables.setdefault(section, {})[key] = value


def _is_default(tables: Tables, name: str) -> bool:
    return bool(_value(tables, name) == msgspec.to_builtins(DECLARED[name].default))


def settings_to_record(settings: Settings, signal: Signal) -> Tables:
    """Return the protocol, and those of the recorded settings that differ from their defaults."""
    own, recorded = msgspec.to_builtins(settings), Tables()
    _set(own, AUDIO, signal.audio)
    for name in RECORDED:
        is_used = name in COMMON or name.startswith(f"{settings.input.protocol}.")
        if name == PROTOCOL or (is_used and not _is_default(own, name)):
            _set(recorded, name, _value(own, name))
    return recorded


def with_recorded(settings: Settings, recording: Recording) -> Settings:
    """Return the settings with the recording's own values in place of any that are defaults."""
    if not recording.settings:
        return settings
    stated = {name: _value(recording.settings, name) for name in RECORDED if name != AUDIO}
    own = msgspec.to_builtins(settings)
    if not _is_default(own, PROTOCOL) and settings.input.protocol != stated[PROTOCOL]:
        return settings
    protocol = PROTOCOLS.get(str(stated[PROTOCOL]))
    if stated[PROTOCOL] is not None and protocol is None:
        raise InputError(
            f"{recording.path} holds the protocol {str(stated[PROTOCOL])[:32]!r}, which is not "
            "installed; install its plug-in"
        )
    changes = {
        name: value
        for name, value in {**(protocol.defaults if protocol else {}), **stated}.items()
        if value is not None and _is_default(own, name)
    }
    for name, value in changes.items():
        _set(own, name, value)
    try:
        return msgspec.convert(own, Settings) if changes else settings
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"{recording.path} has wrong coherer:settings: {error}") from None
