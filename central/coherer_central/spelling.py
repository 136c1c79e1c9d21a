"""Decide whether a text can be a name, and whether two names look alike.

Look-alike characters are those of Unicode's "confusables" table (UTS #39).
"""

import functools
import re
import unicodedata

from coherer_core.errors import InputError

MAX_NAME_CHARACTERS = 64
# Unicode's categories of control, format, surrogate, private and unassigned characters, and of
# line and paragraph breaks.
UNPRINTED_CATEGORIES = "Cc", "Cf", "Cs", "Co", "Cn", "Zl", "Zp"
# These are letters, marks and symbols by category, but they print as nothing.
BLANKS = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u2800\u3164\uffa0\U0001d159]")
# Joiners and variation selectors are invisible too, but Persian, Sinhala, Mongolian, Japanese and
# emoji need them to shape the characters beside them.
JOINERS = "\u200c\u200d"
SELECTORS = re.compile("[\u180b-\u180f\ufe00-\ufe0f\U000e0100-\U000e01ef]")
# The parts of Korean syllables. The table takes a final consonant for an initial one, which would
# make different words alike.
HANGUL_JAMO = range(0x1100, 0x1200)
LAST_LATIN_LETTER = "\u024f"


def is_invisible(character: str) -> bool:
    return unicodedata.category(character) in UNPRINTED_CATEGORIES or bool(
        BLANKS.match(character) or SELECTORS.match(character)
    )


def _shapes_its_neighbour(name: str, at: int) -> bool:
    """Return whether the character at an index is a joiner or a selector in its proper place."""
    before, after = name[:at][-1:], name[at + 1 : at + 2]
    if before <= LAST_LATIN_LETTER or before.isspace() or before in JOINERS:
        return False
    if name[at] in JOINERS:  # Malayalam ends words with a joiner after a mark.
        return after > LAST_LATIN_LETTER or unicodedata.category(before) == "Mn"
    return bool(SELECTORS.match(name[at])) and not is_invisible(before)


def _fault(name: str) -> str:
    """Say why a text cannot be a name, or return an empty text if it can."""
    if len(name) > MAX_NAME_CHARACTERS:
        return f"it has over {MAX_NAME_CHARACTERS} characters"
    for at, character in enumerate(name):
        if is_invisible(character) and not _shapes_its_neighbour(name, at):
            return f"it has the invisible or control character U+{ord(character):04X}"
    if not name.strip():
        return "it is blank"
    if re.search(r"^\s|\s\s|\s$", name):
        return "it has a space at one end, or two spaces together"
    if unicodedata.category(name[0]).startswith("M"):
        return "it starts with an accent that has no letter"
    return "" if name.strip(" ./") else "it has only dots and slashes"


def check_spelling(name: str) -> None:
    """Raise InputError if a text cannot be a name."""
    if fault := _fault(name):
        raise InputError(f"{name[:80]!r} cannot be a name, since {fault}; give another name")


@functools.cache
def _prototypes() -> dict[int, str]:
    """Map each confusable character outside ASCII to the text that stands for its look-alikes.

    ASCII stays as it is, so that `site-1` and `site-l`, or `stern` and `stem`, may both be names.
    """
    from confusable_homoglyphs.confusables import confusables_data

    # The library lists each pair both ways, and puts direction marks around right-to-left text.
    alike = {
        text.strip("\u200e"): [other["c"].strip("\u200e") for other in others]
        for text, others in confusables_data.items()
    }
    return {
        ord(text): min([text, *others], key=lambda t: (-len(alike[t]), -len(t), t))
        for text, others in alike.items()
        if len(text) == 1 and not text.isascii() and ord(text) not in HANGUL_JAMO
    }


def _skeleton(text: str) -> str:
    """Return a text with one spelling for each set of characters that look alike."""
    for form in ("NFD", "NFKD"):  # NFKD changes the look of a few characters, so it comes second.
        if not text.isascii():
            text = unicodedata.normalize(form, text).translate(_prototypes())
    return " ".join(unicodedata.normalize("NFD", text).split())


def look_keys(name: str) -> set[str]:
    """Return a name's keys. Two names look alike if they have a key in common.

    A letter's two cases can resemble different letters, so case is folded both before and after
    look-alikes are replaced. The third key keeps case, and takes a capital I for a small L.
    """
    visible = "".join(character for character in name if not is_invisible(character))
    return {
        f"1{_skeleton(unicodedata.normalize('NFKC', visible).casefold())}",
        f"2{_skeleton(visible).casefold()}",
        f"3{_skeleton(visible).replace('I', 'l')}",
    }


def has_colon(name: str) -> bool:
    """Return whether a name has a colon, or a character that could be taken for one."""
    # The visarga of Indian scripts looks like a colon, and is honest after a letter of its script.
    return ":" in _skeleton(re.sub("(?<=[\u0900-\u0aff])[\u0903\u0a83]", "", name))
