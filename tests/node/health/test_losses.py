"""Test the words in which a node reports a loss: its tense, its ways and its cause."""

import itertools

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coherer_core.records.reasons import Reason
from coherer_core.uplink.condition import diagnose, loss_advice
from coherer_core.uplink.status import Health, Radio, Setup, Source, Status
from coherer_node.health.causes import Signs, describe_ways, find_cause
from coherer_queues.link.credit import Hello
from tests.node.health.streams import STEP_S, Stream

LOSING, HEALTHY = "losing messages", "healthy"
OVERLOAD = {"dropped": {"snr": 350}, "lost": 70}


def calm_stream(**options):
    stream = Stream(**options)
    assert stream.run(14)[-1] == (HEALTHY, "Receiving messages. At most 1% are lost.")
    return stream


def words(found):
    return [condition for condition, _ in found]


def serve_at(stream, frames_per_s):
    for _ in range(20):
        stream.dispatcher.service_rate.note_served(1, frames_per_s, 10**9, stream.now_ns)


def test_two_seconds_after_a_stall_the_loss_is_in_the_past_with_its_size_time_and_cause():
    stream = calm_stream()
    assert stream.step(4, dropped={"age": 900, "link": 2000}, lost=400) == (
        LOSING,
        "The node has been losing about 85% of its messages for 4 s. "
        "The cause is a stall of the decoder for 4 s.",
    )
    after = stream.run(10)
    assert words(after) == [LOSING] * 2 + [HEALTHY] * 12
    assert after[-1][1] == (
        "Receiving messages. At most 1% are lost. The node lost about 400 messages in 4 s, "
        "until 10 s ago. The cause was a stall of the decoder for 4 s."
    )
    health = stream.status.health
    assert (health.losing_s, health.loss_share) == (0, 0)
    assert health.loss.ways == (
        "2,000 frames dropped while the decoder was away; "
        "900 frames dropped at the queue's age limit"
    )
    assert "until 30 s ago" in diagnose(stream.status, 20)[1]
    assert "lost about" not in stream.run(300)[-1][1]
    assert stream.status.health.loss.messages == 400


def test_a_second_stall_ends_as_promptly_as_the_first_and_a_third_is_a_pattern():
    stream = calm_stream()
    for steps_losing in (2, 2, 10):
        stream.step(3, dropped={"age": 900}, lost=400)
        stream.run(1.4)
        stream.step(lost=10)  # Effort is shed while the node catches up.
        assert words(stream.run(7)).count(LOSING) == steps_losing
        if steps_losing == 2:
            assert stream.status.health.loss.messages == 410


def test_a_stall_whose_losses_are_reported_a_step_late_is_dated_from_its_start():
    stream = calm_stream()
    stream.step(4)
    assert "for 5 s. The cause is a stall of the decoder for 4 s" in stream.step(**OVERLOAD)[1]


def test_a_decoder_that_takes_over_a_running_dsp_stage_blames_its_own_restart():
    stream = Stream()
    stream.link.receiver.hello(Hello("first", 90))
    stream.dsp_id, stream.batches = "first", 90
    assert stream.step(dropped={"age": 20}, lost=20)[1].endswith("a restart of the decoder.")


@given(st.integers(1, 20), st.lists(st.floats(0.6, 1), min_size=8, max_size=8))
def test_a_bursty_overload_leaves_the_present_tense_only_in_its_first_lull(steps, shares):
    stream, found = calm_stream(), []
    for share in shares:
        found += stream.run(2 * STEP_S, **OVERLOAD) + stream.run(steps * share * STEP_S)
    turns = [word for word, _ in itertools.groupby(words(found))]
    assert turns in ([LOSING], [LOSING, HEALTHY, LOSING])
    assert ("in bursts, the latest" in found[-1][1]) or steps < 4
    assert stream.run(16)[-1][0] == HEALTHY


def test_a_loss_below_the_warning_share_is_never_mentioned():
    assert calm_stream().run(20, dropped={"snr": 3}, lost=0.5)[-1][1].endswith("1% are lost.")


def test_a_stall_and_a_restart_of_the_dsp_stage_are_named():
    stream = calm_stream()
    stream.run(2.1, batch=None)
    assert stream.step(batch={"blind_s": {"overrun": 2.8}})[1] == (
        "The node has been losing samples for 3 s. The cause is a stall of the DSP stage for 3 s."
    )
    stream.run(20)
    _, cause = stream.step(batch={"dsp_id": "second", "blind_s": {"overrun": 2}})
    assert cause.endswith("The cause is a restart of the DSP stage.")


def test_a_radio_that_is_back_is_not_losing_and_its_absence_is_in_the_past():
    stream, absent = calm_stream(), {"blind_s": {"radio": STEP_S}}
    assert set(words(stream.run(7, batch=absent | {"radio": Radio(trouble="gone")}))) == {"deaf"}
    assert stream.status.health.losing_s == 0
    assert stream.step(batch=absent)[0] == HEALTHY
    assert "The node lost samples for 8 s, until 7 s ago" in stream.run(7)[-1][1]


def test_a_surge_and_a_slow_decoder_are_measured():
    stream = calm_stream()
    serve_at(stream, 1500)
    _, cause = stream.run(7, frames=2100, **OVERLOAD)[-1]
    assert cause.endswith(
        "The cause is a surge to 3.0 times the usual frames, and too little CPU for the decoder, "
        "which can try 1,500 of the 3,000 frames that arrive each second."
    )
    assert "interference" in loss_advice(stream.status.health)
    assert stream.status.health.loss.ways == "3,500 frames dropped by the policy snr"


def test_the_cause_follows_an_overload_that_changes():
    stream = calm_stream(max_frames_per_s=500)
    _, cause = stream.run(30, **OVERLOAD)[-1]
    assert cause.endswith("The cause is the limit of 500 frames a second, with 1,000 arriving.")
    serve_at(stream, 100)
    stream.link.receiver.max_cpu = 0.25
    assert "too little CPU for the decoder" in stream.run(10, **OVERLOAD)[-1][1]
    stream.link.at_cpu_limit = lambda: True
    assert stream.run(10, **OVERLOAD)[-1][1].endswith("is the CPU limit of 0.25 of a core.")


@pytest.mark.parametrize(
    ("each", "ways", "cause"),
    [
        (
            {"lost": 20},
            "weak messages, since effort was shed",
            "too little CPU for the chosen effort",
        ),
        (
            {"batch": {"blind_s": {"overrun": 0.2}}},
            "2 s of samples overrun",
            "too little CPU for the DSP stage",
        ),
        (
            {"batch": {"blind_s": {"driver": 0.2}}},
            "2 s of samples lost by the radio's driver",
            "samples that the radio's driver lost",
        ),
        (
            {"dropped": {"age": 20, "link": 10}, "lost": 9},
            "200 frames dropped at the queue's age limit; "
            "100 frames dropped while the decoder was away",
            "a broken or slow link to the DSP stage",
        ),
        (
            {"dropped": {"throttle": 9}, "lost": 9},
            "90 frames throttled in the DSP stage",
            "bursts that overfill the queue of 1,000 frames",
        ),
    ],
)
def test_each_way_of_losing_has_its_own_cause(each, ways, cause):
    (stream := calm_stream()).run(7, **each)
    loss = stream.status.health.loss
    assert (loss.ways, loss.cause.text) == (ways, cause)


def test_a_full_spill_is_named_in_place_of_the_policy_that_it_falls_back_to():
    stream = calm_stream(policy="spill", max_frames_per_s=500)
    stream.dispatcher.spill.refusal_reason = "it has reached spill.max_bytes"
    assert stream.step(**OVERLOAD)[1].endswith("no more, because it has reached spill.max_bytes.")
    assert stream.status.health.loss.ways.startswith("350 frames refused by the spill")


@pytest.mark.parametrize("way", [*Reason, "overrun", "driver", "radio", "effort"])
def test_the_longest_texts_are_valid_on_the_wire(way):
    refusal = "it has reached spill.max_bytes_per_day"
    signs = Signs(frames_per_s=1e13, usual_frames_per_s=1e-3, spill_refusal=refusal)
    cause = find_cause(way, signs)[1]
    assert msgspec.json.decode(msgspec.json.encode(cause), type=type(cause)) == cause
    assert len(describe_ways(dict.fromkeys(Reason, 2**53), refusal)) <= 400


@pytest.mark.parametrize(
    ("source", "replay", "condition", "said"),
    [
        (Source.ENDED, False, "deaf", "The input has ended."),
        (Source.ENDED, True, "finishing", "The replay has ended, with 0 frames left"),
        (Source.STOPPING, False, "finishing", "The node is stopping"),
        (Source.DIED, False, "deaf", "The DSP stage has died"),
        (Source.STALLED, False, "deaf", "The DSP stage has stalled, and has sent nothing for 9 s."),
        (Source.LEFT, False, "deaf", "The DSP stage on the other machine left 9 s ago"),
        (Source.CUT_OFF, False, "deaf", "The DSP stage on the other machine has sent nothing"),
        ("a newer word", False, "deaf", "The radio has given no samples for 9 s."),
    ],
)
def test_the_radio_is_blamed_only_if_nothing_else_explains_a_silence(
    source, replay, condition, said
):
    status = Status(health=Health(source=source, no_samples_s=9), setup=Setup(replay=replay))
    found = diagnose(status, 0)
    assert (found[0], found[1][: len(said)]) == (condition, said)
