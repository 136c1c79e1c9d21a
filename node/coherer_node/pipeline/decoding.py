"""The decoder stage's inner loop: link, dispatcher and worker, on the thread that receives."""

import contextlib
import socket
import time
from concurrent.futures import Future
from typing import NamedTuple

import zmq

from coherer_decoder.messages import Decoded, Observation, target_names
from coherer_node.link.sockets import ReceivingEnd
from coherer_node.pipeline.worker import Worker
from coherer_queues.kernels import Array
from coherer_queues.queue.dispatcher import Dispatcher, JobKind

IDLE_S = 0.05
CAPPED_S = 0.01  # while frames wait for a rate cap


class JobOutput(NamedTuple):
    messages: Array
    late: bool
    observations: list[Observation]
    missions: Array  # of each message, as its frame has it
    frames: Array  # that were tried


class DecodingLoop:
    def __init__(self, link: ReceivingEnd, dispatcher: Dispatcher, worker: Worker) -> None:
        self.link, self.dispatcher, self.worker = link, dispatcher, worker
        self._work: Future[tuple[Decoded, list[Observation]]] | None = None
        self._wake_sender, self._wake_receiver = socket.socketpair()
        self._wake_sender.setblocking(False)
        self._poller = zmq.Poller()
        self._poller.register(link.socket, zmq.POLLIN)
        self._poller.register(self._wake_receiver.fileno(), zmq.POLLIN)

    @property
    def idle(self) -> bool:
        return self.dispatcher.in_memory == 0 and self._work is None

    def wake(self, *_: object) -> None:
        """Cut the present wait short. Any thread may call this."""
        with contextlib.suppress(OSError):
            self._wake_sender.send(b"!")

    def step(self, idle_s: float = IDLE_S) -> JobOutput | None:
        """Wait for news and act on it. Returns what a job gave, if one has ended."""
        dispatcher, output = self.dispatcher, None
        waiting = self._work is None and (dispatcher.depth or dispatcher.spill.frames)
        ready = dict(self._poller.poll(round(1000 * (CAPPED_S if waiting else idle_s))))
        if self._wake_receiver.fileno() in ready:
            self._wake_receiver.recv(4096)
        if self._work and self._work.done() and dispatcher.job:
            ((messages, promising), observations), kind = self._work.result(), dispatcher.job.kind
            frames = dispatcher.job.batch.frames
            missions = frames["mission"][messages["frame"]]
            dispatcher.learn_names(target_names(messages))
            dispatcher.finish(messages["frame"], messages["target"], promising, time.monotonic_ns())
            self._work = None
            if kind is not JobKind.PROBE:
                output = JobOutput(messages, kind is JobKind.LATE, observations, missions, frames)
        if self.link.socket in ready:
            self.link.receive()
        now_ns = time.monotonic_ns()
        dispatcher.tick(now_ns)
        if job := dispatcher.next_job(now_ns):
            self._work = self.worker.start(job, yielding=now_ns < self.link.behind_until_ns)
            self._work.add_done_callback(self.wake)
        self.link.grant()
        return output

    def close(self) -> None:
        self.worker.close()
        for end in (self.link, self._wake_sender, self._wake_receiver):
            end.close()
