"""Print the table of settings for docs/settings.md: `python -m coherer_node.reference`."""

import msgspec

from coherer_node.cli.flags import LIVE, RADIO, SUBMIT
from coherer_node.config.settings import DECLARED


def reference() -> str:
    """Return a Markdown table of every setting. The four classes of frames share their rows."""
    flags = {name: f"`--{flag}`" for flag, name in (RADIO | LIVE | SUBMIT).items()}
    rows = ["| setting | flag | default | meaning |", "| --- | --- | --- | --- |"]
    for name, setting in DECLARED.items():
        if name.startswith("classes.") and not name.startswith("classes.other."):
            continue
        shown_name = name.replace("classes.other.", "classes.CLASS.")
        meaning = setting.description
        if len(setting.choices) > 1:
            meaning += f" One of {', '.join(f'`{choice}`' for choice in setting.choices)}."
        default = "" if setting.default is None else msgspec.json.encode(setting.default).decode()
        default = default and f"`{default}`"
        rows.append(f"| `{shown_name}` | {flags.get(name, '')} | {default} | {meaning} |")
    return "\n".join(rows)


if __name__ == "__main__":
    print(reference())
