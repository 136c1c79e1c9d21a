"""The command `coherer decode`, which decodes recordings offline."""

import atexit
import contextlib
import errno
import functools
import gc
import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from coherer_core.errors import InputError
from coherer_node.cli import flags
from coherer_node.cli.help_pages import GroupedCommand
from coherer_node.config.settings import FORMATS, Settings
from coherer_node.config.times import Time, parse_time
from coherer_node.protocols.declaration import TABLE_FORMATS
from coherer_node.protocols.registry import PROTOCOLS

if TYPE_CHECKING:  # They load Numba, which `--help` cannot wait for.
    from coherer_dsp.recordings.finding import Found
    from coherer_node.bulk.jobs import Request
    from coherer_node.bulk.many import Decodes

log = logging.getLogger(__name__)

OUTPUTS = tuple(dict.fromkeys(["jsonl", *TABLE_FORMATS, *FORMATS, "none"]))
REDRAW_S = 0.25
# A thread waits this long for the GIL between two kernels, while another formats messages. Python's
# own 5 ms would leave cores idle, and much less would cost more switches.
SWITCH_S = 0.0005
GC_THRESHOLD = 10_000  # Python's own 700 slows the start by a tenth. More would hold more garbage.
SummaryWriter = Callable[[dict[str, Any]], object]


class TimeInRecording(click.ParamType[Time]):
    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Time:
        try:
            return parse_time(value)
        except ValueError as error:
            self.fail(f"{error}.", param, ctx)


@contextlib.contextmanager
def _progress_bar(recordings: int, to_terminal: bool) -> Iterator[Callable[..., None]]:
    """Yield a function that shows the share that is done, and how many recordings are finished.

    No bar is drawn while messages go to the terminal, since they would break it up. The bar has no
    thread of its own, since a process with threads cannot safely be forked.
    """
    if to_terminal or not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich.console import Console
    from rich.progress import Progress

    drawn_s = 0.0

    def show(share: float, finished: int = 0) -> None:
        nonlocal drawn_s
        text = f"{finished} of {recordings} recordings" if recordings > 1 else "decoding"
        bar.update(task, description=text, completed=share, total=1 if share else None)
        if time.monotonic() - drawn_s >= REDRAW_S:
            drawn_s = time.monotonic()
            bar.refresh()

    with Progress(console=Console(stderr=True), redirect_stdout=False, auto_refresh=False) as bar:
        task = bar.add_task("decoding", total=None)
        yield show


def _decode_one(request: "Request", found: "Found", write_summary: SummaryWriter) -> None:
    """Decode a single recording to standard output."""
    from coherer_node.bulk.jobs import Job
    from coherer_node.outputs.standard_output import WaitingOutput
    from coherer_node.outputs.writers import Writer
    from coherer_node.pipeline.silence import explain_silence, read_head

    job = Job(request, found, lambda share: show(share))
    plan, _, missed = job.excerpt
    if missed:
        raise InputError(f"no sample lies between --start and --end: {missed}")
    try:
        with (
            _progress_bar(1, sys.stdout.isatty()) as show,
            contextlib.suppress(BrokenPipeError),
            contextlib.closing(Writer(WaitingOutput(), request.format, prompt=True)) as writer,
        ):
            job.to_writer(writer)
    finally:
        write_summary(job.totals.summary())
    if not job.totals.messages and request.start is request.end is None:
        explain_silence(plan, read_head(plan) if job.head is None else bytes(job.head))


def _closing_count(decodes: "Decodes", recordings: int) -> str:
    counts, messages = decodes.counts, decodes.totals.messages
    done = counts["decoded"] + counts["done before"]
    remarks = {
        "done before": counts["done before"],
        "with no message": len(decodes.silent),
        "failed": counts["failed"],
    }
    return (
        f"decoded {done:,} of {recordings:,} recording{'s' * (recordings != 1)}: "
        f"{messages:,} message{'s' * (messages != 1)}"
        + "".join(f"; {count:,} {words}" for words, count in remarks.items() if count)
    )


def _decode_many(
    request: "Request",
    recordings: Sequence["Found"],
    out: Path | None,
    write_summary: SummaryWriter,
) -> None:
    """Decode to a folder or to standard output, and end with the count and the exit status."""
    from coherer_node.bulk.many import Decodes
    from coherer_node.bulk.out_folder import open_out_folder
    from coherer_node.outputs.standard_output import WaitingOutput
    from coherer_node.outputs.writers import Writer
    from coherer_node.pipeline.silence import explain_silence, read_head
    from coherer_node.system.logs import diverted_log

    decodes = Decodes(request, recordings, lambda *progress: show(*progress))
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(open_out_folder(out)) if out else None
        advice = "; run it again with --resume to go on" if out else ""
        try:
            with _progress_bar(len(recordings), not out and sys.stdout.isatty()) as show:
                if folder:
                    decodes.to_folder(folder)
                else:
                    with contextlib.closing(
                        Writer(WaitingOutput(), request.format, True)
                    ) as writer:
                        decodes.to_writer(writer)
        except BrokenPipeError:
            return
        except (KeyboardInterrupt, OSError) as error:
            log.info("%s; stopped%s", _closing_count(decodes, len(recordings)), advice)
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise click.ClickException(
                    f"cannot write to {out or 'standard output'}: {error.strerror}; make room"
                ) from None
            raise
        finally:
            write_summary(decodes.totals.summary())
    if decodes.silent and not decodes.totals.messages and request.start is request.end is None:
        with contextlib.suppress(InputError, OSError):
            with diverted_log(lambda *_: None):
                plan = request.excerpt(decodes.silent[0]).plan
            if plan.recording.size:
                explain_silence(plan, read_head(plan))
    log.info("%s", _closing_count(decodes, len(recordings)))
    if failed := decodes.counts["failed"]:
        sys.exit(2 if failed == len(recordings) else 1)


def _tune_interpreter() -> None:
    """Shorten the start, the end and the waits for the GIL, in which only one core can work."""
    sys.setswitchinterval(SWITCH_S)
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)  # Collecting Numba's objects at the end would take 0.3 s.


def _check_several(settings: Settings) -> None:
    """Refuse a protocol's setting that several recordings cannot share."""
    protocol = PROTOCOLS[settings.input.protocol]
    for field in msgspec.structs.fields(protocol.settings) if protocol.settings else ():
        value = getattr(getattr(settings, protocol.name), field.name)
        if field.name in protocol.single_settings and value != field.default:
            flag = field.encode_name.replace("_", "-")
            raise InputError(f"--{flag} serves one recording; leave it out, or name one")


@click.command(
    cls=GroupedCommand,
    examples=[
        "coherer decode recording.cu8 --rate 2.4M > messages.jsonl",
        "coherer decode recording.sigmf-meta --effort max --summary summary.json",
        "coherer decode recording.cu8 --start 10m --end 12m30s --output csv > part.csv",
        "coherer decode recordings/ --out tables/ --output parquet --resume",
    ],
)
@click.argument("paths", metavar="FILE|FOLDER...", nargs=-1, required=True)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Write a file for each recording to this folder, in place of standard output.",
)
@click.option(
    "--output",
    type=click.Choice(OUTPUTS),
    default="jsonl",
    metavar="FORMAT",
    help=f"The format of the messages. One of {', '.join(OUTPUTS)}.  [default: jsonl]",
)
@click.option("--resume", is_flag=True, help="Go on where an earlier decode into --out stopped.")
@click.option(
    "--start",
    type=TimeInRecording(),
    help="Give only the messages from this time on: an offset such as 90, 1:30 or 1m30s, or a "
    "time in UTC such as 2026-03-01T12:00:00.",
)
@click.option("--end", type=TimeInRecording(), help="Give only the messages before this time.")
@flags.flags({flag: name for flag, name in flags.DECODING.items() if flag != "output"})
@flags.summary
def decode(
    paths: tuple[str, ...], out: Path | None, output: str, resume: bool, start: Time | None,
    end: Time | None, summary: Path | None, **given: Any,
) -> None:  # fmt: skip
    """Decode recordings as fast as possible, dropping nothing.

    A FILE holds raw samples (.cu8, .cs8, .cs16 or .cf32), SigMF or sound such as WAV. Give - to
    read standard input. A FOLDER is searched with its subfolders, and the pieces of one run of
    --record are one recording. The messages go to standard output, or to files in --out.
    """
    _tune_interpreter()
    from coherer_dsp.recordings.finding import find_recordings
    from coherer_node.bulk.jobs import Request, stored_files
    from coherer_node.bulk.out_folder import is_output
    from coherer_node.outputs.writers import check_format
    from coherer_node.pipeline.excerpt import check_order

    feed_format = None if output in TABLE_FORMATS else output
    settings = flags.load(None, given | {"output__format": feed_format})
    if given["input__protocol"] or output in TABLE_FORMATS:  # A recording may name its protocol.
        check_format(PROTOCOLS[settings.input.protocol], output)
    check_order(start, end)
    if resume and not out:
        raise InputError("--resume needs the folder of the earlier decode; give --out")
    if out and (output == "none" or "-" in paths):
        cause = "--output none writes no file" if output == "none" else "standard input has no name"
        raise InputError(f"{cause}; leave --out out")
    if output == "parquet" and not out and sys.stdout.isatty():
        raise InputError("Parquet cannot be read on a terminal; give --out, or add > FILE")
    if not (recordings := find_recordings(paths, functools.partial(is_output, out))):
        raise InputError(f"{paths[0]} is a folder that holds no recording; check the path")
    if len(recordings) > 1:
        _check_several(settings)
    files = (str(path) for found in recordings for path in stored_files(found))
    write_summary = flags.summary_writer(summary, *files)
    request = Request(settings, output, start, end, resume)
    if out or len(recordings) > 1:
        _decode_many(request, recordings, out, write_summary)
    else:
        _decode_one(request, recordings[0], write_summary)
