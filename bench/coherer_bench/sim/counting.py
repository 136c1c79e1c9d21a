"""The default scorer, which ignores time: a message is right as many times as it was sent."""

import json
from collections import defaultdict
from collections.abc import Iterable

from coherer_core.frames.signal import Signal
from coherer_node.protocols.truth import Score, Truth

OUTPUT = "jsonl"


def peers(signal: Signal) -> dict[str, list[str]]:
    return {}


def read_message(words: list[str]) -> bytes:
    """Return the message from the words between the start and the SNR in a line of truth."""
    return bytes.fromhex(*words)


def score(truth: list[Truth], output: str) -> Score:
    return count(truth, (bytes.fromhex(json.loads(line)["hex"]) for line in output.splitlines()))


def count(truth: list[Truth], decoded: Iterable[bytes]) -> Score:
    """Score messages by their bytes alone. Equal messages are matched strongest first."""
    unmatched: dict[bytes, list[Truth]] = defaultdict(list)
    for sent in sorted(truth, key=lambda sent: sent.snr_db):
        unmatched[sent.message].append(sent)
    result = Score()
    for message in decoded:
        if message not in unmatched:
            result.false.append(message)
        elif unmatched[message]:
            result.right[unmatched[message].pop()] = 0.0
        else:
            result.duplicates += 1
    return result
