"""Run central's commands, and try a node's token."""

import gzip

import msgspec
from click.testing import CliRunner

from coherer_central import cli
from tests.support.servers import upload


def run(url, *words):
    """In this process, which saves a second each time."""
    words = [*map(str, words), "--db", url]
    return CliRunner().invoke(cli.central, words, catch_exceptions=False).stdout.strip()


def status_of(central, token):
    return central.post(token, gzip.compress(msgspec.json.encode(upload()))).status_code
