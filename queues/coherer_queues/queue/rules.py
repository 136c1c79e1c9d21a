"""The settings of the queue, its classes and the spill, each declared once."""

from typing import Annotated, Any

import msgspec

from coherer_core.records.reasons import Policy
from coherer_core.sections import Section, about


class QueueRules(Section, frozen=True):
    policy: Annotated[Policy, about("What goes when the queue is full.")] = Policy.SNR
    max_frames: Annotated[int, about("The queue's capacity, in frames.", gt=0, le=10**8)] = 1000
    max_bytes: Annotated[int, about("Its capacity in bytes of frame bodies.", gt=0, le=2**37)] = (
        500_000_000
    )
    max_age_s: Annotated[float, about("How long a frame may wait in it.", gt=0, le=86_400)] = 1.0
    high_water: Annotated[
        float, about("Pressure starts at this share of capacity.", gt=0, le=1)
    ] = 0.8
    low_water: Annotated[float, about("Pressure ends below this share.", gt=0, le=1)] = 0.5

    def __post_init__(self) -> None:
        if self.low_water >= self.high_water:
            raise ValueError("`low_water` must be below `high_water`")


class ClassRules(Section, frozen=True):
    """What is left out keeps the class's default."""

    policy: Annotated[Policy | None, about("The class's own policy, if not the queue's.")] = None
    weight: Annotated[float, about("Multiplies its frames' value.", ge=0.01, le=100)] | None = None
    reservation: (
        Annotated[
            float, about("The share of capacity within which it is never dropped.", ge=0, le=1)
        ]
        | None
    ) = None


DEFAULT_WEIGHTS = (16.0, 8.0, 2.0, 1.0)
DEFAULT_RESERVATIONS = (0.25, 0.1, 0.0, 0.0)


class Classes(Section, frozen=True):
    """In the order of FrameClass."""

    watched: ClassRules = ClassRules()
    event: ClassRules = ClassRules()
    position: ClassRules = ClassRules()
    other: ClassRules = ClassRules()

    def __post_init__(self) -> None:
        if sum(self.reservations) > 1:
            raise ValueError("the classes' `reservation` shares add up to more than 1")

    def _each(self, name: str, defaults: tuple[Any, ...]) -> tuple[Any, ...]:
        given = (getattr(rules, name) for rules in msgspec.structs.astuple(self))
        return tuple(
            d if value is None else value for value, d in zip(given, defaults, strict=True)
        )

    @property
    def weights(self) -> tuple[float, ...]:
        return self._each("weight", DEFAULT_WEIGHTS)

    @property
    def reservations(self) -> tuple[float, ...]:
        return self._each("reservation", DEFAULT_RESERVATIONS)

    def policies(self, default: Policy) -> tuple[Policy, ...]:
        return self._each("policy", (default,) * len(DEFAULT_WEIGHTS))


class SpillRules(Section, frozen=True):
    max_bytes: Annotated[int, about("The most that the spill keeps on disk.", gt=0)] = 1_000_000_000
    max_age_s: Annotated[
        float, about("How long it keeps a frame, in running time.", gt=0, le=1e8)
    ] = 3600.0
    max_bytes_per_day: Annotated[
        int, about("The most that it writes in a day, to spare an SD card.", gt=0)
    ] = 10_000_000_000
