"""The link's rules, with no socket and no clock of their own.

    DSP stage                          decoder
        ── Hello(run, oldest) ──────────►      whenever it has heard nothing for a while
        ◄── Grant(next, limit, rewind) ──      to each Hello, each batch, and each change
        ── batch number next … limit-1 ──►

A grant is absolute, so one that is lost or repeated does no harm. The DSP stage keeps a batch
until a grant's `next` has passed it. It keeps the batch's blind time and listening time for
longer, and sends them again if the decoder starts anew without them.

A frame goes to at most one boot of the decoder. A boot that died may have written the frame's
messages, so the next boot must not count the frame as dropped. It counts the frame as unknown.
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
from coherer_core.records.gaps import Count, Gap, Word, merge_into, word
from coherer_core.records.reasons import Reason
from coherer_core.uplink.exchange import Cores, Gain
from coherer_core.uplink.status import Radio
from coherer_queues.ledger.estimates import summarise
from coherer_queues.queue.sampling import SampleRequest
from coherer_queues.queue.shedding import PATIENCE_S
from coherer_queues.queue.throttle import Allowance, Throttle

WINDOW = 4  # batches in flight
HELLO_NS = 250_000_000
SPECTRUM_NS = 500_000_000  # between spectra, while they are asked for
WATERFALL_NS = 150_000_000  # likewise, for a waterfall
LAG_S = 0.1  # of the stage, past which it tells of that even with no frame to send
BUFFER_NS = 2 * 10**9  # enough for a decoder to restart; beyond it, frames are dropped
BUFFER_BYTES = 64 << 20
UP_NS = 10**9  # for which a decoder counts as up, after a grant
MAX_MESSAGE_BYTES = 64 << 10
MAX_DEAD_RUNS = 16
MAX_WAITING_GAPS = 20_000  # for a decoder that is away. Past this, they merge across buckets.
BLIND_KEPT_NS = 600 * 10**9  # longer than a decoder goes without a commit, unless its disk fails
# At 20 batches a second this is 200 s, in under 1 MB. Synced commits are at most 15 s apart.
KEPT_SPANS = 4096


class Hello(msgspec.Struct, frozen=True, tag="hello-1"):
    run: Word
    oldest: Count  # the first batch that the stage still has
    # For a decoder on another machine, which cannot read the tallies: what dead runs produced.
    dead: Annotated[dict[Word, wire.Produced], msgspec.Meta(max_length=MAX_DEAD_RUNS)] = {}


class Grant(msgspec.Struct, frozen=True, tag="grant-1"):
    boot: Word  # random at each start of the decoder
    run: Word
    next: Count
    limit: Count
    rewind: bool = False  # it answers a Hello: send again from `next`
    allowance: Allowance | None = None
    effort: Word | None = None  # the decoder's, which overrides the stage's own
    capacity: Count | None = None  # of the queue, in frames, likewise
    version: Count = 1  # of batches, the latest that the decoder reads
    spectrum: bool = False  # someone is looking at it
    gain_db: Gain | None = None  # if an operator has set it
    committed: Count | None = None  # batches of the run that the ledger held at this boot
    max_cpu: Cores | None = None  # the decoder's, which a stage on its machine shares
    shed: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0  # the share of `effort`'s work
    sample: SampleRequest | None = None
    closed: bool = False  # the decoder is stopping, and takes no batch from `next` on


read_hello = msgspec.json.Decoder(Hello).decode
read_grant = msgspec.json.Decoder(Grant).decode


class Kept(NamedTuple):
    header: wire.Header
    batch: Batch
    made_ns: int


def _frames_in(gaps: list[Gap]) -> int:
    return sum(gap.count for gap in gaps if gap.kind == "frames")


def _joined(spans: list[Span]) -> list[Span]:
    """Join each span to the one before it, where the two meet."""
    joined: list[Span] = []
    for span in spans:
        meets = joined and joined[-1].to_ns == span.from_ns
        joined.append(Span(joined.pop().from_ns, span.to_ns) if meets else span)
    return joined


class Sender:
    def __init__(self, signal: Signal, run: str, lossless: bool = False) -> None:
        self.produced = 0
        self.grant: Grant | None = None
        self.dead: dict[str, int] = {}
        # Of the block whose frames are being put.
        self.lag_s, self.is_sample = 0.0, False
        self.effort: EffortName | None = None
        self.cpu_clock: Callable[[], int] | None = None
        self._signal, self._run, self._lossless = signal, run, lossless
        self._throttle = Throttle(run)
        self._kept: deque[Kept] = deque()
        self._kept_bytes = 0
        self._told_blind = deque[tuple[int, int, Gap]](maxlen=MAX_WAITING_GAPS)  # when, and batch
        self._told_listened = deque[tuple[int, Span]](maxlen=KEPT_SPANS)  # with its batch
        # For the next batch's header.
        self._gaps: dict[tuple[object, ...], Gap] = {}
        self._listened: list[Span] = []
        self._spectrum: wire.Spectrum | None = None
        self._spectrum_ns = -SPECTRUM_NS
        self._number = self._to_send = self._covered = 0
        self._never_sent = 0  # the first batch that the decoder's present boot cannot have taken
        self._quiet_since_ns, self._granted_ns = -HELLO_NS, -UP_NS
        self._awaits_grant = False

    @property
    def backlog(self) -> int:
        """Batches that the decoder has not accounted for."""
        return len(self._kept)

    @property
    def unsent(self) -> int:
        return self._number - self._to_send

    def decoder_is_up(self, now_ns: int) -> bool:
        return now_ns - self._granted_ns < UP_NS

    def is_held(self, in_flight: int, lag_s: float, now_ns: int) -> bool:
        """Whether the stage should let its samples wait, as the decoder is not taking batches."""
        return self.backlog > in_flight and lag_s < PATIENCE_S and self.decoder_is_up(now_ns)

    def has_room(self, batch: Batch, now_ns: int) -> bool:
        """Without room, `put` drops the batch's frames."""
        if self._lossless or not self._kept:
            return True
        stale = now_ns - self._kept[0].made_ns > BUFFER_NS
        return not stale and self._kept_bytes + batch.nbytes <= BUFFER_BYTES

    def _thinned(self, batch: Batch, now_ns: int) -> tuple[Batch, list[Gap]]:
        """Throttle the batch, and make gaps for all its frames that are given up."""
        shed = batch.frames["flags"] & GIVEN_UP
        gaps = summarise(batch.frames[shed > 0], Reason.MEMORY, self._run) if shed.any() else []
        if self._lossless or self.is_sample:
            return batch, gaps
        allowance = self.grant.allowance if self.grant else None
        batch, held = self._throttle.apply(batch, allowance, now_ns)
        return batch, gaps + held

    def offer_spectrum(
        self, measure: Callable[[], wire.Spectrum | None], now_ns: int, every_ns: int = SPECTRUM_NS
    ) -> None:
        """Call `measure` for the next batch, if the decoder is there and a spectrum is due."""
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
        self.produced += len(batch)
        if full := not self.has_room(batch, now_ns):
            batch, gaps = Batch.empty(self._signal), summarise(batch.frames, Reason.LINK, self._run)
        else:
            batch, gaps = self._thinned(batch, now_ns)
        for gap in (*blind, *gaps):
            crowded = len(self._gaps) >= MAX_WAITING_GAPS
            merge_into(self._gaps, gap, gap.cause if crowded else gap.key)
        if listened and self._listened and self._listened[-1].to_ns == listened.from_ns:
            self._listened[-1] = Span(self._listened[-1].from_ns, listened.to_ns)
        elif listened and len(self._listened) < MAX_WAITING_GAPS:
            self._listened.append(listened)
        news = len(batch) or self._gaps or radio or self._spectrum or self.lag_s > LAG_S
        if not last and (full or not news):
            return
        waiting, spans, most = list(self._gaps.values()), self._listened, wire.MAX_STRETCHES
        self._gaps, self._listened = {}, []
        # What one header cannot hold goes first. The gaps of this batch's own frames are the last.
        while max(len(waiting), len(spans)) > most:
            ahead = min(max(len(waiting) - most, 0), most)
            produced = self._covered + _frames_in(waiting[:ahead])
            header = self._header(produced, waiting[:ahead], spans[:most])
            self._keep(header, Batch.empty(self._signal), now_ns)
            waiting, spans = waiting[ahead:], spans[most:]
        header = self._header(self.produced, waiting, spans)
        header.radio, header.last = radio, last
        header.lag_s, header.effort, header.sample = self.lag_s, self.effort, self.is_sample
        header.spectrum, self._spectrum = self._spectrum, None
        if radio and self.cpu_clock:
            header.cpu_ns = self.cpu_clock()
        header.names = [word(name) for name in batch.names[: wire.MAX_NAMES]]
        self._keep(header, batch, now_ns)

    def _header(self, produced: int, gaps: list[Gap], listened: list[Span]) -> wire.Header:
        return wire.Header(
            signal=self._signal,
            run=self._run,
            number=self._number,
            first_seq=self._covered,
            produced=produced,
            gaps=gaps,
            listened=list(listened),
        )

    def _keep(self, header: wire.Header, batch: Batch, now_ns: int) -> None:
        self._kept.append(Kept(header, batch, now_ns))
        self._kept_bytes += batch.nbytes
        self._number, self._covered = self._number + 1, header.produced

    def receive(self, data: bytes, now_ns: int) -> None:
        grant = read_grant(data)
        if grant.run != self._run:
            return
        restarted = self.grant is None or grant.boot != self.grant.boot
        while self._kept and self._kept[0].header.number < grant.next:
            header, batch, _ = self._kept.popleft()
            self._kept_bytes -= batch.nbytes
            self._told_blind += (
                (now_ns, header.number, g) for g in header.gaps if g.kind == "blind"
            )
            self._told_listened += ((header.number, Span(*s)) for s in header.listened or ())
        if restarted:
            self._withdraw_sent_frames()
        if restarted and grant.committed is not None:
            self._repeat_blind(grant.committed)
            self._repeat_listened(grant.committed)
        while self._told_blind and now_ns - self._told_blind[0][0] > BLIND_KEPT_NS:
            self._told_blind.popleft()
        oldest = self._number - len(self._kept)
        self._to_send = oldest if grant.rewind or restarted else max(self._to_send, oldest)
        if restarted or grant.closed:
            self._never_sent = oldest
        self.grant, self._awaits_grant = grant, False
        self._quiet_since_ns = self._granted_ns = now_ns

    def _withdraw_sent_frames(self) -> None:
        """Leave only the header of each batch that went to a boot of the decoder that has died.

        The header then skips as many sequence numbers, which the ledger counts as unknown.
        """
        for place, (header, batch, made_ns) in enumerate(list(self._kept)):
            if header.number < self._never_sent:
                header.first_seq = header.produced - _frames_in(header.gaps)
                self._kept[place] = Kept(header, Batch.empty(self._signal), made_ns)
                self._kept_bytes += self._kept[place].batch.nbytes - batch.nbytes

    def _repeat_blind(self, committed: int) -> None:
        """Put blind time that was taken and not committed in the first header that has room."""
        lost: dict[tuple[object, ...], Gap] = {}
        while self._told_blind and self._told_blind[-1][1] >= committed:
            merge_into(lost, self._told_blind.pop()[2])
        later, self._gaps = self._gaps, {}
        for gap in reversed(lost.values()):
            if self._kept and len(self._kept[0].header.gaps) < wire.MAX_STRETCHES:
                self._kept[0].header.gaps.append(gap)
            else:
                merge_into(self._gaps, gap)
        for key, gap in later.items():
            merge_into(self._gaps, gap, key)

    def _repeat_listened(self, committed: int) -> None:
        """Put listening time that was taken and not committed ahead of all that is to be sent."""
        spans: list[Span] = []
        while self._told_listened and self._told_listened[-1][0] >= committed:
            spans.append(self._told_listened.pop()[1])
        spans.reverse()
        for header, _, _ in self._kept:
            spans = _joined([*spans, *(Span(*span) for span in header.listened or ())])
            header.listened, spans = list(spans[: wire.MAX_STRETCHES]), spans[wire.MAX_STRETCHES :]
        self._listened = _joined([*spans, *self._listened])

    def outgoing(self, now_ns: int) -> list[bytes]:
        """Call this only while a decoder is connected, since its batches count as sent."""
        messages, oldest = [], self._number - len(self._kept)
        if now_ns - self._quiet_since_ns >= HELLO_NS:
            messages.append(msgspec.json.encode(Hello(self._run, oldest, self.dead)))
            # A silent decoder may be dead, and a new one must first get the time that it lacks.
            self._quiet_since_ns, self._awaits_grant = now_ns, True
        limit = self.grant.limit if self.grant and not self._awaits_grant else 0
        while self.grant and self._to_send < min(limit, self._number):
            header, batch, made_ns = self._kept[self._to_send - oldest]
            header.waited_ns = now_ns - made_ns
            messages.append(wire.encode(header, batch, 1 if self.grant.version < 2 else 2))
            self._to_send += 1
            self._never_sent = max(self._never_sent, self._to_send)
        return messages


class Receiver:
    """Takes each batch of the present run once, in order."""

    def __init__(self, boot: str, committed: tuple[str, int] | None = None) -> None:
        """`committed` is the last run that the ledger holds, and how many of its batches."""
        self._boot, self._committed = boot, committed
        self.run = ""
        self._next = 0
        self._owed = self._rewind = False
        self.closed = False  # it takes no more batches, and its grants say so
        self._last: object = None
        self.effort: str | None = None
        self.capacity: int | None = None
        self.spectrum = False
        self.gain_db: Gain | None = None
        self.max_cpu: float | None = None

    def _committed_of(self, run: str) -> int | None:
        if self._committed is None:
            return None
        return self._committed[1] if self._committed[0] == run else 0

    def hello(self, hello: Hello) -> None:
        taken = self._next if hello.run == self.run else self._committed_of(hello.run) or 0
        self._next = max(hello.oldest, taken)
        self.run, self._owed, self._rewind = hello.run, True, True

    def accept(self, header: wire.Header) -> bool:
        if self.closed or header.run != self.run or header.number != self._next:
            return False
        self._next += 1
        return True

    def grant(
        self, room: int, allowance: Allowance | None, shed: float = 0.0,
        sample: SampleRequest | None = None,
    ) -> bytes | None:  # fmt: skip
        """The grant for `room` more batches, unless the stage knows all that it would say.

        `shed` changes all the time, so it is no reason for a grant, and waits for the next.
        """
        asked = allowance, self.effort, self.capacity, wire.VERSION, self.spectrum, self.gain_db
        news = self._next, room, asked, self.closed, self.max_cpu, sample and sample.number
        if not self.run or (news == self._last and not self._owed):
            return None
        limit = self._next if self.closed else self._next + room
        grant = Grant(
            self._boot, self.run, self._next, limit, self._rewind, *asked,
            committed=self._committed_of(self.run), closed=self.closed, max_cpu=self.max_cpu,
            shed=round(shed, 3), sample=sample,
        )  # fmt: skip
        self._last, self._owed, self._rewind = news, False, False
        return msgspec.json.encode(grant)
