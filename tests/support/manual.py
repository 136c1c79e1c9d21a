"""Follow a page of the manual as its reader does, from the top, in the working folder.

- A block whose first line is a comment with a file's name, such as `# node.toml`, is saved under
  that name. A `toml` block must load, and a `python` block must run.
- Each command of an `sh` block must succeed. Variables carry over to later commands.
- `coherer run` goes on until the next one starts or its block ends, and `coherer central serve`
  until the page ends. The next command waits until the server works.
- A command is only parsed if it matches `ONLY_PARSED` or names a host other than this one, also in
  its `--config` file. So is a whole block after the line `<!-- only parsed: REASON -->`.
"""

import contextlib
import fcntl
import os
import re
import shlex
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

import click

from coherer_core.errors import InputError
from coherer_node.cli import coherer
from coherer_node.cli.status import read_stream
from coherer_node.config.loading import load_streams, streams_in
from coherer_node.config.paths import stream_folder
from coherer_node.satellite.framings_file import read_layouts
from coherer_node.state.liveness import State
from tests.support.running import LATE_KERNEL, ROOT, until

BLOCK = re.compile(r"^(<!-- only parsed: [^\n]+ -->\n+)?```(\w*)\n(.*?)^```", re.S | re.M)
COMMAND = re.compile(r"^[^\n]*<<-? ?'?(\w+)'?.*?^\1$|^[^#\n][^\n]*", re.S | re.M)
COMMENT = re.compile(r"\s+# [^\n]*$")
ONLY_PARSED = re.compile(
    # These change the machine, or need its hardware or its system's files.
    r"\b(sudo|apt|pipx?|systemctl|journalctl|ssh|scp|rtl_eeprom|install-service)\s|^(alias|\.) "
    r"|install-service$|--input (?!rtlsdr)|[ =]/(etc|var|opt|run|usr)/"
    # These take long, and CI runs them elsewhere.
    r"|^make |\bcoherer (demo|doctor|loadtest|bench)\b|-m tests\.harness"
)
OTHER_HOST = re.compile(r"://(?!(127\.0\.0\.1|localhost)(?![\w.@-]))")
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def commands_in(block):
    return [COMMENT.sub("", m[0]) for m in COMMAND.finditer(block.replace("\\\n", " "))]


def parse(command):
    """Check the command's syntax, and return click's context for each `coherer` in it."""
    subprocess.run(["bash", "-nc", command], check=True)
    if command.startswith("make "):
        assert f"\n{command}" in (ROOT / ".ci" / "run").read_text()
    calls = r"(?:^|[|;&(] *|sudo (?:-u \w+ )?(?:\w+=\S+ )*)(?:[\w./]*bin/)?coherer +(?=[a-z])"
    line, contexts = command.partition("\n")[0], []
    for call in re.finditer(calls, line):
        shell = shlex.shlex(line[call.end() :], posix=True, punctuation_chars=True)
        shell.whitespace_split, words = True, []
        for word in shell:
            if word[:1] in tuple("|;&<>)"):
                break
            words.append(word)
        context = click.Context(coherer, info_name="coherer")
        while isinstance(group := context.command, click.Group):
            name, found, words = group.resolve_command(context, words)
            context = click.Context(found, context, name)
        try:
            context.command.parse_args(context, words)
        except click.exceptions.Exit:  # after --help
            continue
        except click.BadParameter as error:  # The reader may have files that this folder lacks.
            if "does not exist" not in error.message:
                raise
        contexts.append(context)
    return contexts


def names_another_host(command):
    files = [Path(name) for name in re.findall(r"--config (\S+)", command)]
    texts = [command, *(file.read_text() for file in files if file.is_file())]
    return any(OTHER_HOST.search(text) for text in texts)


def check_toml(text):
    tables = tomllib.loads(text)
    if any(isinstance(table, dict) and "sync" in table for table in tables.values()):
        with tempfile.NamedTemporaryFile("w", suffix=".toml") as file:
            Path(file.name).write_text(text)
            read_layouts(file.name)
    elif "project" not in tables:  # a plug-in's pyproject.toml
        streams_in(tables, {})


def receiving(params):
    """Return a condition: every stream runs, and has written a few checkpoints since it began."""
    streams = load_streams(params["config"], {"node.state": params["node__state"]})
    times = {stream_folder(s.node.state, name): set() for name, s in streams.items()}

    def condition():
        time.sleep(0.2)
        for folder, seen in times.items():
            with contextlib.suppress(InputError):  # There is no ledger yet.
                live, last, *_ = read_stream(folder)
                if live.state == State.RUNNING:
                    seen.add(last.status.at_ns)
        return all(len(seen) > 2 for seen in times.values())

    return condition


class Reader:
    def __init__(self):
        self.env, self.servers = dict(os.environ), {}

    def run(self, command):
        with tempfile.NamedTemporaryFile() as saved:
            script = f"{command}\nenv -0 > {saved.name}"
            shell = ["bash", "-aeo", "pipefail", "-c", script]
            subprocess.run(shell, env=self.env, stdout=subprocess.DEVNULL, check=True)
            self.env = dict(pair.split("=", 1) for pair in saved.read().decode().split("\0")[:-1])

    def start(self, name, command, works):
        self.stop(name)
        log = Path(f".{name}.log")
        with log.open("w") as file:
            shell = ["bash", "-c", f"exec {command.rstrip('& ')}"]
            server = subprocess.Popen(shell, env=self.env, stdout=subprocess.DEVNULL, stderr=file)
        self.servers[name] = server
        until(lambda: server.poll() is not None or works(), seconds=150)
        assert server.poll() is None, log.read_text()

    def stop(self, name):
        if server := self.servers.pop(name, None):
            server.send_signal(signal.SIGTERM)
            status, log = server.wait(60), Path(f".{name}.log").read_text()
            assert status in (0, -signal.SIGTERM), log
            assert "Traceback" not in log, log
            assert LATE_KERNEL not in log, log

    def type(self, command, only_parsed):
        contexts = parse(command)
        only_parsed = only_parsed or ONLY_PARSED.search(command) or names_another_host(command)
        print("parsed:" if only_parsed else "running:", command, file=sys.stderr, flush=True)
        if only_parsed:
            return
        name, params = (contexts[0].info_name, contexts[0].params) if contexts else (None, {})
        if name == "run":
            self.stop(name)
            self.start(name, command, receiving(params))
        elif name == "serve":
            self.start(name, command, lambda: listening(params["port"]))
        else:
            self.run(command)

    def follow(self, page):
        for only_parsed, language, text in BLOCK.findall(page.read_text()):
            if named := re.match(r"# ([\w-]+\.\w+)(:.*)?\n", text):
                Path(named[1]).write_text(text)
            if language == "toml":
                check_toml(text)
            elif language == "python" and only_parsed:
                compile(text, page.name, "exec")
            elif language == "python":
                subprocess.run([sys.executable, "-c", text], env=self.env, check=True)
            elif language == "sh":
                for command in commands_in(text):
                    self.type(command, only_parsed)
                self.stop("run")
        self.stop("serve")


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


if __name__ == "__main__":
    if sys.argv[2:] == ["--own-network"]:  # A new network namespace has its loopback down.
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    Reader().follow(Path(sys.argv[1]))
