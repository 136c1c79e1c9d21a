"""Rebuild the command line of readsb or dump1090 from the variables in its /etc/default file."""

import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from coherer_node.modes.importing.assignments import Assignments

READSB, FA, MUTABILITY = "readsb", "dump1090-fa", "dump1090-mutability"
# Each of these variables holds a list of options.
LIST_VARIABLES = ("RECEIVER_OPTIONS", "DECODER_OPTIONS", "NET_OPTIONS", "JSON_OPTIONS")
# Each of these variables gives the value of one option.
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
# These variables hold any further options.
EXTRA_VARIABLES = {FA: "EXTRA_OPTIONS", MUTABILITY: "EXTRA_ARGS"}
# These variables only say whether the service starts.
ENABLE_VARIABLES = ("ENABLED", "START_DUMP1090")
# These options take no value.
FLAGS = {
    "net", "net-only", "quiet", "fix", "no-fix", "mlat", "modeac", "enable-biastee", "dcfilter",
    "adaptive-range", "adaptive-burst", "hackrf-enable-ampgain", "enable-amp",
    "enable-antenna-power",
}  # fmt: skip
SYNONYMS = {
    "device-index": "device", "enable-antenna-power": "enable-biastee",
    "hackrf-enable-ampgain": "enable-amp", "hackrf-vgagain": "vga-gain",
    "soapy-device": "device",
}  # fmt: skip


class Option(NamedTuple):
    """One option of the old program's command line."""

    name: str  # without the dashes, or empty for a word that is not an option
    value: str
    written: str  # the option as the file has it, for warnings


def program_of(file_name: str, text: str, values: dict[str, str]) -> str:
    """Return the name of the program whose settings the file holds.

    readsb and older versions of dump1090-fa use the same variables. Between those two, the first
    program that is named in the file's name or text is chosen.
    """
    if not any(values.get(name) for name in LIST_VARIABLES):
        counts = {
            program: len(values.keys() & {*names, EXTRA_VARIABLES[program]})
            for program, names in VARIABLES.items()
        }
        counts[FA] += "OVERRIDE_OPTIONS" in values
        if any(counts.values()):
            return max(counts, key=counts.__getitem__)
        if not values.keys() & set(LIST_VARIABLES):
            raise ValueError(
                "it has none of the variables of readsb or dump1090; give the file in "
                "/etc/default, which for PiAware is dump1090-fa"
            )
    if "CONFIG_STYLE" in values:
        return FA
    if named := re.search("readsb|dump1090", f"{file_name} {text}"):
        return READSB if named[0] == READSB else FA
    return FA if "ENABLED" in values or "--device-index" in text else READSB


def _options_in_list(variable: str, text: str) -> Iterator[Option]:
    """Yield the options in a variable that holds part of a command line."""
    lexer = shlex.shlex(text.replace("\N{NO-BREAK SPACE}", " "), posix=True)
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


def _option_of_variable(variable: str, name: str, value: str) -> Iterator[Option]:
    """Yield the option that a variable stands for, or nothing for a flag that is off."""
    written = f"{variable}={value}"
    if name not in FLAGS:
        yield Option(name, value, f"{written} (--{name})")
    elif value == "yes" or name == "fix":
        yield Option(name if value == "yes" else "no-fix", "", written)


def options_of(program: str, found: Assignments) -> tuple[list[Option], list[str]]:
    """Return the program's options in order, and the assignments that give no option.

    dump1090-fa's CONFIG_STYLE is 5 for lists of options, and 6 for a variable for each option.
    """
    values = {name: value.strip() for name, value in found.values.items() if value.strip()}
    style = values.pop("CONFIG_STYLE", "5" if values.keys() & set(LIST_VARIABLES) else "6")
    singles, lists = dict[str, str](), list(LIST_VARIABLES)
    if program == FA and style != "5" and "OVERRIDE_OPTIONS" in values:
        lists = ["OVERRIDE_OPTIONS"]
    elif program == MUTABILITY or (program == FA and style != "5"):
        singles, lists = VARIABLES[program], [EXTRA_VARIABLES[program]]
    options: list[Option] = []
    for variable, name in singles.items():
        if variable in values:
            options += _option_of_variable(variable, name, values.pop(variable))
    for variable in lists:
        options += _options_in_list(variable, values.pop(variable, ""))
    return options, [
        f"{name}={value}"
        for name, value in values.items()
        if name not in found.expanded and not (name in ENABLE_VARIABLES and value == "yes")
    ]
