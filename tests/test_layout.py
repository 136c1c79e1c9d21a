"""The rules of the layout that import-linter cannot see."""

import ast
import importlib.metadata
import re

import pytest

from tests.support.running import ROOT

BUILT_IN = "modes", "ais", "satellite"
PROTOCOL_WORDS = re.compile(
    r"\b(modes|mode s|ais|satellites?|aircraft|ships?|downlinks?|beast|mlat|nmea|mmsi|icao)\b", re.I
)


def words_in_code(source):
    """Yield each identifier and string as words. Comments and docstrings may give examples."""
    tree = ast.parse(source)
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if not (isinstance(node, ast.Constant) and node in docstrings):
            for _, value in ast.iter_fields(node):
                if isinstance(value, str):
                    yield re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", value)


def names_a_protocol(source):
    return [words for words in words_in_code(source) if PROTOCOL_WORDS.search(words)]


@pytest.mark.parametrize("code", ["x == 'ais'", "BEAST_IN = 1", "class ShipMap: ...", "a.has_mlat"])
def test_a_protocol_s_name_is_found_in_any_kind_of_code(code):
    assert names_a_protocol(code)
    assert not names_a_protocol(f'"""{code}"""\n# {code}\nraise Mismatch')


def test_no_code_outside_a_protocol_s_own_folders_names_it():
    # A migration describes what an earlier release stored, so it never changes.
    shared = [
        path.relative_to(ROOT)
        for path in ROOT.glob("[!.]*/coherer*/**/*.py")
        if not {*BUILT_IN, "migrations"} & set(path.relative_to(ROOT).parts)
    ]
    assert len(shared) > 200
    named = {str(path): names_a_protocol((ROOT / path).read_text()) for path in shared}
    assert {path: words for path, words in named.items() if words} == {}


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_declaration_names_only_parts_in_its_protocol_s_own_folders(name):
    (entry,) = importlib.metadata.entry_points(group="coherer.protocols", name=name)
    folders = re.findall(r"'coherer_\w+\.(\w+)[\w.:]*'", repr(entry.load()))
    assert set(folders) == {name}
