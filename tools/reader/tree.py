"""Copies the live tree. It goes by descriptors and without recursion, since stored paths can be very long."""

import errno
import hmac
import os
import re
import stat
from collections.abc import Iterator

from basics import DIRECTORY, mac, names_in, number, open_regular
from files import StoredFile
from keys import Keys, KeySet
from names import ATTRIBUTE_PREFIX, Names
from output import Entry, Output
from problems import Report, tell


def leftover_markers(vault: bytes, keys: KeySet) -> Iterator[int]:
    for name in names_in(os.path.join(vault, b"markers")):
        if re.fullmatch(rb"[0-9a-f]{56}", name):
            marker = bytes.fromhex(name.decode())
            key = keys.header_keys.get(number(marker[:4]))
            if key and hmac.compare_digest(mac(key, b"gpucryptfs 1 marker" + bytes(4) + marker[:12])[:16], marker[12:]):
                yield number(marker[4:12])


class Tree:
    def __init__(self, vault: bytes, keys: Keys, report: Report) -> None:
        self.vault, self.keys, self.names, self.report = vault, keys.live(), Names(keys.name_key), report
        self.markers: set[int] = set()
        with report.going_on(b"markers"):
            self.markers = set(leftover_markers(vault, self.keys))
        if self.markers:
            tell("warning", vault, "a writer crashed or is at work, so some lengths and blank pages go unchecked")

    def listing(self, directory: int, prefix: bytes) -> list[tuple[bytes, bytes]]:
        """Each entry's plain path and stored name."""
        names = []
        for stored in map(os.fsencode, os.listdir(directory)):
            with self.report.going_on(prefix + stored):
                if name := self.names.name(stored, directory):
                    names.append(name)
                elif not stored.lower().startswith(b"side-"):
                    tell("note", prefix + stored, "a foreign name is left out")
        return [(prefix + plain, stored) for plain, stored in self.names.shown(names, not prefix).items()]

    def attributes(self, descriptor: int, path: bytes) -> Iterator[tuple[bytes, bytes]]:
        try:
            stored_names = os.listxattr(descriptor)
        except OSError as error:
            if error.errno != errno.ENOTSUP:
                raise
            return
        for stored in stored_names:
            if stored.startswith(ATTRIBUTE_PREFIX):
                with self.report.going_on(path + b", attribute " + os.fsencode(stored)):
                    yield self.names.attribute(stored, os.getxattr(descriptor, stored))

    def copy_to(self, output: Output) -> None:
        tree = os.path.join(self.vault, b"tree")
        if not os.path.lexists(tree):
            return
        root = os.open(tree, DIRECTORY)
        stack = [(root, self.listing(root, b""))]
        while stack:
            parent, waiting = stack[-1]
            if not waiting:
                os.close(stack.pop()[0])
                continue
            path, stored = waiting.pop()
            with self.report.going_on(path):
                found = os.lstat(stored, dir_fd=parent)
                link_group = (found.st_dev, found.st_ino) if found.st_nlink > 1 else None
                entry = Entry(path, found.st_mode, (found.st_atime_ns, found.st_mtime_ns), link_group)
                if stat.S_ISDIR(entry.mode):
                    directory = os.open(stored, DIRECTORY, dir_fd=parent)
                    stack.append((directory, []))
                    entry.attributes = list(self.attributes(directory, path))
                    output.add(entry)
                    stack[-1][1].extend(self.listing(directory, path + b"/"))
                elif stat.S_ISREG(entry.mode):
                    with open_regular(stored, parent) as file:
                        contents = StoredFile(file, self.keys, self.markers)
                        entry.size, entry.pieces = contents.size, contents.pieces()
                        entry.attributes = list(self.attributes(file.fileno(), path))
                        output.add(entry)
                else:
                    if stat.S_ISLNK(entry.mode):
                        entry.target = self.names.target(os.readlink(stored, dir_fd=parent), self.vault)
                    output.add(entry)
