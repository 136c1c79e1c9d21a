"""SatYAML files for tests."""

import yaml

FSK = {"frequency": 436.5e6, "modulation": "FSK", "baudrate": 9600, "framing": "AX.25 G3RUH"}


def satyaml(folder, name, *transmitters, **keys):
    """Each transmitter is given by what it changes of FSK."""
    tables = {f"link {n}": FSK | own for n, own in enumerate(transmitters or [{}])}
    document = {"name": name, "transmitters": tables, **keys}
    (path := folder / f"{name}.yml").write_text(yaml.dump(document))
    return path
