"""Send central the clips that it wants, in pieces that give way to reports.

Central stores each piece and answers with the offset that it wants next, so a cut costs one piece.
"""

import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from coherer_core.backoff import Backoff
from coherer_core.errors import in_words
from coherer_core.uplink.clips import MAX_PIECE_BYTES, Clip, WantedClip
from coherer_core.uplink.exchange import Ack
from coherer_node.outbox.uploader import UndeliveredError

log = logging.getLogger(__name__)

# A piece is sized to take about this long. A report that comes meanwhile shares the link with it.
PIECE_S = 0.25
MIN_PIECE_BYTES = 4096  # Smaller pieces would be mostly headers.

# A function that sends the bytes from a wanted offset, and returns what central wants next.
PutPiece = Callable[[WantedClip, bytes], WantedClip | None]


class Keeper(Protocol):
    """The part of a node that saves clips."""

    listing: tuple[Clip, ...]

    def request(self, request_id: str) -> None: ...

    def file(self, name: str) -> Path: ...


class ClipSender:
    """Acts on the part of central's answers that is about clips, with a thread of its own.

    `quiet` is set while the uplink is working and has no report to send.
    """

    def __init__(self, keeper: Keeper, put_piece: PutPiece, quiet: threading.Event) -> None:
        self._keeper, self._put_piece, self._quiet = keeper, put_piece, quiet
        self._wanted: WantedClip | None = None
        self._is_wanted = threading.Event()
        self._piece_bytes = MIN_PIECE_BYTES
        self._round_trip_s = float("inf")  # the shortest time that any piece has taken
        self._backoff = Backoff(jitter=0.5)

    def start(self) -> None:
        threading.Thread(target=self._run, name="clip-sender", daemon=True).start()

    @property
    def listing(self) -> tuple[Clip, ...]:
        return self._keeper.listing

    def take(self, ack: Ack) -> None:
        if ack.clip_request:
            self._keeper.request(ack.clip_request)
        if ack.wanted_clip and not self._is_wanted.is_set():
            self._wanted = ack.wanted_clip
            self._is_wanted.set()

    def _run(self) -> None:
        warned = ""
        while self._is_wanted.wait() and self._quiet.wait():
            try:
                self.send_piece(time.monotonic)
            except (UndeliveredError, OSError) as error:
                if (cause := in_words(error)) != warned:
                    log.warning("cannot send a clip to central: %s; trying again", warned := cause)
                time.sleep(self._backoff.next_wait_s())
            else:
                self._backoff.reset()
            if self._wanted is None:
                self._is_wanted.clear()

    def send_piece(self, clock_s: Callable[[], float]) -> None:
        """Send the next piece of the wanted clip. If that fails, central will ask again."""
        wanted, self._wanted, size = self._wanted, None, self._piece_bytes
        if wanted is None or all(clip.name != wanted.name for clip in self.listing):
            return
        with self._keeper.file(wanted.name).open("rb") as file:
            file.seek(wanted.offset)
            if not (piece := file.read(size)):
                raise UndeliveredError(f"{file.name} is shorter than it was")
        self._piece_bytes, began_s = MIN_PIECE_BYTES, clock_s()
        self._wanted = self._put_piece(wanted, piece)
        # The round trip is left out, or a distant node with a fast link would send small pieces.
        self._round_trip_s = min(self._round_trip_s, taken_s := clock_s() - began_s)
        scale = min(PIECE_S / max(taken_s - self._round_trip_s, 1e-3), 2)
        self._piece_bytes = min(max(int(size * scale), MIN_PIECE_BYTES), MAX_PIECE_BYTES)
