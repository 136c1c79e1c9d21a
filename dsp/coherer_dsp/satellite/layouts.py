"""Describe a simple framing by its parts. This module loads no NumPy.

    [preamble][sync word][header, length byte][data][CRC][Reed-Solomon parity]
                         └───────────────── the block ──────────────────────┘

A whitening scrambler covers the block. G3RUH's scrambler and the precoding cover everything.
Frames store the `Layout` of a framing that a user described, so its field names never change.
"""

from typing import Annotated, Literal

import msgspec

from coherer_core.sections import about

MAX_BLOCK_BYTES = 1024
RS_BYTES, RS_PARITY_BYTES = 255, 32
MAX_LAYOUTS = 16  # A user may describe this many. Each one adds to the cost of a search for a mode.
NAME_PATTERN = r"^[a-z][a-z0-9]*(-[a-z0-9]+)*\Z"

Word = Annotated[int, msgspec.Meta(ge=0, lt=1 << 32)]
Count = Annotated[int, msgspec.Meta(ge=0, le=64)]


class Crc(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A cyclic redundancy check, by the parameters that catalogues of CRCs give."""

    width: Literal[16, 24, 32]
    poly: Word
    init: Word = 0
    xor_out: Word = 0
    reflected: bool = False

    def __post_init__(self) -> None:
        if max(self.poly, self.init, self.xor_out) >> self.width or not self.poly & 1:
            raise ValueError(f"`poly` must be odd, and each number must fit {self.width} bits")


CRCS = {
    "cc11xx": Crc(16, 0x8005, 0xFFFF),
    "sx126x": Crc(16, 0x1021, 0x1D0F, 0xFFFF),
    "ccitt-false": Crc(16, 0x1021, 0xFFFF),
    "xmodem": Crc(16, 0x1021),
    "x25": Crc(16, 0x1021, 0xFFFF, 0xFFFF, reflected=True),
    "kermit": Crc(16, 0x1021, reflected=True),
    "arc": Crc(16, 0x8005, reflected=True),
    "modbus": Crc(16, 0x8005, 0xFFFF, reflected=True),
    "crc32": Crc(32, 0x04C11DB7, 0xFFFFFFFF, 0xFFFFFFFF, reflected=True),
    "crc32c": Crc(32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, reflected=True),
}


class Layout(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A framing that is built from the shared parts alone."""

    name: Annotated[str, msgspec.Meta(pattern=NAME_PATTERN, max_length=32)]
    sync: Annotated[
        str,
        about(
            "The sync word has 2 to 8 bytes in hex, in the order of the bits on the air. A word of "
            "under 4 bytes must follow a preamble of alternating bits.",
            pattern=r"^([0-9a-f]{2}){2,8}\Z",
        ),
    ]
    length: Annotated[
        Annotated[int, msgspec.Meta(ge=1, le=MAX_BLOCK_BYTES)] | Literal["byte"],
        about(
            'The number of bytes before the CRC, or `"byte"` if a length byte counts the data that '
            f"follows it. At most {MAX_BLOCK_BYTES:,} bytes may follow the sync word."
        ),
    ]
    crc: Annotated[
        Crc | None,
        about(
            f"One of {', '.join(f'`{name}`' for name in CRCS)}, or a table such as `{{width = 16, "
            "poly = 0x1021, init = 0xffff, xor_out = 0, reflected = false}`. The width is 16, 24 "
            "or 32. A framing needs a `crc` or a `code`."
        ),
    ] = None
    scrambler: Annotated[
        Literal["none", "pn9", "pn9-serial", "ccsds", "g3ruh"],
        about(
            "`pn9` (TI's radios), `pn9-serial` (Semtech's and Silicon Labs') and `ccsds` start "
            "after the sync word. `g3ruh` covers everything."
        ),
    ] = "none"
    pn9_seed: Annotated[
        int, about("The first nine bits of PN9, from the lowest.", ge=1, le=0x1FF)
    ] = 0x1FF
    precoding: Annotated[
        Literal["none", "differential", "nrzi"],
        about("`differential` or `nrzi`, which covers everything."),
    ] = "none"
    code: Annotated[
        Literal["none", "reed-solomon"],
        about("`reed-solomon` is CCSDS's (255, 223) code, shortened, in the conventional basis."),
    ] = "none"
    lsb_first: Annotated[
        bool, about("Whether each byte after the sync word is sent with its low bit first.")
    ] = False
    header: Annotated[Count, about("The number of bytes before the length byte.")] = 0
    length_offset: Annotated[
        int,
        about(
            "The data has this many bytes more than the length byte says. Give -3 if that byte "
            "also counts itself and a CRC of 16 bits.",
            ge=-64,
            le=64,
        ),
    ] = 0
    keep_header: Annotated[
        bool, about("Whether a packet includes the header and the length byte.")
    ] = False
    crc_skip: Annotated[
        Count, about("The number of bytes after the sync word that the CRC does not cover.")
    ] = 0
    crc_order: Annotated[
        Literal["big", "little"] | None,
        about("The CRC's byte order, `big` or `little`. Unset: `little` if the CRC is reflected."),
    ] = None

    def __post_init__(self) -> None:
        if self.crc is None and self.code == "none":
            raise ValueError("it needs a `crc` or a `code`, or noise would give packets")
        if self.sync in (digit * len(self.sync) for digit in "05af"):
            raise ValueError("`sync` is only a preamble; give the word that follows the preamble")
        if self.length != "byte" and (self.header or self.length_offset):
            raise ValueError('`header` and `length_offset` need `length = "byte"`')
        if not any(self.block_sizes):
            raise ValueError(f"no packet fits; a block may have {self._most_bytes} bytes in all")

    @property
    def crc_bytes(self) -> int:
        return self.crc.width // 8 if self.crc else 0

    @property
    def parity_bytes(self) -> int:
        return RS_PARITY_BYTES if self.code == "reed-solomon" else 0

    @property
    def crc_byte_order(self) -> Literal["big", "little"]:
        return self.crc_order or ("little" if self.crc and self.crc.reflected else "big")

    @property
    def header_bytes(self) -> int:
        """The bytes before the data, with the length byte."""
        return self.header + 1 if self.length == "byte" else 0

    @property
    def _most_bytes(self) -> int:
        return RS_BYTES if self.parity_bytes else MAX_BLOCK_BYTES

    @property
    def block_sizes(self) -> list[int]:
        """The block's one size, or its size for each value of the length byte, or 0 if invalid."""
        fixed, trailer = self.length, self.crc_bytes + self.parity_bytes
        counts = [fixed] if isinstance(fixed, int) else [n + self.length_offset for n in range(256)]
        least = max(self.header_bytes, self.crc_skip) + 1 + trailer
        sizes = (self.header_bytes + count + trailer for count in counts)
        return [size if least <= size <= self._most_bytes else 0 for size in sizes]

    @property
    def longest_symbols(self) -> int:
        return 4 * len(self.sync) + 8 * max(self.block_sizes)
