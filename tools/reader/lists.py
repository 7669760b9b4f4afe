"""The lists, which vouch for what cannot prove itself."""

import hmac
import os
import re
from functools import lru_cache

from basics import PAGE, derive, derive_2, mac, names_in, number, open_regular
from keys import Keys
from problems import Damage, require, tell

HEADER, CLAIM, ATTRIBUTE = b"\1", b"\2", b"\3"


class Lists:
    def __init__(self, vault: bytes, keys: Keys) -> None:
        self.directory = os.path.join(vault, b"lists")
        self.record_key = derive_2(keys.name_key, b"listed")
        self.page = lru_cache(4096)(self.read_page)
        # The MAC key and the number of pages of each copy that counts.
        self.copies: dict[bytes, tuple[bytes, int]] = {}
        try:
            for name in names_in(self.directory):
                if re.fullmatch(rb"[0-9a-f]{32}\.[12]", name):
                    generation = keys.generations.get(int(name[:2], 16))
                    if generation and not generation.is_retired:
                        key = derive_2(derive(generation.key, b"header key"), b"list")
                        self.copies[name] = key, os.lstat(os.path.join(self.directory, name)).st_size // PAGE
        except OSError as error:
            tell("warning", self.directory, error.strerror)

    def read_page(self, name: bytes, n: int) -> bytes:
        """A damaged page has no records, and the list's other copy stands in for it."""
        path, (key, pages) = os.path.join(self.directory, name), self.copies[name]
        try:
            with open_regular(path) as file:
                page = os.pread(file.fileno(), PAGE, PAGE * n)
            fields = bytes.fromhex(name[:32].decode()) + pages.to_bytes(8, "big") + n.to_bytes(8, "big")
            require(hmac.compare_digest(mac(key, fields + page[:-32]), page[-32:]), f"its page {n} fails its check")
            return page[:-32]
        except (Damage, OSError) as error:
            tell("warning", path, getattr(error, "strerror", error))
            return b""

    def have(self, kind: bytes, subject: bytes) -> bool:
        record = mac(self.record_key, kind + subject)[:16]
        found = (self.page(name, number(record[:4]) * pages >> 32) for name, (_, pages) in self.copies.items())
        return any(page.startswith(record, at) for page in found for at in range(0, len(page), 16))
