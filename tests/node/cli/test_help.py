"""The help pages, as they are printed on a terminal of 80 columns."""

import os
import re
import shlex

import pytest

from coherer_core.records.reasons import POLICY_DESCRIPTIONS
from coherer_node.cli import coherer as group
from tests.support.running import coherer

GROUPED = [name for name in group.list_commands(None) if name not in ("central", "protocols")]


def help_page(*command):
    return coherer(*command, "--help", env=os.environ | {"COLUMNS": "80"}).stdout


def test_the_first_page_says_where_to_begin_and_gives_each_command_a_whole_line():
    page = help_page()
    assert "Begin with `coherer demo`" in page
    for name in group.list_commands(None):
        assert re.search(rf"(?m)^  {name} +[A-Z].*[^.]\.$", page), name


@pytest.mark.parametrize("name", GROUPED)
def test_a_page_fits_gives_units_and_ends_with_examples_that_parse(name):
    page, command = help_page(name), group.get_command(None, name)
    assert max(map(len, page.splitlines())) <= 80
    assert not re.search("FLOAT|INTEGER|TEXT|RANGE", page)
    assert page.endswith(f"  {command.examples[-1]}\n")
    for example in command.examples:
        _, named, *arguments = shlex.split(example.partition(" >")[0])
        assert named == name
        command.make_context(name, arguments)


def test_run_lists_flags_under_headings_and_explains_each_policy():
    sections = dict(re.findall(r"(?m)^(\w.*):\n((?:  .*\n)+)", help_page("run")))
    assert "--rate HZ" in sections["Signal"]
    assert "--max-age SECONDS" in sections["Overload"]
    assert "--beast-port PORT" in sections["Mode S (--protocol modes)"]
    assert "--frequency HZ" in sections["Satellite telemetry (--protocol satellite)"]
    policies = " ".join(sections["Policies"].split())
    assert all(f"{name} {text}" in policies for name, text in POLICY_DESCRIPTIONS.items())
