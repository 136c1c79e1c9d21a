"""The error that is the user's to mend."""


class InputError(ValueError):
    """Input or settings that cannot be used. The text is one line: the cause, then the fix."""
