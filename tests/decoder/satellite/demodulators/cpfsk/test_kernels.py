import numpy as np
import pytest

from coherer_decoder.satellite.demodulators.cpfsk import search, trellis


def complex_noise(*shape):
    return np.random.default_rng(0).standard_normal((*shape, 2), np.float32).view("c8")[..., 0]


def slow_survivors(correlations, rotations, memory):
    """Return each state's survivor, and each merger's winner, loser and margin."""
    survivors, mergers = [(0.0, 0j, [])] * 8, []
    for zs in correlations:
        chosen, merged = [], []
        for state, z in enumerate(zs):
            rivals = [
                (metric + abs(q + z) - abs(q), memory * (q + z) * rotations[state], [*path, state])
                for metric, q, path in (survivors[state >> 1], survivors[state >> 1 | 4])
            ]
            winner, loser = sorted(rivals, key=lambda rival: -rival[0])
            chosen.append(winner)
            merged.append((winner[2], loser[2], winner[0] - loser[0]))
        survivors = chosen
        mergers.append(merged)
    return survivors, mergers


@pytest.mark.parametrize("memory", [0.0, 0.7, 0.94])
def test_the_path_and_the_error_events_match_a_slow_reference(memory):
    correlations, rotations = complex_noise(3, 32, 8), np.exp(1j * np.arange(8)).astype("c8")
    survivors, mergers = slow_survivors(correlations.reshape(-1, 8), rotations, memory)
    metric, _, patterns = max(survivors, key=lambda survivor: survivor[0])
    path = trellis.detect(correlations, np.tile(rotations, (3, 1)), np.full(3, memory))
    assert path.patterns.tolist() == patterns
    assert path.gains.sum() == pytest.approx(metric, rel=1e-4)
    events = trellis.error_events(path)
    for k in range(40, 96):
        winner, loser, margin = mergers[k][patterns[k]]
        flipped = [(winner[k - 1 - j] ^ loser[k - 1 - j]) >> 2 for j in range(32)]
        assert events.masks[k - 2] == sum(bit << j for j, bit in enumerate(flipped))
        assert events.costs[k - 2] == pytest.approx(margin, abs=1e-3)


def slow_score(correlations, index, carrier):
    survivors = [(0.0, 0j)] * 2
    for zs in correlations:
        steps = [[(new + old - 1) * index / 2 + carrier for old in (0, 1)] for new in (0, 1)]
        turns = search.MEMORY * np.exp(2j * np.pi * np.array(steps))
        survivors = [
            max(
                (
                    (metric + abs(q * turn + z) - abs(q * turn), q * turn + z)
                    for (metric, q), turn in zip(survivors, own, strict=True)
                ),
                key=lambda survivor: survivor[0],
            )
            for z, own in zip(zs, turns, strict=True)
        ]
    return max(metric for metric, _ in survivors)


def test_each_lane_of_the_search_matches_a_slow_reference():
    correlations = complex_noise(2, 32, 2)
    indices, carriers = np.linspace(0.4, 1.1, 8), np.linspace(-0.1, 0.1, 8)
    expected = [[slow_score(correlations.reshape(-1, 2), i, c) for c in carriers] for i in indices]
    found = search.score(correlations, indices, carriers).sum(axis=0)
    assert found == pytest.approx(np.array(expected), rel=1e-3)
