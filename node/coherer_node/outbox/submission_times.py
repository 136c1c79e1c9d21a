"""Decide whether the time at which a message was received is known well enough to publish."""

import io
from collections.abc import Iterable

from coherer_core.buckets import SECOND_NS
from coherer_core.uplink.status import Uplink
from coherer_decoder.messages import CLOCK_HZ
from coherer_dsp.sources import OfflineSource, shorten_pauses
from coherer_node.config.plan import Plan
from coherer_node.system.clocks import Clocks

# A clock that is off by more than this is wrong. Less would trust a server's clock too much.
TOLERANCE_NS = 30 * SECOND_NS
RATE_TOLERANCE = 0.01  # No radio's sample clock is fast by this share.
# Earlier times come from a clock that was never set. These are the starts of 2025 and of 2000.
EARLIEST_LIVE_NS, EARLIEST_RECORDED_NS = 1_735_689_600 * SECOND_NS, 946_684_800 * SECOND_NS
UNKNOWN_TIME, WRONG_CLOCK = "no known time", "a wrong clock"


class WithheldError(Exception):
    """The message may not be submitted. The text is the cause, as the status shows it."""


class TimeCheck:
    """Gives each message its true time. A file's messages get the recording's times.

    A setting of the wall clock is identified by the time that it gives to the machine's boot.
    """

    def __init__(self, plan: Plan, clocks: Clocks, launched_ns: int, live_since_ns: int) -> None:
        """`launched_ns` is the uptime at the node's start. `live_since_ns` is the last run's."""
        self._clocks, self._launched_ns, self._rate_hz = clocks, launched_ns, plan.signal.rate_hz
        self._boot_ns = self._present_boot_ns()
        self._true_boot_ns: int | None = None  # by another machine's clock
        self._uplink_errors_s: list[float] = []
        # The spill may hold older frames, from a replay or from before the clock was set.
        self._trusted_from_ns = self._boot_ns + launched_ns
        self._recording = None
        if (recording := plan.recording).size is not None:
            segments = shorten_pauses(recording.segments, self._rate_hz)
            self._recording = OfflineSource(
                io.BytesIO(), self._rate_hz, recording.start_ns, segments
            )
        elif live_since_ns:
            self._trusted_from_ns = min(live_since_ns, self._trusted_from_ns)

    def _present_boot_ns(self) -> int:
        return self._clocks.wall_ns() - self._clocks.uptime_ns()

    @property
    def live_since_ns(self) -> int:
        """The time since which all frames have come from live samples, or 0 for a file."""
        return 0 if self._recording else self._trusted_from_ns

    def _note_steps(self) -> None:
        """Stop trusting the earlier times, if the wall clock has just been stepped."""
        before_ns, self._boot_ns = self._boot_ns, self._present_boot_ns()
        if abs(self._boot_ns - before_ns) > TOLERANCE_NS:
            self._trusted_from_ns = self._clocks.wall_ns()

    def note_error(self, error_s: float) -> None:
        """Note a measurement of how far the wall clock is ahead of another machine's."""
        self._true_boot_ns = self._present_boot_ns() - round(error_s * SECOND_NS)

    def note_uplinks(self, uplinks: Iterable[Uplink]) -> None:
        """Note any step of the clock, and central's measurement of it if that is new."""
        self._note_steps()
        errors_s = [each.clock_error_s for each in uplinks if each.clock_error_s is not None]
        if errors_s and errors_s != self._uplink_errors_s:
            self.note_error(errors_s[0])
        self._uplink_errors_s = errors_s

    def is_wrong(self, boot: tuple[str, int] | None) -> bool:
        """Return whether a clock's setting has proved to be wrong."""
        if boot is None or boot[0] != self._clocks.boot_id:
            return False
        return abs(boot[1] - (self._true_boot_ns or self._present_boot_ns())) > TOLERANCE_NS

    def checked(
        self, captured_ns: int, clock: int, late: bool
    ) -> tuple[int, tuple[str, int] | None]:
        """Return a message's time, and the clock's setting if it is live. Raise WithheldError."""
        self._note_steps()
        stream_s, latest_ns = clock / CLOCK_HZ, self._clocks.wall_ns() + TOLERANCE_NS
        if late and captured_ns < self._trusted_from_ns:
            raise WithheldError(UNKNOWN_TIME)
        if self._recording:
            at_ns = self._recording.clock(round(stream_s * self._rate_hz))[0]
            if not EARLIEST_RECORDED_NS <= at_ns <= latest_ns:
                raise WithheldError(UNKNOWN_TIME)
            return at_ns, None
        running_ns = self._clocks.uptime_ns() - self._launched_ns
        if not late and stream_s * SECOND_NS > (1 + RATE_TOLERANCE) * running_ns + TOLERANCE_NS:
            raise WithheldError(UNKNOWN_TIME)  # No radio is so fast, so a file is being piped in.
        boot = self._clocks.boot_id, self._boot_ns
        earliest_ns = max(self._trusted_from_ns - TOLERANCE_NS, EARLIEST_LIVE_NS)
        if not earliest_ns <= captured_ns <= latest_ns or self.is_wrong(boot):
            raise WithheldError(WRONG_CLOCK)
        return captured_ns, boot
