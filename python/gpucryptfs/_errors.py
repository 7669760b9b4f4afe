"""The exceptions that Python lacks. All other failures are its own, such as FileNotFoundError."""


class WrongPasswordError(PermissionError):
    """The password or the key does not open the vault."""


class DamageError(OSError):
    """Stored data fails its check. The errno is EIO."""


class GpuError(OSError):
    """The GPU is absent, or has failed."""


class SafetensorsError(ValueError):
    """A safetensors file or index is malformed, or holds a type that cannot be loaded."""
