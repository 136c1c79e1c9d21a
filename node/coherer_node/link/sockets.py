"""The link's two ends over ZeroMQ: the decoder binds a ROUTER, and the DSP stage is a DEALER."""

import contextlib
import logging
import secrets
import time
from collections import deque
from collections.abc import Callable
from typing import cast

import zmq

from coherer_core import wire
from coherer_core.frames.signal import Signal
from coherer_core.uplink.status import Radio
from coherer_node.link.keys import Keys
from coherer_queues.link import credit
from coherer_queues.queue.dispatcher import Dispatcher

log = logging.getLogger(__name__)

QUEUED_MESSAGES = 16  # credit keeps far fewer in flight; this bounds a peer that ignores it
RECONNECT_MS = 20
WARNING_NS = 10**9
TAKEN_NS = 750_000_000  # a stage that spoke this lately is alive, and keeps the link
STEADY_NS = 2 * 10**9
KEPT_SPECTRA = 12
WATCHED_NS = 3 * 10**9  # for which spectra go on after a request, and for which one is fresh
# Arithmetic on their enums is slow.
EVENTS, POLLIN, POLLOUT = int(zmq.EVENTS), int(zmq.POLLIN), int(zmq.POLLOUT)
DEAD_TCP_S = 10  # of unanswered packets, after which a connection is made anew


def _socket(
    context: zmq.Context[zmq.Socket[bytes]],
    kind: int,
    largest: int,
    address: str,
    keys: Keys | None,
) -> zmq.Socket[bytes]:
    socket = context.socket(kind)
    socket.linger = 0  # what is unsent at the end is sent again or accounted for
    socket.sndhwm = socket.rcvhwm = QUEUED_MESSAGES
    socket.maxmsgsize = largest
    socket.ipv6 = "[" in address
    socket.tcp_keepalive, socket.tcp_keepalive_idle = 1, DEAD_TCP_S
    socket.tcp_maxrt = 1000 * DEAD_TCP_S
    if keys:
        socket.curve_publickey, socket.curve_secretkey = keys.public, keys.secret
    return socket


def _readable(socket: zmq.Socket[bytes]) -> bool:
    return bool(cast(int, socket.get(EVENTS)) & POLLIN)


def _assumed_listening(header: wire.Header, since_last_ns: int) -> list[tuple[int, int]]:
    """A stage that does not say when it listened did so between batches that came in a row."""
    blind = any(gap.kind == "blind" for gap in header.gaps)
    if blind or header.number == 0 or not 0 < since_last_ns <= STEADY_NS:
        return []
    wall_ns = time.time_ns()
    return [(wall_ns - since_last_ns, wall_ns)]


class SendingEnd:
    def __init__(
        self,
        context: zmq.Context[zmq.Socket[bytes]],
        address: str,
        sender: credit.Sender,
        keys: Keys | None = None,
    ) -> None:
        self.sender, sender.cpu_clock = sender, time.process_time_ns
        self._socket = _socket(context, zmq.DEALER, credit.MAX_MESSAGE_BYTES, address, keys)
        if keys:
            self._socket.curve_serverkey = keys.peer
        self._socket.immediate = True  # queue nothing for a decoder that is not there
        self._socket.reconnect_ivl = RECONNECT_MS
        self._socket.reconnect_ivl_max = 1000 if address.startswith("tcp") else 0
        self._socket.connect(address)

    def pump(self, wait_s: float = 0.0) -> None:
        """Send what may be sent, and wait up to `wait_s` for grants."""
        if not self._exchange() and wait_s and self._socket.poll(round(wait_s * 1000 + 0.499)):
            self._exchange()

    def _exchange(self) -> bool:
        """Returns whether a grant had come."""
        granted = False
        while _readable(self._socket):
            self.sender.receive(self._socket.recv(), time.monotonic_ns())
            granted = True
        connected = cast(int, self._socket.get(EVENTS)) & POLLOUT
        for message in self.sender.outgoing(time.monotonic_ns()) if connected else ():
            with contextlib.suppress(zmq.Again):  # the next Hello brings it back
                self._socket.send(message, zmq.NOBLOCK)
        return granted

    def close(self) -> None:
        self._socket.close()


class ReceivingEnd:
    """Gives batches to the dispatcher, and credit as soon as they are admitted or dropped."""

    def __init__(
        self,
        context: zmq.Context[zmq.Socket[bytes]],
        address: str,
        takes: Callable[[Signal], bool],
        dispatcher: Dispatcher,
        keys: Keys | None = None,
    ) -> None:
        self.ended = False  # the run's last batch has come
        self.receiver = credit.Receiver(secrets.token_hex(8), dispatcher.ledger.taken_before)
        self.socket = _socket(context, zmq.ROUTER, 2 * wire.MAX_BATCH_BYTES, address, keys)
        if keys:
            from zmq.auth.thread import ThreadAuthenticator  # slow to import, and seldom needed

            self._authenticator = ThreadAuthenticator(context)
            self._authenticator.start()
            self._authenticator.configure_curve_callback("*", keys)
            self.socket.curve_server = True
        self.socket.router_mandatory = True
        self.socket.bind(address.replace("//localhost:", "//127.0.0.1:"))
        self._takes, self._dispatcher = takes, dispatcher
        self.on_batch: Callable[[wire.Header], None] = lambda _: None  # once it is accounted for
        self.radio: Radio | None = None
        self.heard_ns = time.monotonic_ns()  # when the last batch came
        self.dsp_cpu_ns = 0  # that DSP stages have used since they first reported to us
        self._cpu_told = "", 0  # the run, and its own figure
        self._spectrum: tuple[wire.Spectrum | None, int] = None, 0  # with the time that it came
        self.spectra = deque[tuple[int, wire.Spectrum]](maxlen=KEPT_SPECTRA)  # with capture times
        self._watched_until_ns = 0
        self._peer = b""
        self._warned_ns, self._spoke_ns = -WARNING_NS, -TAKEN_NS

    def watch_spectrum(self) -> wire.Spectrum | None:
        """Ask for spectra for a while, and return the last if it is fresh. Any thread may call."""
        (spectrum, came_ns), now_ns = self._spectrum, time.monotonic_ns()
        self._watched_until_ns = now_ns + WATCHED_NS
        return spectrum if now_ns - came_ns < WATCHED_NS else None

    def receive(self) -> None:
        """Take in what has come, up to half a window, so that the sender never runs dry."""
        for taken in range(credit.WINDOW // 2):
            if taken and (self._dispatcher.governor.holds or not _readable(self.socket)):
                return
            try:
                peer, *parts = self.socket.recv_multipart(zmq.NOBLOCK, copy=False)
            except zmq.Again:
                return
            now_ns = time.monotonic_ns()
            try:
                if len(parts) != 1:
                    raise wire.BadBatchError("it has several parts")
                self._take(peer.bytes, parts[0].buffer, now_ns)
            except (ValueError, RecursionError) as error:
                self._dispatcher.ledger.totals.refused_batches += 1
                if now_ns - self._warned_ns >= WARNING_NS:
                    self._warned_ns = now_ns
                    log.warning("refused a batch: %s", error)

    def _take(self, peer: bytes, data: memoryview, now_ns: int) -> None:
        if bytes(data[:1]) == b"{" and len(data) <= credit.MAX_MESSAGE_BYTES:
            hello = credit.read_hello(data)
            if hello.run != self.receiver.run:
                taken = not self.ended and now_ns - self._spoke_ns < TAKEN_NS
                if taken or self._dispatcher.in_memory:  # the last run's frames go first
                    return
                self.ended = False
            self.receiver.hello(hello)
            self._peer, self._spoke_ns = peer, now_ns
            for run, produced in hello.dead.items():
                self._dispatcher.ledger.settle(run, produced)
            return
        header, batch = wire.decode(data)
        if self.receiver.accept(header):
            if header.listened is None:
                header.listened = _assumed_listening(header, now_ns - self.heard_ns)
            self.ended, self.heard_ns, self._spoke_ns = header.last, now_ns, now_ns
            self.radio = header.radio or self.radio
            if header.spectrum:
                self._spectrum = header.spectrum, now_ns
                self.spectra.extend((to, header.spectrum) for _, to in (header.listened or [])[-1:])
            if header.cpu_ns is not None:
                run, cpu_ns = self._cpu_told
                self.dsp_cpu_ns += max(header.cpu_ns - cpu_ns, 0) if run == header.run else 0
                self._cpu_told = header.run, header.cpu_ns
            if not self._takes(header.signal):
                raise wire.BadBatchError(f"this stream cannot decode {header.signal}")
            self._dispatcher.receive(header, batch, now_ns)
            self.on_batch(header)

    def grant(self) -> None:
        self.receiver.spectrum = time.monotonic_ns() < self._watched_until_ns
        dispatcher = self._dispatcher
        room = credit.WINDOW - len(dispatcher.whole_batches)
        shed, sample = dispatcher.governor.share, dispatcher.losses.sampler.request
        if grant := self.receiver.grant(room, dispatcher.allowance(), shed, sample):
            with contextlib.suppress(zmq.ZMQError):  # a stage that is gone or stuck will ask again
                self.socket.send_multipart([self._peer, grant], zmq.NOBLOCK)

    def close(self) -> None:
        self.socket.close()
