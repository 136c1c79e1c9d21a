"""How much work is spent on hearing more."""

from typing import Literal, get_args

EffortName = Literal["fast", "balanced", "max"]
EffortChoice = Literal[EffortName, "auto"]
EFFORTS: tuple[EffortName, ...] = get_args(EffortName)  # least first
