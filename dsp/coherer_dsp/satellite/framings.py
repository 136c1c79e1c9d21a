"""The table of framings. This module loads no NumPy.

A framing is a line of this table, and a file that holds its `Deframer`. Mode names, SatYAML, the
simulator and the search for a mode all read the table.
"""

from collections.abc import Callable, Mapping
from typing import Any, Final, Literal, NamedTuple

MAX_AX25_BYTES = 400
SYNC_BITS, RS_BYTES, RS_PARITY_BYTES = 32, 255, 32

# "crc16" is a check of at most 16 bits, and "crc32" a longer one. "code" is an error-correcting
# code with so much parity that a wrong correction is rarer than a wrong pass of a 24-bit CRC.
Check = Literal["crc16", "crc32", "code"]


class Framing(NamedTuple):
    """A line of the table."""

    name: str  # Frames store it as `Mode.framing`, so it never changes.
    title: str
    satyaml: tuple[str, ...]  # its names in SatYAML
    deframer: str  # "module:name" of its `Deframer`
    encoder: str  # "module:name" of its simulator's `Encoder`
    # The longest packet with its sync word, or a function of the `Mode` that gives it.
    longest_symbols: float | Callable[[Any], float]
    check: Check  # the check that a repaired packet has passed
    # The longest fade that its code recovers from, for each interleaved codeword. A burst's frame
    # has so much margin. With no code, the margin only has to cover some of the preamble.
    fade_symbols: float = 64
    # With no mode given, the framing is sought only in these modulations.
    modulations: tuple[str, ...] = ("fsk", "afsk", "bpsk")
    options: tuple[str, ...] = ()  # the fields of `Mode` that SatYAML sets
    defaults: Mapping[str, Any] = {}  # the fields of `Mode` whose default differs for this framing
    word: str = ""  # its word in a mode's name, if that is not `name`


def _ccsds_bits(mode: Any) -> float:
    return SYNC_BITS + 8 * (mode.frame_size + mode.interleaving * RS_PARITY_BYTES)


_IN, _OUT = "coherer_decoder.satellite.framings.", "coherer_bench.satellite."
_AX25_SYMBOLS = 8.5 * MAX_AX25_BYTES  # with stuffed bits
_GOMSPACE_SYMBOLS = SYNC_BITS + 8 * (3 + RS_BYTES)
_RS_FADE = 8 * RS_PARITY_BYTES
_CCSDS = "frame_size", "interleaving", "dual_basis", "differential", "convolutional", "randomised"
_MOBITEX: Final = _OUT + "mobitex:MOBITEX", 104 + 32 * 240, "crc16", 2 * 240, ("fsk",)
_SNET: Final = _IN + "snet:DEFRAMER", _OUT + "snet:SNET", SYNC_BITS + 4096, "crc16", 64, ("afsk",)

# AO-40 FEC recovers from a fade over two fifths of a packet.
_AO40_LONG: tuple[int, Check, int] = 5200, "code", 2080
_AO40_SHORT: tuple[int, Check, int] = 2652, "code", 1060
_AO40_IN = "fsk", "bpsk", "dbpsk", "bpsk-manchester", "dbpsk-manchester"

# fmt: off
BUILT_IN = (
    Framing("ax25", "AX.25", ("AX.25",), _IN + "ax25:DEFRAMER", _OUT + "encoding:AX25",
            _AX25_SYMBOLS, "crc16", word="ax25-plain"),
    Framing("ax25-g3ruh", "AX.25 G3RUH", ("AX.25 G3RUH",), _IN + "ax25:DEFRAMER",
            _OUT + "encoding:AX25_G3RUH", _AX25_SYMBOLS, "crc16"),
    Framing("ax100-rs", "AX100 Reed-Solomon", ("AX100 Reed Solomon",), _IN + "gomspace:AX100_RS",
            _OUT + "encoding:AX100_RS", _GOMSPACE_SYMBOLS, "code", _RS_FADE),
    Framing("ax100-golay", "AX100 ASM+Golay", ("AX100 ASM+Golay",), _IN + "gomspace:AX100_GOLAY",
            _OUT + "encoding:AX100_GOLAY", _GOMSPACE_SYMBOLS, "code", _RS_FADE,
            options=("randomised",), word="ax100"),
    Framing("u482c", "U482C", ("U482C",), _IN + "gomspace:U482C", _OUT + "encoding:U482C",
            _GOMSPACE_SYMBOLS, "code", _RS_FADE),
    Framing("ccsds-rs", "CCSDS Reed-Solomon", ("CCSDS Reed-Solomon",), _IN + "ccsds:REED_SOLOMON",
            _OUT + "encoding:CCSDS_RS", _ccsds_bits, "code", _RS_FADE, options=_CCSDS),
    Framing("ccsds-concatenated", "CCSDS concatenated", ("CCSDS Concatenated",),
            _IN + "ccsds:CONCATENATED", _OUT + "encoding:CCSDS_CONCATENATED",
            lambda mode: 2 * _ccsds_bits(mode), "code", 2 * _RS_FADE, options=_CCSDS, word="ccsds"),
    Framing("ao40", "AO-40 FEC", ("AO-40 FEC",), _IN + "ao40:LONG", _OUT + "ao40:LONG",
            *_AO40_LONG, _AO40_IN),
    Framing("ao40-short", "AO-40 FEC short", ("AO-40 FEC short",), _IN + "ao40:SHORT",
            _OUT + "ao40:SHORT", *_AO40_SHORT, _AO40_IN),
    Framing("ao40-crc", "AO-40 FEC with a CRC", ("AO-40 FEC CRC-16-ARC",),
            _IN + "ao40:LONG_WITH_CRC", _OUT + "ao40:LONG_WITH_CRC", *_AO40_LONG, ()),
    Framing("ao40-crc-short", "AO-40 FEC short with a CRC", ("AO-40 FEC CRC-16-ARC short",),
            _IN + "ao40:SHORT_WITH_CRC", _OUT + "ao40:SHORT_WITH_CRC", *_AO40_SHORT, ()),
    Framing("usp", "USP", ("USP",), _IN + "usp:DEFRAMER", _OUT + "usp:USP",
            128 + 16 * RS_BYTES, "code", 2 * _RS_FADE, ("fsk",)),
    Framing("mobitex", "Mobitex", ("Mobitex",), _IN + "mobitex:DEFRAMER", *_MOBITEX),
    Framing("mobitex-nx", "Mobitex-NX", ("Mobitex-NX",), _IN + "mobitex:NX_DEFRAMER", *_MOBITEX),
    Framing("beesat-1", "BEESAT-1", ("BEESAT-1",), _IN + "mobitex:DEFRAMER", *_MOBITEX),
    Framing("beesat-9", "BEESAT-9", ("BEESAT-9",), _IN + "mobitex:BEESAT_9_DEFRAMER", *_MOBITEX),
    Framing("snet", "S-NET", ("S-NET",), *_SNET),
    Framing("salsat", "SALSAT", ("SALSAT",), *_SNET),
)
# fmt: on

_BY_NAME = {framing.name: framing for framing in BUILT_IN}


def framings() -> Mapping[str, Framing]:
    """Return every framing by its name."""
    return _BY_NAME
