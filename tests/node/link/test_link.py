import numpy as np
import pytest
import zmq

from coherer_core import wire
from coherer_core.buckets import Span
from coherer_core.frames.batch import Batch
from coherer_core.records.gaps import Gap
from coherer_node.link.sockets import ReceivingEnd, SendingEnd
from coherer_queues.link import credit
from coherer_queues.queue.dispatcher import Dispatcher
from coherer_queues.queue.rules import Classes, QueueRules
from tests.support.frames import SIGNAL, header_of, make_batch
from tests.support.running import until

STEP_NS = 20_000_000


@pytest.mark.parametrize("seed", range(5))
def test_lost_and_repeated_messages_and_outages_lose_no_frame_uncounted(seed):
    random, sender, receiver = (
        np.random.default_rng(seed),
        credit.Sender(SIGNAL, "run"),
        credit.Receiver("boot"),
    )
    arrived, dropped, covered = [], 0, 0
    for step in range(3000):
        now_ns, outage = step * STEP_NS, 500 < step < 800
        if step <= 2500:
            sender.put(make_batch(sender.produced, 5), [], now_ns, last=step == 2500)
        assert sender.backlog <= credit.BUFFER_NS / STEP_NS + 2
        for message in sender.outgoing(now_ns):
            for _ in range(0 if outage else random.choice(3, p=[0.02, 0.96, 0.02])):
                if message.startswith(b"{"):
                    receiver.hello(credit.read_hello(message))
                    continue
                header, batch = wire.decode(message)
                if receiver.accept(header):
                    wire.check_accounts(header, batch)
                    assert header.first_seq == covered
                    covered, dropped = (
                        header.produced,
                        dropped + sum(gap.count for gap in header.gaps),
                    )
                    arrived += batch.frames["seq"].tolist()
        if (grant := receiver.grant(credit.WINDOW, None)) and random.random() > 0.05:
            sender.receive(grant, now_ns)
    assert arrived == sorted(set(arrived))
    assert (len(arrived) + dropped, sender.backlog) == (sender.produced, 0)
    assert 0 < dropped < 0.2 * sender.produced


def connect(sender, receiver, now_ns):
    """Exchange a Hello and its grant, and return the headers and batches that follow."""
    (hello,) = sender.outgoing(now_ns)
    receiver.hello(credit.read_hello(hello))
    sender.receive(receiver.grant(credit.WINDOW, None), now_ns)
    return [wire.decode(message) for message in sender.outgoing(now_ns)]


def sender_with_batches(count):
    """Each batch has one frame, a second of listening, and then a second of blind time."""
    sender = credit.Sender(SIGNAL, "run")
    for at_ns in range(0, 10 * count * 10**9, 10 * 10**9):
        blind = Gap(
            kind="blind", count=1, from_ns=at_ns + 10**9, to_ns=at_ns + 2 * 10**9, policy="radio",
            blind_seconds=1.0,
        )  # fmt: skip
        sender.put(make_batch(sender.produced, 1), [blind], 0, listened=Span(at_ns, at_ns + 10**9))
    return sender


def test_no_more_than_a_window_is_in_flight_and_the_same_decoder_gets_it_again_whole():
    sender, receiver = sender_with_batches(10), credit.Receiver("boot")
    for attempt in (1, 2):
        sent = connect(sender, receiver, attempt * credit.HELLO_NS)
        assert [(header.number, len(batch)) for header, batch in sent] == [(n, 1) for n in range(4)]


@pytest.mark.parametrize("acknowledged", [0, 2, 4])
@pytest.mark.parametrize("committed", [0, 1, 3])
def test_a_new_decoder_gets_no_frame_that_the_last_may_have_taken_and_all_the_time_once(
    acknowledged, committed
):
    sender, first = sender_with_batches(7), credit.Receiver("first")
    before = connect(sender, first, 0)
    for header, _ in before[:acknowledged]:
        assert first.accept(header)
    sender.receive(first.grant(0, None), 0)
    second, after = credit.Receiver("second", ("run", committed)), []
    while sender.backlog:
        for header, batch in connect(sender, second, (1 + len(after)) * credit.HELLO_NS):
            assert second.accept(header)
            after.append((header, batch))
        sender.receive(second.grant(0, None), 0)
    dispatcher, counted = Dispatcher(QueueRules(), Classes()), before[:committed] + after
    for header, batch in counted:
        dispatcher.receive(header, batch, 0)
    assert [seq for _, batch in after for seq in batch.frames["seq"]] == [4, 5, 6]
    totals = dispatcher.totals()
    assert (totals.produced, totals.unknown, totals.blind_seconds) == (7, 4 - committed, 7.0)
    listened = [span for header, _ in counted for span in header.listened]
    assert listened == [(n * 10**10, n * 10**10 + 10**9) for n in range(7)]


def test_the_stages_own_gaps_outlive_the_frames_that_went_with_them_to_a_dead_decoder():
    sender, first = credit.Sender(SIGNAL, "run"), credit.Receiver("first")
    sender.put(make_batch(0, 1), [], 0)
    sender.put(make_batch(1, 5), [], 2 * credit.BUFFER_NS)
    first.accept(connect(sender, first, 2 * credit.BUFFER_NS)[0][0])
    sender.receive(first.grant(credit.WINDOW, None), 2 * credit.BUFFER_NS)
    sender.put(make_batch(6, 3), [], 2 * credit.BUFFER_NS)
    assert len(sender.outgoing(2 * credit.BUFFER_NS)) == 1
    dispatcher = Dispatcher(QueueRules(), Classes())
    for sent in connect(sender, credit.Receiver("second", ("", 0)), 3 * credit.BUFFER_NS):
        dispatcher.receive(*sent, 0)
    totals = dispatcher.totals()
    assert (totals.produced, totals.unknown, totals.dropped) == (9, 4, {"link": 5})


def test_frames_that_a_stopping_decoder_declined_go_to_the_next():
    sender, first = sender_with_batches(3), credit.Receiver("first")
    (taken, _), (declined, _), _ = connect(sender, first, 0)
    assert first.accept(taken)
    first.closed = True
    assert not first.accept(declined)
    sender.receive(first.grant(credit.WINDOW, None), 0)
    sent = connect(sender, credit.Receiver("second", ("run", 1)), credit.HELLO_NS)
    assert [batch.frames["seq"].tolist() for _, batch in sent] == [[1], [2]]


def test_bad_batches_are_refused_whole_and_counted_and_good_ones_still_pass(tmp_path, monkeypatch):
    monkeypatch.setattr(wire, "MAX_BATCH_BYTES", 100_000)
    context, address = zmq.Context(), f"ipc://{tmp_path}/s"
    dispatcher = Dispatcher(QueueRules(), Classes())
    link = ReceivingEnd(context, address, SIGNAL.__eq__, dispatcher)
    good, large = (wire.encode(header_of(b), b) for b in (make_batch(0, 3), make_batch(0, 1000)))
    bad = [[b""], [b"{nonsense"], [good[:-1]], [large], [good, good]]
    stranger = context.socket(zmq.DEALER)
    stranger.connect(address)
    for parts in bad:
        stranger.send_multipart(parts)
    stage = SendingEnd(context, address, credit.Sender(SIGNAL, "run"))
    stage.sender.put(make_batch(0, 7), [], 0)

    def all_seen():
        stage.pump()
        link.receive()
        link.grant()
        return stage.sender.backlog == 0 and dispatcher.totals().refused_batches == len(bad)

    until(all_seen)
    assert (dispatcher.totals().produced, dispatcher.depth) == (7, 7)
    context.destroy(0)


@pytest.mark.parametrize(("committed", "sent_again"), [(0, [1, 2]), (1, [2]), (2, [])])
def test_blind_time_that_a_crash_took_from_the_ledger_is_sent_again(committed, sent_again):
    sender = credit.Sender(SIGNAL, "run")

    def answer(receiver):
        receiver.hello(credit.Hello("run", 2))
        sender.receive(receiver.grant(4, None), 0)

    for n in (1, 2):
        at_ns = n * 10**10
        gap = Gap(kind="blind", count=n, from_ns=at_ns, to_ns=at_ns + 9, policy="radio")
        sender.put(Batch.empty(SIGNAL), [gap], 0)
    answer(credit.Receiver("first", ("run", 2)))
    answer(credit.Receiver("second", ("run", committed)))
    sender.put(Batch.empty(SIGNAL), [], 0, last=True)
    (data,) = sender.outgoing(0)
    assert sorted(gap.count for gap in wire.decode(data)[0].gaps) == sent_again


def test_a_decoder_that_may_be_new_gets_no_batch_before_it_answers():
    sender, first = credit.Sender(SIGNAL, "run"), credit.Receiver("first", ("run", 1))
    sender.put(
        Batch.empty(SIGNAL), [Gap(kind="blind", count=7, from_ns=0, to_ns=9, policy="radio")], 0
    )
    first.hello(credit.Hello("run", 1))
    sender.receive(first.grant(4, None), 0)
    sender.put(make_batch(0, 3), [], credit.HELLO_NS)
    (hello,) = sender.outgoing(credit.HELLO_NS)
    (second := credit.Receiver("second", ("run", 0))).hello(credit.read_hello(hello))
    sender.receive(second.grant(4, None), credit.HELLO_NS)
    header, batch = wire.decode(*sender.outgoing(credit.HELLO_NS))
    assert ([gap.count for gap in header.gaps], len(batch)) == ([7], 3)
