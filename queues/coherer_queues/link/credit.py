"""Credit-based flow control for both ends of the link. The time is passed in.

    DSP stage (Sender)                     decoder (Receiver)
        ── Hello(dsp_id, oldest) ───────►      whenever no grant has come for a while
        ◄── Grant(next, limit, rewind) ──      after each hello, each batch and each change
        ── batches next … limit-1 ──────►

A grant gives absolute batch numbers, so a lost or repeated grant does no harm. The DSP stage keeps
a batch until a grant's `next` has passed it. The stage keeps the batch's blind time and listening
time for longer, and sends them again if a restarted decoder had not committed them.

A frame is sent to at most one decoder process. A decoder that died may have written the frame's
messages, so the next decoder must not count the frame as dropped. It counts the frame as unknown.
"""

from collections import deque
from collections.abc import Callable
from typing import Annotated, NamedTuple

import msgspec

from coherer_core import wire
from coherer_core.buckets import Span
from coherer_core.efforts import EffortName
from coherer_core.frames.batch import Batch
from coherer_core.frames.header import GIVEN_UP
from coherer_core.frames.signal import Signal
from coherer_core.records.gaps import Count, Gap, Word, merge_into, to_word
from coherer_core.records.reasons import Reason
from coherer_core.uplink.exchange import Cores, Gain
from coherer_core.uplink.status import Radio
from coherer_queues.ledger.frame_gaps import gaps_for_frames
from coherer_queues.queue.probes import ProbeRequest
from coherer_queues.queue.shedding import MAX_HOLD_DELAY_S
from coherer_queues.queue.throttle import Allowance, Throttle

WINDOW = 4  # batches in flight. More would hide frames from the queue's policy.
HELLO_NS = 250_000_000  # without a grant, before the stage sends a hello
SPECTRUM_NS = 500_000_000  # between spectra, while the decoder asks for them
WATERFALL_NS = 150_000_000  # between spectra that are drawn as a waterfall
REPORTED_LAG_S = 0.1  # A stage that lags by more sends a batch to say so, even with no frames.
# The sender's buffer is enough for a decoder to restart. Beyond it, frames are dropped.
BUFFER_NS, BUFFER_BYTES = 2 * 10**9, 64 << 20
DECODER_UP_NS = 4 * HELLO_NS  # for which a decoder counts as up after a grant
MAX_MESSAGE_BYTES = 64 << 10  # of a hello or a grant
MAX_DEAD_STAGES = 16  # in one hello
MAX_WAITING_GAPS = 20_000  # while no decoder takes batches. Further gaps merge across buckets.
BLIND_KEPT_NS = 600 * 10**9  # longer than a decoder goes without a commit, unless its disk fails
# Spans of listening time that are kept for a restarted decoder. At 20 batches a second they cover
# 200 s in under 1 MB, and synced commits are at most 15 s apart.
KEPT_SPANS = 4096


class Hello(msgspec.Struct, frozen=True, tag="hello-1"):
    """A DSP stage's request for a grant."""

    dsp_id: Word = msgspec.field(name="run")
    oldest: Count  # the number of the first batch that the stage still has
    # The frames that each dead DSP stage produced, for a remote decoder, which cannot read tallies.
    dead_stages: Annotated[dict[Word, wire.Produced], msgspec.Meta(max_length=MAX_DEAD_STAGES)] = (
        msgspec.field(name="dead", default_factory=dict)
    )


class Grant(msgspec.Struct, frozen=True, tag="grant-1"):
    """The decoder's permission to send batches `next` to `limit` - 1, with its settings."""

    decoder_id: Word = msgspec.field(name="boot")
    dsp_id: Word = msgspec.field(name="run")
    next: Count
    limit: Count
    rewind: bool = False  # This grant answers a hello, so the stage sends again from `next`.
    allowance: Allowance | None = None  # for the throttle
    effort: Word | None = None  # the decoder's effort, which overrides the stage's own
    capacity: Count | None = None  # the queue's, in frames, which overrides the stage's own
    version: Count = wire.VERSION  # the batch format that the decoder reads
    spectrum: bool = False  # someone is looking at the spectrum
    gain_db: Gain | None = None  # if an operator has set the gain
    committed: Count = 0  # batches of this DSP stage that the ledger held when the decoder started
    max_cpu: Cores | None = None  # the decoder's CPU limit, which a stage on its machine shares
    shed: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0  # the share of the work to leave out
    sample: ProbeRequest | None = None  # a request for a block at the ceiling
    closed: bool = False  # the decoder is stopping, and takes no batch from `next` on


read_hello = msgspec.json.Decoder(Hello).decode
read_grant = msgspec.json.Decoder(Grant).decode


class BufferedBatch(NamedTuple):
    """A batch that no grant has acknowledged yet."""

    header: wire.Header
    batch: Batch
    made_ns: int


def _frames_in(gaps: list[Gap]) -> int:
    return sum(gap.count for gap in gaps if gap.kind == "frames")


def _join_adjacent(spans: list[Span]) -> list[Span]:
    """Join each span to the one before it, where the two meet."""
    joined: list[Span] = []
    for span in spans:
        meets = joined and joined[-1].to_ns == span.from_ns
        joined.append(Span(joined.pop().from_ns, span.to_ns) if meets else span)
    return joined


class Sender:
    """The DSP stage's end: it numbers and buffers batches, and sends them as credit allows.

    With `lossless`, the source can wait, so no frame is throttled or dropped.
    """

    def __init__(self, signal: Signal, dsp_id: str, lossless: bool = False) -> None:
        self.produced = 0  # frames, whether sent or not
        self.grant: Grant | None = None
        self.dead_stages: dict[str, int] = {}  # for each hello
        # These describe the block whose frames are being put.
        self.lag_s, self.is_sample = 0.0, False
        self.effort: EffortName | None = None
        self.cpu_clock: Callable[[], int] | None = None
        self._signal, self._dsp_id, self._lossless = signal, dsp_id, lossless
        self._throttle = Throttle(dsp_id)
        self._buffer: deque[BufferedBatch] = deque()
        self._buffer_bytes = 0
        # Acknowledged, but perhaps not committed: (time, batch number, gap) and (number, span).
        self._sent_blind = deque[tuple[int, int, Gap]](maxlen=MAX_WAITING_GAPS)
        self._sent_listened = deque[tuple[int, Span]](maxlen=KEPT_SPANS)
        # These go in the next batch's header.
        self._gaps: dict[tuple[object, ...], Gap] = {}
        self._listened: list[Span] = []
        self._spectrum: wire.Spectrum | None = None
        self._spectrum_ns = -SPECTRUM_NS
        self._number = self._to_send = 0  # the next batch to make, and the next to send
        self._covered_seq = 0  # the first sequence number that no batch accounts for
        self._never_sent = 0  # the first batch that the present decoder cannot have taken
        self._quiet_since_ns, self._granted_ns = -HELLO_NS, -DECODER_UP_NS
        self._awaits_grant = False

    @property
    def backlog(self) -> int:
        """The number of batches that the decoder has not acknowledged."""
        return len(self._buffer)

    @property
    def unsent(self) -> int:
        """The number of batches that wait for credit."""
        return self._number - self._to_send

    def decoder_is_up(self, now_ns: int) -> bool:
        return now_ns - self._granted_ns < DECODER_UP_NS

    def is_held(self, in_flight: int, lag_s: float, now_ns: int) -> bool:
        """Return whether samples should wait, because the decoder is leaving batches unread."""
        return self.backlog > in_flight and lag_s < MAX_HOLD_DELAY_S and self.decoder_is_up(now_ns)

    def has_room(self, batch: Batch, now_ns: int) -> bool:
        """Return whether the buffer can take the batch. If it cannot, `put` drops the frames."""
        if self._lossless or not self._buffer:
            return True
        stale = now_ns - self._buffer[0].made_ns > BUFFER_NS
        return not stale and self._buffer_bytes + batch.nbytes <= BUFFER_BYTES

    def _throttled(self, batch: Batch, now_ns: int) -> tuple[Batch, list[Gap]]:
        """Throttle the batch. Return it with gaps for the frames throttled or already given up."""
        given_up, gaps = batch.frames["flags"] & GIVEN_UP, []
        if given_up.any():
            gaps = gaps_for_frames(batch.frames[given_up > 0], Reason.MEMORY, self._dsp_id)
        if self._lossless or self.is_sample:
            return batch, gaps
        allowance = self.grant.allowance if self.grant else None
        batch, throttled = self._throttle.apply(batch, allowance, now_ns)
        return batch, gaps + throttled

    def offer_spectrum(
        self, measure: Callable[[], wire.Spectrum | None], now_ns: int, every_ns: int = SPECTRUM_NS
    ) -> None:
        """Call `measure` for the next batch, if the decoder wants a spectrum and one is due."""
        asked = self.grant and self.grant.spectrum and not self.unsent
        if asked and now_ns - self._spectrum_ns >= every_ns:
            self._spectrum, self._spectrum_ns = measure(), now_ns

    def put(
        self,
        batch: Batch,
        blind: list[Gap],
        now_ns: int,
        last: bool = False,
        radio: Radio | None = None,
        listened: Span | None = None,
    ) -> None:
        """Buffer a batch of frames, with the blind time and the listening time of its block.

        If the buffer is full or there is nothing to report, the times wait for a later batch.
        """
        self.produced += len(batch)
        if full := not self.has_room(batch, now_ns):
            gaps = gaps_for_frames(batch.frames, Reason.LINK, self._dsp_id)
            batch = Batch.empty(self._signal)
        else:
            batch, gaps = self._throttled(batch, now_ns)
        for gap in (*blind, *gaps):
            crowded = len(self._gaps) >= MAX_WAITING_GAPS
            merge_into(self._gaps, gap, gap.cause_key if crowded else gap.exact_key)
        if listened and self._listened and self._listened[-1].to_ns == listened.from_ns:
            self._listened[-1] = Span(self._listened[-1].from_ns, listened.to_ns)
        elif listened and len(self._listened) < MAX_WAITING_GAPS:
            self._listened.append(listened)
        news = len(batch) or self._gaps or radio or self._spectrum or self.lag_s > REPORTED_LAG_S
        if not last and (full or not news):
            return
        waiting, spans, per_header = list(self._gaps.values()), self._listened, wire.MAX_SPANS
        self._gaps, self._listened = {}, []
        # Gaps and spans that overflow one header go ahead in empty batches, oldest first.
        while max(len(waiting), len(spans)) > per_header:
            ahead = min(max(len(waiting) - per_header, 0), per_header)
            produced = self._covered_seq + _frames_in(waiting[:ahead])
            header = self._header(produced, waiting[:ahead], spans[:per_header])
            self._append(header, Batch.empty(self._signal), now_ns)
            waiting, spans = waiting[ahead:], spans[per_header:]
        header = self._header(self.produced, waiting, spans)
        header.radio, header.last = radio, last
        header.lag_s, header.effort, header.is_sample = self.lag_s, self.effort, self.is_sample
        header.spectrum, self._spectrum = self._spectrum, None
        if radio and self.cpu_clock:
            header.cpu_ns = self.cpu_clock()
        header.names = [to_word(name) for name in batch.names[: wire.MAX_NAMES]]
        self._append(header, batch, now_ns)

    def _header(self, produced: int, gaps: list[Gap], listened: list[Span]) -> wire.Header:
        return wire.Header(
            signal=self._signal,
            dsp_id=self._dsp_id,
            number=self._number,
            first_seq=self._covered_seq,
            produced=produced,
            gaps=gaps,
            listened=list(listened),
        )

    def _append(self, header: wire.Header, batch: Batch, now_ns: int) -> None:
        self._buffer.append(BufferedBatch(header, batch, now_ns))
        self._buffer_bytes += batch.nbytes
        self._number, self._covered_seq = self._number + 1, header.produced

    def receive(self, data: bytes, now_ns: int) -> None:
        """Act on a grant: free the acknowledged batches, and prepare for a restarted decoder."""
        grant = read_grant(data)
        if grant.dsp_id != self._dsp_id:
            return
        restarted = self.grant is None or grant.decoder_id != self.grant.decoder_id
        while self._buffer and self._buffer[0].header.number < grant.next:
            header, batch, _ = self._buffer.popleft()
            self._buffer_bytes -= batch.nbytes
            self._sent_blind += (
                (now_ns, header.number, g) for g in header.gaps if g.kind == "blind"
            )
            self._sent_listened += ((header.number, Span(*s)) for s in header.listened or ())
        if restarted:
            self._withdraw_sent_frames()
            self._repeat_blind(grant.committed)
            self._repeat_listened(grant.committed)
        while self._sent_blind and now_ns - self._sent_blind[0][0] > BLIND_KEPT_NS:
            self._sent_blind.popleft()
        oldest = self._number - len(self._buffer)
        self._to_send = oldest if grant.rewind or restarted else max(self._to_send, oldest)
        if restarted or grant.closed:
            self._never_sent = oldest
        self.grant, self._awaits_grant = grant, False
        self._quiet_since_ns = self._granted_ns = now_ns

    def _withdraw_sent_frames(self) -> None:
        """Leave only the header of each batch that was sent to a decoder that has died.

        The header then skips the frames' sequence numbers, which the ledger counts as unknown.
        """
        for place, (header, batch, made_ns) in enumerate(list(self._buffer)):
            if header.number < self._never_sent:
                header.first_seq = header.produced - _frames_in(header.gaps)
                self._buffer[place] = BufferedBatch(header, Batch.empty(self._signal), made_ns)
                self._buffer_bytes += self._buffer[place].batch.nbytes - batch.nbytes

    def _repeat_blind(self, committed: int) -> None:
        """Send again the blind time that the previous decoder acknowledged and did not commit."""
        lost: dict[tuple[object, ...], Gap] = {}
        while self._sent_blind and self._sent_blind[-1][1] >= committed:
            merge_into(lost, self._sent_blind.pop()[2])
        later, self._gaps = self._gaps, {}
        for gap in reversed(lost.values()):
            if self._buffer and len(self._buffer[0].header.gaps) < wire.MAX_SPANS:
                self._buffer[0].header.gaps.append(gap)
            else:
                merge_into(self._gaps, gap)
        for key, gap in later.items():
            merge_into(self._gaps, gap, key)

    def _repeat_listened(self, committed: int) -> None:
        """Send again, ahead of later spans, the listening time that was not committed."""
        spans: list[Span] = []
        while self._sent_listened and self._sent_listened[-1][0] >= committed:
            spans.append(self._sent_listened.pop()[1])
        spans.reverse()
        for header, _, _ in self._buffer:
            spans = _join_adjacent([*spans, *(Span(*span) for span in header.listened or ())])
            header.listened, spans = list(spans[: wire.MAX_SPANS]), spans[wire.MAX_SPANS :]
        self._listened = _join_adjacent([*spans, *self._listened])

    def outgoing(self, now_ns: int) -> list[bytes]:
        """Return the messages that are due. They count as sent, so a decoder must be connected."""
        messages, oldest = [], self._number - len(self._buffer)
        if now_ns - self._quiet_since_ns >= HELLO_NS:
            messages.append(msgspec.json.encode(Hello(self._dsp_id, oldest, self.dead_stages)))
            # A silent decoder may be dead, and its successor first needs the uncommitted time.
            self._quiet_since_ns, self._awaits_grant = now_ns, True
        limit = self.grant.limit if self.grant and not self._awaits_grant else 0
        while self._to_send < min(limit, self._number):
            header, batch, made_ns = self._buffer[self._to_send - oldest]
            header.waited_ns = now_ns - made_ns
            messages.append(wire.encode(header, batch))
            self._to_send += 1
            self._never_sent = max(self._never_sent, self._to_send)
        return messages


class Receiver:
    """The decoder's end: it takes each batch of one DSP stage once, in order, and makes grants."""

    def __init__(self, decoder_id: str, committed: tuple[str, int] = ("", 0)) -> None:
        """`committed` is the ledger's latest DSP stage, and the number of its batches counted."""
        self._decoder_id, self._committed = decoder_id, committed
        self.dsp_id = ""  # of the stage that has the link
        self.closed = False  # the decoder takes no more batches
        self._next = 0
        self._hello_unanswered = False
        self._last_granted: object = None
        # Each grant carries these settings to the DSP stage.
        self.effort: str | None = None
        self.capacity: int | None = None
        self.spectrum = False
        self.gain_db: Gain | None = None
        self.max_cpu: float | None = None

    def _committed_batches(self, dsp_id: str) -> int:
        return self._committed[1] if self._committed[0] == dsp_id else 0

    def hello(self, hello: Hello) -> None:
        """Give the link to the stage that sent the hello."""
        known = hello.dsp_id == self.dsp_id
        taken = self._next if known else self._committed_batches(hello.dsp_id)
        self._next = max(hello.oldest, taken)
        self.dsp_id, self._hello_unanswered = hello.dsp_id, True

    def accept(self, header: wire.Header) -> bool:
        """Return whether this is the batch that is expected, and if so expect the next."""
        if self.closed or header.dsp_id != self.dsp_id or header.number != self._next:
            return False
        self._next += 1
        return True

    def grant(
        self, room: int, allowance: Allowance | None, shed: float = 0.0,
        sample: ProbeRequest | None = None,
    ) -> bytes | None:  # fmt: skip
        """Return a grant for `room` more batches, or None if it would tell the stage nothing new.

        `shed` changes all the time, so a change in it alone causes no grant.
        """
        settings = allowance, self.effort, self.capacity, self.spectrum, self.gain_db, self.max_cpu
        content = self._next, room, settings, self.closed, sample and sample.number
        if not self.dsp_id or (content == self._last_granted and not self._hello_unanswered):
            return None
        grant = Grant(
            decoder_id=self._decoder_id,
            dsp_id=self.dsp_id,
            next=self._next,
            limit=self._next if self.closed else self._next + room,
            rewind=self._hello_unanswered,
            allowance=allowance,
            effort=self.effort,
            capacity=self.capacity,
            spectrum=self.spectrum,
            gain_db=self.gain_db,
            committed=self._committed_batches(self.dsp_id),
            max_cpu=self.max_cpu,
            shed=round(shed, 3),
            sample=sample,
            closed=self.closed,
        )
        self._last_granted, self._hello_unanswered = content, False
        return msgspec.json.encode(grant)
