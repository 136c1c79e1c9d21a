"""The command `coherer loadtest`."""

from pathlib import Path
from typing import Any

import click

from coherer_bench.cli.commands import NumberRange
from coherer_bench.loadtest.shapes import SHAPES
from coherer_bench.sim.stations import output_file_settings
from coherer_core.records.reasons import Policy
from coherer_node.cli import flags
from coherer_node.cli.help_pages import GroupedCommand
from coherer_node.protocols.registry import PROTOCOLS

NODE_FLAGS = (
    "protocol", "rate", "format", "centre", "swap-iq", "audio", "effort", "threads", "max-frames",
    "max-bytes", "max-age", "max-frames-per-s", "watch", "output",
)  # fmt: skip


def _protocol_flags() -> dict[str, str]:
    """Return the protocols' own flags, apart from those that name a file for the node to write."""
    files = {f"{name}.{key}" for name in PROTOCOLS for key in output_file_settings(name)}
    return {flag: setting for flag, setting in flags.PROTOCOL_FLAGS.items() if setting not in files}


@click.command(
    cls=GroupedCommand, examples=["coherer loadtest recording.cu8 --policy snr --min-load 3"]
)
@click.argument("file", required=False)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    default="loadtest",
    show_default=True,
    help="The folder for report.html and report.json.",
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
    default=10,
    show_default=True,
    help="How long each policy is tested, in seconds.",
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
    help="Only compare the policies, on a simulated clock. This is quick, and starts no node.",
)
@flags.config_file
@flags.flags({name: flags.LIVE[name] for name in NODE_FLAGS} | _protocol_flags())
def loadtest(
    file: str | None, out: Path, shape: str, seconds: float, peak: float | None,
    policies: tuple[str, ...], min_load: float | None, simulated: bool, config: Path | None,
    **given: Any,
) -> int:  # fmt: skip
    """Find how much traffic this machine can decode.

    The recording FILE is played through a node faster and faster, until the node loses something.
    The node is then overloaded under each policy, and the report recommends settings. A load is a
    multiple of real time. Without FILE, busy traffic is simulated.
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
