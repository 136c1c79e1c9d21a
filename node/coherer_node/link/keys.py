"""CURVE keys for a link between machines. Each end knows the other's public key."""

import os
import struct
from pathlib import Path
from typing import NamedTuple

import zmq
import zmq.auth
from zmq.utils import z85

from coherer_core.errors import InputError, in_words
from coherer_core.private_files import make_secret_private
from coherer_node.config.settings import Link

KEY_CHARACTERS = 40  # 32 bytes in Z85


class Keys(NamedTuple):
    """This end's key pair, and the other end's public key."""

    public: bytes
    secret: bytes
    peer: bytes

    def callback(self, domain: str, key: bytes) -> bool:
        """Return whether a DSP stage with this key may connect. ZeroMQ calls this method."""
        return key == self.peer


def make_keys(stem: Path) -> tuple[Path, Path]:
    """Write a new key pair, and return the paths of the public file and the secret file."""
    public, secret = (Path(f"{stem}{ending}") for ending in (".key", ".key_secret"))
    if public.exists() or secret.exists():
        raise InputError(f"{stem} has keys already; remove them, or give another name")
    mask = os.umask(0o077)
    try:
        zmq.auth.create_certificates(stem.parent, stem.name)
    except OSError as error:
        raise InputError(f"cannot write {public}: {error.strerror}; check the path") from None
    finally:
        os.umask(mask)
    public.chmod(0o644)
    return public, secret


def _read(path: str, with_secret: bool) -> list[bytes]:
    try:
        keys = [key or b"" for key in zmq.auth.load_certificate(path)[: 1 + with_secret]]
        if any(len(key) != KEY_CHARACTERS or not z85.decode(key) for key in keys):
            raise ValueError("a key is missing or cut short")
    except (OSError, ValueError, LookupError, struct.error) as error:
        ending = ".key_secret" if with_secret else ".key"
        raise InputError(
            f"cannot use {path} ({in_words(error)}); give a {ending} file from 'coherer keygen'"
        ) from None
    return keys


def read_keys(link: Link) -> Keys | None:
    """Return the keys that the settings name, or None for a link with no encryption."""
    if link.key_file is None or link.peer_key_file is None:
        return None
    keys = Keys(*_read(link.key_file, True), *_read(link.peer_key_file, False))
    make_secret_private(Path(link.key_file))
    return keys
