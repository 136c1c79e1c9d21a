"""Run a whole load test: make its plan, run its phases, and write its report."""

import contextlib
import itertools
import logging
import math
import os
import signal
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
import msgspec
from rich import progress as bars
from rich.console import Console

from coherer_bench.loadtest import advice, page, shapes, sinks
from coherer_bench.loadtest.campaign import (
    Campaign,
    Played,
    Progress,
    best,
    choose_effort,
    headroom,
    other_queues,
)
from coherer_bench.loadtest.denser import make_denser
from coherer_bench.loadtest.results import Report
from coherer_bench.loadtest.shapes import Shape
from coherer_bench.loadtest.simulated import Simulation
from coherer_bench.loadtest.testbed import PERCENTILES, Testbed
from coherer_bench.loadtest.trial import RealTrial
from coherer_bench.sim.scenes import busy_scene
from coherer_bench.sim.stations import without_output_files
from coherer_bench.sim.truth import write_scene
from coherer_core.efforts import EFFORTS
from coherer_core.errors import InputError
from coherer_core.records.reasons import Policy
from coherer_dsp.recordings.recording import FORMATS, Recording
from coherer_node.config import loading
from coherer_node.config.plan import Plan, changed, make_plan
from coherer_node.config.settings import Output, Settings
from coherer_node.protocols.declaration import url_format
from coherer_node.protocols.registry import PROTOCOLS
from coherer_node.system.cores import usable_cores
from coherer_queues.queue.rules import QueueRules

log = logging.getLogger(__name__)

SIMULATED_S = 10.0  # the length of the scene, if no recording is given
QUEUE_S = 0.25  # The queue holds this long's frames at the estimated capacity, to bridge a stall.
LONGEST_SWEEP_S = 60.0  # The efforts and the queues get at most this much of a soak test's time.
TESTED_TABLES = "input", "decoder", "queue", "classes", "spill"  # and the protocols' own
LIMITS = "max_cpu", "max_frames_per_s"
RECOMMENDED = "recommended.toml"


class Request(NamedTuple):
    """The arguments of `coherer loadtest`."""

    file: str | None
    settings: Settings
    out: Path
    shape: str
    seconds: float
    peak: float | None
    policies: list[Policy]
    slower: float = 1.0
    denser: float = 1.0
    cores: int | None = None
    simulated: bool = False
    sets_queue: bool = False  # whether the user gave the queue's size, which is then not varied

    @property
    def page(self) -> Path:
        return self.out / ("simulated.html" if self.simulated else "report.html")


def make_test_plan(request: Request, folder: Path) -> tuple[Settings, Plan]:
    """Return the settings to test, and their plan. With no recording, simulate one in `folder`.

    They leave out the real node's feeds, central and state, which must not get test traffic.
    """
    given = without_output_files(request.settings)
    name = given.input.protocol
    left_out = set(given.__struct_fields__) - {*TESTED_TABLES, *PROTOCOLS}
    defaults = loading.load(None, {"input.protocol": name, "output.format": given.output.format})
    settings = msgspec.structs.replace(given, **{n: getattr(defaults, n) for n in left_out})
    if request.file is not None:
        plan = make_plan(settings, request.file)
        if plan.recording.size is None:
            raise InputError("a load test needs a file, not a pipe; record the samples first")
        plan = msgspec.structs.replace(plan, recording=replace(plan.recording, segments=()))
        # A recording may bring settings of its own, such as its protocol.
        settings = changed(plan.settings, "decoder", effort=given.decoder.effort)
    else:
        rate_hz = PROTOCOLS[name].checked_rate(given.input.rate_hz or PROTOCOLS[name].usual_rate_hz)
        path, sample_format = folder / "simulated", FORMATS[given.input.format or "cu8"]
        log.info("simulating %g s of busy traffic", SIMULATED_S)
        scene = busy_scene(name, seconds=SIMULATED_S, rate_hz=rate_hz)
        write_scene(scene.render(), path, sample_format)
        recording = Recording(str(path), sample_format, rate_hz, size=path.stat().st_size)
        plan = make_plan(changed(settings, "input", centre_hz=None, swap_iq=False), recording)
    return changed(settings, "input", rate_hz=plan.signal.rate_hz), plan


@contextlib.contextmanager
def _progress(logs: bool) -> Iterator[Progress]:
    """Show a progress bar on a terminal. Elsewhere, with `logs`, log each new activity."""
    console, last = Console(stderr=True), ""
    columns = (
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}"),
        bars.BarColumn(),
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(
        *columns,
        console=console,
        transient=True,
        refresh_per_second=4,
        disable=not console.is_terminal,
    ) as bar:
        # The total is just over 1, since Rich stops the spinner of a task that is complete.
        task = bar.add_task("starting a node", total=1.001)

        def update(activity: str, share: float) -> None:
            nonlocal last
            if logs and activity != last and not console.is_terminal:
                log.info("%s", last := activity)
            bar.update(task, description=activity, completed=share)

        yield update


def _with_outputs(plan: Plan, given: Output) -> Plan:
    """Give the plan the user's outputs, with placeholder addresses that each trial replaces."""
    connect = tuple(f"{name}://stand-in:1" for name in sinks.output_formats(plan, given))
    has_map = plan.protocol.has_map and bool(given.map or given.http_port)
    output = Output(connect=connect, map="stand-in" if has_map else None)
    return msgspec.structs.replace(
        plan, settings=msgspec.structs.replace(plan.settings, output=output)
    )


def _queue_frames(frames_per_s: float) -> int:
    """Return a round size for a queue that receives frames at this rate, or else the default."""
    needed = max(QUEUE_S * frames_per_s, QueueRules().max_frames)
    unit = 10 ** int(math.log10(needed))
    return int(math.ceil(needed / unit) * unit)


def _sweep_all(campaign: Campaign, efforts: list[Played], request: Request) -> None:
    """Run every combination of effort, policy and queue at real time."""
    for played, policy in itertools.product(efforts, request.policies):
        settings = changed(played.settings, "queue", policy=policy)
        for each in (settings, *other_queues(settings) * (not request.sets_queue)):
            campaign.at_real_time(each)


def _recommend(
    campaign: Campaign, request: Request, chosen: Played, shape: Shape
) -> tuple[list[Played], Played]:
    """Overload the chosen effort. Return each policy's trial, and the advised one at real time."""
    runs = campaign.sweep_policies(chosen.settings, request.policies, shape)
    usual = campaign.play(chosen.settings, shape)
    # The spill needs a disk and a use for late messages, so only the user chooses it.
    rivals = [run for run in runs if run.outcome.policy != Policy.SPILL]
    winner = best([usual, *rivals], usual) if usual.outcome.dropped_frames else usual
    if not request.sets_queue:
        resized = campaign.sweep_queues(winner.settings, shape)
        if winner.outcome.dropped_frames or not winner.outcome.other_cores:
            winner = best(resized, winner)
    advised = campaign.at_real_time(winner.settings)
    is_worse = chosen.outcome.held > advised.outcome.held or best([chosen], advised) is chosen
    return runs, chosen if is_worse else advised


def _measure(request: Request, settings: Settings, testbed: Testbed) -> Report:
    plan, decoding, simulated = testbed.plan, settings.decoder, request.simulated
    reference = testbed.reference(decoding.effort, timed=simulated)
    reference.require_messages(plan)
    simulation = Simulation(testbed, request.out) if simulated else None
    limiting = EFFORTS[0] if decoding.effort == "auto" else decoding.effort  # the last to keep up
    lightest = testbed.reference(limiting, timed=simulated)
    cores = simulation.costs.cores(limiting) if simulation else lightest.cores
    estimate = min(
        min(decoding.max_cpu or 1, 1) / (cores * request.slower),
        (decoding.max_frames_per_s or math.inf) / max(lightest.frames_per_s, 1e-9),
    )
    if not request.sets_queue:
        frames = _queue_frames(estimate * lightest.frames_per_s)
        settings = changed(settings, "queue", max_frames=frames)
    if settings.queue.policy not in request.policies:
        policy = QueueRules().policy if QueueRules().policy in request.policies else None
        settings = changed(settings, "queue", policy=policy or request.policies[0])
    with _progress(logs=not simulated) as progress:
        make_trial = simulation.trial if simulation else partial(RealTrial, testbed)
        seconds = request.seconds if simulated else min(request.seconds, LONGEST_SWEEP_S)
        campaign = Campaign(make_trial, max(seconds, simulated * reference.seconds), progress)
        efforts = campaign.sweep_efforts(settings, reference)
        checks = efforts[[each.settings for each in efforts].index(settings) :: -1]
        capacity = campaign.capacity(checks[0], estimate, request.sets_queue)
        chosen, lossless = choose_effort(checks), capacity.load or capacity.failing_load
        if chosen.outcome.held and lossless < 1:  # A lower effort needs a higher load to overload.
            lossless = headroom(chosen, testbed.cores)
        shape = shapes.make_shape(request.shape, request.seconds, lossless, request.peak)
        runs, advised = _recommend(campaign, request, chosen, shape)
        if simulated:
            _sweep_all(campaign, efforts, request)
    held = [each.outcome.held for each in checks]
    output = plan.settings.output
    report = Report(
        recording=click.format_filename(request.file or "busy traffic", shorten=True),
        simulated=request.file is None,
        simulated_clock=simulated,
        protocol=plan.protocol.title,
        effort=decoding.effort,
        cores=testbed.cores,
        slower=request.slower,
        denser=request.denser,
        limits=[f"decoder.{key}" for key in LIMITS if getattr(decoding, key)],
        max_frames_per_s=decoding.max_frames_per_s,
        seconds=reference.seconds,
        messages_per_s=reference.messages_per_s,
        frames_per_s=reference.frames_per_s,
        stretch_s=reference.stretch_samples / reference.rate_hz,
        latency_percentiles=PERCENTILES,
        capacity=capacity,
        shape=request.shape,
        max_frames=settings.queue.max_frames,
        runs=[each.run for each in runs],
        outputs=[*map(url_format, output.connect), *["the map"] * bool(output.map)],
        checks=[each.outcome for each in checks[: [*held, True].index(True) + 1]],
        sweep=campaign.outcomes(),
        forecast=advised.outcome,
        settings=advised.outcome.settings,
    )
    report.advice = advice.advise(report)
    return report


@contextlib.contextmanager
def scratch_folder(out: Path) -> Iterator[Path]:
    """Yield a temporary folder, which is removed even if the test is ended by SIGTERM.

    The folder lies under `out`, so that the user chooses the disk on which the spill is tested.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        out.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".running-", dir=out.absolute())
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}; give another --out") from None
    with scratch as folder:
        yield Path(folder)


def _keep_to_cores(cores: int | None) -> None:
    """Confine this process and the nodes that it starts to some of the machine's cores."""
    if cores and cores > usable_cores():
        log.warning(
            "this machine has only %d of the %d cores, so the forecast is for %d; "
            "more cores keep at least as much",
            usable_cores(), cores, usable_cores(),
        )  # fmt: skip
    if cores is None or cores >= usable_cores():
        return
    if sys.platform != "linux":
        raise InputError("--cores needs Linux; leave it out")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])


def run_load_test(request: Request) -> Report:
    """Run the test, and write its report and its recommended settings to the folder `out`."""
    _keep_to_cores(request.cores)
    with scratch_folder(request.out) as folder:
        settings, plan = make_test_plan(request, folder)
        if request.denser > 1:
            log.info("making the recording %g times as busy", request.denser)
            name = f"denser.{plan.signal.sample_format.name.lower()}"
            plan = make_denser(plan, request.denser, request.out / name)
        plan = _with_outputs(plan, request.settings.output)
        report = _measure(request, settings, Testbed(plan, folder, request.slower, usable_cores()))
    request.page.with_suffix(".json").write_bytes(msgspec.json.encode(report))
    request.page.write_text(page.render(report), encoding="utf-8")
    notes = [f"From 'coherer loadtest'. {advice.machine(report)}", *advice.notes(report)]
    comment = "".join(f"# {line}\n" for note in notes for line in textwrap.wrap(note, 98))
    (request.out / RECOMMENDED).write_text(f"{comment}\n{report.settings}", encoding="utf-8")
    return report
