"""The scratch arrays and the state with which the IQ receiver decodes one frame."""

from coherer_core.kernels import Record, record
from coherer_decoder.ais import (
    MAX_SAMPLES,
    MAX_SYMBOLS,
    cancellation,
    chase,
    collisions,
    refinement,
    synchronisation,
    viterbi,
)
from coherer_decoder.ais.gmsk import MATCHED_TAPS
from coherer_decoder.ais.joint_detection import new_pair

MAX_REPLICAS = 6  # the most bursts that are cancelled in one frame, with those of adjacent slots

Workspace = Record


def new_workspace() -> Workspace:
    """Make one thread's scratch arrays, since a kernel may not allocate."""
    padded = MAX_SAMPLES + len(MATCHED_TAPS)
    return record(
        samples=("c8", padded),  # the frame's samples, minus the bursts that have been cancelled
        derotated=("c8", padded),  # the matched filter's input
        searched=("c8", padded),  # the filter's output, at the coarse carrier offset
        matched=("c8", padded),  # the filter's output, at the burst's carrier offset
        values=("c8", MAX_SYMBOLS),  # the filter's output at each symbol
        abs_llr=("f8", MAX_SYMBOLS),  # each symbol's reliability
        correlations=("f4", (len(synchronisation.CARRIER_OFFSETS), synchronisation.LAGS)),
        survivors=(viterbi.SURVIVOR, (2, viterbi.STATES)),
        decisions=("u1", (MAX_SYMBOLS, viterbi.STATES)),
        least_reliable=(chase.TEST_POSITION, chase.TEST_POSITIONS),
        replicas=(cancellation.REPLICA, MAX_REPLICAS + 1),  # the decoded bursts, and then spares
        decoded="i8",  # how many of the replicas hold a decoded burst
        noise="f8",  # the noise's power
        slot=collisions.new_slot().dtype,
        synchronisation=synchronisation.new_scratch().dtype,
        refinement=refinement.new_scratch().dtype,
        cancellation=cancellation.new_scratch().dtype,
        pair=new_pair().dtype,
    )
