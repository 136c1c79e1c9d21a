"""List the RTL-SDRs that are plugged in, and find the one that the settings choose.

The driver opens a dongle by its index, which changes whenever another is plugged in or unplugged.
So the index is looked up afresh for each opening.
"""

import logging
import os
import re
from typing import NamedTuple

from coherer_dsp.radios.programs import ADVICE, RTL_ABSENT, RTL_DENIED, run_tool
from coherer_dsp.radios.tuning import RadioControls, RadioError

log = logging.getLogger(__name__)

DEVICE_LINE = re.compile(r"^ +(\d+): +(.*), SN: (.*)$", re.MULTILINE)
DEVICE_COUNT = re.compile(r"Found (\d{1,3}) device")
PRINTABLE_NAMES = re.compile(", ".join([r"[ -+\--~]{2,}"] * 3))  # maker, product and serial
OWN_SERIALS = "give each its own with rtl_eeprom -s"


class Dongle(NamedTuple):
    number: int  # the driver's index
    product: str  # the maker and the product
    serial: str


def parse_listing(output: str) -> list[Dongle]:
    """Return the dongles that any of rtl-sdr's programs lists as it starts."""
    listed = {int(n): (product, serial) for n, product, serial in DEVICE_LINE.findall(output)}
    count = int(found[1]) if (found := DEVICE_COUNT.search(output)) else 0
    return [Dongle(n, *listed.get(n, ("", ""))) for n in range(count)]


def plugged_in() -> list[Dongle]:
    """List the RTL-SDRs that are plugged in.

    When rtl_sdr is asked for a device that cannot exist, it lists those that do, and opens none.
    """
    return parse_listing(run_tool("rtl_sdr", "-d", "no such device", "-"))


def identity_of(dongle: Dongle, found: list[Dongle]) -> str:
    """Describe a dongle in words that do not depend on its index.

    Many dongles leave the factory with one serial. Only their order tells those apart, and that
    follows their USB ports for as long as all of them are plugged in.
    """
    alike = [other for other in found if other[1:] == dongle[1:]]
    place = f" (number {alike.index(dongle) + 1} of {len(alike)} alike)" * (len(alike) > 1)
    return f"{dongle.product}, serial {dongle.serial}{place}"


def _any_denied(found: list[Dongle]) -> bool:
    """Return whether any dongle cannot be opened for lack of permission.

    Such a dongle is listed with junk, or with the previous dongle's strings. Only dongles that are
    listed so are opened to find out, since another stream may be about to open any other.
    """
    names = [f"{dongle.product}, {dongle.serial}" for dongle in found]
    return any(
        RTL_DENIED in run_tool("rtl_sdr", "-d", str(n), "-n", "1", os.devnull)
        for n, name in enumerate(names)
        if not PRINTABLE_NAMES.fullmatch(name) or name in names[:n]
    )


def choose(found: list[Dongle], controls: RadioControls, identity: str = "") -> Dongle:
    """Return the dongle with this identity, or without an identity the dongle of the settings.

    The driver's own search would take the serial 00000001 for index 1, and index 1 for any serial
    that ends in 1.
    """
    if not found:
        raise RadioError(ADVICE[RTL_ABSENT])
    if identity:
        chosen = [dongle for dongle in found if identity_of(dongle, found) == identity]
        fault = f"the RTL-SDR that was in use, {identity}, is not plugged in"
        if any(identity.startswith(identity_of(dongle, [dongle])) for dongle in found):
            fault += f", or cannot be told from another with its serial; {OWN_SERIALS}, or"
        else:
            fault += "; plug it in, or"
        fault += " restart the node to use another"
    elif controls.serial is not None:
        chosen = [dongle for dongle in found if dongle.serial == controls.serial]
        fault = (
            f"no RTL-SDR has the serial {controls.serial}; set radio.serial to one that is "
            f"plugged in: {', '.join(dongle.serial for dongle in found)}"
        )
    elif (index := controls.device or 0) < len(found):
        return found[index]
    else:
        raise RadioError(
            f"no RTL-SDR has the index {index}, since indexes count from 0 and the last is "
            f"{len(found) - 1}; check radio.device"
        )
    if not chosen:
        raise RadioError(ADVICE[RTL_DENIED] if _any_denied(found) else fault)
    if len(chosen) > 1:
        log.warning(
            "%d RTL-SDRs list the serial %s, and the first is used; %s",
            len(chosen), controls.serial, OWN_SERIALS,
        )  # fmt: skip
    return chosen[0]
