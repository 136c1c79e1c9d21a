"""The settings, with their flags and defaults."""

import itertools

import msgspec

from coherer_node.cli.flags import LIVE, RADIO, SUBMIT
from coherer_node.config.schema import Setting
from coherer_node.config.settings import DECLARED
from coherer_queues.queue.rules import DEFAULT_RESERVATIONS, DEFAULT_WEIGHTS
from tests.reference import listed, table

FLAGS = {name: f"`--{flag}`" for flag, name in (RADIO | LIVE | SUBMIT).items()}
CLASS_DEFAULTS = {"weight": DEFAULT_WEIGHTS, "reservation": DEFAULT_RESERVATIONS}
INTRODUCTION = """
# Settings

`--config` names a TOML file of settings, and flags override the file. If a setting is misspelt, of
the wrong type or out of range, the command names it and exits with status 2. The file is UTF-8, of
up to 1 MB. A relative path in it starts from the working folder.

```toml
[decoder]
watch = ["4840d6"]

[queue]
policy = "snr"
max_bytes = "100MB"

[classes.watched]
policy = "spill"
```

## Prefixes and units

Rates, frequencies and sizes take a prefix and a unit, both optional. In the file, such a value goes
in quotes. An ambiguous value is refused: `2.4m` (milli), `100Mb` (bits), or a number with a comma.

| value | prefixes | units | examples |
| --- | --- | --- | --- |
| sample rate | `k` or `K`, `M`, `G` | `sps`, `S/s`, `Hz` | `2.4M`, `288ksps`, `2.4e6` |
| frequency | the same | `Hz` | `436.5M`, `1.09 GHz` |
| number per second | the same | `/s`, `Hz` | `1.5k` |
| size | the same and `T`; `Ki`, `Mi`, `Gi` and `Ti` for powers of 1,024 | `B` | `100MB`, `2GiB` |
"""


def _row(setting: Setting) -> tuple[str, ...]:
    meaning = setting.description
    if len(setting.choices) > 1:
        meaning += f" One of {listed(setting.choices)}."
    default = (
        "" if setting.default is None else f"`{msgspec.json.encode(setting.default).decode()}`"
    )
    return f"`{setting.name.rpartition('.')[2]}`", FLAGS.get(setting.name, ""), default, meaning


def _classes() -> str:
    """Describe the tables of the classes of frames, which differ only in their defaults."""
    classes = dict.fromkeys(name.split(".")[1] for name in DECLARED if name.startswith("classes."))
    rows = []
    for name, setting in DECLARED.items():
        if name.startswith("classes.other."):
            key, _, _, meaning = _row(setting)
            rows.append((key, listed(CLASS_DEFAULTS.get(key.strip("`"), ())), meaning))
    return (
        f"## [classes.CLASS]\n\nCLASS is one of {listed(classes)}. "
        f"The defaults are in that order.\n\n{table(('setting', 'defaults', 'meaning'), rows)}"
    )


def page() -> str:
    parts = [INTRODUCTION.strip()]
    for section, group in itertools.groupby(DECLARED, lambda name: name.partition(".")[0]):
        if section == "classes":
            parts.append(_classes())
            continue
        rows = [_row(DECLARED[name]) for name in group]
        parts.append("## Before the first table" if section in DECLARED else f"## [{section}]")
        parts.append(table(("setting", "flag", "default", "meaning"), rows))
    return "\n\n".join(parts)
