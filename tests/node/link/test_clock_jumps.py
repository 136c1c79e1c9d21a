import numpy as np
import pytest

from coherer_core.records.gaps import Gap
from coherer_core.wire import Header
from coherer_decoder.messages import ANY_MESSAGE
from coherer_node.link.clock_jumps import JUMP_S, KEPT_JUMPS, ClockJumps
from tests.support.frames import SIGNAL


def note(jumps, seconds, *causes, dsp_id="a"):
    """Note a batch with a frame at each of these times, after blind time with these causes."""
    gaps = [Gap(kind="blind", count=1, from_ns=0, to_ns=1, policy=cause) for cause in causes]
    header = Header(signal=SIGNAL, dsp_id=dsp_id, number=0, first_seq=0, produced=0, gaps=gaps)
    jumps.note(header, np.array([(s * SIGNAL.rate_hz,) for s in seconds], [("sample", "i8")]))


def jumps_before(jumps, seconds):
    messages = np.zeros(len(seconds), ANY_MESSAGE)
    messages["clock"] = np.multiply(seconds, 12e6)
    return ((jumps.applied_to(messages)["clock"] - messages["clock"]) / (JUMP_S * 12e6)).tolist()


@pytest.mark.parametrize(("cause", "count"), [("driver", 1), ("radio", 1), ("overrun", 0)])
def test_an_estimated_break_is_one_jump_which_spares_the_frames_still_queued(cause, count):
    note(jumps := ClockJumps(), [1, 2])
    note(jumps, [], cause)
    note(jumps, [], cause)
    note(jumps, [5, 6])
    assert jumps_before(jumps, [1, 2, 5, 6]) == [0, 0, count, count]


def test_jumps_add_up_and_stay_when_another_stage_counts_from_the_start():
    jumps, count = ClockJumps(), KEPT_JUMPS + 5
    for second in range(1, count + 1):
        note(jumps, [second], "driver")
    assert jumps_before(jumps, [count - 1, count]) == [count - 1, count]
    note(jumps, [0], dsp_id="b")
    assert jumps_before(jumps, [0, 1000]) == [count, count]
