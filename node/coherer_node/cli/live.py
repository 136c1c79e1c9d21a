"""`coherer replay`, `run` and `keygen`."""

import logging
import math
import signal
from pathlib import Path
from typing import Any

import click
import msgspec

from coherer_core.errors import InputError
from coherer_node.cli import flags

log = logging.getLogger(__name__)


@click.command()
@click.argument("file")
@click.option("--speed", type=float, default=1.0, show_default=True, help="Times real time.")
@click.option(
    "--loop", type=click.IntRange(1, 10**6), default=1, help="Play the file this many times."
)
@flags.config_file
@flags.flags(flags.LIVE)
@flags.summary
def replay(
    file: str, speed: float, loop: int, config: Path | None, summary: Path | None, **given: Any
) -> int:
    """Play a recording as a live radio, which never waits."""
    from coherer_dsp.recordings.timeline import MAX_REPLAYED_PAUSE_S
    from coherer_node.config.plan import for_live, make_plan
    from coherer_node.supervision.streams import run_streams

    if not (math.isfinite(speed) and 1e-3 <= speed <= 1e6):
        raise InputError(f"--speed must be from 0.001 to 1000000, not {speed:g}")
    settings = flags.load(config, given)
    plan, node = for_live(make_plan(settings, file), settings), settings.node
    if plan.recording.size is None:
        raise InputError(f"replay needs a file, not a pipe; use 'coherer run --input {file}'")
    if settings.link.listen:
        raise InputError("a node with link.listen reads no samples; use 'coherer run'")
    plan = msgspec.structs.replace(
        plan, replay=True, speed=speed, loops=loop, state=node.state,
        metrics_port=node.metrics_port or 0,
    )  # fmt: skip
    longest_s = max((s.pause for s in plan.recording.segments), default=0) / plan.signal.rate_hz
    if longest_s > MAX_REPLAYED_PAUSE_S:
        log.info("pauses between captures are cut to %g s of the recording", MAX_REPLAYED_PAUSE_S)
    write_summary = flags.summary_writer(summary, plan.recording.path, file)

    length = (plan.recording.size or 0) // plan.signal.sample_format.sample_bytes

    def explain(played: int) -> None:
        if played >= length and not settings.link.connect:
            for kind in (signal.SIGINT, signal.SIGTERM):  # no stage is left for them to stop
                signal.signal(kind, signal.SIG_DFL)
            from coherer_node.pipeline.silence import explain_silence, read_head  # loads NumPy

            explain_silence(plan, read_head(plan))

    return run_streams([plan], write_summary, explain)


@click.command()
@flags.config_file
@flags.flags(flags.RADIO | flags.LIVE)
@flags.summary
def run(config: Path | None, summary: Path | None, **given: Any) -> int:
    """Run a node on a radio: the first that it finds, unless --input names one."""
    from coherer_node.config.plan import plan_streams
    from coherer_node.supervision.streams import run_streams

    plans = plan_streams(flags.load_streams(config, given))
    return run_streams(plans, flags.summary_writer(summary, *(p.recording.path for p in plans)))


@click.command()
@click.argument("name", type=click.Path(dir_okay=False, path_type=Path))
def keygen(name: Path) -> None:
    """Make keys for one end of a link between machines.

    NAME.key_secret stays on this machine, and NAME.key goes to the other.
    """
    from coherer_node.link.keys import make_keys

    click.echo("\n".join(map(str, make_keys(name))))
