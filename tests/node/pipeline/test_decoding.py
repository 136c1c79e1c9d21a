"""Test which thread decodes a job. The link's thread takes only an idle node's brief jobs."""

import contextlib
import threading
import time
from dataclasses import replace

import numpy as np
import pytest
import zmq

from coherer_core.frames.batch import Batch
from coherer_core.frames.header import FRAME
from coherer_node.config import loading
from coherer_node.config.plan import plan_without_input
from coherer_node.link.sockets import ReceivingEnd, SendingEnd
from coherer_node.pipeline.decoding import DecodingLoop, live_dispatcher
from coherer_node.pipeline.warm_up import warm_decoder
from coherer_node.pipeline.worker import Worker
from coherer_node.system.cpu_limit import CpuLimit, create_cpu_clocks
from coherer_queues.link.credit import Sender


def ran_at_once(folder, frames_per_s, max_cpu):
    """Decode three batches of one frame. Return whether the loop's own thread decoded each."""
    warm_decoder(plan := plan_without_input(loading.load(None, {"queue.max_age_s": 600})))
    create_cpu_clocks(folder)
    dispatcher, worker, threads = live_dispatcher(plan, 1), Worker(plan), []
    dispatcher.service_rate.frames_per_s = lambda _: frames_per_s
    run = worker.run
    worker.run = lambda job: threads.append(threading.current_thread()) or run(job)
    with zmq.Context() as context, contextlib.ExitStack() as stack:
        link = ReceivingEnd(context, "inproc://frames", plan.protocol.can_decode, dispatcher)
        link.receiver.max_cpu = max_cpu
        loop = DecodingLoop(link, dispatcher, worker, CpuLimit(folder, False), runs_brief_jobs=True)
        source = SendingEnd(context, "inproc://frames", Sender(plan.frame_signal, "dsp"))
        stack.callback(loop.close)
        stack.callback(source.close)
        for seq in range(3):
            batch = replace(Batch.empty(plan.frame_signal), frames=np.zeros(1, FRAME))
            batch.frames["seq"] = seq
            source.sender.put(batch, [], time.monotonic_ns())
            while not loop.step(0.001):
                source.pump()
    assert dispatcher.totals().rejected == 3
    return [thread is threading.current_thread() for thread in threads]


def test_an_idle_node_decodes_at_once_when_it_knows_that_the_job_is_brief(tmp_path):
    assert ran_at_once(tmp_path, 1000, None) == [False, True, True]


@pytest.mark.parametrize(("frames_per_s", "max_cpu"), [(10, None), (1000, 4)])
def test_a_long_job_or_a_cpu_limit_leaves_the_link_s_thread_free(tmp_path, frames_per_s, max_cpu):
    assert ran_at_once(tmp_path, frames_per_s, max_cpu) == [False] * 3
