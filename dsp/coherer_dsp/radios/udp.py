"""Read samples from UDP datagrams with no header, as GQRX and GNU Radio send them.

Nothing marks a lost datagram, so only the samples' arrival times can show one.
"""

import contextlib
import select
import socket
from urllib.parse import urlsplit

from coherer_core.errors import in_words
from coherer_dsp.radios.tuning import RadioError, Tuning
from coherer_dsp.recordings.mono import MonoToIq

BUFFER_BYTES = 8 << 20  # the socket buffer to ask for; Linux gives at most net.core.rmem_max
DATAGRAM_BYTES = 1 << 16
MAX_DATAGRAMS = 256  # ends a read even while a fast sender keeps the socket full


class UdpStream:
    """Listens at the input's address. Senders come and go, so silence is no reason to reopen."""

    overruns = 0
    listens = True

    def __init__(self, tuning: Tuning) -> None:
        url = urlsplit(tuning.address)
        family = socket.AF_INET6 if ":" in (url.hostname or "") else socket.AF_INET
        self._socket = socket.socket(family, socket.SOCK_DGRAM)
        self._mono_to_iq = MonoToIq() if tuning.audio else None
        try:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER_BYTES)
            self._socket.bind((url.hostname, url.port))
        except (OSError, UnicodeError) as error:
            self.close()
            raise RadioError(
                f"cannot listen on the input's address ({in_words(error)}); "
                "give an address of this machine, and a free port"
            ) from None
        self._socket.setblocking(False)

    def read(self, timeout_s: float) -> bytes:
        datagrams: list[bytes] = []
        select.select([self._socket], [], [], timeout_s)
        with contextlib.suppress(BlockingIOError):
            while len(datagrams) < MAX_DATAGRAMS:
                datagrams.append(self._socket.recv(DATAGRAM_BYTES))
        data = b"".join(datagrams)
        return bytes(self._mono_to_iq.convert(data)) if self._mono_to_iq else data

    def close(self) -> None:
        self._socket.close()
