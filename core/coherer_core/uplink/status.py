"""The status that a node reports about itself: to central, to MQTT and to `coherer status`."""

from enum import StrEnum
from typing import Annotated

import msgspec

from coherer_core.records.gaps import Amount, Count, Decibels, Nanoseconds, Sentence, Word
from coherer_core.records.totals import Totals


class GainChange(msgspec.Struct, frozen=True):
    """One change of the radio's gain, and the reason for it."""

    at_ns: Nanoseconds
    from_db: Decibels
    to_db: Decibels
    reason: Sentence

    @property
    def text(self) -> str:
        return f"gain changed from {self.from_db:g} to {self.to_db:g} dB: {self.reason}"


class Radio(msgspec.Struct, frozen=True):
    """The levels of the radio's samples, which tell a deaf radio from a quiet sky."""

    noise_dbfs: Decibels = -200.0
    clipped_share: Amount = 0.0
    dead: bool = False  # too little noise for any working radio
    advice: Sentence = ""  # how the gain should be changed
    trouble: Sentence = ""  # why there are no samples
    loud_share: Amount = 0.0  # the share of samples that 6 dB more gain would clip
    gain_db: Decibels | None = None  # if it is known
    auto_gain: bool = False
    gain_change: GainChange | None = None  # the latest change


class Received(msgspec.Struct, frozen=True):
    """The counts of messages that other receivers have sent since the decoder started."""

    merged: Count
    duplicates: Count
    rejected: Count


class Feed(msgspec.Struct, frozen=True, omit_defaults=True):
    """A port that the node serves, an address that it sends to, or one consumer of a port."""

    name: Sentence
    consumers: Count  # connected now
    lost_messages: Count  # since the decoder started
    received: Received | None = None  # only if other receivers send messages to this feed


class Gauges(msgspec.Struct, kw_only=True):
    """The present state of the queue and the spill."""

    policy: Word = ""
    depth_frames: Count = 0
    capacity_frames: Count = 0  # less than the setting, if the decoder is too slow for that many
    depth_bytes: Count = 0
    capacity_bytes: Count = 0
    high_water: Amount = 0.0
    low_water: Amount = 0.0
    pressure: bool = False
    oldest_age_s: Amount = 0.0
    service_frames_per_s: Amount = 0.0
    spill_frames: Count = 0
    spill_bytes: Count = 0


class Cause(msgspec.Struct, frozen=True):
    """The reason for a loss or a backlog, as the node's own measurements show it."""

    text: Sentence  # a noun phrase, such as "a stall of the decoder for 4 s"
    advice: Sentence  # sentences that tell the operator what to do


class Loss(msgspec.Struct, frozen=True, kw_only=True):
    """One episode of loss, which is either in progress or over."""

    messages: Amount = 0.0  # the estimate
    lasted_s: Amount = 0.0
    ago_s: Amount = 0.0  # the time since the last message or sample was lost
    in_bursts: bool = False
    ways: Sentence = ""  # how they were lost, such as "900 frames dropped by the policy snr"
    cause: Cause | None = None


class Source(StrEnum):
    """The reasons for which a decoder gets no frames, other than a fault of the radio."""

    STOPPING = "stopping"  # The node was told to stop.
    ENDED = "ended"  # The file or the pipe has ended.
    DIED = "died"  # The DSP stage has died, and its successor is not ready.
    FAILED = "failed"  # The DSP stage has died so often that the supervisor has given up.
    STALLED = "stalled"
    # These are for a DSP stage on another machine.
    AWAITED = "awaited"  # None has connected.
    LEFT = "left"  # It has sent its last batch.
    CUT_OFF = "cut off"  # It has fallen silent with no last batch.


class Health(msgspec.Struct, kw_only=True):
    """The signs of trouble. The node times them itself, so a wrong wall clock does no harm."""

    radio: Radio | None = None
    no_samples_s: Amount = 0.0
    no_messages_s: Amount = 0.0
    loss_share: Amount = 0.0  # the share of messages lost, over the last minute of the present loss
    losing_s: Amount = 0.0  # the length of that loss so far, or 0 if none is in progress
    spill_growing_s: Amount = 0.0
    starting: bool = False  # the DSP stage has yet to open its input, as when it compiles kernels
    unheard: bool = False  # no message has come since the decoder started
    source: Word = ""  # a `Source`, or a newer node's word; empty while the DSP stage is working
    loss: Loss | None = None  # the latest episode of the last hour
    spill_cause: Cause | None = None  # while the spill grows
    behind_s: Amount = 0.0  # the wait of the oldest live samples or frames that are not decoded
    spill_behind_s: Amount = 0.0  # the time since the capture of the spill's oldest frame


class Backlog(msgspec.Struct, kw_only=True):
    """The size and the age of the records that wait in the outbox."""

    nbytes: Count = 0
    capacity_bytes: Count = 0
    oldest_s: Amount = 0.0
    lost: dict[Word, Count] = {}  # the items given up, by partition
    kept_bytes: Count = 0  # acknowledged, and kept in case central is restored from a backup


class Setup(msgspec.Struct, kw_only=True):
    """The settings in force on the node, and the kinds of command that it takes."""

    protocol: Word = ""
    effort: Word = ""  # the effort in use
    auto_effort: bool = False
    max_frames: Count = 0
    watch: tuple[Word, ...] = ()
    mission: Word = ""
    replay: bool = False
    warn_share: Amount = 0.01
    takes_gain: bool = False  # whether a command may set the gain
    sheds_work: bool = False  # whether it takes `max_cpu`, the effort `auto`, the policy `decimate`
    max_cpu: Amount | None = None  # in cores
    clip_seconds: Amount = 0.0  # the samples that it keeps in memory for clips
    version: Word = ""  # of coherer
    lat: Annotated[float, msgspec.Meta(ge=-90, le=90)] | None = None  # of the antenna
    lon: Annotated[float, msgspec.Meta(ge=-180, le=180)] | None = None


class Uplink(msgspec.Struct, frozen=True):
    """The state of delivery to one reader of the outbox: central or an MQTT broker."""

    name: Word
    trouble: Sentence = ""  # why delivery fails
    clock_error_s: float | None = None  # by which the node's clock is ahead of the reader's
    notice: Sentence = ""  # from the reader, for the node's operator
    set_aside: Count = 0  # the records that the reader has refused since the decoder started


class Submissions(msgspec.Struct, kw_only=True):
    """The fate of every message that was to be submitted to a public database."""

    server: Word = ""  # empty while the node is not set to submit
    trouble: Sentence = ""  # why delivery fails
    sent: Count = 0
    waiting: Count = 0
    withheld: dict[Word, Count] = {}  # by cause
    refused: Count = 0
    last_refusal: Sentence = ""
    given_up: Count = 0  # because the outbox was full or damaged
    waiting_bytes: Count = 0
    last_seq: Count = 0  # the number of the newest row
    live_since_ns: int = 0  # All frames since this time are from live samples. It is 0 if none is.


class Status(msgspec.Struct, kw_only=True):
    """Everything that a node reports about itself at one moment."""

    at_ns: Nanoseconds = 0
    totals: Totals = msgspec.field(default_factory=Totals)
    gauges: Gauges = msgspec.field(default_factory=Gauges)
    health: Health = msgspec.field(default_factory=Health)
    outbox: Backlog = msgspec.field(default_factory=Backlog)
    setup: Setup = msgspec.field(default_factory=Setup)
    feeds: Annotated[list[Feed], msgspec.Meta(max_length=100)] = []
    stopped: bool = False
    ended_by: Sentence = ""  # why the node stopped, unless it was told to
    uplinks: Annotated[list[Uplink], msgspec.Meta(max_length=8)] = []
    submissions: Submissions | None = None  # None if the node has never been set to submit
