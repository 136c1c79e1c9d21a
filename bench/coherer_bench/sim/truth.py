"""Write a scene's samples and truth, and describe how decoders are run on such a recording."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from coherer_core.frames.samples import quantise
from coherer_core.frames.signal import SampleFormat
from coherer_core.kernels import Array
from coherer_node.protocols.truth import Truth


class DecoderSetup(NamedTuple):
    """The decoders' arguments for one recording, where they depend on its contents."""

    flags: list[str]  # extra flags for `coherer decode`
    peers: dict[str, list[str]]  # each peer's command line, by name
    # A function that converts a recording (the first path) to a file that the peers can read.
    convert: Callable[[Path, Path], None] | None = None


def truth_path(recording: Path) -> Path:
    return recording.with_name(f"{recording.name}.truth")


def write_scene(
    parts: Iterable[tuple[Array, list[Truth]]],
    path: Path,
    sample_format: SampleFormat = SampleFormat.CU8,
) -> int:
    """Write a recording and its truth file, and return the number of messages in it."""
    count = 0
    with path.open("wb") as samples, truth_path(path).open("w") as lines:
        for part, truth in parts:
            samples.write(quantise(part, sample_format).data)
            for sent in truth:
                line = f"{sent.start_s:.9f} {sent.message.hex()} {sent.snr_db:.1f} {sent.sender}"
                print(line.strip(), file=lines)
            count += len(truth)
    return count
