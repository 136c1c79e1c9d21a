"""A scene's files, and a decoder's score against its truth."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from coherer_core.frames.samples import quantise
from coherer_core.frames.signal import SampleFormat
from coherer_core.kernels import Array
from coherer_node.protocols.truth import Truth


class Contest(NamedTuple):
    """How decoders are run on one recording."""

    flags: list[str]  # more for `coherer decode`
    peers: dict[str, list[str]]  # command lines, by name
    convert: Callable[[Path, Path], None] | None = None  # a recording to the file that peers read


def truth_path(recording: Path) -> Path:
    return recording.with_name(f"{recording.name}.truth")


def write_scene(
    parts: Iterable[tuple[Array, list[Truth]]],
    path: Path,
    sample_format: SampleFormat = SampleFormat.CU8,
) -> int:
    """Write the samples, and beside them a line for each message. Returns how many there are."""
    count = 0
    with path.open("wb") as samples, truth_path(path).open("w") as lines:
        for part, truth in parts:
            samples.write(quantise(part, sample_format).data)
            for t in truth:
                print(
                    f"{t.start_s:.9f} {t.message.hex()} {t.snr_db:.1f} {t.sender}".strip(),
                    file=lines,
                )
            count += len(truth)
    return count
