"""What a node and central say to each other. docs/formats.md describes the exchange."""

from typing import Annotated, Final, Generic, Literal, TypeVar

import msgspec

from coherer_core.efforts import EffortChoice
from coherer_core.records.gaps import Count, Nanoseconds, Sentence, Word
from coherer_core.records.reasons import Policy
from coherer_core.records.totals import Totals
from coherer_core.uplink.status import Status

VERSION: Final = 2
PATH = "/api/v1/uplink"
MAX_BODY_BYTES = 4 << 20
MAX_PLAIN_BYTES = 16 << 20  # after decompression
MAX_RECORDS = 1000
MAX_LINEAGE = 1000  # starts
MAX_STREAMS = 16  # of one node
APPLIED = "applied"

Body = TypeVar("Body")
StreamName = Annotated[str, msgspec.Meta(pattern=r"^\w[\w-]{0,31}\Z")]
Cores = Annotated[float, msgspec.Meta(ge=0.01, le=1024)]
Gain = Annotated[float, msgspec.Meta(ge=0, le=102)] | Literal["auto"]


class Change(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True
):
    """An operator's command. What it leaves out stays as it is."""

    reset: bool = False  # first go back to the node's own settings
    policy: Policy | None = None
    max_frames: Annotated[int, msgspec.Meta(gt=0, le=10**7)] | None = None
    effort: EffortChoice | None = None
    max_cpu: Cores | Literal["none"] | None = None  # "none" lifts the limit
    watch: Annotated[tuple[Word, ...], msgspec.Meta(max_length=1000)] | None = None
    mission: Word | None = None
    gain_db: Gain | None = None  # only for a node whose setup `takes_gain`

    @property
    def needs_shedding(self) -> bool:
        """Whether only a node whose setup `sheds_work` can read it."""
        return self.max_cpu is not None or self.effort == "auto" or self.policy is Policy.DECIMATE

    def then(self, later: "Change") -> "Change":
        """What the two leave in force."""
        given = {k: v for k, v in msgspec.structs.asdict(later).items() if v is not None}
        return msgspec.structs.replace(Change() if given.pop("reset") else self, **given)


class Command(msgspec.Struct, frozen=True):
    id: Word
    change: Change


class Start(msgspec.Struct, frozen=True, kw_only=True):
    """One start of a node's decoder. A record is known by the start that wrote it, and its number.

    Each start carries on from a commit of the one before. Two copies of a state folder have the
    same starts up to the copy, and each its own from there.
    """

    id: Word  # random. A life's first is the life's own id, and holds all records of version 1.
    at_ns: Nanoseconds = 0  # of the commit from which it carries on
    number: Count = 0  # of that commit
    after: Count = 0  # the last record that was written before it
    found: Totals = msgspec.field(default_factory=Totals)  # the ledger at that commit
    # A start first settles what the one before left open: its last bucket, its frames in memory
    # and the time since. Of two starts from the same commit, only one may count that.
    settled: Totals = msgspec.field(default_factory=Totals)  # the ledger once it had
    settling: Count = 0  # the records that it wrote for that, which are its first


class StatusSnapshot(msgspec.Struct):
    """A node's last commit. Its number orders it, since a clock may jump."""

    life: Word
    number: Count
    status: Status
    results: Annotated[dict[Word, Sentence], msgspec.Meta(max_length=100)] = {}  # of commands
    start: Word = ""


class Upload(msgspec.Struct, Generic[Body]):
    version: Literal[2]
    present: StatusSnapshot
    records: Annotated[list[tuple[Count, Body]], msgspec.Meta(max_length=MAX_RECORDS)]
    trouble: Sentence = ""  # why the node cannot commit
    stream: StreamName | None = None  # if the node has several
    writer: Word = ""  # the start that wrote the records
    after: Count = 0  # they are all that the outbox has from here on, up to the last of them
    sent_ns: Nanoseconds | None = None  # by the node's clock
    # The starts that led to the present one, which is the last. Sent when central may lack them.
    lineage: Annotated[list[Start], msgspec.Meta(max_length=MAX_LINEAGE)] = []


class Ack(msgspec.Struct):
    life: Word
    cursor: Count  # central has the outbox up to here. It goes back if central has lost some.
    commands: list[Command] = []
    newest_ns: Nanoseconds | None = None  # the capture time that the records up to there reach
    wants_lineage: bool = False  # and has stored nothing
    clock_error_s: float | None = None
    notice: Sentence = ""
