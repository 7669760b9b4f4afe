"""Stored names, symlink targets and extended attributes."""

import base64
import hashlib
import os
import re
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from basics import derive, mac, open_regular
from problems import Damage, require

NAME_FORM = re.compile(rb"((?i:long-[a-z2-7]{52}|[a-z2-7]{64}|[a-z2-7]{90}|[a-z2-7]{116}))([ ._].*)?", re.DOTALL)
CONFLICT_SUFFIXES = (
    *(b" (*[Cc]onflict*)", b".sync-conflict-*", b"_[Cc]onflict-*", b"_*_Conflict", b".conflict[0-9]*"),
    *(b" ([0-9])", b" ([0-9][0-9])", b" [0-9]", b" [0-9][0-9]"),
)
ATTRIBUTE_PREFIX = "user.gpucryptfs."


class Name(NamedTuple):
    directory_id: bytes
    stored: bytes
    plain: bytes
    suffix: bytes


def to_base32(data: bytes) -> bytes:
    return base64.b32encode(data).rstrip(b"=").lower()


def read_side_file(directory: bytes, digest: bytes, base: int | None) -> bytes:
    for name in (b"side-" + digest, b"SIDE-" + digest.upper()):
        with suppress(FileNotFoundError), open_regular(os.path.join(directory, name), base) as file:
            encrypted = file.read(8192)
            require(to_base32(hashlib.sha256(encrypted).digest()) == digest, "its side file fails its check")
            return encrypted
    raise Damage("its side file is missing")


def encrypted_bytes(text: bytes, side_directory: bytes = b".", base: int | None = None) -> tuple[bytes, bool]:
    """What a stored name or target stands for, and whether that came from a side file."""
    text = text.lower()
    if re.fullmatch(rb"long-[a-z2-7]{52}", text):
        return read_side_file(side_directory, text[5:], base), True
    try:
        encrypted = base64.b32decode(text.upper() + b"=" * (-len(text) % 8))
    except ValueError:
        raise Damage("it is not base32") from None
    require(to_base32(encrypted) == text, "it is not base32")
    return encrypted, False


def decrypt(key: bytes, encrypted: bytes, nonce_length: int = 0) -> bytes:
    require(len(encrypted) > nonce_length + 16, "it is too short")
    try:
        return AESSIV(key).decrypt(encrypted[nonce_length:], [encrypted[:nonce_length]] if nonce_length else None)
    except InvalidTag:
        raise Damage("it fails its check") from None


def is_plain_name(name: bytes) -> bool:
    return name not in (b"", b".", b"..") and b"/" not in name and b"\0" not in name


def with_suffix(name: bytes, suffix: bytes) -> bytes:
    end = max(0, 255 - len(suffix))
    while 0 < end < len(name) and name[end] & 0xC0 == 0x80:
        end -= 1
    return name[:end] + suffix


class Names:
    def __init__(self, name_key: bytes) -> None:
        self.entry_key = derive(name_key, b"entry names", 64)
        self.target_key = derive(name_key, b"symlink targets", 64)
        self.value_key = derive(name_key, b"attribute values", 64)
        self.attribute_key = derive(name_key, b"attribute names")
        self.root_id = derive(name_key, b"root directory", 8)

    def name(self, stored: bytes, directory: int) -> Name | None:
        """None for a name that is not in a form of ours."""
        form = NAME_FORM.fullmatch(stored)
        if not form or (form[2] and not any(fnmatchcase(form[2], pattern) for pattern in CONFLICT_SUFFIXES)):
            return None
        encrypted, is_long = encrypted_bytes(form[1], base=directory)
        opened = decrypt(self.entry_key, encrypted)
        plain = opened[8:].rstrip(b"\0")
        require(len(opened) - 8 == (len(plain) + 15) // 16 * 16 and is_long == (len(plain) > 48), "its form is wrong")
        require(is_plain_name(plain) and len(plain) <= 255, "it is not a valid name")
        return Name(opened[:8], stored, plain, form[2] or b"")

    def shown(self, names: list[Name], is_root: bool) -> dict[bytes, bytes]:
        """The stored name behind each name that a directory shows."""
        main_id = self.root_id if is_root else min((name.directory_id for name in names), default=b"")
        shown: dict[bytes, bytes] = {}
        for name in sorted(names, key=lambda name: (bool(name.suffix), name.directory_id != main_id, name)):
            wanted = claim = with_suffix(name.plain, name.suffix)
            count = 1
            while claim in shown:
                count += 1
                claim = with_suffix(wanted, b" (merged %d)" % count)
            shown[claim] = name.stored
        return shown

    def target(self, stored: bytes, vault: bytes) -> bytes:
        encrypted, is_long = encrypted_bytes(stored, os.path.join(vault, b"targets"))
        target = decrypt(self.target_key, encrypted, 16)
        require(is_long == (len(target) > 607) and len(target) <= 4095 and b"\0" not in target, "its target is invalid")
        return target

    def attribute(self, stored_name: str, stored_value: bytes) -> tuple[bytes, bytes]:
        opened = decrypt(self.value_key, stored_value, 16)
        name, value = opened[1 : 1 + opened[0]], opened[1 + opened[0] :]
        expected = ATTRIBUTE_PREFIX + to_base32(mac(self.attribute_key, name)[:15]).decode()
        require(stored_name == expected, "it is stored under another's name")
        return name, value
