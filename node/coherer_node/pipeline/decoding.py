"""The decoder stage's inner loop, which moves frames from the link to the queue to the worker."""

import contextlib
import math
import socket
import time
from concurrent.futures import Future

import zmq

from coherer_node.config.plan import Plan
from coherer_node.link.sockets import POLLIN, ReceivingEnd
from coherer_node.pipeline.dispatching import JobOutput, finish_job
from coherer_node.pipeline.worker import JobResult, Worker
from coherer_node.system.cpu_limit import CpuLimit
from coherer_queues.ledger.ledger import Ledger
from coherer_queues.queue.dispatcher import Dispatcher
from coherer_queues.queue.governor import Governor
from coherer_queues.queue.jobs import Job
from coherer_queues.queue.service_rate import MAX_JOB_FRAMES
from coherer_queues.queue.spill import Spill

IDLE_S = 0.05  # the longest sleep, unless the caller gives one
RATE_CAP_POLL_S = 0.01  # between attempts to start a job, while frames wait for a rate cap
# A job that should take less than this may run on the loop's own thread, which saves waking another
# thread and being woken by it. The link and the status wait meanwhile.
BRIEF_JOB_S = 0.015


def live_dispatcher(
    plan: Plan, threads: int, ledger: Ledger | None = None, spill: Spill | None = None
) -> Dispatcher:
    """Return the dispatcher of a live stream, which sheds work and drops frames to keep up."""
    settings = plan.settings
    return Dispatcher(
        settings.queue,
        settings.classes,
        governor=Governor(settings.decoder.effort, sheds=True, shares_cpu=not settings.link.listen),
        max_frames_per_s=settings.decoder.max_frames_per_s,
        job_frames=threads if plan.protocol.slow_frames else MAX_JOB_FRAMES,
        least_job_frames=plan.protocol.least_job_frames,
        ledger=ledger,
        spill=spill or Spill(settings.spill),
    )


class DecodingLoop:
    """Runs on the thread that receives batches. The worker decodes on threads of its own.

    With `runs_brief_jobs`, an idle node decodes each batch on this thread as it arrives.
    """

    def __init__(
        self, link: ReceivingEnd, dispatcher: Dispatcher, worker: Worker,
        limit: CpuLimit | None = None, runs_brief_jobs: bool = False,
    ) -> None:  # fmt: skip
        self._runs_brief_jobs, self._has_finished_a_job = runs_brief_jobs, False
        self.link, self.dispatcher, self.worker, self._limit = link, dispatcher, worker, limit
        self._running_job: Future[JobResult] | None = None
        self._slowed_until_ns: int | None = None  # when a slower machine would end the finished job
        self._wake_sender, self._wake_receiver = socket.socketpair()
        self._wake_sender.setblocking(False)
        self._poller = zmq.Poller()
        self._poller.register(self._wake_receiver.fileno(), POLLIN)

    @property
    def idle(self) -> bool:
        return self.dispatcher.in_memory == 0 and self._running_job is None

    def wake(self, *_: object) -> None:
        """End the wait in `step` early. Any thread may call this method."""
        with contextlib.suppress(OSError):
            self._wake_sender.send(b"!")

    def _sleep_s(self, idle_s: float) -> float:
        """Return the time until there is work to do. Each needless wake-up would cost CPU."""
        dispatcher, now_ns = self.dispatcher, time.monotonic_ns()
        if dispatcher.governor.holds_batches:
            idle_s = min(idle_s, dispatcher.governor.hold_left_s)
        if self._slowed_until_ns is not None:
            return min(max(self._slowed_until_ns - now_ns, 0) * 1e-9, idle_s)
        if self._running_job or not (dispatcher.depth or dispatcher.spill.frames):
            return idle_s
        resting_s = (dispatcher.service_rate.resting_until_ns - now_ns) * 1e-9
        return min(resting_s if resting_s > 0 else RATE_CAP_POLL_S, idle_s)

    def _job_has_ended(self) -> bool:
        """Return whether the job has ended. On a slowed machine, its result is held until then."""
        now_ns, is_done = time.monotonic_ns(), self._running_job and self._running_job.done()
        is_held = self._slowed_until_ns is not None
        slowed_ns = self._limit.slowed_ns(now_ns, aside=is_held) if self._limit else 0
        if is_done and not is_held:
            self._slowed_until_ns = now_ns + slowed_ns
        return self._slowed_until_ns is not None and now_ns >= self._slowed_until_ns

    def _finish_job(self, result: JobResult) -> JobOutput:
        self._slowed_until_ns, self._has_finished_a_job = None, True
        if self._limit:
            result = result._replace(cpu_s=result.cpu_s * self._limit.slower)
            self._limit.cores = self.link.receiver.max_cpu
        return finish_job(self.dispatcher, result, time.monotonic_ns(), self._limit)

    def _is_brief(self, job: Job) -> bool:
        """Return whether a job is short, and no frame, hold or CPU limit needs this thread."""
        dispatcher, limit = self.dispatcher, self._limit
        if not (self._runs_brief_jobs and self._has_finished_a_job) or dispatcher.depth:
            return False
        if dispatcher.governor.shed_share or (limit and (limit.cores or limit.slower != 1)):
            return False
        return len(job.batch) < BRIEF_JOB_S * dispatcher.service_rate.frames_per_s(job.effort)

    def step(self, idle_s: float = IDLE_S) -> JobOutput | None:
        """Wait for a batch or a job's end, and act on it. Return the output of a job that ended."""
        dispatcher, output = self.dispatcher, None
        self._poller.register(self.link.socket, 0 if dispatcher.governor.holds_batches else POLLIN)
        ready = dict(self._poller.poll(math.ceil(1000 * self._sleep_s(idle_s))))
        if self._wake_receiver.fileno() in ready:
            self._wake_receiver.recv(4096)
        if self._job_has_ended() and self._running_job:
            output, self._running_job = self._finish_job(self._running_job.result()), None
        if self.link.socket in ready:
            self.link.receive()
        now_ns = time.monotonic_ns()
        dispatcher.tick(now_ns)
        job = dispatcher.next_job(now_ns)
        if job and output is None and self._is_brief(job):
            output = self._finish_job(self.worker.run(job))
        elif job:
            self._running_job = self.worker.start(job)
            self._running_job.add_done_callback(self.wake)
        self.link.grant()
        return output

    def close(self) -> None:
        self.worker.close()
        for end in (self.link, self._wake_sender, self._wake_receiver):
            end.close()
