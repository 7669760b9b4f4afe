"""Stored names, symlink targets and extended attributes."""

import base64
import hashlib
import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from basics import derive, derive_2, mac, open_regular
from keys import Keys
from problems import Damage, require

NAME_FORM = re.compile(rb"((?i:long-[a-z2-7]{52}|[a-z2-7]{64}|[a-z2-7]{90}|[a-z2-7]{116}))([ ._].*)?", re.DOTALL)
CONFLICT_SUFFIXES = (
    *(b" (*[Cc]onflict*)", b".sync-conflict-*", b"_[Cc]onflict-*", b"_*_Conflict", b".conflict[0-9]*"),
    *(b" ([0-9])", b" ([0-9][0-9])", b" [0-9]", b" [0-9][0-9]"),
)
ATTRIBUTE_PREFIX = "user.gpucryptfs."


class Name(NamedTuple):
    directory_id: bytes
    age: int  # How many epochs are newer than the name's.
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


def decrypt(keys: Iterable[bytes], encrypted: bytes, nonce_length: int = 0) -> tuple[int, bytes]:
    """Which of the keys fits, and the plain bytes."""
    require(len(encrypted) > nonce_length + 16, "it is too short")
    nonce, rest = encrypted[:nonce_length], encrypted[nonce_length:]
    for index, key in enumerate(keys):
        with suppress(InvalidTag):
            return index, AESSIV(key).decrypt(rest, [nonce] if nonce else None)
    raise Damage("it fails its check")


def is_plain_name(name: bytes) -> bool:
    return name not in (b"", b".", b"..") and b"/" not in name and b"\0" not in name


def with_suffix(name: bytes, suffix: bytes) -> bytes:
    end = max(0, 255 - len(suffix))
    while 0 < end < len(name) and name[end] & 0xC0 == 0x80:
        end -= 1
    return name[:end] + suffix


class NameKeys:
    def __init__(self, name_key: bytes) -> None:
        self.entry_key = derive(name_key, b"entry names", 64)
        self.target_key = derive(name_key, b"symlink targets", 64)
        self.value_key = derive(name_key, b"attribute values", 64)
        self.attribute_key = derive(name_key, b"attribute names")
        self.place_key = derive_2(name_key, b"place")

    def stored_attribute_name(self, name: bytes) -> str:
        return ATTRIBUTE_PREFIX + to_base32(mac(self.attribute_key, name)[:15]).decode()


class Names:
    def __init__(self, keys: Keys) -> None:
        self.epochs = [NameKeys(epoch.name_key) for epoch in reversed(keys.epochs.values())]
        self.root_id = derive(keys.name_key, b"root directory", 8)

    def name(self, stored: bytes, directory: int) -> Name | None:
        """None for a name that is not in a form of ours."""
        form = NAME_FORM.fullmatch(stored)
        if not form or (form[2] and not any(fnmatchcase(form[2], pattern) for pattern in CONFLICT_SUFFIXES)):
            return None
        encrypted, is_long = encrypted_bytes(form[1], base=directory)
        age, opened = decrypt((epoch.entry_key for epoch in self.epochs), encrypted)
        plain = opened[8:].rstrip(b"\0")
        require(len(opened) - 8 == (len(plain) + 15) // 16 * 16 and is_long == (len(plain) > 48), "its form is wrong")
        require(is_plain_name(plain) and len(plain) <= 255, "it is not a valid name")
        return Name(opened[:8], age, stored, plain, form[2] or b"")

    def shown(self, names: list[Name], main_id: bytes) -> dict[bytes, Name]:
        """The entry behind each name that a directory shows."""
        shown: dict[bytes, Name] = {}
        for name in sorted(names, key=lambda name: (bool(name.suffix), name.directory_id != main_id, name)):
            wanted = claim = with_suffix(name.plain, name.suffix)
            count = 1
            while claim in shown:
                count += 1
                claim = with_suffix(wanted, b" (merged %d)" % count)
            shown[claim] = name
        return shown

    def target(self, stored: bytes, vault: bytes) -> tuple[bytes, bytes]:
        """A symlink's nonce and its target."""
        encrypted, is_long = encrypted_bytes(stored, os.path.join(vault, b"targets"))
        _, target = decrypt((epoch.target_key for epoch in self.epochs), encrypted, 16)
        require(is_long == (len(target) > 607) and len(target) <= 4095 and b"\0" not in target, "its target is invalid")
        return encrypted[:16], target

    def attribute(self, stored_name: str, stored_value: bytes) -> tuple[bytes, bytes]:
        age, opened = decrypt((epoch.value_key for epoch in self.epochs), stored_value, 16)
        name, value = opened[1 : 1 + opened[0]], opened[1 + opened[0] :]
        require(stored_name == self.epochs[age].stored_attribute_name(name), "it is stored under another's name")
        return name, value

    def newest_form(self, name: bytes, stored_names: Collection[str]) -> str:
        """The stored attribute that claims the plain name."""
        return next(form for epoch in self.epochs if (form := epoch.stored_attribute_name(name)) in stored_names)
