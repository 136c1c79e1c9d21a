"""The tolerances of the independent count, and how much of each a run used.

Each slack is in seconds of traffic for each event, beyond what the radio's record gives exactly.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple


class Slack(NamedTuple):
    seconds: float
    what: str


# Blind time is reckoned from the clock, and a killed detector loses the bursts in its block.
BREAK = Slack(0.25, "bursts neither produced nor in blind time, for each break in the samples")
# Checkpoints are up to 0.93 s apart, and one takes a moment to write.
DECODER_CRASH = Slack(1.0, "unknown frames, for each crash of the decoder")
# One block's frames may not have crossed the link.
DSP_CRASH = Slack(0.25, "unknown frames, for each crash of the DSP stage alone")
# Another thread writes messages out, and a checkpoint may come first.
OUTPUT = Slack(0.1, "messages counted and not written, for each crash of the decoder")
SLACKS = BREAK, DECODER_CRASH, DSP_CRASH, OUTPUT


class SlackUse:
    """The most of each slack that any one event needed, and the number of events."""

    def __init__(self) -> None:
        self.most_s: dict[Slack, float] = dict.fromkeys(SLACKS, 0.0)
        self.events = Counter[Slack]()

    def covers(self, excess_s: float, events: dict[Slack, int]) -> bool:
        """Return whether the events' slacks cover the excess, and record the share used.

        Events of several kinds are taken to have used the same share of their slacks.
        """
        allowed_s = sum(slack.seconds * count for slack, count in events.items())
        self.events.update(events)
        for slack in (slack for slack, count in events.items() if count):
            self.most_s[slack] = max(self.most_s[slack], slack.seconds * excess_s / allowed_s)
        return excess_s <= allowed_s + 1e-9


def describe(uses: list[SlackUse]) -> Iterator[str]:
    yield "Slack, in seconds of traffic:"
    yield "allowed  needed  events"
    for slack in SLACKS:
        most_s, events = max(n.most_s[slack] for n in uses), sum(n.events[slack] for n in uses)
        yield f"{slack.seconds:>7.2f} {most_s:>7.2f} {events:>7}  {slack.what}"
