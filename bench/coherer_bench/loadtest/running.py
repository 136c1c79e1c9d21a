"""Run a whole load test: make its plan, run its phases, and write its report."""

import contextlib
import logging
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click
import msgspec
from rich import progress as bars
from rich.console import Console

from coherer_bench.loadtest import advice, campaign, page, shapes, sinks
from coherer_bench.loadtest.reference import Reference
from coherer_bench.loadtest.results import Report
from coherer_bench.loadtest.trial import PERCENTILES
from coherer_bench.sim.scenes import busy_scene
from coherer_bench.sim.stations import without_output_files
from coherer_bench.sim.truth import write_scene
from coherer_core.errors import InputError
from coherer_core.records.reasons import Policy
from coherer_dsp.recordings.recording import FORMATS, Recording
from coherer_node.config.plan import Plan, make_plan
from coherer_node.config.settings import Output, Settings
from coherer_node.protocols.declaration import url_format
from coherer_node.protocols.registry import PROTOCOLS
from coherer_node.system.cores import usable_cores
from coherer_queues.queue.rules import QueueRules

log = logging.getLogger(__name__)

SIMULATED_S = 10.0  # the length of the scene, if no recording is given
# The search for the capacity uses this large a queue, so that the queue's size is never the limit.
SEARCH_QUEUE_FRAMES = 200_000


class Request(NamedTuple):
    """The arguments of `coherer loadtest`."""

    file: str | None
    settings: Settings
    out: Path
    shape: str
    seconds: float
    peak: float | None
    policies: list[Policy]


def make_test_plan(request: Request, folder: Path) -> Plan:
    """Return the plan of the node under test. With no recording, simulate one in `folder`.

    The plan leaves out the real node's feeds, central and state, which must not get test traffic.
    """
    given = without_output_files(request.settings)
    kept = {"input", "decoder", "queue", "classes", "spill", given.input.protocol}
    settings = Settings(**{n: getattr(given, n) for n in kept & set(given.__struct_fields__)})
    if request.file is not None:
        plan = make_plan(settings, request.file)
        if plan.recording.size is None:
            raise InputError("a load test needs a file, not a pipe; record the samples first")
        return plan
    name, path = given.input.protocol, folder / "simulated"
    rate_hz = PROTOCOLS[name].checked_rate(given.input.rate_hz or PROTOCOLS[name].usual_rate_hz)
    sample_format = FORMATS[given.input.format or "cu8"]
    log.info("simulating %g s of busy traffic", SIMULATED_S)
    scene = busy_scene(name, seconds=SIMULATED_S, rate_hz=rate_hz)
    write_scene(scene.render(), path, sample_format)
    centred = msgspec.structs.replace(given.input, centre_hz=None, swap_iq=False)
    recording = Recording(str(path), sample_format, rate_hz, size=path.stat().st_size)
    return make_plan(msgspec.structs.replace(settings, input=centred), recording)


@contextlib.contextmanager
def _progress() -> Iterator[campaign.Progress]:
    """Show a progress bar on a terminal. Elsewhere, log a line for each new activity."""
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
            if activity != last and not console.is_terminal:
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


def _measure(request: Request, plan: Plan, folder: Path) -> Report:
    log.info("decoding the recording with no time limit, to count the messages in it")
    reference, rules, output = Reference(plan), plan.settings.queue, plan.settings.output
    user_set_size = rules.max_frames != QueueRules().max_frames
    with _progress() as progress:
        frames = rules.max_frames if user_set_size else SEARCH_QUEUE_FRAMES
        search_plan = campaign.with_queue_rules(plan, max_frames=frames)
        capacity = campaign.find_capacity(search_plan, reference, folder, progress)
        if not user_set_size:
            frames = advice.recommended_queue_frames(capacity, reference.frames_per_s)
        lossless = capacity.load or capacity.failing_load
        shape = shapes.make_shape(request.shape, request.seconds, lossless, request.peak)
        runs = [
            campaign.run_policy(
                campaign.with_queue_rules(plan, policy=policy, max_frames=frames),
                reference,
                shape,
                folder,
                progress,
            )
            for policy in request.policies
        ]
    report = Report(
        recording=click.format_filename(request.file, shorten=True)
        if request.file
        else "busy traffic",
        simulated=request.file is None,
        protocol=plan.protocol.title,
        effort=plan.settings.decoder.effort,
        cores=usable_cores(),
        max_frames_per_s=plan.settings.decoder.max_frames_per_s,
        seconds=reference.seconds,
        messages_per_s=reference.messages_per_s,
        frames_per_s=reference.frames_per_s,
        latency_percentiles=PERCENTILES,
        capacity=capacity,
        shape=request.shape,
        max_frames=frames,
        runs=runs,
        outputs=[*map(url_format, output.connect), *["the map"] * bool(output.map)],
    )
    best = advice.best_live_policy(report)
    advised = campaign.with_queue_rules(
        plan, policy=Policy(best.policy if best else "snr"), max_frames=frames
    )
    with _progress() as progress:
        report.checks = campaign.check_at_real_time(advised, reference, folder, progress)
    report.advice, report.settings = advice.advise(report, plan)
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


def run_load_test(request: Request) -> Report:
    with scratch_folder(request.out) as folder:
        plan = _with_outputs(make_test_plan(request, folder), request.settings.output)
        report = _measure(request, plan, folder)
    (request.out / "report.json").write_bytes(msgspec.json.encode(report))
    (request.out / "report.html").write_text(page.render(report), encoding="utf-8")
    return report
