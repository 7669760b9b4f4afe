"""The files of a gpucryptfs vault, with no mount."""

from ._errors import DamageError, GpuError, SafetensorsError, WrongPasswordError
from ._file import File
from ._native import library as _library
from ._vault import Stat, Vault

__all__ = ["DamageError", "File", "GpuError", "SafetensorsError", "Stat", "Vault", "WrongPasswordError"]
__version__: str = _library.gpucryptfs_version().decode()
