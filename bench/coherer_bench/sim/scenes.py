"""Load the simulator and the scorer that a protocol's declaration names, and read truth files."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from coherer_bench.sim import counting
from coherer_bench.sim.truth import truth_path
from coherer_core.errors import InputError, in_words
from coherer_node.protocols.registry import DEFAULT, PROTOCOLS
from coherer_node.protocols.truth import Truth


def busy_scene(protocol: str, **changes: Any) -> Any:
    """Return the protocol's scene of busy traffic, with `changes` made to its fields.

    A scene is a dataclass with `seconds`, `rate_hz`, `snr_db`, `seed` and the method `render`.
    """
    if (declaration := PROTOCOLS[protocol]).scene is None:
        raise InputError(f"{declaration.title} has no simulator; use a recording")
    return dataclasses.replace(declaration.load("scene"), **changes)


def scoring(protocol: str) -> Any:
    """Return the protocol's scorer: a module with `OUTPUT`, `peers`, `read_message` and `score`.

    The module may have `decoder_setup(recording, signal, mode)`, which returns a `DecoderSetup`.
    """
    declaration = PROTOCOLS[protocol]
    return declaration.load("scoring") if declaration.scoring else counting


def _parse_line(row: list[str], read_message: Callable[[list[str]], bytes]) -> Truth:
    """Parse a start, a message and an SNR. A sender's name may follow, and is ignored."""
    start_s, *words, snr_db = row[:-1] if len(row) > 3 and row[-1][0].isalpha() else row
    return Truth(float(start_s), read_message(words), float(snr_db))


def read_truth(recording: Path, protocol: str = DEFAULT) -> list[Truth]:
    """Read the list of the messages sent, from the truth file beside a recording."""
    path, read_message = truth_path(recording), scoring(protocol).read_message
    try:
        rows = [
            line.split()
            for line in path.read_text(encoding="utf-8-sig").splitlines()
            if line.strip()
        ]
        return [_parse_line(row, read_message) for row in rows]
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"cannot read the truth in {path} ({in_words(error)}); "
            "make a scene with 'coherer synth'"
        ) from None
