"""An open vault's handle, which follows its user into other processes."""

import ctypes
import os
import threading
import weakref
from contextlib import AbstractContextManager, ExitStack

from . import _master_key, _native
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
    def __init__(self, directory: bytes, secret: "bytes | _master_key.KeyBuffer", flags: int) -> None:
        # Resolved now, since a worker may run elsewhere.
        self.directory = os.path.realpath(directory) if directory else directory
        self.closed = False
        # Of a file that was dropped without being closed, so that nobody could be told.
        self.unreported: OSError | None = None
        self._files: weakref.WeakSet[Handle] = weakref.WeakSet()
        self._handle = self._open(secret, flags)

    def _open(self, secret: "bytes | _master_key.KeyBuffer", flags: int) -> Handle:
        handle = Handle(library.gpucryptfs_vault_close)
        try:
            library.gpucryptfs_vault_open(self.directory, secret, len(secret), flags, handle.pointer)
        except BaseException:
            handle.close()  # Now, since a traceback that is kept would keep the writer's lock.
            raise
        return handle

    def use(self) -> AbstractContextManager[ctypes.c_void_p]:
        if self.closed:
            raise ValueError("I/O operation on a closed vault")
        if self._handle.inherited:
            with reopening():
                if self._handle.inherited:
                    # For reading only: the parent stays the one writer.
                    flags = _native.VAULT_MASTER_KEY | _native.VAULT_ENGINES["cpu"]
                    with _master_key.of_vault(self._handle.pointer) as key:
                        self._handle = self._open(key, flags)
        return self._handle.use()

    def open_file(self, path: bytes, flags: int) -> Handle:
        file = Handle(library.gpucryptfs_file_close)
        with self.use() as vault:
            self._files.add(file)
            library.gpucryptfs_file_open(vault, path, flags, file.pointer)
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
        unreported, self.unreported = self.unreported, None
        if unreported is not None:
            raise unreported
