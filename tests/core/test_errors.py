"""Test the wording of real errors, which the tests cause on loopback and in their own files."""

import asyncio
import json
import socket
import ssl

import httpx
import pytest

from coherer_bench.inspection import free_port
from coherer_core.errors import InputError, in_words
from coherer_node.config import loading
from tests.support.running import refusal


def words_for(action, *arguments, **options):
    with pytest.raises((OSError, ValueError, httpx.HTTPError)) as caught:
        action(*arguments, **options)
    return in_words(caught.value)


def test_a_refused_connection_reads_the_same_through_each_library():
    address = "127.0.0.1", free_port()
    assert {
        words_for(socket.create_connection, address),
        words_for(httpx.get, f"http://127.0.0.1:{address[1]}", trust_env=False),
        words_for(asyncio.run, asyncio.open_connection(*address)),
    } == {"Connection refused"}


def test_a_port_in_use_and_a_silent_server_are_named():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        host, port = silent.getsockname()
        assert words_for(socket.create_server, (host, port)) == "Address already in use"
        for scheme in ("http", "https"):
            words = words_for(httpx.get, f"{scheme}://{host}:{port}", timeout=0.05, trust_env=False)
            assert words == "no answer came in time"


def test_wrong_texts_and_files_are_named(tmp_path):
    (path := tmp_path / "ca.pem").write_text("no certificate")
    assert words_for(float, "high") == "'high' is not a number"
    assert words_for(int, "1.5") == "'1.5' is not a whole number"
    assert words_for(b"\xff".decode) == "the text is not UTF-8"
    assert words_for(json.loads, "<html>") == "the text is not JSON"
    assert words_for("a..b".encode, "idna") == "the host's name is not valid"
    assert words_for(ssl.create_default_context, cafile=path) == "the file holds no certificate"
    assert words_for(open, tmp_path / "a") == f"No such file or directory: {tmp_path / 'a'}"
    assert in_words(socket.gaierror(socket.EAI_NONAME, "")) == "the host's name cannot be found"
    assert in_words(InputError("the label empty.csv is wrong")) == "the label empty.csv is wrong"


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("central.token", "", "must not be empty"),
        ("node.mission", "x" * 65, "at most 64 characters"),
        ("decoder.watch", ["a"] * 1001, "at most 1000 entries"),
        ("mqtt.topic", "a#", "a character that is not allowed"),
    ],
)
def test_a_setting_past_its_limit_is_explained(name, value, words):
    assert words in words_for(loading.load, None, {name: value})


def test_a_command_says_in_words_that_central_is_not_there():
    shown = refusal("join", f"http://127.0.0.1:{free_port()}", "--token", "a")
    assert shown.strip().endswith(": Connection refused")
