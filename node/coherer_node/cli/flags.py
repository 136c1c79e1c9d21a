"""Make the command line's flags from the settings that they override."""

import json
import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import click
from msgspec import inspect

from coherer_core.errors import InputError
from coherer_node.cli.help_pages import HeadedOption
from coherer_node.config import loading, settings
from coherer_node.config.schema import NUMERIC, Setting
from coherer_node.protocols.declaration import Protocol, port_setting
from coherer_node.protocols.registry import MAP_INPUTS, MERGER_INPUTS, PROTOCOLS

log = logging.getLogger(__name__)

Command = TypeVar("Command", bound=Callable[..., Any])

# Each table gives the setting that each flag overrides. The help lists the flags in this order.
RADIO = {
    "input": "input.path",
    "device": "radio.device",
    "serial": "radio.serial",
    "gain": "radio.gain_db",
    "ppm": "radio.ppm",
    "bias-tee": "radio.bias_tee",
}
DECODING = {
    "protocol": "input.protocol",
    "rate": "input.rate_hz",
    "format": "input.format",
    "centre": "input.centre_hz",
    "swap-iq": "input.swap_iq",
    "audio": "input.audio",
    "effort": "decoder.effort",
    "threads": "decoder.threads",
    "lat": "decoder.lat",
    "lon": "decoder.lon",
    "output": "output.format",
}
LIVE = {
    **DECODING,
    "policy": "queue.policy",
    "max-frames": "queue.max_frames",
    "max-bytes": "queue.max_bytes",
    "max-age": "queue.max_age_s",
    "max-frames-per-s": "decoder.max_frames_per_s",
    "max-cpu": "decoder.max_cpu",
    "watch": "decoder.watch",
    "connect": "output.connect",
    "uuid": "output.uuid",
    "http-port": "output.http_port",
    "map": "output.map",
    **{f"{name}-port": f"output.{port_setting(name)}" for name in (*settings.FORMATS, "jsonl")},
    **{f"{name}-port": f"output.{port_setting(name)}" for name in MAP_INPUTS},
    **{f"{name}-port": f"output.{each.ports_setting}" for name, each in MERGER_INPUTS.items()},
    **{name: f"output.{each.urls_setting}" for name, each in MERGER_INPUTS.items()},
    "record": "record.folder",
    "clip-seconds": "clips.seconds",
    "state": "node.state",
    "metrics-port": "node.metrics_port",
    "mission": "node.mission",
    "central": "central.url",
    "token": "central.token",
}
SUBMIT = {"submit": "submit.url", "callsign": "submit.callsign"}
# These flags belong to the commands themselves, so a protocol's setting cannot have their names.
RESERVED = (
    "config", "summary", "speed", "loop", "out", "shape", "seconds", "peak", "min-load", "help",
    "resume", "start", "end", "slower", "denser", "cores", "simulated",
)  # fmt: skip
# A setting is listed under the heading that names it, or else under the one that names its table.
HEADINGS = {
    "Radio": ("input.path", "radio"),
    "Signal": ("input",),
    "Decoding": ("decoder",),
    "Overload": ("queue", "decoder.max_frames_per_s", "decoder.max_cpu", "decoder.watch"),
    "Output": ("output", "record", "clips"),
    "State and reports": ("node", "central", "submit"),
}


def _protocols_flags() -> dict[str, str]:
    """Return the flags for the protocols' settings. A name in use gets the protocol as a prefix."""
    found: dict[str, str] = {}
    for name in settings.DECLARED:
        section, _, flag = name.replace("_", "-").partition(".")
        if section in PROTOCOLS:
            taken = flag in (*LIVE, *RADIO, *SUBMIT, *RESERVED, *found)
            found[f"{section}-{flag}" if taken else flag] = name
    return found


PROTOCOL_FLAGS = _protocols_flags()
DECODING |= PROTOCOL_FLAGS
LIVE |= PROTOCOL_FLAGS


def _uses(protocol: Protocol, setting: str) -> bool:
    """Return whether a setting is in the protocol's table, or is for one of its feeds or inputs."""
    section, _, key = setting.partition(".")
    if section != "output":
        return section == protocol.name
    fetches = protocol.merger_input is not None and key == protocol.merger_input.urls_setting
    return fetches or key in protocol.port_settings.values()


def _heading(setting: str) -> tuple[int, str]:
    """Return the rank and the text of the heading under which the help lists a setting's flag."""
    users = [protocol for protocol in PROTOCOLS.values() if _uses(protocol, setting)]
    if len(users) == 1:
        name, title = users[0].name, users[0].title
        heading = f"{title[:1].upper()}{title[1:]} (--protocol {name})"
        return len(HEADINGS) + list(PROTOCOLS).index(name), heading
    return next(
        (rank, heading)
        for wanted in (setting, setting.partition(".")[0])
        for rank, (heading, members) in enumerate(HEADINGS.items())
        if wanted in members
    )


class Number(click.ParamType[float | str]):
    """The value of a numeric setting, or a word that the setting takes in place of a number."""

    name = "number"

    def __init__(self, setting: Setting) -> None:
        self._setting = setting

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float | str:
        if (word := str(value).lower()) in self._setting.choices:
            return word
        try:
            return self._setting.parse_number(str(value))
        except ValueError as error:
            self.fail(f"{error}.", param, ctx)


def _click_type(setting: Setting) -> Any:
    if isinstance(setting.kind, NUMERIC):
        return Number(setting)
    if isinstance(setting.kind, inspect.BoolType):
        return bool
    return click.Choice(setting.choices) if setting.choices else str


def _help(setting: Setting) -> str:
    sentences = [setting.description]
    if setting.choices and not isinstance(setting.kind, NUMERIC):
        sentences.append(f"One of {', '.join(map(str, setting.choices))}.")
    if setting.is_list:
        sentences.append("Repeat the flag for several.")
    if default := setting.default:
        if setting.metavar == "BYTES" and default % 10**6 == 0:
            default = f"{default // 10**6}MB"
        sentences.append(f" [default: {default}]")
    return " ".join(sentences)


summary = click.option(
    "--summary",
    type=click.Path(dir_okay=False, path_type=Path),
    help="At the end, write the counts of frames and messages to this JSON file.",
)
config_file = click.option(
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Read the settings from this TOML file. Flags override it.",
)


def option(flag: str, setting: Setting) -> Callable[[Command], Command]:
    """Add a setting's flag. Its value is passed under the setting's name, with __ for the dot."""
    rank, heading = _heading(setting.name)
    is_flag = isinstance(setting.kind, inspect.BoolType)
    return click.option(
        f"--{flag}",
        setting.name.replace(".", "__"),
        cls=HeadedOption,
        heading=heading,
        rank=rank,
        type=_click_type(setting),
        metavar=None if is_flag else setting.metavar,
        is_flag=is_flag,
        default=None,
        multiple=setting.is_list,
        help=_help(setting),
    )


def flags(table: dict[str, str]) -> Callable[[Command], Command]:
    """Add every flag in a table to a command. The command passes their values to `load`."""

    def decorate(command: Command) -> Command:
        for flag, name in reversed(table.items()):
            command = option(flag, settings.DECLARED[name])(command)
        return command

    return decorate


def _by_dotted_name(given: dict[str, Any]) -> dict[str, Any]:
    return {name.replace("__", "."): value for name, value in given.items() if value != ()}


def _warn_of_unused_flags(values: dict[str, Any], streams: Iterable[settings.Settings]) -> None:
    """Warn of each flag that was given for a protocol that no stream decodes."""
    in_use = {stream.input.protocol for stream in streams}
    for flag, name in PROTOCOL_FLAGS.items():
        if values.get(name) and (protocol := name.partition(".")[0]) not in in_use:
            log.warning("ignoring --%s, which is for --protocol %s", flag, protocol)


def load(path: Path | None, given: dict[str, Any]) -> settings.Settings:
    """Return the settings of a single stream, from a settings file and the flags' values."""
    loaded = loading.load(path, values := _by_dotted_name(given))
    _warn_of_unused_flags(values, [loaded])
    return loaded


def load_streams(path: Path | None, given: dict[str, Any]) -> loading.Streams:
    """Return every stream's settings, from a settings file and the flags' values."""
    streams = loading.load_streams(path, values := _by_dotted_name(given))
    _warn_of_unused_flags(values, streams.values())
    return streams


def summary_writer(path: Path | None, *recordings: str) -> Callable[[dict[str, Any]], object]:
    """Return a function that writes the summary to `path`, if there is one.

    The path is checked at once, so that a mistake does not first show after an hour's work.
    """
    if path is None:
        return lambda _: None
    try:
        for recording in recordings:
            if path.exists() and Path(recording).exists() and path.samefile(recording):
                raise InputError(
                    f"--summary would overwrite the recording {recording}; name another file"
                )
        path.open("a").close()
    except OSError as error:
        raise InputError(
            f"cannot write the summary to {path}: {error.strerror}; check the path"
        ) from None
    return lambda summary: path.write_text(json.dumps(summary, indent=2) + "\n")
