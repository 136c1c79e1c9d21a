"""`coherer replay` and `coherer run`."""

import math
from pathlib import Path
from typing import Any

import click

from coherer_node.commands import flags
from coherer_node.settings import METRICS_PORT, Settings
from coherer_queues.errors import InputError

config = click.option(
    "--config", type=click.Path(path_type=Path), help="A TOML file of settings. Flags override it."
)


def _supervise(settings: Settings, name: str, summary: Path | None, **options: Any) -> int:
    from coherer_node.live.supervisor import supervise
    from coherer_node.plan import make_plan

    plan = make_plan(settings, name, **options)
    if options.get("replay") and plan.recording.size is None:
        raise InputError(f"replay needs a file, not a pipe; use 'coherer run --input {name}'")
    return supervise(plan, flags.summary_writer(summary, plan.recording.path))


@click.command()
@click.argument("file")
@click.option("--speed", type=float, default=1.0, show_default=True, help="Times real time.")
@click.option(
    "--loop", type=click.IntRange(1, 10**6), default=1, help="Play the file this many times."
)
@config
@flags.flags(flags.LIVE)
def replay(
    file: str, speed: float, loop: int, config: Path | None, summary: Path | None, **given: Any
) -> int:
    """Play a recording as a live radio, which never waits."""
    if not (math.isfinite(speed) and 1e-3 <= speed <= 1e6):
        raise InputError(f"--speed must be from 0.001 to 1000000, not {speed:g}")
    settings = flags.load(config, given)
    port = settings.node.metrics_port or 0
    return _supervise(
        settings, file, summary, replay=True, speed=speed, loops=loop, metrics_port=port
    )


@click.command()
@config
@flags.flags({"input": "input.path", **flags.LIVE})
def run(config: Path | None, summary: Path | None, **given: Any) -> int:
    """Run a node on a radio's live samples.

    For example: rtl_sdr -f 1090000000 -s 2400000 - | coherer run --input -
    """
    from coherer_node.state.folder import default_folder

    settings = flags.load(config, given)
    if settings.input.path is None:
        raise InputError("no input; pipe a radio's samples in with --input -, or set input.path")
    port = METRICS_PORT if settings.node.metrics_port is None else settings.node.metrics_port
    return _supervise(
        settings, settings.input.path, summary, state=str(default_folder()), metrics_port=port
    )
