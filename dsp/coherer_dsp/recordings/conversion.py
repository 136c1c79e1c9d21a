"""Read a sound file whose samples are not plain IQ, converting them with soundfile."""

import io
import logging
from typing import Any

import numpy as np
import soundfile

from coherer_core.errors import in_words
from coherer_core.frames.signal import SampleFormat
from coherer_dsp.recordings.file_view import FileView

log = logging.getLogger(__name__)


LOSSY_CONTAINERS = ("OGG", "MP3")  # their decoders give other values after a seek
SKIP_FRAMES = 1 << 16  # a seek in a lossy file decodes and discards this many frames at a time


class SequentialSound(soundfile.SoundFile):  # type: ignore[misc]
    """A sound file that does not seek after each read, as soundfile otherwise does."""

    def seekable(self) -> bool:
        return False


class ConvertingReader(FileView):
    """Reads a sound file as cs16 or cf32. A single channel becomes I, and Q is then zero."""

    def __init__(
        self,
        file: io.RawIOBase,
        sample_format: SampleFormat,
        container: str,
        subtype: str,
        channels: int,
    ) -> None:
        super().__init__(file)
        self._format, self._is_lossy = sample_format, container in LOSSY_CONTAINERS
        raw = {"samplerate": 1, "channels": channels, "subtype": subtype}
        options = raw | {"format": "RAW", "endian": "LITTLE"} if container == "RAW" else {}
        self._sound, self._frame = SequentialSound(file, **options), 0

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        size = self._format.sample_bytes
        frame = offset // size + (0, self._frame, self._sound.frames)[whence]
        if frame != self._frame and not self._is_lossy:
            self._frame = self._sound.seek(frame)
        if frame < self._frame:
            self._sound.close()
            self._file.seek(0)
            self._sound, self._frame = SequentialSound(self._file), 0
        while frame > self._frame and self.read(min(frame - self._frame, SKIP_FRAMES) * size):
            pass
        return self._frame * size

    def readinto(self, buffer: Any, /) -> int:
        pairs = np.frombuffer(buffer, self._format.dtype).reshape(-1, 2)
        try:
            part = self._sound.read(len(pairs), pairs.dtype.name, always_2d=True)
        except soundfile.SoundFileError as error:
            log.warning(
                "the rest of the recording is damaged, and is left out: %s", in_words(error)
            )
            return 0
        pairs[: len(part)] = 0
        pairs[: len(part), : part.shape[1]] = part
        self._frame += len(part)
        return len(part) * self._format.sample_bytes

    def close(self) -> None:
        if hasattr(self, "_sound"):
            self._sound.close()
        super().close()
