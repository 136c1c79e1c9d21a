"""Flags, made from the settings that they override."""

import json
import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import click
from msgspec import inspect

from coherer_core.errors import InputError
from coherer_dsp.radios.tuning import AUTO
from coherer_node.config import loading, settings
from coherer_node.protocols.declaration import port_setting
from coherer_node.protocols.registry import MAP_INPUTS, MERGER_INPUTS, PROTOCOLS

log = logging.getLogger(__name__)

Command = TypeVar("Command", bound=Callable[..., Any])

DECODING = {
    "protocol": "input.protocol",
    "rate": "input.rate_hz",
    "format": "input.format",
    "centre": "input.centre_hz",
    "swap-iq": "input.swap_iq",
    "audio": "input.audio",
    "effort": "decoder.effort",
    "output": "output.format",
    "lat": "decoder.lat",
    "lon": "decoder.lon",
    "threads": "decoder.threads",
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
    "state": "node.state",
    "metrics-port": "node.metrics_port",
    "mission": "node.mission",
    "central": "central.url",
    "token": "central.token",
    **{f"{name}-port": f"output.{port_setting(name)}" for name in (*settings.FORMATS, "jsonl")},
    **{f"{name}-port": f"output.{port_setting(name)}" for name in MAP_INPUTS},
    "http-port": "output.http_port",
    **{f"{name}-port": f"output.{each.ports_setting}" for name, each in MERGER_INPUTS.items()},
    **{name: f"output.{each.urls_setting}" for name, each in MERGER_INPUTS.items()},
    "uuid": "output.uuid",
    "connect": "output.connect",
    "map": "output.map",
    "record": "record.folder",
}
RADIO = {
    "input": "input.path",
    "device": "radio.device",
    "serial": "radio.serial",
    "gain": "radio.gain_db",
    "ppm": "radio.ppm",
    "bias-tee": "radio.bias_tee",
}
COMMANDS_OWN = ("config", "summary", "speed", "loop", "out", "shape", "seconds", "peak", "min-load")
_DECLARED = {setting.name: setting for setting in settings.declared()}


def _protocols_own() -> dict[str, str]:
    """A flag that is taken gets its protocol's name before it."""
    found: dict[str, str] = {}
    for name in _DECLARED:
        section, _, flag = name.replace("_", "-").partition(".")
        if section in PROTOCOLS:
            taken = flag in (*LIVE, *RADIO, *COMMANDS_OWN, "help", *found)
            found[f"{section}-{flag}" if taken else flag] = name
    return found


PROTOCOLS_OWN = _protocols_own()
DECODING |= PROTOCOLS_OWN
LIVE |= PROTOCOLS_OWN


class Gain(click.ParamType[float | str]):
    name = "dB|auto"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float | str:
        if str(value).lower() == AUTO:
            return AUTO
        gains = _click_type(_DECLARED["radio.gain_db"].kind)
        try:
            return float(gains(value))
        except click.BadParameter:
            self.fail(f"{value!r} is neither {AUTO} nor 0 to {gains.max:g} dB.", param, ctx)


def _click_type(kind: inspect.Type) -> Any:
    match kind:
        case inspect.BoolType():
            return bool
        case inspect.VarTupleType():
            return _click_type(kind.item_type)
        case inspect.LiteralType():
            return click.Choice(kind.values)
        case inspect.EnumType():
            return click.Choice([member.value for member in kind.cls])
        case inspect.IntType() | inspect.FloatType():
            whole, low = isinstance(kind, inspect.IntType), kind.ge if kind.gt is None else kind.gt
            if low is None:
                return int if whole else float
            high = kind.le if kind.le and kind.le < 1e6 else None  # more would clutter the help
            limited: Any = click.IntRange if whole else click.FloatRange
            return limited(low, high, min_open=kind.gt is not None)
    return str


summary = click.option(
    "--summary",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the ledger to this JSON file.",
)
config_file = click.option(
    "--config", type=click.Path(path_type=Path), help="A TOML file of settings. Flags override it."
)


def option(flag: str, setting: settings.Setting, remark: str = "") -> Callable[[Command], Command]:
    """Its value is passed under the setting's name, with __ for the dot."""
    plain = setting.default in (None, (), "", False)
    return click.option(
        f"--{flag}",
        setting.name.replace(".", "__"),
        type=Gain() if setting.name == "radio.gain_db" else _click_type(setting.kind),
        is_flag=isinstance(setting.kind, inspect.BoolType),
        default=None,
        multiple=isinstance(setting.kind, inspect.VarTupleType),
        help=remark + setting.description + ("" if plain else f"  [default: {setting.default}]"),
    )


def flags(table: dict[str, str]) -> Callable[[Command], Command]:
    """Add a flag for each setting. Pass what they give to `load`."""

    def decorate(command: Command) -> Command:
        for flag, name in reversed(table.items()):
            command = option(flag, _DECLARED[name])(command)
        return command

    return decorate


def _dotted(given: dict[str, Any]) -> dict[str, Any]:
    return {name.replace("__", "."): value for name, value in given.items() if value != ()}


def _warn_of_others(given: dict[str, Any], streams: Iterable[settings.Settings]) -> None:
    used, values = {stream.input.protocol for stream in streams}, _dotted(given)
    for flag, name in PROTOCOLS_OWN.items():
        if values.get(name) and (owner := name.partition(".")[0]) not in used:
            log.warning("ignoring --%s, which is for --protocol %s", flag, owner)


def load(path: Path | None, given: dict[str, Any]) -> settings.Settings:
    _warn_of_others(given, [loaded := loading.load(path, _dotted(given))])
    return loaded


def load_streams(path: Path | None, given: dict[str, Any]) -> dict[str | None, settings.Settings]:
    _warn_of_others(given, (streams := loading.load_streams(path, _dotted(given))).values())
    return streams


def summary_writer(path: Path | None, *recordings: str) -> Callable[[dict[str, Any]], object]:
    """Check now that the summary can be written, rather than after an hour's work."""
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
