"""The decoding threads, which yield the processor to a DSP stage that falls behind."""

import time
from concurrent.futures import Future, ThreadPoolExecutor

from coherer_decoder.messages import Decoded, Decoder, FieldParser, Observation
from coherer_node.config.plan import Plan
from coherer_node.system.threads import cores
from coherer_queues.frames.signal import Signal
from coherer_queues.queue.dispatcher import Job, JobKind

MAX_DECODERS = 4  # each for a signal of its own
YIELD_RATIO = 9  # of a pause to the CPU time of the job before it: a tenth of a core is left
LONGEST_YIELD_S = 0.2


class Worker:
    """With `annotating`, its messages come with their fields parsed, where the protocol can do so.

    With `observing` too, it reads positions and events from them.
    """

    def __init__(self, plan: Plan, annotating: bool = False, observing: bool = False) -> None:
        self._plan, settings = plan, plan.settings.decoder
        self.effort: str = settings.effort
        self.threads, self._receiver = settings.threads or cores(), settings.receiver
        self._annotating, self._observing = annotating, observing
        self._lead = ThreadPoolExecutor(1, "decoder")
        self._helpers = ThreadPoolExecutor(max(self.threads - 1, 1), "decoder")
        self._decoders: dict[Signal, Decoder] = {}
        self._parsers: dict[JobKind, FieldParser] = {}
        self._last_cpu_s = 0.0

    def start(self, job: Job, yielding: bool = False) -> Future[tuple[Decoded, list[Observation]]]:
        """With `yielding` it pauses first. The queue counts that as time spent on the job."""
        return self._lead.submit(self._work, job, yielding)

    def _work(self, job: Job, yielding: bool) -> tuple[Decoded, list[Observation]]:
        if yielding:
            time.sleep(min(YIELD_RATIO * self._last_cpu_s, LONGEST_YIELD_S))
        began_s = time.process_time()
        decoded, observations = self._decoder(job.batch.signal).decode(job.batch), []
        if self._annotating and job.kind is not JobKind.PROBE:
            parser = self._parser(job.kind)
            if annotate := getattr(parser, "annotate", None):
                decoded = Decoded(annotate(decoded.messages), decoded.promising)
            if self._observing:
                observations = parser.observations(decoded.messages)
        self._last_cpu_s = time.process_time() - began_s
        return decoded, observations

    def _decoder(self, signal: Signal) -> Decoder:
        if signal not in self._decoders:  # the spill may hold an earlier run's
            if len(self._decoders) == MAX_DECODERS:
                del self._decoders[next(iter(self._decoders))]
            make = self._plan.part("decoder")
            self._decoders[signal] = make(signal, self.effort, self._helpers, self.threads)
        self._decoders[signal].effort = self.effort
        return self._decoders[signal]

    def _parser(self, kind: JobKind) -> FieldParser:
        if kind not in self._parsers:  # late messages must not drag live tracks back
            self._parsers[kind] = self._plan.part("parser")(self._receiver)
        return self._parsers[kind]

    def close(self) -> None:
        self._lead.shutdown()
        self._helpers.shutdown()
