"""The command `coherer decode`, which decodes a recording offline."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from coherer_node.cli import flags
from coherer_node.cli.help_pages import GroupedCommand

log = logging.getLogger(__name__)


@contextlib.contextmanager
def _progress_bar(total_bytes: int | None) -> Iterator[Callable[[int], object]]:
    """Yield a function that shows how many bytes have been decoded.

    No bar is drawn while messages go to the terminal, since they would break it up.
    """
    if not sys.stderr.isatty() or sys.stdout.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), redirect_stdout=False, refresh_per_second=4) as bar:
        task = bar.add_task("decoding", total=total_bytes)
        yield lambda done: bar.update(task, completed=done)


@click.command(
    cls=GroupedCommand,
    examples=[
        "coherer decode recording.cu8 --rate 2.4M > messages.jsonl",
        "coherer decode recording.sigmf-meta --effort max --summary summary.json",
    ],
)
@click.argument("file")
@flags.flags(flags.DECODING)
@flags.summary
def decode(file: str, summary: Path | None, **given: Any) -> None:
    """Decode a recording as fast as possible, dropping nothing.

    FILE holds raw samples (.cu8, .cs8, .cs16 or .cf32), SigMF, WAV, FLAC or Ogg. Give - to read
    standard input. The messages go to standard output.
    """
    from coherer_node.config.plan import make_plan
    from coherer_node.outputs.formats import Formatter
    from coherer_node.outputs.standard_output import write_all
    from coherer_node.pipeline.offline import Pipeline
    from coherer_node.pipeline.silence import HeadKeepingStream, explain_silence, read_head

    plan = make_plan(flags.load(None, given), file)
    write_summary = flags.summary_writer(summary, plan.recording.path, file)
    formatter, output_format = Formatter(plan), plan.settings.output.format
    sample_bytes = plan.signal.sample_format.sample_bytes
    with plan.recording.open() as stream:
        head = HeadKeepingStream(stream) if plan.recording.size is None else None
        pipeline = Pipeline(
            plan, head or stream, plan.recording.segments, plan.protocol.has_fields(output_format)
        )
        try:
            with (
                _progress_bar(plan.recording.size) as show,
                contextlib.suppress(BrokenPipeError),
                pipeline,
            ):
                for messages in pipeline:
                    write_all(sys.stdout.fileno(), formatter.messages(output_format, messages))
                    show(pipeline.samples_read * sample_bytes)
                show(pipeline.samples_read * sample_bytes)
        finally:
            write_summary(pipeline.summary())
    if pipeline.clipped:
        log.warning("strong signals are clipped; record with less gain")
    if not pipeline.summary()["messages"]:
        explain_silence(plan, bytes(head.data) if head else read_head(plan))
