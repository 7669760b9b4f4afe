"""A vault's master key on its way to a worker.

Python never wipes the bytes that it frees, and a pickle is copied several times, so a key in either would end up in a
core file. Here it passes only through one buffer, which is wiped, and through the kernel.
"""

import ctypes
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import context, reduction, resource_sharer
from multiprocessing.connection import Connection
from typing import Any, TypeAlias

from ._native import MASTER_KEY_SIZE, library

KeyBuffer: TypeAlias = "ctypes.Array[ctypes.c_char]"

# The thread that hands descriptors to the other processes of this program, once they have shown its `authkey`.
_sharer: Any = resource_sharer._resource_sharer  # type: ignore[attr-defined]


@contextmanager
def empty() -> Iterator[KeyBuffer]:
    key = ctypes.create_string_buffer(MASTER_KEY_SIZE)
    try:
        yield key
    finally:
        ctypes.memset(key, 0, MASTER_KEY_SIZE)


@contextmanager
def of_vault(vault: ctypes.c_void_p) -> Iterator[KeyBuffer]:
    with empty() as key:
        library.gpucryptfs_vault_master_key(vault, key)
        yield key


class _KeyPipe:
    """Holds a key where it is neither dumped nor swapped, for as long as this object lives."""

    _ends: tuple[int, ...] = ()

    def __init__(self, vault: ctypes.c_void_p) -> None:
        self._ends = self.reading, self._writing = os.pipe()
        with of_vault(vault) as key:
            os.write(self._writing, key)

    def __del__(self) -> None:
        for end in self._ends:
            os.close(end)

    def copy_to(self, receiver: Connection) -> None:
        with empty() as key:
            os.readv(self.reading, [key])
            os.write(self._writing, key)
            os.write(receiver.fileno(), key)


class Sender:
    """Sends one vault's key."""

    def __init__(self) -> None:
        # All the messages of a process share a pipe, since many may be on their way, and some never arrive.
        self._pipes: weakref.WeakValueDictionary[int, _KeyPipe] = weakref.WeakValueDictionary()

    def send(self, vault: ctypes.c_void_p) -> Any:
        """Returns what to pickle in place of the key. It can be received once."""
        if starting := context.get_spawning_popen():
            pipe = _KeyPipe(vault)
            weakref.finalize(starting, lambda _: None, pipe)  # Keeps it until the worker has inherited it.
            return reduction.DupFd(pipe.reading)
        # A process that runs already must ask this one.
        waiting = [self._pipes.get(os.getpid()) or self._pipes.setdefault(os.getpid(), _KeyPipe(vault))]
        return _sharer.register(lambda receiver, _: waiting[0].copy_to(receiver), waiting.clear)


def receive(sent: Any, key: KeyBuffer) -> bool:
    """Returns False if the sender has ended."""
    if not isinstance(sent, tuple):
        with open(sent.detach(), "rb", buffering=0) as pipe:
            return pipe.readinto(key) == MASTER_KEY_SIZE
    try:
        with _sharer.get_connection(sent) as sender:
            return os.readv(sender.fileno(), [key]) == MASTER_KEY_SIZE
    except (FileNotFoundError, ConnectionError, EOFError):
        return False
