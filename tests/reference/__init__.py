"""Generate the pages of docs/reference from the code's own declarations.

`python -m tests.reference` rewrites the pages. Each module in `pages/` makes the page of its own
name, and has a function `page()` that returns the Markdown.
"""

import importlib
import pkgutil
from collections.abc import Iterable, Sequence

from tests.reference import pages
from tests.support.running import ROOT

FOLDER = ROOT / "docs" / "reference"
NAMES = [module.name for module in pkgutil.iter_modules(pages.__path__)]
NOTICE = "<!-- `python -m tests.reference` writes this page. Edit the code, and run that again. -->"


def generate(name: str) -> str:
    return f"{NOTICE}\n{importlib.import_module(f'{pages.__name__}.{name}').page().strip()}\n"


def one_line(text: str) -> str:
    return " ".join(text.split())


def listed(names: Iterable[object]) -> str:
    """Write names as code, with commas between them."""
    return ", ".join(f"`{name}`" for name in names)


def table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table, with no newline at its end."""
    lines = (
        " | ".join(one_line(str(cell)).replace("|", r"\|") for cell in row)
        for row in (titles, ["---"] * len(titles), *rows)
    )
    return "\n".join(f"| {line} |" for line in lines)
