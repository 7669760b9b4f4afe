"""A file's map, which gives the stamp of each page, and the map files that hold the large ones."""

import os
from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from typing import NamedTuple

from basics import derive_2, mac, names_in, number, open_regular
from keys import Keys
from problems import Damage, require

VERSIONS = 1 << 48


class Stamp(NamedTuple):
    epoch: int
    version: int


class Unstamped(Enum):
    HOLE = 0
    VERSION_1 = 1


class Run(NamedTuple):
    first: int
    end: int
    stamp: Stamp | Unstamped


class Varints:
    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def byte(self) -> int:
        require(self.at < len(self.data), "its map ends too soon")
        self.at += 1
        return self.data[self.at - 1]

    def take(self) -> int:
        value = 0
        for shift in range(0, 64, 7):
            byte = self.byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                require(byte or not shift, "a number is not in its shortest form")
                return value
        raise Damage("a number is too long")

    def stamp(self, epoch: int) -> Stamp:
        version = self.take()
        require(version < VERSIONS and epoch < 1 << 16, "a stamp is out of range")
        return Stamp(epoch, version)

    def run(self, first: int, header_epoch: int | None) -> Run:
        end, kind = first + self.take(), self.take()
        if kind < 2:
            return Run(first, end, Unstamped(kind))
        epoch = header_epoch if kind == 2 else kind - 3
        if epoch is None:
            raise Damage("its map file names the header's epoch")
        return Run(first, end, self.stamp(epoch))


class Map:
    def __init__(self, counter: Stamp) -> None:
        self.counter = counter
        self.runs: list[Run] = []  # In order and with no gaps, from page 0.

    @property
    def covered(self) -> int:
        return self.runs[-1].end if self.runs else 0

    def split(self, page: int) -> int:
        """Makes a run start at the page, and gives the number of runs before it."""
        index = bisect_right(self.runs, page, key=lambda run: run.end)
        if index < len(self.runs) and (run := self.runs[index]).first < page:
            self.runs[index : index + 1] = run._replace(end=page), run._replace(first=page)
            index += 1
        return index

    def put(self, run: Run) -> None:
        require(run.first <= self.covered, "its map has a gap")
        if run.first < run.end:
            self.runs[self.split(run.first) : self.split(run.end)] = [run]

    def apply(self, frame: bytes) -> None:
        fields = Varints(frame)
        self.counter = fields.stamp(self.counter.epoch)
        covered = fields.take()
        del self.runs[self.split(covered) :]
        while fields.at < len(frame):
            self.put(fields.run(fields.take(), None))
        require(self.covered == covered, "its map covers the wrong pages")

    def run_at(self, page: int) -> Run:
        index = bisect_right(self.runs, page, key=lambda run: run.end)
        return self.runs[index] if index < len(self.runs) else Run(page, page + 1, self.counter)


class MapFiles:
    def __init__(self, vault: bytes, keys: Keys) -> None:
        self.directory, self.key = os.path.join(vault, b"maps"), derive_2(keys.content_salt, b"map")

    def frames(self, path: bytes, file_id: bytes, is_wanted: Callable[[bytes], bool]) -> list[bytes]:
        """The frames up to the wanted one, which vouches for them all, or none."""
        frames, chain = [], file_id
        with suppress(Damage, OSError), open_regular(path) as file:
            left = os.fstat(file.fileno()).st_size
            while len(length := file.read(4)) == 4 and 0 < number(length) <= (left := left - 4):
                frames.append(file.read(number(length)))
                left -= number(length)
                chain = mac(self.key, chain + length + frames[-1])
                if is_wanted(chain[:12]):
                    return frames
        return []

    def find(self, file_id: bytes, epoch: int, is_wanted: Callable[[bytes], bool]) -> Map | None:
        directory = os.path.join(self.directory, file_id.hex().encode())
        for name in names_in(directory):
            if frames := self.frames(os.path.join(directory, name), file_id, is_wanted):
                found = Map(Stamp(epoch, 0))
                for frame in frames:
                    found.apply(frame)
                return found
        return None
