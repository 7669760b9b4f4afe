"""A vault as an fsspec filesystem, for pandas, pyarrow, zarr and the like."""

import contextlib
import os
import posixpath
import shutil
import stat
from typing import Any

from fsspec import AbstractFileSystem

from ._file import File
from ._native import AnyPath
from ._vault import Vault

_TYPES = {stat.S_IFREG: "file", stat.S_IFDIR: "directory"}


class VaultFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """`vault` is an open Vault, or a directory to open with the other options, which are Vault's."""

    protocol = "gpucryptfs"
    root_marker = ""
    # A cached instance would keep the vault unlocked, and its writer's lock, for ever.
    cachable = False

    def __init__(self, vault: Vault | AnyPath, **options: Any) -> None:
        super().__init__()
        # fsspec passes on options of its own.
        options = {key: value for key, value in options.items() if key not in ("asynchronous", "auto_mkdir")}
        self.vault = vault if isinstance(vault, Vault) else Vault(vault, **options)

    def __reduce__(self) -> tuple[type["VaultFileSystem"], tuple[Vault]]:
        # fsspec's own would write the password into the pickle.
        return type(self), (self.vault,)

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(item) for item in path]
        return super()._strip_protocol(path).lstrip("/")

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        path = self._strip_protocol(path)
        found = self.vault.stat(path, follow_symlinks=False)
        is_link = stat.S_ISLNK(found.st_mode)
        if is_link:
            with contextlib.suppress(OSError):
                found = self.vault.stat(path)
        kind = _TYPES.get(stat.S_IFMT(found.st_mode), "other")
        return {"name": path, "size": found.st_size, "type": kind, "mtime": found.st_mtime, "islink": is_link}

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        path = self._strip_protocol(path)
        is_directory = self.info(path)["type"] == "directory"
        names = [posixpath.join(path, name) for name in self.vault.listdir(path)] if is_directory else [path]
        return [self.info(name) for name in names] if detail else names

    def _open(self, path: str, mode: str = "rb", autocommit: bool = True, **_: Any) -> File:
        if not autocommit:
            raise NotImplementedError("a vault has no transactions")
        if not mode.startswith("r"):
            self.makedirs(self._parent(path), exist_ok=True)
        return self.vault.open(self._strip_protocol(path), mode)

    def mkdir(self, path: str, create_parents: bool = True, **_: Any) -> None:
        if create_parents:
            self.makedirs(self._parent(path), exist_ok=True)
        self.vault.mkdir(self._strip_protocol(path))

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        if exist_ok and self.isdir(path):
            return
        try:
            self.mkdir(path)
        except FileExistsError:
            if not (exist_ok and self.isdir(path)):
                raise

    def rm_file(self, path: str) -> None:
        self.vault.remove(self._strip_protocol(path))

    def rmdir(self, path: str) -> None:
        # The slash makes anything else an error.
        self.vault.remove(self._strip_protocol(path) + "/")

    def rm(self, path: str | list[str], recursive: bool = False, maxdepth: int | None = None) -> None:
        # fsspec's own would go through symlinks to directories.
        if maxdepth is not None:
            raise NotImplementedError("a vault removes whole trees only")
        for match in self.expand_path(path):
            self._remove_tree(match) if recursive else self.rm_file(match)

    def _remove_tree(self, path: str) -> None:
        if stat.S_ISDIR(self.vault.stat(path, follow_symlinks=False).st_mode):
            for name in self.vault.listdir(path):
                self._remove_tree(posixpath.join(path, name))
        if path:
            self.vault.remove(path)

    def cp_file(self, path1: str, path2: str, **_: Any) -> None:
        if self.isdir(path1):
            return self.makedirs(path2, exist_ok=True)
        with self._open(path1) as source:
            if self.exists(path2) and self.vault.stat(source.name) == self.vault.stat(self._strip_protocol(path2)):
                raise shutil.SameFileError(f"{os.fspath(path1)!r} and {os.fspath(path2)!r} are the same file")
            with self._open(path2, "wb") as target:
                shutil.copyfileobj(source, target, 2**20)
