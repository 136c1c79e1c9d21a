"""The interim checkpoint: one small file that is overwritten in place, and never synced.

It outlives `kill -9` but perhaps not a power cut. The system writes it to disk about twice a
minute however often it changes, where each synced commit writes several pages.
"""

import os
import struct
import zlib
from pathlib import Path

NAME = "interim"
HEAD = struct.Struct("<4sIqII")  # magic, version, the commit that it follows, length, CRC-32
MAGIC = (b"COHI", 1)
READS = 3  # since one may meet a write half done


def _packed(follows: int, record: bytes) -> bytes:
    return HEAD.pack(*MAGIC, follows, len(record), zlib.crc32(record)) + record


def write(folder: Path, follows: int, record: bytes) -> None:
    descriptor = os.open(folder / NAME, os.O_CREAT | os.O_WRONLY, 0o644)
    try:
        os.pwrite(descriptor, _packed(follows, record), 0)
    finally:
        os.close(descriptor)


def read(folder: Path) -> tuple[int, bytes] | None:
    """The number of the commit that it follows, and its record. None unless it is whole."""
    for _ in range(READS):
        try:
            data = (folder / NAME).read_bytes()
            _, _, follows, length, _ = HEAD.unpack_from(data)
        except (OSError, struct.error):
            return None
        record = data[HEAD.size : HEAD.size + length]
        if data.startswith(_packed(follows, record)):
            return follows, record
    return None
