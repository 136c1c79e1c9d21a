"""The upload that a node sends, and central's acknowledgement. See docs/reference/formats.md."""

from collections.abc import Sequence
from typing import Annotated, Any, Final, Generic, Literal, TypeVar

import msgspec

from coherer_core.efforts import EffortChoice
from coherer_core.records.gaps import Amount, Count, Nanoseconds, Sentence, Word, to_sentence
from coherer_core.records.reasons import Policy
from coherer_core.records.totals import Totals
from coherer_core.uplink.clips import MAX_LISTED, Clip, WantedClip
from coherer_core.uplink.status import Status

VERSION: Final = 2
PATH = "/api/v1/uplink"
MAX_BODY_BYTES = 4 << 20  # of one upload as sent, which central holds in memory
MAX_PLAIN_BYTES = 16 << 20  # after decompression
MAX_RECORDS = 1000  # in one upload
MAX_DECODER_HISTORY = 1000  # the decoder processes that a node remembers; it forgets the oldest
MAX_STREAMS = 16  # of one node
MAX_WATCHED = 1000  # entries in a commanded watch list
APPLIED = "applied"  # the result of a command that took effect whole
REFUSED = "refused: "  # begins the result of any other command, and the reasons follow

Body = TypeVar("Body")
StreamName = Annotated[str, msgspec.Meta(pattern=r"^\w[\w-]{0,31}\Z")]
Cores = Annotated[float, msgspec.Meta(ge=0.01, le=1024)]
Gain = Annotated[float, msgspec.Meta(ge=0, le=102)] | Literal["auto"]

# The fields whose key in the JSON differs from their name here.
WIRE_NAMES = {
    "ledger_id": "life",
    "decoder_id": "start",
    "snapshot": "present",
    "decoder_history": "lineage",
    "wants_decoder_history": "wants_lineage",
    "after_seq": "after",
    "totals_found": "found",
    "totals_recovered": "settled",
    "recovery_records": "settling",
}


class Change(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True
):
    """The settings that an operator's command changes. Any other setting stays as it is."""

    reset: bool = False  # first go back to the node's own settings
    policy: Policy | None = None
    max_frames: Annotated[int, msgspec.Meta(gt=0, le=10**7)] | None = None
    effort: EffortChoice | None = None
    max_cpu: Cores | Literal["none"] | None = None  # "none" lifts the limit
    watch: Annotated[tuple[Word, ...], msgspec.Meta(max_length=MAX_WATCHED)] | None = None
    mission: Word | None = None
    gain_db: Gain | None = None  # only for a node whose `Setup` has `takes_gain`

    @property
    def shedding_settings(self) -> list[str]:
        """The settings whose values only a node whose `Setup` has `sheds_work` can read."""
        needs = {
            "policy": self.policy is Policy.DECIMATE,
            "effort": self.effort == "auto",
            "max_cpu": self.max_cpu is not None,
        }
        return [name for name, needed in needs.items() if needed]

    @property
    def settings(self) -> dict[str, Any]:
        """The value of each setting that the change sets."""
        return {name: value for name in SETTINGS if (value := getattr(self, name)) is not None}

    def then(self, later: "Change") -> "Change":
        """Return the single change that has the effect of this change followed by `later`."""
        return msgspec.structs.replace(Change() if later.reset else self, **later.settings)

    def without(self, refusals: Sequence["Refusal"]) -> "Change":
        """Return the part of the change that is not refused.

        A watch list whose every entry is refused is left out, so that a typo empties no list.
        """
        whole = {refusal.setting for refusal in refusals if refusal.entry is None}
        kept = {name: value for name, value in self.settings.items() if name not in whole}
        if kept.get("watch"):
            bad = {refusal.entry for refusal in refusals}
            kept["watch"] = tuple(entry for entry in kept["watch"] if entry not in bad) or None
        return Change(reset=self.reset and "reset" not in whole, **kept)


SETTINGS = tuple(name for name in Change.__struct_fields__ if name != "reset")


class Refusal(msgspec.Struct, frozen=True, omit_defaults=True):
    """A setting that a node cannot take, or one entry of the watch list, with the reason."""

    setting: Word
    reason: Sentence
    entry: Word | None = None


def result_of(refusals: Sequence[Refusal]) -> str:
    """Return the result of a command or a setting, from the node's refusals of its parts."""
    reasons = dict.fromkeys(refusal.reason for refusal in refusals)
    return to_sentence(REFUSED + "; ".join(reasons)) if reasons else APPLIED


class Command(msgspec.Struct, frozen=True):
    """A change, with the id under which the node reports its result.

    Central sends a node's whole desired state as a change with `reset`, and its revision as the id.
    """

    id: Word
    change: Change


class DecoderStart(msgspec.Struct, frozen=True, kw_only=True, rename=WIRE_NAMES):
    """The state in which one process of the decoder stage found the ledger and the outbox.

    Central identifies a record by the decoder process that wrote it and by its sequence number.
    Each process resumes from a commit of the previous one. Two copies of a state folder share the
    processes up to the copy, and each has its own from there on.
    """

    # The decoder id, which is random. The first entry of a ledger has the ledger's id instead, and
    # stands for the writer of any records that a version 1 outbox held.
    id: Word
    at_ns: Nanoseconds = 0  # the time of the commit from which the process resumed
    number: Count = 0  # the number of that commit
    after_seq: Count = 0  # the sequence number of the last record written before this process
    totals_found: Totals = msgspec.field(default_factory=Totals)  # the totals at that commit
    # A process first accounts for what the previous one left open: its last bucket, its frames in
    # memory and the time since. If two processes resume from one commit, only one may count that.
    totals_recovered: Totals = msgspec.field(default_factory=Totals)  # the totals after that
    # How many records that accounting wrote. They are the first records of the process.
    recovery_records: Count = 0


class StatusSnapshot(msgspec.Struct, rename=WIRE_NAMES):
    """A node's status at its last commit. Snapshots are ordered by number, as clocks may jump."""

    ledger_id: Word
    number: Count  # of the commit
    status: Status
    # By command id, in the order in which the node took the commands.
    results: Annotated[dict[Word, Sentence], msgspec.Meta(max_length=100)] = {}
    decoder_id: Word = ""  # of the process that is running
    # What the node refuses of the last command. It has applied every other setting and entry. This
    # is None from a node that applies or refuses a command whole.
    refusals: Annotated[tuple[Refusal, ...], msgspec.Meta(max_length=MAX_WATCHED)] | None = None


class Upload(msgspec.Struct, Generic[Body], rename=WIRE_NAMES):
    """One request from a node: its status, and records with their sequence numbers."""

    version: Literal[2]
    snapshot: StatusSnapshot
    records: Annotated[list[tuple[Count, Body]], msgspec.Meta(max_length=MAX_RECORDS)]
    trouble: Sentence = ""  # why the node cannot commit
    stream: StreamName | None = None  # only if the node has several streams
    writer: Word = ""  # the decoder id of the process that wrote the records
    after: Count = 0  # `records` has every record of the outbox from this number to its last
    sent_ns: Nanoseconds | None = None  # by the node's clock
    # The decoder history, which ends with the running process. It is sent when central may lack it.
    decoder_history: Annotated[
        list[DecoderStart], msgspec.Meta(max_length=MAX_DECODER_HISTORY)
    ] = []
    # The longest `Ack.upload_every_s` that the node obeys. None if it ignores that field.
    longest_pace_s: Amount | None = None
    # All the clips of the stream. They are listed when they change, and when central may lack them.
    clips: Annotated[tuple[Clip, ...], msgspec.Meta(max_length=MAX_LISTED)] | None = None


class Ack(msgspec.Struct, rename=WIRE_NAMES):
    """Central's answer to an upload."""

    ledger_id: Word  # of the upload
    # Central has the outbox up to this sequence number, which goes back if central loses records.
    cursor: Count
    commands: list[Command] = []
    newest_ns: Nanoseconds | None = None  # the capture time that the records up to `cursor` reach
    wants_decoder_history: bool = False  # central lacks the decoder history, and has stored nothing
    clock_error_s: float | None = None  # by which the node's clock is ahead of central's
    notice: Sentence = ""  # for the node's operator
    # A busy central asks for fewer and larger uploads, with this long between two of them.
    upload_every_s: Amount | None = None
    wanted_clip: WantedClip | None = None
    clip_request: Word = ""  # the id of an operator's request for a clip of the present
