from dataclasses import replace

import numpy as np

from coherer_core.frames.batch import Batch
from coherer_core.frames.header import ANONYMOUS, FrameClass, new_frames
from coherer_queues.queue.ranking import Ranker
from coherer_queues.queue.rules import DEFAULT_WEIGHTS
from tests.support.frames import SIGNAL


def test_an_anonymous_frame_ranks_below_noise_and_belongs_to_no_target():
    frames, ranker = new_frames(2), Ranker(DEFAULT_WEIGHTS, watched=[0])
    frames["flags"][0], frames["chance"][0], frames["snr_db"][0] = ANONYMOUS, 1, 40
    frames["target"][1] = 5
    ranker.note_heard(np.zeros(1), 0)
    reply, noise = ranker.rank(replace(Batch.empty(SIGNAL), frames=frames), 0)
    assert reply < noise
    assert frames["frame_class"][0] == FrameClass.OTHER
    assert len(ranker.identify(frames, np.arange(2))) == 0
