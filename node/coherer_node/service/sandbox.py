"""Open the unit's sandbox to coherer's own files, and to the folders that the settings name.

A folder under a home is mounted at its own path, over an empty /home. The service then reaches it
whatever the home's permissions are, and sees nothing else there.
"""

import os
import site
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import coherer_core
import coherer_node
from coherer_node.service.unit import Line, quoted

HOMES = ("/home", "/root", "/run/user")  # ProtectHome hides these.
HIDDEN = (*HOMES, "/tmp", "/var/tmp")  # PrivateTmp hides the others.
STATE, CACHE = "/var/lib/coherer", "/var/cache/coherer"


def program() -> list[str]:
    """Return the command line that starts this installation of coherer."""
    script = Path(sys.executable).with_name("coherer")
    return [str(script)] if script.is_file() else [sys.executable, "-P", "-m", "coherer_node"]


def _within(path: Path, folders: Iterable[str | Path]) -> bool:
    return any(map(path.is_relative_to, folders))


def _outermost(paths: Iterable[Path]) -> list[Path]:
    found = set(paths)
    return sorted(path for path in found if not found.intersection(path.parents))


def _import_path() -> list[str]:
    """Return the folders that the service's Python would not search by itself."""
    given = [*os.environ.get("PYTHONPATH", "").split(os.pathsep), site.getusersitepackages()]
    return [folder for folder in sys.path if folder in given and Path(folder).is_absolute()]


def program_folders() -> list[Path]:
    """Return the folders of Python, the links that lead to it, and the installed packages."""
    link, folders = Path(sys.executable), [Path(sys.prefix), Path(sys.base_prefix)]
    while link.is_symlink():
        link = Path(os.path.normpath(link.parent / link.readlink()))
        folders.append(link.parent)
    # Unless Python ran with -P, the first entry is the script's folder or the working folder.
    folders += map(Path, sys.path[not sys.flags.safe_path :])
    folders = [folder for folder in folders if folder.is_absolute() and folder.is_dir()]
    return _outermost([*folders, *(folder.resolve() for folder in folders)])


def why_unreadable() -> str:
    """Return advice if coherer's own files are closed to other users, as umask 077 leaves them."""
    samples = map(Path, (sys.executable, coherer_core.__file__, coherer_node.__file__))
    folders = program_folders()
    for path in (part for sample in samples for part in (sample, *sample.parents)):
        holder = next((folder for folder in folders if path.is_relative_to(folder)), None)
        if holder and not path.stat().st_mode & (stat.S_IXOTH if path.is_dir() else stat.S_IROTH):
            return f"the service's user could not read {path}; run: chmod -R o+rX '{holder}'"
    return ""


def closed_parent(path: Path) -> Path | None:
    """Return the outermost folder above the path that other users cannot enter."""
    parents = (parent for parent in reversed(path.parents) if parent.is_dir())
    return next((parent for parent in parents if not parent.stat().st_mode & stat.S_IXOTH), None)


def _line(key: str, paths: Iterable[object], form: str = "{}") -> Iterator[Line]:
    if words := [quoted(form.format(path)) for path in paths]:
        yield Line(key, " ".join(words))


def sandbox_lines(settings: Path, written: Iterable[Path]) -> Iterator[Line]:
    """Yield the unit's lines that let the service run, read its settings and write its folders."""
    folders = program_folders()
    closed = {f: p for f in folders if not _within(f, HIDDEN) and (p := closed_parent(f))}
    hidden = [*map(Path, HIDDEN), *closed.values()]
    read = _outermost(path for path in (*folders, settings) if _within(path, hidden))
    written = _outermost(path for path in written if not _within(path, (STATE, CACHE)))
    bound = [path for path in written if _within(path, hidden)]
    runtime = [path for path in written if Path("/run") in path.parents and path not in bound]
    names = dict.fromkeys(["coherer", *(str(path.relative_to("/run")) for path in runtime)])
    yield from _line("RuntimeDirectory", names)
    yield Line("ProtectHome", "tmpfs" if any(_within(p, HOMES) for p in read + bound) else "yes")
    for parent in sorted(set(closed.values())):
        yield Line("TemporaryFileSystem", f"{quoted(parent)}:ro")
    yield from _line("BindReadOnlyPaths", read)
    yield from _line("BindPaths", bound, "-{}")  # The dash lets the folder be absent.
    yield from _line("ReadWritePaths", (p for p in written if p not in runtime + bound), "-{}")
    if searched := _import_path():
        joined = os.pathsep.join(quoted(folder).strip('"') for folder in searched)
        yield Line("Environment", f'"PYTHONPATH={joined}"')
