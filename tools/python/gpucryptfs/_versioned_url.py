"""URLs that tell apart the contents of vaults, for Hugging Face's `datasets`.

It keeps a copy of each file under its URL alone, and never asks whether the file has changed. It makes that URL by
adding a name from `glob(detail=True)` to "gpucryptfs://", which is the only place where we can have a say.
"""

import re
from collections.abc import Callable

_SCHEME = "gpucryptfs://"
_VERSION = re.compile(rf"\A{_SCHEME}version-[0-9a-f]{{32}}@(/|\Z)")


class VersionedName(str):
    """An ordinary path, except that the URL made from it holds a version, of 32 hex digits."""

    version: Callable[[], str]

    def __new__(cls, path: str, version: Callable[[], str]) -> "VersionedName":
        name = super().__new__(cls, path)
        name.version = version
        return name

    def __radd__(self, prefix: str) -> str:
        return f"{prefix}version-{self.version()}@/{self}" if prefix == _SCHEME else prefix + str(self)

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def without_version(url: str) -> str:
    return _VERSION.sub(_SCHEME, url)
