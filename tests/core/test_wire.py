import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coherer_core import wire
from coherer_core.frames.batch import join
from coherer_core.records.gaps import Gap
from tests.support.frames import bodies_are_whole, header_of, make_batch


def test_a_batch_survives_encoding_and_decoding():
    batch = make_batch(5, 40)
    header, back = wire.decode(wire.encode(header_of(batch), batch))
    assert header == header_of(batch)
    assert np.array_equal(back.frames, batch.frames)
    assert bodies_are_whole(back)


@given(
    st.lists(st.booleans(), min_size=30, max_size=30),
    st.lists(st.integers(0, 45), min_size=30, max_size=30),
)
def test_a_selection_keeps_its_bodies_and_each_sample_once(chosen, spans):
    picked = make_batch(7, 30, np.array(spans)).select(np.array(chosen))
    samples = {f["sample"] + n for f in picked.frames for n in range(f["span_count"])}
    assert bodies_are_whole(picked)
    assert len(picked.raw) == 2 * len(samples)


def test_joined_batches_are_in_capture_order():
    batch = make_batch(0, 20)
    joined = join([batch.select(slice(1, None, 2)), batch.select(slice(0, None, 2))])
    assert joined.frames["seq"].tolist() == list(range(20))
    assert bodies_are_whole(joined)


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        ("soft_at", 2**32 - 1, "soft bits lie outside"),
        ("span_at", 2**32 - 1, "span lies outside"),
        ("span_count", 10**6, "span lies outside"),
        ("seq", 0, "sequence numbers"),
        ("frame_class", 4, "out of range"),
        ("fraction", np.nan, "out of range"),
        ("snr_db", np.inf, "out of range"),
        ("chance", -1, "out of range"),
        ("captured_ns", 2**63 - 1, "out of range"),
    ],
)
def test_a_frame_that_a_kernel_could_not_trust_refuses_its_batch(column, value, cause):
    batch = make_batch(0, 3)
    header = header_of(batch)
    batch.frames[column][1] = value
    with pytest.raises(wire.BadBatchError, match=cause):
        wire.decode(wire.encode(header, batch))


def test_another_version_is_refused_by_name():
    batch = make_batch(0, 1)
    data = bytearray(wire.encode(header_of(batch), batch))
    data[4] = 9
    with pytest.raises(wire.BadBatchError, match="version 9"):
        wire.decode(data)


def test_a_header_must_account_for_every_sequence_number():
    batch = make_batch(0, 3)
    with pytest.raises(wire.BadBatchError, match="do not add up"):
        wire.check_accounts(header_of(batch, produced=4), batch)


@pytest.mark.parametrize(
    "fields",
    [
        {"by_snr": [2**53]},
        {"estimated_messages_lost": 1e18},
        {"blind_seconds": 1e18},
        {"policy": "any"},
        {"frame_class": "any"},
        {"kind": "outbox"},
        {"kind": "blind", "count": 2**53},
    ],
)
def test_a_gap_that_could_overflow_or_swell_the_ledger_refuses_its_batch(fields):
    batch, usual = make_batch(0, 3), {"count": 1, "policy": "throttle", "frame_class": "other"}
    wire.check_accounts(
        header_of(batch, produced=4, gaps=[Gap(from_ns=0, to_ns=0, **usual)]), batch
    )
    gap = Gap(from_ns=0, to_ns=0, **usual | fields)
    with pytest.raises(wire.BadBatchError, match="impossible"):
        wire.check_accounts(header_of(batch, produced=4, gaps=[gap]), batch)


def test_a_count_that_could_overflow_the_ledger_refuses_its_batch():
    batch = make_batch(2**53 - 3, 3, span=0)
    with pytest.raises(wire.BadBatchError, match="produced"):
        wire.decode(wire.encode(header_of(batch), batch))
