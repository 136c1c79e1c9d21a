"""The commands `coherer run` and `replay`, which start a node, and `coherer keygen`."""

import logging
import signal
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click
import msgspec

from coherer_core.errors import InputError
from coherer_core.private_files import make_secret_private
from coherer_core.text_files import read_text_file
from coherer_node.cli import flags
from coherer_node.cli.help_pages import GroupedCommand
from coherer_node.config.settings import Settings

log = logging.getLogger(__name__)

# These limits only catch a slip of the keyboard.
MIN_SPEED, MAX_SPEED = 1e-3, 1e6
MAX_LOOPS = 10**6


def _protect_secrets(config: Path | None, streams: Iterable[Settings]) -> None:
    """Make the settings file private if it holds a token, or a feeder's UUID."""
    secrets: list[str | None] = []
    for settings in streams:
        secrets += settings.central.token, settings.submit.token, settings.output.uuid
        secrets += (url for url in settings.output.connect if "uuid=" in url)
    text = read_text_file(config) if config and config.is_file() and any(secrets) else ""
    if config and any(secret in text for secret in secrets if secret):
        make_secret_private(config)


@click.command(
    cls=GroupedCommand,
    examples=[
        "coherer replay recording.cu8 --rate 2.4M --http-port 8090",
        "coherer replay recording.cu8 --speed 10 --policy spill --output none",
    ],
)
@click.argument("file")
@click.option(
    "--speed",
    type=float,
    metavar="TIMES",
    default=1.0,
    show_default=True,
    help="Play at this multiple of real time.",
)
@click.option("--loop", type=int, metavar="TIMES", default=1, help="Play the file this many times.")
@flags.config_file
@flags.flags(flags.LIVE)
@flags.summary
def replay(
    file: str, speed: float, loop: int, config: Path | None, summary: Path | None, **given: Any
) -> int:
    """Play a recording through a node, as if it were a radio.

    Like a radio, the replay never waits, so a node that falls behind loses frames and accounts for
    them. FILE is any recording that `coherer decode` reads.
    """
    from coherer_dsp.recordings.timeline import MAX_REPLAYED_PAUSE_S
    from coherer_node.config.clipping import check_clips
    from coherer_node.config.plan import make_plan, with_auto_effort
    from coherer_node.supervision.streams import run_streams

    if not MIN_SPEED <= speed <= MAX_SPEED:
        raise InputError(f"--speed must be from {MIN_SPEED} to {MAX_SPEED:.0f}, not {speed:g}")
    if not 1 <= loop <= MAX_LOOPS:
        raise InputError(f"--loop must be from 1 to {MAX_LOOPS}, not {loop}")
    settings = flags.load(config, given)
    _protect_secrets(config, [settings])
    plan, node = with_auto_effort(make_plan(settings, file), settings), settings.node
    if plan.recording.size is None:
        raise InputError(f"replay needs a file, not a pipe; use 'coherer run --input {file}'")
    if settings.link.listen:
        raise InputError("a node with link.listen reads no samples; use 'coherer run'")
    if settings.submit.url:
        log.warning("ignoring submit.url: a replay submits nothing")
    plan = msgspec.structs.replace(
        plan, replay=True, speed=speed, loops=loop, state=node.state,
        metrics_port=node.metrics_port or 0,
    )  # fmt: skip
    check_clips(plan)
    longest_s = (
        max((s.pause_samples for s in plan.recording.segments), default=0) / plan.signal.rate_hz
    )
    if longest_s > MAX_REPLAYED_PAUSE_S:
        log.info("pauses between captures are cut to %g s of the recording", MAX_REPLAYED_PAUSE_S)
    write_summary = flags.summary_writer(summary, *plan.recording.files, file)

    total_samples = (plan.recording.size or 0) // plan.signal.sample_format.sample_bytes

    def explain(played_samples: int) -> None:
        """Say why the replay gave no message, if the whole recording was played."""
        if played_samples >= total_samples and not settings.link.connect:
            for kind in (signal.SIGINT, signal.SIGTERM):  # No stage is left to stop first.
                signal.signal(kind, signal.SIG_DFL)
            from coherer_node.pipeline.silence import explain_silence, read_head

            explain_silence(plan, read_head(plan))

    return run_streams([plan], write_summary, explain)


@click.command(
    cls=GroupedCommand,
    examples=[
        "coherer run --gain auto --output none --http-port 8090",
        "coherer run --input rtl_tcp://pi.local:1234 --rate 2.4M --max-cpu 0.5",
        "coherer run --config /etc/coherer.toml",
    ],
)
@flags.config_file
@flags.flags(flags.RADIO | flags.LIVE | flags.SUBMIT)
@flags.summary
def run(config: Path | None, summary: Path | None, **given: Any) -> int:
    """Run a node on a radio.

    With no flags, the node opens the first radio that it finds, and prints each message as a line
    of JSON. Ctrl-C stops it. Rates, frequencies and sizes take a prefix, as in 2.4M, 436.5MHz and
    100MB. docs/reference/settings.md lists further settings, which only a --config file can give.
    """
    from coherer_node.config.clipping import check_clips
    from coherer_node.config.plan import plan_streams
    from coherer_node.supervision.streams import run_streams

    streams = flags.load_streams(config, given)
    _protect_secrets(config, streams.values())
    for plan in (plans := plan_streams(streams)):
        check_clips(plan)
    files = [file for plan in plans for file in plan.recording.files]
    return run_streams(plans, flags.summary_writer(summary, *files))


@click.command(cls=GroupedCommand, examples=["coherer keygen dsp"])
@click.argument("name", type=click.Path(path_type=Path))
def keygen(name: Path) -> None:
    """Make keys for one end of a link between machines.

    The link joins a DSP stage to a decoder on another machine. Keep NAME.key_secret on this
    machine, and copy NAME.key to the other one.
    """
    from coherer_node.link.keys import make_keys

    if not name.name:
        raise InputError(f"{name} is a folder; give a name for the keys, such as {name / 'dsp'}")
    click.echo("\n".join(map(str, make_keys(name))))
