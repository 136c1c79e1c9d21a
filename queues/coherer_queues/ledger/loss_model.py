"""Estimate the messages that overload cost, against a node that did all the work of its effort.

That effort is the *ceiling*. A message is lost in one of four ways:

    its frame was                    the estimate comes from
    dropped                          the yield of such frames at the ceiling
    tried at a lower effort          the messages that the ceiling adds to frames tried at both
    not detected at a lower effort   the usual share of frames that only a higher effort detects
    in samples that were overrun     the recent rate of frames

An estimate is booked when its loss happens, from the evidence so far. As the evidence grows, later
estimates make up for the error of earlier ones, so their sum benefits from all the evidence.

`yields.py` defines cells, weights, yields and exposures. A base frame is one that every effort
detects.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from coherer_core.efforts import EFFORTS
from coherer_core.frames.header import LEAST_EFFORT_SHIFT, FrameClass, burst_samples
from coherer_core.kernels import Array
from coherer_core.records.gaps import Gap
from coherer_queues.ledger.faint_targets import FaintTargets
from coherer_queues.ledger.yields import Prior, YieldTable

# In all the tables, finer cells have less bias but need more probes to fill them. A prior with
# larger weights is steadier at first, and slower to accept the evidence.

# A frame that holds one burst weighs its chance, so its yield is about 1. Its group is given by its
# least effort and its chance, and its cell by its SNR and whether it is a position.
CHANCE_EDGES = np.array([0.15, 0.3, 0.45, 0.6, 0.75, 0.87, 0.93, 0.999], np.float32)
SNR_EDGES_DB = np.array([5, 7, 9, 12, 15, 18, 22], np.float32)
BURST_PRIOR = Prior(messages=1.0, dispersion=0.2, weights=(3, 5, 10), spreads=(0.2, 0.25, 0.1))
# A frame that is a stretch of a channel weighs its chance times its seconds. Each channel is a
# group, since one may send a packet a minute and the next 50 a second. Its cells go by chance.
CHANNELS, CHANNEL_CHANCE_EDGES = 256, np.array([0.2, 0.5, 0.75], np.float32)
CHANNEL_PRIOR = Prior(messages=1.0, dispersion=0.5, weights=(1, 0.2, 0.02), spreads=(0.5, 1.5, 5))
# A gain is the yield that the ceiling adds to a lower effort.
BURST_GAIN_PRIOR = Prior(messages=0.4, dispersion=0.7, weights=(4, 1, 2), spreads=(0.3, 1, 0.7))
CHANNEL_GAIN_PRIOR = BURST_GAIN_PRIOR._replace(messages=0.1, weights=(6, 2, 6))
# For gains, a frame that has given a message has this much of its weight: it seldom gives another.
DECODED_WEIGHT = 0.15

# Evidence fades by 1/e in this time, or in this many frames tried. More is steadier, and less
# follows a change of traffic sooner.
MEMORY_S, MEMORY_FRAMES = 300.0, 100_000
# A decoder that has just started knows no target, and so decodes less. For this long, evidence
# counts in proportion to the decoder's age, which is counted from a little above 0.
WARM_UP_S, INITIAL_AGE_S = 5.0, 0.01
FIT_INTERVAL_NS = 200_000_000  # Fits are at least this far apart. More often would cost more CPU.
# An overrun's traffic is judged from this much listening. More is steadier, but more out of date.
TRAFFIC_MEMORY_S = 5.0
TRAFFIC_DRIFT = 0.05  # the relative standard deviation of traffic between then and the overrun
# At most this share of a stretch of listening is taken to hold messages that an overrun cut short.
# The correction grows without bound as the share nears 1.
MAX_CUT_SHARE = 0.4
# One estimate is scaled by at most this factor to make up for earlier ones. A larger factor would
# put their loss at the wrong time.
MAX_CORRECTION = 4.0
EPSILON = 1e-9  # This keeps a divisor above 0 before there is any evidence.


class Estimate(NamedTuple):
    """A number of messages lost, and its variance."""

    messages: float
    variance: float


class Strata(NamedTuple):
    """The cell, the weight and the least effort that detects it, for each of some frames."""

    cells: Array
    weights: Array
    least_efforts: Array

    def select(self, which: Array) -> "Strata":
        return Strata(*(column[which] for column in self))


class _Account:
    """The total exposure to one cause of loss, and the total booked for it. Both fade."""

    def __init__(self, size: int) -> None:
        self.exposure, self._booked = np.zeros(size), Estimate(0.0, 0.0)

    def fade(self, kept: float) -> None:
        self.exposure *= kept
        self._booked = Estimate(*(kept * each for each in self._booked))

    def book(self, newest: Estimate, whole: Estimate) -> Estimate:
        """Return the amount to book, which moves the total booked towards `whole`.

        `newest` is the estimate for the newest exposure alone, and `whole` for the total exposure.
        """
        messages, variance = self._booked
        new = Estimate(
            float(_corrected(newest.messages, whole.messages - messages)),
            max(whole.variance - variance, newest.variance / MAX_CORRECTION),
        )
        self._booked = Estimate(messages + new.messages, variance + new.variance)
        return new


def _corrected(newest: Any, shortfall: Any) -> Any:
    """Return the messages to book, which make up a shortfall as far as MAX_CORRECTION allows."""
    return np.clip(shortfall, newest / MAX_CORRECTION, newest * MAX_CORRECTION)


class LossModel:
    """Learns from the frames that are detected and tried, and estimates each kind of loss.

    Efforts are indices into EFFORTS. With `by_channel`, each frame is a stretch of a channel that
    may hold any number of messages. Otherwise it is one burst.
    """

    def __init__(self, ceiling: int, by_channel: bool, rate_hz: float) -> None:
        self.ceiling, self.by_channel, self.rate_hz = ceiling, by_channel, rate_hz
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
        # The exposure of the dropped frames whose channels are known, and each channel's booking.
        self._channels_exposure, self._channels_booked = np.zeros(size), np.zeros(CHANNELS)
        self._undecoded, self._undetected = _Account(self._gains.size), _Account(efforts)
        # For each effort, over the blocks that were searched at least that hard: the exposure of
        # the frames that no lower effort detects, and the weight of the base frames.
        self._extra_exposure, self._base_weight = np.zeros((efforts, size)), np.zeros(efforts)
        # The recent exposure of all the frames that the ceiling would detect, and its duration.
        self._traffic, self._traffic_s = np.zeros(size), 0.0
        self._unbroken_s = 0.0  # the time of listening since the last overrun
        self._faint = FaintTargets(ceiling)
        self._is_faint = np.arange(size) >= (size if by_channel else size // efforts)  # by cell
        self._total_weight = self._total_chance = EPSILON  # fading sums over all frames
        self._faded_ns: int | None = None
        self._fitted_ns, self._tried_since_fade, self._age_s = -FIT_INTERVAL_NS, 0, 0.0

    def strata(self, frames: Array) -> Strata:
        """Place frames in the table of yields."""
        chances = frames["chance"]
        least = np.minimum(frames["flags"] >> LEAST_EFFORT_SHIFT, self.ceiling).astype(np.intp)
        if self.by_channel:
            cells = frames["channel"].astype(np.intp) * (len(CHANNEL_CHANCE_EDGES) + 1)
            cells += CHANNEL_CHANCE_EDGES.searchsorted(chances)
            return Strata(cells, chances * (burst_samples(frames) / self.rate_hz), least)
        groups = least * (len(CHANCE_EDGES) + 1) + CHANCE_EDGES.searchsorted(chances)
        bands = groups * (len(SNR_EDGES_DB) + 1) + SNR_EDGES_DB.searchsorted(frames["snr_db"])
        cells = 2 * bands + (frames["frame_class"] == FrameClass.POSITION)
        return Strata(cells, chances.astype(np.float64), least)

    def learn_detected(self, frames: Array, effort: int, listened_s: float) -> Array:
        """Learn from all the frames that `effort` detected in a stretch of listening.

        Return the argument for `estimate_undetected`: for each effort that was skipped, the weight
        of the base frames.
        """
        cells, weights, least = self.strata(frames)
        exposure = self._table.exposure(cells, weights)
        by_effort = np.bincount(least, weights, len(EFFORTS))
        for needed in range(1, effort + 1):
            self._base_weight[needed] += by_effort[0]
            if by_effort[needed]:
                extra = self._table.exposure(cells, weights * (least == needed))
                self._extra_exposure[needed] += extra
        skipped = np.zeros(len(EFFORTS))
        skipped[effort + 1 : self.ceiling + 1] = by_effort[0]
        kept = math.exp(-listened_s / TRAFFIC_MEMORY_S)
        self._traffic = kept * self._traffic + exposure
        if effort < self.ceiling:
            self._traffic += self._undetected_exposure(skipped)
        if len(frames) and not self.by_channel:
            self._faint.note_listening(int(frames["sample"][-1]) / self.rate_hz, by_effort[0])
        self._traffic_s = kept * self._traffic_s + listened_s
        self._unbroken_s += listened_s
        self._total_weight += by_effort.sum()
        self._total_chance += float(frames["chance"].sum())
        return skipped

    def learn_at_ceiling(self, strata: Strata, messages: Array, now_ns: int) -> None:
        """Learn yields from the messages that each frame gave at the ceiling."""
        if self._faded_ns is None or now_ns - self._faded_ns >= FIT_INTERVAL_NS:
            self._fade(now_ns)
        self._table.learn(strata.cells, strata.weights, messages)
        self._tried_since_fade += len(messages)
        self._faint.note_tried(float(strata.weights @ (strata.least_efforts == 1)))

    def _gain_strata(self, strata: Strata, effort: int, messages: Array) -> tuple[Array, Array]:
        """Return the cells and weights, in the table of gains, of frames tried at `effort`."""
        cells = (2 * effort + (messages > 0)) * len(EFFORTS) + strata.least_efforts
        return cells, strata.weights * np.where(messages > 0, DECODED_WEIGHT, 1.0)

    def learn_gain(self, strata: Strata, effort: int, at_effort: Array, at_ceiling: Array) -> None:
        """Learn gains from the messages that each frame gave at `effort` and at the ceiling."""
        self._gains.learn(*self._gain_strata(strata, effort, at_effort), at_ceiling - at_effort)

    def learn_below_ceiling(
        self, strata: Strata, effort: int, messages: Array, now_ns: int
    ) -> Array:
        """Learn yields from frames tried at a lower effort, by adding their expected gain.

        Return the frames' exposure, for `estimate_undecoded`.
        """
        gains = self.expected_gains(strata, effort, messages)
        self.learn_at_ceiling(strata, messages + gains, now_ns)
        return self._gains.exposure(*self._gain_strata(strata, effort, messages))

    def _fade(self, now_ns: int) -> None:
        """Discount all the evidence, for the time passed and the frames tried since last time."""
        elapsed_s = 0.0 if self._faded_ns is None else max(now_ns - self._faded_ns, 0) * 1e-9
        kept = math.exp(-elapsed_s / MEMORY_S - self._tried_since_fade / MEMORY_FRAMES)
        if self._age_s < WARM_UP_S and not self.by_channel:
            age_ratio = (self._age_s + INITIAL_AGE_S) / (self._age_s + elapsed_s + INITIAL_AGE_S)
            for table in (self._table, self._gains):
                table.fade(age_ratio)
        self._age_s += elapsed_s
        self._faint.fade(elapsed_s)
        self._faded_ns, self._tried_since_fade = now_ns, 0
        accounts = self._dropped, self._overrun, self._undecoded, self._undetected
        for part in (self._table, self._gains, *accounts):
            part.fade(kept)
        self._channels_exposure *= kept
        self._channels_booked *= kept
        self._extra_exposure *= kept
        self._base_weight *= kept
        self._total_weight = kept * self._total_weight + EPSILON
        self._total_chance = kept * self._total_chance + EPSILON

    def _fit_if_due(self, now_ns: int) -> None:
        if now_ns - self._fitted_ns >= FIT_INTERVAL_NS:
            self._fitted_ns = now_ns
            self._fade(now_ns)
            self._table.fit()
            self._gains.fit()
            faint_per_base = self._extra_exposure[1].sum() / (self._base_weight[1] + EPSILON)
            self._table.correct_bias(self._faint.yield_deficit(faint_per_base) * self._is_faint)

    @staticmethod
    def _book(
        account: _Account, table: YieldTable, exposure: Array, relative_variance: float = 0
    ) -> Estimate:
        """Book an exposure. `relative_variance` is the uncertainty of the exposure itself."""
        account.exposure += exposure
        newest, whole = (
            Estimate(float(each @ table.yields), table.variance(each))
            for each in (exposure, account.exposure)
        )
        booked = account.book(newest, whole)
        return booked._replace(variance=booked.variance + relative_variance * newest.messages**2)

    def expected_messages(self, frames: Array, now_ns: int) -> Array:
        """Return the number of messages that each frame is expected to hold."""
        self._fit_if_due(now_ns)
        cells, weights, _ = self.strata(frames)
        return weights * self._table.yields[cells]

    def _channels_messages(self, exposure: Array) -> Array:
        return np.asarray((exposure * self._table.yields).reshape(CHANNELS, -1).sum(axis=1))

    @property
    def traffic_by_channel(self) -> Array:
        """The recent messages on each channel, decoded or not. This needs `by_channel`."""
        return self._channels_messages(self._traffic)

    def estimate_dropped_by_channel(self, frames: Array, now_ns: int) -> Array:
        """Return the messages in each dropped frame, for its target's tally.

        This needs `by_channel`. Unlike `estimate_dropped`, it makes up for an earlier error on the
        channel that had the error, which is better for each target and slightly worse for the sum.
        """
        expected, channels = self.expected_messages(frames, now_ns), frames["channel"]
        self._channels_exposure += self._table.exposure(*self.strata(frames)[:2])
        newest = np.bincount(channels, expected, CHANNELS)
        shortfall = self._channels_messages(self._channels_exposure) - self._channels_booked
        booked = _corrected(newest, shortfall)
        self._channels_booked += booked
        return np.asarray(expected * (booked / (newest + EPSILON))[channels])

    def expected_gains(self, strata: Strata, effort: int, messages: Array) -> Array:
        """Return the messages that the ceiling would add to each frame tried at `effort`."""
        cells, weights = self._gain_strata(strata, effort, messages)
        return np.asarray(weights * self._gains.yields[cells])

    def estimate_dropped(
        self, frames: Array, known_chance: float, total_chance: float, now_ns: int
    ) -> Estimate:
        """Book and return the messages in dropped frames whose chances sum to `total_chance`.

        `frames` holds the headers that account for `known_chance` of that sum, and the rest are
        taken to be similar. With no headers, the frames are taken to be like the recent traffic.
        """
        self._fit_if_due(now_ns)
        if known_chance:
            cells, weights, _ = self.strata(frames)
            exposure = self._table.exposure(cells, weights) * (total_chance / known_chance)
            return self._book(self._dropped, self._table, exposure)
        mix = self._traffic if self._traffic.any() else np.ones(self._table.size)
        exposure = mix * (total_chance * self._total_weight / self._total_chance / mix.sum())
        return self._book(self._dropped, self._table, exposure, TRAFFIC_DRIFT**2)

    def _edge_loss_s(self, gap: Gap) -> float:
        """Return the extra capture time that an overrun costs by cutting messages at its edges.

        Each edge costs half a message's length. Such cuts have also thinned the measured traffic,
        by that length's share of each stretch of listening.
        """
        messages, listened_s = float(self._traffic @ self._table.yields), self._unbroken_s
        if not (self.by_channel and messages and listened_s and gap.blind_seconds):
            return 0.0
        length_s = self._traffic.sum() / messages * gap.span.seconds / gap.blind_seconds
        cut = min(float(length_s) / listened_s, MAX_CUT_SHARE)
        return (listened_s + gap.span.seconds) * cut / (1 - cut)

    def estimate_overrun(self, gap: Gap, now_ns: int) -> Estimate:
        """Book and return the messages that were sent during an overrun's blind time."""
        self._fit_if_due(now_ns)
        edge_s, self._unbroken_s = self._edge_loss_s(gap), 0.0
        seconds = gap.span.seconds + edge_s
        share = seconds / self._traffic_s if self._traffic_s else 0.0
        # Both the traffic that was seen and the traffic that was missed are Poisson counts.
        seen = float(self._traffic.sum()) * self._total_chance / self._total_weight + 1
        counting = (1 + 1 / share if share else 0) / seen
        relative_variance = TRAFFIC_DRIFT**2 + (edge_s / seconds) ** 2 + counting
        return self._book(self._overrun, self._table, share * self._traffic, relative_variance)

    def estimate_undecoded(self, exposure: Array, now_ns: int) -> Estimate:
        """Book and return the messages that the ceiling would have added to a lower effort's."""
        self._fit_if_due(now_ns)
        return self._book(self._undecoded, self._gains, exposure)

    def _undetected_exposure(self, skipped: Array) -> Array:
        """Return the exposure that the skipped efforts would usually have detected."""
        return (skipped / (self._base_weight + EPSILON)) @ self._extra_exposure

    def _undetected_messages(self, skipped: Array) -> Estimate:
        """Estimate the undetected messages. Both the seen and the missed are Poisson counts."""
        exposure, yields = self._undetected_exposure(skipped), self._table.yields
        shares = skipped / (self._base_weight + EPSILON)
        seen = self._extra_exposure @ yields
        counting = shares * (1 + shares) * seen * (1 + seen / (self._base_weight + 1))
        return Estimate(float(exposure @ yields), self._table.variance(exposure) + counting.sum())

    def estimate_undetected(self, skipped: Array, now_ns: int) -> Estimate:
        """Book and return the messages in the frames that a lower effort did not detect."""
        self._fit_if_due(now_ns)
        account = self._undetected
        account.exposure += skipped
        newest, whole = map(self._undetected_messages, (skipped, account.exposure))
        return account.book(newest, whole)
