"""`coherer decode`."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from coherer_node.cli import flags

log = logging.getLogger(__name__)


@contextlib.contextmanager
def _progress_bar(total_bytes: int | None) -> Iterator[Callable[[int], object]]:
    """Messages on the same terminal would tear the bar, and show progress well enough."""
    if not sys.stderr.isatty() or sys.stdout.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), redirect_stdout=False, refresh_per_second=4) as bar:
        task = bar.add_task("decoding", total=total_bytes)
        yield lambda done: bar.update(task, completed=done)


@click.command()
@click.argument("file")
@flags.flags(flags.DECODING)
@flags.summary
def decode(file: str, summary: Path | None, **given: Any) -> None:
    """Decode a recording as fast as possible, dropping nothing.

    FILE is raw (.cu8, .cs8, .cs16, .cf32), SigMF, WAV, FLAC, Ogg, or - for standard input.
    """
    from coherer_node.config.plan import make_plan
    from coherer_node.outputs.formats import Formatter
    from coherer_node.outputs.standard import write_all
    from coherer_node.pipeline.offline import Pipeline
    from coherer_node.pipeline.silence import Head, explain_silence, read_head

    plan = make_plan(flags.load(None, given), file)
    write_summary = flags.summary_writer(summary, plan.recording.path, file)
    formatter, name = Formatter(plan), plan.settings.output.format
    size = plan.signal.sample_format.sample_bytes
    with plan.recording.open() as stream:
        head = Head(stream) if plan.recording.size is None else None
        pipeline = Pipeline(
            plan, head or stream, plan.recording.segments, plan.protocol.has_fields(name)
        )
        try:
            with (
                _progress_bar(plan.recording.size) as show,
                contextlib.suppress(BrokenPipeError),
                pipeline,
            ):
                for messages in pipeline:
                    write_all(sys.stdout.fileno(), formatter.messages(name, messages))
                    show(pipeline.samples_read * size)
                show(pipeline.samples_read * size)
        finally:
            write_summary(pipeline.summary())
    if pipeline.clipped:
        log.warning("strong signals are clipped; record with less gain")
    if not pipeline.summary()["messages"]:
        explain_silence(plan, bytes(head.data) if head else read_head(plan))
