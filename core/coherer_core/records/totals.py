"""The totals of a ledger: produced = decoded + rejected + dropped + unknown + pending."""

from collections.abc import Callable
from typing import Any

import msgspec

from coherer_core.records.gaps import Amount, Count, Word, saturating_add
from coherer_core.records.interval import loss_interval


class Totals(msgspec.Struct, kw_only=True):
    """Everything that a node has counted, across all its restarts."""

    produced: Count = 0
    decoded: Count = 0
    rejected: Count = 0
    dropped: dict[Word, Count] = {}  # by reason
    unknown: Count = 0
    pending: Count = 0
    messages: Count = 0
    estimated_messages_lost: Amount = 0.0
    measured_loss: Amount = 0.0  # the part of that estimate which has a variance
    loss_variance: Amount = 0.0
    estimated_messages_forgone: Amount = 0.0  # given up by the effort `auto`, against `max`
    blind_seconds: Amount = 0.0
    queue_peak_frames: Count = 0
    decoded_by_class: dict[Word, Count] = {}
    dropped_by_class: dict[Word, dict[Word, Count]] = {}  # by class, and then by reason
    probes: Count = 0  # frames that were kept to measure the loss
    late_messages: Count = 0  # decoded from the spill
    refused_batches: Count = 0
    unwritten_messages: Count = 0  # decoded, but their output's reader was too slow
    retune_seconds: Amount = 0.0  # the part of the blind time that changes of gain caused
    down_seconds: Amount = 0.0  # the part of the blind time that crashes caused

    @property
    def balances(self) -> bool:
        """Whether every frame that was produced is counted in one of the other terms."""
        settled = self.decoded + self.rejected + sum(self.dropped.values())
        return self.produced == settled + self.unknown + self.pending

    @property
    def loss_interval(self) -> tuple[int, int]:
        lost = self.estimated_messages_lost
        return loss_interval(lost, self.loss_variance, max(round(lost - self.measured_loss, 3), 0))

    def plus(self, other: "Totals") -> "Totals":
        """Return the sum of these totals and another stream's."""
        total = _combined(self, other, saturating_add)
        total.queue_peak_frames = max(self.queue_peak_frames, other.queue_peak_frames)
        return total

    def since(self, earlier: "Totals") -> "Totals":
        """Return the increase since `earlier`. The pending frames and the peak are kept whole."""
        gain = _combined(self, earlier, lambda a, b: max(a - b, 0))
        gain.pending, gain.queue_peak_frames = self.pending, self.queue_peak_frames
        return gain

    def copy(self) -> "Totals":
        return msgspec.convert(msgspec.to_builtins(self), Totals)

    def summary(self) -> dict[str, Any]:
        """Return the object that `--summary` writes."""
        rest = msgspec.to_builtins(self)
        terms = ("produced", "decoded", "rejected", "dropped", "unknown", "pending")
        for name in ("estimated_messages_lost", "estimated_messages_forgone"):
            rest[name] = round(rest[name])
        rest["estimated_messages_lost_interval"] = list(self.loss_interval)
        del rest["measured_loss"], rest["loss_variance"]
        rest["blind_seconds"] = round(self.blind_seconds, 9)  # Central sums in another order.
        del rest["retune_seconds"], rest["down_seconds"]  # Gap records give blind time by cause.
        return {"frames": {term: rest.pop(term) for term in terms}, **rest}


def _combined(first: Totals, second: Totals, how: Callable[[Any, Any], Any]) -> Totals:
    """Apply `how` to each pair of numbers in two totals, including those in nested tables."""

    def combine(a: Any, b: Any) -> Any:
        if not (isinstance(a, dict) or isinstance(b, dict)):
            return how(a, b)
        a, b = a or {}, b or {}
        return {key: combine(a.get(key, 0), b.get(key, 0)) for key in a | b}

    return Totals(**combine(msgspec.structs.asdict(first), msgspec.structs.asdict(second)))
