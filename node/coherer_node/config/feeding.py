"""Check a stream's feeds and inputs against its protocol, and find the station's UUID."""

import logging
from pathlib import Path

from coherer_core.errors import InputError
from coherer_node.config.settings import FORMATS, Output, canonical_uuid, url_uuid
from coherer_node.protocols.declaration import Protocol, port_setting, url_format
from coherer_node.protocols.registry import MAP_INPUTS, MERGER_INPUTS

log = logging.getLogger(__name__)

MAX_UUID_FILE_CHARACTERS = 1000  # far more than a UUID, yet a wrong path cannot fill the memory


def requested_formats(output: Output) -> list[str]:
    """Return a format's name for each use of it: on standard output, a connection or a port."""
    asked: list[str] = [output.format] if output.format != "none" else []
    asked += map(url_format, output.connect)
    return asked + [name for name in FORMATS if getattr(output, port_setting(name))]


def _read_uuid(path: str) -> str | None:
    """Return the UUID in a file, or None if the file is empty."""
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(MAX_UUID_FILE_CHARACTERS).strip()
        return canonical_uuid(text, f"the text in {path}") if text else None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        raise InputError(f"{error}; check output.uuid_file") from None


def station_uuid(output: Output) -> str | None:
    """Return `output.uuid`, or else the UUID in `output.uuid_file`, or else None.

    Raise OSError if the file cannot be read.
    """
    if output.uuid is not None:
        return canonical_uuid(output.uuid, "`uuid`")
    return _read_uuid(output.uuid_file) if output.uuid_file else None


def check_inputs(protocol: Protocol, output: Output) -> None:
    """Refuse the settings of an input that the stream cannot use."""
    for name, map_input in MAP_INPUTS.items():
        if getattr(output, setting := port_setting(name)):
            if not output.map:
                raise InputError(f"{map_input.content} only go to the map; give output.map too")
            if name not in protocol.input_names:
                raise InputError(
                    f"{protocol.title} takes no {map_input.content}; leave output.{setting} out"
                )
    for name, source in MERGER_INPUTS.items():
        given = getattr(output, source.urls_setting) or getattr(output, source.ports_setting)
        if given and name not in protocol.input_names:
            messages = f"{source.format_title} messages" if protocol.merger else "messages"
            raise InputError(
                f"{protocol.title} takes no {messages} from other receivers; "
                f"leave output.{source.urls_setting} and output.{source.ports_setting} out"
            )


def check_uuid(protocol: Protocol, output: Output) -> None:
    """Refuse a malformed UUID, and warn of each feed that should have a UUID and has none."""
    cause = f"{output.uuid_file} is empty" if output.uuid_file else "the settings give none"
    try:
        if station_uuid(output):
            return
    except OSError as error:
        cause = f"output.uuid_file cannot be read ({error.strerror})"
    for name in (name for name, form in protocol.formats.items() if form.dialogue):
        if any(url_format(url) == name and not url_uuid(url) for url in output.connect):
            log.warning(
                "%s goes without a UUID, as %s, so an aggregator cannot tell whose it is; "
                "give output.uuid or output.uuid_file", name, cause,
            )  # fmt: skip
