"""The exception for errors that the user can fix."""


class InputError(ValueError):
    """The input or a setting is unusable. The message is one line: the cause, then the fix."""
