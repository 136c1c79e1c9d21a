"""Estimate the messages that overload cost, against a node that did all the work of its effort.

That effort is the *ceiling*. A message is lost in one of four ways:

    its frame was                  the estimate is
    dropped                        what frames of that kind give at the ceiling
    tried at a lower effort        what the ceiling adds to frames that were tried at both
    not detected at a lower one    the frames that only the ceiling detects, in their usual share
    in samples that were overrun   the frames that have lately come in as much time

An estimate is booked when its loss happens, from the evidence so far. As the evidence grows, the
error of the earlier estimates is made up in the later ones, so their sum is as good as all of it.
"""

import math
from typing import NamedTuple

import numpy as np

from coherer_core.efforts import EFFORTS
from coherer_core.frames.header import ASSIGNED, LEAST_EFFORT_SHIFT, FrameClass
from coherer_core.kernels import Array
from coherer_core.records.gaps import Gap
from coherer_queues.ledger.faint_targets import FaintTargets
from coherer_queues.ledger.yields import Prior, YieldTable

# A frame that holds one burst weighs its chance, so a yield is about 1.
CHANCE_EDGES = np.array([0.15, 0.3, 0.45, 0.6, 0.75, 0.87, 0.93, 0.999], np.float32)
SNR_EDGES_DB = np.array([5, 7, 9, 12, 15, 18, 22], np.float32)
BURST_PRIOR = Prior(messages=1.0, dispersion=0.2, weights=(3, 5, 10), spreads=(0.2, 0.25, 0.1))
# A frame that is a stretch of a channel weighs its chance times its seconds. Each channel is a
# group, since one may send a packet a minute, and the next 50 a second.
CHANNELS, CHANNEL_CHANCE_EDGES = 256, np.array([0.2, 0.5, 0.75], np.float32)
CHANNEL_PRIOR = Prior(messages=1.0, dispersion=0.5, weights=(1, 0.2, 0.02), spreads=(0.5, 1.5, 5))
# What a higher effort adds. A frame that has already given a message seldom gives another.
BURST_GAIN_PRIOR = Prior(messages=0.4, dispersion=0.7, weights=(4, 1, 2), spreads=(0.3, 1, 0.7))
CHANNEL_GAIN_PRIOR = BURST_GAIN_PRIOR._replace(messages=0.1, weights=(6, 2, 6))
DECODED_WEIGHT = 0.15

# Evidence fades by 1/e in this time, or in this many frames tried. More is steadier,
# and less follows a changing sky sooner.
MEMORY_S, MEMORY_FRAMES = 300.0, 100_000
# A decoder that has just started knows no target, and hears less. For this long, evidence counts in
# proportion to the decoder's age.
WARMING_S = 5.0
FIT_NS = 200_000_000  # at least, between fits of the tables
TRAFFIC_MEMORY_S = 5.0  # of listening, from which an overrun's traffic is judged
TRAFFIC_DRIFT = 0.05  # the standard deviation of traffic between then and the overrun, as a share
MOST_CUT = 0.4  # of a stretch of listening, that is taken to hold messages which an overrun cut
# One estimate is scaled by no more than this to make up for earlier ones, or it would put their
# loss at the wrong time.
MOST_CORRECTION = 4.0


class Estimate(NamedTuple):
    messages: float
    variance: float


class Strata(NamedTuple):
    """For each of some frames."""

    cells: Array
    weights: Array
    least_efforts: Array  # that detect it

    def of(self, chosen: Array) -> "Strata":
        return Strata(*(column[chosen] for column in self))


class _Account:
    """One cause's exposures, and what has been booked for them. They fade with the evidence."""

    def __init__(self, size: int) -> None:
        self.exposure, self._booked = np.zeros(size), Estimate(0.0, 0.0)

    def forget(self, kept: float) -> None:
        self.exposure *= kept
        self._booked = Estimate(*(kept * each for each in self._booked))

    def book(self, own: Estimate, whole: Estimate) -> Estimate:
        """`own` is for the newest exposure alone, and `whole` for all that the account has."""
        messages, variance = self._booked
        least, most = own.messages / MOST_CORRECTION, own.messages * MOST_CORRECTION
        new = Estimate(
            min(max(whole.messages - messages, least), most),
            max(whole.variance - variance, own.variance / MOST_CORRECTION),
        )
        self._booked = Estimate(messages + new.messages, variance + new.variance)
        return new


class LossModel:
    """Efforts are indices into EFFORTS. With `by_channel`, frames are stretches of channels."""

    def __init__(self, ceiling: int, by_channel: bool, rate_hz: float) -> None:
        self.ceiling, self._by_channel, self._rate_hz = ceiling, by_channel, rate_hz
        efforts = len(EFFORTS)
        if by_channel:
            self._table = YieldTable(CHANNELS, len(CHANNEL_CHANCE_EDGES) + 1, CHANNEL_PRIOR)
        else:
            groups, cells = efforts * (len(CHANCE_EDGES) + 1), 2 * (len(SNR_EDGES_DB) + 1)
            self._table = YieldTable(groups, cells, BURST_PRIOR)
        self._gains = YieldTable(
            2 * efforts, efforts, CHANNEL_GAIN_PRIOR if by_channel else BURST_GAIN_PRIOR
        )
        size = self._table.size
        self._dropped, self._overrun = _Account(size), _Account(size)
        self._undecoded, self._undetected = _Account(self._gains.size), _Account(efforts)
        # For each effort, from the blocks that were searched at least that hard: the exposure of
        # the frames that need it, and the weight of those that any effort detects.
        self._needing, self._base = np.zeros((efforts, size)), np.zeros(efforts)
        self._traffic, self._traffic_s = np.zeros(size), 0.0
        self._unbroken_s = 0.0  # of listening, since the last overrun
        self._faint = FaintTargets(ceiling)
        self._is_faint = np.arange(size) >= (size if by_channel else size // efforts)  # by cell
        self._weight = self._chance = 1e-9  # of all frames, lately
        self._faded_ns: int | None = None
        self._fitted_ns, self._tried, self._age_s = -FIT_NS, 0, 0.0

    @staticmethod
    def is_by_channel(frames: Array) -> bool:
        """All of a protocol's frames are, or none."""
        return bool(len(frames) and frames["flags"][0] & ASSIGNED)

    def strata(self, frames: Array) -> Strata:
        chances = frames["chance"]
        least = np.minimum(frames["flags"] >> LEAST_EFFORT_SHIFT, self.ceiling).astype(np.intp)
        if self._by_channel:
            # A frame that comes without its samples has their number as its lead.
            owned = abs(frames["span_count"].astype(np.int64) - frames["span_lead"])
            cells = frames["channel"].astype(np.intp) * (len(CHANNEL_CHANCE_EDGES) + 1)
            cells += CHANNEL_CHANCE_EDGES.searchsorted(chances)
            return Strata(cells, chances * (owned / self._rate_hz), least)
        groups = least * (len(CHANCE_EDGES) + 1) + CHANCE_EDGES.searchsorted(chances)
        bands = groups * (len(SNR_EDGES_DB) + 1) + SNR_EDGES_DB.searchsorted(frames["snr_db"])
        cells = 2 * bands + (frames["frame_class"] == FrameClass.POSITION)
        return Strata(cells, chances.astype(np.float64), least)

    def detected(self, frames: Array, effort: int, listened_s: float) -> Array:
        """Learn from all the frames of some listening. Returns its exposure to `undetected`."""
        cells, weights, least = self.strata(frames)
        exposure = self._table.exposure(cells, weights)
        by_effort = np.bincount(least, weights, len(EFFORTS))
        for needed in range(1, effort + 1):
            self._base[needed] += by_effort[0]
            if by_effort[needed]:
                self._needing[needed] += self._table.exposure(cells, weights * (least == needed))
        missed = np.zeros(len(EFFORTS))
        missed[effort + 1 : self.ceiling + 1] = by_effort[0]
        kept = math.exp(-listened_s / TRAFFIC_MEMORY_S)
        self._traffic = kept * self._traffic + exposure
        if effort < self.ceiling:
            self._traffic += self._imputed(missed)
        if len(frames) and not self._by_channel:
            self._faint.note_listening(int(frames["sample"][-1]) / self._rate_hz, by_effort[0])
        self._traffic_s = kept * self._traffic_s + listened_s
        self._unbroken_s += listened_s
        self._weight += by_effort.sum()
        self._chance += float(frames["chance"].sum())
        return missed

    def tried_at_ceiling(self, strata: Strata, messages: Array, now_ns: int) -> None:
        if self._faded_ns is None or now_ns - self._faded_ns >= FIT_NS:
            self._fade(now_ns)
        self._table.learn(strata.cells, strata.weights, messages)
        self._tried += len(messages)
        self._faint.note_tried(float(strata.weights @ (strata.least_efforts == 1)))

    def _gain_strata(self, strata: Strata, effort: int, messages: Array) -> tuple[Array, Array]:
        cells = (2 * effort + (messages > 0)) * len(EFFORTS) + strata.least_efforts
        return cells, strata.weights * np.where(messages > 0, DECODED_WEIGHT, 1.0)

    def tried_at_both(self, strata: Strata, effort: int, messages: Array, most: Array) -> None:
        """The frames gave `messages` at that effort, and `most` at the ceiling."""
        self._gains.learn(*self._gain_strata(strata, effort, messages), most - messages)

    def tried_below(self, strata: Strata, effort: int, messages: Array, now_ns: int) -> Array:
        """Returns the frames' exposure to `undecoded`.

        With what the ceiling would have added, they also show what such frames give there.
        """
        cells, weights = self._gain_strata(strata, effort, messages)
        self.tried_at_ceiling(strata, messages + weights * self._gains.yields[cells], now_ns)
        return self._gains.exposure(cells, weights)

    def _fade(self, now_ns: int) -> None:
        elapsed_s = 0.0 if self._faded_ns is None else max(now_ns - self._faded_ns, 0) * 1e-9
        kept = math.exp(-elapsed_s / MEMORY_S - self._tried / MEMORY_FRAMES)
        if self._age_s < WARMING_S and not self._by_channel:
            for table in (self._table, self._gains):
                table.forget((self._age_s + 0.01) / (self._age_s + elapsed_s + 0.01))
        self._age_s += elapsed_s
        self._faint.age(elapsed_s)
        self._faded_ns, self._tried = now_ns, 0
        accounts = self._dropped, self._overrun, self._undecoded, self._undetected
        for part in (self._table, self._gains, *accounts):
            part.forget(kept)
        self._needing, self._base = kept * self._needing, kept * self._base
        self._weight, self._chance = kept * self._weight + 1e-9, kept * self._chance + 1e-9

    def _fit(self, now_ns: int) -> None:
        if now_ns - self._fitted_ns >= FIT_NS:
            self._fitted_ns = now_ns
            self._fade(now_ns)
            self._table.fit()
            self._gains.fit()
            needing = self._needing[1].sum() / (self._base[1] + 1e-9)
            self._table.raise_by(self._faint.unseen_share(needing) * self._is_faint)

    @staticmethod
    def _book(account: _Account, table: YieldTable, exposure: Array, drift: float = 0) -> Estimate:
        account.exposure += exposure
        own, whole = (
            Estimate(float(each @ table.yields), table.variance(each))
            for each in (exposure, account.exposure)
        )
        booked = account.book(own, whole)
        return booked._replace(variance=booked.variance + drift * own.messages**2)

    def worth(self, frames: Array, now_ns: int) -> Array:
        """The messages that each frame is expected to hold."""
        self._fit(now_ns)
        cells, weights, _ = self.strata(frames)
        return weights * self._table.yields[cells]

    def dropped(self, frames: Array, known: float, chances: float, now_ns: int) -> Estimate:
        """For frames whose chances have that sum. `frames` has any of their headers that are left,
        and `known` is their part of it. With none, they are taken to be like the recent traffic.
        """
        self._fit(now_ns)
        if known:
            exposure = self._table.exposure(*self.strata(frames)[:2]) * (chances / known)
            return self._book(self._dropped, self._table, exposure)
        mix = self._traffic if self._traffic.any() else np.ones(self._table.size)
        exposure = mix * (chances * self._weight / self._chance / mix.sum())
        return self._book(self._dropped, self._table, exposure, TRAFFIC_DRIFT**2)

    def _cut_s(self, gap: Gap) -> float:
        """The capture time whose messages the gap costs by cutting them at its edges.

        Each edge costs half a message's length. Such cuts have also thinned the traffic that is
        seen, by that length's share of each stretch of listening.
        """
        messages, listened_s = float(self._traffic @ self._table.yields), self._unbroken_s
        if not (self._by_channel and messages and listened_s and gap.blind_seconds):
            return 0.0
        length_s = self._traffic.sum() / messages * gap.span.seconds / gap.blind_seconds
        cut = min(float(length_s) / listened_s, MOST_CUT)
        return (listened_s + gap.span.seconds) * cut / (1 - cut)

    def overrun(self, gap: Gap, now_ns: int) -> Estimate:
        self._fit(now_ns)
        cut_s, self._unbroken_s = self._cut_s(gap), 0.0
        seconds = gap.span.seconds + cut_s
        share = seconds / self._traffic_s if self._traffic_s else 0.0
        # Both the traffic that was seen and that which was not are Poisson counts.
        seen = float(self._traffic.sum()) * self._chance / self._weight + 1
        drift = TRAFFIC_DRIFT**2 + (cut_s / seconds) ** 2 + (1 + 1 / share if share else 0) / seen
        return self._book(self._overrun, self._table, share * self._traffic, drift)

    def undecoded(self, exposure: Array, now_ns: int) -> Estimate:
        self._fit(now_ns)
        return self._book(self._undecoded, self._gains, exposure)

    def _imputed(self, missed: Array) -> Array:
        return (missed / (self._base + 1e-9)) @ self._needing

    def _undetected_in(self, missed: Array) -> Estimate:
        """The frames that need an effort are a Poisson count, where seen and where missed."""
        imputed, yields = self._imputed(missed), self._table.yields
        shares = missed / (self._base + 1e-9)
        seen = self._needing @ yields
        counting = shares * (1 + shares) * seen * (1 + seen / (self._base + 1))
        return Estimate(float(imputed @ yields), self._table.variance(imputed) + counting.sum())

    def undetected(self, missed: Array, now_ns: int) -> Estimate:
        self._fit(now_ns)
        self._undetected.exposure += missed
        return self._undetected.book(*map(self._undetected_in, (missed, self._undetected.exposure)))
