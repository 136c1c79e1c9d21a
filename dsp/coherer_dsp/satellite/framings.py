"""The table of framings. This module loads no NumPy.

A framing is a line of this table, and a file that holds its `Deframer`. Mode names, SatYAML, the
simulator and the search for a mode all read the table. A framing that a `Layout` describes needs
no file.

A plug-in names a `Framing` or a `Layout` in an entry point of the group `coherer.framings`, as
examples/framing shows. It imports those types from `coherer.satellite`, and writes its deframer
with `coherer.satellite.deframing`. It must be installed wherever a stage runs. A plug-in that
cannot be loaded is left out with a warning.
"""

import functools
import importlib.metadata
import logging
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Final, Literal, NamedTuple, get_args

import msgspec

from coherer_dsp.satellite.layouts import (
    CRCS,
    MAX_LAYOUTS,
    NAME_PATTERN,
    RS_BYTES,
    RS_PARITY_BYTES,
    Layout,
)

log = logging.getLogger(__name__)

PLUG_IN_GROUP = "coherer.framings"
MAX_AX25_BYTES = 400
SYNC_BITS = 32
# The bytes of each type of packet, with its CRC.
HADES_SIZES = {
    "hades-r": {
        1: 31, 2: 17, 3: 29, 4: 35, 5: 27, 6: 135, 7: 101, 8: 31, 9: 123, 10: 17, 11: 9, 12: 64,
        14: 38, 15: 41,
    },
    "hades-d": {1: 26, 2: 13, 3: 26, 4: 54, 5: 33, 6: 135, 7: 67, 8: 28, 9: 123, 12: 64},
}  # fmt: skip

Modulation = Literal["fsk", "afsk", "bpsk", "dbpsk", "bpsk-manchester", "dbpsk-manchester"]
# "crc16" is a check of at most 16 bits, and "crc32" a longer one. "code" is an error-correcting
# code with so much parity that a wrong correction is rarer than a wrong pass of a 24-bit CRC.
Check = Literal["crc16", "crc32", "code"]


class Framing(NamedTuple):
    """A line of the table."""

    name: str  # Frames store it as `Mode.framing`, so it never changes.
    title: str
    satyaml: tuple[str, ...]  # its names in SatYAML
    deframer: str  # "module:name" of its `Deframer`
    encoder: str  # "module:name" of its simulator's `Encoder`, or empty if it has none
    # The longest packet with its sync word, or a function of the `Mode` that gives it.
    longest_symbols: float | Callable[[Any], float]
    check: Check  # the check that a repaired packet has passed
    # The longest fade that its code recovers from, for each interleaved codeword. A burst's frame
    # has at least so much margin.
    fade_symbols: float = 0
    # With no mode given, the framing is sought only in these modulations.
    modulations: tuple[str, ...] = ("fsk", "afsk", "bpsk")
    options: tuple[str, ...] = ()  # the fields of `Mode` that SatYAML sets
    defaults: Mapping[str, Any] = {}  # the fields of `Mode` whose default differs for this framing
    word: str = ""  # its word in a mode's name, if that is not `name`
    layout: Layout | None = None  # its parts, if the shared deframer reads it
    # With no mode given, a packet that two framings both accept goes to the one with its baud rate.
    usual_baud: float = 0
    # With no mode given, whether it is also sought in the joined symbols of neighbouring frames.
    stitched: bool = False
    # AFSK's tones, if the framing has its own. They overrule SatYAML, whose files can be wrong.
    tones_hz: tuple[float, float] | None = None
    note: str = ""  # sentences for the reference, if its packets or its check are unusual


def _ccsds_bits(mode: Any) -> float:
    return SYNC_BITS + 8 * (mode.frame_size + mode.interleaving * RS_PARITY_BYTES)


_IN, _OUT = "coherer_decoder.satellite.framings.", "coherer_bench.satellite."
_AX25_SYMBOLS = 8.5 * MAX_AX25_BYTES  # with stuffed bits
_GOMSPACE_SYMBOLS = SYNC_BITS + 8 * (3 + RS_BYTES)
_RS_FADE = 8 * RS_PARITY_BYTES
_CCSDS = "frame_size", "interleaving", "dual_basis", "differential", "convolutional", "randomised"
_MOBITEX: Final = _OUT + "mobitex:MOBITEX", 104 + 32 * 240, "crc16", 2 * 240, ("fsk",)
_SNET: Final = _IN + "snet:DEFRAMER", _OUT + "snet:SNET", SYNC_BITS + 4096, "crc16", 0, ("afsk",)

# AO-40 FEC recovers from a fade of 14 lines of its interleaver.
_AO40_LONG: tuple[int, Check, int] = 5200, "code", 14 * 80
_AO40_SHORT: tuple[int, Check, int] = 2652, "code", 14 * 51
_AO40_IN = "fsk", "bpsk", "dbpsk", "bpsk-manchester", "dbpsk-manchester"


def simple_framing(layout: Layout, *satyaml: str, **changes: Any) -> Framing:
    """Return the line of a framing that a layout describes. Its first SatYAML name is its title."""
    names = satyaml or (layout.name,)
    check: Check = "code" if layout.parity_bytes else "crc32" if layout.crc_bytes > 2 else "crc16"
    fade_symbols = _RS_FADE if layout.parity_bytes else 0
    line = Framing(
        layout.name, names[0], names, _IN + "simple:DEFRAMER", _OUT + "simple:ENCODER",
        layout.longest_symbols, check, fade_symbols, layout=layout,
    )  # fmt: skip
    return line._replace(**changes)


_fsk = functools.partial(simple_framing, modulations=("fsk",))
_CC11XX = CRCS["cc11xx"]
_HADES: Final = _IN + "hades:DEFRAMER", _OUT + "simple:HADES", 16 + 8 * 135, "crc16", 0, ("fsk",)

_AX25_NOTE = (
    "A packet may have 2,200 bytes. One of over about 400 is joined from several frames, so it is "
    "lost if any of them is dropped."
)
_CRC_NOTE = "The CRC is checked, and stays in the packet."
_LILACSAT_NOTE = "A packet leaves out the Codec2 voice. It has no check, so it must arrive clean."
_MOBITEX_NOTE = (
    "A packet ends with `aa`, four bytes and `bb`, as in gr-satellites. Bit n of those bytes, read "
    "as a little-endian number, is set if block n failed its CRC. That block's 18 bytes are then "
    "unreliable, and it adds 240 to `corrected_bits`."
)

# fmt: off
BUILT_IN = (
    Framing("ax25", "AX.25", ("AX.25",), _IN + "ax25:DEFRAMER", _OUT + "encoding:AX25",
            _AX25_SYMBOLS, "crc16", word="ax25-plain", note=_AX25_NOTE),
    Framing("ax25-g3ruh", "AX.25 G3RUH", ("AX.25 G3RUH",), _IN + "ax25:DEFRAMER",
            _OUT + "encoding:AX25_G3RUH", _AX25_SYMBOLS, "crc16", note=_AX25_NOTE),
    Framing("ax100-rs", "AX100 Reed-Solomon", ("AX100 Reed Solomon",), _IN + "gomspace:AX100_RS",
            _OUT + "encoding:AX100_RS", _GOMSPACE_SYMBOLS, "code", _RS_FADE),
    Framing("ax100-golay", "AX100 ASM+Golay", ("AX100 ASM+Golay",), _IN + "gomspace:AX100_GOLAY",
            _OUT + "encoding:AX100_GOLAY", _GOMSPACE_SYMBOLS, "code", _RS_FADE,
            options=("randomised",), word="ax100"),
    Framing("u482c", "U482C", ("U482C",), _IN + "gomspace:U482C", _OUT + "encoding:U482C",
            _GOMSPACE_SYMBOLS, "code", _RS_FADE,
            note="A packet that was sent with no parity must arrive clean."),
    Framing("ccsds-rs", "CCSDS Reed-Solomon", ("CCSDS Reed-Solomon",), _IN + "ccsds:REED_SOLOMON",
            _OUT + "encoding:CCSDS_RS", _ccsds_bits, "code", _RS_FADE, options=_CCSDS),
    Framing("ccsds-concatenated", "CCSDS concatenated", ("CCSDS Concatenated",),
            _IN + "ccsds:CONCATENATED", _OUT + "encoding:CCSDS_CONCATENATED",
            lambda mode: 2 * _ccsds_bits(mode), "code", 2 * _RS_FADE, options=_CCSDS, word="ccsds"),
    Framing("ao40", "AO-40 FEC", ("AO-40 FEC",), _IN + "ao40:LONG", _OUT + "ao40:LONG",
            *_AO40_LONG, _AO40_IN, stitched=True),
    Framing("ao40-short", "AO-40 FEC short", ("AO-40 FEC short",), _IN + "ao40:SHORT",
            _OUT + "ao40:SHORT", *_AO40_SHORT, _AO40_IN, stitched=True),
    Framing("ao40-crc", "AO-40 FEC with a CRC", ("AO-40 FEC CRC-16-ARC",),
            _IN + "ao40:LONG_WITH_CRC", _OUT + "ao40:LONG_WITH_CRC", *_AO40_LONG, (),
            note=_CRC_NOTE),
    Framing("ao40-crc-short", "AO-40 FEC short with a CRC", ("AO-40 FEC CRC-16-ARC short",),
            _IN + "ao40:SHORT_WITH_CRC", _OUT + "ao40:SHORT_WITH_CRC", *_AO40_SHORT, (),
            note=_CRC_NOTE),
    simple_framing(Layout("ao40-uncoded", "3915ed30", 512, CRCS["ccitt-false"]), "AO-40 uncoded",
                   modulations=("dbpsk-manchester",), stitched=True),
    Framing("lilacsat1", "LilacSat-1", ("LilacSat-1",), _IN + "lilacsat:DEFRAMER",
            _OUT + "lilacsat:ENCODER", 16 * 124, "crc16", modulations=("bpsk",),
            note=_LILACSAT_NOTE),
    Framing("usp", "USP", ("USP",), _IN + "usp:DEFRAMER", _OUT + "usp:USP",
            128 + 16 * RS_BYTES, "code", 2 * _RS_FADE, ("fsk",),
            note="A packet leaves out the type and the fill."),
    Framing("mobitex", "Mobitex", ("Mobitex",), _IN + "mobitex:DEFRAMER", *_MOBITEX,
            note=_MOBITEX_NOTE),
    Framing("mobitex-nx", "Mobitex-NX", ("Mobitex-NX",), _IN + "mobitex:NX_DEFRAMER", *_MOBITEX,
            note=_MOBITEX_NOTE),
    Framing("beesat-1", "BEESAT-1", ("BEESAT-1",), _IN + "mobitex:DEFRAMER", *_MOBITEX,
            note=_MOBITEX_NOTE),
    Framing("beesat-9", "BEESAT-9", ("BEESAT-9",), _IN + "mobitex:BEESAT_9_DEFRAMER", *_MOBITEX,
            note=_MOBITEX_NOTE),
    Framing("snet", "S-NET", ("S-NET",), *_SNET, tones_hz=(1200, 1800)),
    Framing("salsat", "SALSAT", ("SALSAT",), *_SNET, tones_hz=(1200, 1800)),
    Framing("foresail", "FORESAIL-1", ("FORESAIL-1",), _IN + "gomspace:FORESAIL",
            _OUT + "encoding:FORESAIL", _GOMSPACE_SYMBOLS, "code", _RS_FADE, ("fsk",)),
    _fsk(Layout("geoscan", "930b51de", 64, _CC11XX, "pn9"), "GEOSCAN", usual_baud=9600,
         deframer=_IN + "geoscan:DEFRAMER", options=("frame_size",), defaults={"frame_size": 66},
         longest_symbols=lambda mode: SYNC_BITS + 8 * mode.frame_size),
    _fsk(Layout("light1", "930b51de", "byte", _CC11XX, "pn9"), "Light-1", usual_baud=2400),
    _fsk(Layout("reaktor", "352e352e", "byte", _CC11XX, "pn9"), "Reaktor Hello World"),
    _fsk(Layout("aalto1", "352e352e", "byte", CRCS["x25"], "pn9"), "AALTO-1"),
    _fsk(Layout("binar2", "d391d391", "byte", _CC11XX), "BINAR-2"),
    _fsk(Layout("endurosat", "aa7e", "byte", CRCS["ccitt-false"], keep_header=True), "Endurosat",
         "BINAR-1"),
    _fsk(Layout("fossasat", "55551212", "byte", CRCS["sx126x"], "pn9-serial"), "FOSSASAT"),
    _fsk(Layout("grizu", "0123456789abcdef", "byte", _CC11XX, "pn9-serial", 0x100), "Grizu-263A"),
    _fsk(Layout("lucky7", "2dd4", 35, _CC11XX, "pn9-serial", 0x1E1), "Lucky-7"),
    _fsk(Layout("diy1", "2dd4", "byte", CRCS["xmodem"], header=4, keep_header=True), "DIY-1"),
    Framing("hades-r", "HADES-R", ("HADES-R",), *_HADES),
    Framing("hades-d", "HADES-D", ("HADES-D",), *_HADES),
)
# fmt: on

_BY_NAME = {framing.name: framing for framing in BUILT_IN}


def _names(lines: Iterable[Framing]) -> set[str]:
    return {
        name.lower() for line in lines for name in (line.name, line.word, *line.satyaml) if name
    }


def _load_plug_in(entry: importlib.metadata.EntryPoint, others: Iterable[Framing]) -> Framing:
    line = entry.load()
    if isinstance(line, Layout):
        line = simple_framing(msgspec.convert(msgspec.to_builtins(line), Layout))
    if not isinstance(line, Framing):
        raise TypeError(f"{entry.value} is neither a Framing nor a Layout")
    if not all(re.match(NAME_PATTERN, name) for name in (line.name, line.word or line.name)):
        raise ValueError("its name must be small letters, digits and hyphens")
    if taken := _names([line]) & _names(others):
        raise ValueError(f"the name {min(taken)} is taken")
    return line


@functools.cache
def _installed() -> dict[str, Framing]:
    """Return the table. A plug-in that cannot be loaded is left out with a warning."""
    found = dict(_BY_NAME)
    for entry in sorted(importlib.metadata.entry_points(group=PLUG_IN_GROUP), key=lambda e: e.name):
        try:
            line = _load_plug_in(entry, found.values())
            found[line.name] = line
        except Exception as error:
            log.warning(
                "leaving out the framing %s: %s: %s", entry.name, type(error).__name__, error
            )
    return found


@functools.lru_cache(4 * MAX_LAYOUTS)
def described_framing(layout: Layout) -> Framing:
    """Return the line of a framing that the user described, which is sought in any modulation."""
    fields = {"described": layout}
    return simple_framing(layout, defaults=fields, modulations=get_args(Modulation))


def framings(described: Iterable[Layout] = ()) -> Mapping[str, Framing]:
    """Return every framing by its name, with those that the user described."""
    return _installed() | {layout.name: described_framing(layout) for layout in described}


def find_framing(name: str) -> Framing | None:
    """Return an installed framing. A built-in name loads no plug-in, which may itself use modes."""
    return _BY_NAME.get(name) or _installed().get(name)


def taken_names() -> set[str]:
    """Return the names that a user's framing cannot have."""
    return _names(_installed().values())
