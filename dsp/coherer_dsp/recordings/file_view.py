"""The base class of the readers that present a file as plain samples."""

import io


class FileView(io.RawIOBase):
    """A seekable reader that owns `file`, and closes it."""

    def __init__(self, file: io.RawIOBase) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._file.close()
        super().close()
