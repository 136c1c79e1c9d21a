"""Parse the address of a SoapySDR radio, such as `soapy:driver=lime,antenna=LNAW` or `airspy`."""

from coherer_core.errors import InputError

SOAPY = "soapy"
SHORT_FORMS = ("airspy", "sdrplay")  # each stands for soapy:driver=NAME


def is_soapy(address: str) -> bool:
    return address.partition(":")[0] in (SOAPY, *SHORT_FORMS)


def arguments_of(address: str) -> dict[str, str]:
    """Return the keys and values in an address. A short form may have some too."""
    name, _, pairs = address.partition(":")
    arguments = {} if name == SOAPY else {"driver": name}
    for pair in filter(str.strip, pairs.split(",")):
        key, _, value = map(str.strip, pair.partition("="))
        if not (key and value and pair.isprintable()) or "/" in key:
            raise InputError(
                f"{pair!r} in the input is not KEY=VALUE; write it as in soapy:driver=airspy"
            )
        if arguments.setdefault(key, value) != value:
            raise InputError(f"the input gives {key} twice; leave one out")
    return arguments
