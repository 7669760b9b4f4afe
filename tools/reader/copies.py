"""Chooses among the config and its further copies."""

from contextlib import suppress

from config import COPIES, Json, copies_in, has_ended_upgrade, master_key
from keys import Keys
from problems import DAMAGED, Damage, Stop, tell


def history(config: Json) -> set[object]:
    """The steps that no later revision undoes, as far as they show without a key."""
    steps: set[object] = {("epoch", epoch["id"]) for epoch in config.get("epochs", []) if epoch["id"]}
    steps |= {generation["rsa_modulus"] for generation in config["generations"]}
    steps |= {("revoked", key["id"]) for key in config.get("write_only_keys", []) if "revoked_under" in key}
    return steps | {("stage", stage) for stage in range(config["format"] + has_ended_upgrade(config))}


def unlock(vault: bytes, config: Json, kind: str, credential: bytes) -> Keys:
    copies = {path: copy for path, copy in copies_in(vault).items() if copy["vault_id"] == config["vault_id"]}
    keys, refusal = None, Stop("")
    try:
        keys = Keys(config, master_key(config, kind, credential))
    except Stop as error:
        if error.status == DAMAGED:
            raise
        refusal = error  # An interrupted change may have brought a new password to a copy alone.
    for path, copy in copies.items():
        if copy["format"] > 1 and copy["revision"] > config["revision"] and history(copy) >= history(config):
            with suppress(Damage, Stop):
                later = Keys(copy, master_key(copy, kind, credential))
                if not keys or keys.epochs.items() <= later.epochs.items():
                    tell("note", path, f"it is a later revision than {COPIES[0].decode()}, and is used")
                    config, keys = copy, later
    if not keys:
        raise refusal
    for path, copy in copies.items():
        if has_ended_upgrade(copy) and not has_ended_upgrade(config):
            tell("warning", path, "it shows that the upgrade has ended")
            raise Stop("the config is from before the end of the vault's upgrade", DAMAGED)
        if copy["format"] > 1 and (copy["revision"] > config["revision"] or not history(copy) <= history(config)):
            tell("warning", path, "the config is behind this copy, so what was written under the copy may not open")
    return keys
