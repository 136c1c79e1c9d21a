"""How a live node spends its CPU: long blocks, and a decoder that yields only to its DSP stage."""

import logging
import time
from types import SimpleNamespace

import pytest
import zmq
from coherer_node.pipeline.block_length import BlockLength

from coherer_dsp.recordings.recording import Recording
from coherer_node.config.plan import Plan
from coherer_node.config.settings import Settings
from coherer_node.health.loss_warnings import LossWarnings
from coherer_node.link.credit import Sender
from coherer_node.link.sockets import ReceivingEnd, SendingEnd
from coherer_node.pipeline import worker
from coherer_node.pipeline.decoding import DecodingLoop
from coherer_queues.ledger.gaps import Gap
from coherer_queues.ledger.totals import Ledger, Totals
from coherer_queues.queue.dispatcher import Dispatcher
from coherer_queues.queue.service_rate import ServiceRate
from coherer_queues.uplink.status import Status
from tests.support.frames import SIGNAL, make_batch
from tests.support.running import until

SECOND = 10**9


@pytest.mark.parametrize(
    ("given_s", "effort", "frames_per_s", "throttled", "settled_s"),
    [
        (None, "fast", 1700, False, 0.2),
        (None, "balanced", 3300, False, 0.05),
        (0.4, "max", 10, False, 0.4),
        (0.01, "fast", 10, False, 0.01),
        (None, "fast", 5000, False, 0.1),
        (None, "fast", 10**6, False, 0.02),
        (None, "fast", 10, True, 0.02),
    ],
)
def test_blocks_grow_until_they_are_long_enough_or_half_fill_the_queue(
    given_s, effort, frames_per_s, throttled, settled_s
):
    length, lengths_s = BlockLength(given_s), []
    for _ in range(8):
        lengths_s.append(length.next_s(effort, 1000, throttled))
        length.note(round(frames_per_s * lengths_s[-1]))
    assert max(lengths_s) == lengths_s[-1] == pytest.approx(settled_s)


def test_the_decoder_pauses_only_while_the_dsp_stage_says_that_it_is_behind(monkeypatch):
    pauses_s, cpu_s = [], iter(range(100))
    clock = SimpleNamespace(sleep=pauses_s.append, process_time=lambda: next(cpu_s) / 100)
    monkeypatch.setattr(worker, "time", clock)
    settings = Settings()
    plan = Plan(settings=settings, recording=Recording("", SIGNAL.sample_format), signal=SIGNAL)
    dispatcher, sender = Dispatcher(settings.queue, settings.classes), Sender(SIGNAL, "run")
    with zmq.Context() as context:
        link = ReceivingEnd(context, "inproc://frames", plan.protocol.takes, dispatcher)
        loop = DecodingLoop(link, dispatcher, worker.Worker(plan))
        sending, counts = SendingEnd(context, "inproc://frames", sender), []
        for sender.behind in (False, False, True, True, False):
            sender.put(make_batch(sender.produced, 1), [], time.monotonic_ns())
            until(lambda: sending.pump() or loop.step(0), 200)
            counts.append(len(pauses_s))
        sending.close()
        loop.close()
    assert counts == [0, 0, 1, 2, 2]
    assert pauses_s == pytest.approx([0.09, 0.09])


def test_a_quiet_stream_soon_forgets_one_slow_job():
    pace = ServiceRate(None)
    pace.served(1, SECOND, 6 * SECOND)
    assert pace.frames_per_s < 5
    for second in range(7, 27):
        pace.served(1, second * SECOND, second * SECOND + 10**6)
    assert pace.frames_per_s > 100


@pytest.mark.parametrize(("lost", "heard", "said"), [(2, 0, "2 of 2"), (30, 90, "25% of")])
def test_a_few_lost_messages_are_counted_and_not_given_as_a_share(caplog, lost, heard, said):
    warnings = LossWarnings(0.01, Status(), 0)
    totals = Totals(dropped={"age": lost}, estimated_messages_lost=lost, messages=heard)
    with caplog.at_level(logging.WARNING):
        warnings.update(Status(totals=totals), SECOND)
    assert f"losing about {said} messages" in caplog.text


@pytest.mark.parametrize(("cause", "warns"), [("down", False), ("overrun", True)])
def test_the_time_that_a_restart_took_raises_no_warning(caplog, cause, warns):
    warnings, ledger = LossWarnings(0.01, Status(), 0), Ledger()
    gap = Gap(kind="blind", count=1, from_ns=0, to_ns=SECOND, policy=cause, blind_seconds=1.0)
    ledger.lose([gap], 1.0)
    warnings.update(Status(totals=ledger.totals), SECOND)
    assert ("losing messages" in caplog.text) == warns
