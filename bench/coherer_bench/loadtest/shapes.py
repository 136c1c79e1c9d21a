"""The ways in which the load can vary during a test."""

Shape = list[tuple[float, float]]  # each step's length in seconds, and its load

SHAPES = ("ramp", "steady", "bursts")
CALM_SHARE = 0.4  # The load between overloads is this share of the highest lossless load.
REST_S = 3.0  # A last step at the calm load shows whether the node recovers.
PEAK_FACTOR = 2.0  # The default peak is this many times the highest lossless load.
RAMP_STEPS = 6
BURST_S, BETWEEN_BURSTS_S = 1.5, 3.5


def make_shape(name: str, seconds: float, lossless: float, peak: float | None) -> Shape:
    """Return about `seconds` of the named shape, followed by a rest.

    `lossless` is the highest load with no loss. The default peak is never below real time.
    """
    peak = peak or max(PEAK_FACTOR * lossless, 1)
    calm = min(CALM_SHARE * lossless, peak)
    if name == "steady":
        steps = [(seconds, peak)]
    elif name == "ramp":
        steps = [(seconds / RAMP_STEPS, peak * (n + 1) / RAMP_STEPS) for n in range(RAMP_STEPS)]
    else:
        count = max(round(seconds / (BURST_S + BETWEEN_BURSTS_S)), 1)
        steps = [(BETWEEN_BURSTS_S, calm), (BURST_S, peak)] * count
    return [(length_s, float(f"{load:.3g}")) for length_s, load in [*steps, (REST_S, calm)]]
