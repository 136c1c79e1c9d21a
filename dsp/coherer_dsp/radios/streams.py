"""Read any other radio's samples from a pipe, or from ZeroMQ messages as GNU Radio sends them."""

import io
import os
import select
import time
from pathlib import Path
from urllib.parse import urlsplit

import zmq

from coherer_dsp.radios.alignment import SampleAligner
from coherer_dsp.radios.programs import PIPE_BYTES, enlarge_pipe
from coherer_dsp.radios.tuning import RadioError, Tuning
from coherer_dsp.recordings.recording import STANDARD_INPUT, Recording

# These two limit the memory that a sender can fill.
MAX_MESSAGE_BYTES = 16 << 20
QUEUED_MESSAGES = 64


def open_nonblocking(recording: Recording) -> io.RawIOBase:
    """Open an input without waiting for a named pipe's writer, whose absence counts as a stall."""
    if recording.path == STANDARD_INPUT or not Path(recording.path).is_fifo():
        return recording.open()
    descriptor = os.open(recording.path, os.O_RDONLY | os.O_NONBLOCK)
    os.set_blocking(descriptor, True)
    return io.FileIO(descriptor)


class Pipe:
    """A pipe or a file, read as if it were a radio."""

    overruns = 0

    def __init__(self, file: io.RawIOBase) -> None:
        self._file = file
        enlarge_pipe(file.fileno())

    def read(self, timeout_s: float) -> bytes:
        if not select.select([self._file], [], [], timeout_s)[0]:
            return b""
        if data := self._file.read(PIPE_BYTES):
            return data
        raise EOFError

    def close(self) -> None:
        self._file.close()


class ZmqStream:
    """Connects to a PUB sink for `zmq://`, and to a PUSH sink for `zmq-pull://`."""

    overruns = 0

    def __init__(self, tuning: Tuning) -> None:
        url = urlsplit(tuning.address)
        scheme, host_port = url.scheme, url.netloc.rpartition("@")[2]
        self._aligner = SampleAligner(tuning.sample_format.sample_bytes)
        context: zmq.Context[zmq.Socket[bytes]] = zmq.Context.instance()
        self._socket = context.socket(zmq.SUB if scheme == "zmq" else zmq.PULL)
        self._socket.linger, self._socket.rcvhwm = 0, QUEUED_MESSAGES
        self._socket.maxmsgsize = MAX_MESSAGE_BYTES
        if scheme == "zmq":
            self._socket.subscribe(b"")
        try:
            self._socket.connect(f"tcp://{host_port}")
        except zmq.ZMQError as error:
            self.close()
            raise RadioError(f"cannot connect ({error}); check the input's host and port") from None

    def read(self, timeout_s: float) -> bytes:
        has_come = self._socket.poll(round(1000 * timeout_s))
        # Any part before a message's last is the sink's key.
        message = self._socket.recv_multipart()[-1] if has_come else b""
        return self._aligner.add(message, time.monotonic())

    def close(self) -> None:
        self._socket.close()
