"""The other Mode S decoders, and how any decoder's AVR lines are scored."""

import bisect
import statistics
from collections import defaultdict

from coherer_core.frames.signal import SampleFormat, Signal
from coherer_node.protocols.truth import Score, Truth

OUTPUT = "avr"
MATCH_S = 20e-6
DUMP1090 = ("--ifile", "-", "--raw", "--mlat", "--fix")
PEERS = {
    "dump1090-mutability": DUMP1090,
    "dump1090-fa": DUMP1090,
    "readsb": ("--device-type", "ifile", *DUMP1090),
    "stream1090": ("-s", "2.4", "-u", "12", "-q"),
}


def peers(signal: Signal) -> dict[str, list[str]]:
    suits = signal.rate_hz == 2.4e6 and signal.sample_format is SampleFormat.CU8
    return {name: [name, *flags] for name, flags in PEERS.items() if suits}


def read_message(words: list[str]) -> bytes:
    """From a line of truth."""
    return bytes.fromhex(*words)


def read_output(text: str) -> list[tuple[float, bytes]]:
    """Times and messages, from lines with a clock. Those that start with < also have a level."""
    lines = (line.strip().rstrip(";") for line in text.splitlines())
    return [
        (int(line[1:13], 16) / 12e6, bytes.fromhex(line[13 if line[0] == "@" else 15 :]))
        for line in lines
        if line.startswith(("@", "<"))
    ]


def _checked(message: bytes) -> bytes:
    """The part that parity vouches for, which leaves out a DF11's interrogator code."""
    return message[:-1] + bytes([message[-1] & 0x80]) if message[0] >> 3 == 11 else message


def score(truth: list[Truth], output: str) -> Score:
    return match(truth, read_output(output))


def match(truth: list[Truth], heard: list[tuple[float, bytes]]) -> Score:
    """Only a message with exactly the bytes that were sent is right.

    A DF11 with a wrong interrogator code is counted apart, as neither right nor false. Decoders'
    clocks differ by a constant, which is taken from the messages sent only once.
    """
    sendings: dict[bytes, list[Truth]] = defaultdict(list)
    for each in sorted(truth):
        sendings[_checked(each.message)].append(each)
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
