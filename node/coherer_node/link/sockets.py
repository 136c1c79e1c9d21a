"""The link's two ends over ZeroMQ: the decoder binds a ROUTER, and the DSP stage is a DEALER."""

import contextlib
import secrets
import time
from collections.abc import Callable
from typing import cast

import zmq

from coherer_core import wire
from coherer_core.frames.signal import Signal
from coherer_node.link.intake import Intake
from coherer_node.link.keys import Keys
from coherer_node.system.clocks import Clocks
from coherer_queues.link import credit
from coherer_queues.queue.dispatcher import Dispatcher

QUEUED_MESSAGES = 16  # Credit keeps far fewer in flight. This bounds a peer that ignores credit.
RECONNECT_MS = 20  # short, so that a restarted decoder is found before the stage's buffer fills
LONGEST_TCP_RECONNECT_MS = 1000  # the end of the backoff, which spares a network
DEAD_TCP_S = 10  # of unanswered packets, after which the connection is made anew
# These are plain integers, since arithmetic on ZeroMQ's enums is slow.
EVENTS, POLLIN, POLLOUT = int(zmq.EVENTS), int(zmq.POLLIN), int(zmq.POLLOUT)
NOBLOCK, SNDMORE = int(zmq.NOBLOCK), int(zmq.SNDMORE)


def _socket(
    context: zmq.Context[zmq.Socket[bytes]],
    kind: int,
    max_message_bytes: int,
    address: str,
    keys: Keys | None,
) -> zmq.Socket[bytes]:
    socket = context.socket(kind)
    socket.linger = 0  # A batch that is unsent at the end is sent again, or accounted for.
    socket.sndhwm = socket.rcvhwm = QUEUED_MESSAGES
    socket.maxmsgsize = max_message_bytes
    socket.ipv6 = "[" in address
    socket.tcp_keepalive, socket.tcp_keepalive_idle = 1, DEAD_TCP_S
    socket.tcp_maxrt = 1000 * DEAD_TCP_S
    if keys:
        socket.curve_publickey, socket.curve_secretkey = keys.public, keys.secret
    return socket


def _events(socket: zmq.Socket[bytes]) -> int:
    return cast(int, socket.get(EVENTS))


class SendingEnd:
    """Carries a `Sender`'s hellos and batches to the decoder, and its grants back."""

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
        self._socket.immediate = True  # Queue nothing while no decoder is connected.
        self._socket.reconnect_ivl = RECONNECT_MS
        self._socket.reconnect_ivl_max = LONGEST_TCP_RECONNECT_MS * address.startswith("tcp")
        self._socket.connect(address)

    def pump(self, wait_s: float = 0.0) -> None:
        """Send the batches that have credit, and wait up to `wait_s` for a grant."""
        if not self._exchange() and wait_s and self._socket.poll(round(wait_s * 1000 + 0.499)):
            self._exchange()

    def _exchange(self) -> bool:
        """Read the waiting grants, and send what they allow. Return whether a grant arrived."""
        granted = False
        while (events := _events(self._socket)) & POLLIN:
            self.sender.receive(self._socket.recv(), time.monotonic_ns())
            granted = True
        for message in self.sender.outgoing(time.monotonic_ns()) if events & POLLOUT else ():
            with contextlib.suppress(zmq.Again):  # The next hello makes the stage send it again.
                self._socket.send(message, NOBLOCK)
        return granted

    def close(self) -> None:
        self._socket.close()


class ReceivingEnd(Intake):
    """An `Intake` on a socket. `decoder_id` is random unless it is given."""

    def __init__(
        self,
        context: zmq.Context[zmq.Socket[bytes]],
        address: str,
        takes: Callable[[Signal], bool],
        dispatcher: Dispatcher,
        keys: Keys | None = None,
        decoder_id: str | None = None,
    ) -> None:
        clocks = Clocks(time.time_ns, time.monotonic_ns)
        super().__init__(takes, dispatcher, decoder_id or secrets.token_hex(8), clocks, self._send)
        self.socket = _socket(context, zmq.ROUTER, 2 * wire.MAX_BATCH_BYTES, address, keys)
        if keys:
            from zmq.auth.thread import ThreadAuthenticator  # slow to import, and seldom needed

            self._authenticator = ThreadAuthenticator(context)
            self._authenticator.start()
            self._authenticator.configure_curve_callback("*", keys)
            self.socket.curve_server = True
        self.socket.router_mandatory = True
        self.socket.bind(address.replace("//localhost:", "//127.0.0.1:"))

    def receive(self) -> None:
        """Take the waiting messages, up to half a window, so that the sender always has credit."""
        for taken in range(credit.WINDOW // 2):
            is_held = self.dispatcher.governor.holds_batches
            if taken and (is_held or not _events(self.socket) & POLLIN):
                return
            try:
                peer, *parts = self.socket.recv_multipart(NOBLOCK, copy=False)
            except zmq.Again:
                return
            if len(parts) == 1:
                self.take(peer.bytes, parts[0].buffer)
            else:
                self.refuse("the ZeroMQ message must have exactly one part")

    def _send(self, peer: bytes, grant: bytes) -> None:
        with contextlib.suppress(zmq.ZMQError):  # A stage that misses a grant sends a hello.
            self.socket.send(peer, NOBLOCK | SNDMORE)
            self.socket.send(grant, NOBLOCK)

    def close(self) -> None:
        self.socket.close()
