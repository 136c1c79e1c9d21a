"""Count the time that a crash left in no batch as blind time, with the cause `down`.

    last commit        next launch        first samples
    ─────┴──────────────────┴──────────────────┴──────────
         ├─ counted at once ┼─ counted by the ─┤ listening
                               first batch

The second part also covers a DSP stage that dies alone. A DSP stage that outlives its decoder sends
the uncommitted time again, which leaves nothing to count.
"""

from coherer_core.buckets import SECOND_NS, Span
from coherer_core.records.gaps import MAX_COUNT, Gap
from coherer_core.records.reasons import DOWN
from coherer_core.wire import Header
from coherer_node.state.store import Checkpoint, Moment
from coherer_node.system.clocks import Clocks

LEAST_DOWN_NS = SECOND_NS  # counted for an outage that no clock can measure
LONGEST_DOWN_NS = 30 * 86_400 * SECOND_NS  # A longer outage is more likely a wrong wall clock.
JITTER_NS = 50_000_000  # If the wall clock and the uptime differ by less, the clock was not set.
# The plausible time from a batch's last sample to its arrival, less its wait for credit. A sample
# clock may run a little ahead, and a stage may stall. Outside this range, the wall clock was set.
TRANSIT_NS = range(-SECOND_NS // 2, 15 * SECOND_NS)


class Downtime:
    """Tracks the end of the time that batches cover. Its methods return gaps for missing time."""

    def __init__(self, rate_hz: float, clocks: Clocks) -> None:
        self._rate_hz, self._clocks, self._dsp_id = rate_hz, clocks, ""
        # The end of the time accounted for. It is None before the first samples after a clean stop.
        self._reached: Moment | None = None
        # The part counted so far of an outage that a wrong wall clock could not measure at boot.
        self.unmeasured: Span | None = None

    @property
    def accounted_to(self) -> Moment:
        """The moment from which downtime would be counted, if the process crashed now."""
        return self._reached or self._ago(0)

    def _ago(self, age_ns: int) -> Moment:
        return Moment(self._clocks.wall_ns() - age_ns, self._clocks.uptime_ns() - age_ns)

    def _gaps(self, from_ns: int, length_ns: int, approximate: bool = False) -> list[Gap]:
        if length_ns <= 0:
            return []
        seconds = length_ns / SECOND_NS
        gap = Gap(
            kind="blind", count=min(int(seconds * self._rate_hz), MAX_COUNT), from_ns=from_ns,
            to_ns=from_ns + length_ns, policy=DOWN, blind_seconds=seconds,
            approximate=approximate,
        )  # fmt: skip
        return [gap]

    def resume(self, last: Checkpoint, supervisor_id: str, launched_ns: int) -> list[Gap]:
        """Count the time from a crashed process's last checkpoint to the supervisor's launch.

        `launched_ns` is the uptime at that launch. The count stops there, since a DSP stage may
        have listened at any later time.
        """
        same_supervisor = last.supervisor_id == supervisor_id
        same_boot = same_supervisor or (bool(last.boot_id) and last.boot_id == self._clocks.boot_id)
        self.unmeasured = last.unmeasured if same_boot else None
        if not last.supervisor_id or last.status.stopped or last.status.setup.replay:
            return []
        self._reached = reached = last.accounted_to
        if same_supervisor or reached is None:
            return []
        self._reached = launch = self._ago(self._clocks.uptime_ns() - launched_ns)
        lost_ns, measured = launch.wall_ns - reached.wall_ns, True
        if same_boot:
            lost_ns = launch.uptime_ns - reached.uptime_ns
        elif not 0 <= lost_ns <= LONGEST_DOWN_NS:  # Only the time since the boot is known.
            lost_ns = launched_ns if 0 <= launched_ns <= LONGEST_DOWN_NS else LEAST_DOWN_NS
            self.unmeasured, measured = Span(reached.wall_ns, reached.wall_ns + lost_ns), False
        # If the wall clock was set meanwhile, the later of the two start times is the likelier.
        return self._gaps(max(reached.wall_ns, launch.wall_ns - lost_ns), lost_ns, not measured)

    def _before_boot(self) -> list[Gap]:
        """Count the part of an unmeasured outage before the boot, once the wall clock is set."""
        if (counted := self.unmeasured) is None:
            return []
        lost_ns = self._clocks.wall_ns() - self._clocks.uptime_ns() - counted.from_ns
        if not 0 < lost_ns <= LONGEST_DOWN_NS:
            return []
        self.unmeasured = None
        return self._gaps(counted.to_ns, lost_ns)

    def _until(self, moment: Moment) -> list[Gap]:
        """Count the time from the end of the accounted time up to `moment`."""
        if (reached := self._reached) is None:
            return []
        lost_ns = moment.uptime_ns - reached.uptime_ns
        if abs(moment.wall_ns - reached.wall_ns - lost_ns) < JITTER_NS:
            lost_ns = moment.wall_ns - reached.wall_ns  # The gap then meets both its neighbours.
        return self._gaps(moment.wall_ns - lost_ns, lost_ns)

    def note_batch(self, header: Header) -> list[Gap]:
        """Note the time that a batch covers. A new DSP stage's first batch ends the downtime."""
        gaps, spans = self._before_boot(), [gap.span for gap in header.gaps if gap.kind == "blind"]
        if spans := spans + [Span(*span) for span in header.listened or ()]:
            age_ns = self._clocks.wall_ns() - (to_ns := max(span.to_ns for span in spans))
            if age_ns - header.waited_ns in TRANSIT_NS:
                end = Moment(to_ns, self._clocks.uptime_ns() - age_ns)
            else:
                end = self._ago(header.waited_ns)
            contiguous = self._reached and any(
                span.from_ns == self._reached.wall_ns for span in spans
            )
            if header.dsp_id != self._dsp_id and not contiguous:
                covered_ns = sum(span.to_ns - span.from_ns for span in spans)
                gaps += self._until(Moment(end.wall_ns - covered_ns, end.uptime_ns - covered_ns))
            self._dsp_id, self._reached = header.dsp_id, end
        if header.last:
            self._reached = None
        return gaps

    def stop(self) -> list[Gap]:
        """Count the time up to a deliberate stop, unless the input had already ended."""
        gaps, self._reached = self._until(self._ago(0)), None
        return gaps
