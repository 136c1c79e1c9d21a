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
        self._format = sample_format
        raw = {"samplerate": 1, "channels": channels, "subtype": subtype}
        options = raw | {"format": "RAW", "endian": "LITTLE"} if container == "RAW" else {}
        self._sound = soundfile.SoundFile(file, **options)

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        size = self._format.sample_bytes
        if whence == io.SEEK_SET and offset // size == self._sound.tell():
            return offset  # a replay seeks before each read, and a seek in Ogg searches the file
        return self._sound.seek(offset // size, whence) * size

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
        return len(part) * self._format.sample_bytes

    def close(self) -> None:
        if hasattr(self, "_sound"):
            self._sound.close()
        super().close()
