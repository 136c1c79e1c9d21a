"""Call every kernel of a stage once, so that no kernel compiles while samples are arriving."""

import contextlib
import io
import pickle
import pkgutil
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from coherer_core import wire
from coherer_core.frames.batch import Batch
from coherer_core.frames.header import FRAME
from coherer_core.kernels import warm_up
from coherer_core.records.reasons import Policy
from coherer_decoder.messages import annotated
from coherer_dsp.framer import Framer
from coherer_dsp.sources import OfflineSource
from coherer_node.config.plan import Plan
from coherer_node.pipeline.watch_list import WatchList
from coherer_node.pipeline.worker import decode_job, parses_fields
from coherer_node.protocols.declaration import url_format
from coherer_node.system.cores import usable_cores
from coherer_queues.queue.dispatcher import Dispatcher
from coherer_queues.queue.rules import Classes, QueueRules
from coherer_queues.queue.throttle import Allowance, Throttle

_warmed = deque[str](maxlen=16)  # the latest kinds of plan whose kernels this process has loaded


def _dispatcher() -> Dispatcher:
    return Dispatcher(QueueRules(policy=Policy.DECIMATE, max_frames=1), Classes())


def _blank_frame(plan: Plan) -> Batch:
    return replace(Batch.empty(plan.frame_signal), frames=np.zeros(1, FRAME))


def warm_dsp(plan: Plan) -> None:
    """Load or compile the DSP stage's kernels, by running them on silence."""

    def exercise() -> None:
        demodulator = plan.part("demodulator")(plan.signal, plan.settings.decoder.effort)
        silence = OfflineSource(io.BytesIO(bytes(1024)), plan.signal.rate_hz, 0)
        deque(Framer(silence, demodulator, plan.signal, 1, 1), maxlen=0)
        blank = _blank_frame(plan).select(slice(None))
        blank.samples(0)
        Throttle("warm-up").apply(blank, Allowance(0, ()), 0)

    warm_up(exercise)


def warm_decoder(plan: Plan, on_compile: Callable[[], object] = lambda: None) -> None:
    """Load or compile the kernels of the queue and the decoder, by decoding one blank frame."""

    def exercise() -> None:
        header = wire.Header(signal=plan.frame_signal, dsp_id="warm-up", produced=1)
        blank = _blank_frame(plan)
        blank.samples(0)
        dispatcher = _dispatcher()
        dispatcher.receive(*wire.decode(wire.encode(header, blank.select(slice(None)))), 0)
        dispatcher.tick(0)
        job = dispatcher.next_job(0)
        assert job
        decoder = plan.part("decoder")(plan.frame_signal, plan.settings.decoder.effort, None, 1)
        messages, _ = decode_job(decoder, replace(job, overheard=blank.frames))
        dispatcher.finish_job(messages["frame"], messages["target"], 0)
        WatchList(plan.protocol, dispatcher.ranker).read_messages(messages, 0)
        dispatcher.shut_down(0)

    warm_up(exercise, on_compile)


def warm_fields(plan: Plan, with_map: bool = False) -> None:
    """Load or compile the field parser's kernels, and optionally the map's.

    They take time and memory, so call this only for a run that needs fields.
    """

    def exercise() -> None:
        receiver = plan.settings.decoder.receiver
        decoder = plan.part("decoder")(plan.frame_signal, plan.settings.decoder.effort, None, 1)
        messages, _ = decoder.decode(Batch.empty(plan.frame_signal))
        parser = plan.part("parser")(receiver)
        parser.parse(messages)
        # Annotated messages have another type.
        WatchList(plan.protocol, _dispatcher().ranker).read_messages(annotated(parser, messages), 0)
        if with_map and plan.protocol.map:
            tracker = plan.protocol.load("map.tracker")(receiver, 1.0)
            tracker.update(messages, 0.0)
            tracker.files(0.0, 0.0)

    warm_up(exercise)


def warm_decoder_stage(plan: Plan, ports: Collection[str]) -> None:
    """Load or compile every kernel of a live decoder stage. `ports` are the names of its ports."""
    protocol, output = plan.protocol, plan.settings.output
    warm_decoder(plan)
    feeds = {*ports, *map(url_format, output.connect)}
    if parses_fields(plan) or any(map(protocol.has_fields, feeds)):
        warm_fields(plan, with_map=plan.keeps_map)
    # These parts load their kernels as they are made.
    if protocol.merger_input and (plan.fetched_urls or protocol.merger_input.name in ports):
        protocol.load("merger")()
    forms = (form for name, form in protocol.formats.items() if name in {output.format, *feeds})
    for reducer in filter(None, {form.reducer for form in forms}):
        pkgutil.resolve_name(reducer)(output.reduce_interval_s)


def warm_both_stages(plan: Plan, with_fields: bool = False) -> None:
    """Load or compile both stages' kernels, for a process that runs both.

    If the decoder's kernels must be compiled, a second process compiles the others meanwhile. That
    process only fills the cache, so if it fails, this process compiles whatever is missing.
    """
    own_settings = getattr(plan.settings, plan.signal.protocol, None)
    if (key := repr((plan.signal, plan.resolution, own_settings, with_fields))) in _warmed:
        return
    with contextlib.ExitStack() as stack:

        def start_second_compiler() -> None:
            if usable_cores() > 1:
                command, quiet = [sys.executable, "-P", "-m", __name__], subprocess.DEVNULL
                with contextlib.suppress(OSError):
                    compiler = stack.enter_context(
                        subprocess.Popen(
                            command, 0, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet
                        )
                    )
                    stack.callback(compiler.kill)
                    assert compiler.stdin
                    pickle.dump((plan, with_fields), compiler.stdin)

        warm_decoder(plan, start_second_compiler)
        if with_fields:
            warm_fields(plan)
        warm_dsp(plan)
    _warmed.append(key)


if __name__ == "__main__":
    _plan, _with_fields = pickle.load(sys.stdin.buffer)
    warm_dsp(_plan)
    if _with_fields:
        warm_fields(_plan)
