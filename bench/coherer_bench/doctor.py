"""Run the node's health checks for `coherer doctor`, and measure the CPU that each effort needs."""

import contextlib
import io
import logging
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
import psutil

from coherer_bench.inspection import CpuUse, competing_cores
from coherer_bench.sim.scenes import busy_scene
from coherer_bench.sim.stations import without_output_files
from coherer_core.efforts import EFFORTS
from coherer_core.errors import InputError
from coherer_core.frames.samples import quantise
from coherer_node.config import loading
from coherer_node.config.paths import stream_folder
from coherer_node.config.plan import Plan, plan_stream, plan_without_input, with_settings
from coherer_node.config.settings import METRICS_PORT, Settings
from coherer_node.health import checks
from coherer_node.health.checks import Finding
from coherer_node.pipeline.offline import Pipeline
from coherer_node.protocols.registry import PROTOCOLS
from coherer_node.system.cores import usable_cores

# Both limits apply to the simulated traffic. More of it gives a steadier figure, and takes longer.
MAX_SCENE_SAMPLES = 4_800_000
MAX_SCENE_S = 4.0
# An effort fits if decoding a file needs at most this share of the cores. A live node spends the
# rest on its smaller batches and on its outputs.
MAX_CORE_SHARE = 0.6
FACTOR_SAMPLES = 2_400_000  # Changing this would make factors from two versions incomparable.
FACTOR_ROUNDS = 2  # The quicker round counts, since other programs can only slow one down.


@contextlib.contextmanager
def _decoder_log_muted() -> Iterator[None]:
    """Hide the decoders' reports on the simulated traffic, which a user could take for real."""
    decoders = logging.getLogger("coherer_decoder")
    level = decoders.level
    decoders.setLevel(logging.WARNING)
    try:
        yield
    finally:
        decoders.setLevel(level)


def _cores_needed(plan: Plan, samples: bytes, effort: str) -> float:
    """Decode the samples, and return the CPU seconds used for each second of samples."""
    pipeline = Pipeline(with_settings(plan, "decoder", effort=effort), io.BytesIO(samples))
    began_s = time.process_time()
    with _decoder_log_muted(), pipeline:
        for _ in pipeline:
            pass
    return (time.process_time() - began_s) * plan.signal.rate_hz / pipeline.samples_read


def _needs_by_effort(plan: Plan, max_samples: int, rounds: int = 1) -> dict[str, float]:
    """Return the cores that each effort needs for busy simulated traffic, at best of `rounds`."""
    signal = plan.signal
    seconds = min(MAX_SCENE_S, max_samples / signal.rate_hz)
    scene = busy_scene(signal.protocol, seconds=seconds, rate_hz=signal.rate_hz)
    air = np.concatenate([part for part, _ in scene.render()])
    # Give the signal the radio's tuning offset, since removing that offset takes CPU too.
    air *= np.exp(2j * np.pi * signal.offset_hz / signal.rate_hz * np.arange(len(air)))
    samples = quantise(air, signal.sample_format).tobytes()
    plan = msgspec.structs.replace(plan, signal=msgspec.structs.replace(signal, mirrored=False))
    return {e: min(_cores_needed(plan, samples, e) for _ in range(rounds)) for e in EFFORTS}


def _check_factor(protocol: str) -> Finding:
    """Time one fixed piece of work, which no setting changes, so that machines can be compared."""
    plan = plan_without_input(
        loading.load(None, {"input.protocol": protocol, "decoder.threads": 1})
    )
    before = CpuUse.now([psutil.Process()])
    needs = _needs_by_effort(plan, FACTOR_SAMPLES, FACTOR_ROUNDS)
    disturbed = competing_cores(before, CpuUse.now([psutil.Process()]))
    factor = 1000 * statistics.geometric_mean(needs.values())  # in ms for each second
    return Finding(
        "note",
        "factor",
        f"{factor:.3g} for {plan.protocol.title}, and a slower machine's is higher. To forecast "
        f"this machine on a faster one, divide {factor:.3g} by that one's factor and run there: "
        f"coherer loadtest FILE --slower QUOTIENT --cores {usable_cores()}"
        + ". Other programs were busy, which raises the factor; stop them and measure again"
        * bool(disturbed),
    )


def _check_effort(plan: Plan) -> Finding:
    """Find the highest effort at which this machine keeps up with busy simulated traffic."""
    if plan.protocol.scene is None:
        return Finding("note", "effort", f"not measured, as {plan.protocol.title} has no simulator")
    needs, chosen = _needs_by_effort(plan, MAX_SCENE_SAMPLES), plan.settings.decoder.effort
    fitting = [effort for effort, need in needs.items() if need <= MAX_CORE_SHARE * usable_cores()]
    costs = ", ".join(f"{effort} {need:.2f}" for effort, need in needs.items())
    text = f"cores needed for busy simulated traffic: {costs} ({usable_cores()} available)"
    if not fitting:
        return Finding("FAIL", "effort", f"{text}; use --effort fast and a lower --rate")
    text += f"; this machine sustains --effort {fitting[-1]}"
    return Finding("ok" if chosen in fitting else "note", "effort", text)


def _check_stream(settings: Settings, name: str | None, number: int) -> Iterator[Finding]:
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
    yield _check_effort(plan)


def examine(streams: dict[str | None, Settings]) -> Iterator[Finding]:
    """Check the machine and then each stream. The only stream of a node has the name None."""
    yield checks.python()
    yield from checks.tools()
    yield checks.clock()
    for number, (name, settings) in enumerate(streams.items()):
        for finding in _check_stream(without_output_files(settings), name, number):
            yield finding._replace(text=f"{name}: {finding.text}") if name else finding
    for protocol in dict.fromkeys(settings.input.protocol for settings in streams.values()):
        if PROTOCOLS[protocol].scene:
            yield _check_factor(protocol)
