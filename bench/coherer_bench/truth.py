"""A scene's files, and a decoder's score against its truth."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from coherer_bench.scenes import scoring
from coherer_queues.errors import InputError
from coherer_queues.kernels import Array
from coherer_queues.samples import SampleFormat, quantise


class Truth(NamedTuple):
    start_s: float
    message: bytes
    snr_db: float


def truth_path(recording: Path) -> Path:
    return recording.with_name(f"{recording.name}.truth")


def write_scene(
    parts: Iterable[tuple[Array, list[Truth]]], path: Path, sample_format: SampleFormat
) -> int:
    """Write the samples, and beside them a line for each message. Returns how many there are."""
    count = 0
    with path.open("wb") as samples, truth_path(path).open("w") as lines:
        for part, truth in parts:
            samples.write(quantise(part, sample_format).data)
            lines.writelines(f"{t.start_s:.9f} {t.message.hex()} {t.snr_db:.1f}\n" for t in truth)
            count += len(truth)
    return count


def read_truth(recording: Path, protocol: str = "modes") -> list[Truth]:
    path, read_message = truth_path(recording), scoring(protocol).read_message
    try:
        rows = [
            line.split()
            for line in path.read_text(encoding="utf-8-sig").splitlines()
            if line.strip()
        ]
        return [Truth(float(at), read_message(words), float(snr)) for at, *words, snr in rows]
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"cannot read the truth in {path} ({error}); make a scene with 'coherer synth'"
        ) from None


@dataclass
class Score:
    right: dict[Truth, float] = field(default_factory=dict)  # with each one's timing error
    false: list[bytes] = field(default_factory=list)
    duplicates: int = 0
    radar_code_wrong: int = 0
