"""The command `coherer loadtest`."""

from pathlib import Path
from typing import Any

import click

from coherer_bench.cli.commands import NumberRange
from coherer_bench.loadtest.shapes import SHAPES
from coherer_bench.sim.stations import output_file_settings
from coherer_core.errors import InputError
from coherer_core.records.reasons import Policy
from coherer_node.cli import flags
from coherer_node.cli.help_pages import GroupedCommand
from coherer_node.protocols.registry import PROTOCOLS
from coherer_queues.queue.rules import QueueRules

NODE_FLAGS = (
    "protocol", "rate", "format", "centre", "swap-iq", "audio", "effort", "threads", "max-frames",
    "max-bytes", "max-age", "max-frames-per-s", "max-cpu", "watch", "lat", "lon", "output",
)  # fmt: skip
OVERWRITTEN = "recommended", "denser"  # the names in --out that a test could be given to read


def _protocol_flags() -> dict[str, str]:
    """Return the protocols' own flags, apart from those that name a file for the node to write."""
    files = {f"{name}.{key}" for name in PROTOCOLS for key in output_file_settings(name)}
    return {flag: setting for flag, setting in flags.PROTOCOL_FLAGS.items() if setting not in files}


@click.command(
    cls=GroupedCommand,
    examples=[
        "coherer loadtest recording.cu8 --slower 6 --denser 3",
        "coherer loadtest recording.cu8 --policy snr --min-load 3",
    ],
)
@click.argument("file", required=False)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    default="loadtest",
    show_default=True,
    help="The folder for report.html, report.json and recommended.toml.",
)
@click.option(
    "--slower",
    type=NumberRange(1, 1000),
    metavar="TIMES",
    default=1,
    help="Forecast a machine whose cores are each this many times slower. To find the number, "
    "divide that machine's factor from `coherer doctor` by this machine's.",
)
@click.option(
    "--cores",
    type=click.IntRange(1),
    metavar="COUNT",
    help="Forecast a machine with only this many cores.  [default: as many as this machine has]",
)
@click.option(
    "--denser",
    type=NumberRange(1, 10),
    metavar="TIMES",
    default=1,
    help="Make the recording's traffic this many times as busy, with the collisions that follow.",
)
@click.option(
    "--shape",
    type=click.Choice(SHAPES),
    default="ramp",
    show_default=True,
    help="How the load varies: in steps up to the peak, always at the peak, or in short bursts.",
)
@click.option(
    "--seconds",
    type=NumberRange(1, 86_400),
    metavar="SECONDS",
    default=5,
    show_default=True,
    help="How long the messages of each run are counted, in seconds.",
)
@click.option(
    "--peak",
    type=NumberRange(0.01, 1e5),
    metavar="TIMES",
    help="The peak load, as a multiple of real time.  [default: twice the highest lossless load]",
)
@click.option(
    "--policy",
    "policies",
    type=click.Choice([policy.value for policy in Policy]),
    metavar="POLICY",
    multiple=True,
    help="Test only this policy. Repeat the flag for several.  [default: all]",
)
@click.option(
    "--min-load",
    type=NumberRange(0),
    metavar="TIMES",
    help="Exit with status 1 if the highest lossless load is below this multiple of real time.",
)
@click.option(
    "--simulated",
    is_flag=True,
    help="Run the node on a simulated clock. This is quicker, and tries more settings.",
)
@flags.config_file
@flags.flags({name: flags.LIVE[name] for name in NODE_FLAGS} | _protocol_flags())
def loadtest(
    file: str | None, out: Path, slower: float, cores: int | None, denser: float, shape: str,
    seconds: float, peak: float | None, policies: tuple[str, ...], min_load: float | None,
    simulated: bool, config: Path | None, **given: Any,
) -> int:  # fmt: skip
    """Forecast what a node would keep, and advise settings.

    The recording FILE is played through a node at each effort, and then faster and faster until
    the node loses something. The node is then overloaded under each policy and with other sizes of
    queue. A load is a multiple of real time. Without FILE, busy traffic is simulated.
    """
    from coherer_bench.loadtest import advice
    from coherer_bench.loadtest.running import RECOMMENDED, Request, run_load_test

    settings, recommended = flags.load(config, given), out / RECOMMENDED
    for source in (Path(name) for name in (config, file) if name):
        if source.resolve().parent == out.resolve() and source.stem in OVERWRITTEN:
            raise InputError(f"the test could overwrite {source}; give another --out")
    chosen = list(dict.fromkeys(map(Policy, policies))) or list(Policy)
    max_frames = settings.queue.max_frames
    sets_queue = bool(given["queue__max_frames"]) or max_frames != QueueRules().max_frames
    request = Request(
        file, settings, out, shape, seconds, peak, chosen, slower, denser, cores, simulated,
        sets_queue,
    )  # fmt: skip
    report = run_load_test(request)
    words = [advice.machine(report), advice.headline(report), *report.advice]
    click.echo("\n\n".join([advice.table(report), "\n".join(words), report.settings]))
    click.echo(f"These settings are in {recommended}, and the report is {request.page}")
    if min_load is not None and report.capacity.load < min_load:
        raise click.ClickException(
            f"the highest load with no loss is under --min-load {min_load:g}"
        )
    return 0
