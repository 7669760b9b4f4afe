"""Takes a password or a recovery key from the user."""

import base64
import getpass
import hashlib
import json
import re
import sys
import unicodedata

from problems import WRONG_KEY, Stop

MOST_BYTES = 16384


def read_text(path: str) -> str:
    with open(path, "rb") as file:
        data = file.read(MOST_BYTES)
    return data.decode(json.detect_encoding(data), "replace")


def password(path: str | None) -> bytes:
    try:
        text = getpass.getpass() if path is None and sys.stdin.isatty() else read_text(path or "/dev/stdin")
        return unicodedata.normalize("NFC", re.split("[\r\n]", text)[0]).encode()
    except (EOFError, UnicodeError):
        raise Stop("no password could be read") from None


def recovery_key(path: str) -> bytes:
    """Finds the key by its checksum, among any other text."""
    letters = re.sub("[^A-Z2-7]", "", read_text(path).upper().translate(str.maketrans("018", "OIB")))
    for start in range(len(letters) - 55):
        found = base64.b32decode(letters[start : start + 56])
        if hashlib.sha256(b"gpucryptfs 1 recovery checksum" + found[:32]).digest()[:3] == found[32:]:
            return found[:32]
    raise Stop("the file holds no recovery key, or a mistyped one", WRONG_KEY)
