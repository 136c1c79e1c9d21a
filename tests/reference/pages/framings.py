"""Satellites' modes, the table of framings, and the keys of a framing that a user describes."""

from collections.abc import Iterator
from typing import get_args

import msgspec

from coherer_decoder.satellite.framings.deframing import load_deframer
from coherer_dsp.satellite.downlink import FAST_BAUD, MAX_BAUD, MIN_BAUD, SLOW_BAUD
from coherer_dsp.satellite.framings import BUILT_IN, Framing, Modulation
from coherer_dsp.satellite.layouts import MAX_LAYOUTS, Layout
from coherer_node.config.schema import settings_of
from coherer_node.satellite.satyaml_contents import TRANSPORTS
from tests.reference import listed, table

CHECKS = {"crc16": "16 bits or fewer", "crc32": "a long CRC", "code": "Reed-Solomon"}
# For each option's field of `Mode`: its words in a mode's name, its SatYAML key and its meaning.
OPTIONS = {
    "af_carrier_hz": (
        "`tones2400+4800`", "`af_carrier`, `deviation`",
        "AFSK has these tones in Hz, and not 1,200 and 2,200.",
    ),
    "frame_size": (
        "`sizeN`", "`frame size`",
        "A packet has N bytes. CCSDS's default is 223. GEOSCAN's is 66, which includes its CRC.",
    ),
    "interleaving": ("`depthN`", "`RS interleaving`", "N codewords are interleaved."),
    "dual_basis": (
        "`dual`", "`RS basis`", "The code is in the dual basis, which is the default in SatYAML.",
    ),
    "differential": ("`differential`", "`precoding`", "The bits are coded differentially."),
    "convolutional": (
        "`dsn`, `uninverted`", "`convolutional`",
        "The convolutional code of `ccsds` has NASA-DSN's order of symbols, or inverts neither.",
    ),
    "randomised": ("`unrandomised`", "`scrambler`", "The CCSDS randomiser is not used."),
}  # fmt: skip

PAGE = """\
# Satellites' modes and framings

A mode's name has a modulation, a baud rate, a framing and any options, as in
`bpsk9600-ccsds-size114-differential`.

- The modulation is one of {modulations}. `fsk` includes GFSK, MSK and GMSK.
- The baud rate is from {least:,.0f} to {most:,.0f}, and at most {fast:,.0f} for AFSK. The true \
rate may be 4% off. Under {slow:,.0f} baud, FSK may also come as an SSB receiver's audio.
- The sample rate must exceed the baud rate, or twice the baud rate for BPSK in audio. Manchester \
coding doubles both.
- The framing `ax25` means `ax25-plain` for AFSK, and otherwise `ax25-g3ruh`.

## Framings

A packet's bytes leave out the sync word, the length, the CRC and the parity, unless a note says \
otherwise. A repaired packet whose check has 16 bits or fewer is not submitted to a database.

The bound is the greatest chance that the decoding at one sync word or flag gives a false packet. \
The usual chance is far smaller, as [the measurements](../measurements.md) show.

{framings}

## Options

{options}

FSK's deviation is measured, so SatYAML may omit it. These `transports` of SatYAML are undone, in \
any letter case: {transports}.

## The keys of a framing of your own

The file that `--framings` names may describe {layouts} framings, each in a table of its own.

    [preamble][sync word][header, length byte][data][CRC][parity]

{keys}
"""


def _notes(framing: Framing) -> Iterator[str]:
    if framing.note:
        first = next(each for each in BUILT_IN if each.note == framing.note)
        yield framing.note if first is framing else f"See `{first.word or first.name}`."
    if framing.layout and framing.layout.keep_header:
        yield "A packet includes the length byte and any header before it."
    if framing.tones_hz:
        low_hz, high_hz = framing.tones_hz
        yield f"The tones are {low_hz:,.0f} and {high_hz:,.0f} Hz, whatever SatYAML says."


def _framing_row(framing: Framing) -> tuple[str, ...]:
    odds = 1 / load_deframer(framing.deframer).false_packet_chance
    return (
        f"`{framing.word or framing.name}`", listed(framing.satyaml),
        ", ".join(OPTIONS[field][0] for field in framing.options), CHECKS[framing.check],
        f"1 in {odds:,.0f}", " ".join(_notes(framing)),
    )  # fmt: skip


def _key_rows() -> Iterator[tuple[str, ...]]:
    _, *keys = settings_of(msgspec.inspect.type_info(Layout))  # The table's name is no key.
    for key in keys:
        has_default = key.default not in (None, msgspec.NODEFAULT)
        default = f"`{msgspec.json.encode(key.default).decode()}`" if has_default else ""
        yield f"`{key.name}`", default, key.description


def page() -> str:
    titles = "framing", "in SatYAML", "options", "check", "bound on false packets", "notes"
    return PAGE.format(
        modulations=listed(get_args(Modulation)), least=MIN_BAUD, most=MAX_BAUD, fast=FAST_BAUD,
        slow=SLOW_BAUD, framings=table(titles, map(_framing_row, BUILT_IN)),
        options=table(("in a mode's name", "in SatYAML", "meaning"), OPTIONS.values()),
        transports=listed(TRANSPORTS), layouts=MAX_LAYOUTS,
        keys=table(("key", "default", "meaning"), _key_rows()),
    )  # fmt: skip
