"""A stored file: its header, its length and its pages."""

import errno
import hmac
import os
import struct
from collections.abc import Collection, Iterator
from typing import BinaryIO

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from basics import derive, mac
from keys import KeySet
from problems import Damage, require

PAGE, DATA = 4096, 4064
HAS_HAD_HOLES = 1
CBC = b"\2"


def is_blank(data: bytes) -> bool:
    return data == bytes(len(data))


class StoredFile:
    def __init__(self, file: BinaryIO, keys: KeySet, leftover_markers: Collection[int] = ()) -> None:
        self.file = file
        self.header_size = 80 + (keys.wrapped_length + 15) // 16 * 16
        stored_size = os.fstat(file.fileno()).st_size
        pages, tail = divmod(stored_size, PAGE)
        self.size = min(self.start(pages - 1) + tail, self.start(pages))
        first = os.pread(file.fileno(), PAGE, 0)
        header = first[: self.header_size]
        self.has_header = len(first) == PAGE and not is_blank(header)
        if not self.has_header:
            require(leftover_markers, "its header is missing")
            return

        fields = struct.unpack_from(">4sHHII16sQQ", header)
        magic, version, flags, key_set, generation, file_id, recorded, marker = fields
        require((magic, version, key_set) == (b"GCFS", 1, keys.id) and flags <= HAS_HAD_HOLES, "its header is foreign")
        require(generation in keys.header_keys, "its generation is not valid")
        expected = mac(keys.header_keys[generation], header[:-32])
        require(hmac.compare_digest(expected, header[-32:]), "its header fails its check")
        secret = keys.unwrappers[generation](header[48 : 48 + keys.wrapped_length])
        page_keys = derive(secret, b"file" + file_id + keys.cipher, 64 if keys.cipher == CBC else 32, keys.content_salt)
        self.cbc = algorithms.AES(page_keys[:32]) if keys.cipher == CBC else None
        self.gcm = AESGCM(page_keys[-32:])

        recorded_stored_size = self.stored_size_of(recorded)
        agrees = stored_size == recorded_stored_size and (recorded > 0 or is_blank(first[self.header_size :]))
        tolerated = marker in leftover_markers or (leftover_markers and stored_size >= recorded_stored_size)
        require(agrees or tolerated, "its length differs from its recorded length")
        self.blank_from = 0 if flags or marker in leftover_markers else recorded if leftover_markers else self.size

    def start(self, page: int) -> int:
        return max(0, DATA * page - self.header_size)

    def page_of(self, offset: int) -> int:
        return (offset + self.header_size) // DATA

    def stored_size_of(self, size: int) -> int:
        last = self.page_of(size - 1)
        return PAGE * (last + 1) + size - self.start(last)

    def page(self, n: int) -> bytes | None:
        """The plain bytes in use, or None for a blank page that reads as zeros."""
        skipped = 0 if n else self.header_size
        stored = os.pread(self.file.fileno(), PAGE - skipped, PAGE * n + skipped)
        require(len(stored) == PAGE - skipped, "it was cut while it was read")
        if is_blank(stored) and self.start(n) >= self.blank_from:
            return None
        iv, data, tag, position = stored[:16], stored[16:-16], stored[-16:], n.to_bytes(8, "big")
        try:
            if self.cbc:
                self.gcm.decrypt(iv, tag, position + bytes(8) + data)
                plain = Cipher(self.cbc, modes.CBC(iv)).decryptor().update(data)
            else:
                plain = self.gcm.decrypt(iv, data + tag, position)
        except InvalidTag:
            raise Damage(f"the page at byte {self.start(n)} fails its check") from None
        return plain[: self.size - self.start(n)]

    def pieces(self) -> Iterator[tuple[int, bytes]]:
        """Offsets and data of all but the holes."""
        n = 0
        while self.has_header and self.start(n) < self.size:
            data = self.page(n)
            if data is not None:
                yield self.start(n), data
            n += 1
            if data is None:  # Then every later blank page is allowed too, so the store's holes need no reading.
                try:
                    n = os.lseek(self.file.fileno(), PAGE * n, os.SEEK_DATA) // PAGE
                except OSError as error:
                    if error.errno == errno.ENXIO:
                        return

    def read(self, offset: int, length: int) -> bytes:
        require(self.has_header and offset + length <= self.size, "it ends too soon")
        pages = range(self.page_of(offset), self.page_of(offset + length - 1) + 1)
        data = b"".join(self.page(n) or bytes(self.start(n + 1) - self.start(n)) for n in pages)
        return data[offset - self.start(pages.start) :][:length]
