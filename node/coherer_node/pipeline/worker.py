"""The decoding threads."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from coherer_core.efforts import EFFORTS
from coherer_core.frames.signal import Signal
from coherer_core.kernels import Array
from coherer_decoder.messages import Decoder, FieldParser, Observation
from coherer_node.config.plan import Plan
from coherer_node.system.threads import cores
from coherer_queues.queue.jobs import Comparison, Job, JobKind

MAX_DECODERS = 4  # each for a signal of its own


class Work(NamedTuple):
    messages: Array
    comparison: Comparison | None
    observations: list[Observation]
    cpu_s: float


def decode_job(decoder: Decoder, job: Job) -> tuple[Array, Comparison | None]:
    """Samples are tried at the ceiling first, so that no memory of the other try can cost one."""
    batch, began_s = job.batch, time.process_time()
    if len(job.overheard) and (overhear := getattr(decoder, "overhear", None)):
        overhear(job.overheard)
    if job.effort == job.ceiling or len(job.sampled) == 0:
        decoder.effort = EFFORTS[job.effort]
        return decoder.decode(batch).messages, None
    decoder.effort = EFFORTS[job.ceiling]
    most = decoder.decode(replace(batch, frames=batch.frames.take(job.sampled))).messages
    most["frame"], sampling_s = job.sampled[most["frame"]], time.process_time() - began_s
    decoder.effort = EFFORTS[job.effort]
    fewer = decoder.decode(batch).messages
    both = np.concatenate([fewer[~np.isin(fewer["frame"], job.sampled)], most], dtype=most.dtype)
    comparison = Comparison(fewer["frame"], sampling_s / max(time.process_time() - began_s, 1e-9))
    return both.take(np.argsort(both["captured_ns"], kind="stable")), comparison


class Worker:
    """With `annotating`, its messages come with their fields parsed, where the protocol can do so.

    With `observing` too, it reads positions and events from them.
    """

    def __init__(self, plan: Plan, annotating: bool = False, observing: bool = False) -> None:
        self._plan, settings = plan, plan.settings.decoder
        self.threads, self._receiver = settings.threads or cores(), settings.receiver
        self._annotating, self._observing = annotating, observing
        self._lead = ThreadPoolExecutor(1, "decoder")
        self._helpers = ThreadPoolExecutor(max(self.threads - 1, 1), "decoder")
        self._decoders: dict[Signal, Decoder] = {}
        self._parsers: dict[JobKind, FieldParser] = {}

    def start(self, job: Job) -> Future[Work]:
        return self._lead.submit(self._work, job)

    def _work(self, job: Job) -> Work:
        began_s, observations = time.process_time(), []
        messages, comparison = decode_job(self._decoder(job.batch.signal), job)
        if self._annotating:
            parser = self._parser(job.kind)
            if annotate := getattr(parser, "annotate", None):
                messages = annotate(messages)
            if self._observing:
                observations = parser.observations(messages)
        return Work(messages, comparison, observations, time.process_time() - began_s)

    def _decoder(self, signal: Signal) -> Decoder:
        if signal not in self._decoders:  # the spill may hold an earlier run's
            if len(self._decoders) == MAX_DECODERS:
                del self._decoders[next(iter(self._decoders))]
            make, effort = self._plan.part("decoder"), self._plan.settings.decoder.effort
            self._decoders[signal] = make(signal, effort, self._helpers, self.threads)
        return self._decoders[signal]

    def _parser(self, kind: JobKind) -> FieldParser:
        if kind not in self._parsers:  # late messages must not drag live tracks back
            self._parsers[kind] = self._plan.part("parser")(self._receiver)
        return self._parsers[kind]

    def close(self) -> None:
        self._lead.shutdown()
        self._helpers.shutdown()
