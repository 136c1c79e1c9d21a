"""Decode the dispatcher's jobs on threads, so that the link is served meanwhile."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from coherer_core.efforts import EFFORTS
from coherer_core.frames.signal import Signal
from coherer_core.kernels import Array
from coherer_decoder.messages import Decoder, FieldParser, Observation, annotated
from coherer_node.config.plan import Plan
from coherer_node.system.cores import usable_cores
from coherer_queues.queue.jobs import Comparison, Job, JobKind

MAX_DECODERS = 4  # kept at once, one for each signal. Each holds memory, and is slow to make again.


class JobResult(NamedTuple):
    """The worker's result for one job."""

    messages: Array
    comparison: Comparison | None
    observations: list[Observation]
    cpu_s: float


def decode_job(decoder: Decoder, job: Job) -> tuple[Array, Comparison | None]:
    """Decode a job at its effort, and also decode its probes at the ceiling, for comparison.

    The probes go first. The decoder remembers recent messages, so the attempt at the lower effort
    could otherwise cost the attempt at the ceiling a message.
    """
    batch, began_s = job.batch, time.process_time()
    if len(job.overheard) and (overhear := getattr(decoder, "overhear", None)):
        overhear(job.overheard)
    if job.effort == job.ceiling or len(job.probes) == 0:
        decoder.effort = EFFORTS[job.effort]
        return decoder.decode(batch).messages, None
    decoder.effort = EFFORTS[job.ceiling]
    at_ceiling = decoder.decode(replace(batch, frames=batch.frames.take(job.probes))).messages
    at_ceiling["frame"] = job.probes[at_ceiling["frame"]]
    sampling_s = time.process_time() - began_s
    decoder.effort = EFFORTS[job.effort]
    at_effort = decoder.decode(batch).messages
    unsampled = at_effort[~np.isin(at_effort["frame"], job.probes)]
    both = np.concatenate([unsampled, at_ceiling], dtype=at_ceiling.dtype)
    sampling_share = sampling_s / max(time.process_time() - began_s, 1e-9)
    comparison = Comparison(at_effort["frame"], sampling_share)
    return both.take(np.argsort(both["captured_ns"], kind="stable")), comparison


def parses_fields(plan: Plan) -> bool:
    """Return whether the worker parses fields. A feed that is alone in needing them parses them."""
    on_output = not plan.load and plan.protocol.has_fields(plan.settings.output.format)
    return on_output or plan.keeps_map or bool(plan.settings.central.url or plan.settings.mqtt.url)


class Worker:
    """Runs one job at a time on a lead thread, which shares the frames with a pool of threads.

    With `annotating`, the worker also parses the messages' fields, where the protocol can. With
    `observing` as well, it extracts positions and events for the outbox.
    """

    def __init__(self, plan: Plan, annotating: bool = False, observing: bool = False) -> None:
        self._plan, settings = plan, plan.settings.decoder
        self.threads, self._receiver = settings.threads or usable_cores(), settings.receiver
        self._annotating, self._observing = annotating, observing
        self._lead = ThreadPoolExecutor(1, "decoder")
        self._pool = ThreadPoolExecutor(max(self.threads - 1, 1), "decoder")
        self._decoders: dict[Signal, Decoder] = {}
        self._parsers: dict[JobKind, FieldParser] = {}

    def start(self, job: Job) -> Future[JobResult]:
        return self._lead.submit(self.run, job)

    def run(self, job: Job) -> JobResult:
        """Do a job with the calling thread as the lead."""
        began_s, observations = time.process_time(), []
        messages, comparison = decode_job(self._decoder(job.batch.signal), job)
        if self._annotating:
            parser = self._parser(job.kind)
            messages = annotated(parser, messages)
            if self._observing:
                observations = parser.observations(messages)
        return JobResult(messages, comparison, observations, time.process_time() - began_s)

    def _decoder(self, signal: Signal) -> Decoder:
        if signal not in self._decoders:  # The spill may hold frames of an earlier signal.
            if len(self._decoders) == MAX_DECODERS:
                del self._decoders[next(iter(self._decoders))]
            make, effort = self._plan.part("decoder"), self._plan.settings.decoder.effort
            self._decoders[signal] = make(signal, effort, self._pool, self.threads)
        return self._decoders[signal]

    def _parser(self, kind: JobKind) -> FieldParser:
        if kind not in self._parsers:  # Late messages must not move live tracks back in time.
            self._parsers[kind] = self._plan.part("parser")(self._receiver)
        return self._parsers[kind]

    def close(self) -> None:
        self._lead.shutdown()
        self._pool.shutdown()
