"""`coherer doctor`: the node's checks, and the effort that this machine can sustain."""

import contextlib
import io
import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

import msgspec
import numpy as np

from coherer_bench.inspection import without_found_downlinks
from coherer_bench.sim.scenes import busy_scene
from coherer_core.efforts import EffortName
from coherer_core.errors import InputError
from coherer_core.frames.samples import quantise
from coherer_node.config.paths import stream_folder
from coherer_node.config.plan import Plan, plan_stream, plan_without_input
from coherer_node.config.settings import METRICS_PORT, Settings
from coherer_node.health import checks
from coherer_node.health.checks import Finding
from coherer_node.pipeline.offline import Pipeline
from coherer_node.system.threads import cores

SCENE_SAMPLES = 4_800_000  # at most
SCENE_S = 4.0
HEADROOM = 0.6  # of the cores: a live node's small batches and its outputs take the rest


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """What a decoder finds in simulated traffic, such as a satellite's mode, is no news."""
    decoders = logging.getLogger("coherer_decoder")
    level = decoders.level
    decoders.setLevel(logging.WARNING)
    try:
        yield
    finally:
        decoders.setLevel(level)


def _cores_needed(plan: Plan, samples: bytes, effort: str) -> float:
    decoder = msgspec.structs.replace(plan.settings.decoder, effort=effort)
    settings = msgspec.structs.replace(plan.settings, decoder=decoder)
    pipeline = Pipeline(msgspec.structs.replace(plan, settings=settings), io.BytesIO(samples))
    began = time.process_time()
    with _quietly(), pipeline:
        for _ in pipeline:
            pass
    return (time.process_time() - began) * plan.signal.rate_hz / pipeline.samples_read


def _effort(plan: Plan) -> Finding:
    signal, chosen = plan.signal, plan.settings.decoder.effort
    if plan.protocol.scene is None:
        return Finding("note", "effort", f"not measured, as {plan.protocol.title} has no simulator")
    seconds = min(SCENE_S, SCENE_SAMPLES / signal.rate_hz)
    scene = busy_scene(signal.protocol, seconds=seconds, rate_hz=signal.rate_hz)
    air = np.concatenate([part for part, _ in scene.render()])
    # Off centre as the radio is, since shifting it back takes CPU too.
    air *= np.exp(2j * np.pi * signal.offset_hz / signal.rate_hz * np.arange(len(air)))
    samples = quantise(air, signal.sample_format).tobytes()
    upright = msgspec.structs.replace(plan, signal=msgspec.structs.replace(signal, mirrored=False))
    needs = {effort: _cores_needed(upright, samples, effort) for effort in get_args(EffortName)}
    fitting = [effort for effort, need in needs.items() if need <= HEADROOM * cores()]
    costs = ", ".join(f"{effort} {need:.2f}" for effort, need in needs.items())
    text = f"cores needed for busy simulated traffic, of {cores()}: {costs}"
    if not fitting:
        return Finding("FAIL", "effort", f"{text}; use --effort fast and a lower --rate")
    text += f"; this machine sustains --effort {fitting[-1]}"
    return Finding("ok" if chosen in fitting else "note", "effort", text)


def _stream(settings: Settings, name: str | None, number: int) -> Iterator[Finding]:
    try:
        plan = plan_stream(settings, name, number)
        yield checks.radio(plan)
    except InputError as error:
        yield Finding("FAIL", "input", str(error))
        plan = plan_without_input(settings)
        port = METRICS_PORT if settings.node.metrics_port is None else settings.node.metrics_port
        plan = msgspec.structs.replace(plan, metrics_port=port)
    yield from checks.listening(plan)
    spills = "spill" in settings.classes.policies(settings.queue.policy)
    needed_bytes = settings.outbox.max_bytes + spills * settings.spill.max_bytes
    yield checks.disk(stream_folder(settings.node.state, name), needed_bytes, "node.state")
    if settings.record.folder:
        yield checks.disk(Path(settings.record.folder), settings.record.max_bytes, "record.folder")
    if settings.output.map:
        yield checks.disk(Path(settings.output.map), 0, "output.map")
    yield from checks.central(settings.central)
    yield _effort(plan)


def examine(streams: dict[str | None, Settings]) -> Iterator[Finding]:
    yield checks.python()
    yield from checks.tools()
    yield checks.clock()
    for number, (name, settings) in enumerate(streams.items()):
        for finding in _stream(without_found_downlinks(settings), name, number):
            yield finding._replace(text=f"{name}: {finding.text}") if name else finding
