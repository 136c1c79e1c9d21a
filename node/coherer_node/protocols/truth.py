"""The types with which a protocol's simulator states the truth and its scorer gives a score."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Truth(NamedTuple):
    start_s: float
    message: bytes
    snr_db: float
    sender: str = ""  # if the scene has several that its messages do not name


@dataclass
class Score:
    right: dict[Truth, float] = field(default_factory=dict)  # with each one's timing error
    false: list[bytes] = field(default_factory=list)
    duplicates: int = 0
    interrogator_code_wrong: int = 0
