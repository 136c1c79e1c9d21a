"""Declare the framing "twice". Every command loads this module, so it imports no NumPy."""

from coherer.satellite import Framing

FRAMING = Framing(
    name="twice", title="Twice", satyaml=("Twice",), deframer="twice_code:DEFRAMER",
    encoder="twice_code:ENCODER", longest_symbols=32 + 2 * 128, check="crc32",
)  # fmt: skip
