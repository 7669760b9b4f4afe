"""An open vault's handle, which follows its user into other processes."""

import ctypes
import os
import threading
import weakref
from contextlib import AbstractContextManager, ExitStack

from . import _native
from ._native import Handle, library

_first_process = os.getpid()
_reopening = threading.RLock()


def is_forked() -> bool:
    return os.getpid() != _first_process


def _renew_lock() -> None:
    global _reopening
    _reopening = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


def reopening() -> AbstractContextManager[bool]:
    """Held while a forked child replaces a handle of its parent's."""
    return _reopening


class Session:
    def __init__(self, directory: bytes, secret: bytes, flags: int) -> None:
        # Resolved now, since a worker may run elsewhere.
        self.directory = os.path.realpath(directory) if directory else directory
        self.closed = False
        self._files: weakref.WeakSet[Handle] = weakref.WeakSet()
        self._handle = self._open(secret, flags)

    def _open(self, secret: bytes, flags: int) -> Handle:
        pointer = ctypes.c_void_p()
        library.gpucryptfs_vault_open(self.directory, secret, len(secret), flags, pointer)
        return Handle(pointer, library.gpucryptfs_vault_close)

    @staticmethod
    def _master_key_of(pointer: ctypes.c_void_p) -> bytes:
        key = ctypes.create_string_buffer(_native.MASTER_KEY_SIZE)
        library.gpucryptfs_vault_master_key(pointer, key)
        return key.raw

    def master_key(self) -> bytes:
        with self.use() as vault:
            return self._master_key_of(vault)

    def use(self) -> AbstractContextManager[ctypes.c_void_p]:
        if self.closed:
            raise ValueError("I/O operation on a closed vault")
        if self._handle.inherited:
            with reopening():
                if self._handle.inherited:
                    # For reading only: the parent stays the one writer.
                    flags = _native.VAULT_MASTER_KEY | _native.VAULT_ENGINES["cpu"]
                    self._handle = self._open(self._master_key_of(self._handle.pointer), flags)
        return self._handle.use()

    def open_file(self, path: bytes, flags: int) -> Handle:
        pointer = ctypes.c_void_p()
        with self.use() as vault:
            library.gpucryptfs_file_open(vault, path, flags, pointer)
            file = Handle(pointer, library.gpucryptfs_file_close)
            self._files.add(file)
        return file

    def close(self) -> None:
        self.closed = True
        with ExitStack() as stack:
            # This waits for files that are being opened. The library keeps the vault until the last file is closed.
            try:
                self._handle.close()
            finally:
                for file in list(self._files):
                    stack.callback(file.close)
