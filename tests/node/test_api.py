import threading

import numpy as np
import pytest

import coherer
from coherer_bench.modes import encoding
from coherer_bench.modes.scoring import read_output
from tests.support.running import balances
from tests.support.signals import on_air


def test_a_path_and_every_shape_of_array_give_the_same_messages_as_the_command(sky, sky_avr):
    raw = np.fromfile(sky, np.uint8)
    values = (raw - 127.5) / 128
    for source in (sky, raw, raw.reshape(-1, 2), values.view(complex), values.astype(">f4")):
        decoding = coherer.decode(source, rate_hz=2.4e6)
        assert [message.data for message in decoding] == [data for _, data in read_output(sky_avr)]
        assert balances(decoding.summary())


@pytest.mark.parametrize(
    "rate_hz", [2e6, 2.048e6, 2.4e6, 2.88e6, 4e6, 6e6, 8e6, 10e6, 12.5e6, 20e6]
)
def test_every_format_is_decoded_at_every_rate_up_to_both_ends_of_the_recording(rate_hz):
    name, code = encoding.identity_data("TEST1"), encoding.altitude_code(12_000)
    sent = [
        encoding.squitter(7, name),
        encoding.all_call(7, 3),
        encoding.with_parity(f"10010000{9:024b}{name}"),
    ]
    sent += [
        encoding.reply(df, 7, code, name if df >= 16 else "") for df in (0, 4, 5, 16, 20, 21)
    ] * 3
    starts_s = 200.13e-6 * np.arange(len(sent))
    samples = on_air(
        [(s, m, 20) for s, m in zip(starts_s, sent, strict=True)], starts_s[-1] + 120.3e-6, rate_hz
    )
    messages = list(coherer.decode(samples, rate_hz=rate_hz, effort="fast"))
    assert [message.data for message in messages] == sent
    assert [message.captured_ns for message in messages] == pytest.approx(starts_s * 1e9, abs=200)
    assert (messages[0].target, messages[0].fields["callsign"]) == (7, "TEST1")


def test_stopping_early_leaves_no_thread_and_a_ledger_that_balances(sky):
    before = threading.active_count()
    with coherer.decode(sky) as decoding:
        next(decoding)
    assert threading.active_count() == before
    assert balances(decoding.summary())


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        ("absent.cu8", {}, "No such file"),
        (np.zeros(4, np.int64), {}, "int64"),
        (np.zeros((4, 3)), {}, "shape"),
        (np.zeros(4), {"format": "cu8"}, "is cf32"),
        (np.zeros(4), {"effort": "huge"}, "effort"),
        (np.zeros(4), {"rate_hz": 1e6}, "sample rate"),
        (np.zeros(4), {"receiver": (91, 0)}, "lat"),
    ],
)
def test_bad_arguments_are_refused_at_once(source, options, cause):
    with pytest.raises(coherer.InputError, match=cause):
        coherer.decode(source, **options)


def test_batches_have_fixed_columns_and_continue_where_iteration_stopped(sky):
    whole = coherer.decode(sky, effort="fast").columns()
    with coherer.decode(sky, effort="fast") as messages:
        first, batches = next(messages), list(messages.batches(300))
    assert max(len(batch["hex"]) for batch in batches) == 300
    assert len({tuple((key, c.dtype) for key, c in batch.items()) for batch in batches}) == 1
    assert (first.data.hex(), whole.keys() < batches[0].keys()) == (whole["hex"][0], True)
    for key, column in whole.items():
        np.testing.assert_array_equal(np.concatenate([b[key] for b in batches]), column[1:], key)
    with pytest.raises(coherer.InputError, match="`rows` must be"):
        coherer.decode(sky).batches(0)


def test_the_columns_are_the_fields_of_the_messages(sky):
    columns, messages = coherer.decode(sky).columns(), list(coherer.decode(sky))
    for n, message in enumerate(messages):
        row = {key: c[n] for key, c in columns.items() if c[n] is not None and c[n] == c[n]}
        assert row == {**message.fields, "target": message.target}


@pytest.mark.parametrize("function", [coherer.decode, coherer.frames])
def test_progress_counts_the_samples_up_to_their_total_even_in_silence(function):
    silence, calls = np.full(10_000_000, 127, np.uint8), []
    for source, total in ((silence, 5_000_000), (iter([silence]), None)):
        results = function(source, rate_hz=2.4e6, progress=lambda *call: calls.append(call))
        assert list(results.batches()) == []
        assert calls[-3:] == [(1 << 21, total), (1 << 22, total), (5_000_000, total)]
