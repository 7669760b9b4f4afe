"""Checks that an entry belongs at its place: by itself, by a voucher or by a list."""

from collections.abc import Collection
from dataclasses import dataclass

from basics import mac
from lists import CLAIM, Lists
from names import to_base32

FILE, SYMLINK, DIRECTORY_ID = b"\1", b"\2", b"\3"
VOUCHER_PREFIX = b"place-"
# For each type of claim: how many of its last bytes are a tag of the bytes before them.
TAG_LENGTHS = {FILE: 6, SYMLINK: 6, DIRECTORY_ID: 4}


@dataclass
class Place:
    directory_id: bytes
    name: bytes  # Empty for the root.
    key: bytes  # Of the stored name's epoch.
    vouchers: Collection[bytes] = ()
    is_of_first_epoch: bool = True

    def __bytes__(self) -> bytes:
        return self.directory_id + bytes([len(self.name)]) + self.name

    def tag(self, data: bytes) -> bytes:
        return mac(self.key, bytes(self) + data)

    def proves(self, claim: bytes, lists: Lists) -> bool:
        if self.name:
            length = TAG_LENGTHS[claim[:1]]
            if self.tag(claim[:-length]).startswith(claim[-length:]):
                return True
            if VOUCHER_PREFIX + to_base32(self.tag(b"\0")[:10] + self.tag(b"\4" + claim)[:15]) in self.vouchers:
                return True
        elif claim == DIRECTORY_ID + self.directory_id:
            return True
        return lists.have(CLAIM, bytes(self) + claim + (b"" if self.is_of_first_epoch else self.tag(b"\0")[:10]))
