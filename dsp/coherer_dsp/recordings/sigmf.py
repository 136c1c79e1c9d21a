"""Find a SigMF recording's dataset, beside its metadata or in an archive, and its captures."""

import contextlib
import itertools
import json
import logging
import tarfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from coherer_core.errors import InputError
from coherer_core.frames.signal import SampleFormat
from coherer_dsp.recordings import sigmf_metadata
from coherer_dsp.recordings.captures import Capture
from coherer_dsp.recordings.file_names import beside
from coherer_dsp.recordings.recording import Recording, size_of, unix_ns
from coherer_dsp.recordings.sigmf_metadata import CaptureFields, Metadata

log = logging.getLogger(__name__)

META, DATA, ARCHIVE, COLLECTION = ".sigmf-meta", ".sigmf-data", ".sigmf", ".sigmf-collection"
COMPRESSED = (".sigmf.gz", ".sigmf.xz", ".sigmf.zip")
MAX_MEMBERS = 1000  # no more of an archive's members are read, which limits time and memory


def dataset_of(path: Path) -> Path | None:
    """Return the file that holds a metadata file's samples, or None for any other kind of file."""
    if path.suffix.lower() != META:
        return None
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        if path.is_file() and path.stat().st_size <= sigmf_metadata.MAX_BYTES:
            stated = path.with_name(json.loads(path.read_bytes())["global"]["core:dataset"])
            if stated.exists():
                return stated
    return beside(path, DATA)


def _sorted_captures(metadata: Metadata) -> list[tuple[int, CaptureFields]]:
    """Return the captures in order, each with its first sample in the dataset, starting at 0."""
    pairs = sorted(((c.sample_start or 0, c) for c in metadata.captures), key=lambda pair: pair[0])
    # Indices should count from core:offset, but some recorders count from the dataset's start.
    if pairs and pairs[0][0] >= metadata.global_fields.offset:
        pairs = [(start - metadata.global_fields.offset, capture) for start, capture in pairs]
    if not pairs or pairs[0][0]:
        pairs.insert(0, (0, CaptureFields(frequency=pairs[0][1].frequency if pairs else None)))
    return pairs


def _captures(
    name: str, metadata: Metadata, sample_bytes: int, at: int, end: int
) -> Iterator[Capture]:
    """Yield the captures that have samples between the bytes `at` and `end` of the file."""
    pairs, centre_hz, lost = _sorted_captures(metadata), None, None
    skew = None if pairs[0][1].sample_start is None else 0  # global index minus sample index
    for n, (start, fields) in enumerate(pairs):
        at += fields.header_bytes
        samples, spare_bytes = divmod(max(end - at, 0), sample_bytes)
        last = n + 1 == len(pairs)
        is_cut_short = not last and pairs[n + 1][0] - start > samples
        if not (last or is_cut_short):
            samples = pairs[n + 1][0] - start
        if fields.global_index is not None:
            new_skew = fields.global_index - (fields.sample_start or 0)
            lost, skew = None if skew is None else (lost or 0) + new_skew - skew, new_skew
        centre_hz = fields.frequency or centre_hz
        if samples:
            start_ns = unix_ns(fields.start_time) if fields.start_time else None
            yield Capture(at, samples, centre_hz, start_ns, lost)
            lost = None
        if is_cut_short:
            log.warning(
                "the samples end before the last %d of the captures in %s; "
                "check that the recording was copied whole",
                len(pairs) - n - 1, name,
            )  # fmt: skip
            return
        if last and spare_bytes:
            log.warning("the input ends in the middle of a sample, which is left out")
        at += samples * sample_bytes


def _describe(
    name: str, metadata: Metadata, given: SampleFormat | None, data: Path, at: int, size: int | None
) -> Recording:
    """Describe the dataset that is `size` bytes from `at` in `data`. A pipe's size is None."""
    global_fields = metadata.global_fields
    dtype, sample_format = (
        sigmf_metadata.sample_type(name, global_fields.datatype)
        if given is None
        else (given.dtype, given)
    )
    (_, first), *later = _sorted_captures(metadata)
    start_ns = unix_ns(first.start_time) if first.start_time else 0
    recording = Recording(
        str(data), sample_format, global_fields.sample_rate, first.frequency or None, start_ns,
        size, global_index=first.global_index, settings=global_fields.settings,
    )  # fmt: skip
    has_padding = first.header_bytes or global_fields.trailing_bytes
    import numpy as np  # imported here, since a node with a radio plans its run without NumPy

    if not (later or has_padding) and np.dtype(dtype) == sample_format.dtype:
        return replace(recording, byte_range=(at, size) if at and size is not None else None)
    if size is None:
        raise InputError(
            f"{name} describes captures, padding or a type that a pipe cannot give; "
            f"make {data} an ordinary file"
        )
    end = at + size - global_fields.trailing_bytes
    captures = tuple(_captures(name, metadata, 2 * np.dtype(dtype).itemsize, at, end))
    if not captures:
        raise InputError(
            f"{name} leaves no samples in {data}; check core:header_bytes and core:trailing_bytes, "
            "and that it was copied whole"
        )
    size = sum(capture.samples for capture in captures) * sample_format.sample_bytes
    return replace(recording, size=size, captures=captures, stored_dtype=dtype)


def _dataset_name(name: str, metadata: Metadata, usual: str, present: set[str]) -> str:
    """Return the name of the dataset's file. `present` names the files beside the metadata."""
    stated = metadata.global_fields.dataset
    if stated and stated not in present and usual in present:  # the pair was renamed
        log.warning(
            "%s has core:dataset %r, which is not beside it; reading %s", name, stated, usual
        )
        return usual
    if stated and stated not in present:
        raise InputError(
            f"{name} has core:dataset {stated!r}, but no file of that name is in its folder; "
            "put the file there, or correct core:dataset"
        )
    if not stated and metadata.global_fields.metadata_only and usual not in present:
        raise InputError(
            f"{name} has core:metadata_only, so it has no samples; put {usual} beside it"
        )
    return stated or usual


def read_pair(path: Path, given: SampleFormat | None) -> Recording:
    """Describe the recording whose metadata file or data file is at `path`."""
    meta = beside(path, META)
    size_of(meta)  # raises InputError if the file cannot be read
    with meta.open("rb") as file:
        metadata = sigmf_metadata.read(str(meta), file)
    usual = beside(path, DATA).name
    present = (
        {other.name for other in meta.parent.iterdir()} if metadata.global_fields.dataset else set()
    )
    present |= {usual} if meta.with_name(usual).exists() else set()
    data = meta.with_name(_dataset_name(str(meta), metadata, usual, present))
    return _describe(str(meta), metadata, given, data, 0, size_of(data))


def _members(archive: tarfile.TarFile) -> Iterator[tuple[PurePosixPath, tarfile.TarInfo]]:
    """Yield an archive's files by path, up to any cut."""
    with contextlib.suppress(tarfile.ReadError):
        for member in itertools.islice(archive, MAX_MEMBERS):
            # macOS adds a "._" file for each real file.
            if member.isfile() and not Path(member.name).name.startswith("._"):
                yield PurePosixPath(member.name), member


def read_archive(path: Path, given: SampleFormat | None) -> Recording:
    """Describe the recording in a SigMF archive, whose samples are read without unpacking."""
    name = f"the metadata in {path}"
    try:
        with tarfile.open(path, "r:") as archive:
            members = dict(_members(archive))
            meta_paths = [member for member in members if member.suffix.lower() == META]
            if not meta_paths:
                raise InputError(f"{path} holds no {META} file; check that it was copied whole")
            if len(meta_paths) > 1:
                raise InputError(
                    f"{path} holds {len(meta_paths)} recordings; "
                    f"unpack it, and name one {META} file"
                )
            file = archive.extractfile(members[meta_paths[0]])
            assert file
            metadata = sigmf_metadata.read(name, file)
    except (tarfile.TarError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} is not a whole, plain tar archive ({error}); unpack it") from None
    data_paths = [member for member in members if member.suffix.lower() == DATA]
    usual = data_paths[0] if len(data_paths) == 1 else meta_paths[0].with_suffix(DATA)
    files = {
        p.name: m for p, m in members.items() if p.parent == meta_paths[0].parent or p == usual
    }
    data = files.get(_dataset_name(name, metadata, usual.name, set(files)))
    if data is None or data.issparse():
        raise InputError(f"{path} holds no plain {DATA} file for its metadata; unpack it")
    if (size := min(data.size, path.stat().st_size - data.offset_data)) < data.size:
        log.warning("%s was cut short, so the %d bytes of samples in it are read", path, size)
    return _describe(name, metadata, given, path, data.offset_data, size)


def refuse_unreadable(path: Path) -> None:
    """Raise InputError for the kinds of SigMF file that cannot be read directly."""
    if path.suffix.lower() == COLLECTION:
        raise InputError(f"{path} is a SigMF collection; name the {META} file of one recording")
    if path.name.lower().endswith(COMPRESSED):
        raise InputError(f"{path} is a compressed SigMF archive; unpack it")
