"""Run both stages on the caller's thread, with no link or queue between them."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from coherer_core.frames.batch import Batch
from coherer_core.kernels import Array
from coherer_dsp.blocks import Readable
from coherer_node.config.plan import Plan
from coherer_node.pipeline.offline import frames_of
from coherer_node.pipeline.warm_up import warm_both_stages


class DecodedBatch(NamedTuple):
    """A batch of frames with its messages."""

    batch: Batch  # The next batch may reuse its arrays.
    messages: Array
    cpu_s: float  # the decoder's CPU time


def decode_directly(
    plan: Plan,
    stream: Readable,
    unsent: dict[int, Array] | None = None,
    with_fields: bool = False,
    on_progress: Callable[[int], object] = lambda _: None,
) -> Iterator[DecodedBatch]:
    """Decode a stream batch by batch. The messages are the same as those of `Pipeline`."""
    warm_both_stages(plan, with_fields)
    decoder = plan.part("decoder")(plan.frame_signal, plan.settings.decoder.effort, None, 1)
    paused = 0
    for framed in frames_of(plan, stream, plan.recording.segments, unsent):
        if len(framed.batch):
            began_s = time.thread_time()
            messages = decoder.decode(framed.batch).messages
            yield DecodedBatch(framed.batch, messages, time.thread_time() - began_s)
        paused += sum(gap.count for gap in framed.blind)
        on_progress(framed.next_sample - paused)
