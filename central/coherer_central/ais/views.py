"""Tell the AIS events that are emergencies from notices and tests, for the fleet's map."""

import re

from coherer_central.web.views import Views


def is_emergency(text: str) -> bool:
    """Return whether an event is a distress beacon's that is not a test, or a call of Mayday."""
    if re.search(r"\btest", text, re.IGNORECASE):
        return False
    return not text.startswith("safety message") or "MAYDAY" in text


VIEWS = Views(is_emergency=is_emergency)
