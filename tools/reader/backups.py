"""Finds snapshots, and copies one out of its key's packs."""

import io
import os
import re
import stat
from collections.abc import Iterator
from functools import lru_cache

import zstandard

from basics import derive, mac, names_in, number, open_regular
from files import StoredFile
from names import is_plain_name
from output import Entry, Output
from problems import Damage, Report, escape, require
from store import Store

LARGEST_CHUNK = 4 << 20


class Fields:
    """Takes fields from a run of bytes that comes in blocks."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self.blocks, self.block, self.taken = blocks, io.BytesIO(), 0

    def take(self, length: int) -> bytes:
        data = bytearray(self.block.read(length))
        while len(data) < length:
            require(self.has_more(), "it ends too soon")
            data += self.block.read(length - len(data))
        self.taken += length
        return bytes(data)

    def has_more(self) -> bool:
        if self.block.tell() == len(self.block.getvalue()):
            self.block = io.BytesIO(next(self.blocks, b""))
        return bool(self.block.getvalue())

    def number(self, length: int) -> int:
        return number(self.take(length))

    def text(self) -> bytes:
        length = self.number(4)
        require(length <= 16 << 20, "a text is too long")
        return self.take(length)

    def texts(self) -> list[bytes]:
        return [self.text() for _ in range(self.number(4))]

    def time(self) -> int:
        return int.from_bytes(self.take(8), "big", signed=True) * 10**9 + self.number(4)


def expand(stored: bytes, size: int) -> bytes:
    require(0 < len(stored) <= size <= LARGEST_CHUNK, "a size is out of range")
    try:
        data = stored if len(stored) == size else zstandard.ZstdDecompressor().stream_reader(stored).read(size + 1)
    except zstandard.ZstdError:
        raise Damage("compressed data is invalid") from None
    require(len(data) == size, "compressed data has the wrong size")
    return data


class BackupKey:
    def __init__(self, store: Store, name: bytes) -> None:
        key_id, keys = int(name, 16), store.keys
        self.directory = os.path.join(store.path, b"backups", name)
        self.keys = keys.backup(key_id)
        self.id_key = derive(keys.set_secret(key_id), b"chunk ids")
        self.later_id_keys = keys.later_id_keys(key_id)
        self.places: dict[bytes, list[tuple[bytes, int, int, int]]] = {}
        self.open = lru_cache(16)(lambda path: StoredFile(open_regular(path), self.keys, store))

    def paths(self, folder: bytes) -> list[bytes]:
        names = names_in(os.path.join(self.directory, folder))
        return [os.path.join(self.directory, folder, name) for name in names if re.fullmatch(rb"[0-9a-f]{32}", name)]

    def fields(self, path: bytes, kind: bytes) -> Fields:
        file = self.open(path)
        fields = Fields(file.read(at, min(4064, file.size - at)) for at in range(0, file.size, 4064))
        require(fields.text() == kind + b" " + os.path.basename(path), "it holds another name")
        return fields

    def list_pack(self, path: bytes) -> None:
        fields = self.fields(path, b"pack")
        count = fields.number(4)
        require(count <= 65536, "it has too many chunks")
        offset = fields.taken + 40 * count
        for _ in range(count):
            chunk_id, size, stored_size = fields.take(32), fields.number(4), fields.number(4)
            require(stored_size <= LARGEST_CHUNK, "a size is out of range")
            self.places.setdefault(chunk_id, []).append((path, offset, size, stored_size))
            offset += stored_size

    def chunk(self, chunk_id: bytes, length: int) -> bytes:
        problem = "a chunk is in no pack"
        for path, offset, size, stored_size in self.places.get(chunk_id, []):
            try:
                data = expand(self.open(path).read(offset, stored_size), size)
                first_id = mac(self.id_key, data)
                ids = [first_id, *(mac(key, first_id) for key in self.later_id_keys)]
                require(chunk_id in ids and size == length, "a chunk's id or size is wrong")
                return data
            except (Damage, OSError) as error:
                problem = f"in '{escape(path)}', {getattr(error, 'strerror', error)}"
        raise Damage(problem)


class Snapshot:
    def __init__(self, key: BackupKey, path: bytes) -> None:
        self.key, self.path, self.id = key, path, os.path.basename(path).decode()
        self.fields = fields = key.fields(path, b"snapshot")
        self.time, self.host, self.tags, self.sources = fields.time(), fields.text(), fields.texts(), fields.texts()
        self.files, self.size = fields.number(8), fields.number(8)

    def frames(self) -> Iterator[bytes]:
        while size := self.fields.number(4):
            yield expand(self.fields.text(), size)

    def pieces(self, chunks: list[tuple[int, int, bytes]], size: int) -> Iterator[tuple[int, bytes]]:
        end = 0
        for offset, length, chunk_id in chunks:
            require(end <= offset <= size - length < 1 << 63, "its chunks overlap or pass its end")
            end = offset + length
            yield offset, self.key.chunk(chunk_id, length)

    def entries(self) -> Iterator[Entry]:
        run = Fields(self.frames())
        while run.has_more():
            path, mode, _owners, modified, accessed = run.text(), run.number(4), run.take(8), run.time(), run.time()
            size, _device, link_group = run.number(8), run.take(8), run.number(8)
            target, texts = run.text(), run.texts()
            require(len(texts) % 2 == 0, "an attribute has no value")
            attributes = list(zip(texts[::2], texts[1::2], strict=True))
            chunks = [(run.number(8), run.number(4), run.take(32)) for _ in range(run.number(8))]
            pieces = self.pieces(chunks, size)
            yield Entry(path, mode, (accessed, modified), link_group, size, target, attributes, pieces)

    def copy_to(self, output: Output) -> None:
        for path in self.key.paths(b"packs"):
            with output.report.going_on(path):
                self.key.list_pack(path)
        with output.report.going_on(self.path):
            for entry in self.entries():
                with output.report.going_on(entry.path):
                    require(all(map(is_plain_name, entry.path.split(b"/"))), "its path is invalid")
                    require(entry.target or not stat.S_ISLNK(entry.mode), "its target is empty")
                    texts = [entry.target, *(name for name, _ in entry.attributes)]
                    require(b"\0" not in b"".join(texts), "its target or an attribute's name holds a zero byte")
                    output.add(entry)


def snapshots(store: Store, report: Report, id_start: bytes = b"") -> Iterator[Snapshot]:
    for name in names_in(os.path.join(store.path, b"backups")):
        if re.fullmatch(rb"[0-9a-f]{8}", name):
            with report.going_on(os.path.join(store.path, b"backups", name)):
                key = BackupKey(store, name)
                for path in key.paths(b"snapshots"):
                    if os.path.basename(path).startswith(id_start):
                        with report.going_on(path):
                            yield Snapshot(key, path)
