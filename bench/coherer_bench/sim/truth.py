"""A scene's files, and a decoder's score against its truth."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from coherer_queues.frames.samples import quantise
from coherer_queues.frames.signal import SampleFormat
from coherer_queues.kernels import Array


class Truth(NamedTuple):
    start_s: float
    message: bytes
    snr_db: float
    sender: str = ""  # if the scene has several that its messages do not name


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


@dataclass
class Score:
    right: dict[Truth, float] = field(default_factory=dict)  # with each one's timing error
    false: list[bytes] = field(default_factory=list)
    duplicates: int = 0
    interrogator_code_wrong: int = 0
