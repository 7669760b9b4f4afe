"""A vault as an fsspec filesystem, for pandas, pyarrow, zarr and the like."""

import contextlib
import errno
import os
import posixpath
import shutil
import stat
from pathlib import PurePosixPath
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

    def mv(
        self, path1: str | list[str], path2: str | list[str], recursive: bool = False, maxdepth: int | None = None, **_: Any
    ) -> None:
        # fsspec's own copies, and then removes the source with whatever it holds by then. This renames each file that
        # the copy would take, and removes only the directories that are left empty.
        if path1 == path2:
            return
        planner = _CopyPlanner(self.vault)
        planner.copy(path1, path2, recursive=recursive, maxdepth=maxdepth, on_error="raise")
        if not planner.files and not planner.directories and isinstance(path1, str) and self.isdir(path1):
            raise IsADirectoryError(errno.EISDIR, "moving a directory needs recursive=True", path1)
        for source, target in planner.directories.items():
            if not source or target.startswith(source + "/"):
                raise OSError(errno.EINVAL, "cannot move a directory into itself", source, None, target)
        for target in planner.directories.values():
            self.makedirs(target, exist_ok=True)
        for source, target in planner.files.items():
            self.makedirs(self._parent(target), exist_ok=True)
            self.vault.replace(source, target)
        for source in sorted(planner.directories.keys() - planner.directories.values(), reverse=True):
            if not self.vault.listdir(source):
                self.rmdir(source)

    def cp_file(self, path1: str, path2: str, **_: Any) -> None:
        if self.isdir(path1):
            return self.makedirs(path2, exist_ok=True)
        with self._open(path1) as source:
            if self.exists(path2) and self.vault.stat(source.name) == self.vault.stat(self._strip_protocol(path2)):
                raise shutil.SameFileError(f"{os.fspath(path1)!r} and {os.fspath(path2)!r} are the same file")
            with self._open(path2, "wb") as target:
                shutil.copyfileobj(source, target, 2**20)


class _CopyPlanner(VaultFileSystem):
    """Notes what `copy` would put where, and changes nothing. A symlink counts as a file."""

    def __init__(self, vault: Vault) -> None:
        super().__init__(vault)
        self.files: dict[str, str] = {}
        self.directories: dict[str, str] = {}

    def ls(self, path: str, detail: bool = True, **options: Any) -> list[Any]:
        entries = super().ls(path, detail, **options)
        return [{**entry, "type": "file"} if entry["islink"] else entry for entry in entries] if detail else entries

    def cp_file(self, path1: str, path2: str, **_: Any) -> None:
        source, target = self._strip_protocol(path1), self._strip_protocol(path2)
        # A symlink to a directory that was itself named has been walked, but it moves alone.
        if any(parent.as_posix() in self.files for parent in PurePosixPath(source).parents):
            return
        is_directory = stat.S_ISDIR(self.vault.stat(source, follow_symlinks=False).st_mode)
        (self.directories if is_directory else self.files)[source] = target
