"""A whole load test, from its settings to its files."""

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
from coherer_node.system.threads import cores
from coherer_queues.queue.rules import QueueRules

log = logging.getLogger(__name__)

PEAK = 2.0  # times the highest load with no loss
SIMULATED_S = 10.0
ROOMY_FRAMES = 200_000  # so that a stage sets the highest load, and not the queue's size


class Request(NamedTuple):
    file: str | None
    settings: Settings
    out: Path
    shape: str
    seconds: float
    peak: float | None
    policies: list[Policy]


def planned(request: Request, folder: Path) -> Plan:
    """Without the node's feeds, central and state, which must not get a test's traffic."""
    given = without_output_files(request.settings)
    kept = {"input", "decoder", "queue", "classes", "spill", given.input.protocol}
    settings = Settings(**{n: getattr(given, n) for n in kept & set(given.__struct_fields__)})
    if request.file is not None:
        plan = make_plan(settings, request.file)
        if plan.recording.size is None:
            raise InputError("a load test needs a file, not a pipe; record the samples first")
        return plan
    name, path = given.input.protocol, folder / "simulated"
    rate_hz = PROTOCOLS[name].rate(given.input.rate_hz or PROTOCOLS[name].usual_rate_hz)
    sample_format = FORMATS[given.input.format or "cu8"]
    log.info("simulating %g s of busy traffic", SIMULATED_S)
    scene = busy_scene(name, seconds=SIMULATED_S, rate_hz=rate_hz)
    write_scene(scene.render(), path, sample_format)
    centred = msgspec.structs.replace(given.input, centre_hz=None, swap_iq=False)
    recording = Recording(str(path), sample_format, rate_hz, size=path.stat().st_size)
    return make_plan(msgspec.structs.replace(settings, input=centred), recording)


@contextlib.contextmanager
def _progress() -> Iterator[campaign.Progress]:
    """A bar on a terminal, and elsewhere a line for each new activity."""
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
        task = bar.add_task("starting a node", total=1.001)

        def tell(activity: str, share: float) -> None:
            nonlocal last
            if activity != last and not console.is_terminal:
                log.info("%s", last := activity)
            bar.update(task, description=activity, completed=share)

        yield tell


def _with_outputs(plan: Plan, given: Output) -> Plan:
    """A trial points each at a stand-in of its own."""
    connect = tuple(f"{name}://stand-in:1" for name in sinks.formats_of(plan, given))
    has_map = plan.protocol.has_map and bool(given.map or given.http_port)
    output = Output(connect=connect, map="stand-in" if has_map else None)
    return msgspec.structs.replace(
        plan, settings=msgspec.structs.replace(plan.settings, output=output)
    )


def _measure(request: Request, plan: Plan, folder: Path) -> Report:
    log.info("decoding without hurry, to know what there is to lose")
    reference, rules, output = Reference(plan), plan.settings.queue, plan.settings.output
    sized = rules.max_frames != QueueRules().max_frames  # by the user
    with _progress() as progress:
        roomy = plan if sized else campaign.with_queue(plan, max_frames=ROOMY_FRAMES)
        capacity = campaign.find_capacity(roomy, reference, folder, progress)
        frames = (
            rules.max_frames if sized else advice.queue_frames(capacity, reference.frames_per_s)
        )
        lossless = capacity.load or capacity.failing_load
        shape = shapes.shape(
            request.shape, request.seconds, lossless, request.peak or max(PEAK * lossless, 1)
        )
        runs = [
            campaign.run_policy(
                campaign.with_queue(plan, policy=policy, max_frames=frames),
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
        cores=cores(),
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
    best = advice.live_policy(report)
    advised = campaign.with_queue(
        plan, policy=Policy(best.policy if best else "snr"), max_frames=frames
    )
    with _progress() as progress:
        report.checks = campaign.check(advised, reference, folder, progress)
    report.advice, report.settings = advice.advise(report, plan)
    return report


@contextlib.contextmanager
def scratch_folder(out: Path) -> Iterator[Path]:
    """It lies under `out`, so that the spill meets a real disk."""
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
        plan = _with_outputs(planned(request, folder), request.settings.output)
        report = _measure(request, plan, folder)
    (request.out / "report.json").write_bytes(msgspec.json.encode(report))
    (request.out / "report.html").write_text(page.render(report), encoding="utf-8")
    return report
