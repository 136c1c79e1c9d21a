"""The options with which a program's service would start it, given its file in /etc/default."""

import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from coherer_node.modes.importing.assignments import Assignments

READSB, FA, MUTABILITY = "readsb", "dump1090-fa", "dump1090-mutability"
LISTS = ("RECEIVER_OPTIONS", "DECODER_OPTIONS", "NET_OPTIONS", "JSON_OPTIONS")
# Variables that each stand for one option.
VARIABLES = {
    FA: {
        "RECEIVER": "device-type", "RECEIVER_SERIAL": "device", "RECEIVER_GAIN": "gain",
        "ADAPTIVE_DYNAMIC_RANGE": "adaptive-range", "ADAPTIVE_BURST": "adaptive-burst",
        "ERROR_CORRECTION": "fix", "RECEIVER_LAT": "lat", "RECEIVER_LON": "lon",
        "MAX_RANGE": "max-range", "NET_RAW_INPUT_PORTS": "net-ri-port",
        "NET_RAW_OUTPUT_PORTS": "net-ro-port", "NET_SBS_OUTPUT_PORTS": "net-sbs-port",
        "NET_BEAST_INPUT_PORTS": "net-bi-port", "NET_BEAST_OUTPUT_PORTS": "net-bo-port",
        "JSON_LOCATION_ACCURACY": "json-location-accuracy",
    },
    MUTABILITY: {
        "DEVICE": "device", "GAIN": "gain", "PPM": "ppm", "FIX_CRC": "fix", "LAT": "lat",
        "LON": "lon", "MAX_RANGE": "max-range", "RAW_INPUT_PORT": "net-ri-port",
        "RAW_OUTPUT_PORT": "net-ro-port", "SBS_OUTPUT_PORT": "net-sbs-port",
        "BEAST_INPUT_PORT": "net-bi-port", "BEAST_OUTPUT_PORT": "net-bo-port",
        "NET_BIND_ADDRESS": "net-bind-address", "JSON_DIR": "write-json",
        "JSON_INTERVAL": "write-json-every", "JSON_LOCATION_ACCURACY": "json-location-accuracy",
    },
}  # fmt: skip
EXTRAS = {FA: "EXTRA_OPTIONS", MUTABILITY: "EXTRA_ARGS"}
SWITCHES = ("ENABLED", "START_DUMP1090")
# Of the options that we know, those that take no value.
FLAGS = {
    "net", "net-only", "quiet", "fix", "no-fix", "mlat", "modeac", "enable-biastee", "dcfilter",
    "adaptive-range", "adaptive-burst", "hackrf-enable-ampgain", "enable-amp",
    "enable-antenna-power",
}  # fmt: skip
SYNONYMS = {
    "device-index": "device", "enable-antenna-power": "enable-biastee",
    "hackrf-enable-ampgain": "enable-amp", "hackrf-vgagain": "vga-gain",
}  # fmt: skip


class Option(NamedTuple):
    name: str  # without its dashes; "" for what is no option
    value: str
    written: str  # as the file has it


def program_of(file_name: str, text: str, values: dict[str, str]) -> str:
    """readsb and an old dump1090-fa have the same variables, so the names in the file decide."""
    if not any(values.get(name) for name in LISTS):
        counts = {
            program: len(values.keys() & {*names, EXTRAS[program]})
            for program, names in VARIABLES.items()
        }
        counts[FA] += "OVERRIDE_OPTIONS" in values
        if any(counts.values()):
            return max(counts, key=counts.__getitem__)
        if not values.keys() & set(LISTS):
            raise ValueError("it has none of the variables of readsb or dump1090")
    if "CONFIG_STYLE" in values:
        return FA
    if named := re.search("readsb|dump1090", f"{file_name} {text}"):
        return READSB if named[0] == READSB else FA
    return FA if "ENABLED" in values or "--device-index" in text else READSB


def _listed(variable: str, text: str) -> Iterator[Option]:
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    try:
        words = list(lexer)[::-1]
    except ValueError:
        raise ValueError(f"a quote inside {variable} is never closed") from None
    while words:
        written = words.pop()
        name, equals, value = written.removeprefix("--").partition("=")
        if not written.startswith("--"):
            name = ""
        elif not (equals or name in FLAGS) and words and not words[-1].startswith("--"):
            value = words.pop()
            written += f" {value}"
        yield Option(SYNONYMS.get(name, name), value, written)


def _single(variable: str, name: str, value: str) -> Iterator[Option]:
    written = f"{variable}={value}"
    if name not in FLAGS:
        yield Option(name, value, f"{written} (--{name})")
    elif value == "yes" or name == "fix":
        yield Option(name if value == "yes" else "no-fix", "", written)


def options_of(program: str, found: Assignments) -> tuple[list[Option], list[str]]:
    """The options in order, and the assignments that give none."""
    values = {name: value.strip() for name, value in found.values.items() if value.strip()}
    style = values.pop("CONFIG_STYLE", "5" if values.keys() & set(LISTS) else "6")
    singles, lists = dict[str, str](), list(LISTS)
    if program == FA and style != "5" and "OVERRIDE_OPTIONS" in values:
        lists = ["OVERRIDE_OPTIONS"]
    elif program == MUTABILITY or (program == FA and style != "5"):
        singles, lists = VARIABLES[program], [EXTRAS[program]]
    options: list[Option] = []
    for variable, name in singles.items():
        if variable in values:
            options += _single(variable, name, values.pop(variable))
    for variable in lists:
        options += _listed(variable, values.pop(variable, ""))
    return options, [
        f"{name}={value}"
        for name, value in values.items()
        if name not in found.expanded and not (name in SWITCHES and value == "yes")
    ]
