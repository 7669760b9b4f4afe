import io
import multiprocessing
import os
import pickle

import pytest

import gpucryptfs
from conftest import DATA, PASSWORD
from gpucryptfs.filesystem import VaultFileSystem


def start(method, target, *arguments):
    worker = multiprocessing.get_context(method).Process(target=target, args=arguments, daemon=True)
    worker.start()
    return worker


def finish(worker):
    worker.join(120)
    assert worker.exitcode == 0


def read_all(vault):
    assert vault.open("data").read() == DATA


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_vault_passes_to_a_worker(vault, method):
    read_all(vault)  # Starts the threads that a fork loses.
    finish(start(method, read_all, vault))


def size_of_data(vault):
    return vault.stat("data").st_size


def test_a_vault_passes_to_a_running_worker_and_leaves_no_descriptor(vault):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(size_of_data, [vault]) == len(DATA)
        before = len(os.listdir("/proc/self/fd"))
        assert pool.map(size_of_data, [vault] * 20, chunksize=1) == [len(DATA)] * 20
        # The last may still be closing.
        assert len(os.listdir("/proc/self/fd")) < before + 5


def test_no_key_gets_into_an_ordinary_pickle(directory):
    files = VaultFileSystem(directory, password=PASSWORD)
    for holder in (files, files.vault):
        with pytest.raises(TypeError, match="master key"):
            pickle.dumps(holder)


def test_open_files_survive_a_fork_and_writes_stay_the_parents(vault):
    def child():
        assert reader.read() == DATA[1000:]
        with pytest.raises(io.UnsupportedOperation):
            writer.write(b"child")
        writer.close()
        vault.close()

    with vault.open("data") as reader, vault.open("new", "wb") as writer:
        reader.read(1000)
        writer.write(b"before")
        finish(start("fork", child))
        writer.write(b" and after")
        assert reader.read(10) == DATA[1000:1010]
    assert vault.open("new").read() == b"before and after"


def test_a_child_never_reads_another_file_of_the_same_name(vault):
    with vault.open("data") as file:
        vault.open("other", "wb").close()
        vault.replace("other", "data")
        finish(start("fork", lambda: pytest.raises(OSError, file.read).match("replaced")))


def test_a_child_does_not_keep_the_writers_lock(vault, directory):
    may_end = multiprocessing.get_context("fork").Event()
    worker = start("fork", may_end.wait)
    vault.close()
    with gpucryptfs.Vault(directory, PASSWORD, writable=True) as again:
        again.remove("data")
    may_end.set()
    finish(worker)
