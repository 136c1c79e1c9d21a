"""The decoder stage's inner loop: link, dispatcher and worker, on the thread that receives."""

import contextlib
import math
import socket
import time
from concurrent.futures import Future
from typing import NamedTuple

import zmq

from coherer_core.efforts import EFFORTS, EffortChoice
from coherer_core.kernels import Array
from coherer_decoder.messages import Observation, hidden_behind, target_names
from coherer_node.config.plan import Plan
from coherer_node.link.sockets import ReceivingEnd
from coherer_node.pipeline.worker import Work, Worker
from coherer_node.system.cpu_limit import CpuLimit
from coherer_queues.ledger.ledger import Ledger
from coherer_queues.queue.dispatcher import Dispatcher
from coherer_queues.queue.governor import Governor
from coherer_queues.queue.jobs import JobKind
from coherer_queues.queue.service_rate import MAX_JOB_FRAMES
from coherer_queues.queue.spill import Spill

IDLE_S = 0.05
CAPPED_S = 0.01  # while frames wait for a rate cap
LIMITED_SHARE = 0.5  # of a limit on CPU, that jobs are taken to get


class JobOutput(NamedTuple):
    messages: Array
    late: bool
    observations: list[Observation]
    missions: Array  # of each message, as its frame has it
    frames: Array  # that were tried


def live_dispatcher(
    plan: Plan, threads: int, ledger: Ledger | None = None, spill: Spill | None = None
) -> Dispatcher:
    settings = plan.settings
    return Dispatcher(
        settings.queue,
        settings.classes,
        governor=Governor(settings.decoder.effort, sheds=True, near=not settings.link.listen),
        max_frames_per_s=settings.decoder.max_frames_per_s,
        job_frames=threads if plan.protocol.slow_frames else MAX_JOB_FRAMES,
        ledger=ledger,
        spill=spill or Spill(settings.spill),
    )


class DecodingLoop:
    def __init__(
        self, link: ReceivingEnd, dispatcher: Dispatcher, worker: Worker,
        limit: CpuLimit | None = None,
    ) -> None:  # fmt: skip
        self.link, self.dispatcher, self.worker, self._limit = link, dispatcher, worker, limit
        self._work: Future[Work] | None = None
        self._wake_sender, self._wake_receiver = socket.socketpair()
        self._wake_sender.setblocking(False)
        self._poller = zmq.Poller()
        self._poller.register(self._wake_receiver.fileno(), zmq.POLLIN)

    @property
    def idle(self) -> bool:
        return self.dispatcher.in_memory == 0 and self._work is None

    def set_work(self, effort: EffortChoice, max_cpu: float | None) -> None:
        """For both stages."""
        assert self._limit
        dispatcher, receiver = self.dispatcher, self.link.receiver
        dispatcher.set_effort(effort)
        receiver.effort, receiver.capacity = (
            EFFORTS[dispatcher.governor.ceiling],
            dispatcher.rules.max_frames,
        )
        receiver.max_cpu = self._limit.cores = max_cpu

    def wake(self, *_: object) -> None:
        """Cut the present wait short. Any thread may call this."""
        with contextlib.suppress(OSError):
            self._wake_sender.send(b"!")

    def _patience_s(self, idle_s: float) -> float:
        """Each wake costs CPU, so it sleeps until there is something to do."""
        dispatcher, now_ns = self.dispatcher, time.monotonic_ns()
        if dispatcher.governor.holds:
            idle_s = min(idle_s, dispatcher.governor.held_for_s)
        if self._work or not (dispatcher.depth or dispatcher.spill.frames):
            return idle_s
        resting_s = (dispatcher.pace.resting_until_ns - now_ns) * 1e-9
        return min(resting_s if resting_s > 0 else CAPPED_S, idle_s)

    def _finish(self, work: Work) -> JobOutput:
        dispatcher, messages, now_ns = self.dispatcher, work.messages, time.monotonic_ns()
        job = dispatcher.job
        assert job
        frames, gave = job.batch.frames, messages["frame"]
        busy_ns = now_ns - job.started_ns
        rest_ns = dispatcher.governor.rest_ns(work.cpu_s, busy_ns * 1e-9)
        # A rest for a limit also pays for the DSP stage's work, so it says little of the job.
        owed_ns, cost_ns = self._limit.charge(now_ns) if self._limit else (0, 0)
        dispatcher.pace.resting_until_ns = now_ns + max(rest_ns, owed_ns)
        busy_ns = max(busy_ns + rest_ns, round(cost_ns / LIMITED_SHARE))
        dispatcher.learn_names(target_names(messages))
        dispatcher.finish(
            gave, messages["target"], now_ns, work.comparison, hidden_behind(messages), busy_ns
        )
        late = job.kind is JobKind.LATE
        return JobOutput(messages, late, work.observations, frames["mission"][gave], frames)

    def step(self, idle_s: float = IDLE_S) -> JobOutput | None:
        """Wait for news and act on it. Returns what a job gave, if one has ended."""
        dispatcher, output = self.dispatcher, None
        self._poller.register(self.link.socket, 0 if dispatcher.governor.holds else zmq.POLLIN)
        ready = dict(self._poller.poll(math.ceil(1000 * self._patience_s(idle_s))))
        if self._wake_receiver.fileno() in ready:
            self._wake_receiver.recv(4096)
        if self._work and self._work.done():
            output, self._work = self._finish(self._work.result()), None
        if self.link.socket in ready:
            self.link.receive()
        now_ns = time.monotonic_ns()
        dispatcher.tick(now_ns)
        if job := dispatcher.next_job(now_ns):
            self._work = self.worker.start(job)
            self._work.add_done_callback(self.wake)
        self.link.grant()
        return output

    def close(self) -> None:
        self.worker.close()
        for end in (self.link, self._wake_sender, self._wake_receiver):
            end.close()
