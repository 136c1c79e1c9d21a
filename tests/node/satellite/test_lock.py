import pytest

from coherer_node.satellite.lock import Lock

SECOND = 10**9


def test_acquisition_runs_from_the_first_burst_of_the_search_to_the_first_packet():
    lock = Lock()
    for at_s in (5, 100, 110, 120):
        lock.note_burst(at_s * SECOND)
    assert lock.note_packet(121 * SECOND) == pytest.approx(21)
    assert lock.note_packet(122 * SECOND) is None


@pytest.mark.parametrize(("every_s", "silence_s"), [(1, 10), (20, 60), (100, 180)])
def test_lock_is_lost_once_after_a_silence_that_suits_the_beacon(every_s, silence_s):
    lock = Lock()
    for n in range(3):
        lock.note_packet(n * every_s * SECOND)
    lost = [s for s in range(400) if lock.expire((2 * every_s + s) * SECOND)]
    assert lost == [silence_s + 1]
    lock.note_burst(1000 * SECOND)
    assert lock.note_packet(1002 * SECOND) == pytest.approx(2)
