"""The help of each command, without the flags that the page of settings describes."""

import inspect
import re
from collections.abc import Iterator

import click

from coherer_node.cli import coherer
from coherer_node.config.settings import DECLARED
from tests.reference import listed, one_line, table

INTRODUCTION = """
# Commands

`coherer COMMAND --help` prints the same text, with examples. The exit status is 2 if the command's
input is wrong, and 1 after any other failure.
"""
OPTION_TITLES = "option", "meaning"


def _is_setting(option: click.Parameter) -> bool:
    return (option.name or "").replace("__", ".") in DECLARED


def _own_options(context: click.Context) -> list[tuple[str, str]]:
    options = [each for each in context.command.params if not _is_setting(each)]
    records = (each.get_help_record(context) for each in options if isinstance(each, click.Option))
    return [(f"`{term}`", meaning) for term, meaning in filter(None, records)]


def _usage(context: click.Context) -> str:
    pieces = context.command.collect_usage_pieces(context)
    return " ".join([context.command_path, *(each for each in pieces if each != "[OPTIONS]")])


def _subcommands(context: click.Context) -> Iterator[click.Context]:
    for name in context.command.list_commands(context):
        yield click.Context(context.command.get_command(context, name), context, name)


def _help(context: click.Context) -> str:
    """Return the command's description, with each page of the manual that it names as a link."""
    text = one_line(inspect.cleandoc(context.command.help))
    return re.sub(r"docs/([\w/-]+\.md)", r"[\g<0>](../\1)", text)


def _group(context: click.Context) -> Iterator[str]:
    """Describe a group of commands in one table. Options that all of them take are given once."""
    members = list(_subcommands(context))
    options = [_own_options(member) for member in members]
    shared = [row for row in options[0] if all(row in own for own in options)]
    if shared:
        yield from ("Each of its commands takes these options.", table(OPTION_TITLES, shared))
    rows = []
    for member, own in zip(members, options, strict=True):
        rows.append(
            (f"`{_usage(member).removeprefix(context.command_path).strip()}`", "", _help(member))
        )
        rows += [("", *row) for row in own if row not in shared]
    yield table(("command", *OPTION_TITLES), rows)


def _command(context: click.Context) -> Iterator[str]:
    yield f"## {_usage(context)}"
    yield _help(context)
    if isinstance(context.command, click.Group):
        yield from _group(context)
    if rows := _own_options(context):
        yield table(OPTION_TITLES, rows)
    if flags := [each.opts[0] for each in context.command.params if _is_setting(each)]:
        yield f"It takes the flags of these [settings](settings.md): {listed(flags)}."


def page() -> str:
    commands = _subcommands(click.Context(coherer, info_name="coherer"))
    return "\n\n".join([INTRODUCTION.strip(), *(p for each in commands for p in _command(each))])
