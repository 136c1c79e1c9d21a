import numpy as np

from coherer_dsp.satellite.downlink import MAX_DOWNLINKS, MAX_OFFSET_HZ, Downlink
from coherer_dsp.satellite.tracking import EVICTION_HOLD_S, EXPIRY_S, Tracker


def assign(tracker, offset_hz, at_s, is_busy=False):
    return tracker.assign(offset_hz, at_s, [is_busy] * len(tracker.tracks))


def test_a_beacon_keeps_its_name_and_stays_in_its_channel_through_a_whole_pass():
    for every_s, is_busy in ((1, True), (5, False), (60, False)):
        tracker = Tracker(Downlink("unknown", 436.5e6))
        for at_s in range(0, 600, every_s):
            offset_hz = 200e3 - 11e3 * (at_s - 300) / np.hypot(at_s - 300, 73)
            assign(tracker, offset_hz, at_s, is_busy)
            [_, track] = tracker.tracks
            assert abs(offset_hz - track.offset_hz) < MAX_OFFSET_HZ
            assert track.downlink.centre_hz == 436.5e6 + track.offset_hz
        assert track.downlink.name == "436.711 MHz"


def test_a_neighbour_gets_its_own_channel_and_an_expired_channel_is_reused(caplog):
    tracker = Tracker(Downlink("unknown"))
    assert [assign(tracker, hz, 0) for hz in (3e3, 100e3, 118e3, 101e3)] == [None, 1, 2, None]
    assert tracker.tracks[1].downlink == Downlink("centre +100 kHz", tuned_hz=100e3)
    assign(tracker, 100e3, EXPIRY_S - 1)
    assert assign(tracker, -300e3, EXPIRY_S) == 2
    for n in range(300):
        assign(tracker, 200e3 + 30e3 * n, EXPIRY_S)
    assert (len(tracker.tracks), len(caplog.messages)) == (MAX_DOWNLINKS, 1)


def test_a_hump_that_has_lost_its_channel_waits_before_it_takes_another():
    tracker, is_busy = Tracker(Downlink("unknown")), [True] * MAX_DOWNLINKS
    for n in range(1, MAX_DOWNLINKS):
        assign(tracker, 50e3 * n, 0)
    assert tracker.assign(-50e3, 1, is_busy, []) is None
    assert tracker.assign(-50e3, 1, is_busy, [7]) == 7
    assert tracker.assign(350e3, 2, is_busy, [9]) is None
    assert tracker.assign(350e3, 1 + EVICTION_HOLD_S, is_busy, [9]) == 9
