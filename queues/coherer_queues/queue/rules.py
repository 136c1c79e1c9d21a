"""The settings of the queue, its classes and the spill, each declared once."""

from typing import Annotated, Any

import msgspec

from coherer_core.records.reasons import Policy
from coherer_core.sections import Section, about


class QueueRules(Section, frozen=True):
    """The queue's policy and limits."""

    policy: Annotated[Policy, about("The policy chooses which frames leave a full queue.")] = (
        Policy.SNR
    )
    max_frames: Annotated[
        int, about("The queue holds at most this many frames.", gt=0, le=10**8)
    ] = 1000
    max_bytes: Annotated[
        int,
        about("The queue holds at most this many bytes of samples and soft bits.", gt=0, le=2**37),
    ] = 500_000_000
    max_age_s: Annotated[
        float, about("A frame waits in the queue for at most this many seconds.", gt=0, le=86_400)
    ] = 1.0
    high_water: Annotated[
        float, about("Backpressure starts when this fraction of the queue is full.", gt=0, le=1)
    ] = 0.8
    low_water: Annotated[
        float,
        about("Backpressure ends when less than this fraction of the queue is full.", gt=0, le=1),
    ] = 0.5

    def __post_init__(self) -> None:
        if self.low_water >= self.high_water:
            raise ValueError("`low_water` must be below `high_water`")


class ClassRules(Section, frozen=True):
    """The rules of one class of frames. A setting that is left out keeps the class's default."""

    policy: Annotated[
        Policy | None, about("This class follows this policy in place of the queue's.")
    ] = None
    weight: (
        Annotated[
            float,
            about(
                "The value of this class's frames is multiplied by this factor.", ge=0.01, le=100
            ),
        ]
        | None
    ) = None
    reservation: (
        Annotated[
            float,
            about(
                "This class loses no frame while it fills at most this fraction of the queue.",
                ge=0,
                le=1,
            ),
        ]
        | None
    ) = None


# These are in the order of FrameClass. A larger weight keeps more of a class's doubtful frames, at
# the cost of sure frames of the other classes.
DEFAULT_WEIGHTS = (16.0, 8.0, 2.0, 1.0)
DEFAULT_RESERVATIONS = (0.25, 0.1, 0.0, 0.0)


class Classes(Section, frozen=True):
    """The rules of every class of frames, in the order of FrameClass."""

    watched: ClassRules = ClassRules()
    event: ClassRules = ClassRules()
    position: ClassRules = ClassRules()
    other: ClassRules = ClassRules()

    def __post_init__(self) -> None:
        if sum(self.reservations) > 1:
            raise ValueError("the classes' `reservation` shares add up to more than 1")

    def _each(self, name: str, defaults: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return one setting's value for each class, with the defaults filled in."""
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
    """The limits of the spill, which holds frames on disk until the decoder has time for them."""

    max_bytes: Annotated[int, about("The spill keeps at most this many bytes on disk.", gt=0)] = (
        1_000_000_000
    )
    max_age_s: Annotated[
        float,
        about(
            "The spill keeps a frame for at most this many seconds of running time.", gt=0, le=1e8
        ),
    ] = 3600.0
    max_bytes_per_day: Annotated[
        int, about("The spill writes at most this many bytes a day, to spare an SD card.", gt=0)
    ] = 10_000_000_000
