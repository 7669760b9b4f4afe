"""Copies the live tree. It goes by descriptors and without recursion, since stored paths can be very long."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

from basics import DIRECTORY, open_regular
from files import StoredFile
from lists import ATTRIBUTE
from names import ATTRIBUTE_PREFIX, Names
from output import Entry, Output
from places import DIRECTORY_ID, FILE, SYMLINK, VOUCHER_PREFIX, Place
from problems import Report, require, tell
from store import Markers, Store

PARTIAL_PREFIX = b"gpucryptfs-partial-"
MISPLACED = "nothing proves that it belongs under this name"


class Waiting(NamedTuple):
    path: bytes
    stored: bytes
    place: Place


class Tree:
    def __init__(self, store: Store, report: Report) -> None:
        self.store, self.keys, self.names, self.report = store, store.keys.live(), Names(store.keys), report
        self.markers = Markers()
        with report.going_on(b"markers"):
            self.markers = store.markers()
        if self.markers != Markers():
            tell("warning", store.path, "a writer crashed or is at work, so its last changes may be missing")

    def is_proved(self, place: Place, kind: bytes, claim: bytes) -> bool:
        return not self.store.keys.demands_proof or place.proves(kind + claim, self.store.lists)

    def listing(self, directory: int, prefix: bytes, place: Place) -> list[Waiting]:
        names, vouchers = [], set()
        is_proved = cache(partial(self.is_proved, place, DIRECTORY_ID))
        for stored in map(os.fsencode, os.listdir(directory)):
            with self.report.going_on(prefix + stored):
                if stored.lower().startswith(VOUCHER_PREFIX):
                    vouchers.add(stored.lower())
                elif name := self.names.name(stored, directory):
                    with self.report.going_on(prefix + name.plain + name.suffix):
                        require(is_proved(name.directory_id), "nothing proves that it belongs in this directory")
                        names.append(name)
                elif not stored.lower().startswith(b"side-"):
                    tell("note", prefix + stored, "a foreign name is left out")
        main_id = min((name.directory_id for name in names), default=b"") if prefix else self.names.root_id
        waiting = []
        for shown, name in self.names.shown(names, main_id).items():
            is_first = name.age == len(self.names.epochs) - 1
            own = Place(name.directory_id, name.plain, self.names.epochs[name.age].place_key, vouchers, is_first)
            waiting.append(Waiting(prefix + shown, name.stored, own))
        return waiting

    def attributes(self, owner: int, path: bytes, belongs: Callable[[bytes], bool]) -> Iterator[tuple[bytes, bytes]]:
        """`belongs` judges a nonce."""
        try:
            stored_names = os.listxattr(owner)
        except OSError as error:
            if error.errno != errno.ENOTSUP:
                raise
            return
        for stored in stored_names:
            if stored.startswith(ATTRIBUTE_PREFIX):
                with self.report.going_on(path + b", attribute " + os.fsencode(stored)):
                    stored_value = os.getxattr(owner, stored)
                    name, value = self.names.attribute(stored, stored_value)
                    if stored == self.names.newest_form(name, stored_names):
                        require(belongs(stored_value[:16]), "nothing proves that it belongs to this entry")
                        yield name, value

    def belongs_to_file(self, file_id: bytes, nonce: bytes) -> bool:
        is_own = nonce.startswith(file_id[:8])
        return is_own or not self.store.keys.demands_proof or self.store.lists.have(ATTRIBUTE, file_id + nonce)

    def belongs_to_directory(self, place: Place, nonce: bytes) -> bool:
        return self.is_proved(place, DIRECTORY_ID, nonce[:8])

    def copy_file(self, entry: Entry, found: Waiting, parent: int, output: Output) -> None:
        with open_regular(found.stored, parent) as file:
            contents = StoredFile(file, self.keys, self.store, self.markers)
            is_partial = found.place.name.startswith(PARTIAL_PREFIX)
            require(is_partial or self.is_proved(found.place, FILE, contents.id + contents.place_tag), MISPLACED)
            entry.size, entry.pieces = contents.size, contents.pieces()
            belongs = partial(self.belongs_to_file, contents.id)
            entry.attributes = list(self.attributes(file.fileno(), entry.path, belongs))
            output.add(entry)

    def copy_to(self, output: Output) -> None:
        tree = os.path.join(self.store.path, b"tree")
        if not os.path.lexists(tree):
            return
        root = os.open(tree, DIRECTORY)
        stack = [(root, self.listing(root, b"", Place(self.names.root_id, b"", b"")))]
        while stack:
            parent, waiting = stack[-1]
            if not waiting:
                os.close(stack.pop()[0])
                continue
            path, stored, place = found = waiting.pop()
            with self.report.going_on(path):
                status = os.lstat(stored, dir_fd=parent)
                link_group = (status.st_dev, status.st_ino) if status.st_nlink > 1 else None
                entry = Entry(path, status.st_mode, (status.st_atime_ns, status.st_mtime_ns), link_group)
                if stat.S_ISDIR(entry.mode):
                    directory = os.open(stored, DIRECTORY, dir_fd=parent)
                    stack.append((directory, []))
                    entry.attributes = list(self.attributes(directory, path, partial(self.belongs_to_directory, place)))
                    output.add(entry)
                    stack[-1][1].extend(self.listing(directory, path + b"/", place))
                elif stat.S_ISREG(entry.mode):
                    self.copy_file(entry, found, parent, output)
                else:
                    if stat.S_ISLNK(entry.mode):
                        nonce, entry.target = self.names.target(os.readlink(stored, dir_fd=parent), self.store.path)
                        require(self.is_proved(place, SYMLINK, nonce), MISPLACED)
                    output.add(entry)
