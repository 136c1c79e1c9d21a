"""Keep text as text when a spreadsheet opens a CSV file."""

from typing import Any


def escape_formula(value: Any) -> Any:
    """Put a quote before text that a spreadsheet would otherwise run as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
