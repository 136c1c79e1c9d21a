"""Change the indexes of the history."""

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    pass
