"""Read and write the interim checkpoint, a small file that is overwritten and never synced.

The file outlives `kill -9`, but perhaps not a power cut. It spares an SD card: the system writes it
about twice a minute however often it changes, whereas each synced commit writes several pages.
"""

import os
import struct
import zlib
from pathlib import Path

from coherer_core.private_files import FILE_MODE

NAME = "interim"
HEAD = struct.Struct("<4sIqII")  # magic, version, the commit that it follows, length, CRC-32
MAGIC = (b"COHI", 1)
READ_ATTEMPTS = 3  # A read may overlap a write, and fail its CRC.


def _packed(follows: int, record: bytes) -> bytes:
    return HEAD.pack(*MAGIC, follows, len(record), zlib.crc32(record)) + record


def write(folder: Path, follows: int, record: bytes) -> None:
    descriptor = os.open(folder / NAME, os.O_CREAT | os.O_WRONLY, FILE_MODE)
    try:
        os.pwrite(descriptor, _packed(follows, record), 0)
    finally:
        os.close(descriptor)


def read(folder: Path) -> tuple[int, bytes] | None:
    """Return the number of the preceding commit and the checkpoint, or None if it is damaged."""
    for _ in range(READ_ATTEMPTS):
        try:
            data = (folder / NAME).read_bytes()
            _, _, follows, length, _ = HEAD.unpack_from(data)
        except (OSError, struct.error):
            return None
        record = data[HEAD.size : HEAD.size + length]
        if data.startswith(_packed(follows, record)):
            return follows, record
    return None
