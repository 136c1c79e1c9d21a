"""A health monitor on a real link and queue, whose counts and clock a test sets."""

from coherer_core import wire
from coherer_core.frames.batch import Batch
from coherer_core.frames.signal import SampleFormat, Signal
from coherer_core.records.gaps import Gap
from coherer_core.records.reasons import Policy
from coherer_core.uplink.condition import diagnose
from coherer_core.uplink.status import Radio
from coherer_node.health.monitor import HealthMonitor
from coherer_node.link.intake import Intake
from coherer_node.system.clocks import Clocks
from coherer_queues.link.credit import Hello
from coherer_queues.queue.dispatcher import Dispatcher
from coherer_queues.queue.rules import Classes, QueueRules

SIGNAL = Signal("modes", SampleFormat.CU8, 2.4e6)
STEP_S = 0.7
WORKING = Radio(-30)


class Stream:
    def __init__(self, policy="snr", **options):
        self.now_ns, self.batches, self.dsp_id = 0, 0, ""
        self.dispatcher = Dispatcher(QueueRules(policy=Policy(policy)), Classes(), **options)
        clocks = Clocks(lambda: self.now_ns, lambda: self.now_ns)
        self.link = Intake(lambda _: True, self.dispatcher, "decoder", clocks, lambda *_: None)
        self.monitor = HealthMonitor(self.link, 0.01, self.dispatcher.totals(), 0)

    def send(self, dsp_id="first", radio=WORKING, blind_s=()):
        if dsp_id != self.dsp_id:
            self.dsp_id, self.batches = dsp_id, 0
            self.link.receiver.hello(Hello(dsp_id, 0))
        gaps = [
            Gap(kind="blind", count=1, from_ns=0, to_ns=1, policy=cause, blind_seconds=seconds)
            for cause, seconds in dict(blind_s).items()
        ]
        header = wire.Header(
            signal=SIGNAL, dsp_id=dsp_id, number=self.batches, produced=0, gaps=gaps, radio=radio
        )
        self.batches += 1
        self.link.take(b"", wire.encode(header, Batch.empty(SIGNAL)))

    def check(self, starting=False):
        self.status = status = self.dispatcher.status(self.now_ns, self.now_ns)
        status.health = self.monitor.check(status, self.now_ns, starting)
        return diagnose(status, 0)

    def step(self, seconds=STEP_S, frames=700, dropped=None, lost=0, batch=()):
        """Let time pass with 70 messages decoded, and return the condition and its cause."""
        self.now_ns += round(seconds * 1e9)
        if batch is not None:
            self.send(**dict(batch))
        totals = self.dispatcher.ledger.totals
        totals.produced, totals.messages = totals.produced + frames, totals.messages + 70
        totals.estimated_messages_lost += lost
        for reason, count in (dropped or {}).items():
            totals.dropped[reason] = totals.dropped.get(reason, 0) + count
        return self.check()

    def run(self, seconds, **each):
        return [self.step(**each) for _ in range(round(seconds / STEP_S))]
