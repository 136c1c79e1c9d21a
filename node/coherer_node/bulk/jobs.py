"""Decode one recording, to a writer or to its file in the output folder."""

import contextlib
import hashlib
import io
import logging
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from coherer_core.errors import InputError
from coherer_core.records.totals import Totals
from coherer_dsp.recordings import sigmf
from coherer_dsp.recordings.finding import Found
from coherer_node.bulk.checkpoints import Journal
from coherer_node.bulk.out_folder import OutFolder, Output
from coherer_node.config.plan import Plan, make_plan
from coherer_node.config.settings import Settings
from coherer_node.config.times import Time
from coherer_node.outputs.writers import Writer, check_format, needs_fields
from coherer_node.pipeline.excerpt import Excerpt, Trimmer, choose_excerpt
from coherer_node.pipeline.offline import Pipeline
from coherer_node.pipeline.silence import HeadKeepingStream

log = logging.getLogger(__name__)

# A long decode saves a checkpoint this often. Each stops the cores for about a tenth of a second.
CHECKPOINT_S = 15.0


@dataclass(frozen=True)
class Request:
    """What the user asks for each recording."""

    settings: Settings
    format: str
    start: Time | None = None
    end: Time | None = None
    resume: bool = False
    checkpoint_s: float = CHECKPOINT_S

    def excerpt(self, found: Found) -> Excerpt:
        """Identify a recording, and plan its decode, or raise InputError."""
        given, is_one_file = self.settings.input, not (found.pieces or found.failure)
        source = found.path if is_one_file else found.identify(given.format, given.audio)
        plan = make_plan(self.settings, source)
        check_format(plan.protocol, self.format)
        return choose_excerpt(plan, self.start, self.end)


def stored_files(found: Found) -> list[Path]:
    """Return the files of a recording's samples and metadata, without reading the samples."""
    paths = [piece.path for piece in found.pieces] or [Path(found.path)]
    return [*paths, *filter(None, map(sigmf.dataset_of, paths))]


def _real_paths(found: Found, plan: Plan) -> list[bytes]:
    paths = *stored_files(found), *map(Path, plan.recording.files)
    return list(dict.fromkeys(os.fsencode(os.path.realpath(path)) for path in paths))


def _fingerprint(excerpt: Excerpt, sources: list[bytes]) -> str:
    """Return a digest of everything that an output depends on."""
    plan, replace = excerpt.plan, msgspec.structs.replace
    settings = replace(plan.settings, decoder=replace(plan.settings.decoder, threads=0))
    files = [(status.st_size, status.st_mtime_ns) for status in map(os.stat, sources)]
    parts = settings, plan.signal, plan.resolution, plan.recording.segments, excerpt.window, files
    return hashlib.sha256(repr((parts, sources)).encode()).hexdigest()


def _refuse_own_input(plan: Plan, output: Path) -> None:
    """Refuse an output that would replace a file which the protocol's settings name."""
    own = getattr(plan.settings, plan.signal.protocol, None)
    for value in msgspec.structs.astuple(own) if own and output.exists() else ():
        for text in value if isinstance(value, tuple) else [value]:
            if isinstance(text, str) and os.path.realpath(text) == os.path.realpath(output):
                raise InputError(f"the output would overwrite {text}; give another --out")


class Job:
    """The decode of one recording. `on_progress` is called with the share that is done."""

    def __init__(
        self, request: Request, found: Found, on_progress: Callable[[float], object]
    ) -> None:
        self._request, self._found, self._on_progress = request, found, on_progress
        self.excerpt = request.excerpt(found)
        self._with_fields = needs_fields(self.excerpt.plan.protocol, request.format)
        self._trimmer = Trimmer(self.excerpt, self._with_fields)
        self.totals = Totals()  # so far, even if the decode is stopped
        self.done_before = False
        self.head: bytearray | None = None  # a pipe's first bytes

    @contextlib.contextmanager
    def _decoding(self) -> Iterator[tuple[Pipeline, io.RawIOBase]]:
        plan, window, _ = self.excerpt
        recording = plan.recording
        samples = (recording.size or 0) // plan.signal.sample_format.sample_bytes
        with recording.open() as stream:
            kept = HeadKeepingStream(stream) if recording.size is None else None
            self.head = kept.data if kept else None
            pipeline = Pipeline(
                plan, kept or stream, recording.segments, self._with_fields,
                lambda done: self._on_progress(done / samples if samples else 0.0), window,
            )  # fmt: skip
            try:
                with pipeline:
                    yield pipeline, stream
            finally:
                self.totals = pipeline.totals
        if pipeline.stages.tally.clipped:
            log.warning("strong signals are clipped; record with less gain")

    def to_writer(self, writer: Writer, name: str | None = None) -> None:
        """Give the messages to a writer, which may be writing other recordings too."""
        if self.excerpt.missed:
            writer.begin(self.excerpt.plan, name)
            return
        with self._decoding() as (pipeline, _):
            writer.begin(self.excerpt.plan, name)
            for messages in pipeline:
                writer.write(self._trimmer.trim(messages))

    def to_folder(self, folder: OutFolder) -> None:
        """Write the recording's file, unless the request resumes a decode that had finished it."""
        plan, request = self.excerpt.plan, self._request
        output = Output(folder.path, f"{self._found.name}.{request.format}")
        sources, is_file = _real_paths(self._found, plan), plan.recording.size is not None
        fingerprint = _fingerprint(self.excerpt, sources)
        earlier = output.finished(fingerprint) if request.resume and is_file else None
        if earlier:
            self.totals, self.done_before = earlier, True
        else:
            output.check_owner(sources)
            _refuse_own_input(plan, output.path)
            try:
                self._write_draft(output, fingerprint, is_file and plan.protocol.resumable)
                output.commit(sources, fingerprint, self.totals)
            finally:
                output.draft.unlink(missing_ok=True)
            for ending in ("checkpoint", "journal"):
                output.work_file(ending).unlink(missing_ok=True)
        if request.resume:
            folder.remove_doubles(output, sources)

    def _write_draft(self, output: Output, fingerprint: str, resumable: bool) -> None:
        with output.draft.open("wb") as file:
            with contextlib.closing(Writer(file, self._request.format)) as writer:
                if resumable and not self.excerpt.missed:
                    self._write_with_checkpoints(writer, output, fingerprint)
                else:
                    self.to_writer(writer)
            file.flush()
            os.fsync(file.fileno())

    def _write_with_checkpoints(self, writer: Writer, output: Output, fingerprint: str) -> None:
        with (
            self._decoding() as (pipeline, stream),
            Journal(output, fingerprint, pipeline, stream) as journal,
        ):
            writer.begin(self.excerpt.plan)
            if self._request.resume and journal.restore():
                seconds = pipeline.samples_read / self.excerpt.plan.signal.rate_hz
                log.info("%s goes on after %.0f s of its samples", self._found.name, seconds)
                for messages in journal.messages():
                    writer.write(self._trimmer.trim(messages))
            else:
                journal.clear()
            while True:
                due_s = time.monotonic() + self._request.checkpoint_s
                for messages in pipeline.until(lambda: time.monotonic() >= due_s):  # noqa: B023
                    journal.add(messages)
                    writer.write(self._trimmer.trim(messages))
                if pipeline.stages.framer.ended:
                    return
                journal.save()
