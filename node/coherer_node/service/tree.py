"""Read and write a system's files, at / or under a folder that stands for /."""

import errno
import os
from dataclasses import dataclass
from pathlib import Path

from coherer_core.private_files import replace_file

MAX_LINKS = 40  # Linux follows this many symbolic links in one path.
PUBLIC_MODE = 0o644


@dataclass(frozen=True)
class Tree:
    """A system's files. Each method takes a name as that system sees it, such as /etc/group."""

    root: Path

    def path(self, name: str | Path) -> Path:
        """Return the file's real path. Links are followed as in a chroot, and never lead out."""
        found, parts, links = self.root, [*reversed(Path("/", name).parts)], 0
        while parts:
            if (part := parts.pop()).startswith("/"):
                found = self.root
            elif part == "..":
                found = found if found == self.root else found.parent
            elif os.path.islink(found / part):  # noqa: PTH114 (it never raises)
                if (links := links + 1) > MAX_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), str(name))
                parts += reversed((found / part).readlink().parts)
            else:
                found /= part
        return found

    def entry(self, name: str) -> Path:
        """Return the path of the folder's entry itself, even if that is a link."""
        return self.path(Path(name).parent) / Path(name).name

    def read(self, name: str) -> str:
        """Return the file's text, which is empty if there is no such file."""
        path = self.path(name)
        return path.read_text("utf-8-sig", "replace") if path.is_file() else ""

    def write(self, name: str, text: str, mode: int = PUBLIC_MODE) -> None:
        """Replace the file, or a link in its place, in one step."""
        (path := self.entry(name)).parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, text.encode(), mode)

    def id_of(self, database: str, name: str) -> int | None:
        """Return the number of a user in "passwd" or of a group in "group", if it exists."""
        rows = (line.split(":") for line in self.read(f"/etc/{database}").splitlines())
        return next((int(row[2]) for row in rows if row[0] == name and len(row) > 2), None)
