"""The decoder stage's side of the link, with no socket: hellos and batches in, and grants out."""

import logging
from collections import deque
from collections.abc import Callable

from coherer_core import wire
from coherer_core.buckets import SECOND_NS
from coherer_core.frames.signal import Signal
from coherer_core.records.reasons import OVERRUN
from coherer_core.uplink.status import Radio
from coherer_node.link.clock_jumps import ClockJumps
from coherer_node.system.clocks import Clocks
from coherer_queues.link import credit
from coherer_queues.queue.dispatcher import Dispatcher

log = logging.getLogger(__name__)

WARNING_INTERVAL_NS = SECOND_NS  # so that a stream of bad batches cannot flood the log
# A DSP stage that has spoken within this time keeps the link against a second stage. A live stage
# speaks at least at each hello, so this allows for two lost hellos. More delays a restarted stage.
PEER_TIMEOUT_NS = 3 * credit.HELLO_NS
# A stage that does not report its listening time is taken to have listened between two batches
# that arrive within this time.
ASSUMED_LISTENING_NS = 2 * SECOND_NS
# A working DSP stage sends a batch about once a second, and a working decoder makes a status as
# often. A longer pause of either is a stall.
STALL_NS = 1_600_000_000
LONG_AGO_NS = -(2**62)
RADIO, DRIVER = "radio", "driver"
BLIND_WAYS = OVERRUN, DRIVER, RADIO  # the causes of blind time that count as a loss
KEPT_SPECTRA = 12  # about 2 s of a waterfall, so that a page that polls misses no line
SPECTRUM_WATCH_NS = 3 * SECOND_NS  # for which one request keeps spectra coming, and one is fresh


class Intake:
    """Gives batches to the dispatcher, and grants credit once their frames are admitted or dropped.

    `takes` says whether this stream can decode a signal. `reply` sends a message to a peer, which
    is the transport's address for a DSP stage.
    """

    def __init__(
        self, takes: Callable[[Signal], bool], dispatcher: Dispatcher, decoder_id: str,
        clocks: Clocks, reply: Callable[[bytes, bytes], None],
    ) -> None:  # fmt: skip
        self._takes, self.dispatcher, self._clocks, self._reply = takes, dispatcher, clocks, reply
        self.receiver = credit.Receiver(decoder_id, dispatcher.ledger.counted_batches_at_start)
        # Called with each batch's header, once the ledger has counted the batch.
        self.on_batch: Callable[[wire.Header], None] = lambda _: None
        self.ended = False  # the DSP stage has sent its last batch
        self.radio: Radio | None = None
        self.clock_jumps = ClockJumps()
        self.last_batch_ns = clocks.monotonic_ns()  # the arrival of the latest batch
        # These are the signs from which the health monitor finds the cause of a loss.
        self.lag_s = 0.0  # the time for which the latest batch's samples and frames had waited
        self.blind_s: dict[str, float] = {}  # by cause
        self.pause_ns, self.resumed_ns = 0, LONG_AGO_NS  # the batches' last stall: length and end
        self.replaced_ns = LONG_AGO_NS  # when a DSP stage last took the place of another
        self.rejoined_ns = LONG_AGO_NS  # when this decoder took over a stage from another decoder
        self.at_cpu_limit: Callable[[], bool] = lambda: False
        self._sender_id = ""  # of the DSP stage that sent the latest batch
        self.dsp_cpu_ns = 0  # CPU time of all DSP stages, since each first reported it
        self._last_cpu_report = "", 0  # a DSP stage's id, and its total CPU time
        self._spectrum: tuple[wire.Spectrum | None, int] = None, 0  # with its time of arrival
        self.spectra = deque[tuple[int, wire.Spectrum]](maxlen=KEPT_SPECTRA)  # with capture times
        self._watched_until_ns = 0
        self._peer = b""
        self._warned_ns, self.peer_spoke_ns = -WARNING_INTERVAL_NS, -PEER_TIMEOUT_NS

    def watch_spectrum(self) -> wire.Spectrum | None:
        """Ask the DSP stage for spectra, and return the latest if it is fresh. Thread-safe."""
        (spectrum, arrived_ns), now_ns = self._spectrum, self._clocks.monotonic_ns()
        self._watched_until_ns = now_ns + SPECTRUM_WATCH_NS
        return spectrum if now_ns - arrived_ns < SPECTRUM_WATCH_NS else None

    def take(self, peer: bytes, data: bytes | memoryview) -> None:
        """Act on one message from a DSP stage. A bad message is refused whole, and counted."""
        now_ns = self._clocks.monotonic_ns()
        try:
            if bytes(data[:1]) == b"{" and len(data) <= credit.MAX_MESSAGE_BYTES:
                self._take_hello(peer, credit.read_hello(data), now_ns)
            else:
                self._take_batch(data, now_ns)
        except (ValueError, RecursionError) as error:
            self.refuse(str(error))

    def refuse(self, reason: str) -> None:
        """Count a refused batch, and log the reason."""
        now_ns = self._clocks.monotonic_ns()
        self.dispatcher.ledger.totals.refused_batches += 1
        if now_ns - self._warned_ns >= WARNING_INTERVAL_NS:
            self._warned_ns = now_ns
            log.warning("refused a batch: %s", reason)

    def _take_hello(self, peer: bytes, hello: credit.Hello, now_ns: int) -> None:
        if hello.dsp_id != self.receiver.dsp_id:
            in_use = not self.ended and now_ns - self.peer_spoke_ns < PEER_TIMEOUT_NS
            if in_use or self.dispatcher.in_memory:  # The previous stage's frames go first.
                return
            self.ended = False
        self.receiver.hello(hello)
        self._peer, self.peer_spoke_ns = peer, now_ns
        for dsp_id, produced in hello.dead_stages.items():
            self.dispatcher.ledger.count_dead_dsp(dsp_id, produced)

    def _take_batch(self, data: bytes | memoryview, now_ns: int) -> None:
        header, batch = wire.decode_from_link(data)
        if not self.receiver.accept(header):
            return
        if header.listened is None:
            header.listened = self._assumed_listening(header, now_ns - self.last_batch_ns)
        self._note_timing(header, now_ns)
        self.ended, self.last_batch_ns, self.peer_spoke_ns = header.last, now_ns, now_ns
        self.radio = header.radio or self.radio
        if header.spectrum:
            self._spectrum = header.spectrum, now_ns
            self.spectra.extend((to_ns, header.spectrum) for _, to_ns in header.listened[-1:])
        if header.cpu_ns is not None:
            dsp_id, cpu_ns = self._last_cpu_report
            self.dsp_cpu_ns += max(header.cpu_ns - cpu_ns, 0) if dsp_id == header.dsp_id else 0
            self._last_cpu_report = header.dsp_id, header.cpu_ns
        if not self._takes(header.signal):
            raise wire.BadBatchError(f"this stream cannot decode {header.signal}")
        self.clock_jumps.note(header, batch.frames)
        self.dispatcher.receive(header, batch, now_ns)
        for gap in header.gaps:
            if gap.policy in BLIND_WAYS:
                self.blind_s[gap.policy] = self.blind_s.get(gap.policy, 0.0) + gap.blind_seconds
        self.on_batch(header)

    def _note_timing(self, header: wire.Header, now_ns: int) -> None:
        """Note how late a batch is, and any stall or restart of the DSP stage that it ends."""
        self.lag_s = min(header.lag_s, wire.MAX_BLIND_S) + header.waited_ns * 1e-9
        if self._sender_id and now_ns - self.last_batch_ns > STALL_NS:
            self.pause_ns, self.resumed_ns = now_ns - self.last_batch_ns, now_ns
        if not self._sender_id and header.number:
            self.rejoined_ns = now_ns
        if self._sender_id not in ("", header.dsp_id):
            self.replaced_ns = now_ns
        self._sender_id = header.dsp_id

    def _assumed_listening(self, header: wire.Header, since_last_ns: int) -> list[tuple[int, int]]:
        """Return the listening time of a batch from an outside program that reports none."""
        blind = any(gap.kind == "blind" for gap in header.gaps)
        if blind or header.number == 0 or not 0 < since_last_ns <= ASSUMED_LISTENING_NS:
            return []
        wall_ns = self._clocks.wall_ns()
        return [(wall_ns - since_last_ns, wall_ns)]

    def grant(self) -> None:
        """Send the DSP stage a grant, if the grant would tell it anything new."""
        self.receiver.spectrum = self._clocks.monotonic_ns() < self._watched_until_ns
        dispatcher = self.dispatcher
        shed, sample = dispatcher.governor.shed_share, dispatcher.losses.sampler.request
        if grant := self.receiver.grant(credit.WINDOW, dispatcher.allowance(), shed, sample):
            self._reply(self._peer, grant)
