"""Small steps that all parts of the format share."""

import hmac
import os
import stat
from typing import BinaryIO

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.keywrap import InvalidUnwrap, aes_key_unwrap

from problems import Damage, require

DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
PAGE = 4096


def derive(key: bytes, label: bytes, length: int = 32, salt: bytes | None = None) -> bytes:
    return HKDF(SHA256(), length, salt, b"gpucryptfs 1 " + label).derive(key)


def derive_2(key: bytes, label: bytes, length: int = 32, salt: bytes | None = None) -> bytes:
    return HKDF(SHA256(), length, salt, b"gpucryptfs 2 " + label).derive(key)


def mac(key: bytes, message: bytes) -> bytes:
    return hmac.digest(key, message, "sha256")


def unwrap(key: bytes, wrapped: bytes) -> bytes:
    try:
        return aes_key_unwrap(key, wrapped)
    except InvalidUnwrap:
        raise Damage("a wrapped key fails its check") from None


def number(data: bytes) -> int:
    return int.from_bytes(data, "big")


def open_regular(path: bytes, directory: int | None = None) -> BinaryIO:
    require(stat.S_ISREG(os.lstat(path, dir_fd=directory).st_mode), "it is not a regular file")
    return open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory), "rb", buffering=0)


def names_in(directory: bytes) -> list[bytes]:
    return sorted(os.listdir(directory)) if os.path.lexists(directory) else []
