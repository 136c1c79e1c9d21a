"""Read a sound file whose samples are not plain IQ, converting them with soundfile."""

import contextlib
import io
import logging

import numpy as np
import soundfile

from coherer_core.frames.signal import SampleFormat
from coherer_core.kernels import Array
from coherer_dsp.recordings import mp3, ogg
from coherer_dsp.recordings.decoding_reader import DecodingReader

log = logging.getLogger(__name__)

CHUNK_FRAMES = 1 << 16
# Other codings are decoded from their start, since some give other values after a seek.
EXACTLY_SEEKABLE = ("RAW", "FLAC")
# A run of this many frames is taken to be lost if both its ends are. It is FLAC's usual block.
LOST_FRAMES = 4096
READ_AS_SILENCE = "the recording has damaged parts, which are read as silence"


class SequentialSound(soundfile.SoundFile):  # type: ignore[misc]
    """A sound file that does not seek after each read, which fails at a cut and upsets MP3."""

    def seekable(self) -> bool:
        return False


def _measure(data: bytes) -> tuple[int, int]:
    """Return the number of frames that a short sound file gives, and their rate."""
    frames = rate_hz = 0
    with contextlib.suppress(soundfile.SoundFileError), SequentialSound(io.BytesIO(data)) as sound:
        rate_hz = sound.samplerate
        while count := len(sound.read(LOST_FRAMES, "float32")):
            frames += count
    return frames, rate_hz


class ConvertingReader(DecodingReader):
    """Reads a sound file as cs16 or cf32. A single channel becomes I, and Q is then zero.

    Frames that are damaged are read as silence.
    """

    def __init__(
        self, file: io.RawIOBase, sample_format: SampleFormat, size: int, container: str,
        subtype: str, channels: int, endian: str,
    ) -> None:  # fmt: skip
        if container == "MP3":
            file = mp3.Mended(file)
        super().__init__(file, size, CHUNK_FRAMES * sample_format.sample_bytes)
        self._format, self._frames = sample_format, size // sample_format.sample_bytes
        raw = {"samplerate": 1, "channels": channels, "subtype": subtype, "endian": endian}
        self._options = raw | {"format": "RAW"} if container == "RAW" else {}
        self._can_seek = container in EXACTLY_SEEKABLE
        self._sound: SequentialSound | None = None
        self._frame = 0  # the frame that `_sound` gives next
        self._has_warned = False
        self.gaps = ogg.find_gaps(file, subtype, _measure) if container == "OGG" else []
        self._silent = 0  # the frames of `gaps` that lie before `_frame`
        file.seek(0)

    def _rewind(self) -> None:
        if self._sound is not None:
            self._sound.close()
        self._file.seek(0)
        self._sound, self._frame, self._silent = None, 0, 0

    def _fill(self, pairs: Array, first: int) -> int:
        """Read frames from `first` into `pairs`. Return how many there were, or 0 for an error."""
        try:
            if self._sound is None:
                self._sound = SequentialSound(self._file, **self._options)
            if first != self._frame:
                # FLAC reports any damage that its search meets, even if it finds the frame.
                with contextlib.suppress(soundfile.SoundFileError):
                    self._sound.seek(first)
                if self._sound.tell() != first:
                    raise soundfile.SoundFileError
            part = self._sound.read(len(pairs), pairs.dtype.name, always_2d=True)
        except soundfile.SoundFileError:
            if self._can_seek:
                self._rewind()
            return 0
        pairs[: len(part), : part.shape[1]] = part
        self._frame = first + len(part)
        return len(part)

    def has_frame(self, frame: int) -> bool:
        """Return whether a frame can be decoded, in a file that can seek."""
        return bool(self._fill(np.zeros((1, 2), self._format.dtype), frame))

    def count_frames(self) -> int:
        """Decode the file, and return how many frames it holds."""
        pairs = np.zeros((LOST_FRAMES, 2), self._format.dtype)
        while self._frame < self._frames and self._fill(pairs, self._frame):
            pass
        return self._frame

    def _salvage(self, pairs: Array, first: int) -> None:
        """Fill `pairs` with every frame that can be decoded, by halving around the damage."""
        if self._fill(pairs, first) == len(pairs):
            return
        self._warn(READ_AS_SILENCE)
        ends = first, first + len(pairs) - 1
        if len(pairs) > LOST_FRAMES or (len(pairs) > 1 and any(map(self.has_frame, ends))):
            half = len(pairs) // 2
            self._salvage(pairs[:half], first)
            self._salvage(pairs[half:], first + half)

    def _warn(self, text: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(text)

    def _decode_next(self) -> bytes:
        if isinstance(self._file, mp3.Mended) and self._file.is_damaged:
            self._warn(READ_AS_SILENCE)
        pairs = np.zeros((CHUNK_FRAMES, 2), self._format.dtype)
        first, done = self._frame + self._silent, 0
        for gap in self.gaps:
            start, stop = max(gap.start - first, done), min(gap.stop - first, CHUNK_FRAMES)
            if start < stop:
                self._warn(READ_AS_SILENCE)
                self._fill(pairs[done:start], self._frame)
                self._silent, done = self._silent + stop - start, stop
        done += self._fill(pairs[done:], self._frame)
        if done < CHUNK_FRAMES and (missing := self._frames - self._frame - self._silent) > 0:
            self._warn(
                f"the recording is damaged, and {missing} samples are missing; "
                "times after the damage are early by that much"
            )
        return pairs.tobytes()

    def _decode(self, number: int) -> bytes:
        if not self._can_seek:
            return super()._decode(number)
        first = number * CHUNK_FRAMES
        pairs = np.zeros((min(CHUNK_FRAMES, self._frames - first), 2), self._format.dtype)
        self._salvage(pairs, first)
        return pairs.tobytes()

    def close(self) -> None:
        if self._sound is not None:
            self._sound.close()
        super().close()
