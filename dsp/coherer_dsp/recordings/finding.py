"""Find the recordings among files and folders."""

import collections
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from coherer_core.errors import InputError
from coherer_dsp.recordings import runs, sigmf, split_wavs
from coherer_dsp.recordings.file_kinds import may_be_recording
from coherer_dsp.recordings.recording import FORMATS, STANDARD_INPUT, Recording
from coherer_dsp.recordings.single_file import identify_file


@dataclass(frozen=True)
class Found:
    """A recording that has been found, and not yet read."""

    name: str  # a relative path that no other recording of the same search has
    path: str  # the recording's file, or the first of its files
    pieces: tuple[runs.Piece, ...] = ()  # empty unless the recording is a run of several files
    later_paths: tuple[str, ...] = ()  # the other files of a WAV that its recorder split
    failure: str = ""  # why the folder at `path` could not be searched

    def identify(self, format_name: str | None = None, audio: bool = False) -> Recording:
        """Describe the recording, as `identify_recording` does, or raise InputError."""
        if self.failure:
            raise InputError(self.failure)
        if self.pieces:
            return runs.join(self.pieces, None if format_name is None else FORMATS[format_name])
        files = [identify_file(path, format_name, audio) for path in (self.path, *self.later_paths)]
        return split_wavs.join(files) if self.later_paths else files[0]


def _walk(
    folder: Path, root: Path, searched: set[str], is_output: Callable[[Path], bool]
) -> Iterator[Found]:
    """Yield the files under a folder that may be recordings. Each folder is searched once."""
    if (real := os.path.realpath(folder)) in searched:
        return
    searched.add(real)
    try:
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
        folders = {path for path in paths if path.is_dir()}
    except OSError as error:
        failure = f"cannot read the folder {folder}: {error.strerror}; check its permissions"
        name = root.absolute().name if folder == root else str(folder.relative_to(root))
        yield Found(name, str(folder), failure=failure)
        return
    for path in paths:
        if path in folders:
            yield from _walk(path, root, searched, is_output)
        elif may_be_recording(path) and not is_output(path):
            yield Found(str(path.relative_to(root)), str(path))


def _each_once(files: Sequence[Found]) -> Iterator[Found]:
    """Yield each file once, however it was reached. A SigMF pair is known by its metadata."""
    real = [os.path.realpath(found.path) for found in files]
    datasets = {
        os.path.realpath(dataset): meta
        for found, meta in zip(files, real, strict=True)
        if (dataset := sigmf.dataset_of(Path(found.path)))
    }
    seen = set()
    for found, path in zip(files, real, strict=True):
        if path not in seen and datasets.get(path, path) == path:
            seen.add(path)
            yield found


def _with_runs_joined(files: Sequence[Found]) -> Iterator[Found]:
    """Yield the recordings, with each folder's runs in the place of that folder's first piece."""
    pieces: dict[str, dict[Path, Found]] = collections.defaultdict(dict)
    for found in files:
        if runs.is_piece(path := Path(found.path)):
            pieces[os.path.realpath(path.parent)][path] = found
    for found in files:
        if not runs.is_piece(path := Path(found.path)):
            yield found
        elif by_path := pieces.pop(os.path.realpath(path.parent), None):
            for first, run in runs.group_pieces(list(by_path)):
                yield replace(by_path[first], pieces=tuple(run) if len(run) > 1 else ())


def _with_wavs_joined(files: Sequence[Found]) -> Iterator[Found]:
    """Yield the recordings, with each split WAV in the place of its first file."""
    folders = collections.defaultdict(list)
    for found in files:
        folders[Path(found.path).parent].append(Path(found.path))
    chains = {
        first: later
        for paths in folders.values()
        for first, *later in split_wavs.find_chains(paths)
    }
    joined = {path for later in chains.values() for path in later}
    for found in files:
        if (path := Path(found.path)) not in joined:
            yield replace(found, later_paths=tuple(map(str, chains.get(path, ()))))


def _with_unique_names(recordings: list[Found]) -> list[Found]:
    """Put the names of their folders before any names that are equal, until they differ."""
    while True:
        counts = collections.Counter(found.name for found in recordings)
        longer = []
        for found in recordings:
            parts = Path(os.path.abspath(found.path)).parts[1:]  # noqa: PTH100, links are kept
            name = str(Path(*parts[-len(Path(found.name).parts) - 1 :]))
            longer.append(replace(found, name=name) if counts[found.name] > 1 else found)
        if longer == recordings:
            return recordings
        recordings = longer


def find_recordings(
    paths: Iterable[str | os.PathLike[str]], is_output: Callable[[Path], bool] = lambda _: False
) -> list[Found]:
    """Return the recordings in files and folders, in the order given, and by name within a folder.

    A file that is named is always returned, even if it is missing, and `identify` gives its error.
    A file in a folder is left out if `is_output` says that it holds messages.
    """
    files: list[Found] = []
    searched: set[str] = set()
    for given in [os.fspath(path) for path in paths]:
        if given != STANDARD_INPUT and os.path.isdir(given):  # noqa: PTH112, it never raises
            files += _walk(Path(given), Path(given), searched, is_output)
        else:
            files.append(Found(Path(given).name, given))
    for step in (_each_once, _with_runs_joined, _with_wavs_joined):
        files = list(step(files))
    return _with_unique_names(files)
