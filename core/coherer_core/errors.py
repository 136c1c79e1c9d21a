"""The exception for errors that the user can fix, and the wording of other exceptions."""

import os
import re

ERRNO = re.compile(r"\[Errno (\d{1,4})\] ")
# Each pattern of Python's own or a library's wording, and the words that replace all of that text.
REWORDINGS = (
    (r"\[Errno -\d+\]|\[Errno 8\] nodename", "the host's name cannot be found"),
    (r"'idna' codec|label (empty|too long)", "the host's name is not valid"),
    (r"^timed out$|operation timed out$", "no answer came in time"),
    (r"certificate verify failed: (.*?)\.? \(_ssl", r"the certificate is not trusted: \1"),
    (r"WRONG_VERSION_NUMBER|record layer failure", "the other end does not speak TLS"),
    (r"NO_CERTIFICATE_OR_CRL_FOUND|PEM lib", "the file holds no certificate"),
    (r"^(?:\[SSL.*?\] )?(.*) \(_ssl\.c:\d+\)", r"TLS failed: \1"),
    (r"could not convert string to float: (.*)", r"\1 is not a number"),
    (r"invalid literal for int\(\) with base \d+: (.*)", r"\1 is not a whole number"),
    (r"'utf-8(-sig)?' codec can't decode", "the text is not UTF-8"),
    (r": line \d+ column \d+ \(char \d+\)$", "the text is not JSON"),
)


class InputError(ValueError):
    """The input or a setting is unusable. The message is one line: the cause, then the fix."""


def in_words(error: BaseException | str) -> str:
    """Return the cause of an error as a phrase for an operator, with no code or error number.

    This goes by the error's text, since libraries such as httpx pass on only the text of an error.
    """
    text = str(error)
    if isinstance(error, InputError):
        return text
    for pattern, words in REWORDINGS:
        if found := re.search(pattern, text):
            return found.expand(words)
    if found := ERRNO.search(text):
        path = getattr(error, "filename", None)
        return text[: found.start()] + os.strerror(int(found[1])) + (f": {path}" if path else "")
    timed_out = "Timeout" in type(error).__name__
    return text or ("no answer came in time" if timed_out else "the connection was lost")
