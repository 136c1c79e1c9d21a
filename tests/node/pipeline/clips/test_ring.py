import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from coherer_node.config.clipping import RingShape
from coherer_node.pipeline.clips.ring import MAX_RUNS, Ring

CAPACITY = 250
SHAPE = RingShape(CAPACITY, 4, 1e7)


def numbered(first, count):
    return np.arange(first, first + count, dtype="<u4").tobytes()


def held(ring):
    """Return the number of each sample that can be read, by its content, and its capture time."""
    found, sample = {}, 0
    while run := ring.run_from(sample):
        numbers = np.frombuffer(ring.read(run.first, run.end), "<u4").tolist()
        assert numbers == list(range(run.first, run.end))
        found |= {n: run.start_ns + (n - run.first) * 10**7 for n in numbers}
        sample = run.end
    return found


@given(st.lists(st.tuples(st.sampled_from([0, 0, 0, 7, 400]), st.integers(1, 300)), max_size=20))
def test_the_reader_gets_exactly_the_latest_samples(tmp_path_factory, blocks):
    scratch = tmp_path_factory.mktemp("ring")
    writer = Ring.create(scratch, SHAPE)
    reader, end, written = Ring.attach(scratch, SHAPE, None), 0, []
    for lost, count in blocks:
        first, end = end + lost, end + lost + count
        writer.put(first, first * 10**7, numbered(first, count))
        written += range(first, end)
        assert reader.end == end
        assert held(reader) == {n: n * 10**7 for n in written if n >= end - CAPACITY}


def test_samples_that_were_overwritten_are_refused(tmp_path):
    ring = Ring.create(tmp_path, SHAPE)
    ring.put(0, 0, numbered(0, 200))
    run = ring.run_from(0)
    ring.put(200, 0, numbered(200, 51))
    assert ring.read(run.first, run.end) is None


def test_more_breaks_than_the_ring_can_list_cost_only_the_oldest_samples(tmp_path):
    ring = Ring.create(tmp_path, SHAPE._replace(capacity=4 * MAX_RUNS))
    for n in range(0, 3 * MAX_RUNS, 2):
        ring.put(n, n * 10**7, numbered(n, 1))
    assert ring.run_from(0).first == MAX_RUNS + 2


def test_a_reader_keeps_its_ring_until_a_new_stage_makes_another(tmp_path):
    assert Ring.attach(tmp_path, SHAPE, None) is None
    Ring.create(tmp_path, SHAPE).put(0, 0, numbered(0, 5))
    first = Ring.attach(tmp_path, SHAPE, None)
    assert Ring.attach(tmp_path, SHAPE, first) is first
    Ring.create(tmp_path, SHAPE).put(90, 0, numbered(90, 5))
    assert (Ring.attach(tmp_path, SHAPE, first).end, first.end) == (95, 5)
