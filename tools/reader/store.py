"""What a vault holds beside its files, and a reader needs in order to judge them."""

import hmac
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from basics import mac, names_in, number
from keys import Keys
from lists import Lists
from maps import MapFiles


@dataclass
class Markers:
    """The ids of the markers that count, for the headers of each version."""

    version_1: set[int] = field(default_factory=set)
    version_2: set[int] = field(default_factory=set)


class Store:
    def __init__(self, path: bytes, keys: Keys) -> None:
        self.path, self.keys = path, keys
        self.lists, self.maps = Lists(path, keys), MapFiles(path, keys)

    def marker_ids(self, label: bytes, length: int) -> Iterator[int]:
        live = self.keys.live()
        for name in names_in(os.path.join(self.path, b"markers")):
            if re.fullmatch(rb"[0-9a-f]{%d}" % (2 * length + 32), name):
                marker = bytes.fromhex(name.decode())
                generation, fields = number(marker[:4]), marker[:length]
                if generation in live.valid:
                    expected = mac(live.header_keys[generation], label + bytes(4) + fields)[:16]
                    if hmac.compare_digest(expected, marker[length:]):
                        yield number(marker[4:12])

    def markers(self) -> Markers:
        older = () if self.keys.demands_proof else self.marker_ids(b"gpucryptfs 1 marker", 12)
        return Markers(set(older), set(self.marker_ids(b"gpucryptfs 2 marker", 20)))
