"""What a node and central say to each other. docs/formats.md describes the exchange."""

from typing import Annotated, Generic, Literal, TypeVar

import msgspec

from coherer_queues.gaps import Count, Sentence, Word
from coherer_queues.policies import Policy
from coherer_queues.reports import Status

PATH = "/api/v1/uplink"
MAX_BODY_BYTES = 4 << 20
MAX_PLAIN_BYTES = 16 << 20  # after decompression
MAX_RECORDS = 1000
MAX_STREAMS = 16  # of one node
APPLIED = "applied"

Body = TypeVar("Body")
StreamName = Annotated[str, msgspec.Meta(pattern=r"^\w[\w-]{0,31}\Z")]
EffortName = Literal["fast", "balanced", "max"]


class Change(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True
):
    """An operator's command. What it leaves out stays as it is."""

    reset: bool = False  # first go back to the node's own settings
    policy: Policy | None = None
    max_frames: Annotated[int, msgspec.Meta(gt=0, le=10**7)] | None = None
    effort: EffortName | None = None
    watch: Annotated[tuple[Word, ...], msgspec.Meta(max_length=1000)] | None = None
    mission: Word | None = None


class Command(msgspec.Struct, frozen=True):
    id: Word
    change: Change


class Present(msgspec.Struct):
    """A node's last commit. Its number orders it, since a clock may jump."""

    life: Word
    number: Count
    status: Status
    results: Annotated[dict[Word, Sentence], msgspec.Meta(max_length=100)] = {}  # of commands


class Upload(msgspec.Struct, Generic[Body]):
    version: Literal[1]
    present: Present
    records: Annotated[list[tuple[Count, Body]], msgspec.Meta(max_length=MAX_RECORDS)]
    trouble: Sentence = ""  # why the node cannot commit
    stream: StreamName | None = None  # if the node has several


class Ack(msgspec.Struct):
    life: Word
    cursor: Count  # the last sequence number that central has
    commands: list[Command] = []
