"""Decode samples in chunks, as a radio's library delivers them.

Usage: python chunks.py sky.cu8
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import coherer


def transfers(path: Path) -> Iterator[NDArray[np.uint8]]:
    with path.open("rb") as file:
        while data := file.read(50_000):
            yield np.frombuffer(data, np.uint8)


with coherer.decode(transfers(Path(sys.argv[1])), rate_hz=2.4e6) as messages:
    print(f"coherer {coherer.__version__} heard {sum(1 for _ in messages)} messages")
