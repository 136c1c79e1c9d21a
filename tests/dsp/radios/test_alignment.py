import itertools

import numpy as np
import pytest

from coherer_core.frames.signal import SampleFormat
from coherer_dsp.radios.alignment import SampleAligner


def noise(dtype, count=120_000):
    scale = {"<i2": 3000, "<f4": 0.1}.get(dtype, 20)
    values = np.random.default_rng(1).normal(128 * (dtype == "u1"), scale, count)
    return values.astype(dtype).tobytes()


def cut(data, lengths):
    ends = itertools.accumulate(itertools.cycle(lengths), initial=0)
    spans = itertools.takewhile(lambda span: span[0] < len(data), itertools.pairwise(ends))
    return [data[start:end] for start, end in spans]


def aligned(packets, form, interval_s=0.005):
    aligner = SampleAligner(form.sample_bytes)
    samples = b"".join(aligner.add(packet, n * interval_s) for n, packet in enumerate(packets))
    return samples + aligner.add(b"", 1e6)


@pytest.mark.parametrize("form", SampleFormat)
@pytest.mark.parametrize("lengths", [[960], [1472, 1472, 200], [961]])
@pytest.mark.parametrize("stray_bytes", [0, 1, 5, 959, 65_507])
def test_a_stray_packet_costs_no_sample(form, lengths, stray_bytes):
    sent = noise(form.dtype)
    packets = cut(sent, lengths)
    packets.insert(40, bytes(stray_bytes))
    assert aligned(packets, form) == sent


@pytest.mark.parametrize("form", SampleFormat)
@pytest.mark.parametrize("interval_s", [0.005, 0.1])
def test_strays_of_any_length_before_the_stream_do_not_shift_it(form, interval_s):
    sent = noise(form.dtype)
    for length in range(1, 9):
        packets = [bytes(length), b"hello", *cut(sent, [960])]
        got = aligned(packets, form, interval_s)
        assert (got[-len(sent) // 2 :], len(got) % form.sample_bytes) == (sent[len(sent) // 2 :], 0)


@pytest.mark.parametrize("form", SampleFormat)
@pytest.mark.parametrize("seed", range(5))
def test_a_sender_may_cut_its_stream_anywhere(form, seed):
    sent, lengths = noise(form.dtype), np.random.default_rng(seed).integers(0, 1500, 999).tolist()
    for pattern in (lengths, [999 + seed], [960] * 40 + [5 + seed, 955 - seed]):
        assert aligned(cut(sent, pattern), form) == sent


@pytest.mark.parametrize("form", [SampleFormat.CS16, SampleFormat.CF32])
def test_the_values_show_a_split_that_the_lengths_cannot(form):
    sent = noise(form.dtype)
    assert aligned(cut(sent, [960] * 50 + [333]), form) == sent
