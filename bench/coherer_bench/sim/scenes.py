"""Each protocol's simulator and scorer, as its declaration names them."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from coherer_bench.sim import counting
from coherer_bench.sim.truth import truth_path
from coherer_core.errors import InputError
from coherer_node.protocols.registry import DEFAULT, PROTOCOLS
from coherer_node.protocols.truth import Truth


def busy_scene(protocol: str, **changes: Any) -> Any:
    """A dataclass with `seconds`, `rate_hz`, `snr_db`, `seed` and `render`."""
    if (known := PROTOCOLS[protocol]).scene is None:
        raise InputError(f"{known.title} has no simulator; use a recording")
    return dataclasses.replace(known.load("scene"), **changes)


def scoring(protocol: str) -> Any:
    """A module with `OUTPUT`, `peers`, `read_message` and `score`."""
    known = PROTOCOLS[protocol]
    return known.load("scoring") if known.scoring else counting


def _truth(row: list[str], read_message: Callable[[list[str]], bytes]) -> Truth:
    """A start, a message and an SNR. The sender's name may follow, if it starts with a letter."""
    at, *words, snr = row[:-1] if len(row) > 3 and row[-1][0].isalpha() else row
    return Truth(float(at), read_message(words), float(snr))


def read_truth(recording: Path, protocol: str = DEFAULT) -> list[Truth]:
    path, read_message = truth_path(recording), scoring(protocol).read_message
    try:
        rows = [
            line.split()
            for line in path.read_text(encoding="utf-8-sig").splitlines()
            if line.strip()
        ]
        return [_truth(row, read_message) for row in rows]
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"cannot read the truth in {path} ({error}); make a scene with 'coherer synth'"
        ) from None
