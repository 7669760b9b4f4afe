"""No key is in the core file of a program that has a vault open."""

import ctypes
import importlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import gpucryptfs
from conftest import PASSWORD, run

HERE = Path(__file__).parent
PR_GET_DUMPABLE = 3


@pytest.fixture
def reader(monkeypatch):
    """Imports a part of the second reader, which works the keys out by itself."""
    monkeypatch.syspath_prepend(HERE.parents[1] / "tools/reader")
    return importlib.import_module


def keys_of(directory, reader):
    derive = reader("basics").derive
    config = reader("config").read_config(os.fsencode(directory))
    master_key = reader("config").master_key(config, "password", PASSWORD.encode())
    keys = reader("keys").Keys(config, master_key)
    generation, live = keys.generations[1], keys.live()
    found = {
        "password's key": reader("config").slot_key(config["slots"][0], PASSWORD.encode()),
        "master key": master_key,
        "config keys": derive(master_key, b"config keys"),
        "name key": keys.name_key,
        "content salt": keys.content_salt,
        "generation key": generation.key,
        "header key": live.header_keys[1],
        "sealing key": derive(generation.key, b"private key"),
        "attribute names": derive(keys.name_key, b"attribute names"),
        "entry names": derive(keys.name_key, b"entry names", 64),
    }
    numbers = generation.private_key.private_numbers()
    for name in ("p", "q", "dmp1", "dmq1", "iqmp"):
        number = getattr(numbers, name)
        found[name] = number.to_bytes(128, "big")
        found[f"{name} in words"] = number.to_bytes(128, "little")
        # As OpenSSL holds it for AVX-512.
        limbs = [number >> shift & (2**52 - 1) for shift in range(0, 19 * 52, 52)]
        found[f"{name} in 52 bits"] = b"".join(limb.to_bytes(8, "little") for limb in limbs)
    for path in (directory / "tree").iterdir():
        with open(path, "rb") as stored:
            header = stored.read(48 + live.wrapped_length)
        secret = found[f"secret of {path.name}"] = live.unwrappers[1](header[48:])
        info = b"file" + header[16:32] + live.cipher + bytes(4)
        found[f"key of {path.name}"] = reader("basics").derive_2(secret, info, 32, keys.content_salt)
    return found


def filled_pages(core):
    """Most of a core is the unused part of stacks."""
    blank = bytes(4096)
    with open(core, "rb") as file:
        return b"".join(page for page in iter(lambda: file.read(len(blank)), b"") if page != blank)


@pytest.mark.parametrize("who", ["opener", "parent", "spawn", "fork", "C"])
def test_a_core_holds_no_key(directory, tmp_path, reader, who):
    if not Path("/proc/sys/kernel/core_pattern").read_text().startswith("core"):
        pytest.skip("cores go elsewhere")
    # With one arena, malloc reserves less memory for the core to hold.
    environment = os.environ | {"PYTHONPATH": os.path.dirname(gpucryptfs.__path__[0]), "MALLOC_ARENA_MAX": "1"}
    command = [sys.executable, HERE / "crashing_host.py", directory, PASSWORD, who]
    if who == "C":
        library = Path(shutil.which("gpucryptfs")).parents[1] / "lib/libgpucryptfs.so.1"
        headers = HERE.parents[1] / "library"
        run("cc", HERE / "consumer/crashing.c", "-I", headers, library, "-o", tmp_path / "host")
        command = [tmp_path / "host", directory, PASSWORD]
    ending = subprocess.run(command, cwd=tmp_path, env=environment, timeout=120, check=False)
    assert ending.returncode == (0 if who in ("spawn", "fork") else -signal.SIGABRT)
    core = next(tmp_path.glob("core*"), None)
    if core is None:
        pytest.skip("no program dumps core here")
    memory = filled_pages(core)
    core.unlink()
    assert PASSWORD.encode() in memory  # Which the program holds itself.
    # The start of a freed block is overwritten, and a register holds only a part.
    leaked = [name for name, key in keys_of(directory, reader).items() if key[:16] in memory or key[-16:] in memory]
    assert leaked == []


def test_the_program_stays_free_to_dump_core(vault):
    vault.open("data").read()
    assert ctypes.CDLL(None).prctl(PR_GET_DUMPABLE, 0, 0, 0, 0) == 1
