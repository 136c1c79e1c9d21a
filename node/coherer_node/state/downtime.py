"""Count as blind, with the cause `down`, all time that a crash left in no batch.

    last commit        next launch        first samples
    ─────┴──────────────────┴──────────────────┴──────────
         ├─ counted at once ┼─ counted by the ─┤ listening
                               first batch

The second part also covers a stage that dies alone. A DSP stage that outlives its decoder sends the
uncommitted time again, which leaves nothing to count.
"""

from coherer_core.buckets import BUCKET_NS, SECOND_NS, Span
from coherer_core.records.gaps import MAX_COUNT, Gap
from coherer_core.wire import Header
from coherer_node.state.store import Checkpoint, Moment
from coherer_node.system.clocks import Clocks

LEAST_DOWN_NS = SECOND_NS  # if no clock can measure the time
LONGEST_DOWN_NS = 30 * 86_400 * SECOND_NS  # longer is more likely the wall clock's fault
JITTER_NS = 50_000_000  # clocks that differ by less agree, and the wall clock was not set
# The least and the most time from a batch's last sample to its arrival, less its wait for credit.
# A sample clock may run a little ahead, and a stage may stall. Beyond these, the clock was set.
TRANSIT_NS = range(-SECOND_NS // 2, 15 * SECOND_NS)


def _accounted_to(last: Checkpoint) -> Moment:
    if last.accounted_to:
        return last.accounted_to
    behind_ns = last.status.at_ns - last.covered_ns
    behind_ns *= 0 <= behind_ns < BUCKET_NS
    return Moment(last.status.at_ns - behind_ns, last.uptime_ns - behind_ns)


class Downtime:
    """Follows how far listening time and blind time reach. Its methods return what they lack."""

    def __init__(self, rate_hz: float, clocks: Clocks) -> None:
        self._rate_hz, self._clocks, self._run = rate_hz, clocks, ""
        self._reached: Moment | None = None  # None while no time is owed, as at a first start
        # What is counted so far of an outage that the wall clock could not measure at the boot.
        self.unmeasured: Span | None = None

    @property
    def accounted_to(self) -> Moment:
        """The moment from which a crash would leave time to count."""
        return self._reached or self._ago(0)

    def _ago(self, age_ns: int) -> Moment:
        return Moment(self._clocks.wall_ns() - age_ns, self._clocks.uptime_ns() - age_ns)

    def _gaps(self, from_ns: int, length_ns: int, approximate: bool = False) -> list[Gap]:
        if length_ns <= 0:
            return []
        seconds = length_ns / SECOND_NS
        gap = Gap(
            kind="blind", count=min(int(seconds * self._rate_hz), MAX_COUNT), from_ns=from_ns,
            to_ns=from_ns + length_ns, policy="down", blind_seconds=seconds,
            approximate=approximate,
        )  # fmt: skip
        return [gap]

    def resume(self, last: Checkpoint, start: str, launched_ns: int) -> list[Gap]:
        """Go on from the last checkpoint. The supervisor `start` began at uptime `launched_ns`.

        The count stops at the launch, since a DSP stage may have listened at any time after it.
        """
        same_boot = last.start == start or (bool(last.boot) and last.boot == self._clocks.boot)
        self.unmeasured = last.unmeasured if same_boot else None
        if not last.start or last.status.stopped or last.status.setup.replay:
            return []
        self._reached = reached = _accounted_to(last)
        if last.start == start:
            return []
        self._reached = launch = self._ago(self._clocks.uptime_ns() - launched_ns)
        lost_ns, measured = launch.wall_ns - reached.wall_ns, True
        if same_boot:
            lost_ns = launch.uptime_ns - reached.uptime_ns
        elif not 0 <= lost_ns <= LONGEST_DOWN_NS:  # all we know is the time since the boot
            lost_ns = launched_ns if 0 <= launched_ns <= LONGEST_DOWN_NS else LEAST_DOWN_NS
            self.unmeasured, measured = Span(reached.wall_ns, reached.wall_ns + lost_ns), False
        # If the wall clock was set meanwhile, the later of the two times is the likelier.
        return self._gaps(max(reached.wall_ns, launch.wall_ns - lost_ns), lost_ns, not measured)

    def _before_boot(self) -> list[Gap]:
        """The rest of an outage that was not measured, once the wall clock has been set."""
        if (counted := self.unmeasured) is None:
            return []
        lost_ns = self._clocks.wall_ns() - self._clocks.uptime_ns() - counted.from_ns
        if not 0 < lost_ns <= LONGEST_DOWN_NS:
            return []
        self.unmeasured = None
        return self._gaps(counted.to_ns, lost_ns)

    def _until(self, moment: Moment) -> list[Gap]:
        if (reached := self._reached) is None:
            return []
        lost_ns = moment.uptime_ns - reached.uptime_ns
        if abs(moment.wall_ns - reached.wall_ns - lost_ns) < JITTER_NS:
            lost_ns = moment.wall_ns - reached.wall_ns  # so that it meets both neighbours exactly
        return self._gaps(moment.wall_ns - lost_ns, lost_ns)

    def note_batch(self, header: Header) -> list[Gap]:
        """Call this for each batch that the ledger has taken."""
        gaps, spans = self._before_boot(), [gap.span for gap in header.gaps if gap.kind == "blind"]
        if spans := spans + [Span(*span) for span in header.listened or ()]:
            age_ns = self._clocks.wall_ns() - (to_ns := max(span.to_ns for span in spans))
            if age_ns - header.waited_ns in TRANSIT_NS:
                end = Moment(to_ns, self._clocks.uptime_ns() - age_ns)
            else:
                end = self._ago(header.waited_ns)
            meets = self._reached and any(span.from_ns == self._reached.wall_ns for span in spans)
            if header.run != self._run and not meets:
                held_ns = sum(span.to_ns - span.from_ns for span in spans)
                gaps += self._until(Moment(end.wall_ns - held_ns, end.uptime_ns - held_ns))
            self._run, self._reached = header.run, end
        if header.last:
            self._reached = None
        return gaps

    def stop(self) -> list[Gap]:
        """The node stops on purpose. It owes the time until now, unless its input had ended."""
        gaps, self._reached = self._until(self._ago(0)), None
        return gaps
