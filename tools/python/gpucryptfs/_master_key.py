"""A vault's master key on its way to a worker.

Python never wipes the bytes that it frees, and a pickle is copied several times, so a key in either would end up in a
core file. Here it passes only through one buffer, which is wiped, and through a pipe.
"""

import ctypes
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import context, reduction
from typing import Any, TypeAlias

from ._native import MASTER_KEY_SIZE, library

KeyBuffer: TypeAlias = "ctypes.Array[ctypes.c_char]"


@contextmanager
def _buffer() -> Iterator[KeyBuffer]:
    key = ctypes.create_string_buffer(MASTER_KEY_SIZE)
    try:
        yield key
    finally:
        ctypes.memset(key, 0, MASTER_KEY_SIZE)


@contextmanager
def of_vault(vault: ctypes.c_void_p) -> Iterator[KeyBuffer]:
    with _buffer() as key:
        library.gpucryptfs_vault_master_key(vault, key)
        yield key


def send(vault: ctypes.c_void_p) -> Any:
    """Returns what to pickle in place of the key. It can be received once, while this process lives."""
    reading, writing = os.pipe()
    try:
        with open(writing, "wb", buffering=0) as pipe, of_vault(vault) as key:
            pipe.write(key)
        return reduction.DupFd(reading)
    finally:
        # A worker that is starting inherits this very descriptor. One that runs already fetches a duplicate.
        if starting := context.get_spawning_popen():
            weakref.finalize(starting, os.close, reading)
        else:
            os.close(reading)


@contextmanager
def receive(sent: Any) -> Iterator[KeyBuffer]:
    with _buffer() as key, open(sent.detach(), "rb", buffering=0) as pipe:
        pipe.readinto(key)
        yield key
