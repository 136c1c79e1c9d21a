"""`coherer loadtest`."""

from pathlib import Path
from typing import Any

import click

from coherer_bench.cli.commands import Number
from coherer_bench.loadtest.shapes import SHAPES
from coherer_core.records.reasons import Policy
from coherer_node.cli import flags

FLAGS = (
    "protocol", "rate", "format", "centre", "swap-iq", "audio", "effort", "threads", "max-frames",
    "max-bytes", "max-age", "max-frames-per-s", "watch", "output",
)  # fmt: skip
PROTOCOL_FLAGS = {f: s for f, s in flags.PROTOCOLS_OWN.items() if f != "found-downlinks"}


@click.command()
@click.argument("file", required=False)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="loadtest",
    show_default=True,
    help="The folder for report.html and report.json.",
)
@click.option("--shape", type=click.Choice(SHAPES), default="ramp", show_default=True)
@click.option(
    "--seconds",
    type=Number(1, 86_400),
    default=10,
    show_default=True,
    help="Of that shape, for each policy.",
)
@click.option(
    "--peak",
    type=Number(0.01, 1e5),
    help="The highest load, in times real time.  [default: twice the highest with no loss]",
)
@click.option(
    "--policy",
    "policies",
    type=click.Choice([policy.value for policy in Policy]),
    multiple=True,
    help="Only these policies.",
)
@click.option(
    "--min-load",
    type=Number(0),
    help="Exit with 1 unless this load, in times real time, loses nothing.",
)
@click.option(
    "--simulated", is_flag=True, help="Only compare the policies, quickly, on a simulated clock."
)
@flags.config_file
@flags.flags({name: flags.LIVE[name] for name in FLAGS} | PROTOCOL_FLAGS)
def loadtest(
    file: str | None, out: Path, shape: str, seconds: float, peak: float | None,
    policies: tuple[str, ...], min_load: float | None, simulated: bool, config: Path | None,
    **given: Any,
) -> int:  # fmt: skip
    """Find how much a node can take, and what each policy keeps beyond that.

    FILE is a recording, which is played faster and faster. Without one, busy traffic is simulated.
    """
    from coherer_bench.loadtest.advice import headline
    from coherer_bench.loadtest.running import Request, run_load_test
    from coherer_bench.loadtest.simulated import compare, table

    chosen = list(dict.fromkeys(map(Policy, policies))) or list(Policy)
    request = Request(file, flags.load(config, given), out, shape, seconds, peak, chosen)
    if simulated:
        click.echo(table(comparison := compare(request)))
        load = comparison.lossless_load
    else:
        load = (report := run_load_test(request)).capacity.load
        click.echo("\n".join([headline(report), *report.advice, "", report.settings]))
        click.echo(f"The report is {out / 'report.html'}")
    if min_load is not None and load < min_load:
        raise click.ClickException(
            f"the highest load with no loss is under --min-load {min_load:g}"
        )
    return 0
