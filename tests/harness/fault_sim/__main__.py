"""Run simulated faults: `python -m tests.harness.fault_sim`. It needs the extra `central`."""

import logging
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import click

from tests.harness.fault_sim.run import FaultSimulation, Outcome
from tests.harness.fault_sim.traffic import SCENES, RecordedTraffic

FAULTS_PER_FLEET = 250  # few enough that a finding can be reproduced in seconds
MOST_FINDINGS = 30


def _print(outcome: Outcome) -> None:
    for name, count in sorted(outcome.kinds.items()):
        click.echo(f"{count:>6} {name}")
    at_once = sorted(outcome.at_once.items())
    click.echo(
        "Faults in force as each began: " + ", ".join(f"{n} for {count}" for n, count in at_once)
    )
    tables: dict[str, Counter[Any]] = {**outcome.frames, "Dropped": outcome.reasons}
    tables |= {"Packets to submit": outcome.submissions, "Clips": outcome.clips}
    for label, counts in tables.items():
        click.echo(f"{label}: " + ", ".join(f"{count} {term}" for term, count in counts.items()))
    click.echo(f"Down: {outcome.down_s:.0f} s")


@click.command()
@click.option("--faults", type=click.IntRange(1), default=10_000, show_default=True)
@click.option("--nodes", type=click.IntRange(1, 64), default=3, show_default=True)
@click.option(
    "--seed", type=int, default=1, show_default=True,
    help=f"The first fleet's seed. Each {FAULTS_PER_FLEET} faults get a new fleet and seed.",
)  # fmt: skip
def main(faults: int, nodes: int, seed: int) -> None:
    """Simulate faults that overlap, and exit with 1 if a count differs from the truth."""
    logging.disable(logging.WARNING)
    traffic, outcome, findings = list(map(RecordedTraffic, SCENES)), Outcome(), list[str]()
    for own_seed, done in enumerate(range(0, faults, FAULTS_PER_FLEET), seed):
        with tempfile.TemporaryDirectory(prefix="faults-") as folder:
            simulation = FaultSimulation(Path(folder), traffic, nodes, own_seed, outcome)
            wrong = simulation.run(min(FAULTS_PER_FLEET, faults - done))
            findings += [f"seed {own_seed}, {text}" for text in wrong]
    _print(outcome)
    if findings:
        raise click.ClickException("\n".join(findings[:MOST_FINDINGS]))
    click.echo(
        f"Every count was exact through {outcome.kinds.total()} faults. Frames that a power cut "
        "erased are in no count, and in no listening time."
    )


if __name__ == "__main__":
    main()
