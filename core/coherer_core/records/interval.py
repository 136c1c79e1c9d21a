"""The 95% interval of an estimate of messages lost."""

import math

SIGMAS = 1.96
# The estimator's model is a little wrong in ways that no sample shows. This is its standard error,
# as a share of the estimate.
MODEL_ERROR = 0.02
# An estimate with no variance is of a node that did not measure one. Such nodes were found to be
# up to a tenth high, and up to 40% low.
UNMEASURED_BELOW, UNMEASURED_ABOVE = 0.1, 0.7


def loss_interval(estimate: float, variance: float, unmeasured: float = 0.0) -> tuple[int, int]:
    """`unmeasured` is the part of the estimate that `variance` does not cover.

    Small counts are skewed, so their upper limit is raised, as in the score interval of a Poisson
    count.
    """
    margin = SIGMAS * math.sqrt(variance + (MODEL_ERROR * estimate) ** 2)
    skew = min(margin, SIGMAS**2 / 2)
    low = estimate - margin - UNMEASURED_BELOW * unmeasured
    high = estimate + margin + skew + UNMEASURED_ABOVE * unmeasured
    return max(math.floor(low), 0), math.ceil(high)
