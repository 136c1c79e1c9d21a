"""The scorer of a protocol that brings none: a message counts as often as it was sent."""

import json
from collections import defaultdict
from collections.abc import Iterable

from coherer_core.frames.signal import Signal
from coherer_node.protocols.truth import Score, Truth

OUTPUT = "jsonl"


def peers(signal: Signal) -> dict[str, list[str]]:
    return {}


def read_message(words: list[str]) -> bytes:
    """From a line of truth."""
    return bytes.fromhex(*words)


def score(truth: list[Truth], output: str) -> Score:
    return count(truth, (bytes.fromhex(json.loads(line)["hex"]) for line in output.splitlines()))


def count(truth: list[Truth], heard: Iterable[bytes]) -> Score:
    unheard: dict[bytes, list[Truth]] = defaultdict(list)
    for sent in sorted(truth, key=lambda sent: sent.snr_db):
        unheard[sent.message].append(sent)
    result = Score()
    for message in heard:
        if message not in unheard:
            result.false.append(message)
        elif unheard[message]:
            result.right[unheard[message].pop()] = 0.0
        else:
            result.duplicates += 1
    return result
