"""Score any Mode S decoder's AVR lines, and give the commands of other decoders to compare."""

import bisect
import statistics
from collections import defaultdict
from dataclasses import dataclass

from coherer_core.frames.signal import SampleFormat, Signal
from coherer_node.protocols.truth import Score, Truth

OUTPUT = "avr"
MATCH_S = 20e-6  # This is far more than any decoder's timing error, and less than a message lasts.
DUMP1090_FLAGS = ("--ifile", "-", "--raw", "--mlat", "--fix")
PEERS = {
    "dump1090-mutability": DUMP1090_FLAGS,
    "dump1090-fa": DUMP1090_FLAGS,
    "readsb": ("--device-type", "ifile", *DUMP1090_FLAGS),
    "stream1090": ("-s", "2.4", "-u", "12", "-q"),
}


@dataclass
class ModeSScore(Score):
    interrogator_code_wrong: int = 0  # DF11 messages that are right but for their interrogator code


def peers(signal: Signal) -> dict[str, list[str]]:
    """Return the command of each other decoder that can read this signal."""
    readable = signal.rate_hz == 2.4e6 and signal.sample_format is SampleFormat.CU8
    return {name: [name, *flags] for name, flags in PEERS.items() if readable}


def read_message(words: list[str]) -> bytes:
    """Return the message that the words of a line of a truth file give."""
    return bytes.fromhex(*words)


def read_output(text: str) -> list[tuple[float, bytes]]:
    """Return the time and message of each line with a clock. A line with < also has a level."""
    lines = (line.strip().rstrip(";") for line in text.splitlines())
    return [
        (int(line[1:13], 16) / 12e6, bytes.fromhex(line[13 if line[0] == "@" else 15 :]))
        for line in lines
        if line.startswith(("@", "<"))
    ]


def _checked_bits(message: bytes) -> bytes:
    """Return the bits that parity checks, which excludes a DF11's interrogator code."""
    return message[:-1] + bytes([message[-1] & 0x80]) if message[0] >> 3 == 11 else message


def score(truth: list[Truth], output: str) -> Score:
    return match(truth, read_output(output))


def match(truth: list[Truth], decoded: list[tuple[float, bytes]]) -> ModeSScore:
    """Score timed messages. A message is right only if it has exactly the bytes that were sent.

    A DF11 with a wrong interrogator code is counted apart, as neither right nor false. Decoders'
    clocks differ by a constant, which is taken from the messages sent only once.
    """
    transmissions: dict[bytes, list[Truth]] = defaultdict(list)
    for each in sorted(truth):
        transmissions[_checked_bits(each.message)].append(each)
    options = [transmissions[_checked_bits(message)] for _, message in decoded]
    offsets = [
        at_s - sent[0].start_s
        for (at_s, _), sent in zip(decoded, options, strict=True)
        if len(sent) == 1
    ]
    offset_s = statistics.median(offsets or [0])

    result = ModeSScore()
    for (at_s, message), candidates in zip(decoded, options, strict=True):
        start_s = at_s - offset_s
        place = bisect.bisect(candidates, start_s, key=lambda sent: sent.start_s)
        near = candidates[max(place - 1, 0) : place + 1]
        sent = min(near, key=lambda sent: abs(sent.start_s - start_s), default=None)
        if sent is None or abs(sent.start_s - start_s) > MATCH_S:
            result.false.append(message)
        elif message != sent.message:
            result.interrogator_code_wrong += 1
        elif sent in result.right:
            result.duplicates += 1
        else:
            result.right[sent] = start_s - sent.start_s
    return result
