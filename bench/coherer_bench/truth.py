"""A scene's files, and how a decoder's output is scored against its truth."""

import bisect
import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from coherer_queues.errors import InputError
from coherer_queues.kernels import Array
from coherer_queues.samples import SampleFormat, quantise

MATCH_S = 20e-6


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


def read_truth(recording: Path) -> list[Truth]:
    path = truth_path(recording)
    try:
        rows = [
            line.split()
            for line in path.read_text(encoding="utf-8-sig").splitlines()
            if line.strip()
        ]
        return [
            Truth(float(start), bytes.fromhex(message), float(snr)) for start, message, snr in rows
        ]
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot read the truth in {path} ({error}); make a scene with 'coherer synth'"
        ) from None


def read_avr(text: str) -> list[tuple[float, bytes]]:
    """Times and messages, from lines with a clock. Those that start with < also have a level."""
    lines = (line.strip().rstrip(";") for line in text.splitlines())
    return [
        (int(line[1:13], 16) / 12e6, bytes.fromhex(line[13 if line[0] == "@" else 15 :]))
        for line in lines
        if line.startswith(("@", "<"))
    ]


def _checked(message: bytes) -> bytes:
    """The part that parity vouches for, which leaves out a DF11's radar code."""
    return message[:-1] + bytes([message[-1] & 0x80]) if message[0] >> 3 == 11 else message


@dataclass
class Score:
    right: dict[Truth, float] = field(default_factory=dict)  # with each one's timing error
    false: list[bytes] = field(default_factory=list)
    duplicates: int = 0
    radar_code_wrong: int = 0


def score(truth: list[Truth], heard: list[tuple[float, bytes]]) -> Score:
    """Decoders' clocks differ by a constant, which is taken from the messages sent only once."""
    sendings: dict[bytes, list[Truth]] = defaultdict(list)
    for sent in sorted(truth):
        sendings[_checked(sent.message)].append(sent)
    options = [sendings[_checked(message)] for _, message in heard]
    offsets = [
        at_s - sent[0].start_s
        for (at_s, _), sent in zip(heard, options, strict=True)
        if len(sent) == 1
    ]
    offset_s = statistics.median(offsets or [0])

    result = Score()
    for (at_s, message), candidates in zip(heard, options, strict=True):
        start_s = at_s - offset_s
        place = bisect.bisect(candidates, start_s - MATCH_S, key=lambda sent: sent.start_s)
        if place == len(candidates) or candidates[place].start_s > start_s + MATCH_S:
            result.false.append(message)
        elif candidates[place] in result.right:
            result.duplicates += 1
        else:
            result.right[candidates[place]] = start_s - candidates[place].start_s
            result.radar_code_wrong += message != candidates[place].message
    return result
