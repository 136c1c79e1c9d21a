"""The 95% confidence interval of an estimate of messages lost."""

import math

SIGMAS = 1.96  # the standard deviations that cover 95% of a normal distribution
# The loss model is slightly wrong in ways that probes cannot show. This is the standard error that
# is allowed for that, as a share of the estimate.
MODEL_ERROR = 0.02
# An estimate with no variance comes from a node that did not measure one. Such estimates were found
# to be up to 10% too high and up to 40% too low, so the truth may be this far below or above them.
UNMEASURED_BELOW, UNMEASURED_ABOVE = 0.1, 0.7


def loss_interval(estimate: float, variance: float, unmeasured: float = 0.0) -> tuple[int, int]:
    """Return the lower and upper limits of the messages lost.

    `unmeasured` is the part of the estimate that `variance` does not cover. Small counts are
    skewed, so the upper limit is raised, as in the score interval of a Poisson count.
    """
    margin = SIGMAS * math.sqrt(variance + (MODEL_ERROR * estimate) ** 2)
    skew = min(margin, SIGMAS**2 / 2)
    low = estimate - margin - UNMEASURED_BELOW * unmeasured
    high = estimate + margin + skew + UNMEASURED_ABOVE * unmeasured
    return max(math.floor(low), 0), math.ceil(high)
