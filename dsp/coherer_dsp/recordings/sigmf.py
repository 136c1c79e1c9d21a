"""SigMF: find a recording's dataset, beside its metadata or in an archive, and its captures."""

import logging
import tarfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from coherer_core.errors import InputError
from coherer_core.frames.signal import SampleFormat
from coherer_dsp.recordings import sigmf_metadata
from coherer_dsp.recordings.captures import Capture
from coherer_dsp.recordings.recording import Recording, size_of, unix_ns
from coherer_dsp.recordings.sigmf_metadata import CaptureFields, Metadata

log = logging.getLogger(__name__)

META, DATA, ARCHIVE, COLLECTION = ".sigmf-meta", ".sigmf-data", ".sigmf", ".sigmf-collection"
COMPRESSED = (".sigmf.gz", ".sigmf.xz", ".sigmf.zip")
MAX_MEMBERS = 1000  # of an archive


def _in_order(found: Metadata) -> list[tuple[int, CaptureFields]]:
    """Each capture with its first sample in the dataset. The first starts at 0."""
    pairs = sorted(((c.sample_start or 0, c) for c in found.captures), key=lambda pair: pair[0])
    # Indices should count from core:offset, but some recorders count from the dataset's start.
    if pairs and pairs[0][0] >= found.whole.offset:
        pairs = [(start - found.whole.offset, capture) for start, capture in pairs]
    if not pairs or pairs[0][0]:
        pairs.insert(0, (0, CaptureFields(frequency=pairs[0][1].frequency if pairs else None)))
    return pairs


def _captures(
    name: str, found: Metadata, sample_bytes: int, at: int, end: int
) -> Iterator[Capture]:
    """Those that have samples between the bytes `at` and `end` of the file."""
    pairs, centre_hz, lost = _in_order(found), None, None
    skew = None if pairs[0][1].sample_start is None else 0  # global index less sample index
    for n, (start, fields) in enumerate(pairs):
        at += fields.header_bytes
        samples, spare = divmod(max(end - at, 0), sample_bytes)
        last = n + 1 == len(pairs)
        cut = not last and pairs[n + 1][0] - start > samples
        if not (last or cut):
            samples = pairs[n + 1][0] - start
        if fields.global_index is not None:
            new_skew = fields.global_index - (fields.sample_start or 0)
            lost, skew = None if skew is None else (lost or 0) + new_skew - skew, new_skew
        centre_hz = fields.frequency or centre_hz
        if samples:
            start_ns = unix_ns(fields.started) if fields.started else None
            yield Capture(at, samples, centre_hz, start_ns, lost)
            lost = None
        if cut:
            log.warning(
                "the samples end before the last %d of the captures in %s", len(pairs) - n - 1, name
            )
            return
        if last and spare:
            log.warning("the input ends in the middle of a sample, which is left out")
        at += samples * sample_bytes


def _describe(
    name: str, found: Metadata, given: SampleFormat | None, data: Path, at: int, size: int | None
) -> Recording:
    """The dataset is the `size` bytes from `at` in the file `data`, or else a pipe."""
    whole = found.whole
    dtype, sample_format = (
        sigmf_metadata.sample_type(name, whole.datatype) if given is None else (given.dtype, given)
    )
    (_, first), *later = _in_order(found)
    start_ns = unix_ns(first.started) if first.started else 0
    recording = Recording(
        str(data), sample_format, whole.sample_rate, first.frequency or None, start_ns, size
    )
    framed = first.header_bytes or whole.trailing_bytes
    import numpy as np  # which a node with a radio does without

    if not (later or framed) and np.dtype(dtype) == sample_format.dtype:
        return replace(recording, window=(at, size) if at and size is not None else None)
    if size is None:
        raise InputError(f"{name} describes more than plain samples, so {data} must be a file")
    end = at + size - whole.trailing_bytes
    captures = tuple(_captures(name, found, 2 * np.dtype(dtype).itemsize, at, end))
    if not captures:
        raise InputError(
            f"{name} leaves no samples in {data}; check core:header_bytes and core:trailing_bytes, "
            "and that it was copied whole"
        )
    size = sum(capture.samples for capture in captures) * sample_format.sample_bytes
    return replace(recording, size=size, captures=captures, stored_dtype=dtype)


def _dataset(name: str, found: Metadata, usual: str, present: set[str]) -> str:
    """The name of the dataset's file, given the names of those beside the metadata."""
    stated = found.whole.dataset
    if stated and stated not in present and usual in present:  # the pair was renamed
        log.warning(
            "%s has core:dataset %r, which is not beside it; reading %s", name, stated, usual
        )
        return usual
    if stated and stated not in present:
        raise InputError(
            f"{name} has core:dataset {stated!r}, but no file of that name is in its folder"
        )
    if not stated and found.whole.metadata_only and usual not in present:
        raise InputError(f"{name} has core:metadata_only, so no samples come with it")
    return stated or usual


def read_pair(path: Path, given: SampleFormat | None) -> Recording:
    meta = path.with_suffix(META)
    size_of(meta)
    with meta.open("rb") as file:
        found = sigmf_metadata.read(str(meta), file)
    usual = path.with_suffix(DATA).name
    present = {other.name for other in meta.parent.iterdir()} if found.whole.dataset else set()
    present |= {usual} if meta.with_name(usual).exists() else set()
    data = meta.with_name(_dataset(str(meta), found, usual, present))
    return _describe(str(meta), found, given, data, 0, size_of(data))


def read_archive(path: Path, given: SampleFormat | None) -> Recording:
    """The samples are read where they lie, so nothing is unpacked."""
    name = f"the metadata in {path}"
    try:
        with tarfile.open(path, "r:") as archive:
            members = {
                PurePosixPath(member.name): member
                for member, _ in zip(archive, range(MAX_MEMBERS), strict=False)
                if member.isfile() and not Path(member.name).name.startswith("._")  # macOS's
            }
            metas = [member for member in members if member.suffix == META]
            if len(metas) != 1:
                raise InputError(
                    f"{path} holds {len(metas)} recordings; unpack it, and name one {META} file"
                )
            file = archive.extractfile(members[metas[0]])
            assert file
            found = sigmf_metadata.read(name, file)
    except (tarfile.TarError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} is not a whole, plain tar archive ({error}); unpack it") from None
    datas = [member for member in members if member.suffix == DATA]
    usual = datas[0] if len(datas) == 1 else metas[0].with_suffix(DATA)
    files = {p.name: m for p, m in members.items() if p.parent == metas[0].parent or p == usual}
    data = files.get(_dataset(name, found, usual.name, set(files)))
    if data is None or data.issparse():
        raise InputError(f"{path} holds no plain {DATA} file for its metadata; unpack it")
    return _describe(name, found, given, path, data.offset_data, data.size)


def refuse_unreadable(path: Path) -> None:
    if path.suffix == COLLECTION:
        raise InputError(f"{path} is a SigMF collection; name the {META} file of one recording")
    if path.name.endswith(COMPRESSED):
        raise InputError(f"{path} is a compressed SigMF archive; unpack it")
