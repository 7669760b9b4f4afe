"""Uses a vault, and then dumps core: crashing_host.py VAULT PASSWORD WHO, where WHO is the process that does."""

import multiprocessing
import os
import pickle
import resource
import sys
from multiprocessing.reduction import ForkingPickler

import gpucryptfs


def crash():
    resource.setrlimit(resource.RLIMIT_CORE, (resource.getrlimit(resource.RLIMIT_CORE)[1],) * 2)
    os.abort()


def read(vault, crashes):
    file = vault.open("data")
    file.read()
    vault.listdir()
    if crashes:
        crash()


if __name__ == "__main__":
    directory, password, who = sys.argv[1:]
    vault = gpucryptfs.Vault(directory, password, writable=True, engine="cpu")
    if who == "opener":
        crash()
    written = vault.open("new", "wb")
    written.write(bytes(2**21))
    written.flush()
    read(vault, False)
    worker = multiprocessing.get_context("fork" if who == "fork" else "spawn").Process(
        target=read, args=(vault, who != "parent")
    )
    worker.start()
    worker.join()
    if who == "parent":
        pickle.loads(ForkingPickler.dumps(vault))  # As to a worker that runs already.
        crash()
