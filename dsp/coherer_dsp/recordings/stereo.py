"""Tell a stereo file that holds one audio signal from a file of I and Q.

Plotted against each other, two copies of a signal lie on a line, whatever their levels and signs.
I and Q fill a circle. BPSK at exactly 0 Hz lies on a line too, but the noise beside it does not, so
the test is made in each cell of a spectrogram as well as for the whole.
"""

import io
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coherer_core.frames.signal import SampleFormat
from coherer_core.kernels import Array
from coherer_dsp.recordings.recording import Recording

FFT_SAMPLES, CELL_FFTS = 128, 32  # a cell is one bin of this many transforms
WINDOW_SAMPLES = FFT_SAMPLES * CELL_FFTS
MAX_WINDOWS = 512  # the test ends after this many windows that are not silent
FLOAT_STEP = 2.0**-15  # floats are taken to hold the rounding noise of 16 bits
# These are the power across the line, as a share of the power along it. Under the first, the
# channels are copies whatever the cells show. The others allow for a lossy codec's noise.
COPY_RATIO, WHOLE_RATIO, CELL_RATIO = 1e-4, 0.05, 0.25
MIN_CELL_SHARE = 0.8  # of the cells that are not silent, this many must lie on a line
SILENT_RATIO = 1e-3  # a channel with this share of the other's power, or less, is silent


class OneSignal(NamedTuple):
    """Describes a stereo file that holds one audio signal."""

    channel: int  # the louder channel, which is 0 for the left
    other_is_silent: bool


def _windows(recording: Recording, noise: float) -> Iterator[Array]:
    """Yield the windows that are louder than `noise`, as [channel, sample] without their DC."""
    form = recording.sample_format
    with io.BufferedReader(recording.open()) as file:
        while len(data := file.read(WINDOW_SAMPLES * form.sample_bytes)) >= form.sample_bytes:
            values = np.frombuffer(data, form.dtype, len(data) // form.sample_bytes * 2)
            with np.errstate(invalid="ignore"):
                window = np.nan_to_num(values.reshape(-1, 2).T.astype(float), posinf=0, neginf=0)
            window -= window.mean(axis=1, keepdims=True)
            if (window**2).mean() > noise:
                yield np.pad(window, ((0, 0), (0, WINDOW_SAMPLES - window.shape[1])))


def _along_and_across(left: Array, right: Array, product: Array) -> tuple[Array, Array]:
    """Return the eigenvalues of the channels' covariance, from their powers and their product."""
    spread = np.hypot((left - right) / 2, product)
    return (left + right) / 2 + spread, (left + right) / 2 - spread


def find_one_signal(recording: Recording) -> OneSignal | None:
    """Return the channel to decode, or None if the two channels hold different signals."""
    # One step squared is four times the noise of rounding with dither.
    noise = FLOAT_STEP**2 if recording.sample_format is SampleFormat.CF32 else 1.0
    if recording.coding and recording.coding.subtype in ("PCM_S8", "PCM_U8"):
        noise = 256.0**2
    taper, cells = np.hanning(FFT_SAMPLES), []
    for _, window in zip(range(MAX_WINDOWS), _windows(recording, noise), strict=False):
        a, b = np.fft.rfft(window.reshape(2, CELL_FFTS, -1) * taper / np.linalg.norm(taper))
        cells.append(np.mean([abs(a) ** 2, abs(b) ** 2, (a * b.conj()).real], axis=1))
    if not cells:
        return None
    left, right, product = np.moveaxis(np.array(cells), 1, 0)
    along, across = _along_and_across(left.mean(), right.mean(), product.mean())
    cell_along, cell_across = _along_and_across(left, right, product)
    heard = cell_along > max(noise, COPY_RATIO * along)
    on_line = np.count_nonzero(heard & (cell_across < CELL_RATIO * cell_along))
    is_mostly_on_line = on_line >= MIN_CELL_SHARE * np.count_nonzero(heard)
    if across > (WHOLE_RATIO if is_mostly_on_line else COPY_RATIO) * along:
        return None
    quiet, loud = sorted([left.mean(), right.mean()])
    # The left channel is preferred unless the right is clearly louder.
    return OneSignal(int(right.mean() > 2 * left.mean()), bool(quiet <= SILENT_RATIO * loud))
