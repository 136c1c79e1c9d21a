"""The decoder stage of a live node: the decoding loop, with its ledger, output and warnings."""

import logging
import sys
import time
from pathlib import Path

import msgspec
import zmq

from coherer_node.decoding import DecodingLoop
from coherer_node.link.sockets import ReceivingEnd
from coherer_node.live.loss_warnings import LossWarnings
from coherer_node.live.metrics import Metrics
from coherer_node.live.orders import Orders
from coherer_node.live.stage import Supervision
from coherer_node.outputs import BufferedOutput
from coherer_node.state.keeper import Keeper
from coherer_node.warming import warm_decoder
from coherer_node.worker import Worker
from coherer_queues.dispatcher import Dispatcher
from coherer_queues.policies import Reason
from coherer_queues.reports import Status

log = logging.getLogger(__name__)

STATUS_NS = 100_000_000
COMMIT_NS = 700_000_000  # with the queue's own wait, this bounds what a crash leaves unknown
STUCK_JOB_HANGS = 4  # a job may be starved of CPU for this many times `hang_s`
LAST_WRITE_S = 2.0


class DecoderStage:
    def __init__(self, orders: Orders, supervision: Supervision) -> None:
        plan, settings = orders.plan, orders.plan.settings
        self._orders, self._supervision = orders, supervision
        self._keeper = Keeper(Path(orders.state), settings.spill)
        self._dispatcher = dispatcher = Dispatcher(
            settings.queue,
            settings.classes,
            watched=plan.watched,
            max_frames_per_s=settings.decoder.max_frames_per_s,
            ledger=self._keeper.ledger,
            spill=self._keeper.spill,
        )
        self._output = BufferedOutput(settings, sys.stdout.fileno())
        self._metrics = Metrics(self._status())
        if plan.metrics_port:
            self._metrics.serve(plan.metrics_port)
        self._warnings = LossWarnings(settings.node.warn_share, self._status(), time.monotonic_ns())
        link = ReceivingEnd(zmq.Context(), orders.address, plan.signal, dispatcher)
        self._loop = DecodingLoop(link, dispatcher, Worker(settings.decoder, yielding=True))
        self._status_due_ns = self._commit_due_ns = 0
        self._refusals_told: set[str] = {""}

    def _status(self) -> Status:
        return self._dispatcher.status(time.monotonic_ns(), time.time_ns())

    def _over(self) -> bool:
        supervision = self._supervision
        if not supervision.finished:
            return False
        # What is in a spill that outlives us can wait for the next start.
        spill_can_wait = supervision.stopping and self._orders.keeps_state
        drained = self._loop.idle and self._output.idle and not self._dispatcher.spill.frames
        queue_drained = self._dispatcher.in_memory == 0
        return (
            drained or (spill_can_wait and queue_drained) or time.monotonic() > supervision.deadline
        )

    def run(self) -> None:
        while not self._over():
            if decoded := self._loop.step():
                messages, late = decoded
                self._output.put(messages, late)
                if not late:
                    self._metrics.observe((time.time_ns() - messages["captured_ns"]) * 1e-9)
            self._keeper.poll(self._dispatcher, self._loop.link.receiver.run, self._loop.wake)
            now_ns = time.monotonic_ns()
            if now_ns >= self._status_due_ns:
                self._status_due_ns = now_ns + STATUS_NS
                self._report(now_ns)
            if not self._keeper.busy and (
                now_ns >= self._commit_due_ns or self._dispatcher.spill.worth_sealing
            ):
                self._commit_due_ns = now_ns + COMMIT_NS
                self._commit()
        self._finish()

    def _report(self, now_ns: int) -> None:
        dispatcher = self._dispatcher
        dispatcher.expire_spill(time.time_ns())
        dispatcher.ledger.totals.unwritten_messages += self._output.take_lost()
        self._metrics.status = self._status()
        self._warnings.update(self._metrics.status, now_ns)
        if dispatcher.spill.refusal not in self._refusals_told:
            self._refusals_told.add(dispatcher.spill.refusal)
            log.warning(
                "the spill takes no more, as %s; frames go as under snr", dispatcher.spill.refusal
            )
        if self._output.closed and not self._supervision.stopping:
            self._supervision.channel.send("closed")
        stuck_ns = STUCK_JOB_HANGS * self._orders.plan.settings.node.hang_s * 1e9
        if dispatcher.job is None or now_ns - dispatcher.job.started_ns < stuck_ns:
            self._supervision.beat()

    def _commit(self) -> None:
        gaps = self._dispatcher.ledger.cut_gaps()
        self._output.put(gaps)
        self._keeper.note_gaps(gaps, time.monotonic_ns())
        if not self._keeper.busy:
            self._keeper.commit(self._status(), self._loop.wake)

    def _await_disk(self) -> None:
        self._keeper.wait(LAST_WRITE_S)
        self._keeper.poll(self._dispatcher, "", self._loop.wake)
        self._supervision.beat()

    def _finish(self) -> None:
        dispatcher, spill = self._dispatcher, self._dispatcher.spill
        self._warnings.end(self._status(), time.monotonic_ns())
        self._await_disk()
        dispatcher.shut_down(time.monotonic_ns())
        self._keeper.settle_dead_runs()
        if not self._orders.keeps_state:
            spill.seal(0)
            for number in list(spill.segments):
                dispatcher.lose(spill.remove(number, Reason.SHUTDOWN))
        self._commit()
        self._await_disk()
        self._commit()  # again, for segments that the disk has just refused
        self._output.wait(LAST_WRITE_S / 2)
        self._await_disk()
        if lost := self._output.take_lost(giving_up=True):
            dispatcher.ledger.totals.unwritten_messages += lost
            self._commit()
            self._await_disk()
        self._supervision.channel.send("done", dispatcher.totals().summary())


def run(supervision: Supervision) -> None:
    orders = msgspec.convert(supervision.orders(), Orders)
    warm_decoder(orders.plan)
    stage = DecoderStage(orders, supervision)
    supervision.ready()
    stage.run()
