"""The efforts, which set how much CPU both stages spend to decode weaker signals."""

from typing import Literal, get_args

EffortName = Literal["fast", "balanced", "max"]
EffortChoice = Literal[EffortName, "auto"]
EFFORTS: tuple[EffortName, ...] = get_args(EffortName)  # from least to most
DEFAULT_EFFORT: EffortName = "balanced"
