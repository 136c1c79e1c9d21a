"""Run the fleet simulation: `python -m tests.harness.fleet_sim`. It needs the extra `central`."""

import itertools
import logging
import tempfile
from pathlib import Path

import click

from tests.harness.fleet_sim import commands, satellites
from tests.harness.fleet_sim.run import Simulation

MOST_FINDINGS = 30


@click.command()
@click.option("--days", type=click.IntRange(1), default=5, show_default=True)
@click.option(
    "--minutes",
    type=click.IntRange(1, 1440),
    default=20,
    show_default=True,
    help="Minutes for which the fleet runs each day.",
)
@click.option("--nodes", type=click.IntRange(1, 64), default=4, show_default=True)
@click.option(
    "--questions",
    type=click.IntRange(0),
    default=1000,
    show_default=True,
    help="Questions about a time range. As many are asked about a target.",
)
@click.option("--seed", type=int, default=1, show_default=True)
def main(days: int, minutes: int, nodes: int, questions: int, seed: int) -> None:
    """Simulate a fleet, and exit with 1 if central says anything that is not true."""
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory(prefix="fleet-") as folder:
        simulation = Simulation(Path(folder), nodes, seed)
        with simulation.central.serving():
            wrong = simulation.run(days, minutes, questions)
            findings = list(itertools.islice(wrong, MOST_FINDINGS))
            alerts = simulation.alerts()
    for run in (satellites.run, commands.run):
        with tempfile.TemporaryDirectory(prefix="fleet-") as folder:
            findings += run(Path(folder), seed)
    for name, count in sorted(simulation.played.items()):
        click.echo(f"{count:>6} {name.replace('_', ' ')}")
    click.echo(f"Holes of strong targets: {dict(simulation.answers)}")
    click.echo(f"Compared for the fleet as one receiver: {dict(simulation.compared)}")
    if findings:
        raise click.ClickException("\n".join(findings[:MOST_FINDINGS]))
    click.echo(f"{questions} ranges, {questions} targets and {len(alerts)} alerts were right.")
    click.echo("So were the report of a pass, and each node's settings after its commands.")


if __name__ == "__main__":
    main()
