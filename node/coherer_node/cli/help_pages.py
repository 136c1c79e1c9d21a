"""Lay out `--help`, with options under headings and examples at the end."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import click

from coherer_core.records.reasons import POLICY_DESCRIPTIONS

# A wider first column leaves less room for the text. A longer term gets a line of its own.
OPTION_COLUMNS = 22
NO_BREAK = "\N{NO-BREAK SPACE}"


class HeadedOption(click.Option):
    """An option that the help lists under a heading. Headings are listed by rising `rank`."""

    def __init__(self, *args: Any, heading: str, rank: int, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.heading, self.rank = heading, rank


def write_table(
    formatter: click.HelpFormatter, heading: str, rows: Iterable[tuple[str, str]], columns: int
) -> None:
    """Write terms in a first column of a fixed width, and their meanings beside them.

    Click's own tables each have their own width, and break URLs and flags at their hyphens.
    """
    indent = " " * (columns + 4)
    with formatter.section(heading):
        for term, meaning in rows:
            first = f"  {term}".ljust(len(indent))
            if len(term) > columns:
                formatter.write(f"{first.rstrip()}\n")
                first = indent
            text = textwrap.fill(
                meaning.replace("[default: ", f"[default:{NO_BREAK}"), formatter.width,
                initial_indent=first, subsequent_indent=indent,
                break_on_hyphens=False, break_long_words=False,
            )  # fmt: skip
            formatter.write((text.replace(NO_BREAK, " ") or first.rstrip()) + "\n")


class GroupedCommand(click.Command):
    """A command whose help groups its options, explains any policies, and ends with examples."""

    def __init__(self, *args: Any, examples: Sequence[str] = (), **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.examples = examples

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups: dict[tuple[int, str], list[tuple[str, str]]] = {}
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (row := param.get_help_record(ctx)):
                key = -1, "Options"
                if isinstance(param, HeadedOption):
                    key = param.rank, param.heading
                groups.setdefault(key, []).append(row)
        for (_, heading), rows in sorted(groups.items()):
            write_table(formatter, heading, rows, OPTION_COLUMNS)
            if any(term.split()[0] == "--policy" for term, _ in rows):
                columns = max(map(len, POLICY_DESCRIPTIONS))
                write_table(formatter, "Policies", POLICY_DESCRIPTIONS.items(), columns)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if self.examples:
            with formatter.section("Examples" if len(self.examples) > 1 else "Example"):
                formatter.write("".join(f"  {example}\n" for example in self.examples))
