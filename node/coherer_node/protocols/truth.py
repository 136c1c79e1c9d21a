"""The types with which a protocol's simulator states the truth and its scorer gives a score."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Truth(NamedTuple):
    """One message that a simulator sent."""

    start_s: float
    message: bytes
    snr_db: float
    sender: str = ""  # the transmitter, if the scene has several and the message does not name it


@dataclass
class Score:
    """The comparison of a decoder's output with the messages that were sent."""

    right: dict[Truth, float] = field(default_factory=dict)  # decoded, with the timing errors
    false: list[bytes] = field(default_factory=list)  # decoded, but never sent
    duplicates: int = 0  # further copies of messages that were already decoded
