from coherer_core.backoff import Backoff


def test_the_wait_doubles_up_to_its_limit_however_long_the_failures_go_on():
    backoff = Backoff()
    assert [backoff.next_wait_s() for _ in range(5000)] == [0.5, 1, 2, 4, 8, 16] + [30] * 4994


def test_only_a_long_attempt_resets_the_wait():
    backoff = Backoff(failures=3)
    backoff.note_duration(30)
    assert backoff.next_wait_s() == 4
    backoff.note_duration(31)
    assert backoff.next_wait_s() == 0.5


def test_jitter_spreads_the_waits_and_never_lengthens_one():
    waits_s = {Backoff(jitter=0.5, failures=9).next_wait_s() for _ in range(100)}
    assert len(waits_s) > 50
    assert 15 <= min(waits_s) <= max(waits_s) <= 30
