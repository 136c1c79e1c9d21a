"""Read and write a mode's name, such as fsk9600-ax25 or bpsk9600-ccsds-size114-differential.

A name is a modulation, a baud rate, a framing, and any options that differ from their defaults.
FSK's deviation is only a hint, and is left out.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any, get_args

import msgspec

from coherer_core.errors import InputError
from coherer_dsp.satellite.downlink import MAX_BAUD, MIN_BAUD, Mode, Modulation
from coherer_dsp.satellite.framings import Framing, framings
from coherer_dsp.satellite.layouts import Layout

BELL_202_HZ = 1200.0, 2200.0
BELL_202_DEVIATION_HZ = (BELL_202_HZ[1] - BELL_202_HZ[0]) / 2
# The framing that "ax25" alone means, for each modulation.
USUAL_AX25 = dict.fromkeys(get_args(Modulation), "ax25-g3ruh") | {"afsk": "ax25"}
# Each option's word, with the field of `Mode` that it sets and the value.
SWITCHES: dict[str, tuple[str, Any]] = {
    "dual": ("dual_basis", True),
    "differential": ("differential", True),
    "unrandomised": ("randomised", False),
}
COUNTS = {"size": "frame_size", "depth": "interleaving"}
NUMBER = r"[0-9]{1,6}(?:\.[0-9]{1,20})?"
NAME = re.compile(rf"({'|'.join(get_args(Modulation))})({NUMBER})-(.+)")
DEFAULTS = Mode("fsk", 9600, "ax25")


def _number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def _word(framing: Framing) -> str:
    return framing.word or framing.name


def _split_framing(
    modulation: str, text: str, table: Mapping[str, Framing]
) -> tuple[Framing, list[str]] | None:
    """Return the framing whose word starts the text, and the options that follow it."""
    by_word = {"ax25": table[USUAL_AX25[modulation]]}
    by_word |= {_word(framing): framing for framing in table.values()}
    word = max((w for w in by_word if f"{text}-".startswith(f"{w}-")), key=len, default="")
    return (by_word[word], text[len(word) :].split("-")[1:]) if word else None


def _tones_hz(mode: Mode) -> tuple[float, float]:
    half_hz = abs(mode.deviation_hz or BELL_202_DEVIATION_HZ)
    return max(round(mode.af_carrier_hz - half_hz), 0), round(mode.af_carrier_hz + half_hz)


def mode_name(mode: Mode) -> str:
    framing = mode.declaration
    words = [
        mode.modulation + _number(mode.baud),
        "ax25" if mode.framing == USUAL_AX25[mode.modulation] else _word(framing),
    ]
    for word, field in COUNTS.items():
        if getattr(mode, field) != framing.defaults.get(field, getattr(DEFAULTS, field)):
            words.append(f"{word}{getattr(mode, field)}")
    words += [word for word, (field, value) in SWITCHES.items() if getattr(mode, field) == value]
    words += [word for word in ("dsn", "uninverted") if word in mode.convolutional.lower()]
    if mode.modulation == "afsk" and _tones_hz(mode) != (framing.tones_hz or BELL_202_HZ):
        words.append("tones" + "+".join(map(_number, _tones_hz(mode))))
    return "-".join(words)


def tone_fields(low_hz: float, high_hz: float) -> dict[str, float]:
    """Return the fields of `Mode` that give AFSK these tones."""
    return {"af_carrier_hz": (low_hz + high_hz) / 2, "deviation_hz": (high_hz - low_hz) / 2}


def _options(modulation: str, framing: Framing, words: list[str]) -> dict[str, Any]:
    """Return the fields of `Mode` that the options in a name set."""
    code = ("NASA-DSN" if "dsn" in words else "CCSDS") + " uninverted" * ("uninverted" in words)
    fields: dict[str, Any] = {"convolutional": code}
    low_hz, high_hz = framing.tones_hz or BELL_202_HZ
    for word in words:
        if word in SWITCHES:
            fields.update([SWITCHES[word]])
        elif count := re.fullmatch(rf"({'|'.join(COUNTS)})([0-9]{{1,6}})", word):
            fields[COUNTS[count[1]]] = int(count[2])
        elif modulation == "afsk" and (
            tones := re.fullmatch(rf"tones({NUMBER})\+({NUMBER})", word)
        ):
            low_hz, high_hz = sorted(map(float, tones.groups()))
        elif word not in ("dsn", "uninverted"):
            raise ValueError(f"{word!r} is not a known option")
    if modulation == "afsk":
        fields |= tone_fields(low_hz, high_hz)
    return fields


def read_mode(name: str, described: Iterable[Layout] = ()) -> Mode:
    """Return the mode with a name. `described` has the framings that the user described."""
    table = framings(described)
    try:
        match = NAME.fullmatch(name.strip().lower())
        if not (match and (split := _split_framing(match[1], match[3], table))):
            raise ValueError(
                f"a mode's name has one of {', '.join(get_args(Modulation))}, "
                "the baud rate, and one of " + ", ".join(["ax25", *map(_word, table.values())])
            )
        modulation, baud, (framing, options) = match[1], match[2], split
        if not MIN_BAUD <= float(baud) <= MAX_BAUD:
            raise ValueError(f"the baud rate must be from {MIN_BAUD:g} to {MAX_BAUD:g}")
        fields = {**framing.defaults, **_options(modulation, framing, options)}
        fields["framing"] = framing.name
        return msgspec.convert(fields | {"modulation": modulation, "baud": float(baud)}, Mode)
    except (ValueError, msgspec.ValidationError) as error:
        cause = str(error).replace("`$.", "`")
        raise InputError(
            f"there is no mode {name[:80]!r}: {cause}; give one like fsk9600-ax25"
        ) from None
